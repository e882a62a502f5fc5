"""The FastAPI app. It runs under any ASGI server, on one event loop."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from farop.protocol.errors import Error, Malformed
from farop_service import __version__
from farop_service.api import info_routes, manual, openapi, run_routes, tensor_routes, v2
from farop_service.api.call import Call
from farop_service.api.gate import GatedApp
from farop_service.api.reading import Reader
from farop_service.api.routing import Routes
from farop_service.api.telemetry import Telemetry
from farop_service.engine import Engine


def create_app(engine: Engine, about: Mapping[str, Any] | None = None) -> FastAPI:
    """`about` adds fields to /v1/device. Raises v2.BadModel."""
    saved = v2.load(engine)
    reader = Reader()
    telemetry = Telemetry(engine, reader.heads)
    app = GatedApp(
        engine,
        telemetry,
        title="farop",
        version=__version__,
        summary="Tensor operators on a GPU somewhere else.",
        lifespan=partial(v2.warm, saved, engine),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_route, RequestValidationError: _bad_parameter},
    )
    routes = Routes(app)
    run_routes.add_to(routes, reader)
    tensor_routes.add_to(routes, reader)
    app.include_router(info_routes.router(engine, telemetry.registry, about or {}))
    v2.add_to(app, routes, reader.heads, engine, saved)
    manual.add_to(app)
    app.openapi = partial(openapi.describe, app)  # type: ignore[method-assign]
    return app


async def _no_route(request: Request, error: HTTPException) -> JSONResponse:
    if error.status_code == 405:
        refusal = Error(f"this endpoint does not take {request.method}", "method_not_allowed")
    else:
        refusal = Error(f"there is no endpoint {request.scope['path'][:200]!r}; /docs lists them", "not_found")
    Call.of(request.scope).code = refusal.code
    return JSONResponse(refusal.body(), error.status_code, error.headers)


async def _bad_parameter(request: Request, error: RequestValidationError) -> JSONResponse:
    first = error.errors()[0]
    raise Malformed(f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
