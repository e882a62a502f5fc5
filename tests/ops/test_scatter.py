"""scatter's contract, through the server."""

import numpy as np
import pytest

import farop
from farop import Spec
from tests import reference
from tests.ops.harness import sample

FUNCTIONS = ("update", "add", "sub", "mul", "min", "max")
SHAPES = [
    ((9,), (20,), 1),
    ((6, 5), (3, 4), 1),
    ((4, 5, 3), (2, 9), 2),
    ((4, 3), (), 2),
    ((2, 3), (5,), 0),
    ((), (4,), 0),
    ((2,) * 12, (7,), 12),
    ((5, 0), (3,), 1),
    ((5, 2), (0,), 1),
    ((0, 2), (0,), 1),
]


def operands(dtype, shape, batch, depth):
    extents = np.array(shape[:depth], np.int64)
    indices = np.random.default_rng(0).integers(-extents, extents, (*batch, depth))
    return {"data": sample(dtype, *shape), "indices": indices, "updates": sample(dtype, *batch, *shape[depth:], seed=1)}


def slow_but(quick, choices):
    return [pytest.param(choice, marks=() if choice in quick else pytest.mark.slow) for choice in choices]


@pytest.mark.parametrize("dtype", slow_but(("float32", "bfloat16", "bool"), reference.DTYPES))
def test_matches_numpy(gpu, dtype):
    for function in FUNCTIONS:
        for case in SHAPES if (dtype, function) != ("bool", "sub") else []:
            # Each kind of empty tensor takes a kernel of its own.
            if dtype == "float32" or (0 not in case[0] + case[1] and case[2]):
                inputs = operands(dtype, *case)
                reference.check("scatter", gpu.run("scatter", inputs, function=function), inputs, function=function)


def test_starts_from_zeros_and_skips(gpu):
    indices = np.array([[1, 2], [-1, 0], [1, 3], [2**40, 0], [-(2**63), 0], [1, 2], [0, 1]])
    inputs = {"indices": indices, "updates": np.arange(1, 8, dtype=np.float32)}
    y = gpu.run("scatter", inputs, function="add", shape=[2, 3], out_of_bounds="skip")
    assert y.tolist() == [[0, 7, 0], [0, 0, 7]]


@pytest.mark.parametrize("index_type", slow_but(("int8", "uint64"), reference.INTEGERS))
def test_any_integer_type_can_index(gpu, index_type):
    signed = np.dtype(index_type).kind == "i"
    indices = np.array([[127], [-128 if signed else 255]], index_type)
    y = gpu.run("scatter", {"indices": indices, "updates": np.float32([1, 2])}, shape=1000)
    assert np.flatnonzero(y).tolist() == [127, 872 if signed else 255]


@pytest.mark.parametrize("row", [(), (24,)])
def test_the_last_duplicate_wins_whole(gpu, row):
    updates = np.arange(1, 100_000 * int(np.prod(row)) + 1, dtype=np.float32).reshape(-1, *row)
    y = gpu.run("scatter", {"indices": np.zeros((100_000, 1), np.int32), "updates": updates}, shape=[2, *row])
    assert np.array_equal(y, [updates[-1], np.zeros(row)])


def test_float16_is_summed_in_float32(gpu):
    inputs = {
        "data": np.float16([0, 5]),
        "indices": np.zeros((4096, 1), np.int64),
        "updates": np.ones(4096, np.float16),
    }
    assert gpu.run("scatter", inputs, function="add").tolist() == [4096, 5]


def test_sums_have_the_same_bits_every_time_and_in_place(gpu):
    inputs = operands("float32", (50, 8), (20_000,), 1)
    first = gpu.run("scatter", inputs, function="add")
    for _ in range(20):
        reference.assert_same_bits(gpu.run("scatter", inputs, function="add"), first)
    table = gpu.put(inputs["data"])
    gpu.run("scatter", inputs | {"data": table}, function="add", in_place=True)
    reference.assert_same_bits(table.numpy(), first)


@pytest.mark.gpu
@pytest.mark.parametrize(("slots", "row"), [(2**24 + 1, 128), (2**32 + 9, 1)])
@pytest.mark.parametrize("count", [100, 50_000])
def test_tables_beyond_32_bit_positions(own_gpu, slots, row, count):
    targets = slots - 1 - np.arange(count) * (slots // count)
    updates = sample("uint8", count, row)
    inputs = {"indices": np.tile(targets, 2)[:, None], "updates": np.tile(updates, (2, 1))}
    table = own_gpu.run("scatter", inputs, function="add", shape=[slots, row], keep=True)
    assert np.array_equal(own_gpu.gather(table, targets, axis=0).numpy(), updates * 2)
    assert own_gpu.sum(table).numpy() == (updates * 2).sum()
    table.free()


@pytest.mark.parametrize("function", ["min", "max"])
def test_nan_wins(gpu, function):
    inputs = {"data": np.float32([np.nan, 1, 1]), "indices": np.array([[0], [1], [1], [1]])}
    y = gpu.run("scatter", inputs | {"updates": np.float32([0, 5, np.nan, -5])}, function=function)
    assert np.isnan(y).tolist() == [True, True, False]


@pytest.mark.parametrize("bad", [np.int64(3), np.int64(-4), np.int64(2**32), np.uint64(2**64 - 1)])
def test_an_index_out_of_range_is_named(gpu, bad):
    inputs = {"indices": np.array([[4, 0], [1, bad]], bad.dtype), "updates": np.float32([1, 2])}
    with pytest.raises(farop.Invalid, match=rf"indices\[1, 1\] is {bad}, out of range for axis 1 of size 3"):
        gpu.run("scatter", inputs, shape=[5, 3])


@pytest.mark.parametrize(
    ("data", "indices", "updates", "params", "path", "words"),
    [
        ((5, 2), (3, 1), (3, 3), {}, "inputs.updates", "needs updates of shape [3, 2], but updates has [3, 3]"),
        ((5, 2), (3,), (3, 2), {}, "inputs.indices", "give it a last axis of 1"),
        ((5, 2), (2,), (2, 2), {}, "inputs.updates", "give it a last axis of 1"),
        ((5,), (), (), {}, "inputs.indices", "rank 0"),
        (None, (3, 1), (3,), {}, "inputs.data", "or shape to start from zeros"),
        ((5,), (3, 1), (3,), {"shape": [5]}, "params.shape", "not both"),
        (None, (3, 1), (3,), {"shape": [-5]}, "params.shape", "greater than or equal to 0"),
        (None, (3, 1), (3,), {"shape": [5], "in_place": True}, "params.in_place", "resident"),
        ((5,), (3, 1), (3,), {"in_place": True}, "params.in_place", "resident"),
        ((5,), (3, 1), (3,), {"function": "sub"}, "params.function", "not defined on bool"),
    ],
)
def test_refusals_name_the_cause(gpu, data, indices, updates, params, path, words):
    inputs = {"indices": Spec("int32", indices), "updates": Spec("bool", updates)}
    (error,) = gpu.validate("scatter", inputs | ({"data": Spec("bool", data)} if data else {}), **params).errors
    assert error.path == path
    assert words in error.message
