"""Health, metadata and inference, against the specification."""

import json

import httpx
import numpy as np
import pytest

from farop_service import __version__
from tests import reference
from tests.v2 import calls
from tests.v2.calls import assert_refused, framed, in_binary, in_json, outputs_of, post, post_json

X = np.array([[1, 5], [7, 2]], np.float32)


def test_health_needs_no_token_and_all_else_does(guarded):
    with httpx.Client(base_url=guarded.url, trust_env=False) as stranger:
        assert stranger.get("/v2/health/live").json() == {"live": True}
        assert stranger.get("/v2/health/ready").json() == {"live": True, "ready": True}
        for path in "/v2", "/v2/models", "/v2/models/labels", "/v2/models/labels/ready", "/v2/models/unknown":
            assert_refused(stranger.get(path), 401, "token")
        assert_refused(stranger.post("/v2/models/negative/infer", json={"inputs": [in_json("x", X)]}), 401, "token")


@pytest.mark.parametrize("path", ["/v2", "/v2/"])
def test_server_metadata(server, path):
    expected = {"name": "farop", "version": __version__, "extensions": ["binary_tensor_data"]}
    assert server.http.get(path).json() == expected


def test_every_operator_is_a_model_with_metadata(server):
    operators = server.http.get("/v1/ops").json()["ops"]
    assert sorted(server.http.get("/v2/models").json()["models"]) == sorted(op["name"] for op in operators)
    for op in operators:
        metadata = server.http.get(f"/v2/models/{op['name']}/versions/1").json()
        assert (metadata["name"], metadata["versions"], metadata["platform"]) == (op["name"], ["1"], "farop")
        assert metadata["inputs"]
        assert [output["name"] for output in metadata["outputs"]] == ["y"]
        for tensor in metadata["inputs"] + metadata["outputs"]:
            assert tensor["datatype"] in calls.NUMPY
            assert set(tensor["shape"]) <= {-1}
        assert server.http.get(f"/v2/models/{op['name']}/ready").json() == {"name": op["name"], "ready": True}


@pytest.mark.slow
def test_every_operator_gives_the_bits_that_v1_gives(server):
    for op in server.http.get("/v1/ops").json()["ops"]:
        given = op["example"]["inputs"]
        arrays = {name: np.array(t["data"], t["dtype"]) for name, t in given.items() if isinstance(t, dict)}
        parameters = {name: number for name, number in given.items() if name not in arrays}
        for name, value in op["example"].get("params", {}).items():
            parameters[name] = json.dumps(value) if value is None or isinstance(value, list) else value
        native = server.http.post(f"/v1/ops/{op['name']}/run", json=op["example"]).json()["outputs"]["y"]
        got = outputs_of(post(server, op["name"], *calls.binary_request(arrays, **parameters)))["y"]
        want = np.array(native["data"], got.dtype).reshape(native["shape"])
        assert got.dtype.name == native["dtype"]
        reference.assert_same_bits(got, want, op["name"], any_nan=True)


@pytest.mark.parametrize("suffix", ["", "/ready", "/infer"])
def test_unknown_models_and_versions(server, suffix):
    method = "POST" if suffix == "/infer" else "GET"
    assert_refused(server.http.request(method, f"/v2/models/sigmod{suffix}"), 404, "did you mean sigmoid")
    assert_refused(server.http.request(method, f"/v2/models/sigmoid/versions/2{suffix}"), 404, "no version '2'")


def test_a_json_call_is_answered_as_specified(server):
    answer = post_json(server, "argmax/versions/1", {"x": X}, id="42", parameters={"axis": 1})
    assert answer.headers["content-type"] == "application/json"
    assert answer.json() == {
        "model_name": "argmax",
        "model_version": "1",
        "id": "42",
        "outputs": [{"name": "y", "datatype": "INT32", "shape": [2], "data": [1, 0]}],
    }


def test_repeated_calls_get_their_own_ids_and_share_one_parse(server):
    hits = server.metric("farop_cache_hits_total", cache="head")
    for id in "first", "zweite ü", "":
        answer = post(server, "negative", *framed({"id": id, "inputs": [in_binary("x", X + 1)]}, X.tobytes()))
        assert answer.json()["id"] == id
        reference.assert_same_bits(outputs_of(answer)["y"], -X)
    assert server.metric("farop_cache_hits_total", cache="head") >= hits + 2


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 2)])
@pytest.mark.parametrize("binary", [False, True])
def test_scalars_and_empty_tensors(server, shape, binary):
    x = np.full(shape, 3, np.float32)
    answer = (
        post(server, "negative", *calls.binary_request({"x": x})) if binary else post_json(server, "negative", {"x": x})
    )
    reference.assert_same_bits(outputs_of(answer)["y"], -x)


def test_nested_data_float16_and_bare_nan(server):
    body = '{"inputs": [{"name": "x", "datatype": "FP16", "shape": [2, 2], "data": [[0.5, NaN], [-Infinity, 3]]}]}'
    answer = post(server, "negative", body)
    assert answer.json()["outputs"][0]["data"] == [-0.5, "NaN", "Infinity", -3]


@pytest.mark.parametrize("axes", ["[1, 0]", [1, 0], "null"])
def test_lists_come_as_json_text_or_as_they_are(server, axes):
    answer = post_json(server, "transpose", {"x": X}, parameters={"axes": axes})
    reference.assert_same_bits(outputs_of(answer)["y"], X.T)


