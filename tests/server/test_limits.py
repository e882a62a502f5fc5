"""Over a limit, the refusal names it; under overload, the server stays within its memory."""

import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.server import wire
from tests.server.wire import NEGATE, Peer, eventually, framed, message, put, ramp, refusal, spec, tensor

MIB = 1 << 20


@pytest.fixture(autouse=True)
def _leaves_nothing_behind(small):
    yield
    wire.assert_nothing_is_held(small)


def spread(server, shape, **more):
    request = {"inputs": {"x": tensor([1], "int64")}, "params": {"shape": shape}, **more}
    return server.http.post("/v1/ops/broadcast_to/run", json=request)


def test_limits_are_stated(server, small):
    limits = server.http.get("/v1/device").json()["limits"]
    assert (limits["max_body"], limits["max_json"], limits["max_nodes"]) == (4 << 30, 64 << 20, 4096)
    assert small.http.get("/v1/device").json()["limits"]["max_inflight"] == 40 * MIB


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("over", [0, 1])
def test_body_size(small, over, chunked):
    x = np.zeros(16 * MIB - 64 + over, np.int8)
    body = json.dumps(spec(x)).encode().ljust(64) + x.tobytes()
    response = small.http.post(
        "/v1/tensors", content=iter([body]) if chunked else body, headers={wire.HEAD_LENGTH: "64"}
    )
    if over:
        assert f"{16 * MIB} (--max-body)" in refusal(response, 413)
    else:
        small.http.delete(f"/v1/tensors/{response.json()['id']}").raise_for_status()


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("over", [0, 1])
def test_json_size(small, over, chunked):
    body = json.dumps({"inputs": {"x": tensor([1])}}).encode().ljust(64 * 1024 + over)
    response = small.http.post(NEGATE, content=iter([body]) if chunked else body)
    if over:
        assert "--max-json" in refusal(response, 413) and "application/octet-stream" in response.text
    else:
        assert wire.data(response) == [-1]


def test_a_refusal_does_not_wait_for_the_body(small):
    with Peer(small) as peer:
        peer.send(message(ramp(4), **{"Content-Length": 1 << 40}))
        assert peer.answer()[0] == 413


def test_nodes_nesting_work_and_memory(small):
    nodes = [{"name": f"n{i}", "op": "negative", "inputs": {"x": "x"}} for i in range(9)]
    graph = {"inputs": {"x": tensor([1])}, "nodes": nodes, "outputs": ["n0"]}
    assert "8 (--max-nodes)" in refusal(small.http.post("/v1/graphs/run", json=graph), 413)
    assert small.http.post("/v1/graphs/validate", json=graph | {"nodes": nodes[:8]}).json()["valid"]
    assert "3 (--max-nesting)" in refusal(spread(small, [[[[1]]]]), 413)
    refusal(spread(small, [[[1]]]), 422)
    assert "--max-work" in refusal(spread(small, [10**8 + 1]), 413)
    assert "--max-inflight" in refusal(spread(small, [6 * MIB]), 413)
    assert "--max-memory" in refusal(spread(small, [9 * MIB]), 507)


