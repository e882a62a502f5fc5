import numpy as np
import pytest

import farop
from farop.protocol import dtypes
from farop_service import planner
from farop_service.codegen.product import cores, tiles
from farop_service.planner.graph import Input
from tests import reference
from tests.ops.harness import Runner, device, node, operator_graph, sample, wire_graph

slow, oclgrind = pytest.mark.slow, pytest.mark.oclgrind


def operands(dtype, x1, x2):
    return {"x1": sample(dtype, *x1), "x2": sample(dtype, *x2, seed=1)}


def entries(runner, inputs):
    return [launch.entry for launch in runner.plan(operator_graph("matmul", inputs)).launches]


@pytest.fixture
def on_cores(monkeypatch):
    """The device's own tensor cores if it has them, and else their portable twin."""
    monkeypatch.setattr(cores, "FIRST_PTX", 0)
    return Runner("twin", ptx=device().target.ptx, compute_units=2)


@pytest.mark.parametrize(
    ("dtype", "x1", "x2"),
    [
        ("float32", (3, 1, 37, 53), (2, 53, 41)),
        ("float32", (2, 5, 0), (0, 7)),
        ("float16", (50, 304), (304,)),
        ("int8", (300,), (2, 300, 50)),
        pytest.param("float32", (0, 5), (5, 7), marks=slow),
        pytest.param("float32", (1, 9, 8), (4, 1, 8, 2), marks=slow),
        pytest.param("float32", (401, 300), (300, 404), marks=slow),
        pytest.param("float64", (70, 44), (44, 132), marks=slow),
        pytest.param("float64", (9001,), (9001,), marks=slow),
        pytest.param("bfloat16", (2, 35, 40), (40, 72), marks=slow),
        pytest.param("int64", (33, 20), (20, 18), marks=slow),
        pytest.param("uint16", (40, 64), (64, 48), marks=slow),
    ],
)
def test_matches_numpy(kernels, dtype, x1, x2):
    kernels.check("matmul", operands(dtype, x1, x2))


@slow
@pytest.mark.parametrize("dtype", dtypes.NUMBERS)
def test_every_dtype(dtype):
    Runner("generic").check("matmul", operands(dtype, (9, 33), (33, 17)))


@oclgrind
@pytest.mark.parametrize(
    ("style", "x1", "x2", "launches"),
    [
        ("cpu", (13, 131), (131, 19), ["product_blocks"]),
        ("cpu", (1, 70), (70, 19), ["product_dots"]),
        ("cpu", (19, 70), (70, 1), ["product_dots"]),
        ("twin", (19, 21), (21, 35), ["product_tiles"]),
        ("twin", (20, 512), (512, 16), ["product_tiles", "product_dots"]),
        ("twin", (3, 40), (40, 12), ["product_dots"]),
        ("twin", (5, 4099), (4099, 2), ["product_dots", "product_dots"]),
    ],
)
def test_each_variant(style, x1, x2, launches):
    runner = Runner("twin", compute_units=16) if style == "twin" else Runner("tuned", gpu=False, ptx=0)
    inputs = operands("float32", x1, x2)
    assert entries(runner, inputs) == launches
    runner.check("matmul", inputs)


@slow
def test_a_cpu_splits_a_long_sum_among_its_cores():
    runner, inputs = Runner("tuned", gpu=False, ptx=0, compute_units=4), operands("float32", (30, 9001), (9001, 33))
    assert entries(runner, inputs) == ["product_blocks", "product_dots"]
    runner.check("matmul", inputs)


@slow
@pytest.mark.parametrize("tile", [*tiles.NARROW_TILES, *tiles.WIDE_TILES], ids=str)
def test_each_tile(monkeypatch, tile):
    wide = tile in tiles.WIDE_TILES
    monkeypatch.setattr(tiles, "WIDE_TILES" if wide else "NARROW_TILES", (tile,))
    depth = 36 if tile.rows == tile.columns else 37
    inputs = operands("float64" if wide else "float32", (9 * tile.rows + 3, depth), (depth, tile.columns + depth))
    Runner("twin", compute_units=1).check("matmul", inputs)


@pytest.mark.parametrize(
    ("dtype", "x1", "x2", "copies"),
    [
        ("float16", (2, 70, 136), (2, 136, 72), 0),
        pytest.param("bfloat16", (19, 21), (21, 35), 2, marks=oclgrind),
        pytest.param("float16", (24, 2000), (2000, 30), 1, marks=slow),
    ],
)
def test_tensor_cores(on_cores, dtype, x1, x2, copies):
    inputs = operands(dtype, x1, x2)
    assert entries(on_cores, inputs)[: copies + 1] == ["product_repack"] * copies + ["product_cores"]
    on_cores.check("matmul", inputs)


