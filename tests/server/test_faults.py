"""Faults injected where the runtime calls pyopencl."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from tests.server import wire
from tests.server.wire import NEGATE, Peer, add_in_place, eventually, framed, message, put, ramp, read, refusal, tensor

OUT_OF_MEMORY, OUT_OF_RESOURCES, BUILD_FAILURE = -4, -5, -11
REQUEST = {"inputs": {"x": tensor([1, -2])}}


@pytest.fixture(autouse=True)
def _works_before_and_after(staged, session_faults):
    wire.assert_works(staged)
    yield
    session_faults.clear()
    wire.assert_works(staged)
    wire.assert_nothing_is_held(staged)


@pytest.mark.parametrize("code, status", [(OUT_OF_MEMORY, 507), (OUT_OF_RESOURCES, 500)])
@pytest.mark.parametrize("place, after", [("launch", 0), ("event", 0), ("copy", 0), ("copy", 1)])
def test_a_fault_fails_one_request(staged, faults, place, after, code, status):
    id = put(staged, [7])
    faults.inject(f"{place}.once", code, after)
    assert "device" in refusal(staged.http.post(NEGATE, json=REQUEST), status)
    assert read(staged, id) == [7]


def test_out_of_memory_at_allocation_first_gives_up_the_pool(staged, faults):
    def negate(x):
        return staged.http.post(NEGATE, **framed({"inputs": {"x": wire.spec(x)}}, x.tobytes()))

    faults.inject("allocate", OUT_OF_MEMORY)
    assert "allocating" in refusal(negate(ramp(50_000)), 507)
    assert staged.metric("farop_device_memory_bytes", kind="pooled") == 0
    faults.clear()
    faults.inject("allocate.once", OUT_OF_MEMORY)
    assert np.array_equal(wire.outputs(negate(ramp(50_000)))["y"], -ramp(50_000))


def test_a_failed_build_is_not_remembered(staged, faults):
    request = {"inputs": {"x": tensor([3], "int16")}}
    faults.inject("build.once", BUILD_FAILURE)
    assert "compile" in refusal(staged.http.post(NEGATE, json=request), 500)
    assert wire.data(staged.http.post(NEGATE, json=request)) == [-3]


def test_a_fault_in_the_middle_of_an_answer_cuts_it_short(staged, faults):
    id = staged.http.post("/v1/tensors", content=wire.npy(ramp(9 << 20))).json()["id"]
    faults.inject("copy.once", after=3)
    with pytest.raises(httpx.RemoteProtocolError):
        staged.http.get(f"/v1/tensors/{id}", headers={"Accept": wire.BINARY})
    assert staged.http.delete(f"/v1/tensors/{id}").status_code == 204


def test_an_update_that_fails_leaves_the_tensor_whole_or_gone(staged, faults):
    id = put(staged, [0])
    add_in_place(staged, id, [0])
    faults.inject("launch.once", OUT_OF_MEMORY)
    refusal(add_in_place(staged, id, [0]), 507)
    assert read(staged, id) == [1]
    faults.inject("event.once")
    refusal(add_in_place(staged, id, [0]), 500)
    assert "middle of an update" in refusal(staged.http.get(f"/v1/tensors/{id}"), 410)


def test_a_lost_device_is_opened_again(staged, faults):
    id = put(staged, [7])
    faults.inject("lose.once")
    response = staged.http.post(NEGATE, json=REQUEST)
    assert "lost" in refusal(response, 503) and response.headers["retry-after"]
    eventually(lambda: staged.http.get("/readyz").status_code == 200)
    assert "device was lost" in refusal(staged.http.get(f"/v1/tensors/{id}"), 410)
    assert staged.metric("farop_device_losses_total") == 1


def test_a_device_lost_for_good_ends_the_process(start_server, faults):
    doomed = start_server(**faults.options)
    faults.inject("context")
    faults.inject("lose.once")
    refusal(doomed.http.post(NEGATE, json=REQUEST), 503)
    assert doomed.process.wait(30) == 70
    assert "cannot be opened again" in doomed.log


def test_a_hung_kernel_fails_liveness_and_holds_up_no_small_request(staged, faults):
    x = ramp(36 << 20)
    with Peer(staged) as peer:
        with faults.hanging() as hung:
            peer.send(message(x))
            hung()
            wire.assert_works(staged)
            eventually(lambda: staged.http.get("/healthz").status_code == 503)
            assert "--kernel-timeout" in refusal(staged.http.get("/readyz"), 503)
        assert np.array_equal(peer.result(), -x)
    assert staged.http.get("/healthz").status_code == 200


def test_queued_work_of_a_caller_who_has_gone_is_dropped(staged, faults):
    id = put(staged, [0])
    with ThreadPoolExecutor() as pool, faults.hanging() as hung:
        pool.submit(add_in_place, staged, id, [0])
        hung()
        impatient = type("Impatient", (), {"http": httpx.Client(base_url=staged.url, timeout=0.3, trust_env=False)})
        with impatient.http, pytest.raises(httpx.ReadTimeout):
            add_in_place(impatient, id, [0])
        assert staged.metric("farop_queue_length") == 2
    assert read(staged, id) == [1]


def test_sigterm_drains(start_server):
    leaving = start_server()
    x = ramp(1 << 20)
    with Peer(leaving) as busy, Peer(leaving) as idle:
        busy.send(message(x)[:-5])
        eventually(lambda: leaving.metric("farop_queue_length") == 1)
        leaving.process.send_signal(signal.SIGTERM)
        assert idle.file.read() == b""
        with pytest.raises(ConnectionRefusedError):
            Peer(leaving)
        busy.send(message(x)[-5:])
        assert np.array_equal(busy.result(), -x)
    assert leaving.process.wait(30) == 0


@pytest.mark.slow
def test_a_hung_kernel_does_not_hold_up_the_exit(start_server, faults):
    leaving = start_server("--drain-timeout", 1, **faults.options)
    with Peer(leaving) as peer, faults.hanging() as hung:
        peer.send(message(ramp(8)))
        hung()
        leaving.process.send_signal(signal.SIGTERM)
        assert leaving.process.wait(30) == 0
