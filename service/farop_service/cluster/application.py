"""farop as an application of Ray Serve: what to ask Ray for, and when to ask for more."""

import contextlib
import math
from typing import Any

import ray
from pydantic import ByteSize
from ray import serve
from ray.serve.config import AutoscalingContext
from ray.serve.context import _get_global_client

from farop_service.cluster.replica import LOAD, Replica
from farop_service.cluster.settings import ClusterSettings

NAME = "farop"

# Ray's log of requests would show tensors' ids. The replicas keep their own.
_LOGGING = {"log_level": "WARNING", "enable_access_log": False}
_UNTIL_EMPTY = 10 * 365 * 86400
"""Seconds that Ray gives a retired replica. It ends by itself, with its last tensor."""


def build(arguments: dict[str, Any]) -> serve.Application:
    """The `import_path` for a RayService or `serve run`. Settings come from its `args`, and from FAROP_* variables."""
    settings = ClusterSettings(**arguments)
    if not (settings.token or settings.no_auth):
        raise ValueError("farop needs a token in FAROP_TOKEN, or no_auth: true")
    return bind(settings)


def bind(settings: ClusterSettings) -> serve.Application:
    resources = ray.cluster_resources()
    gpus = int(resources.get("GPU", 0))
    on_gpus = settings.device == "gpu" or (gpus > 0 and settings.device != "cpu")
    least = settings.replicas or (max(gpus, 1) if on_gpus and not settings.max_replicas else 1)
    most = settings.max_replicas or least
    if on_gpus and least > gpus and settings.ray_address is None:
        raise ValueError(f"{least} replicas need as many GPUs, and Ray finds {gpus}; ask for fewer, or --device cpu")
    # Ray hides all other GPUs from a replica through CUDA_VISIBLE_DEVICES, which NVIDIA's OpenCL obeys too.
    own: dict[str, Any] = {"device": "gpu" if on_gpus else "cpu"} if settings.device == "auto" else {}
    if not on_gpus and settings.max_memory is None:
        own["max_memory"] = ByteSize(resources["memory"] // most)
    if settings.models:
        own["models"] = settings.models.resolve()  # Replicas start in other folders.

    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="replica",
        ray_actor_options={"num_cpus": 0, "num_gpus": int(on_gpus)},
        # Room for more than farop admits, so that an overloaded replica refuses in its own words.
        max_ongoing_requests=2 * settings.max_queue,
        max_queued_requests=settings.max_queue,
        health_check_period_s=2,
        graceful_shutdown_wait_loop_s=0.5,
        graceful_shutdown_timeout_s=_UNTIL_EMPTY,
        max_constructor_retry_count=3,
        logging_config=_LOGGING,
        **_scaling(settings, least, most),
    )
    app: serve.Application = deployment.bind(settings.model_copy(update=own))
    return app


def _scaling(settings: ClusterSettings, least: int, most: int) -> dict[str, Any]:
    if least == most:
        return {"num_replicas": least}
    config = {
        "min_replicas": least,
        "max_replicas": most,
        "target_ongoing_requests": settings.target_load,
        "upscale_delay_s": settings.scale_up_after,
        "downscale_delay_s": settings.scale_down_after,
        "look_back_period_s": 12,
        "policy": {"policy_function": replicas_for_load},
    }
    return {"autoscaling_config": config}


def replicas_for_load(context: AutoscalingContext) -> tuple[int, dict[str, Any]]:
    """Ray's own rule, on the replicas' counts: Ray does not see the requests that go straight to them."""
    loads = (context.aggregated_metrics or {}).get(LOAD)
    if not loads or context.config is None:
        return context.target_num_replicas, {}
    return math.ceil(sum(loads.values()) / context.config.target_ongoing_requests), {}


def start_serve(settings: ClusterSettings) -> None:
    certificate, key = settings.ssl_certfile, settings.ssl_keyfile or settings.ssl_certfile
    address = {"host": settings.host, "port": settings.port, "ssl_certfile": certificate and str(certificate.resolve())}
    options = {**address, "ssl_keyfile": key and str(key.resolve()), "keep_alive_timeout_s": settings.keep_alive}
    serve.start(http_options=options, logging_config=_LOGGING)
    # If Serve was running already, it has ignored all that, and might be public or lack TLS.
    client = _get_global_client()
    assert client is not None
    running = client.http_config
    if any(getattr(running, name) != wanted for name, wanted in address.items()):
        raise ValueError(
            f"Serve already runs on this Ray, with --host {running.host} --port {running.port} and "
            f"--ssl-certfile {running.ssl_certfile}; give the same"
        )


def deploy(app: serve.Application) -> dict[str, Any]:
    """Returns, once every replica is ready, the description of one's device."""
    try:
        handle = serve.run(app, name=NAME)
    except RuntimeError as error:  # It says only that a deployment failed.
        failed = serve.status().applications[NAME].deployments.values()
        raise RuntimeError("\n".join([str(error), *(deployment.message for deployment in failed)])) from None
    return dict(handle.device.remote().result())


def take_down(joined: bool) -> None:
    """Requests in progress get Ray's minute to finish. On a joined Ray, Serve stays if others use it."""
    with contextlib.suppress(TimeoutError):
        serve.delete(NAME)
    if joined and not serve.status().applications:
        serve.shutdown()
