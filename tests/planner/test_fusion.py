"""What shares a kernel. Planning alone, so nothing here is compiled."""

import random
import sys

import pytest

from farop_service import planner
from farop_service.plan import Target
from farop_service.planner.graph import Input
from tests.ops.harness import chain, node, wire_graph

GPU = Target(gpu=True, ptx=90, compute_units=132, max_group_size=1024, local_bytes=48 << 10, max_parameter_bytes=4352)
CPU = Target(gpu=False, compute_units=2)


def plan(nodes, outputs=("y",), target=GPU, **shapes):
    inputs = {name: shape if isinstance(shape, Input) else Input("float32", shape) for name, shape in shapes.items()}
    verdict = planner.validate(wire_graph(inputs, nodes, outputs), target)
    assert not verdict.faults, verdict.faults
    return verdict.plan


def kernels(*args, **kwargs):
    return [list(launch.nodes) for launch in plan(*args, **kwargs).launches]


@pytest.mark.parametrize("target", [GPU, CPU])
@pytest.mark.parametrize(
    "steps",
    [
        ["sigmoid"] * 2,
        ["sigmoid"] * 40,
        [("cast", {"to": "float16"}), ("batch_to_space", {"block": [2, 2]}), "sigmoid", ("argmin", {"axis": 1})],
        ["exp", ("sum", {"axis": 3}), "log", ("reshape", {"shape": [-1]}), ("cast", {"to": "int8"})],
    ],
)
def test_one_kernel(target, steps):
    assert len(kernels(chain(*steps), target=target, x=(8, 21, 32, 32))) == 1


def test_shared_values_and_several_outputs_are_one_kernel_and_dead_nodes_are_dropped():
    nodes = [
        node("b", "add", x1="shared", x2="bias"),
        node("dead", "exp", x="a"),
        node("a", "multiply", x1="shared", x2="shared"),
        node("shared", "sigmoid", x="x"),
    ]
    (fused,) = kernels(nodes, ["a", "b", "shared"], x=(50, 7), bias=(7,))
    assert sorted(fused) == ["a", "b", "shared"]


def test_an_input_that_only_dead_nodes_read_is_not_uploaded():
    assert list(plan([node("y", "exp", x="x"), node("dead", "exp", x="unused")], x=(3,), unused=(9,)).inputs) == ["x"]


def test_what_expands_is_computed_again_rather_than_stored():
    nodes = [
        node("large", "resize", {"scale": 8, "mode": "linear"}, x="x"),
        node("label", "argmax", {"axis": 1}, x="large"),
        node("best", "max", {"axis": 1}, x="large"),
        node("sure", "greater", x1="best", x2=0.5),
        node("y", "where", condition="sure", x="label", y=255),
    ]
    assert plan(nodes, x=(8, 21, 64, 128)).peak_bytes < 8 * 21 * 512 * 1024


def test_what_would_be_computed_many_times_is_stored():
    nodes = [node("gate", "sigmoid", x="small"), node("y", "multiply", x1="x", x2="gate")]
    assert kernels(nodes, x=(4096, 1024), small=(1024,)) == [["gate"], ["y"]]


@pytest.mark.parametrize("step", ["sigmoid", "transpose", ("softmax", {"axis": 0})])
def test_a_long_chain_needs_no_recursion_and_two_spare_buffers(step):
    nodes = chain(*[step] * 4000)
    random.Random(0).shuffle(nodes)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(200)
    try:
        long = plan(nodes, x=(32, 32))
    finally:
        sys.setrecursionlimit(limit)
    assert long.peak_bytes == 4 * 32 * 32 * 4
    assert len({launch.source for launch in long.launches}) <= 2


def test_a_chain_of_checked_nodes_shares_one_kernel():
    nodes = [node(f"v{i + 1}", "gather", x=f"v{i}", indices="order") for i in range(50)]
    long = plan(nodes, ["v50"], v0=(9,), order=Input("int32", (9,)))
    assert (len(long.checks), len({launch.source for launch in long.launches})) == (50, 1)


def test_code_does_not_double_with_each_level():
    nodes = []
    for level in range(40):
        nodes.append(node(f"t{level}", "slice", {"starts": [1], "ends": [None]}, x=f"v{level}"))
        nodes.append(node(f"h{level}", "slice", {"starts": [0], "ends": [-1]}, x=f"v{level}"))
        nodes.append(node(f"v{level + 1}", "subtract", x1=f"t{level}", x2=f"h{level}"))
    assert max(len(launch.source) for launch in plan(nodes, ["v40"], v0=(100,)).launches) < 60_000


@pytest.mark.parametrize("target", [GPU, CPU])
def test_no_kernel_has_more_arguments_than_the_device_takes(target):
    nodes = [node(f"s{i + 1}", "add", x1=f"s{i}", x2=f"x{i}") for i in range(600)]
    shapes = {f"x{i}": (3, 1, 3, 1, 3) for i in range(600)}
    for launch in plan(nodes, ["s600"], target, s0=(3,) * 5, **shapes).launches:
        assert 8 * len(launch.buffers) + sum(map(len, launch.scalars)) <= target.max_parameter_bytes


@pytest.mark.parametrize("target", [GPU, CPU])
def test_new_shapes_share_a_handful_of_kernels(target):
    nodes = chain("sigmoid", "sigmoid", ("cast", {"to": "float16"}))
    draw = random.Random(0)
    shapes = [tuple(draw.randint(1, 150) for _ in range(draw.randint(0, 4))) for _ in range(1000)]
    assert len({plan(nodes, target=target, x=shape).launches[0].source for shape in shapes}) <= 3


def test_no_text_or_number_of_the_caller_reaches_the_source():
    nodes = [node("*/ marker", "add", x1="marker input", x2=1234.5)]
    (launch,) = plan(nodes, ["*/ marker"], **{"marker input": (77_777,)}).launches
    assert not any(text in launch.source for text in ("marker", "1234", "77777"))