def test_a_tensor_larger_than_the_device_takes(server):
    largest = server.http.get("/v1/device").json()["limits"]["max_tensor_bytes"]
    refusal(spread(server, [largest // 8 + 1]), 507)


def test_resident_tensors_are_never_evicted(small):
    x = ramp(14 * MIB)
    request = framed(spec(x), x.tobytes())
    ids = [small.http.post("/v1/tensors", **request).json()["id"] for _ in range(4)]
    assert "--quota" in refusal(small.http.post("/v1/tensors", **request), 507)
    assert "--quota" in refusal(spread(small, [1], keep=["y"]), 507)
    assert "resident tensors hold" in refusal(small.http.post(NEGATE, json={"inputs": {"x": {"id": ids[0]}}}), 507)
    assert small.http.post("/v1/tensors/release", json={"ids": ids}).json() == {"gone": []}
    ids = [put(small, []) for _ in range(5)]
    assert "--max-tensors" in refusal(small.http.post("/v1/tensors", json=tensor([])), 507)
    small.http.post("/v1/tensors/release", json={"ids": ids})


def test_a_full_queue_refuses_work_but_not_health_or_leases(small):
    request = message(ramp(8))
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(Peer(small)) for _ in range(6)]
        for peer in peers:
            peer.send(request[:-1])
        eventually(lambda: small.metric("farop_queue_length") == 6)
        response = small.http.post(NEGATE, json={})
        assert "--max-queue" in refusal(response, 503) and response.headers["retry-after"] == "1"
        assert small.http.get("/healthz").status_code == 200
        assert small.http.post("/v1/tensors/renew", json={"ids": []}).status_code == 200
        for peer in peers:
            peer.send(request[-1:])
        assert [peer.result().tolist() for peer in peers] == [[0, -1]] * 6


def test_large_requests_wait_for_memory_and_small_ones_pass_them(small):
    wire.assert_works(small)
    x = ramp(12 * MIB)
    request = message(x)
    with Peer(small) as holder, Peer(small) as waiter, ThreadPoolExecutor() as pool:
        holder.send(request[:-10_000])
        pool.submit(waiter.send, request)
        eventually(lambda: small.metric("farop_queue_waiting") == 1)
        assert small.metric("farop_device_memory_bytes", kind="used") <= 24 * MIB
        wire.assert_works(small)
        refused = pool.submit(waiter.answer)
        sent = len(request) - 10_000
        while not refused.done():  # The holder is slow, but never stalls.
            holder.send(request[sent : (sent := sent + 1)])
            with contextlib.suppress(TimeoutError):
                refused.result(0.1)
        status, headers, body = refused.result()
        assert status == 503 and b"--max-inflight" in body and headers["Retry-After"]
        holder.send(request[sent:])
        assert np.array_equal(holder.result(), -x)


def test_more_callers_than_room_all_get_their_own_answers(small):
    def call(number):
        x = ramp(4 * MIB + 4 * number) + number
        with small.client(retries=50) as client:
            return np.array_equal(client.negative(x), -x)

    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(call, range(24)))
    assert small.metric("farop_device_memory_bytes", kind="pooled") <= 8 * MIB


def test_caches_are_bounded(small):
    for size, dtype in enumerate(["int32", "float32", "int64", "int32", "float32"], 1):
        assert wire.data(small.http.post(NEGATE, json={"inputs": {"x": tensor([1] * size, dtype)}})) == [-1] * size
    assert [small.metric("farop_cache_entries", cache=cache) for cache in ("plan", "program")] == [4, 2]


def test_callers_with_one_new_kernel_share_its_build_and_get_their_own_answers(small):
    def call(length):
        x = np.arange(length, dtype=np.int8)
        with small.client(retries=50) as client:
            return np.array_equal(client.negative(x), -x)

    compiles = small.metric("farop_compiles_total")
    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(call, range(100, 116)))
    assert small.metric("farop_compiles_total") == compiles + 1


@pytest.mark.slow
@pytest.mark.parametrize("chunked", [False, True])
def test_host_memory_follows_the_tensors(start_server, on_gpu, chunked):
    fresh = start_server()

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{fresh.process.pid}/status").read_text())[1]) * 1024

    def negate(x):
        request = framed({"inputs": {"x": spec(x)}}, x.tobytes())
        request |= {"content": iter([request["content"]])} if chunked else {}
        assert np.array_equal(wire.outputs(fresh.http.post(NEGATE, **request))["y"], -x)

    negate(ramp(4 * MIB))
    before = peak()
    negate(ramp(64 * MIB))
    assert peak() - before < (32 if on_gpu else 160) * MIB


@pytest.mark.slow
def test_many_inputs_do_not_pin_memory_for_each(start_server):
    fresh = start_server("--staging")
    x = ramp(300_000)
    inputs = {f"x{i}": spec(x, offset=4 * i) for i in range(40)}
    request = framed({"inputs": inputs, "nodes": [], "outputs": list(inputs)}, ramp(x.nbytes + 4 * 39).tobytes())
    got = wire.outputs(fresh.http.post("/v1/graphs/run", **request))
    assert all(np.array_equal(got[f"x{i}"], x + i) for i in range(40))
    assert fresh.metric("farop_host_memory_bytes", kind="pinned") <= 48 * MIB
