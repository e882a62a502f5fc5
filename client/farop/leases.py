"""Keeps a client's resident tensors alive for as long as it holds them, and frees them when it lets go."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from farop.protocol import json_codec
from farop.protocol.errors import Error
from farop.protocol.models import MAX_IDS
from farop.transport.session import Session

Block = Callable[[Callable[[Session], Coroutine[Any, Any, Any]]], Any]
"""Runs a coroutine on a session, and blocks until it is done."""

_RENEWALS_PER_LEASE = 4
_RETRY_SECONDS = 2.0


class Leases:
    """A thread does the work, and lives only while there is some."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self.forget()

    def forget(self) -> None:
        """Holds nothing from here on, like a forked child, whose tensors are still its parent's."""
        self.ever_held = False
        self._held: set[str] = set()
        self._dropped: set[str] = set()
        self._period = math.inf
        self._renew_at = math.inf
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._just_dropped: deque[str] = deque()
        self._alarm: SimpleQueue[None] = SimpleQueue()

    def hold(self, tensor_id: str, ttl: float) -> None:
        period = min(ttl / _RENEWALS_PER_LEASE, 3600)
        with self._lock:
            self._held.add(tensor_id)
            self.ever_held = True
            if period < self._period:
                self._period = period
                self._renew_at = min(self._renew_at, time.monotonic() + period)
                self._alarm.put(None)
            if self._thread is None:
                self._thread = threading.Thread(target=self._tend, name="farop-leases", daemon=True)
                self._thread.start()

    def drop(self, tensor_id: str) -> None:
        """Safe in a finalizer, which can interrupt code that holds the lock."""
        self._just_dropped.append(tensor_id)
        self._alarm.put(None)

    async def release(self, session: Session, brief: bool = False) -> bool:
        """Frees what has been dropped, and says whether there was any."""
        with self._lock:
            while self._just_dropped:
                if (tensor_id := self._just_dropped.popleft()) in self._held:
                    self._held.remove(tensor_id)
                    self._dropped.add(tensor_id)
            ids = list(self._dropped)
        await _post(session, "release", ids, brief)
        with self._lock:
            self._dropped.difference_update(ids)
        return bool(ids)

    async def release_all(self, session: Session) -> None:
        with self._lock:
            ids = [*self._held, *self._dropped]
            self._held.clear()
            self._dropped.clear()
        self._alarm.put(None)
        with suppress(Error):  # The leases run out by themselves.
            await _post(session, "release", ids, brief=True)

    async def _renew(self, session: Session) -> None:
        started = time.monotonic()
        with self._lock:
            if started < self._renew_at:
                return
            ids, self._renew_at = list(self._held), started + self._period
        try:
            await _post(session, "renew", ids, brief=True)
        except Error:
            self._renew_at = min(self._renew_at, started + _RETRY_SECONDS)

    def _tend(self) -> None:
        while True:
            with suppress(Empty):
                self._alarm.get(timeout=max(self._renew_at - time.monotonic(), 0))
                while True:
                    self._alarm.get_nowait()
            try:
                self._block(self._renew)
                self._block(lambda session: self.release(session, brief=True))
            except (Error, CancelledError):
                time.sleep(min(self._period, _RETRY_SECONDS))
            with self._lock:
                if not self._held:
                    self._thread, self._period, self._renew_at = None, math.inf, math.inf
                    return


async def _post(session: Session, action: str, ids: Sequence[str], brief: bool) -> None:
    for start in range(0, len(ids), MAX_IDS):
        await session.post(f"/v1/tensors/{action}", json_codec.dumps({"ids": ids[start : start + MAX_IDS]}), brief)
