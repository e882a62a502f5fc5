import contextlib

import pytest

from tests.servers import Server


@contextlib.contextmanager
def _starter(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def start(*flags, env=None, program=None):
            server = Server(flags, tmp_path_factory.mktemp("server") / "log", env, program)
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture
def start_server(tmp_path_factory):
    """start_server(*flags, env={...}) starts a server that is stopped after the test."""
    with _starter(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def start_module_server(tmp_path_factory):
    """The same, for a server that a module's tests share."""
    with _starter(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="session")
def start_session_server(tmp_path_factory):
    with _starter(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="session")
def server(start_session_server):
    """A server with default settings."""
    return start_session_server()


@pytest.fixture(scope="session")
def gpu(server):
    with server.client() as client:
        yield client


@pytest.fixture
def own_gpu(start_server):
    """For a test with huge tensors, which a shared server would keep pooled while other workers need the memory."""
    with start_server().client() as client:
        yield client


@pytest.fixture(scope="session")
def on_gpu(server):
    return server.http.get("/v1/device").json()["type"] == "gpu"


@pytest.fixture(autouse=True)
def _skip_without_gpu(request):
    if request.node.get_closest_marker("gpu") and not request.getfixturevalue("on_gpu"):
        pytest.skip("needs a GPU")
