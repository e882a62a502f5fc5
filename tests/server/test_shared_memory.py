"""The Unix socket, and tensors in memory that the caller shares."""

import fcntl
import json
import mmap
import os
import socket
import tempfile

import numpy as np
import pytest

from tests.server import wire
from tests.server.wire import NEGATE, eventually, ramp, refusal, spec

SIZE = 12 << 20


@pytest.fixture(scope="module")
def local(start_module_server):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own paths can be too long for a socket.
        with socket.socket(socket.AF_UNIX) as left_by_a_crash:
            left_by_a_crash.bind(f"{folder}/s")
        server = start_module_server("--uds", f"{folder}/s", "--token", "ann,bob", "--max-regions", 2)
        server.http.headers["Authorization"] = "Bearer ann"
        yield server
        assert server.stop() == 0 and not os.listdir(folder)


@pytest.fixture
def offer(local):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as channel:
        channel.connect(local.url.removeprefix("unix://") + ".shm")

        def offer(descriptor, token="ann"):
            socket.send_fds(channel, [json.dumps({"token": token}).encode()], [descriptor])
            return json.loads(channel.recv(4096))

        offer.channel = channel
        yield offer
    eventually(lambda: local.metric("farop_shared_regions") == 0)


def memfd(seals=fcntl.F_SEAL_SHRINK, size=SIZE):
    file = open(os.memfd_create("test", os.MFD_ALLOW_SEALING), "r+b")  # noqa: SIM115
    file.truncate(size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
    return file


@pytest.fixture
def shared(offer):
    with memfd() as file:
        yield offer(file.fileno())["region"], mmap.mmap(file.fileno(), 0)


def negate(server, region, x, offset, into, room, **options):
    request = {"inputs": {"x": spec(x, region=region, offset=offset)}}
    return server.http.post(
        NEGATE, json=request | {"into": {"y": {"region": region, "offset": into, "nbytes": room}}}, **options
    )


@pytest.mark.parametrize("nbytes", [0, 40, 5 << 20])
@pytest.mark.parametrize("source, target", [(0, 6 << 20), (3, (6 << 20) + 1), (0, 0), (0, 128)])
def test_round_trip(local, shared, nbytes, source, target):
    region, memory = shared
    x = ramp(nbytes)
    memory[source : source + nbytes] = x.tobytes()
    memory[target + nbytes] = 99
    assert negate(local, region, x, source, target, nbytes + 1).json()["outputs"]["y"] == spec(
        x, region=region, offset=target
    )
    assert np.array_equal(np.frombuffer(memory, np.int32, x.size, target), -x)
    assert memory[target + nbytes] == 99


def test_an_output_that_does_not_fit_comes_in_the_body(local, shared):
    region, memory = shared
    memory[:8] = ramp(8).tobytes()
    assert wire.data(negate(local, region, ramp(8), 0, 128, 7)) == [0, -1]
    assert memory[128:136] == bytes(8)


def test_a_resident_tensor_is_a_copy(local, shared):
    region, memory = shared
    memory[:8] = ramp(8).tobytes()
    id = local.http.post("/v1/tensors", json=spec(ramp(8), region=region)).json()["id"]
    memory[:8] = bytes(8)
    assert wire.read(local, id) == [0, 1]


def test_bounds_and_owners(local, shared):
    region, _ = shared
    assert "region has" in refusal(negate(local, region, ramp(8), SIZE - 7, 0, 8), 422)
    assert "region has" in refusal(negate(local, region, ramp(8), 0, SIZE - 7, 8), 422)
    refusal(negate(local, region, ramp(8), 0, 128, 8, headers={"Authorization": "Bearer bob"}), 410)
    refusal(negate(local, "/dev/shm/name", ramp(8), 0, 128, 8), 410)


def test_only_memory_that_cannot_shrink_is_taken(offer, tmp_path):
    (tmp_path / "file").write_bytes(bytes(4096))
    unwritable = memfd(fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE)
    for file in (memfd(0), memfd(size=0), unwritable, (tmp_path / "file").open("r+b")):
        with file:
            assert offer(file.fileno())["code"] == "bad_region"
    offer.channel.send(b"nonsense")
    assert json.loads(offer.channel.recv(4096))["code"] == "bad_json"


def test_regions_need_a_token_are_limited_and_can_be_released(local, offer):
    with memfd() as file:
        assert offer(file.fileno(), "eve")["code"] == "unauthorized"
        first, _, third = (offer(file.fileno()) for _ in range(3))
        assert "--max-regions" in third["error"]
        offer.channel.send(json.dumps({"release": first["region"]}).encode())
        assert "region" in offer(file.fileno())
    refusal(negate(local, first["region"], ramp(8), 0, 128, 8), 410)


def test_a_live_socket_is_not_taken_over(local, start_server):
    with pytest.raises(RuntimeError, match="already in use"):
        start_server("--uds", local.url.removeprefix("unix://"))
    assert local.http.get("/v1/device").json()["shared_memory"]
