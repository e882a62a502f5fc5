import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import farop
from tests import reference
from tests.ops.folds import each_way, in_turn
from tests.ops.harness import Runner, chain, node, operator_graph, sample

NAN = float("nan")


@pytest.mark.oclgrind
@each_way
def test_argmax_finds_the_first_of_ties_and_the_first_nan(way, monkeypatch):
    x = np.round(sample("float32", *way.shape) / 4)
    way.check(monkeypatch, "argmax", {"x": x})
    way.check(monkeypatch, "argmax", {"x": np.full_like(x, -np.inf)})
    x.ravel()[::211] = NAN
    way.check(monkeypatch, "argmax", {"x": x})


@pytest.mark.parametrize(
    ("way", "op", "dtype"), in_turn(("argmin", "float16"), ("argmax", "uint8"), ("argmin", "int64"), period=8)
)
def test_select_last_finds_the_last_of_ties(way, op, dtype, monkeypatch):
    x = (sample("uint8", *way.shape) % 3).astype(dtype)
    worst = np.inf if dtype == "float16" else np.iinfo(dtype).max if op == "argmin" else 0
    for tied in x, np.full_like(x, worst), np.where(x, x, NAN if dtype == "float16" else 1).astype(dtype):
        way.check(monkeypatch, op, {"x": tied}, select_last=True, dtype="int64")


@pytest.mark.parametrize(
    ("way", "op", "dtype"),
    in_turn(("sum", "float32"), ("sum", "int8"), ("max", "uint8"), ("mean", "float16"), ("min", "int64")),
)
def test_every_element_counts_once(way, op, dtype, monkeypatch):
    way.check(monkeypatch, op, {"x": sample(dtype, *way.shape)})


@pytest.mark.parametrize(("way", "op"), in_turn(("any",), ("all",), period=7))
def test_one_element_decides(way, op, monkeypatch):
    rare = np.random.default_rng(0).random(way.shape) < 0.7 / way.shape[way.axis]
    way.check(monkeypatch, op, {"x": rare if op == "any" else ~rare})


@pytest.mark.parametrize(
    ("shape", "axis"), [((5, 3, 7, 9), [0, 2, 3]), ((4, 5, 3, 64), [-1, 1]), ((3, 4, 5, 8), [0, 2])]
)
def test_axes_need_not_be_neighbours(kernels, shape, axis):
    kernels.check("sum", {"x": sample("float32", *shape)}, axis=axis, keepdims=True)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=9), st.data())
def test_any_shape_and_axes(gpu, shape, data):
    axis = data.draw(st.none() | st.lists(st.sampled_from(range(len(shape))), unique=True)) if shape else None
    params, x = {"axis": axis, "keepdims": data.draw(st.booleans())}, sample("int16", *shape)
    reference.check("sum", gpu.sum(x, **params), {"x": x}, **params)


QUICK = {
    ("prod", "int8"),
    ("prod", "bfloat16"),
    ("sum", "bool"),
    ("sum", "uint64"),
    ("mean", "float64"),
    ("max", "bool"),
}
QUICK |= {("min", "int32"), ("any", "float16"), ("all", "int64"), ("argmax", "bool"), ("argmin", "uint32")}


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        pytest.param(op, dtype, marks=() if (op, dtype) in QUICK else pytest.mark.slow)
        for op in ("sum", "prod", "mean", "max", "min", "any", "all", "argmax", "argmin")
        for dtype in (reference.FLOATS if op == "mean" else reference.DTYPES)
    ],
)
def test_every_dtype(gpu, op, dtype):
    x = sample(dtype, 6, 7)
    x[0], x[1, 3] = 0, 0
    if dtype in reference.INTEGERS:
        x[2], x[3] = np.iinfo(dtype).min, np.iinfo(dtype).max
    elif dtype in reference.FLOATS:
        x[2], x[3], x[4, 5] = -np.inf, np.inf, NAN
    reference.check(op, gpu.run(op, {"x": x}, axis=1), {"x": x}, axis=1)


def test_positions_on_edge_values(gpu):
    nans = np.zeros(100_000, np.float32)
    nans[[70_001, 90_000]] = NAN
    for op in gpu.argmax, gpu.argmin:
        assert op(np.float32([1, NAN, 5, NAN])) == 1
        assert op(nans) == 70_001
        assert op(np.ones(100_000, np.float32)) == 0
        assert op(np.float32([-0.0, 0.0])) == 0
        assert op(np.float32(7)) == 0
    assert gpu.argmax(np.zeros((0, 2), np.float32), axis=1).shape == (0,)
    reference.assert_equal(gpu.argmax(sample("float32", 40_000, 1), axis=1), np.zeros(40_000, np.int32))


