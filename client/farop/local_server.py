"""A server of one's own, in a child process."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from typing import IO, Any

from farop.client import Client
from farop.protocol.errors import Error
from farop.transport.settings import Options

NEEDS_SERVER = (
    "the farop server is not installed; run: pip install 'farop[server]' (or 'farop[server,cpu]' with no GPU)"
)

_START_SECONDS = 120
_STOP_SECONDS = 15
# These say where and how some other server listens.
_NOT_INHERITED = ("FAROP_UDS", "FAROP_SSL")


def server_is_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in ("farop_service", "fastapi", "pyopencl"))


class LocalClient(Client):
    """A Client whose server stops when it closes, or when this process ends, however that happens."""

    def __init__(self, flags: Sequence[str], options: Options) -> None:
        self._parent = os.getpid()
        self.process, url = _start(flags, options.get("token"))
        try:
            super().__init__(url, **(Options(trust_env=False) | options))
        except BaseException:
            _stop(self.process)
            raise
        self._core.link.server = self.process  # Its stdin must stay open while a Tensor outlives this object.

    def close(self) -> None:
        try:
            super().close()
        finally:
            if os.getpid() == self._parent:
                _stop(self.process)


def local(device: str | None = None, **options: Any) -> LocalClient:
    """Starts a server on a free port of this machine, and gives a Client of it.

    `device` is "auto", "gpu", "cpu" or part of a device's name. Options that a Client does not take go to the server
    as flags: `local(max_nodes=8192)` is `--max-nodes 8192`.
    """
    if not server_is_installed():
        raise Error(NEEDS_SERVER, "not_installed")
    flags = ["--device", device] if device else []
    for name in [name for name in options if name not in Options.__annotations__]:
        flag, value = f"--{name.replace('_', '-')}", options.pop(name)
        if value is not None and value is not False:
            flags.append(flag if value is True else f"{flag}={value}")
    if uds := options.get("uds"):
        flags += ["--uds", os.fspath(uds)]
    return LocalClient(flags, Options(**options))  # type: ignore[typeddict-item]


def _start(flags: Sequence[str], token: str | None) -> tuple["subprocess.Popen[str]", str]:
    command = [sys.executable, "-m", "farop_service", "--host", "127.0.0.1", "--port", "0", "--log-level", "warning"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            [*command, "--exit-with-stdin", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=environment | ({"FAROP_TOKEN": token} if token else {}),
            start_new_session=True,  # Ctrl-C at a prompt or in a notebook must not reach it.
        )
        assert process.stdout
        deadline = threading.Timer(_START_SECONDS, process.kill)
        deadline.start()
        try:
            if url := _announced_url(process.stdout):
                return process, url
            process.wait()
            log.seek(0)
            raise Error(f"the server did not start:\n{log.read()[-4000:].strip()}", "start_failed")
        except BaseException:
            _stop(process)
            raise
        finally:
            deadline.cancel()


def _announced_url(stdout: IO[str]) -> str | None:
    for line in stdout:
        if found := re.search(r"serving at (\S+)", line):
            return found[1]
    return None


def _stop(process: "subprocess.Popen[str]") -> None:
    if process.returncode is None:
        process.terminate()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
    with process:  # Closes its pipes and reaps it.
        pass
