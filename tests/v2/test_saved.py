"""Graphs from the --models folder."""

import json
import subprocess
import sys

import numpy as np
import pytest

from farop_service.api import v2
from farop_service.engine import Engine
from farop_service.settings import Settings
from tests import reference
from tests.v2.calls import assert_refused, binary_request, in_json, outputs_of, post, post_json
from tests.v2.conftest import EXAMPLES

X = np.float32([[1, 1, 1], [2, 0, -1]])
SCALED = X * np.float32([1, 2, 3])
NEGATE = {
    "inputs": {"x": {"dtype": "float32", "shape": [-1]}},
    "nodes": [{"name": "y", "op": "negative", "inputs": {"x": "x"}}],
    "outputs": ["y"],
}


def test_metadata_tells_fixed_sizes_from_those_that_vary(guarded):
    metadata = guarded.http.get("/v2/models/affine").json()
    assert metadata["versions"] == ["2", "10"]
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}]
    assert metadata["outputs"] == [{"name": name, "datatype": "FP32", "shape": [-1, 3]} for name in ("y", "scaled")]


@pytest.mark.parametrize(("path", "version"), [("affine", 10), ("affine/versions/2", 2), ("affine/versions/10", 10)])
def test_the_highest_version_is_the_default(guarded, path, version):
    answer = post_json(guarded, path, {"x": X})
    assert answer.json()["model_version"] == str(version)
    reference.assert_equal(outputs_of(answer)["y"], SCALED + version)


def test_a_warm_model_compiles_nothing(guarded):
    logits = np.random.default_rng(0).standard_normal((8, 1000), np.float32)
    compiles = guarded.metric("farop_compiles_total")
    got = outputs_of(post(guarded, "labels", *binary_request({"logits": logits})))
    assert guarded.metric("farop_compiles_total") == compiles
    reference.assert_equal(got["label"], logits.argmax(1).astype(np.int32))
    reference.assert_close(got["confidence"], reference.run("softmax", {"x": logits}).max(1), rtol=1e-5)
    assert guarded.metric("farop_requests_total", op="model/labels", status="200") >= 1


@pytest.mark.parametrize("rows", [2, 5000])
def test_outputs_are_chosen_ordered_and_each_in_its_own_form(guarded, rows):
    x = np.resize(X, (rows, 3))
    outputs = [{"name": "scaled", "parameters": {"binary_data": False}}, {"name": "y"}]
    answer = post_json(guarded, "affine", {"x": x}, outputs=outputs, parameters={"binary_data_output": True})
    head = json.loads(answer.content[: int(answer.headers["Inference-Header-Content-Length"])])
    assert [(output["name"], "data" in output) for output in head["outputs"]] == [("scaled", True), ("y", False)]
    reference.assert_equal(outputs_of(answer)["scaled"], np.resize(SCALED, x.shape))
    reference.assert_equal(outputs_of(answer)["y"], np.resize(SCALED + 10, x.shape))
    assert list(outputs_of(post_json(guarded, "affine", {"x": x}, outputs=[{"name": "y"}]))) == ["y"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"inputs": []}, "needs the input x"),
        ({"inputs": [in_json("x", X), in_json("scale", X)]}, "no input 'scale'"),
        ({"inputs": [in_json("x", X.astype(np.float16))]}, "must be FP32, but is FP16"),
        ({"inputs": [in_json("x", X[:, :1])]}, "must have shape [-1, 3], but has [2, 1]"),
        ({"inputs": [in_json("x", X[0])]}, "must have shape [-1, 3], but has [3]"),
        ({"outputs": [{"name": "scale"}]}, "no output 'scale'"),
        ({"parameters": {"axis": 1}}, "takes no parameters"),
    ],
)
def test_a_request_must_fit_the_model(guarded, fields, words):
    assert_refused(post(guarded, "affine", json.dumps({"inputs": [in_json("x", X)]} | fields)), 422, words)