def test_reducing_nothing_gives_the_identity(kernels):
    for op in "prod", "mean":
        kernels.check(op, {"x": np.zeros((3, 0, 5), np.float32)}, axis=1)


def test_long_sums_do_not_drift(gpu):
    assert gpu.sum(np.ones(60_000, np.float16)) == 60_000
    for shape in (1 << 22,), (1 << 21, 2):
        np.testing.assert_allclose(gpu.mean(np.full(shape, 0.1, np.float32), axis=0), 0.1, rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "spec", "params", "path", "words"),
    [
        ("argmax", ("float32", (2, 0)), {"axis": 1}, "inputs.x", "axis 1 of x [2, 0] is empty"),
        ("max", ("int8", (0, 3)), {}, "inputs.x", "axis 0 of x [0, 3] is empty"),
        ("argmin", ("float32", (129,)), {"dtype": "int8"}, "params.dtype", "last index, 128"),
        ("argmax", ("uint8", (2**31 + 2,)), {}, "params.dtype", "last index, 2147483649"),
        ("argmax", ("float32", (2,)), {"dtype": "float32"}, "params.dtype", "integer type"),
        ("sum", ("float32", (2, 3)), {"axis": [1, -1]}, "params.axis", "twice"),
        ("any", ("bool", (2, 3)), {"axis": 2}, "params.axis", "out of range"),
        ("mean", ("int32", (2,)), {}, "inputs.x", "cast"),
    ],
)
def test_refusals_name_the_cause(gpu, op, spec, params, path, words):
    (error,) = gpu.validate(op, {"x": farop.Spec(*spec)}, **params).errors
    assert error.path == path
    assert words in error.message


def test_a_chain_ending_in_argmin_is_one_launch(kernels):
    nodes = chain(
        ("cast", {"to": "float32"}), ("batch_to_space", {"block": [2, 2]}), "sigmoid", ("argmin", {"axis": 1})
    )
    assert kernels.check_fused({"x": sample("float16", 8, 5, 6, 12)}, nodes, ["y"]) == 1


@pytest.mark.parametrize(("way", "op"), in_turn(("sum",), ("softmax",), period=4)[::3])
def test_fusing_keeps_every_bit(way, op, monkeypatch):
    nodes = [node("a", "multiply", x1="x", x2="w"), node("b", op, {"axis": way.axis}, x="a"), node("y", "abs", x="b")]
    inputs = {"x": sample("float32", *way.shape), "w": sample("float32", way.shape[-1])}
    assert way.runner(monkeypatch).check_fused(inputs, nodes, ["y"]) == way.launches


def test_resized_logits_never_reach_memory(kernels):
    nodes = chain(("resize", {"scale": 8, "mode": "linear"}), ("argmax", {"axis": 1, "dtype": "uint8"}))
    assert kernels.check_fused({"x": sample("float32", 2, 21, 3, 5)}, nodes, ["y"]) == 1


@pytest.mark.parametrize("style", ["tuned", "twin"])
@pytest.mark.parametrize(("shape", "axis"), [((65_000,), 0), ((21_000, 3), 0), ((255, 255), 0), ((2, 32_003), 1)])
def test_small_tensors_take_one_launch(style, shape, axis):
    graph = operator_graph("sum", {"x": np.empty(shape, np.float32)}, axis=axis)
    assert len(Runner(style, compute_units=132).plan(graph).launches) == 1


@pytest.mark.parametrize("style", ["tuned", "twin"])
def test_small_shapes_share_their_kernels(style):
    runner, rng = Runner(style, tuned_from=1 << 15), np.random.default_rng(0)
    shapes = [(rng.integers(1, 4), int(2 ** rng.uniform(0, 12)), rng.integers(1, 3)) for _ in range(100)]
    plans = [runner.plan(operator_graph("max", {"x": np.empty(shape, np.float32)}, axis=1)) for shape in shapes]
    assert len({launch.source for plan in plans for launch in plan.launches}) <= 2


@pytest.mark.gpu
def test_positions_beyond_32_bits(own_gpu):
    zeros = own_gpu.broadcast_to(own_gpu.put(np.zeros(1, np.uint8)), shape=[2**31 + 1])
    x = own_gpu.pad(zeros, pad_width=[[0, 1]], constant_values=1).keep()
    assert own_gpu.argmax(x, dtype="int64").numpy() == 2**31 + 1
    assert own_gpu.sum(own_gpu.reshape(x, shape=[-1, 2]), axis=0).numpy().tolist() == [0, 1]
