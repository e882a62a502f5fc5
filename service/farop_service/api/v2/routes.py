"""The protocol's endpoints."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Path, Request, Response
from starlette.types import Receive, Scope, Send

from farop.protocol import binary
from farop.protocol.errors import Unavailable
from farop_service import __version__
from farop_service.api.call import Call, Handler
from farop_service.api.routing import Routes
from farop_service.api.v2 import wire
from farop_service.api.v2.inference import infer
from farop_service.api.v2.model import Catalogue, Model
from farop_service.engine import Engine
from farop_service.lru import Lru

Name = Annotated[
    str,
    Path(
        openapi_examples={"argmax": {"value": "argmax"}},
        description="An operator, or a graph in the `--models` folder.",
    ),
]
Version = Annotated[str, Path(openapi_examples={"1": {"value": "1"}})]

_EXAMPLE = {
    "inputs": [{"name": "x", "datatype": "FP32", "shape": [2, 2], "data": [1, 5, 7, 2]}],
    "parameters": {"axis": 1},
}
_BYTES = {binary.CONTENT_TYPE: {"schema": {"type": "string", "format": "binary"}}}


def add_to(app: FastAPI, routes: Routes, heads: Lru[Any, Any], engine: Engine, saved: Sequence[Model]) -> None:
    catalogue = Catalogue(saved)
    for name, versions in catalogue.versions.items():
        routes.shortcuts[f"/v2/models/{name}/infer"] = partial(infer, heads, catalogue.find(name))
        for version, model in versions.items():
            routes.shortcuts[f"/v2/models/{name}/versions/{version}/infer"] = partial(infer, heads, model)
    router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])
    _add_server(router, engine, catalogue)
    _add_models(router, engine, catalogue, heads)
    app.include_router(router)


def _check_live(engine: Engine) -> None:
    if trouble := engine.trouble():
        raise Unavailable(trouble, "unhealthy")


def _check_ready(engine: Engine) -> None:
    _check_live(engine)
    engine.check_ready(engine.runtime)


def _add_server(router: APIRouter, engine: Engine, catalogue: Catalogue) -> None:
    @router.get("/health/live", openapi_extra={"security": []})
    async def server_live(request: Request) -> dict[str, bool]:
        """As `/healthz`."""
        Call.of(request.scope).op = "health"
        _check_live(engine)
        return {"live": True}

    @router.get("/health/ready", openapi_extra={"security": []})
    async def server_ready(request: Request) -> dict[str, bool]:
        """As `/readyz`. Saved graphs are warm before the server answers anything."""
        Call.of(request.scope).op = "health"
        _check_ready(engine)
        return {"live": True, "ready": True}  # The specification has the first, and KServe's client reads the second.

    @router.get("")
    @router.get("/", include_in_schema=False)  # The specification's text has the one, and its OpenAPI file the other.
    async def server_metadata() -> wire.ServerMetadata:
        return wire.ServerMetadata(name="farop", version=__version__, extensions=["binary_tensor_data"])

    @router.get("/models")
    async def list_models() -> dict[str, list[str]]:
        """The names of the operators and the saved graphs."""
        return {"models": list(catalogue.versions)}


def _add_models(router: APIRouter, engine: Engine, catalogue: Catalogue, heads: Lru[Any, Any]) -> None:
    described: dict[Model, wire.ModelMetadata] = {}

    async def model_metadata(model: Model) -> wire.ModelMetadata:
        if model not in described:
            description = (await asyncio.to_thread(model.describe, engine))._asdict()
            versions = list(catalogue.versions[model.name])
            described[model] = wire.ModelMetadata(name=model.name, versions=versions, platform="farop", **description)
        return described[model]

    async def model_ready(model: Model) -> wire.ModelReady:
        _check_ready(engine)
        return wire.ModelReady(name=model.name, ready=True)

    async def model_infer(model: Model) -> Response:
        return _Handled(partial(infer, heads, model))

    def add(suffix: str, answer: Callable[[Model], Any], model: type, **options: Any) -> None:
        async def highest(name: Name) -> Any:
            return await answer(catalogue.find(name))

        async def numbered(name: Name, version: Version) -> Any:
            return await answer(catalogue.find(name, version))

        options |= {"response_model": model, "name": answer.__name__}
        router.add_api_route(f"/models/{{name}}{suffix}", highest, **options)
        router.add_api_route(f"/models/{{name}}/versions/{{version}}{suffix}", numbered, **options)

    add("", model_metadata, wire.ModelMetadata)
    add("/ready", model_ready, wire.ModelReady)
    content = {"application/json": {"schema": _request_schema(), "example": _EXAMPLE}, **_BYTES}
    body = {"requestBody": {"required": True, "content": content}}
    add(
        "/infer",
        model_infer,
        wire.InferAnswer,
        methods=["POST"],
        openapi_extra=body,
        responses={200: {"content": _BYTES}},
    )


class _Handled(Response):
    """Leaves the body and the answer to a handler, as the gate's shortcuts do."""

    def __init__(self, handler: Handler) -> None:
        super().__init__()
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._handler(Call.of(scope))


def _request_schema() -> Any:
    """With its parts written out in place, as FastAPI collects only the models that it parses itself."""
    schema = wire.InferRequest.model_json_schema(ref_template="{model}")
    parts = schema.pop("$defs")

    def expanded(node: Any) -> Any:
        if isinstance(node, dict):
            return expanded(parts[node["$ref"]]) if "$ref" in node else {k: expanded(v) for k, v in node.items()}
        return [expanded(member) for member in node] if isinstance(node, list) else node

    return expanded(schema)
