"""A real Ray with two replicas. The tests that kill one come last."""

import asyncio
import io
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

import farop
from tests.cluster.replicas import eventually, exactly, kill, metric, owner, pid_at, put_on, through_the_proxy

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

TOKEN, OTHER_TOKEN = "first-token", "second-token"
X = np.arange(6, dtype="int32")
TRIES = 12
"""Ray picks a replica for each request, so in this many, both the owner and the other get one."""


@pytest.fixture(scope="module")
def cluster(start_cluster):
    flags = ["--replicas", 2, "--token", f"{TOKEN},{OTHER_TOKEN}", "--max-body", "40MiB", "--max-json", "1MiB"]
    cluster = start_cluster("--host", "0.0.0.0", "--models", Path(__file__).parents[2] / "examples/models", *flags)
    cluster.http.headers["authorization"] = f"Bearer {TOKEN}"
    return cluster


@pytest.fixture
def http(cluster):
    return cluster.http


@pytest.fixture
def replicas(http):
    return exactly(2, http)


@pytest.fixture(params=["direct", "proxy"])
def connect(request, cluster):
    if request.param == "direct":
        return lambda: cluster.client(token=TOKEN)
    return lambda: through_the_proxy(cluster, token=TOKEN)


def test_an_answer_names_its_replica(http, replicas):
    for name in replicas:
        answer = http.get("/v1/device", headers={"Farop-Replica": name})
        assert answer.json()["replica"] == answer.headers["farop-replica"] == name
    assert http.get("/v1/device", headers={"Farop-Replica": "a/b"}).status_code == 400
    assert http.get("/v1/device", headers={"Farop-Replica": "replica-none"}).json()["code"] == "replica_gone"


def test_tokens_hold_at_the_address_and_at_each_replica(cluster, http, replicas):
    for url in (cluster.url, *replicas.values()):
        assert httpx.get(f"{url}/v1/device").status_code == 401
        assert httpx.get(f"{url}/healthz").status_code == 200
    path = f"/v1/tensors/{put_on(http, min(replicas), [1])}"
    for _ in range(TRIES):
        assert httpx.get(cluster.url + path).status_code == 401
        assert http.get(path, headers={"authorization": f"Bearer {OTHER_TOKEN}"}).status_code == 404
    assert TOKEN not in cluster.log
    assert path.rpartition("-")[2] not in cluster.log


def test_limits_and_errors_are_a_single_servers(cluster, http, connect):
    with connect() as gpu, pytest.raises(farop.TooLarge, match="--max-body"):
        gpu.negative(np.zeros(41 << 20, "int8"))
    assert http.post("/v1/ops/negative/run", content=b" " * (2 << 20)).json()["code"] == "max_json"
    assert http.post("/v1/ops/negative/run", content=b"{").status_code == 400
    assert http.post("/v1/tensors/renew", content=b'["replica-a.%s-%s"' % (b"0" * 8, b"0" * 32)).status_code == 400
    assert http.get("/v1/tensors/nothing").status_code == 404
    assert http.get("/openapi.json").json()["info"]["title"] == "farop"


def test_every_replica_speaks_v2_and_has_the_saved_models(http, replicas):
    body = {"inputs": [{"name": "x", "datatype": "INT32", "shape": [2], "data": [1, -2]}]}
    for name in replicas:
        pin = {"Farop-Replica": name}
        assert http.post("/v2/models/negative/infer", json=body, headers=pin).json()["outputs"][0]["data"] == [-1, 2]
        assert http.get("/v2/models/labels/ready", headers=pin).status_code == 200


def test_a_tensor_is_found_from_any_connection(http, replicas):
    for name in replicas:
        id = put_on(http, name, [1, 2])
        assert owner(id) == name
        body = {"inputs": {"x1": {"id": id}, "x2": {"dtype": "int32", "data": [10, 20]}}}
        for _ in range(TRIES):
            assert http.get(f"/v1/tensors/{id}").json()["data"] == [1, 2]
            assert http.post("/v1/ops/add/validate", json=body).json()["valid"]
            answer = http.post("/v1/ops/add/run", json=body)
            assert (answer.json()["outputs"]["y"]["data"], answer.headers["farop-replica"]) == ([11, 22], name)
        assert http.delete(f"/v1/tensors/{id}").status_code == 204
        assert http.get(f"/v1/tensors/{id}").status_code == 410


def test_npy_files_and_chunked_bodies_are_passed_on_whole(http, replicas):
    x, file = np.arange(600_000, dtype="int32"), io.BytesIO()
    np.save(file, x)
    for name in [*replicas] * 3:
        headers = {"Farop-Replica": name, "content-type": "application/x-npy"}
        chunks = iter([file.getvalue()[:100], file.getvalue()[100:]])
        answer = http.post("/v1/ops/add/run?x2=1", content=chunks, headers=headers).raise_for_status()
        np.testing.assert_array_equal(np.load(io.BytesIO(answer.content)), x + 1)


def test_tensors_on_two_replicas_are_refused_with_a_remedy_that_works(http, replicas):
    first, second = (put_on(http, name, [1, 2]) for name in replicas)
    answer = http.post("/v1/ops/add/run", json={"inputs": {"x1": {"id": first}, "x2": {"id": second}}})
    assert (answer.status_code, answer.json()["code"]) == (422, "tensors_apart")
    assert f"'Farop-Replica: {owner(first)}'" in answer.json()["error"]
    beside = put_on(http, owner(first), [1, 2])
    answer = http.post("/v1/ops/add/run", json={"inputs": {"x1": {"id": first}, "x2": {"id": beside}}})
    assert answer.json()["outputs"]["y"]["data"] == [2, 4]


