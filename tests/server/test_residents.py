"""Resident tensors: leases, deletion, and in-place updates."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.server import wire
from tests.server.wire import NEGATE, add_in_place, data, eventually, framed, put, ramp, read, refusal, spec, tensor


def queued(server, count):
    eventually(lambda: server.metric("farop_queue_length") == count)


@pytest.mark.parametrize("nbytes", [0, 8, (5 << 20) + 4])
def test_put_use_read_and_delete(either, nbytes):
    x = ramp(nbytes)
    lease = either.http.post("/v1/tensors", **framed(spec(x), x.tobytes())).json()
    assert lease == spec(x, id=lease["id"], expires_in=3600, version=0)
    kept = either.http.post(NEGATE, json={"inputs": {"x": lease}, "keep": ["y"]}).json()["outputs"]["y"]
    assert "data" not in kept
    assert either.http.delete(f"/v1/tensors/{lease['id']}").status_code == 204
    as_npy = either.http.get(f"/v1/tensors/{kept['id']}", headers={"Accept": "application/x-npy"})
    assert np.array_equal(np.load(io.BytesIO(as_npy.content)), -x)
    assert np.array_equal(read(either, kept["id"]), -x)
    assert "deleted" in refusal(either.http.get(f"/v1/tensors/{lease['id']}"), 410)
    assert "deleted" in refusal(either.http.post(NEGATE, json={"inputs": {"x": lease}}), 410)
    assert either.http.post("/v1/tensors/release", json={"ids": [kept["id"], "x"]}).json() == {"gone": ["x"]}
    refusal(either.http.delete(f"/v1/tensors/{kept['id']}"), 410)


def test_put_npy(server):
    lease = server.http.post("/v1/tensors?ttl=9", content=wire.npy(ramp(8))).json()
    assert lease["expires_in"] == 9 and read(server, lease["id"]) == [0, 1]


def test_a_wrong_description_of_a_resident_tensor_is_refused(server):
    given = {"id": put(server, [1, 2]), "dtype": "float32"}
    assert "int32 [2]" in refusal(server.http.post(NEGATE, json={"inputs": {"x": given}}), 422)


def test_an_id_from_another_process_is_gone_and_a_guess_is_unknown(server, staged):
    assert "restarted" in refusal(server.http.get(f"/v1/tensors/{put(staged, [1])}"), 410)
    refusal(server.http.get(f"/v1/tensors/{put(server, [1])[:-16]}{'0' * 16}"), 404)


def test_leases_run_out_unless_used_or_renewed(server):
    put(server, [0], ttl=1000)
    idle, used, renewed = (put(server, [1], ttl=1) for _ in range(3))
    for _ in range(7):
        time.sleep(0.2)
        read(server, used)
        assert server.http.post("/v1/tensors/renew", json={"ids": [renewed]}).json() == {"gone": []}
    assert "lease of 1 s" in refusal(server.http.get(f"/v1/tensors/{idle}"), 410)
    assert read(server, renewed) == [1]


def test_deleting_a_tensor_that_a_running_request_uses(staged, faults):
    wire.assert_works(staged)
    id = put(staged, [1, 2])
    with ThreadPoolExecutor() as pool:
        with faults.hanging() as hung:
            running = pool.submit(staged.http.post, NEGATE, json={"inputs": {"x": {"id": id}}})
            hung()
            used = staged.metric("farop_device_memory_bytes", kind="used")
            assert staged.http.delete(f"/v1/tensors/{id}").status_code == 204
            assert staged.metric("farop_device_memory_bytes", kind="used") == used
        assert data(running.result()) == [-1, -2]
    wire.assert_nothing_is_held(staged)


def test_update_in_place_is_all_or_nothing_and_versioned(either):
    id = put(either, [0, 0, 0])
    assert add_in_place(either, id, [0, 2, 2]).json()["outputs"]["y"] == spec(
        ramp(12), id=id, expires_in=3600, version=1
    )
    assert "is 3" in refusal(add_in_place(either, id, [0, 3]), 422)
    stale = add_in_place(either, id, [0], version=0)
    assert "version 1" in refusal(stale, 409) and stale.json()["details"][0]["version"] == 1
    assert add_in_place(either, id, [1], version=1).status_code == 200
    assert read(either, id) == [1, 1, 2]


def test_a_tensor_cannot_update_itself(server):
    table = {"id": put(server, [1, 2])}
    request = {"inputs": {"data": table, "indices": tensor([[1], [0]]), "updates": table}, "params": {"in_place": True}}
    assert "copy" in refusal(server.http.post("/v1/ops/scatter/run", json=request), 422)


def test_requests_on_one_tensor_take_effect_in_order(staged, faults):
    wire.assert_works(staged)
    id = put(staged, [0])
    add_in_place(staged, id, [0])
    with ThreadPoolExecutor(5) as pool:
        with faults.hanging() as hung:
            first = pool.submit(add_in_place, staged, id, [0])
            hung()
            later = []
            for step in (
                lambda: read(staged, id),
                lambda: staged.http.post(NEGATE, json={"inputs": {"x": {"id": id, "version": 1}}}).status_code,
                lambda: add_in_place(staged, id, [0]).status_code,
            ):
                later.append(pool.submit(step))
                queued(staged, 1 + len(later))
        assert first.result().status_code == 200
        assert [future.result() for future in later] == [[2], 409, 200]
    assert read(staged, id) == [3]


def test_readers_never_see_half_an_update(either):
    rows = list(range(2000))
    id = put(either, [0] * len(rows))
    with ThreadPoolExecutor(8) as pool:
        steps = [(pool.submit(add_in_place, either, id, rows), pool.submit(read, either, id)) for _ in range(20)]
    assert sorted(update.result().json()["outputs"]["y"]["version"] for update, _ in steps) == list(range(1, 21))
    assert all(len(set(seen.result())) == 1 for _, seen in steps)
    assert set(read(either, id)) == {20}


def test_a_retried_update_is_applied_once(staged, faults):
    id, key = put(staged, [0]), {"Idempotency-Key": "update"}
    refusal(add_in_place(staged, id, [5], key), 422)
    with ThreadPoolExecutor() as pool, faults.hanging() as hung:
        tries = [pool.submit(add_in_place, staged, id, [0], key, version=0)]
        hung()
        tries.append(pool.submit(add_in_place, staged, id, [0], key, version=0))
        queued(staged, 2)
    answers = [*(attempt.result() for attempt in tries), add_in_place(staged, id, [0], key, version=0)]
    assert [answer.json()["outputs"]["y"]["version"] for answer in answers] == [1, 1, 1]
    assert read(staged, id) == [1]
    assert "different request" in refusal(add_in_place(staged, id, [0, 0], key), 422)


def test_a_key_is_not_replayed_for_other_json_data(server):
    key = {"Idempotency-Key": "put"}
    assert put(server, [1], headers=key) == put(server, [1], headers=key)
    refusal(server.http.post("/v1/tensors", json=tensor([2]), headers=key), 422)
