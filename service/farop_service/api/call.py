"""One HTTP request and its answer. Handlers are plain functions of a Call, with none of a framework's costs."""

import asyncio
import contextlib
import itertools
import math
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from starlette.types import Message, Receive, Scope, Send

from farop.protocol import json_codec
from farop.protocol.errors import Error
from farop_service.api.body import Body, Stalled
from farop_service.api.connection import Connection
from farop_service.engine import Engine, Visit

Header = tuple[bytes, bytes]
Piece = bytes | memoryview
JSON = b"application/json"

_ID_PREFIX = secrets.token_hex(4).encode()
_numbers = itertools.count(1)


class Call:
    __slots__ = (
        "_connection",
        "_send",
        "body",
        "code",
        "engine",
        "headers",
        "id",
        "op",
        "scope",
        "sent",
        "status",
        "visit",
    )

    def __init__(self, scope: Scope, receive: Receive, send: Send, engine: Engine) -> None:
        self.scope = scope
        self.engine = engine
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.id = b"%b%08x" % (_ID_PREFIX, next(_numbers))
        self._send = send
        self._connection = connection = Connection.of(scope)
        self.visit = Visit(0, connection.is_lost if connection else bool)
        declared = self.headers.get(b"content-length", b"")
        length = int(declared) if declared.isdigit() and b"transfer-encoding" not in self.headers else None
        self.body = Body(scope, receive, length, connection, engine.settings.stall_timeout)
        self.op = ""
        """For metrics, so never text from the request: an operator's name, or a word for another kind of call."""
        self.status = 0
        self.code = ""
        self.sent = 0

    @staticmethod
    def of(scope: Scope) -> "Call":
        """The call that the gate made for this request."""
        return scope["farop.call"]  # type: ignore[no-any-return]

    def wrap_send(self, wrap: Callable[[Send], Send]) -> None:
        """Passes the answer through a filter, such as one that compresses it."""
        self._send = wrap(self._send)

    def send(self, message: Message) -> Awaitable[None]:
        """ASGI's send, which also adds the request id and keeps count."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", self.id)]
        else:
            self.sent += len(message.get("body", b""))
        return self._send(message)

    async def answer(self, status: int, content_type: bytes, body: bytes, headers: Iterable[Header] = ()) -> None:
        await self._start(status, content_type, len(body), headers)
        self.sent = len(body)
        if self.body.unfinished and self._connection and self._connection.closes_after(self.scope):
            await self._send({"type": "http.response.body", "body": body, "more_body": True})
            await self._linger()
            body = b""
        await self._send({"type": "http.response.body", "body": body})

    async def answer_json(self, document: Any, status: int = 200, headers: Iterable[Header] = ()) -> None:
        await self.answer(status, JSON, json_codec.dumps(document), headers)

    async def answer_nothing(self) -> None:
        await self.send({"type": "http.response.start", "status": 204})
        await self.send({"type": "http.response.body"})

    async def stream(
        self, content_type: bytes, length: int | None, pieces: AsyncIterator[Piece], headers: Iterable[Header] = ()
    ) -> None:
        """Sends pieces without a copy, each when the peer has taken the one before."""
        await self._start(200, content_type, length, headers)
        if self._connection is not None:
            self._connection.wait_for_every_byte(True)
            self.visit.on_close(partial(self._connection.wait_for_every_byte, False))
        async for piece in pieces:
            self.visit.check_present()
            body = piece if self._connection else bytes(piece)  # ASGI promises only that bytes will do.
            await self.send({"type": "http.response.body", "body": body, "more_body": True})
            await asyncio.sleep(0)
        await self.send({"type": "http.response.body"})

    async def refuse(self, error: Error) -> None:
        self.code = error.code
        headers = []
        if error.status == 503:
            headers.append((b"retry-after", b"%d" % math.ceil(error.retry_after or 1)))
        elif error.status == 401:
            headers.append((b"www-authenticate", b"Bearer"))
        elif isinstance(error, Stalled):
            headers.append((b"connection", b"close"))
        await self.answer_json(error.body(), error.status, headers)

    async def _linger(self) -> None:
        """Closing on a body that is still arriving would reset the connection, and the peer could lose the answer."""
        self.visit.close()
        if self.code != Stalled.code:
            with contextlib.suppress(Error, TimeoutError):
                async with asyncio.timeout(self.engine.settings.stall_timeout):
                    await self.body.skip(sys.maxsize)

    def _start(
        self, status: int, content_type: bytes, length: int | None, headers: Iterable[Header]
    ) -> Awaitable[None]:
        head = [(b"content-type", content_type), *headers, (b"x-request-id", self.id)]
        if length is not None:
            head.append((b"content-length", b"%d" % length))
        self.status = status
        if self._connection is not None:
            self._connection.cork(self.scope)
        return self._send({"type": "http.response.start", "status": status, "headers": head})


Handler = Callable[[Call], Awaitable[None]]
