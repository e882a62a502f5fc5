"""What atheris runs: bytes become a request to the real app, in this process, and stored tensors are read back.

An input is a byte that picks the endpoint, a byte that picks how the body arrives, a line, and the rest. The line is
the JSON head of a binary body, or the query string of a .npy one. Arguments are libFuzzer's.
"""

import asyncio
import contextlib
import gzip
import io
import json
import random
import sys
import warnings
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["farop", "farop_service"], exclude=["farop_service.runtime"]):
    from benchmarks.robustness import hostile
    from farop_service.api.app import create_app
    from farop_service.engine import Engine
    from farop_service.settings import Settings

HEAD_LENGTH = b"inference-header-content-length"
ENDPOINTS = [
    ("/v1/tensors", "npy"),
    ("/v1/ops/transpose/run", "npy"),
    ("/v1/ops/pad/validate", "npy"),
    ("/v1/tensors", "binary"),
    ("/v1/ops/batch_to_space/run", "binary"),
    ("/v1/graphs/run", "binary"),
    ("/v1/graphs/validate", "binary"),
    ("/v2/models/transpose/infer", "binary"),
    ("/v2/models/transpose/infer", "binary, then gzip"),
    ("/v2/models/transpose/infer", "gzip"),
]
WORDS = [
    *(f'"{word}"' for word in ["dtype", "shape", "offset", "data", "id", "region", "keep", "ttl", "expect", "into"]),
    *(f'"{word}"' for word in ["parameters", "binary_data", "binary_data_size", "outputs", "version", "source"]),
    *["bool", "uint8", "int64", "float16", "bfloat16", "BYTES", "null", "true", "NaN", "1e999", "-1", "[]", "{}"],
    *["4294967296", "9223372036854775807", "18446744073709551616", "\\ud800", "True", "False", "L"],
    *["'>f8'", "'|b1'", "'<V2'", "'|O'", "'<U1'", "'<c8'", "[('a','<f4')]", "keep=true", "ttl=", "axes="],
]

# The limit on work is low, so that a request for more memory than there is meets that first.
engine = Engine(Settings(max_body=1 << 20, max_work=1 << 22))
app = create_app(engine)
loop = asyncio.new_event_loop()


async def request(method, path, body=b"", headers=(), query=b"", piece=None):
    pieces = [body[start : start + piece] for start in range(0, len(body), piece)] if piece else [body]
    messages = iter([*({"body": piece, "more_body": True} for piece in pieces), {}])
    answer = {"body": b""}

    async def receive():
        return {"type": "http.request", **next(messages)}

    async def send(message):
        answer.update(message, body=answer["body"] + message.get("body", b""))

    scope = {"type": "http", "method": method, "path": path, "query_string": query, "headers": list(headers)}
    await app(scope, receive, send)
    assert answer["status"] < 500, answer
    if answer["status"] >= 400:
        assert json.loads(answer["body"])["error"]
    return answer["status"], answer["body"]


def meant_by(form, line, rest):
    """The shape and bytes that a body stands for, by NumPy's own reader. None if that cannot tell."""
    if form == "npy":
        try:
            with warnings.catch_warnings(action="ignore"):
                array = np.load(io.BytesIO(rest))
        except (TypeError, ValueError):  # farop also reads a few headers that NumPy refuses, such as a shape of True.
            return None
        return list(array.shape), array.astype(array.dtype.newbyteorder("=")).tobytes()
    head = json.loads(line)
    if head.get("data") is not None:
        return None
    return [int(float(size)) for size in head["shape"]], rest[int(float(head.get("offset") or 0)) :]


