"""Reading a request's body, piece by piece, into memory of the reader's choice."""

import asyncio

from starlette.types import Receive, Scope

from farop.protocol.errors import Error
from farop_service.api.connection import Connection
from farop_service.engine import Disconnected

_IN_PLACE_FROM = 32 * 1024
_MOST_PER_TURN = 4 << 20
"""The loop serves others after this much, however fast the peer sends."""
_NOTHING = memoryview(b"")


class Stalled(Error):
    status, code = 408, "stall_timeout"


class Body:
    __slots__ = ("_connection", "_more", "_pending", "_receive", "_scope", "_timeout", "length", "position")

    def __init__(
        self, scope: Scope, receive: Receive, length: int | None, connection: Connection | None, timeout: float
    ) -> None:
        self._scope = scope
        self._receive = receive
        self._connection = connection
        self._timeout = timeout
        self.length = length
        """None if it comes in chunks."""
        self._pending = _NOTHING
        self.position = 0
        """The number of bytes read."""
        self._more = length != 0

    @property
    def unfinished(self) -> bool:
        return self._more

    async def read_into(self, target: memoryview) -> int:
        """Fills the target, unless the body ends first. Returns the number of bytes."""
        filled, wanted = 0, len(target)
        while filled < wanted:
            if self._pending:
                piece = self._take(wanted - filled)
                target[filled : filled + len(piece)] = piece
                filled += len(piece)
            elif not self._more:
                break
            elif direct := await self._receive_in_place(target[filled : filled + _MOST_PER_TURN]):
                filled += direct
            else:
                await self._receive_message()
        return filled

    async def read(self, most: int) -> bytes | bytearray:
        """So many bytes, or all that are left. Memory is taken as the bytes come, not as a header promises them."""
        if not self._pending and self._more:
            await self._receive_message()
        if len(self._pending) >= most or not self._more:
            return bytes(self._take(most))
        data = bytearray()
        while len(data) < most and (self._pending or self._more):
            if not self._pending:
                await self._receive_message()
            data += self._take(most - len(data))
        return data

    def put_back(self, data: bytes | bytearray) -> None:
        """Returns the bytes that were read last."""
        self._pending = memoryview(b"".join((data, self._pending)))
        self.position -= len(data)

    async def skip(self, most: int) -> None:
        while most > 0 and (self._pending or self._more):
            if not self._pending:
                await self._receive_message()
            most -= len(self._take(most))

    def _take(self, most: int) -> memoryview:
        piece, self._pending = self._pending[:most], self._pending[most:]
        self.position += len(piece)
        return piece

    async def _receive_in_place(self, target: memoryview) -> int:
        connection = self._connection
        if connection is None or self.length is None or (left := self.length - self.position) < _IN_PLACE_FROM:
            return 0
        if not connection.can_receive_into(self._scope):
            return 0
        target = target[:left]
        if not await connection.receive_into(target, left):
            raise Disconnected if connection.is_lost() else self._stalled()
        self.position += len(target)
        self._more = self.position < self.length
        return len(target)

    async def _receive_message(self) -> None:
        if self._connection is not None and self._connection.has_message():
            message = await self._receive()
        else:
            try:
                async with asyncio.timeout(self._timeout):
                    message = await self._receive()
            except TimeoutError:
                raise self._stalled() from None
        if message["type"] != "http.request":
            raise Disconnected
        self._pending = memoryview(message.get("body", b""))
        self._more = message.get("more_body", False)

    def _stalled(self) -> Stalled:
        return Stalled(f"the body stopped arriving for {self._timeout:g} s (--stall-timeout)")
