"""What every request passes through: access, the error body, the log and the metrics."""

import asyncio
import logging
from collections.abc import Mapping

from starlette.types import ASGIApp, Receive, Scope, Send

from farop.protocol.errors import Error, OutOfMemory
from farop_service.api.access import Access
from farop_service.api.call import Call, Handler
from farop_service.api.telemetry import Telemetry
from farop_service.engine import Engine
from farop_service.runtime import DeviceFault

log = logging.getLogger("farop")


class Gate:
    def __init__(
        self, app: ASGIApp, engine: Engine, access: Access, telemetry: Telemetry, shortcuts: Mapping[str, Handler]
    ) -> None:
        """`shortcuts` are POST handlers by exact path: the same ones that the router would take longer to find."""
        self._app = app
        self._engine = engine
        self._access = access
        self._telemetry = telemetry
        self._shortcuts = shortcuts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        call = Call(scope, receive, send, self._engine)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        try:
            self._access.check(call, path)
            if scope["method"] == "POST" and (handler := self._shortcuts.get(path)):
                await handler(call)
            else:
                await self._app({**scope, "farop.call": call}, receive, call.send)
        except Exception as error:
            await self._fail(call, error)
        finally:
            call.visit.lap("send")
            call.visit.close()
            asyncio.get_running_loop().call_soon(self._telemetry.record, call)  # Once the answer is on its way.

    async def _fail(self, call: Call, error: Exception) -> None:
        if isinstance(error, MemoryError):
            error = OutOfMemory("the server ran out of host memory")
        elif not isinstance(error, Error):
            log.exception("A request failed.", extra={"fields": {"request_id": call.id.decode()}})
            error = Error(f"the server failed; its log has the cause, under the request id {call.id.decode()}")
        if not call.status:
            await call.refuse(error)
            return
        # The answer has begun. Left unfinished, its connection is closed, and the caller sees it cut short.
        call.status, call.code = error.status, error.code
        if isinstance(error, DeviceFault):
            self._engine.examine_device()
