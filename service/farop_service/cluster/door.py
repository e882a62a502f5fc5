"""What every request to a replica's own app passes, by either way in: it is counted, and its answer is signed."""

import time
from collections.abc import Awaitable

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from farop.protocol.errors import Unavailable
from farop.protocol.replicas import HEADER

_CLOSED = JSONResponse(Unavailable("this replica is stopping", "stopping").body(), 503, {"retry-after": "1"})


class Door:
    def __init__(self, app: ASGIApp, name: str) -> None:
        self._app = app
        self._signature = HEADER.encode(), name.encode()
        self.closed = False
        self.inside = 0
        self._request_seconds = 0.0
        self._counted_from = self._counted_to = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        self._count(+1)
        try:
            await (_CLOSED if self.closed else self._app)(scope, receive, self.signing(send))
        finally:
            self._count(-1)

    def signing(self, send: Send) -> Send:
        def signed(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), self._signature]
            return send(message)

        return signed

    def take_load(self) -> float:
        """The mean number of requests inside since the last call. A sample would miss those that never wait."""
        self._count(0)
        load = self._request_seconds / max(self._counted_to - self._counted_from, 1e-9)
        self._request_seconds, self._counted_from = 0.0, self._counted_to
        return load

    def _count(self, change: int) -> None:
        now = time.monotonic()
        self._request_seconds += self.inside * (now - self._counted_to)
        self._counted_to = now
        self.inside += change
