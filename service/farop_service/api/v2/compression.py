"""gzip and deflate, a piece at a time, so that neither a body nor an answer is ever whole in memory for it."""

import asyncio
import math
import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from starlette.types import Message, Send

from farop.protocol.errors import Error, Malformed
from farop_service.api.body import Body
from farop_service.api.call import Call
from farop_service.settings import over_limit

_WINDOW_BITS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_EITHER_HEADER = 32 + zlib.MAX_WBITS
_READ_BYTES = 256 * 1024
_PIECE_BYTES = 1 << 20
_ON_THE_LOOP = 4096
"""zlib takes about as long over this many bytes as a hop to a thread."""
_MOST_MEMBERS = 4096

Result = TypeVar("Result")


class Inflater:
    """The source of a Body that is the inflated form of another."""

    def __init__(self, call: Call, encoding: bytes) -> None:
        if encoding not in (b"gzip", b"x-gzip", b"deflate"):
            raise Malformed("the Content-Encoding must be gzip or deflate", "bad_encoding")
        self._raw = call.body
        self._max_body = call.engine.settings.max_body
        self._stream = zlib.decompressobj(_EITHER_HEADER)
        self._pending = b""
        self._members = 1
        self._inflated = 0
        self._most: int = self._max_body
        self._excess: Error = over_limit("inflated, the body has more bytes", "max_body", self._max_body)
        self.body = Body(call.scope, self._receive, None, None, math.inf)  # The raw body keeps the time.

    def expect(self, length: int) -> None:
        """Stops at the first piece that goes past the length that the JSON has declared."""
        self._most = length
        self._excess = Malformed(f"inflated, the body has more than the {length} bytes it declares", "bad_framing")

    async def _receive(self) -> Message:
        if not self._pending:
            self._pending = bytes(await self._raw.read(_READ_BYTES))
            if self._raw.position > self._max_body:
                raise over_limit("the body has more bytes", "max_body", self._max_body)
        if self._stream.eof:
            if not self._pending:
                return {"type": "http.request"}
            self._start_member()
        compressed = self._pending
        try:
            piece = await _off_loop_if_long(self._stream.decompress, compressed, _PIECE_BYTES)
        except zlib.error as error:
            raise Malformed(f"the body cannot be inflated: {error}", "bad_encoding") from None
        if not (compressed or piece or self._stream.eof):
            raise Malformed("the compressed body is cut short", "bad_encoding")
        self._pending = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
        self._inflated += len(piece)
        if self._inflated > self._most:
            raise self._excess
        if len(piece) > _ON_THE_LOOP:
            await asyncio.sleep(0)
        return {"type": "http.request", "body": piece, "more_body": True}

    def _start_member(self) -> None:
        """gzip files may be joined end to end. Empty ones would cost time and inflate to nothing."""
        self._members += 1
        if self._members > _MOST_MEMBERS:
            raise Malformed(f"the body has more than {_MOST_MEMBERS} gzip members", "bad_encoding")
        self._stream = zlib.decompressobj(_EITHER_HEADER)


@lru_cache(maxsize=64)
def asked_for(accept_encoding: bytes) -> bytes | None:
    """The encoding that the caller names alone, as tritonclient does when told to compress.

    A list of several is what HTTP libraries send by themselves, and zlib is slower than most networks.
    """
    encoding = accept_encoding.strip().lower()
    return encoding if encoding in _WINDOW_BITS else None


def compressing(encoding: bytes, send: Send) -> Send:
    """Errors stay plain, as tritonclient does not inflate them."""
    stream = zlib.compressobj(1, wbits=_WINDOW_BITS[encoding])
    succeeded = False

    async def send_compressed(message: Message) -> None:
        nonlocal succeeded
        if message["type"] == "http.response.start":
            if succeeded := message["status"] == 200:
                headers = [header for header in message["headers"] if header[0] != b"content-length"]
                message["headers"] = [*headers, (b"content-encoding", encoding)]
        elif succeeded:
            piece = await _off_loop_if_long(stream.compress, message.get("body", b""))
            message["body"] = piece if message.get("more_body") else piece + stream.flush()
        await send(message)

    return send_compressed


async def _off_loop_if_long(work: Callable[..., Result], data: bytes, *options: int) -> Result:
    return await asyncio.to_thread(work, data, *options) if len(data) > _ON_THE_LOOP else work(data, *options)
