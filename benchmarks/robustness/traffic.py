"""The requests of the soak. Values are small whole numbers, new for each request, so every answer is known exactly."""

import gzip
import io
import json

import numpy as np

from benchmarks.robustness.wire import Request
from tests.v2 import calls

HEAD_LENGTH = calls.HEAD_LENGTH
_NPY = {"Content-Type": "application/x-npy"}


def numbers(rng, *shape, dtype="float32"):
    return rng.integers(-50, 50, shape, np.int8).astype(dtype)


def matrix(rng, dtype="float32"):
    return numbers(rng, *rng.integers(1, 64, 2), dtype=dtype)


def in_json(array):
    return {"dtype": array.dtype.name, "shape": array.shape, "data": array.ravel().tolist()}


def in_binary(path, arrays, **fields):
    inputs, offset = fields.pop("inputs", {}), 0
    for name, array in arrays.items():
        inputs[name] = {"dtype": array.dtype.name, "shape": array.shape, "offset": offset}
        offset += array.nbytes
    return Request(path, *calls.framed({"inputs": inputs, **fields}, b"".join(a.tobytes() for a in arrays.values())))


def as_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def output_of(answer):
    """The one tensor of an answer in any form."""
    body, head_length = answer.body, answer.headers.get(HEAD_LENGTH.lower())
    if answer.headers["content-type"] == "application/x-npy":
        return np.load(io.BytesIO(body))
    if "content-encoding" in answer.headers:
        body = gzip.decompress(body)
    head = json.loads(body[: int(head_length or len(body))])
    if "model_name" in head:
        return calls.read_answer(body, head_length)["y"]
    y = head["outputs"]["y"] if "outputs" in head else head
    if "data" in y:
        return np.array(y["data"], y["dtype"]).reshape(y["shape"])
    return np.frombuffer(body, y["dtype"], offset=int(head_length) + y["offset"]).reshape(y["shape"])


# Each of these gives a request and the tensor that answers it.


def binary_add(rng):
    a = matrix(rng)
    b = numbers(rng, a.shape[1])
    return in_binary("/v1/ops/add/run", {"x1": a, "x2": b}), a + b


def json_argmax(rng):
    x = numbers(rng, *rng.integers(1, 16, 2))
    document = {"inputs": {"x": in_json(x)}, "params": {"axis": 1}}
    return Request("/v1/ops/argmax/run", json.dumps(document).encode()), x.argmax(1).astype(np.int32)


def npy_sum(rng):
    x = matrix(rng, "int32")
    saved = np.asfortranarray(x) if rng.random() < 0.3 else x
    return Request("/v1/ops/sum/run?axis=0", as_npy(saved), _NPY), x.sum(0, np.int64)


def graph(rng):
    x = matrix(rng, "int16")
    nodes = [
        {"name": "real", "op": "cast", "inputs": {"x": "x"}, "params": {"to": "float32"}},
        {"name": "positive", "op": "relu", "inputs": {"x": "real"}},
        {"name": "y", "op": "max", "inputs": {"x": "positive"}, "params": {"axis": 1}},
    ]
    return in_binary("/v1/graphs/run", {"x": x}, nodes=nodes, outputs=["y"]), np.maximum(x, 0).max(1).astype("f4")


def matmul(rng, size=None):
    m, k, n = [size] * 3 if size else rng.integers(1, 5, 3) * 8
    a, b = numbers(rng, m, k), numbers(rng, k, n)
    return in_binary("/v1/ops/matmul/run", {"x1": a, "x2": b}), a @ b


def gather(rng):
    x = matrix(rng)
    indices = rng.integers(0, len(x), 8)
    return in_binary("/v1/ops/gather/run", {"x": x, "indices": indices}, params={"axis": 0}), x[indices]


def large(rng):
    """Up to 6 MB, which a GPU takes in several chunks."""
    x = numbers(rng, rng.integers(1, 24) << 16)
    return in_binary("/v1/ops/abs/run", {"x": x}), np.abs(x)


def v2_binary(rng):
    x = matrix(rng)
    return Request("/v2/models/transpose/infer", *calls.binary_request({"x": x})), x.T


def v2_gzip(rng):
    x = numbers(rng, rng.integers(1, 200), dtype="int32")
    body = gzip.compress(json.dumps({"id": str(rng.random()), "inputs": [calls.in_json("x", x)]}).encode(), 1)
    return Request("/v2/models/negative/infer", body, {"Content-Encoding": "gzip", "Accept-Encoding": "gzip"}), -x


GOOD = {
    binary_add: 20,
    json_argmax: 14,
    npy_sum: 10,
    graph: 14,
    matmul: 8,
    gather: 8,
    large: 1,
    v2_binary: 14,
    v2_gzip: 6,
}
"""With their weights."""


def bad(rng):
    """A request, and the status that refuses it."""
    x = matrix(rng)
    good = in_binary("/v1/ops/abs/run", {"x": x})
    indices = np.int64([0, len(x) + rng.integers(2**40)])
    huge = {"inputs": {"x": in_json(x[:1, :1])}, "params": {"shape": [2**25, 2**25]}}
    choices = [
        lambda: (good._replace(body=good.body[:-1]), 422),
        lambda: (good._replace(path="/v1/ops/abz/run"), 404),
        lambda: (good._replace(headers=good.headers | {"Authorization": "Bearer guess"}), 401),
        lambda: (good._replace(headers={HEAD_LENGTH: 10**9}), 400),
        lambda: (Request(good.path, rng.bytes(200)), 400),
        lambda: (Request(good.path, as_npy(x)[:-3], _NPY), 422),
        lambda: (Request(good.path, b'{"inputs": {"x": {"id": "none"}}}'), 404),
        lambda: (Request("/v1/ops/broadcast_to/run", json.dumps(huge).encode()), 413),
        lambda: (Request("/v2/models/abs/infer", gzip.compress(b"{}")[:-2], {"Content-Encoding": "gzip"}), 400),
        lambda: (in_binary("/v1/ops/sum/run", {"x": x}, params={"axis": int(rng.integers(2, 10**6))}), 422),
        lambda: (in_binary("/v1/ops/gather/run", {"x": x, "indices": indices}, params={"axis": 0}), 422),
    ]
    return choices[rng.integers(len(choices))]()
