"""Values of the kinds that have broken other tensor libraries, with their answers written out."""

import numpy as np
import pytest

import farop
from tests import reference

NAN, INF = np.nan, np.inf
LONG = 100_000


def f32(*values):
    return np.array(values, np.float32)


def at(*indices):
    return np.array(indices, np.int64).reshape(-1, 1)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("op", ["argmax", "argmin"])
def test_the_first_nan_wins(gpu, op, dtype):
    assert gpu.run(op, {"x": np.array([1, NAN, 5, NAN], dtype)}) == 1
    x = np.zeros(LONG, dtype)
    x[[70_001, 90_000]] = NAN
    assert gpu.run(op, {"x": x}) == 70_001


def test_ties_go_to_the_lowest_index(gpu):
    assert gpu.argmax(f32(4, 9, 9)) == 1
    assert gpu.argmax(np.ones(LONG, np.float32)) == 0
    assert gpu.argmax(f32(-0.0, 0.0)) == 0
    assert gpu.argmin(f32(0.0, -0.0)) == 0
    assert gpu.argmax(np.resize(f32(-0.0, 0.0), LONG)) == 0


def test_argmax_over_an_empty_axis_is_invalid(gpu):
    with pytest.raises(farop.Invalid, match=r"axis 1.*empty|empty.*axis 1"):
        gpu.argmax(np.zeros((2, 0), np.float32), axis=1)


@pytest.mark.parametrize("shape", [(0, 2), (40_000, 1)])
def test_argmax_of_no_rows_and_of_rows_of_one(gpu, shape):
    reference.assert_equal(gpu.argmax(np.ones(shape, np.float32), axis=1), np.zeros(shape[0], np.int32))


@pytest.mark.gpu
def test_argmax_past_two_to_the_31(own_gpu):
    last = own_gpu.pad(own_gpu.put(np.ones(1, np.uint8)), pad_width=[[2**31 + 1, 0]]).keep()
    assert own_gpu.argmax(last, dtype="int64").item() == 2_147_483_649


@pytest.mark.parametrize("row", [(), (37,)])
def test_the_last_of_many_updates_wins_whole(gpu, row):
    updates = np.arange(1, LONG * np.prod(row, dtype=int) + 1, dtype=np.float32).reshape(LONG, *row)
    y = gpu.scatter(np.zeros((2, *row), np.float32), at(*[0] * LONG), updates)
    reference.assert_equal(y, np.stack([updates[-1], 0 * updates[-1]]))


def test_float16_is_summed_in_float32(gpu):
    y = gpu.scatter(np.array([0, 5], np.float16), at(*[0] * 4096), np.ones(4096, np.float16), function="add")
    assert y.tolist() == [4096, 5]


def test_scatter_add_gives_the_same_bits_each_time(gpu):
    rng = np.random.default_rng(0)
    inputs = {
        "data": np.zeros(1000, np.float32),
        "indices": at(*rng.zipf(1.3, LONG) % 1000),
        "updates": rng.standard_normal(LONG, np.float32),
    }
    first = gpu.run("scatter", inputs, function="add")
    reference.check("scatter", first, inputs, function="add")
    for _ in range(19):
        reference.assert_same_bits(gpu.run("scatter", inputs, function="add"), first)


def test_a_negative_index_counts_from_the_end(gpu):
    assert gpu.scatter(f32(0, 0, 0), at(-1), f32(7)).tolist() == [0, 0, 7]


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_is_named(gpu, index):
    with pytest.raises(farop.Invalid, match=f"is {index},"):
        gpu.scatter(f32(0, 0, 0), at(index), f32(7))


@pytest.mark.parametrize("size", [1, LONG])
def test_float64_is_rounded_once_to_float16(gpu, size):
    assert (gpu.cast(np.full(size, 1 + 2**-11 + 2**-30), to="float16").view(np.uint16) == 0x3C01).all()


@pytest.mark.parametrize("copies", [1, LONG])
def test_float_to_integer_truncates_and_saturates(gpu, copies):
    y = gpu.cast(np.tile(f32(NAN, INF, -INF, 3e9, -1.9), copies), to="int32")
    assert y.tolist() == [0, 2**31 - 1, -(2**31), 2**31 - 1, -1] * copies


@pytest.mark.parametrize("copies", [1, LONG])
def test_sigmoid_in_its_tails(gpu, copies):
    y = gpu.sigmoid(np.tile(f32(-INF, -1000, -20, 90, INF, NAN), copies))
    reference.assert_close(y, np.tile(f32(0, 0, 2.0611536e-9, 1, 1, NAN), copies), rtol=1e-6)


@pytest.mark.parametrize(("dtype", "stride", "atol"), [("float16", 1, 1e-3), ("float32", 4099, 1e-6)])
def test_sigmoid_over_the_whole_range(gpu, dtype, stride, atol):
    size = np.dtype(dtype).itemsize
    x = np.arange(0, 256**size, stride).astype(f"u{size}").view(dtype)
    y = gpu.sigmoid(x)
    reference.assert_close(y, reference.run("sigmoid", {"x": x}), atol=atol)
    reference.check("sigmoid", y, {"x": x})


def test_a_fused_cast_really_rounds(gpu):
    assert gpu.fuse(lambda x: x.astype("float16").astype("float32"))(f32(2049, 70_000)).tolist() == [2048, INF]
    assert gpu.last_timing["kernels"] == 1


def test_nothing_is_simplified_across_nodes(gpu):
    assert gpu.fuse(lambda x: x.sigmoid().astype("float16").argmax())(f32(9, 10)) == 0
    assert gpu.fuse(lambda x: x.sigmoid().argmax())(f32(18, 30)) == 0


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_rank_0_and_empty_tensors(gpu, shape):
    x = np.zeros(shape, np.float32)
    reference.assert_equal(gpu.sigmoid(x), np.full(shape, 0.5, np.float32))
    reference.assert_equal(gpu.cast(x, to="float16"), np.zeros(shape, np.float16))
