"""JSON, binary and .npy bodies, in and out."""

import io
import json

import numpy as np
import pytest

from tests.server import wire
from tests.server.wire import NEGATE, data, framed, npy, outputs, ramp, refusal, spec, tensor

NPY = {"Content-Type": "application/x-npy"}
MIB = 1 << 20


def in_chunks(request, size):
    body = request["content"]
    return request | {"content": (body[start : start + size] for start in range(0, len(body), size))}


@pytest.mark.parametrize("nbytes", [0, 4, 32 * 1024, 72 * 1024, 2 * MIB - 4, 2 * MIB, 2 * MIB + 4, 9 * MIB + 12])
@pytest.mark.parametrize("chunked", [False, True])
def test_binary_round_trip(either, nbytes, chunked):
    x = ramp(nbytes)
    request = framed({"inputs": {"x": spec(x)}}, x.tobytes())
    response = either.http.post(NEGATE, **(in_chunks(request, 100_001) if chunked else request))
    assert np.array_equal(outputs(response)["y"], -x)


@pytest.mark.parametrize(
    "first, second", [(0, 400_000), (400_003, 1), (0, 0), (0, 8)], ids=["in order", "gaps", "same", "overlapping"]
)
def test_offsets_decide_where_inputs_are(either, first, second):
    payload = np.random.default_rng(0).bytes(max(first, second) + 400_000)
    a, b = (np.frombuffer(payload, np.int32, 100_000, offset) for offset in (first, second))
    request = framed({"inputs": {"x1": spec(a, offset=first), "x2": spec(b, offset=second)}}, payload)
    assert np.array_equal(outputs(either.http.post("/v1/ops/subtract/run", **request))["y"], a - b)


def test_graph_with_an_unused_input_and_several_outputs(either):
    big, little = ramp(3 * MIB + 4), ramp(12)
    inputs = {"unused": spec(big, offset=0), "big": spec(big, offset=big.nbytes), "little": tensor(little.tolist())}
    nodes = [{"name": f"-{name}", "op": "negative", "inputs": {"x": name}} for name in ("little", "big")]
    graph = {"inputs": inputs, "nodes": nodes, "outputs": ["-little", "-big", "little"]}
    request = framed(graph, bytes(big.nbytes) + big.tobytes())
    got = outputs(either.http.post("/v1/graphs/run", **request))
    request["headers"]["Accept"] = "application/json"
    as_json = either.http.post("/v1/graphs/run", **request).json()["outputs"]
    for name, want in {"-little": -little, "-big": -big, "little": little}.items():
        assert np.array_equal(got[name], want) and np.array_equal(as_json[name]["data"], want)


def test_values_for_planning_may_come_last_in_the_payload_or_be_resident(either):
    x, block = ramp(16).reshape(4, 1, 1, 1), np.array([2, 2], np.int32)
    request = framed(
        {"inputs": {"x": spec(x, offset=0), "block_shape": spec(block, offset=16)}}, x.tobytes() + block.tobytes()
    )
    assert outputs(either.http.post("/v1/ops/batch_to_space/run", **request))["y"].tolist() == [[[[0, 1], [2, 3]]]]
    assert either.http.post("/v1/ops/batch_to_space/validate", **request).json()["outputs"]["y"]["shape"] == [
        1,
        1,
        2,
        2,
    ]
    resident = {"inputs": {"x": spec(x), "block_shape": {"id": wire.put(either, [4, 1])}}}
    assert either.http.post("/v1/ops/batch_to_space/validate", json=resident).json()["outputs"]["y"]["shape"] == [
        1,
        1,
        4,
        1,
    ]


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("nbytes", [0, 4, 7, 16])
def test_payload_of_the_wrong_size(server, nbytes, chunked):
    request = framed({"inputs": {"x": {"dtype": "int32", "shape": [2]}}}, bytes(nbytes))
    message = refusal(server.http.post(NEGATE, **(in_chunks(request, 5) if chunked else request)), 422)
    assert message.startswith("x ") and "8 bytes" in message and f"has {nbytes}" in message


@pytest.mark.parametrize(
    "body, status, cause",
    [
        (b"", 400, "not valid JSON"),
        (b"[1]", 400, "body"),
        (b"[" * 5000, 400, "not valid JSON"),
        (b'{"input": {}}', 400, "input"),
        (b'{"inputs": {"x": "one"}}', 400, "'one'"),
        (b'{"inputs": {"x": {"dtype": "int32", "shape": [2]}}}', 422, "no data"),
        (b'{"inputs": {"x": {"dtype": "int32", "shape": [2], "data": [1]}}}', 422, "holds 2 values"),
        (b'{"inputs": {"x": {"dtype": "int8", "data": [300]}}}', 422, "300"),
        (b'{"inputs": {"x": {"dtype": "int33", "data": [1]}}}', 422, "int33"),
        (b'{"inputs": {"x": {"dtype": "int32", "data": [1], "id": "a"}}}', 422, "just one"),
        (b'{"inputs": {"x": {"dtype": "int32", "data": [1]}}, "params": {"axis": NaN}}', 422, "axis"),
        (b'{"inputs": {"x": {"dtype": "int32", "data": [1]}}, "keep": ["z"]}', 422, "'z'"),
        (b'{"inputs": {"x": {"dtype": "int32", "data": [1]}}, "expect": {"y": {"shape": [2]}}}', 422, "[2]"),
        (b'{"inputs": {"x": {"id": "nothing"}}}', 404, "nothing"),
    ],
)
def test_bad_json_is_refused_with_its_cause(server, body, status, cause):
    assert cause in refusal(server.http.post(NEGATE, content=body), status)
    verdict = server.http.post("/v1/ops/negative/validate", content=body)
    if status != 422:
        assert verdict.status_code == status
    elif cause != "no data":
        assert not verdict.json()["valid"] and [cause in error["message"] for error in verdict.json()["errors"]] == [
            True
        ]


