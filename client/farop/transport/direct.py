"""The httpx transport for plain HTTP. Unlike httpx's own, it moves tensors between arrays and socket with no copy.

llhttp (through httptools) parses the answers. TLS and proxies are left to httpx's own transport.
"""

from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

import httptools
import httpx

from farop.transport.connection import Connection
from farop.transport.streams import Download, Piece, Upload
from farop.transport.waiting import Waiter, finish

_MAX_IDLE = 64
_MAX_HEAD = 2**16
_READ = 2**18


class DirectTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Keeps connections to one origin. It is blocking or asynchronous as its waiter is."""

    def __init__(self, waiter: Waiter, uds: str | None = None) -> None:
        self._waiter = waiter
        self._uds = uds
        self._idle: deque[Connection] = deque(maxlen=_MAX_IDLE)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return finish(self.handle_async_request(request))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        timeouts = request.extensions.get("timeout", {})
        connection = self._reuse() or await Connection.open(
            request.url, self._uds, self._waiter, timeouts.get("connect")
        )
        try:
            all_sent = await _send(connection, request, timeouts.get("write"))
            body = SocketDownload(connection, timeouts.get("read"), self._idle if all_sent else None)
            status, headers = await body.read_head()
        except BaseException:
            connection.close()
            raise
        return httpx.Response(status, headers=headers, stream=body)

    def _reuse(self) -> Connection | None:
        try:
            while not (connection := self._idle.pop()).is_open():
                connection.close()
        except IndexError:
            return None
        return connection

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    async def aclose(self) -> None:
        self.close()


async def _send(connection: Connection, request: httpx.Request, timeout: float | None) -> bool:
    fields = b"\r\n".join(map(b": ".join, request.headers.raw))
    head = b"%b %b HTTP/1.1\r\n%b\r\n\r\n" % (request.method.encode(), request.url.raw_path, fields)
    body = request.stream
    if isinstance(body, Upload) and not body.progress:
        return await connection.send([head, *body.pieces], timeout)
    assert isinstance(body, httpx.SyncByteStream)
    if not await connection.send([head], timeout):
        return False
    for part in body:
        if not await connection.send([part], timeout):
            return False
    return True


def _room(nbytes: int) -> memoryview:
    return memoryview(bytearray(nbytes))


class _Parsed:
    """What llhttp calls back with."""

    def __init__(self) -> None:
        self.headers: list[tuple[bytes, bytes]] = []
        self.parts: list[bytes] = []
        self.complete = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value))

    def on_body(self, part: bytes) -> None:
        self.parts.append(part)

    def on_message_complete(self) -> None:
        self.complete = True


class SocketDownload(Download, httpx.SyncByteStream, httpx.AsyncByteStream):
    """One answer. A body of known length goes from the socket to its reader; only a chunked one passes the parser."""

    def __init__(self, connection: Connection, timeout: float | None, idle: deque[Connection] | None) -> None:
        self._connection: Connection | None = connection
        self._scratch = connection.scratch
        self._timeout = timeout
        self._idle = idle
        self._unreceived: int | None = None
        self._chunked = False

    async def read_head(self) -> tuple[int, list[tuple[bytes, bytes]]]:
        received, status = b"", 100
        while status < 200:
            self._parsed = _Parsed()  # Made before the wait, while this thread has nothing else to do.
            self._parser = httptools.HttpResponseParser(self._parsed)
            while (end := received.find(b"\r\n\r\n")) < 0:
                if len(received) > _MAX_HEAD:
                    raise httpx.RemoteProtocolError("the answer is not HTTP")
                received += await self._receive(self._scratch)
            self._parse(received[: end + 4])
            received, status = received[end + 4 :], self._parser.get_status_code()
        fields = self.fields = dict(self._parsed.headers)
        if b"close" in fields.get(b"connection", b"").lower() or self._parser.get_http_version() != "1.1":
            self._idle = None
        if self._parsed.complete:
            self._unreceived = 0
        elif b"transfer-encoding" in fields:
            self._chunked = True
            received = self._parse(received)
        elif b"content-length" in fields:
            self._unreceived = int(fields[b"content-length"]) - len(received)
        self.pending = memoryview(received)
        return status, self._parsed.headers

    async def read_into(self, target: memoryview) -> None:
        if self._unreceived is None:
            return await super().read_into(target)
        target = self.take(target)
        if len(target) > self._unreceived:
            raise httpx.RemoteProtocolError("the answer ended before its last tensor")
        while target:
            count = await self._receive_into(target)
            self._unreceived -= count
            target = target[count:]

    async def more(self) -> Piece | None:
        if self._chunked:
            return None if self._parsed.complete else self._parse(await self._receive(_room(_READ)))
        if self._unreceived is None:
            return await self._receive(_room(_READ), may_end=True) or None
        if self._unreceived <= 0:
            return None
        part = await self._receive(_room(min(_READ, self._unreceived)))
        self._unreceived -= len(part)
        return part

    async def _receive(self, buffer: memoryview, may_end: bool = False) -> memoryview:
        return buffer[: await self._receive_into(buffer, may_end)]

    async def _receive_into(self, target: memoryview, may_end: bool = False) -> int:
        assert self._connection
        count = await self._connection.receive(target, self._timeout, flowing=target is not self._scratch)
        if not count and not may_end:
            raise httpx.RemoteProtocolError("the server closed the connection before its answer was complete")
        return count

    def _parse(self, received: Piece) -> bytes:
        try:
            self._parser.feed_data(received)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise httpx.RemoteProtocolError(f"the answer is not valid HTTP: {error}") from None
        body = b"".join(self._parsed.parts)
        self._parsed.parts.clear()
        return body

    def __iter__(self) -> Iterator[bytes]:
        yield finish(self.read_rest())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield await self.read_rest()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        if self._idle is not None and (self._unreceived == 0 or self._parsed.complete):
            self._idle.append(connection)
        else:
            connection.close()

    async def release(self) -> None:
        self.close()

    aclose = release
