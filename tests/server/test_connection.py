"""Connections: receiving in place, peers that stall or vanish, TLS, and other ASGI servers."""

import asyncio
import contextlib
import select
import shutil
import socket
import ssl
import struct
import subprocess
import time

import httpx
import numpy as np
import pytest
import uvicorn
import uvloop

from farop_service.api.app import create_app
from farop_service.api.connection import Connection
from farop_service.engine import Engine
from farop_service.serve import uvicorn_config
from farop_service.settings import Settings
from tests.server import wire
from tests.server.wire import NEGATE, Peer, eventually, framed, message, ramp, spec

MIB = 1 << 20


@pytest.fixture(scope="module")
def engine():
    return Engine(Settings(token=[]), owner="replica-1")


def test_bodies_bypass_uvicorn_s_parser(engine, monkeypatch):
    """If uvicorn's internals change, this fails, where other tests might only get slower."""
    received = []
    real = Connection.receive_into
    monkeypatch.setattr(Connection, "receive_into", lambda *given: received.append(len(given[1])) or real(*given))
    x = ramp(9 * MIB)

    async def exchange():
        server = uvicorn.Server(uvicorn_config(create_app(engine), engine.settings))
        listener = socket.create_server(("127.0.0.1", 0))
        serving = asyncio.create_task(server.serve([listener]))
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False) as http:
            response = await http.post(NEGATE, **framed({"inputs": {"x": spec(x)}}, x.tobytes()), timeout=60)
        server.should_exit = True
        await serving
        return response

    assert np.array_equal(wire.outputs(uvloop.run(exchange()))["y"], -x)
    assert sum(received) > x.nbytes - 256 * 1024


def test_a_connection_that_is_reset_is_not_kept_until_its_keep_alive_ends(engine):
    async def reset_after_an_answer():
        server = uvicorn.Server(uvicorn_config(create_app(engine), engine.settings))
        listener = socket.create_server(("127.0.0.1", 0))
        serving = asyncio.create_task(server.serve([listener]))
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await reader.readuntil(b"}")
        (connection,) = server.server_state.connections
        assert connection.timeout_keep_alive_task is not None
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()
        while server.server_state.connections:
            await asyncio.sleep(0.01)
        server.should_exit = True
        await serving
        return connection.timeout_keep_alive_task

    assert uvloop.run(reset_after_an_answer()) is None


def test_the_app_runs_under_any_asgi_server_and_path(engine):
    x = ramp(3 * MIB)

    async def exchange():
        transport = httpx.ASGITransport(create_app(engine, {"replica": "one"}), root_path="/gpu")
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost/gpu") as http:
            lease = (await http.post("/v1/tensors", **framed(spec(x), x.tobytes()))).json()
            assert lease["id"].startswith("replica-1.")
            assert (await http.get("/v1/device")).json()["replica"] == "one"
            return await http.post(NEGATE, **framed({"inputs": {"x": lease}}))

    assert np.array_equal(wire.outputs(asyncio.run(exchange()))["y"], -x)


def test_pipelined_requests_of_mixed_sizes(either):
    arrays = [ramp(nbytes) + nbytes for nbytes in (200_000, 8, 100_000, 8, 8, 300_000)]
    with Peer(either) as peer:
        peer.send(b"".join(map(message, arrays)))
        for x in arrays:
            assert np.array_equal(peer.result(), -x)


def test_expect_100_continue(either):
    x = ramp(MIB)
    head, brace, rest = message(x, Expect="100-continue").partition(b"{")
    with Peer(either) as peer:
        peer.send(head)
        assert peer.answer()[0] == 100
        peer.send(brace + rest)
        assert np.array_equal(peer.result(), -x)


def test_a_connection_outlives_a_refusal_before_or_during_the_body(staged, faults):
    x = ramp(9 * MIB)
    with Peer(staged) as peer:
        peer.send(message(x, "/v1/ops/sigmoid/run"))
        assert peer.answer()[0] == 422
        faults.inject("copy.once", -4, after=1)
        peer.send(message(x))
        assert peer.answer()[0] == 507
        peer.send(message(x))
        assert np.array_equal(peer.result(), -x)


