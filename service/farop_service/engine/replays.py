"""Idempotency-Key: a request that changes the server takes effect once, however often it is sent."""

import asyncio
import hashlib
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Callable

from farop.protocol.errors import Invalid
from farop_service.engine.jobs import Inline, Job, Kept, Output
from farop_service.lru import Lru

REMEMBERED = 32768
"""Answers for each token."""

Outputs = dict[str, Output]


class Replays:
    def __init__(self) -> None:
        self._answers: dict[int, Lru[bytes, tuple[bytes, Outputs]]] = defaultdict(lambda: Lru(REMEMBERED))
        self._running: dict[tuple[int, bytes], asyncio.Event] = {}

    async def once(self, tenant: int, key: bytes, job: Job, run: Callable[[], Awaitable[Outputs]]) -> Outputs:
        """Only answers with no data are remembered: a request with any other changes nothing worth guarding."""
        key, fingerprint = _digest(key), _fingerprint(job)
        while first := self._running.get((tenant, key)):
            await first.wait()
        if remembered := self._answers[tenant].get(key):
            if remembered[0] != fingerprint:
                raise Invalid("this Idempotency-Key was used for a different request", "idempotency_key_reused")
            return remembered[1]
        over = self._running[tenant, key] = asyncio.Event()
        try:
            outputs = await run()
            if all(isinstance(output, Kept) for output in outputs.values()):
                self._answers[tenant].put(key, (fingerprint, outputs), max(len(outputs), 1))
            return outputs
        finally:
            del self._running[tenant, key]
            over.set()


def _fingerprint(job: Job) -> bytes:
    """Tells a retry from another request with the same key, by all that is known before a payload is read."""
    inputs = [
        (given.spec, zlib.crc32(given.data)) if isinstance(given, Inline) else getattr(given, "spec", given)
        for given in job.inputs.values()
    ]
    return _digest(repr((job.digest, inputs, sorted(job.keep))).encode())


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()
