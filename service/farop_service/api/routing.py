"""Registering handlers that take a Call as routes of the FastAPI app."""

from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from farop_service.api.call import Call, Handler
from farop_service.api.gate import GatedApp


class Routes:
    def __init__(self, app: GatedApp) -> None:
        self._app = app
        self.shortcuts = app.shortcuts

    def add(self, path: str, **by_method: Handler) -> None:
        """Path parameters are in `call.scope["path_params"]`. These routes are described in openapi.py."""
        self._app.router.routes.append(Route(path, _Endpoint(by_method), methods=list(by_method)))


class _Endpoint:
    def __init__(self, by_method: dict[str, Handler]) -> None:
        self._by_method = by_method

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call.of(scope)
        call.scope = {**call.scope, "path_params": scope["path_params"]}
        await self._by_method["GET" if scope["method"] == "HEAD" else scope["method"]](call)
