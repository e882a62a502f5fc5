"""`farop cluster`: starts Ray or joins one, deploys the replicas, and takes them down again."""

import contextlib
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from typing import TextIO

from farop_service.__main__ import settings_from, settings_parser
from farop_service.cluster.settings import ClusterSettings, url_of
from farop_service.serve import with_token
from farop_service.settings import is_loopback


def main(argv: Sequence[str] | None = None) -> None:
    parser = settings_parser("farop cluster", ClusterSettings)
    parser.description = "Serve tensor operators on several devices behind one address. Limits hold for each replica."
    settings = settings_from(parser, vars(parser.parse_args(argv)), ClusterSettings)
    stdout = sys.stdout
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Ray prints too, and the first line of stdout is the address.
            _serve(_with_port(settings), stdout)
    except (OSError, RuntimeError, ValueError) as error:
        # Ray puts a replica's traceback in its message, and has logged it already. The last line has the cause.
        sys.exit(f"farop: the cluster cannot start: {str(error).strip().splitlines()[-1]}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _set_ray_defaults(settings: ClusterSettings) -> None:
    """Ray reads these when it is imported."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")
    if settings.ray_address is None:
        # Whoever can use Ray's own ports can run code. Despite its name, the first keeps them on loopback on Linux
        # too, all but one in each replica. That one is guarded by Ray's own token, in ~/.ray.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ["RAY_AUTH_MODE"] = "token"
        # A frozen replica would otherwise keep its GPU for as long as one that still has tensors to serve.
        os.environ.setdefault("RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS", "1")


def _with_port(settings: ClusterSettings) -> ClusterSettings:
    """Finds a free port if asked to, and reports one in use before the slow part."""
    if settings.ray_address is not None and settings.port:
        return settings
    family, _, _, _, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
    with socket.create_server(address, family=family) as trial:
        return settings.model_copy(update={"port": trial.getsockname()[1]})


def _serve(settings: ClusterSettings, stdout: TextIO) -> None:
    _set_ray_defaults(settings)
    import ray

    from farop_service.cluster import application

    with contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown)
        if settings.ray_address is None:
            ray.init("local", include_dashboard=False, num_cpus=0, logging_level=logging.WARNING)
        else:
            ray.init(settings.ray_address, logging_level=logging.WARNING)
        node = ray.util.get_node_ip_address()
        # Across machines, the replicas listen on their nodes' addresses, whatever --host says.
        guarded, made_up = with_token(settings if is_loopback(node) else settings.model_copy(update={"host": node}))
        settings = settings.model_copy(update={"token": guarded.token})
        app = application.bind(settings)
        application.start_serve(settings)
        stack.callback(application.take_down, joined=settings.ray_address is not None)
        device = application.deploy(app)

        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        if settings.exit_with_stdin:
            threading.Thread(target=_stop_after_stdin, args=[stop], daemon=True).start()
        url = url_of("https" if settings.ssl_certfile else "http", settings.host, settings.port)
        lines = [f"farop is serving at {url}", f"device: {device['name']} ({device['type']})"]
        lines += [f"token: {made_up}"] if made_up else []
        print("".join(f"{line}\n" for line in lines), end="", file=stdout, flush=True)
        stop.wait()


def _stop_after_stdin(stop: threading.Event) -> None:
    with contextlib.suppress(OSError):
        while os.read(0, 4096):
            pass
    stop.set()
