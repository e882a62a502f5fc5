"""What every request passes through: access, the error body, the log and the metrics."""

import logging
from typing import Any, NoReturn

from fastapi import FastAPI, Request
from starlette.types import Receive, Scope, Send

from farop.protocol.errors import Error, OutOfMemory
from farop_service.api.access import Access
from farop_service.api.call import Call, Handler
from farop_service.api.telemetry import Telemetry
from farop_service.engine import Engine
from farop_service.runtime import DeviceFault

log = logging.getLogger("farop")


class GatedApp(FastAPI):
    """The gate is outside FastAPI's own middleware, which a small request to a shortcut then does not pay for."""

    def __init__(self, engine: Engine, telemetry: Telemetry, **options: Any) -> None:
        super().__init__(**options)
        self.add_exception_handler(Exception, _leave_to_the_gate)
        self._engine = engine
        self._access = Access(engine.settings)
        self._journal = telemetry
        self.shortcuts: dict[str, Handler] = {}
        """POST handlers by exact path: the same ones that the router would take longer to find."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await super().__call__(scope, receive, send)
            self._journal.flush()  # The lifespan is over.
            return
        call = Call(scope, receive, send, self._engine)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        try:
            self._access.check(call, path)
            if scope["method"] == "POST" and (handler := self.shortcuts.get(path)):
                await handler(call)
            else:
                await super().__call__({**scope, "farop.call": call}, receive, call.send)
        except Exception as error:
            await self._fail(call, error)
        finally:
            call.visit.lap("send")
            call.visit.close()
            self._journal.record(call)

    async def _fail(self, call: Call, error: Exception) -> None:
        if isinstance(error, MemoryError):
            error = OutOfMemory("the server ran out of host memory")
        elif not isinstance(error, Error):
            log.exception("A request failed.", extra={"fields": {"request_id": call.id.decode()}})
            error = Error(f"the server failed; its log has the cause, under the request id {call.id.decode()}")
        elif isinstance(error, DeviceFault):  # It may have come while the answer was read from the device.
            self._engine.examine_device()
        if call.status:  # The answer has begun. Left unfinished, it is cut off, which the caller sees.
            call.status, call.code = error.status, error.code
        else:
            await call.refuse(error)


async def _leave_to_the_gate(request: Request, error: Exception) -> NoReturn:
    try:
        raise error
    finally:
        del error  # Its traceback holds this frame, and the cycle would hold the request's buffers.
