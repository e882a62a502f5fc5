import numpy as np
import pytest

import farop
from tests import reference
from tests.ops.folds import WAYS, each_way, in_turn
from tests.ops.harness import sample

LAST_AXIS = {name: way for name, way in WAYS.items() if way.axis == len(way.shape) - 1}


@pytest.mark.oclgrind
@each_way
def test_softmax(way, monkeypatch):
    way.check(monkeypatch, "softmax", {"x": sample("float32", *way.shape)})


@each_way
def test_softmax_with_masked_and_broken_elements(way, monkeypatch):
    x = sample("float32", *way.shape)
    way.check(monkeypatch, "softmax", {"x": np.where(x > 4, x + 1000, -np.inf)})
    for broken in np.nan, np.inf:
        x.ravel()[-1] = broken
        way.check(monkeypatch, "softmax", {"x": x})


@pytest.mark.parametrize(("way", "op", "dtype"), in_turn(("log_softmax", "bfloat16"), ("softmax", "float16"), period=6))
def test_16_bit_floats_are_rounded_once(way, op, dtype, monkeypatch):
    way.check(monkeypatch, op, {"x": sample(dtype, *way.shape)})


@pytest.mark.parametrize(("way", "dtype"), in_turn(("float32",), period=4))
def test_log_softmax_of_a_near_certainty_is_not_zero(way, dtype, monkeypatch):
    x = sample(dtype, *way.shape) / 8
    np.moveaxis(x, way.axis, 0)[-1] += 28
    want = reference.run("log_softmax", {"x": x.astype(np.float64)}, axis=way.axis).astype(dtype)
    reference.assert_close(way.runner(monkeypatch).run("log_softmax", {"x": x}, axis=way.axis), want, rtol=1e-3)
    for tied in np.round(x % 2), np.where(x > 1, np.inf, x), np.where(x > 0.5, -np.inf, x), np.full_like(x, -np.inf):
        way.check(monkeypatch, "log_softmax", {"x": tied})


@pytest.mark.parametrize("way", LAST_AXIS.values(), ids=LAST_AXIS)
def test_layer_norm_with_scale_and_bias(way, monkeypatch):
    rows, length = way.shape
    inputs = {
        "x": sample("float16", rows, length),
        "scale": sample("float16", length),
        "bias": sample("float16", rows, 1),
    }
    way.check(monkeypatch, "layer_norm", inputs)


@pytest.mark.parametrize("way", [WAYS[name] for name in ("small", "split rows", "short rows", "split along")])
def test_layer_norm_loses_nothing_to_a_large_mean(way, monkeypatch):
    x, runner = sample("float32", *way.shape) + np.float32(1e6), way.runner(monkeypatch)
    want = reference.run("layer_norm", {"x": x}, axis=1)
    reference.assert_close(runner.run("layer_norm", {"x": x}, axis=1), want, atol=4e-6)
    constant = np.full_like(x, 1234.567)
    reference.assert_close(runner.run("layer_norm", {"x": constant}, axis=1), 0 * x, atol=4e-6)
    x.ravel()[0], x.ravel()[-1] = np.inf, np.nan
    runner.check("layer_norm", {"x": x}, axis=1)


@pytest.mark.parametrize("op", ["softmax", "log_softmax", "layer_norm"])
def test_odd_shapes_in_float64(gpu, op):
    for shape, axis in ((3, 4, 5), -2), ((7, 1), 1), ((0, 3), 1), ((3, 0), 1), ((6,), 0):
        x = sample("float64", *shape)
        reference.check(op, gpu.run(op, {"x": x}, axis=axis), {"x": x}, axis=axis)


def test_layer_norm_does_not_take_torch_s_normalized_shape_for_a_scale(gpu):
    x = sample("float32", 3, 64)
    with pytest.raises(farop.Invalid, match="scale is int64"):
        gpu.layer_norm(x, 64)
    reference.check("layer_norm", gpu.layer_norm(x, epsilon=0.5), {"x": x}, epsilon=0.5)


@pytest.mark.parametrize(
    ("op", "shapes", "params", "path"),
    [
        ("softmax", {"x": ()}, {}, "params.axis"),
        ("layer_norm", {"x": (2, 3), "scale": (2,)}, {}, "inputs.scale"),
        ("layer_norm", {"x": (2, 3), "bias": (1, 2, 3)}, {}, "inputs.bias"),
        ("layer_norm", {"x": (2, 3)}, {"epsilon": -1}, "params.epsilon"),
    ],
)
def test_refusals_name_the_cause(gpu, op, shapes, params, path):
    inputs = {name: farop.Spec("float32", shape) for name, shape in shapes.items()}
    assert [error.path for error in gpu.validate(op, inputs, **params).errors] == [path]
