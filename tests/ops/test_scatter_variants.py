"""Each of scatter's kernels, forced on small inputs."""

import numpy as np
import pytest

import farop
from farop_service.codegen import sort
from farop_service.codegen.scatter import cpu, direct, job
from farop_service.plan import Spec
from farop_service.planner.graph import Input
from tests import reference
from tests.ops.harness import Runner, device, node, operator_graph, sample, wire_graph

slow, oclgrind = pytest.mark.slow, pytest.mark.oclgrind

SMALL_RADIX = {"MAX_RANKED": 0, "TILE": 128, "MAX_DIGIT_BITS": 3, "MAX_UNBUNDLED_COUNTS": 256, "BUNDLE": 2}


@pytest.fixture
def variant(request, monkeypatch):
    """`cpu`, `direct`, `ranked`, `radix`, or `wide` for a radix sort with 64-bit keys; generic unless `tuned` follows.

    Small groups and tiles make a few hundred updates cross every kind of boundary. A GPU keeps its PTX.
    """
    name, _, tuned = request.param.partition("-")
    tuned_from = 0 if tuned else 2**62
    if name == "cpu":
        monkeypatch.setattr(cpu, "MIN_STRETCH", 1)
        return Runner("tuned", gpu=False, compute_units=3, tuned_from=tuned_from)
    if name != "direct":
        monkeypatch.setattr(direct, "MAX_COUNT", 0)
    if name in ("radix", "wide"):
        for constant, value in SMALL_RADIX.items():
            monkeypatch.setattr(sort, constant, value)
    if name == "wide":
        monkeypatch.setattr(job, "MAX_NARROW_KEY", 0)
    return Runner(
        "twin", max_group_size=64, local_bytes=32 << 10, compute_units=3, ptx=device().target.ptx, tuned_from=tuned_from
    )


def variants(*quick, slowly=()):
    return pytest.mark.parametrize("variant", [*quick, *(pytest.param(v, marks=slow) for v in slowly)], indirect=True)


