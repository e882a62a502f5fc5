"""Running the app on uvicorn: sockets, the first lines printed, signals and the exit."""

import contextlib
import gc
import os
import resource
import secrets
import signal
import socket
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType

import uvicorn
from pydantic import SecretStr
from starlette.types import ASGIApp

from farop_service import logs
from farop_service.api.app import create_app
from farop_service.api.connection import Connection
from farop_service.api.shared_memory import RegionListener
from farop_service.engine import Engine
from farop_service.settings import Settings

DEVICE_LOST = 70
"""The exit status that asks a supervisor for a new process."""
_BACKLOG = 2048


def with_token(settings: Settings) -> tuple[Settings, str | None]:
    """A server that others can reach gets a token, unless told not to. Returns the one made up, if any."""
    if settings.token or settings.no_auth or settings.local_only:
        return settings, None
    token = secrets.token_urlsafe(24)
    return settings.model_copy(update={"token": [SecretStr(token)]}), token


def serve(settings: Settings) -> int:
    """Serves until told to stop, and returns the exit status. Raises NoDevice or OSError if it cannot start."""
    logs.configure(settings.log_level)
    tune_process()
    settings, made_up = with_token(settings)
    with contextlib.ExitStack() as stack:
        # Sockets first, so that a port in use is reported before the slow part.
        scheme = "https" if settings.ssl_certfile else "http"
        sockets, urls, region_socket = [], [], None
        if settings.on_tcp:
            sockets.append(stack.enter_context(tcp_listener(settings.host, settings.port)))
            urls.append(url_of(scheme, settings.host, sockets[0].getsockname()[1]))
        if settings.uds is not None:
            path = os.path.abspath(settings.uds)
            sockets.append(stack.enter_context(_unix_listener(path, socket.SOCK_STREAM)))
            region_socket = stack.enter_context(_unix_listener(f"{path}.shm", socket.SOCK_SEQPACKET))
            urls.append(f"unix://{path}")
        engine = Engine(settings)
        info = engine.runtime.info
        lines = [f"farop is serving at {url}" for url in urls]
        lines.append(f"device: {info['name']} ({info['type']}, {info['platform']} {info['driver']})")
        lines += [f"token: {made_up}"] if made_up else []
        _Server(uvicorn_config(create_app(engine), settings), engine, lines, region_socket).run(sockets)
    return DEVICE_LOST if engine.trouble() else 0


def tcp_listener(host: str, port: int) -> socket.socket:
    family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    return socket.create_server(address, family=family, backlog=_BACKLOG)


def url_of(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def when_stdin_closes(callback: Callable[[], object]) -> None:
    """The callback runs on a thread."""

    def watch() -> None:
        with contextlib.suppress(OSError):
            while os.read(0, 4096):
                pass
        callback()

    threading.Thread(target=watch, daemon=True).start()


def uvicorn_config(app: ASGIApp, settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        loop="uvloop",
        http=partial(Connection, stall_timeout=settings.stall_timeout),  # type: ignore[arg-type]
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=settings.keep_alive,
        timeout_graceful_shutdown=settings.drain_timeout,
        ssl_certfile=settings.ssl_certfile,
        ssl_keyfile=settings.ssl_keyfile,
    )


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, engine: Engine, greeting: list[str], region_socket: socket.socket | None
    ) -> None:
        super().__init__(config)
        self._engine = engine
        self._greeting = greeting
        self._region_socket = region_socket
        engine.on_death = self._stop

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self._region_socket is not None:
            RegionListener(self._region_socket, self._engine)
        if self._engine.settings.exit_with_stdin:
            when_stdin_closes(self._stop)
        gc.freeze()  # A full collection would otherwise walk every imported module, in the middle of some request.
        print("".join(f"{line}\n" for line in self._greeting), end="", flush=True)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own would raise the signal again after draining, before the sockets' files are removed."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self._stop()

    def _stop(self) -> None:
        self.should_exit = True


@contextlib.contextmanager
def _unix_listener(path: str, kind: socket.SocketKind) -> Iterator[socket.socket]:
    """Replaces a socket that a dead server left, but not a live one, nor any other file."""
    with socket.socket(socket.AF_UNIX, kind) as probe, contextlib.suppress(FileNotFoundError):
        if stat.S_ISSOCK(os.stat(path).st_mode):
            try:
                probe.connect(path)
            except ConnectionRefusedError:
                os.unlink(path)
    with socket.socket(socket.AF_UNIX, kind) as listener:
        listener.bind(path)
        try:
            os.chmod(path, 0o660)
            listener.listen(_BACKLOG)
            yield listener
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


def tune_process() -> None:
    # While a thread plans a large graph, the loop waits this long for each of its turns. The default is 5 ms.
    sys.setswitchinterval(0.0005)
    with contextlib.suppress(ValueError, OSError):  # The usual 1,024 files are too few for many callers.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