@pytest.mark.parametrize("length", [None, "x", "-1", "9999"])
def test_bad_head_length(server, length):
    headers = {"Content-Type": wire.BINARY} | ({wire.HEAD_LENGTH: length} if length else {})
    assert wire.HEAD_LENGTH in refusal(server.http.post(NEGATE, content=b"{}", headers=headers), 400)


def test_a_shape_that_overflows_is_refused(server):
    request = framed({"inputs": {"x": {"dtype": "int32", "shape": [2**32, 2**32]}}}, bytes(4))
    assert str(4 * 2**64) in refusal(server.http.post(NEGATE, **request), 422)


def test_json_from_curl_with_a_byte_order_mark_and_non_finite_numbers(server):
    body = b'\xef\xbb\xbf{"inputs": {"x": {"dtype": "FP32", "data": [NaN, "Infinity", -Infinity, 1]}}}'
    response = server.http.post(NEGATE, content=body, headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert data(response) == ["NaN", "-Infinity", "Infinity", -1]


def test_equal_numbers_of_different_types_do_not_share_a_plan(server):
    def product(number):
        request = {"inputs": {"x1": tensor([1], "float32"), "x2": number}}
        return np.float32(data(server.http.post("/v1/ops/multiply/run", json=request))[0])

    assert not np.signbit(product(0.0)) and np.signbit(product(-0.0))


@pytest.mark.parametrize("layout", ["plain", "fortran", "big-endian"])
@pytest.mark.parametrize("rows", [0, 2, 100_000])
def test_npy(either, layout, rows):
    x = ramp(12 * rows).reshape(rows, 3)
    saved = {"plain": x, "fortran": np.asfortranarray(x), "big-endian": x.astype(">i4")}[layout]
    response = either.http.post(NEGATE, content=npy(saved), headers=NPY)
    assert response.headers["content-type"] == "application/x-npy"
    assert np.array_equal(np.load(io.BytesIO(response.content)), -x)
    assert "bytes" in refusal(either.http.post(NEGATE, content=iter([npy(saved), b"!"]), headers=NPY), 422)


@pytest.mark.parametrize("query", ["shape=[3,2]", "shape=3,2", "shape=(3, 2)", "shape=3&shape=2"])
def test_npy_parameters_as_people_type_them(server, query):
    response = server.http.post(f"/v1/ops/reshape/run?{query}", content=npy(ramp(24)))
    assert np.load(io.BytesIO(response.content)).tolist() == [[0, 1], [2, 3], [4, 5]]


def test_npy_with_a_number_operand_and_keep(server):
    response = server.http.post("/v1/ops/subtract/run?x2=5&keep=y&ttl=30", content=npy(ramp(8)), headers=NPY)
    kept = response.json()["outputs"]["y"]
    assert kept["expires_in"] == 30 and wire.read(server, kept["id"]) == [-5, -4]


def test_what_would_be_ignored_is_refused(server):
    request = {"inputs": {"x": tensor([1])}}
    assert "query string" in refusal(server.http.post(f"{NEGATE}?axis=1", json=request), 400)
    assert "Encoding" in refusal(server.http.post(NEGATE, json=request, headers={"Content-Encoding": "gzip"}), 400)
    assert "object" in refusal(server.http.post(NEGATE, content=npy(np.array([None])), headers=NPY), 422)


@pytest.mark.parametrize(
    "accept, form",
    [
        ("*/*", "application/json"),
        ("text/html", "application/json"),
        ("application/x-npy", "application/x-npy"),
        ("application/octet-stream, application/json", "application/json"),
        ("application/json;q=0.5, application/octet-stream;q=0.75", wire.BINARY),
        ("application/octet-stream;q=0", "application/json"),
    ],
)
def test_accept(server, accept, form):
    response = server.http.post(NEGATE, json={"inputs": {"x": tensor([1])}}, headers={"Accept": accept})
    assert (response.status_code, response.headers["content-type"]) == (200, form)


def test_a_bad_index_is_named(either):
    request = {"inputs": {"x": tensor([5, 6]), "indices": tensor([1, 2])}}
    assert "indices[1] is 2" in refusal(either.http.post("/v1/ops/gather/run", json=request), 422)
    request["inputs"]["indices"] = tensor([1, 0])
    assert data(either.http.post("/v1/ops/gather/run", json=request)) == [6, 5]


def test_validate_shows_the_plan_and_touches_nothing(server):
    nodes = [{"name": "b", "op": "erf", "inputs": {"x": "a"}}, {"name": "c", "op": "floor", "inputs": {"x": "b"}}]
    graph = {"inputs": {"a": {"dtype": "float16", "shape": [1000, 1000]}}, "nodes": nodes, "outputs": ["c"]}
    compiles = server.metric("farop_compiles_total")
    plan = server.http.post("/v1/graphs/validate", json=graph).json()["plan"]
    assert plan == {"kernels": [{"nodes": ["b", "c"]}], "peak_bytes": 4_000_000}
    with_source = server.http.post("/v1/graphs/validate", content=json.dumps(graph | {"source": True})).json()
    assert "kernel void" in with_source["plan"]["kernels"][0]["source"]
    assert server.metric("farop_compiles_total") == compiles


def test_unknown_places(server):
    assert "did you mean sigmoid" in refusal(server.http.post("/v1/ops/Sigmod/run", json={}), 404)
    assert "operator" in refusal(server.http.get("/v1/ops/nothing"), 404)
    assert "/v1/nothing" in refusal(server.http.get("/v1/nothing"), 404)
    assert "GET" in refusal(server.http.get(NEGATE), 405)