@pytest.fixture(scope="module")
def engine():
    return Engine(Settings())


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.json": "{"}, "not valid JSON"),
        ({"a.json": NEGATE | {"output": []}}, "output: there is no such field"),
        ({"a.json": NEGATE | {"outputs": ["z"]}}, "'z' is neither"),
        ({"a.json": NEGATE | {"nodes": [{"name": "y", "op": "negatve"}]}}, "did you mean negative"),
        ({"a.json": NEGATE | {"inputs": {"x": {"dtype": "float32"}}}}, "x needs a shape"),
        ({"a.json": NEGATE | {"inputs": {"x": {"dtype": "real", "shape": []}}}}, "unknown dtype"),
        ({"a.json": NEGATE | {"inputs": {"x": {"file": "x.npy"}}}}, "No such file"),
        ({"a.json": NEGATE | {"inputs": {"x": {"file": "a.json"}}}}, "no valid .npy header"),
        ({"a.json": NEGATE | {"warm": [{"x": [1, 1]}]}}, "in warm, x must have shape"),
        ({"a.json": NEGATE | {"warm": [{"z": [1]}]}}, "warm names 'z'"),
        ({"a.json": NEGATE | {"warm": [{"x": [2**50]}]}}, "--max-work"),
        ({"sigmoid.json": NEGATE}, "name of an operator"),
        ({"a b.json": NEGATE}, "NAME.json"),
        ({"a/latest.json": NEGATE}, "NAME/2.json"),
        ({"a/1.json": NEGATE, "a.json": NEGATE}, "is also in"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(engine, tmp_path, monkeypatch, files, words):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    monkeypatch.setattr(engine.settings, "models", tmp_path)
    with pytest.raises(v2.BadModel) as refusal:
        v2.load(engine)
    assert words in str(refusal.value)
    assert any(str(tmp_path / name) in str(refusal.value) for name in files)


@pytest.mark.parametrize(
    ("block", "shape"), [({"data": [2, 2]}, [1, 3, 10, 10]), ({"shape": [2]}, [-1] * 4)], ids=["constant", "brought"]
)
def test_metadata_of_sizes_that_an_inputs_values_decide(engine, tmp_path, monkeypatch, block, shape):
    inputs = {"images": {"dtype": "float32", "shape": [4, 3, 5, 5]}, "block": {"dtype": "int32", **block}}
    spread = {"name": "x", "op": "batch_to_space", "inputs": {"x": "images", "block_shape": "block"}}
    (tmp_path / "a.json").write_text(json.dumps(NEGATE | {"inputs": inputs, "nodes": [spread, *NEGATE["nodes"]]}))
    monkeypatch.setattr(engine.settings, "models", tmp_path)
    (model,) = v2.load(engine)
    assert [output.shape for output in model.describe(engine).outputs] == [shape]


def failed_start(folder, saved):
    """What a server writes when it refuses to start on this file."""
    (folder / "a.json").write_text(saved)
    command = [sys.executable, "-m", "farop_service", "--port", "0", "--models", folder, "--max-memory", "1MiB"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode != 0
    assert done.stdout == ""
    return done.stderr


def test_a_bad_file_stops_the_server_with_one_line(tmp_path):
    (line,) = failed_start(tmp_path, "{").splitlines()
    assert line.startswith(f"farop: cannot serve the model {tmp_path / 'a.json'}: ")


@pytest.mark.slow
def test_a_model_that_cannot_be_warmed_stops_the_server(tmp_path):
    log = failed_start(tmp_path, json.dumps(NEGATE | {"warm": [{"x": [2**20]}]}))
    assert f"cannot serve the model {tmp_path / 'a.json'}: the request needs" in log


@pytest.mark.slow
def test_the_preprocessing_example(start_server):
    server = start_server("--models", EXAMPLES)
    assert server.http.get("/v2/models/preprocess").json()["outputs"][0]["shape"] == [-1, 3, 224, 224]
    images = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), np.uint8)
    want = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    got = outputs_of(post(server, "preprocess", *binary_request({"images": images})))["batch"]
    reference.assert_close(got, want.transpose(0, 3, 1, 2).astype(np.float32), atol=1e-5)
