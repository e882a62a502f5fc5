"""Starts each server with its default settings, and stops it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
TRITON_VENV = Path(os.environ.get("TRITON_VENV") or Path.home() / ".cache/farop/triton-venv")

_TRITON_CONFIG = """
backend: "python"
input [{ name: "x", data_type: TYPE_FP32, dims: [-1] }]
output [{ name: "y", data_type: TYPE_FP32, dims: [-1] }]
instance_group [{ kind: KIND_CPU }]
"""


class Servers(ExitStack):
    """Each method starts a server and gives its address. They start side by side; `wait` is for all of them."""

    def __init__(self) -> None:
        super().__init__()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="farop-roundtrip-")))
        self._starting: list[tuple[subprocess.Popen[bytes], Path, int | Path]] = []

    def farop(self, unix: bool = False) -> str:
        place = self._folder / "farop.sock" if unix else _free_port()
        self._start([sys.executable, "-m", "farop_service", "--uds" if unix else "--port", place], place)
        return f"unix://{place}" if unix else f"http://127.0.0.1:{place}"

    def fastapi(self, module: str) -> str:
        port = _free_port()
        app = f"{__package__}.peers.{module}:app"
        self._start([sys.executable, "-m", "uvicorn", app, "--port", port, "--no-access-log"], port)
        return f"http://127.0.0.1:{port}"

    def echo(self) -> str:
        port = _free_port()
        self._start([sys.executable, HERE / "peers/echo.py", port], port)
        return f"127.0.0.1:{port}"

    def triton(self) -> tuple[str, str]:
        """Its HTTP and gRPC addresses."""
        site = TRITON_VENV / "lib/python3.11/site-packages"
        home = site / "pytriton/tritonserver"
        if not (home / "backends/python/triton_python_backend_stub").exists():
            sys.exit(f"Triton is not in {TRITON_VENV}; run {HERE.relative_to(ROOT)}/install-triton")
        for name in ("identity", "sigmoid"):
            model = self._folder / "models" / name
            (model / "1").mkdir(parents=True)
            (model / "config.pbtxt").write_text(_TRITON_CONFIG)
            shutil.copy(HERE / "peers/triton_model.py", model / "1/model.py")
        libraries = (TRITON_VENV / "bin/python").resolve().parent.parent / "lib"
        environment = {
            "PATH": f"{TRITON_VENV / 'bin'}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{libraries}:{site / 'nvidia_pytriton.libs'}",
        }
        http, grpc = _free_port(), _free_port()
        flags = {
            "model-repository": self._folder / "models",
            "backend-directory": home / "backends",
            "http-address": "127.0.0.1",
            "http-port": http,
            "grpc-address": "127.0.0.1",
            "grpc-port": grpc,
            "allow-metrics": "false",
        }
        self._start(
            [home / "bin/tritonserver", *(f"--{name}={value}" for name, value in flags.items())], http, environment
        )
        return f"127.0.0.1:{http}", f"127.0.0.1:{grpc}"

    def _start(self, command: Sequence[object], place: int | Path, environment: Mapping[str, str] = {}) -> None:
        log = self._folder / f"{len(self._starting)}.log"
        process = self.enter_context(_process(list(map(str, command)), {**os.environ, **environment}, log))
        self._starting.append((process, log, place))

    def wait(self) -> None:
        deadline = time.monotonic() + 120
        for process, log, place in self._starting:
            while not _listens(place):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{process.args!r} did not start:\n{log.read_text()[-3000:]}")
                time.sleep(0.05)


@contextmanager
def _process(command: list[str], environment: Mapping[str, str], log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment, cwd=ROOT)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
        process.wait()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _listens(place: int | Path) -> bool:
    with socket.socket(socket.AF_INET if isinstance(place, int) else socket.AF_UNIX) as probe:
        return probe.connect_ex(("127.0.0.1", place) if isinstance(place, int) else str(place)) == 0
