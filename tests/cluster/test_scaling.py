"""The number of replicas follows the load, and going down loses nothing."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.cluster.replicas import eventually, exactly, in_rotation, pid_at, put_on

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

X = np.arange(1 << 20, dtype="int32")


def test_a_replica_is_added_under_load_and_retired_after_its_last_tensor(start_cluster):
    flags = ["--max-replicas", 2, "--target-load", 0.4, "--scale-up-after", 1, "--scale-down-after", 1]
    reports = {"RAY_SERVE_REPLICA_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "1"}
    cluster = start_cluster(*flags, "--log-level", "warning", env=reports)
    http, stop = cluster.http, threading.Event()
    for url in (cluster.url, *exactly(1, http).values()):
        assert url.startswith("http://127.0.0.1:")
        assert http.get(f"{url}/v1/device", headers={"host": "page.example"}).status_code == 403

    def load():
        while not stop.is_set():
            gpu.negative(X)

    with cluster.client() as gpu, ThreadPoolExecutor(3) as pool:
        lanes = [pool.submit(load) for _ in range(3)]
        try:
            both = exactly(2, http)
            ids = {name: put_on(http, name, [1, 2]) for name in both}
        finally:
            stop.set()
    for lane in lanes:
        lane.result()

    (retired,) = both.keys() - exactly(1, http).keys()
    time.sleep(4)  # An empty replica would have ended by now.
    assert retired not in in_rotation(http)
    assert http.get(f"/v1/tensors/{ids[retired]}").json()["data"] == [1, 2]
    with cluster.client() as gpu:
        assert (gpu.attach(ids[retired]) + gpu.put(np.int32([10, 20]))).numpy().tolist() == [11, 22]

    assert http.delete(f"/v1/tensors/{ids.pop(retired)}").status_code == 204
    eventually(lambda: pid_at(both[retired]) is None, 30)
    assert [http.get(f"/v1/tensors/{id}").json()["data"] for id in ids.values()] == [[1, 2]]
