"""Runs the cases of cases.py through the server."""

import zlib

import numpy as np
import pytest

import farop
from tests import reference
from tests.conformance import cases


def spelled(value):
    return "x".join(map(spelled, value)) if isinstance(value, tuple) else str(value)


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def uniform(rng, dtype, shape, low, high):
    if reference.is_float(dtype):
        return rng.uniform(low, high, shape).astype(dtype)
    return rng.integers(low, high, shape, dtype, endpoint=True)


def padded(rng, x):
    """A view of the same values, with 1 to 16 unused elements on each side of each row."""
    left, right = rng.integers(1, 17, 2)
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(left, right)], constant_values=99)[..., left:-right]


def test_no_case_is_lost():
    tables = (cases.SIGMOID, cases.CAST, cases.ARGMAX_SHAPES, cases.POSITIONS, cases.SCATTER, cases.BATCH_TO_SPACE)
    assert sum(len(set(table)) for table in tables) == 543


@pytest.mark.parametrize(("shape", "dtype", "fused"), cases.SIGMOID, ids=spelled)
def test_sigmoid(gpu, shape, dtype, fused):
    edge, atol = (2, 1e-3) if dtype == "float16" else (255, 1e-6)
    half = np.array([0.1, edge / 2, edge - 0.1, edge])
    x = np.resize([*-half[::-1], 0, *half], shape).astype(dtype)
    want = reference.run("sigmoid", {"x": x})
    if fused:
        got = gpu.fuse(lambda x: gpu.sigmoid(gpu.sigmoid(x)))(x)
        want = reference.run("sigmoid", {"x": want})
    else:
        got = gpu.sigmoid(x)
    assert gpu.last_timing["kernels"] == 1
    reference.assert_close(got, want, atol=atol)


@pytest.mark.parametrize(("shape", "types"), cases.CAST, ids=spelled)
def test_cast(gpu, rng, shape, types):
    dtype, to, edge = types
    x = uniform(rng, dtype, shape, -edge, edge)
    reference.assert_same_bits(gpu.cast(x, to=to, policy="wrap"), x.astype(to))


@pytest.mark.parametrize(("shape", "dtype"), cases.ARGMAX_SHAPES, ids=spelled)
def test_argmax_infers_its_output(gpu, shape, dtype):
    y = gpu.validate("argmax", {"x": farop.Spec(dtype, shape)}, axis=-2).outputs["y"]
    assert (y.dtype, y.shape) == ("int32", (*shape[:-2], shape[-1]))


@pytest.mark.parametrize(("op", "shape", "dtype", "axis"), cases.POSITIONS, ids=spelled)
def test_argmin_and_argmax(gpu, rng, op, shape, dtype, axis):
    edge = 100 if dtype == "int32" else 1
    x = uniform(rng, dtype, shape, -edge, edge)
    reference.assert_equal(gpu.run(op, {"x": x}, axis=axis), reference.run(op, {"x": x}, axis=axis))


@pytest.mark.parametrize(("shapes", "dtype", "function", "modes"), cases.SCATTER, ids=spelled)
def test_scatter(gpu, rng, shapes, dtype, function, modes):
    shape, index_shape, largest = shapes
    values = {"f": (-10, 10), "i": (-100, 100), "u": (0, 200)}[dtype[0]]
    inputs = {
        "data": uniform(rng, dtype, shape, *values),
        "indices": uniform(rng, "int32", index_shape, 0, largest),
        "updates": uniform(rng, dtype, index_shape[:-1] + shape[index_shape[-1] :], *values),
    }
    params = {"function": function, "out_of_bounds": "skip"}
    if "from_zeros" in modes:
        params["shape"] = inputs.pop("data").shape
    sent = {name: padded(rng, x) if "padded" in modes else x for name, x in inputs.items()}
    if "in_place" in modes:
        table = gpu.put(sent["data"])
        assert gpu.run("scatter", sent | {"data": table}, in_place=True, **params).id == table.id
        got = table.numpy()
    else:
        got = gpu.run("scatter", sent, **params)
    atol = 0
    if function in ("add", "sub") and reference.is_float(dtype):
        sizes = {name: x if name == "indices" else np.abs(x.astype(np.float64)) for name, x in inputs.items()}
        atol = 2**-22 * reference.run("scatter", sizes, **params | {"function": "add"})
    rtol = 0.02 if dtype == "float16" else 0.001
    reference.assert_close(got, reference.run("scatter", inputs, **params), atol, rtol)


@pytest.mark.parametrize(("shapes", "dtype", "layout", "block_is_input"), cases.BATCH_TO_SPACE, ids=spelled)
def test_batch_to_space(gpu, rng, shapes, dtype, layout, block_is_input):
    shape, block, crops, result = shapes
    axes = (0, 1, 2, 3) if layout == "nchw" else (0, 2, 3, 1)
    inputs = {"x": uniform(rng, dtype, [shape[axis] for axis in axes], -1, 1)}
    params = {"crops": crops, "layout": layout}
    if block_is_input:
        inputs["block_shape"] = np.array(block, np.int32)
    else:
        params["block"] = block
    got = gpu.run("batch_to_space", inputs, **params)
    assert got.shape == tuple(result[axis] for axis in axes)
    reference.assert_same_bits(got, reference.run("batch_to_space", inputs, **params))