async def exercise(data):
    (path, form), manner = ENDPOINTS[data[0] % len(ENDPOINTS)], data[1]
    line, _, rest = data[2:].partition(b"\n")
    misstated = (0, 0, 0, 0, 0, 1, -1, 100)[manner >> 5]
    query, body, headers = b"", line + rest, {HEAD_LENGTH: b"%d" % (len(line) + misstated)}
    if form == "npy":
        query, body, headers = line, rest, {b"content-type": b"application/x-npy"}
    elif form == "gzip":
        body, headers = data[2:], {b"content-encoding": b"gzip"}
    elif form == "binary, then gzip":
        body, headers[b"content-encoding"], headers[b"accept-encoding"] = gzip.compress(body, 1), b"gzip", b"gzip"
    if manner & 1:
        headers[b"content-length"] = b"%d" % len(body)
    piece = (None, 3, 17, 128)[manner >> 1 & 3]
    if path != "/v1/tensors":
        headers[b"accept"] = (b"*/*", b"application/json", b"application/x-npy", b"*/*")[manner >> 3 & 3]
    status, answer = await request("POST", path, body, headers.items(), query, piece)

    if path == "/v1/tensors" and status == 200 and (form == "npy" or not misstated):
        lease = json.loads(answer)
        status, saved = await request("GET", f"{path}/{lease['id']}", headers=[(b"accept", b"application/x-npy")])
        if status != 410 and (meant := meant_by(form, line, rest)):  # Its ttl may have been tiny.
            stored = np.load(io.BytesIO(saved))
            assert (list(stored.shape), stored.tobytes()) == meant
    engine.residents.remove_all("the input is done with")
    assert (engine.visits, engine.device_budget.reserved, engine.host_budget.reserved) == (0, 0, 0)


def test_one_input(data):
    if len(data) >= 2:
        loop.run_until_complete(exercise(data))


def mutate(data, max_size, seed):
    """Changing bytes seldom leaves JSON valid, so half of the changes to a head are made to its parsed form."""
    rng = random.Random(seed)
    line, _, rest = data[2:].partition(b"\n")
    if line.startswith(b"{") and rng.random() < 0.5:
        with contextlib.suppress(ValueError, RecursionError):
            line = json.dumps(hostile.mutated(json.loads(line), rng)).encode()
            return (data[:2] + line + b"\n" + rest)[:max_size]
    return atheris.Mutate(data, max_size)


def seeds():
    """A valid request or a few for each endpoint, as (endpoint, line, rest)."""
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for array, version in (x, 1), (x.T, 2), (x.astype(">i2"), 3), (x[0, 0] > 0, 1), (x[:0], 1):
        np.lib.format.write_array(file := io.BytesIO(), np.asanyarray(array), (version, 0))
        yield from ((at, query, file.getvalue()) for at, query in enumerate(["ttl=9", "keep=y", "pad_width=1,2"]))
    tensor, pair = {"dtype": "float32", "shape": [2, 3]}, np.int32([2, 1]).tobytes()
    yield 3, json.dumps(tensor | {"offset": 4}), bytes(4) + x.tobytes()
    images = {"dtype": "float32", "shape": [2, 1, 1, 3], "offset": 8}
    inputs = {"x": images, "block_shape": {"dtype": "int32", "shape": [2], "offset": 0}}
    yield 4, json.dumps({"inputs": inputs, "params": {}}), pair + x.tobytes()
    graph = {
        "inputs": {"a": tensor | {"offset": 0}, "b": {"dtype": "float32", "shape": [3], "offset": 12}},
        "nodes": [{"name": "c", "op": "add", "inputs": {"x1": "a", "x2": "b"}}],
        "outputs": ["c", "b"],
        "keep": ["b"],
    }
    yield from ((at, json.dumps(graph), x.tobytes()) for at in (5, 6))
    given = {"name": "x", "datatype": "FP32", "shape": [2, 3]}
    wanted = {
        "id": "1",
        "outputs": [{"name": "y", "parameters": {"binary_data": True}}],
        "parameters": {"axes": "[1,0]"},
    }
    infer = {"inputs": [given | {"parameters": {"binary_data_size": 24}}], **wanted}
    yield from ((at, json.dumps(infer), x.tobytes()) for at in (7, 8))
    yield 9, None, gzip.compress(json.dumps({"inputs": [given | {"data": x.tolist()}]}).encode(), mtime=0)


def main():
    corpus = Path(sys.argv[1])
    for number, (endpoint, line, rest) in enumerate(seeds()):
        body = rest if line is None else line.encode() + b"\n" + rest
        (corpus / f"seed-{number}").write_bytes(bytes([endpoint, number % 2]) + body)
    dictionary = corpus.parent / "dictionary"
    dictionary.write_text("".join(json.dumps(word) + "\n" for word in WORDS))
    atheris.Setup([*sys.argv, f"-dict={dictionary}"], test_one_input, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
