"""Requests written by hand, sharing no code with the product."""

import http.client
import io
import json
import socket
import time

import numpy as np

BINARY = "application/octet-stream"
HEAD_LENGTH = "Inference-Header-Content-Length"
NEGATE = "/v1/ops/negative/run"


def spec(array, **more):
    return {"dtype": array.dtype.name, "shape": list(array.shape), **more}


def tensor(values, dtype="int32"):
    return {"dtype": dtype, "data": values}


def framed(document, payload=b""):
    """Keyword arguments for httpx."""
    head = json.dumps(document).encode()
    return {"content": head + bytes(payload), "headers": {"Content-Type": BINARY, HEAD_LENGTH: str(len(head))}}


def unframe(headers, body):
    length = int(headers[HEAD_LENGTH])
    return {
        name: np.ndarray(entry["shape"], entry["dtype"], body, length + entry["offset"])
        for name, entry in json.loads(body[:length])["outputs"].items()
    }


def outputs(response):
    assert response.status_code == 200, response.text
    return unframe(response.headers, response.content)


def data(response, name="y"):
    assert response.status_code == 200, response.text
    return response.json()["outputs"][name]["data"]


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def refusal(response, status):
    """The message of an error, which must have this status and the usual body."""
    assert response.status_code == status, response.text
    body = response.json()
    assert set(body) == {"error", "code", "details"} and body["code"] and isinstance(body["details"], list)
    return body["error"]


def ramp(nbytes):
    return np.arange(nbytes // 4, dtype=np.int32)


def message(array, path=NEGATE, **headers):
    """The bytes of a binary request with one input."""
    request = framed({"inputs": {"x": spec(array)}}, array.tobytes())
    fields = {"Host": "localhost", **request["headers"], "Content-Length": len(request["content"]), **headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + request["content"]


class Peer:
    """A bare connection."""

    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self.socket.sendall
        self.file = self.socket.makefile("rb")

    def answer(self):
        """Status, headers and body."""
        status = int(self.file.readline().split()[1])
        headers = http.client.parse_headers(self.file)
        return status, headers, self.file.read(int(headers.get("Content-Length", 0)))

    def result(self):
        status, headers, body = self.answer()
        assert status == 200, body
        return unframe(headers, body)["y"]

    def close(self):
        self.file.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)


def assert_nothing_is_held(server):
    def held():
        memory = {
            kind: server.metric("farop_device_memory_bytes", kind=kind) for kind in ("used", "resident", "reserved")
        }
        buffered = server.metric("farop_host_memory_bytes", kind="buffered")
        return (
            memory["used"] - memory["resident"] or memory["reserved"] or buffered or server.metric("farop_queue_length")
        )

    eventually(lambda: not held(), 10)


def assert_works(server):
    assert data(server.http.post(NEGATE, json={"inputs": {"x": tensor([1, -2])}})) == [-1, 2]


def put(server, values, dtype="int32", headers=None, **more):
    response = server.http.post("/v1/tensors", json=tensor(values, dtype) | more, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()["id"]


def read(server, id):
    return server.http.get(f"/v1/tensors/{id}").raise_for_status().json()["data"]


def add_in_place(server, id, rows, headers=None, **more):
    """Adds 1 at each of these rows of an int32 vector."""
    inputs = {
        "data": {"id": id, **more},
        "indices": tensor([[row] for row in rows]),
        "updates": tensor([1] * len(rows)),
    }
    request = {"inputs": inputs, "params": {"function": "add", "in_place": True}}
    return server.http.post("/v1/ops/scatter/run", json=request, headers=headers)
