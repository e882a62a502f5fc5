import numpy as np
import pytest

import farop
from tests.ops.harness import Runner, chain, node, operator_graph, sample

CASES = [
    ("reshape", "int64", (6, 700), {"shape": [-1, 5, 7]}),
    ("broadcast_to", "uint8", (5, 1, 48), {"shape": [3, 5, 7, 48]}),
    ("transpose", "float32", (72, 100), {}),
    ("transpose", "float16", (2, 67, 3, 71), {"axes": [0, 3, 2, 1]}),
    ("transpose", "uint8", (2, 40, 48, 3), {"axes": [0, 3, 1, 2]}),
    ("transpose", "int64", (2, 3, 20, 22), {"axes": [0, 2, 3, 1]}),
    ("transpose", "float16", (3, 21, 401), {"axes": [0, 2, 1]}),
    ("transpose", "float32", (2, 533, 3), {"axes": [0, 2, 1]}),
    ("transpose", "uint8", (352, 160), {}),
    ("transpose", "float32", (12, 100), {}),
    ("transpose", "float16", (1031, 24), {}),
    ("batch_to_space", "uint8", (9, 2, 11, 31), {"block": [3, 3], "crops": [[1, 0], [2, 2]]}),
    ("transpose", "int8", (2,) * 12, {}),
    ("slice", "float16", (9, 40, 64), {"starts": [1, 8], "ends": [-1, None], "axes": [0, 2], "steps": [3, 2]}),
    ("slice", "float32", (37, 61), {"starts": [None, 2**62], "ends": [None, -(2**63)], "steps": [-2, -1]}),
    ("pad", "float32", (3, 30, 36), {"pad_width": [[0, 0], [1, 2], [1, 3]]}),
    *(
        ("pad", "int16", (3, 17, 50), {"pad_width": [[7, 9], [2, 1], [0, 3]], "mode": mode})
        for mode in ("edge", "reflect", "symmetric", "wrap")
    ),
    ("batch_to_space", "float16", (8, 3, 10, 16), {"block": [2, 2]}),
    ("batch_to_space", "float32", (12, 7, 9, 5), {"block": [2, 3], "crops": [[1, 0], [2, 1]], "layout": "nhwc"}),
    ("space_to_batch", "float32", (2, 3, 20, 29), {"block": [2, 4], "paddings": [[1, 1], [0, 3]]}),
    ("depth_to_space", "uint8", (2, 12, 10, 24), {"blocksize": 2, "mode": "crd"}),
    ("space_to_depth", "bfloat16", (2, 18, 24, 8), {"blocksize": 3, "layout": "nhwc"}),
]


@pytest.mark.oclgrind
@pytest.mark.parametrize(("op", "dtype", "shape", "params"), CASES)
def test_matches_numpy(kernels, op, dtype, shape, params):
    # One compute unit makes these small tensors worth the largest tiles.
    kernels.with_target(compute_units=1).check(op, {"x": sample(dtype, *shape)}, **params)


def test_distant_blocks_that_take_turns_still_cover_the_output(monkeypatch):
    monkeypatch.setattr("farop_service.codegen.map.FAR", 1)
    Runner("twin").check("space_to_batch", {"x": sample("float32", 3, 2, 46, 54)}, block=2)


def test_moving_keeps_every_bit(kernels):
    every = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    assert np.array_equal(kernels.run("transpose", {"x": every.view(np.float16)}).view(np.uint16), every.T)


@pytest.mark.parametrize(("widths", "axis"), [((16, 0, 40, 8), 1), ((3, 5), 0)])
@pytest.mark.oclgrind
def test_concatenate(kernels, widths, axis):
    parts = {f"x{i}": sample("float16", *((31, n) if axis else (n, 333)), seed=i) for i, n in enumerate(widths)}
    kernels.check("concatenate", parts, axis=axis)


def test_concatenate_takes_more_tensors_than_a_kernel_takes_arguments():
    Runner("generic").check("concatenate", {f"x{i}": sample("int32", 2, i % 3, seed=i) for i in range(320)}, axis=1)


def test_padding_nothing_gives_the_fill(kernels):
    kernels.check("pad", {"x": np.zeros((0, 3), np.float32), "constant_values": -np.inf}, pad_width=1)


