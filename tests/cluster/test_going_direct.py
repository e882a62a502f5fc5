"""When the client leaves the cluster's address, and when it must not. Stand-ins play the cluster."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import farop
from benchmarks.cluster import report

NAME = "replica-abc"


@pytest.fixture
def stand_in():
    """Starts a server that signs its answers as `name`, and notes each path with its Authorization header."""
    servers = []

    def start(name, replica_url=None):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.rfile.read(int(self.headers.get("content-length", 0)))
                server.seen.append((self.path, self.headers["authorization"]))
                fields = {"name": "a device", "type": "cpu", "replica": name, "replica_url": replica_url}
                body = json.dumps(fields | {"valid": True, "outputs": {}, "errors": []}).encode()
                self.send_response(200)
                self.send_header("farop-replica", name)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def call_twice(url):
    with farop.Client(url, token="secret", retries=0) as gpu:
        gpu.device()
        for _ in range(2):
            assert gpu.validate_graph({"x": farop.Spec("int32", (1,))}, [], ["x"]).valid


def calls(server):
    return sum(path.endswith("/validate") for path, _ in server.seen)


def test_a_replica_that_gives_its_name_gets_the_calls(stand_in):
    replica = stand_in(NAME)
    entrance = stand_in(NAME, replica.url)
    call_twice(entrance.url)
    assert replica.seen == [("/healthz", None), *[("/v1/graphs/validate", "Bearer secret")] * 2]
    assert calls(entrance) == 0


def test_a_stranger_at_the_replicas_address_never_sees_the_token(stand_in):
    stranger = stand_in("someone-else")
    entrance = stand_in(NAME, stranger.url)
    call_twice(entrance.url)
    assert stranger.seen == [("/healthz", None)]
    assert calls(entrance) == 2


def test_a_replica_that_cannot_be_reached_costs_no_error(stand_in):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        entrance = stand_in(NAME, f"http://127.0.0.1:{closed.getsockname()[1]}")
        call_twice(entrance.url)
    assert calls(entrance) == 2


def test_a_gateway_with_a_path_is_not_skipped(stand_in):
    replica = stand_in(NAME)
    entrance = stand_in(NAME, replica.url)
    call_twice(f"{entrance.url}/gpu")
    assert (replica.seen, calls(entrance)) == ([], 2)


def test_the_page_shows_the_raw_results():
    assert report.PAGE.read_text() == report.filled_page()