@slow
@pytest.mark.parametrize("hopper", [False, True])
@pytest.mark.parametrize("number", range(4))
def test_each_tensor_core_tile(on_cores, monkeypatch, number, hopper):
    if hopper and on_cores.target.ptx != 90:
        pytest.skip("needs a Hopper GPU")
    table = "HOPPER_TILES" if hopper else "TILES"
    monkeypatch.setattr(cores, table, getattr(cores, table)[number : number + 1])
    runner = on_cores if hopper else on_cores.with_target(ptx=min(on_cores.target.ptx, 80))
    runner.check("matmul", operands("float16", (203, 168), (168, 264)))


TRANSPOSED = [node("a", "transpose", x="x1"), node("b", "transpose", x="x2"), node("y", "matmul", x1="a", x2="b")]


def check_transposed(runner, inputs):
    assert len(runner.plan(wire_graph(inputs, TRANSPOSED, ["y"])).launches) == 1
    plain = runner.run("matmul", {name: x.T.copy() for name, x in inputs.items()})
    reference.assert_same_bits(runner.run_graph(inputs, TRANSPOSED, ["y"])["y"], plain)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 203, 52), pytest.param(36, 200, 52, marks=slow)])
@pytest.mark.parametrize("style", ["tuned", "twin"])
def test_fused_transposes_keep_the_bits(style, rows, depth, columns):
    check_transposed(Runner(style, compute_units=1), operands("float32", (depth, rows), (columns, depth)))


@slow
def test_tensor_cores_read_transposed_operands_where_they_lie(on_cores):
    check_transposed(on_cores, operands("float16", (48, 72), (40, 48)))


LAYER = [node("p", "matmul", x1="x1", x2="x2"), node("s", "add", x1="p", x2="bias"), node("y", "relu", x="s")]


def test_a_layer_is_one_launch(kernels):
    inputs = operands("float32", (3, 37, 53), (53, 41)) | {"bias": sample("float32", 41)}
    assert kernels.check_fused(inputs, LAYER, ["y"]) == 1


@slow
def test_nodes_fuse_onto_a_split_sum(on_cores):
    inputs = operands("float16", (24, 2000), (2000, 32)) | {"bias": sample("float16", 32)}
    assert on_cores.with_target(compute_units=64).check_fused(inputs, LAYER, ["p", "y"]) == 2


def test_infinities_stay_in_their_own_rows_and_columns(kernels):
    inputs = operands("float32", (3, 1, 37, 53), (2, 53, 41))
    inputs["x1"][..., -1, -1] = np.inf
    inputs["x2"][..., -1, -1] = np.nan
    y = kernels.run("matmul", inputs)
    assert np.isfinite(y[..., :-1, :-1]).all()
    assert np.isinf(y[..., -1, :-1]).all()
    assert np.isnan(y[..., -1]).all()


def test_half_floats_are_summed_in_float32(kernels):
    ones = np.ones((50, 4000), np.float16)
    assert (kernels.run("matmul", {"x1": ones, "x2": ones[0]}) == 4000).all()


@pytest.mark.parametrize("gpu_style", [False, True])
def test_small_shapes_share_a_kernel(gpu_style):
    runner, sizes = Runner("generic", gpu=gpu_style), np.random.default_rng(0).integers(1, 150, (100, 3)).tolist()
    graphs = [
        operator_graph("matmul", {"x1": Input("float32", (m, k)), "x2": Input("float32", (k, n))}) for m, k, n in sizes
    ]
    assert len({launch.source for graph in graphs for launch in runner.plan(graph).launches}) == 1


@pytest.mark.parametrize(
    ("x1", "x2", "message"),
    [
        ((2, 3), (4, 5), r"next to last axis of x2 \[4, 5\], but they are 3 and 4"),
        ((3,), (4,), "only axis of x2"),
        ((2, 2, 3), (5, 3, 4), "do not broadcast"),
        ((), (3,), "x1 must have at least one axis"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(gpu, x1, x2, message):
    with pytest.raises(farop.Invalid, match=message):
        gpu.run("matmul", operands("float32", x1, x2))


def test_an_enormous_product_is_refused_at_planning():
    square = [node("wide", "broadcast_to", {"shape": [2**16, 2**16]}, x="x"), node("y", "matmul", x1="wide", x2="wide")]
    verdict = planner.validate(wire_graph({"x": np.ones(1, np.int8)}, square, ["y"]), Runner("twin").target)
    assert "max_work" in [fault.limit for fault in verdict.faults]


def test_through_the_server(gpu):
    inputs = operands("float32", (7, 33), (33, 5))
    reference.check("matmul", gpu.run("matmul", inputs), inputs)