def test_one_call_renews_or_releases_tensors_on_both(http, replicas):
    live = [put_on(http, name, [1]) for name in replicas]
    lost = ["nonsense", f"replica-none.{'0' * 8}-{'0' * 32}"]
    assert http.post("/v1/tensors/renew", json={"ids": live + lost}).json() == {"gone": lost}
    assert http.post("/v1/tensors/release", json={"ids": live + lost}).json() == {"gone": lost}
    assert http.post("/v1/tensors/renew", json={"ids": live}).json() == {"gone": live}


def test_a_clients_tensors_land_together_even_when_put_at_once(connect, replicas):
    homes = set()
    for _ in range(2 * TRIES):
        with connect() as gpu, ThreadPoolExecutor(4) as pool:
            tensors = [*pool.map(gpu.put, [X] * 4), gpu.negative(X, keep=True)]
            (home,) = {owner(tensor.id) for tensor in tensors}
            np.testing.assert_array_equal((tensors[0] + tensors[3] + tensors[4]).numpy(), X)
        homes.add(home)
    assert homes == set(replicas)


def test_so_do_an_async_clients(cluster):
    async def work():
        async with farop.AsyncClient(cluster.url, token=TOKEN) as gpu:
            tensors = await asyncio.gather(*(gpu.put(X) for _ in range(TRIES)))
            assert len({owner(tensor.id) for tensor in tensors}) == 1
            return await (tensors[0] + tensors[-1]).numpy(), await gpu.negative(X)

    np.testing.assert_array_equal(asyncio.run(work()), [2 * X, -X])


def test_new_tensors_land_beside_an_attached_one(http, connect, replicas):
    for name in [*replicas] * 3:
        with connect() as gpu:
            theirs = gpu.attach(put_on(http, name, X.tolist()))
            np.testing.assert_array_equal((theirs + gpu.put(X)).numpy(), 2 * X)


def test_a_forked_childs_tensors_land_beside_its_parents(cluster):
    with cluster.client(token=TOKEN) as gpu:
        table = gpu.put(X)

        def work():
            assert owner(gpu.put(X).id) == owner(table.id)

        for _ in range(6):
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start()
            child.join()
            assert child.exitcode == 0


def test_a_large_tensor_is_updated_in_place_once(connect):
    x = np.arange(4 << 20, dtype="int32")
    with connect() as gpu:
        table = gpu.put(x)
        for _ in range(TRIES):
            gpu.scatter(table, np.int32([[3]]), np.int32([1]), function="add", in_place=True)
        x[3] += TRIES
        np.testing.assert_array_equal(gpu.add(table, x).numpy(), 2 * x)


def test_calls_go_on_while_rays_proxy_is_stopped(cluster):
    with cluster.client(token=TOKEN, timeout=20) as gpu:
        table, proxy = gpu.put(X), pid_at(cluster.url)
        os.kill(proxy, signal.SIGSTOP)
        try:
            np.testing.assert_array_equal(table.numpy(), X)
            assert owner(gpu.put(X).id) == owner(table.id)
        finally:
            os.kill(proxy, signal.SIGCONT)


def test_map_keeps_its_order_and_uses_both_replicas(http, connect, replicas):
    def runs():
        return np.array([metric(http, name, "farop_requests_total", op="abs") for name in replicas])

    before = runs()
    with connect() as gpu:

        def both_have_worked():
            results = gpu.map(gpu.abs, (X - n for n in range(50)), in_flight=8)
            np.testing.assert_array_equal(list(results), [abs(X - n) for n in range(50)])
            return (runs() > before).all()

        eventually(both_have_worked, 20)


def test_killing_a_replica_under_load_fails_no_stateless_call(http, connect, replicas):
    stop, calls = threading.Event(), [0] * 4

    def load(lane):
        x = np.arange(10**lane * 200, dtype="int32")
        while not stop.wait(0.005):
            np.testing.assert_array_equal(gpu.negative(x), -x)
            calls[lane] += 1

    with connect() as gpu, ThreadPoolExecutor(4) as pool:
        doomed = gpu.put(X)
        victim = owner(doomed.id)
        (survivor,) = replicas.keys() - {victim}
        safe = put_on(http, survivor, [7])
        lanes = [pool.submit(load, lane) for lane in range(4)]
        try:
            eventually(lambda: metric(http, victim, "farop_requests_total", op="negative") > 20 and min(calls) > 5)
            kill(replicas[victim])
            at_the_kill = list(calls)
            with pytest.raises(farop.Gone, match="has ended"):
                doomed.numpy()
            answer = http.get(f"/v1/tensors/{doomed.id}")
            assert (answer.status_code, answer.json()["code"]) == (410, "tensor_gone")
            assert http.get(f"/v1/tensors/{safe}").json()["data"] == [7]
            np.testing.assert_array_equal((gpu.put(X) + gpu.put(X)).numpy(), 2 * X)

            now = exactly(2, http)
            assert survivor in now
            assert victim not in now
        finally:
            stop.set()
            for lane in lanes:
                lane.result()
    assert all(after > before for before, after in zip(at_the_kill, calls, strict=True))


def test_it_stops_on_sigterm_though_tensors_are_left(cluster, http, replicas):
    put_on(http, min(replicas), [1])
    cluster.process.terminate()
    assert cluster.process.wait(60) == 0
    eventually(lambda: not any(map(pid_at, [cluster.url, *replicas.values()])), 10)
