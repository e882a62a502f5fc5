"""uvicorn's HTTP protocol, wrapped so that a body is received straight into its buffer and stalled peers are dropped.

This is the only file that touches uvicorn's internals; tests/server/test_connection.py fails if they change. The app
does not need it: under any other ASGI server, bodies arrive as ordinary messages.
"""

import asyncio
from typing import Any

import httptools
from starlette.types import Scope
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

from farop.protocol import json_codec
from farop.protocol.errors import Malformed

_STATE_KEY = "farop.connection"
_CHECKS_PER_TIMEOUT = 4
_MAX_HEADERS = 64 * 1024
# Whatever arrives with the head is copied several times over. uvicorn stops reading once it holds more than 64 KiB.
_SCRATCH_BYTES = 72 * 1024
_scratch = memoryview(bytearray(_SCRATCH_BYTES))


class _Http(HttpToolsProtocol):
    """What uvicorn leaves undone: bounded heads, declined upgrades, the usual error body, and pipelined callers."""

    unexplained = 0
    """Bytes received since a request or a piece of body last began. The parser would store a head of any size."""

    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        self.unexplained += len(data)
        try:
            while data:
                data = self._feed(data)
        except httptools.HttpParserError:
            self.send_400_response("the request is not valid HTTP/1.1")
        else:
            if self.unexplained > _MAX_HEADERS:
                self.send_400_response(f"the request's headers are over the limit of {_MAX_HEADERS} bytes")

    def _feed(self, data: bytes | memoryview) -> bytes:
        """Java and `curl --http2` offer an upgrade, at which the parser skips the body. Returns what to parse anew."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            if (method := self.parser.get_method()) == b"CONNECT":
                raise httptools.HttpParserError from None
            start = b"%b %b HTTP/%b" % (method, self.url, self.parser.get_http_version().encode())
            fields = [b"%b: %b" % field for field in self.headers if field[0] != b"upgrade"]
            self.renew_parser()
            return b"\r\n".join([start, *fields, b"", data[offer.args[0] :]])
        return b""

    def renew_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn's own has.

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.cycle is not None:  # uvicorn tells only the last request to have arrived.
            self._running.disconnected = True
            self._running.message_event.set()
        super().connection_lost(exc)
        self._unset_keepalive_if_required()  # After a reset uvicorn leaves the timer, which holds the connection.

    def on_url(self, url: bytes) -> None:
        if not self.url:
            self.unexplained = 0
        self.url += url

    def on_body(self, body: bytes) -> None:
        self.unexplained = 0
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        body = json_codec.dumps(Malformed(msg, "bad_http").body())
        head = b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\ncontent-length: %d"
        self.transport.write(head % len(body) + b"\r\n\r\n" + body)
        self.transport.close()


class _Cork:
    """Stands in for the transport until an answer's head has its first piece of body, so one system call sends both."""

    __slots__ = ("_cycle", "_head", "_transport")

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle, self._transport, self._head = cycle, cycle.transport, b""

    def write(self, data: bytes) -> None:
        if self._head:
            self._cycle.transport = self._transport
            self._transport.writelines((self._head, data))
        else:
            self._head = data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Connection(asyncio.BufferedProtocol):
    """A wrapper and not a subclass, as uvloop ignores `get_buffer` on any `asyncio.Protocol`."""

    def __init__(
        self,
        config: Config,
        server_state: ServerState,
        app_state: dict[str, Any],
        _loop: asyncio.AbstractEventLoop | None = None,
        *,
        stall_timeout: float,
    ) -> None:
        self._http = _Http(config, server_state, {**app_state, _STATE_KEY: self}, _loop)
        self._stall_timeout = stall_timeout
        self._body_left = 0
        """Bytes of the current body that are to come, once the parser has been left out of it."""
        self._target: memoryview | None = None
        self._filled: asyncio.Future[bool] | None = None
        self._progress = 0
        self._last_seen: tuple[object, ...] = ()
        self._still_checks = 0
        self._lost = False

    @staticmethod
    def of(scope: Scope) -> "Connection | None":
        return scope.get("state", {}).get(_STATE_KEY)  # type: ignore[no-any-return]

    def is_lost(self) -> bool:
        return self._lost

    def has_message(self) -> bool:
        """Whether ASGI's `receive` will return without waiting for the peer."""
        cycle = self._http.cycle
        return bool(cycle.body) or not cycle.more_body

    def closes_after(self, scope: Scope) -> bool:
        """Whether the connection ends with this request. If not, uvicorn discards whatever is left of its body."""
        cycle = self._http.cycle
        return cycle.scope["state"] is scope["state"] and not cycle.keep_alive

    def cork(self, scope: Scope) -> None:
        """To be called just before the head of an answer that has a body is sent."""
        cycle = self._http.cycle
        if cycle.scope["state"] is scope["state"] and scope["method"] != "HEAD" and not cycle.response_started:
            cycle.transport = _Cork(cycle)  # type: ignore[assignment]

    def wait_for_every_byte(self, wanted: bool) -> None:
        """Makes a send wait until nothing is left unsent, for the transport keeps views and not copies. TLS copies."""
        if self._http.scheme == "http" and not self._lost:
            self._http.transport.set_write_buffer_limits(0 if wanted else None)

    def can_receive_into(self, scope: Scope) -> bool:
        """Whether the next byte of this request's body is the next one on the socket."""
        cycle = self._http.cycle
        is_current = cycle.scope["state"] is scope["state"]
        return is_current and cycle.more_body and not (cycle.body or cycle.waiting_for_100_continue or self._lost)

    async def receive_into(self, target: memoryview, body_left: int) -> bool:
        """Fills `target` from a body of known length. Says False if the peer stalls or goes."""
        self._body_left, self._target = body_left, target
        self._filled = self._http.loop.create_future()
        self._http.flow.resume_reading()
        try:
            return await self._filled
        finally:
            self._target = self._filled = None

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._target is not None:
            return self._target
        return _scratch[: self._body_left] if self._body_left else _scratch

    def buffer_updated(self, nbytes: int) -> None:
        http = self._http
        if not self._body_left:
            if http.cycle is not None and not http.cycle.response_complete:
                self._progress += 1
            http.data_received(_scratch[:nbytes])
            return
        self._body_left -= nbytes
        if self._target is None:
            http.on_body(bytes(_scratch[:nbytes]))
        elif nbytes < len(self._target):
            self._target = self._target[nbytes:]
            self._progress += 1
        else:
            self._progress += 1
            self._end_wait(True)
            if self._body_left:
                http.flow.pause_reading()
        if not self._body_left:
            # The parser is still counting the bytes that it never saw, so the next request gets a new one.
            http.on_message_complete()
            http.renew_parser()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._http.connection_made(transport)  # type: ignore[arg-type]
        self._check_later()

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = True
        self._watchdog.cancel()
        self._end_wait(False)
        self._http.connection_lost(exc)
        self._http.app_state = {}

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._progress += 1
        self._http.resume_writing()

    def _end_wait(self, filled: bool) -> None:
        self._target = None
        if self._filled is not None and not self._filled.done():
            self._filled.set_result(filled)

    def _check_later(self) -> None:
        self._watchdog = self._http.loop.call_later(self._stall_timeout / _CHECKS_PER_TIMEOUT, self._check)

    def _check(self) -> None:
        """Drops a peer that stalls in a head, in a body that is received in place or was refused, or in reading."""
        http = self._http
        unsent = http.transport.get_write_buffer_size()
        between_requests = http.cycle is None or http.cycle.response_complete
        awaited = unsent or self._target is not None or (between_requests and http.timeout_keep_alive_task is None)
        seen = id(http.cycle), self._progress, unsent
        self._still_checks = self._still_checks + 1 if awaited and seen == self._last_seen else 0
        self._last_seen = seen
        if self._still_checks < _CHECKS_PER_TIMEOUT:
            self._check_later()
        elif self._target is not None:
            self._end_wait(False)  # The app answers 408.
            self._check_later()
        else:
            http.transport.abort()
