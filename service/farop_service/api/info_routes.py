"""What the server says of itself: operators, device, health and metrics."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from farop.protocol import dtypes, json_codec
from farop.protocol.errors import Unavailable
from farop_service import __version__, ops
from farop_service.api.call import Call
from farop_service.api.run_routes import known_operator
from farop_service.engine import Engine

_LIMITS = (
    *("max_body", "max_json", "max_nesting", "max_nodes", "max_buffered", "max_queue", "max_tensors"),
    *("max_plans", "max_programs", "max_regions", "stall_timeout", "kernel_timeout", "keep_alive"),
)


def router(engine: Engine, registry: CollectorRegistry, about: Mapping[str, Any]) -> APIRouter:
    """Every function is async, so that it runs on the engine's loop."""
    routes = APIRouter(tags=["server"])

    @routes.get("/v1/ops", response_model=dict[str, list[dict[str, Any]]])
    async def list_operators() -> Response:
        """Every operator, with its inputs, its parameters and an example."""
        return Response(_catalogue(), media_type="application/json")

    @routes.get("/v1/ops/{op}")
    async def describe_operator(op: str) -> dict[str, Any]:
        """One entry of `/v1/ops`."""
        return known_operator(op).describe()

    @routes.get("/v1/device")
    async def describe_device(request: Request) -> dict[str, Any]:
        """The device, its memory, its dtypes and the server's limits."""
        return {**_device(engine, Call.of(request.scope).visit.tenant), **about}

    @routes.get("/healthz", openapi_extra={"security": []})
    async def liveness(request: Request) -> dict[str, str]:
        """503 if the process should be replaced: a kernel has hung, or the device is lost for good."""
        Call.of(request.scope).op = "health"
        if trouble := engine.trouble():
            raise Unavailable(trouble, "unhealthy")
        return {"status": "ok"}

    @routes.get("/readyz", openapi_extra={"security": []})
    async def readiness(request: Request) -> dict[str, str]:
        """503 while the device is being opened again, and whenever `/healthz` fails."""
        await liveness(request)
        engine.check_ready(engine.runtime)
        return {"status": "ready"}

    @routes.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics(request: Request) -> Response:
        """Prometheus metrics."""
        Call.of(request.scope).op = "metrics"
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return routes


@cache
def _catalogue() -> bytes:
    return json_codec.dumps({"ops": [operator.describe() for operator in ops.OPERATORS.values()]})


def _device(engine: Engine, tenant: int) -> dict[str, Any]:
    runtime, residents = engine.runtime, engine.residents
    return {
        **runtime.info,
        "version": __version__,
        "dtypes": [dtype for dtype in dtypes.ALL if dtype != "float64" or runtime.target.float64],
        "memory": {
            "total": engine.memory_limit,
            "free": max(engine.memory_limit - residents.nbytes - engine.device_budget.reserved, 0),
            "resident": residents.bytes_of[tenant],
        },
        "limits": {
            "max_rank": dtypes.MAX_RANK,
            "max_tensor_bytes": runtime.target.max_buffer_bytes,
            "max_memory": engine.memory_limit,
            "max_inflight": engine.max_inflight,
            "max_work": engine.planning.limits.max_work,
            "quota": residents.quota,
            **{name: getattr(engine.settings, name) for name in _LIMITS},
        },
        "shared_memory": engine.settings.uds is not None,
    }