def spreads(count, slots):
    rng = np.random.default_rng(count)
    uniform = rng.integers(0, slots, count)
    skewed = rng.permutation(slots)[np.minimum(rng.zipf(1.3, count), slots) - 1]
    nearly_sorted = np.roll(np.sort(uniform), 256)
    return [
        indices[:, None] for indices in (uniform, skewed, np.sort(uniform), nearly_sorted, np.full(count, slots // 2))
    ]


def operands(dtype, indices, slots, row):
    return {"data": sample(dtype, slots, row), "indices": indices, "updates": sample(dtype, len(indices), row, seed=1)}


def plan_in_place(runner, inputs, **params):
    resident = Input(inputs["data"].dtype.name, inputs["data"].shape, resident=True)
    return runner.plan(operator_graph("scatter", inputs | {"data": resident}, in_place=True, **params))


def run_in_place(runner, inputs, **params):
    return device().run(plan_in_place(runner, inputs, **params), inputs).outputs["y"]


@pytest.mark.parametrize(
    ("variant", "dtype", "function", "row"),
    [
        pytest.param("cpu-tuned", "float32", "add", 1, marks=oclgrind),
        pytest.param("cpu", "float16", "sub", 5, marks=oclgrind),
        pytest.param("direct", "float32", "add", 3, marks=oclgrind),
        pytest.param("radix", "float32", "add", 3, marks=oclgrind),
        ("direct", "float32", "update", 40),
        ("direct", "float32", "min", 1),
        ("radix", "float32", "max", 70),
        pytest.param("ranked-tuned", "float16", "update", 1, marks=[slow, oclgrind]),
        pytest.param("cpu-tuned", "int16", "mul", 300, marks=slow),
        pytest.param("direct-tuned", "bool", "add", 47, marks=slow),
        pytest.param("ranked-tuned", "bfloat16", "add", 328, marks=slow),
        pytest.param("ranked-tuned", "int8", "sub", 75, marks=slow),
        pytest.param("wide", "float64", "mul", 1, marks=slow),
    ],
    indirect=["variant"],
)
def test_any_spread_of_indices(variant, dtype, function, row):
    for indices in spreads(333, 150):
        inputs = operands(dtype, indices, 150, row)
        reference.check("scatter", y := variant.run("scatter", inputs, function=function), inputs, function=function)
        reference.assert_same_bits(run_in_place(variant, inputs, function=function), y)


@variants("cpu", "direct", "radix", slowly=["cpu-tuned", "ranked"])
def test_no_update_is_lost_or_repeated_at_any_boundary(variant):
    for count, slots in [(1, 1), (31, 5), (128, 129), (129, 2), (1024, 512), (1025, 513), (1400, 3)]:
        for indices in spreads(count, slots):
            inputs = operands("float32", indices - slots * (np.arange(count)[:, None] % 2), slots, 12)
            whole = inputs | {name: np.round(inputs[name]) for name in ("data", "updates")}
            want = reference.run("scatter", whole, function="add")
            reference.assert_equal(variant.run("scatter", whole, function="add"), want)
            y = variant.run("scatter", inputs, function="add")
            reference.assert_same_bits(run_in_place(variant, inputs, function="add"), y)


@oclgrind
@variants("cpu", "direct", "radix")
def test_a_bad_index_leaves_the_table_whole(variant):
    inputs = operands("float32", spreads(333, 150)[0], 150, 12)
    inputs["indices"][300] = 150
    table = device().put(inputs["data"])
    with pytest.raises(farop.Invalid, match=r"indices\[300, 0\] is 150"):
        device().run(plan_in_place(variant, inputs, function="add"), inputs | {"data": table})
    reference.assert_same_bits(device().get(table, Spec("float32", (150, 12))), inputs["data"])


@oclgrind
@variants("cpu", slowly=["direct-tuned", "ranked-tuned"])
def test_a_few_updates_leave_the_rest_of_a_large_table_bit_for_bit(variant, monkeypatch):
    monkeypatch.setattr(direct, "MAX_COMPARISONS", 1 << 16)
    nans = np.arange(0x7C01, 0x7C01 + 1011, dtype=np.uint16).reshape(337, 3)
    nans[4] = 0
    inputs = {"data": nans.view(np.float16), "indices": np.array([[4], [4]]), "updates": np.ones((2, 3), np.float16)}
    y = variant.run("scatter", inputs, function="add")
    assert y[4].tolist() == [2, 2, 2]
    assert np.array_equal(np.delete(y.view(np.uint16), 4, axis=0), np.delete(nans, 4, axis=0))


@variants("cpu-tuned", "direct", "radix")
def test_sums_give_one_nan(variant):
    updates = np.uint32([0xFFC00001, 0x7FC00002, 0x7F800000, 0xFF800000] * 3).view(np.float32)
    row = 1 if not variant.target.gpu else 3
    inputs = operands("float32", np.array([[0], [0], [1], [1]]), 2, row)
    y = variant.run("scatter", inputs | {"updates": updates[: 4 * row].reshape(row, 4).T}, function="add")
    assert set(y.view(np.uint32).flat) == {0x7FC00000}


@variants("cpu", slowly=["direct", "ranked"])
@pytest.mark.parametrize(("shape", "bad"), [((5, 0), 5), pytest.param((0, 3), 0, marks=slow)])
def test_indices_are_checked_though_there_is_nothing_to_write(variant, shape, bad):
    with pytest.raises(farop.Invalid, match=f"is {bad}, out of range"):
        variant.run("scatter", operands("float32", np.array([[0], [bad]]), *shape))


def message_passing(function):
    rng = np.random.default_rng(0)
    inputs = {
        "features": sample("float32", 40, 12),
        "sources": rng.integers(0, 40, 333),
        "pairs": rng.integers(-1, 8, (2, 333)),
        "weights": sample("float32", 333, 1),
    }
    params = {"function": function, "out_of_bounds": "skip"}
    nodes = [
        node("neighbours", "gather", {"axis": 0}, x="features", indices="sources"),
        node("messages", "multiply", x1="neighbours", x2="weights"),
        node("targets", "transpose", x="pairs"),
        node("grid", "reshape", {"shape": [5, 8, 12]}, x="features"),
        node("start", "negative", x="grid"),
        node("sums", "scatter", params, data="start", indices="targets", updates="messages"),
        node("y", "relu", x="sums"),
    ]
    return inputs, nodes


@variants("cpu-tuned", "radix-tuned", slowly=["direct"])
@pytest.mark.parametrize("function", ["add", pytest.param("update", marks=slow)])
def test_producers_and_the_epilogue_fuse(variant, function):
    inputs, nodes = message_passing(function)
    launches = variant.plan(wire_graph(inputs, nodes, ["y"])).launches
    assert {len(launch.nodes) for launch in launches} == {len(nodes)}
    want = reference.evaluate(inputs, nodes, ["y"])["y"]
    reference.assert_close(variant.run_graph(inputs, nodes, ["y"])["y"], want, atol=1e-4)

    # The gather's check holds even for a message that is skipped.
    inputs["pairs"][0, 7], inputs["sources"][7] = -1, 40
    with pytest.raises(farop.Invalid, match=r"gather.*indices\[7\] is 40"):
        variant.run_graph(inputs, nodes, ["y"])


@slow
@variants("cpu-tuned", "direct-tuned", "radix-tuned")
def test_fusing_changes_no_bit(variant):
    variant.check_fused(*message_passing("add"), ["y"])


@slow
@pytest.mark.parametrize(("count", "slots", "row"), [(5000, 3000, 1), (150_000, 2**18 + 1, 1)])
def test_at_the_sizes_that_choose_the_sorts(count, slots, row):
    runner = Runner("twin", ptx=device().target.ptx, max_group_size=device().target.max_group_size)
    for indices in spreads(count, slots):
        runner.check("scatter", operands("int32", indices, slots, row), function="add")


@pytest.mark.parametrize("style", ["tuned", "twin"])
@pytest.mark.parametrize(("dtype", "count"), [("float32", 100), ("float16", 100), ("float16", 100_000)])
def test_in_place_costs_what_the_updates_cost(style, dtype, count):
    def cost(slots):
        specs = {"data": Input(dtype, (slots, 8), True), "indices": Input("int64", (count, 1))}
        graph = operator_graph("scatter", specs | {"updates": Input(dtype, (count, 8))}, function="add", in_place=True)
        plan = Runner(style, max_buffer_bytes=2**62).plan(graph)
        scratch = plan.peak_bytes - plan.buffers[plan.inputs["data"]]
        return np.array([scratch, sum(launch.global_size[0] for launch in plan.launches)])

    assert (cost(2**30) <= 2 * cost(2**20)).all()


def test_small_scatters_share_one_launch_of_few_kernels():
    rng, runner, sources = np.random.default_rng(0), Runner("twin", tuned_from=1 << 15), set()
    for function in job.FUNCTIONS * 20:
        shape = tuple(rng.integers(1, 7, rng.integers(1, 5)).tolist())
        inputs = {"indices": Input("int32", (50, depth := int(rng.integers(1, len(shape) + 1))))}
        inputs |= {"data": Input("float32", shape), "updates": Input("float32", (50, *shape[depth:]))}
        (launch,) = runner.plan(operator_graph("scatter", inputs, function=function)).launches
        sources.add(launch.source)
    assert len(sources) == 2