def test_a_number_operand_may_be_a_parameter_and_hints_are_ignored(server):
    parameters = {"x2": 2.5, "priority": 1, "timeout": 1000, "content_type": "np"}
    reference.assert_same_bits(outputs_of(post_json(server, "add", {"x1": X}, parameters=parameters))["y"], X + 2.5)


def test_binary_inputs_follow_in_order_with_no_gaps_beside_json_ones(server):
    condition, x, y = np.array([True, False, True]), np.float32([1, 2, 3]), np.float32([4, 5, 6])
    inputs = [in_binary("condition", condition), in_json("y", y), in_binary("x", x)]
    answer = post(server, "where", *framed({"inputs": inputs}, condition.tobytes() + x.tobytes()))
    assert calls.HEAD_LENGTH not in answer.headers
    reference.assert_same_bits(outputs_of(answer)["y"], np.float32([1, 5, 3]))


def test_an_input_that_decides_the_shape_may_be_binary(server):
    x = np.arange(4, dtype=np.float32).reshape(4, 1, 1, 1)
    answer = post(server, "batch_to_space", *calls.binary_request({"x": x, "block_shape": np.int32([2, 2])}))
    reference.assert_same_bits(outputs_of(answer)["y"], x.reshape(1, 1, 2, 2))


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_tensor(server, chunked):
    x = np.random.default_rng(0).standard_normal(1_500_001, np.float32)
    body, headers = calls.binary_request({"x": x})
    answer = post(server, "negative", iter([body[:10], body[10:]]) if chunked else body, headers)
    assert answer.headers["content-type"] == "application/octet-stream"
    reference.assert_same_bits(outputs_of(answer)["y"], -x)


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"inputs": {"x": {}}}, 400, "inputs"),
        ({"id": 42}, 400, "id"),
        ({"inputs": [in_json("x", X)] * 2}, 422, "twice"),
        ({"inputs": [in_json("x", X) | {"datatype": "BYTES"}]}, 422, "FP32"),
        ({"inputs": [in_json("x", X) | {"shape": [3]}]}, 422, "holds 3 values, but its data has 4"),
        ({"inputs": [in_json("x", X) | {"shape": [-1, 2]}]}, 422, "[-1, 2]"),
        ({"inputs": [in_json("input0", X)]}, 422, "it takes x"),
        ({"inputs": [calls.described("x", X)]}, 422, "either data or"),
        ({"inputs": [in_json("x", X) | in_binary("x", X)]}, 422, "either data or"),
        ({"inputs": [in_binary("x", X)]}, 400, calls.HEAD_LENGTH),
        ({"inputs": [in_json("x", X) | {"parameters": {"shared_memory_region": "a"}}]}, 422, "shared_memory_region"),
        ({"outputs": [{"name": "y", "parameters": {"classification": 2}}]}, 422, "classification"),
        ({"outputs": [{"name": "output0"}]}, 422, "it has y"),
        ({"outputs": [{"name": "y"}] * 20_000}, 413, "--max-nodes"),
        ({"parameters": {"axes": 1}}, 422, "did you mean axis"),
        ({"parameters": {"axis": "[1"}}, 422, "axis"),
        ({"parameters": {"axis": float("nan")}}, 422, "axis"),
        ({"parameters": {"axis": "[" * 100 + "]" * 100}}, 413, "--max-nesting"),
    ],
)
def test_bad_requests_are_refused_with_their_cause(server, fields, status, words):
    assert_refused(post(server, "argmax", json.dumps({"inputs": [in_json("x", X)]} | fields)), status, words)


@pytest.mark.parametrize("body", [b"", b"[]", b"null", b'{"inputs": [', b"[" * 1000 + b"]" * 1000])
def test_what_is_no_request_is_malformed(server, body):
    assert_refused(post(server, "argmax", body), 400)
    assert_refused(post(server, "argmax", body, {calls.HEAD_LENGTH: str(len(body))}), 400)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("nbytes", [0, 15, 17])
def test_a_payload_of_the_wrong_length(server, nbytes, chunked):
    body, headers = framed({"inputs": [in_binary("x", X)]}, bytes(nbytes))
    assert_refused(post(server, "negative", iter([body]) if chunked else body, headers), 400, "16", f"{nbytes} bytes")


def test_a_binary_size_that_is_not_the_shapes(server):
    tensor = in_binary("x", X) | {"parameters": {"binary_data_size": 12}}
    assert_refused(post(server, "negative", *framed({"inputs": [tensor]}, bytes(12))), 422, "x is", "16", "12")


@pytest.mark.parametrize("length", ["-1", "x", "", "100000"])
def test_a_bad_head_length(server, length):
    body, _ = calls.binary_request({"x": X})
    assert_refused(post(server, "negative", body, {calls.HEAD_LENGTH: length}), 400, calls.HEAD_LENGTH)


def test_limits_hold_before_the_payload_comes(guarded):
    huge = {"name": "x", "datatype": "FP32", "shape": [2**30], "parameters": {"binary_data_size": 2**32}}
    body, headers = framed({"inputs": [huge]}, b"")
    assert_refused(post(guarded, "negative", iter([body]), headers), 413, "--max-body")
    assert_refused(post_json(guarded, "negative", {"x": np.zeros(300_000, np.float32)}), 413, "--max-json")