@pytest.mark.parametrize(
    ("shape", "axis", "index_type"),
    [((50, 64), 0, "int64"), ((50, 101), 0, "int16"), ((7, 50, 3), 1, "int8"), ((5, 10), None, "int32")],
)
@pytest.mark.oclgrind
def test_gather(kernels, shape, axis, index_type):
    indices = np.random.default_rng(0).integers(-50, 50, (9, 31)).astype(index_type)
    kernels.check("gather", {"x": sample("float32", *shape), "indices": indices}, axis=axis)


@pytest.mark.oclgrind
def test_gather_skips_on_request(kernels):
    indices = np.array([3, 50, -1, 2**40, -(2**63), 49] * 20)
    kernels.check("gather", {"x": sample("float16", 50, 16), "indices": indices}, axis=0, out_of_bounds="skip")


@pytest.mark.parametrize(
    ("rows", "bad"),
    [(5, np.int64(5)), (5, np.int64(-6)), (5, np.int64(2**32)), (5, np.uint64(2**64 - 1)), (0, np.int64(0))],
)
@pytest.mark.oclgrind
def test_gather_names_an_index_out_of_range(rows, bad):
    indices = np.array([[0, 1], [bad, 2]] if rows else [bad], bad.dtype)
    with pytest.raises(farop.Invalid, match=rf"indices\[{'1, 0' if rows else 0}\] is {bad}, .* axis 0 of size {rows}"):
        Runner("generic").run("gather", {"x": sample("float32", rows, 3), "indices": indices}, axis=0)


def test_a_bad_index_fails_even_if_its_row_is_sliced_away():
    nodes = [node("g", "gather", x="x", indices="i"), node("y", "slice", {"starts": [0], "ends": [1]}, x="g")]
    with pytest.raises(farop.Invalid, match="is 9"):
        Runner("generic").run_graph({"x": sample("float32", 4), "i": np.array([0, 1, 9])}, nodes, ["y"])


@pytest.mark.parametrize(("inner", "outer", "culprit"), [(4, 0, "first"), (0, 3, "y")])
def test_the_node_with_the_bad_index_is_the_one_named(inner, outer, culprit):
    nodes = [node("first", "gather", x="x", indices="inner"), node("y", "gather", x="first", indices="outer")]
    inputs = {"x": sample("float32", 4), "inner": np.array([1, inner, 2]), "outer": np.array([1, 2, outer])}
    with pytest.raises(farop.Invalid, match=f"node '{culprit}'"):
        Runner("generic").run_graph(inputs, nodes, ["y"])


def test_no_index_is_checked_in_the_padding_around_a_gather(kernels):
    nodes = [node("from_0", "subtract", x1="i", x2=100), node("g", "gather", x="x", indices="from_0")]
    nodes.append(node("y", "pad", {"pad_width": 2}, x="g"))
    assert kernels.check_fused({"x": sample("float32", 4), "i": np.array([100, 103, 101])}, nodes, ["y"]) == 1


@pytest.mark.oclgrind
def test_a_chain_of_views_is_one_kernel(kernels):
    nodes = chain(
        ("pad", {"pad_width": [[0, 0], [0, 0], [1, 1], [4, 4]]}),
        "sigmoid",
        ("space_to_depth", {"blocksize": 2}),
        ("reshape", {"shape": [6, -1, 20]}),
        ("transpose", {"axes": [1, 0, 2]}),
        ("slice", {"starts": [1], "ends": [None], "steps": [2]}),
    )
    assert kernels.check_fused({"x": sample("float32", 2, 3, 14, 32)}, nodes, ["y"]) == 1


def test_aligned_views_load_whole_vectors():
    graph = operator_graph("batch_to_space", {"x": sample("float16", 8, 3, 64, 64)}, block=[2, 2])
    (launch,) = Runner("twin").plan(graph).launches
    assert launch.source.count("*(global const uint2 *)") == 2


def test_positions_beyond_32_bits(kernels):
    """The large tensor is only ever an index map, so this needs no memory."""
    x, side, step = sample("float32", 1009), 1009 * 2003, 30_011
    nodes = chain(
        ("broadcast_to", {"shape": [side * 2003, 1009]}),
        ("reshape", {"shape": [side, side]}),
        "transpose",
        ("pad", {"pad_width": [[0, 0], [5, 0]], "mode": "wrap"}),
        ("slice", {"starts": [0, 0], "ends": [None, None], "steps": [step, step]}),
    )
    rows, columns = np.arange(0, side, step), (np.arange(0, side + 5, step) - 5) % side
    assert np.array_equal(kernels.run_graph({"x": x}, nodes, ["y"])["y"], x[(columns * side + rows[:, None]) % 1009])
