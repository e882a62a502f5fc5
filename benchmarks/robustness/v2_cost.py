"""/v2 against /v1, both binary, from the same bare socket into the same buffer, taking turns."""

import json
import socket
import statistics
import time

import numpy as np

from benchmarks.robustness import traffic
from benchmarks.robustness.load import started
from benchmarks.robustness.wire import Answer, Request
from tests.v2 import calls

_CALLS = {1 << 10: 4000, 1 << 20: 600, 64 << 20: 20}


def run():
    with started("--log-level", "warning") as server:
        host, _, port = server.url.removeprefix("http://").rpartition(":")
        with socket.create_connection((host, int(port))) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sizes = [{"nbytes": nbytes, "ms": _measure(connection, nbytes, count)} for nbytes, count in _CALLS.items()]
        return {"device": server.http.get("/v1/device").json()["name"], "sizes": sizes, "faults": []}


def _measure(connection, nbytes, count):
    """The median and the quartiles of each form."""
    x = np.random.default_rng(0).standard_normal(nbytes // 4, np.float32)
    document = {"id": "00000000", "inputs": [calls.in_binary("x", x)], "parameters": {"binary_data_output": True}}
    requests = {
        "v1": bytearray(traffic.in_binary("/v1/ops/negative/run", {"x": x}).encoded()),
        "v2": bytearray(Request("/v2/models/negative/infer", *calls.framed(document, x.tobytes())).encoded()),
    }
    id_at = requests["v2"].index(json.dumps(document["id"]).encode()) + 1
    room = memoryview(bytearray(nbytes + 4096))
    for request in requests.values():
        status, headers, body = _exchange(connection, request, room)
        assert np.array_equal(traffic.output_of(Answer(status, headers, bytes(body))), -x)
    times = {form: [] for form in requests}
    for number in range(count):
        requests["v2"][id_at : id_at + 8] = b"%08d" % number  # As clients do, which defeats a cache of whole heads.
        for form in ("v1", "v2") if number % 2 else ("v2", "v1"):
            started_at = time.perf_counter()
            status, _, _ = _exchange(connection, requests[form], room)
            times[form].append((time.perf_counter() - started_at) * 1000)
            assert status == 200
    return {form: [round(ms, 4) for ms in statistics.quantiles(each)] for form, each in times.items()}


def _exchange(connection, request, room):
    connection.sendall(request)
    filled = 0
    while (end := bytes(room[: min(filled, 1024)]).find(b"\r\n\r\n")) < 0:
        filled += _receive(connection, room[filled:])
    status, *lines = bytes(room[:end]).decode().split("\r\n")
    headers = dict(line.split(": ", 1) for line in lines)
    while filled < end + 4 + int(headers["content-length"]):
        filled += _receive(connection, room[filled:])
    return int(status.split()[1]), headers, room[end + 4 : filled]


def _receive(connection, room):
    if not (count := connection.recv_into(room)):
        raise ConnectionError("the server closed the connection")
    return count
