"""What fuzzing, and reading the libraries' sources, showed the server must get right."""

import io
import json
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor, wait
from http.client import HTTPResponse

import numpy as np
import pytest

from benchmarks.robustness.wire import Request

NEGATE = Request("/v1/ops/negative/run", b'{"inputs": {"x": {"dtype": "float32", "data": [1, 2]}}}')


def connect(server):
    return socket.create_connection((server.http.base_url.host, server.http.base_url.port), timeout=60)


def read_answer(connection):
    (answer := HTTPResponse(connection)).begin()
    return answer.status, answer.read()


@pytest.mark.parametrize("pause", [0, 0.05], ids=["body with the head", "body later"])
def test_an_offer_of_http2_is_declined_and_the_request_answered(server, pause):
    """Java's HttpClient and `curl --http2` make this offer, and llhttp then stops at the end of the head."""
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    data = NEGATE._replace(headers=offer).encoded()
    with connect(server) as connection:
        for _ in range(2):
            connection.sendall(data[: -len(NEGATE.body) if pause else None])
            time.sleep(pause)
            connection.sendall(NEGATE.body if pause else b"")
            status, body = read_answer(connection)
            assert (status, json.loads(body).get("outputs", {}).get("y", {}).get("data")) == (200, [-1, -2])


def test_a_caller_that_resets_amid_pipelined_requests_is_no_failure(server):
    """uvicorn tells only the last of them that the connection has gone."""
    failures = server.metric("farop_errors_total", code="internal")
    for _ in range(20):
        with connect(server) as connection:
            connection.sendall(NEGATE.encoded() * 200)
            connection.recv(1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert server.http.post(NEGATE.path, content=NEGATE.body).status_code == 200
    assert server.metric("farop_errors_total", code="internal") == failures


@pytest.mark.slow
def test_a_slow_reader_never_sees_half_of_an_update(start_server, tmp_path_factory):
    """The end of an answer can wait in the transport, which keeps a view of it and not a copy."""
    path = tmp_path_factory.mktemp("uds") / "s"
    with start_server("--uds", path).client() as gpu, ThreadPoolExecutor(1) as other_caller:
        for size in range(40_000, 90_000, 8000):  # On both sides of what a Unix socket holds.
            tensor, ends = gpu.put(np.zeros(size, np.float32)), np.int64([[0], [size - 1]])
            gpu.scatter(tensor, ends, np.float32([1, 1]), in_place=True)
            with socket.socket(socket.AF_UNIX) as reader:
                reader.connect(str(path))
                get = Request(f"/v1/tensors/{tensor.id}", b"", {"Accept": "application/x-npy"}, "GET")
                reader.sendall(get.encoded())
                reader.recv(1, socket.MSG_PEEK)
                update = other_caller.submit(gpu.scatter, tensor, ends, np.float32([2, 2]), in_place=True)
                wait([update], 0.3)
                seen = np.load(io.BytesIO(read_answer(reader)[1]))
            update.result()
            assert (seen[0], seen[-1]) == (1, 1)


def test_an_npy_file_of_an_unknown_minor_version_is_refused(server):
    np.save(file := io.BytesIO(), np.float32([1]))
    answer = server.http.post("/v1/tensors", content=file.getvalue().replace(b"NUMPY\1\0", b"NUMPY\1\10"))
    assert (answer.status_code, answer.json()["code"]) == (400, "bad_npy")
