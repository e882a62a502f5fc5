"""On a Ray that someone else has started: `--ray-address`, and the RayService's own Serve config."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest

import farop
from tests.cluster.replicas import eventually, exactly, pid_at, put_on

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

PROGRAMS = Path(sys.executable).parent
ADDRESS = "127.0.0.1:6379"  # The network namespace is the tests' own, and so are its ports.
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "rays-own-token",
}
X = np.arange(4, dtype="int32")


@pytest.fixture(scope="module")
def launch(isolated, tmp_path_factory):
    processes = []

    def launch(program, *arguments, **environment):
        log = tmp_path_factory.mktemp(program) / "log"
        with log.open("wb") as output:
            command, environment = [PROGRAMS / program, *arguments], os.environ | ENVIRONMENT | environment
            processes.append(subprocess.Popen(command, env=environment, stdout=output, stderr=output))
        return processes[-1], log

    yield launch
    for process in reversed(processes):
        process.terminate()
        process.wait(60)


@pytest.fixture(scope="module")
def ray(launch):
    """It claims two GPUs, which are not there."""
    flags = ["--head", "--block", "--num-cpus=1", "--num-gpus=2", "--include-dashboard=false"]
    head, log = launch("ray", "start", *flags, FAROP_TOKEN="from-the-secret", PYTHONUNBUFFERED="1")
    eventually(lambda: "Ray runtime started" in log.read_text() or head.poll() is not None)
    assert head.poll() is None, log.read_text()


def test_it_joins_serves_tls_and_leaves_ray_running(ray, start_cluster, tmp_path):
    pem = tmp_path / "localhost.pem"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    openssl = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", pem, "-out", pem, *subject]
    subprocess.run(openssl, check=True, capture_output=True)
    cluster = start_cluster("--ray-address", ADDRESS, "--host", "0.0.0.0", "--ssl-certfile", pem, env=ENVIRONMENT)

    assert cluster.url.startswith("https://")
    assert cluster.http.get("/v1/device").status_code == 401
    with cluster.client(token=cluster.greeting[-1].removeprefix("token: "), verify=pem) as gpu:
        assert gpu.device()["replica_url"] is None
        np.testing.assert_array_equal((gpu.put(X) + gpu.put(X)).numpy(), 2 * X)
    cluster.process.terminate()
    assert cluster.process.wait(60) == 0
    eventually(lambda: pid_at(cluster.url) is None, 10)
    socket.create_connection(("127.0.0.1", 6379)).close()


def test_a_replica_whose_kernel_hangs_is_replaced(ray, start_cluster):
    cluster = start_cluster("--ray-address", ADDRESS, "--kernel-timeout", 1, env=ENVIRONMENT)
    (first,) = exactly(1, cluster.http)
    for_minutes = {
        "inputs": {"wide": {"dtype": "float32", "data": np.linspace(1, 2, 1 << 18).tolist()}},
        "nodes": [
            {"name": "tall", "op": "reshape", "inputs": {"x": "wide"}, "params": {"shape": [-1, 1]}},
            {"name": "square", "op": "power", "inputs": {"x1": "wide", "x2": "tall"}},
            {"name": "y", "op": "sum", "inputs": {"x": "square"}, "params": {"axis": 1}},
        ],
        "outputs": ["y"],
    }
    answer = cluster.http.post("/v1/graphs/run", json=for_minutes)
    assert answer.status_code == 500, answer.text[:500]
    assert first not in exactly(1, cluster.http)
    assert "--kernel-timeout" in cluster.log
    cluster.process.terminate()
    assert cluster.process.wait(60) == 0


def test_a_replica_that_is_given_a_gpu_never_falls_back_to_the_cpu(ray, launch):
    process, log = launch("farop", "cluster", "--ray-address", ADDRESS, "--replicas", "1")
    assert process.wait(120) == 1
    assert "No OpenCL device matches --device gpu" in log.read_text().splitlines()[-1]


def test_the_ray_services_config_deploys(ray, launch, tmp_path):
    import yaml

    manifest = yaml.safe_load((Path(__file__).parents[2] / "deploy/ray-service.yaml").read_text())
    (config := tmp_path / "serve.yaml").write_text(manifest["spec"]["serveConfigV2"].replace(": gpu", ": cpu"))
    serve, log = launch("serve", "run", "--address", ADDRESS, config)
    url = "http://127.0.0.1:8000"
    eventually(lambda: pid_at(url) or serve.poll() is not None)
    assert serve.poll() is None, log.read_text()

    with httpx.Client(base_url=url, headers={"authorization": "Bearer from-the-secret"}) as http:
        ids = [put_on(http, name, X.tolist()) for name in exactly(2, http)]
    assert httpx.get(f"{url}/v1/device").status_code == 401
    with farop.Client(url, token="from-the-secret") as gpu:
        assert [gpu.attach(id).numpy().tolist() for id in ids] == [X.tolist()] * 2

    # Serve now has an address, and it is not the one that this asks for.
    process, log = launch("farop", "cluster", "--ray-address", ADDRESS, "--device", "cpu")
    assert process.wait(60) == 1
    assert "Serve already runs on this Ray, with --host 0.0.0.0 --port 8000" in log.read_text()
