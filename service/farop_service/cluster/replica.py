"""One replica: an engine and its app, reached through Ray's proxy and on a port of its own."""

import asyncio
import gc
import os
import socket
from typing import Any

import ray
import uvicorn
from ray import serve
from starlette.types import ASGIApp

from farop_service import logs
from farop_service.api.app import create_app
from farop_service.cluster.directory import Directory
from farop_service.cluster.door import Door
from farop_service.cluster.router import Router
from farop_service.cluster.settings import ClusterSettings, url_of
from farop_service.engine import Engine
from farop_service.serve import DEVICE_LOST, tune_process, uvicorn_config
from farop_service.settings import is_loopback

LOAD = "farop_load"

_POLL_SECONDS = 0.5


class Replica:
    """Ray Serve calls these methods by name, all on one event loop."""

    async def __init__(self, settings: ClusterSettings) -> None:  # type: ignore[misc]
        logs.configure(settings.log_level)
        tune_process()
        self._directory = Directory()
        name = self._directory.own_name
        host = ray.util.get_node_ip_address()
        if not is_loopback(host):
            settings = settings.model_copy(update={"host": host})
        elif settings.offers_direct:
            host = settings.host
        family, _, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
        self.url = url_of("http", *listener.getsockname()[:2])
        about = {"replica": name, "replica_url": self.url if settings.offers_direct else None}

        self._engine = Engine(settings, name)
        self._door = Door(create_app(self._engine, about), name)
        plain = settings.model_copy(update={"ssl_certfile": None, "ssl_keyfile": None})
        self._server = uvicorn.Server(uvicorn_config(self._door, plain))
        await self._start(listener)
        gc.freeze()

    async def _start(self, listener: socket.socket) -> None:
        async def run() -> None:
            try:
                await self._server.serve([listener])
            except SystemExit:  # uvicorn's way to fail, which would end Ray's event loop.
                logs.log.error("The replica's server failed.")

        self._serving = asyncio.create_task(run())
        while not self._server.started:
            if self._serving.done():
                raise RuntimeError("the app did not start; the replica's log has the cause")
            await asyncio.sleep(0.01)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return Router(self._door, self._engine, self._directory)

    async def device(self) -> dict[str, Any]:
        return dict(self._engine.runtime.info)

    async def check_health(self) -> None:
        """Told of trouble, Ray would first wait for the requests in progress, and one on a hung kernel never ends."""
        if trouble := self._trouble():
            logs.log.critical("This replica ends, as %s.", trouble)
            os._exit(DEVICE_LOST)

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return {LOAD: self._door.take_load()}

    async def __del__(self) -> None:
        """Ray has stopped sending requests here. Those for this replica's tensors still come, on its own port."""
        if not hasattr(self, "_serving"):
            return
        while self._in_use() and not self._trouble() and await asyncio.to_thread(_application_goes_on):
            await asyncio.sleep(_POLL_SECONDS)
        self._door.closed = True
        self._server.should_exit = True
        await self._serving

    def _in_use(self) -> bool:
        """A request in progress may yet leave a tensor."""
        return len(self._engine.residents) > 0 or self._door.inside > 0

    def _trouble(self) -> str | None:
        return "the replica's server has stopped" if self._serving.done() else self._engine.trouble()


def _application_goes_on() -> bool:
    try:
        application = serve.status().applications.get(serve.get_replica_context().app_name)
    except Exception:  # Serve's controller is restarting, which is no reason to drop tensors.
        return True
    return application is not None and application.status != "DELETING"