def test_an_early_refusal_is_not_lost_when_the_connection_closes(server):
    with Peer(server) as peer:
        peer.send(message(ramp(20 * MIB), "/v1/ops/sigmoid/run", Connection="close"))
        assert peer.answer()[0] == 422 and peer.file.read() == b""


@pytest.mark.parametrize(
    "start",
    [
        b"NOT HTTP",
        b"GET /",
        b"GET / HTTP/1.1\r\nName: ",
        b"POST /v1/tensors HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nTrailer: ",
    ],
)
def test_bad_or_endless_heads_are_refused(server, start):
    with Peer(server) as peer:
        peer.send(start)
        with contextlib.suppress(ConnectionError):
            for _ in range(30):
                if select.select([peer.socket], [], [], 0.02)[0]:
                    break
                peer.send(b"a" * 20_000)
        status, _, body = peer.answer()
        assert status == 400 and b'"bad_http"' in body


@pytest.mark.parametrize("reset", [False, True])
def test_connections_cut_at_every_stage(either, reset):
    x = ramp(12 * MIB)
    request = message(x)
    head, payload = request.index(b"{"), len(request) - x.nbytes
    sent = [0, 10, head - 1, head, head + 5, payload, payload + 1, 80_000, 2 * MIB + payload, len(request) - 1]
    for nbytes, read in [*((nbytes, 0) for nbytes in sent), *((len(request), read) for read in (0, 1, 3 * MIB))]:
        with Peer(either) as peer:
            peer.send(request[:nbytes])
            peer.file.read(read)
            time.sleep(0.005)
            peer.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    wire.assert_works(either)
    wire.assert_nothing_is_held(either)
    assert "Traceback" not in either.log


def test_an_answer_that_is_read_slowly_keeps_its_memory(either):
    x = ramp(12 * MIB)
    with Peer(either) as slow, Peer(either) as quick:
        slow.send(message(x))
        slow.file.peek(1)
        for step in (1, 2):
            quick.send(message(x + step))
            assert np.array_equal(quick.result(), -x - step)
        assert np.array_equal(slow.result(), -x)


def test_stalled_peers_are_dropped(small):
    large = message(ramp(8 * MIB))
    with contextlib.ExitStack() as stack:
        silent, in_head, in_json, in_tensor, deaf = (stack.enter_context(Peer(small)) for _ in range(5))
        in_head.send(large[:20])
        in_json.send(large[: large.index(b"{") + 5])
        in_tensor.send(large[:MIB])
        deaf.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        deaf.send(large)
        for peer in (in_json, in_tensor):
            status, _, body = peer.answer()
            assert status == 408 and b"--stall-timeout" in body
        for peer in (silent, in_head, in_json, in_tensor):
            assert peer.file.read() == b""
        eventually(lambda: small.metric("farop_queue_length") == 0)
        wire.assert_nothing_is_held(small)


def test_a_slow_peer_and_an_idle_one_are_not(small):
    x = ramp(MIB)
    request = message(x)
    with Peer(small) as idle, Peer(small) as slow:
        idle.send(request)
        idle.result()
        for start in range(0, len(request), len(request) // 8):
            slow.send(request[start : start + len(request) // 8])
            time.sleep(0.2)
        assert np.array_equal(slow.result(), -x)
        idle.send(request)
        assert np.array_equal(idle.result(), -x)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls(start_server, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = (
        "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(["openssl", *options.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    secure = start_server("--ssl-certfile", certificate, "--ssl-keyfile", key, "--staging")
    assert secure.url.startswith("https://")
    with httpx.Client(verify=ssl.create_default_context(cafile=certificate), trust_env=False, timeout=60) as http:
        for x in map(ramp, (8, 9 * MIB + 4, 100_000, 8)):
            response = http.post(secure.url + NEGATE, **framed({"inputs": {"x": spec(x)}}, x.tobytes()))
            assert np.array_equal(wire.outputs(response)["y"], -x)
    wire.assert_nothing_is_held(secure)
