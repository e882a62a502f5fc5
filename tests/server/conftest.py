import contextlib
import sys
from pathlib import Path

import pytest

from tests.server.wire import eventually


class Faults:
    """Controls faulty_server.py."""

    def __init__(self, folder):
        self.folder = folder
        program = [sys.executable, str(Path(__file__).with_name("faulty_server.py"))]
        self.options = {"program": program, "env": {"FAULTS": str(folder), "FAROP_STAGING": "1"}}

    def inject(self, name, status=-5, after=0):
        (self.folder / name).write_text(f"{status} {after}")

    def clear(self):
        for file in self.folder.iterdir():
            file.unlink()

    @contextlib.contextmanager
    def hanging(self):
        """The next kernel does not start until the block ends. Gives a function that waits for it to be queued."""
        (self.folder / "hang").touch()
        try:
            yield lambda: eventually((self.folder / "hung").exists)
        finally:
            self.clear()


@pytest.fixture(scope="session")
def session_faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="session")
def staged(start_session_server, session_faults):
    """A server that moves tensors as a GPU's does, on any device, and in which `faults` can make calls fail."""
    return start_session_server("--kernel-timeout", 0.5, **session_faults.options)


@pytest.fixture
def faults(session_faults):
    yield session_faults
    session_faults.clear()


@pytest.fixture(params=["server", "staged"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def small(start_session_server):
    """A server with low limits."""
    limits = {"body": "16MiB", "json": "64KiB", "nodes": 8, "nesting": 3, "queue": 6, "tensors": 5, "work": 10**8}
    limits |= {"memory": "64MiB", "inflight": "40MiB", "plans": 4, "programs": 2}
    flags = [f"--max-{name}={value}" for name, value in limits.items()]
    return start_session_server(
        *flags, "--quota", "56MiB", "--stall-timeout", 1, "--pool-bytes", "8MiB", "--allowed-hosts", "gpu.example"
    )
