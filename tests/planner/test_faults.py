"""What validate says about graphs that cannot run."""

import pytest

from farop_service import planner
from farop_service.ops import OPERATORS
from farop_service.plan import Target
from farop_service.planner.graph import Expectation, Graph, Input, PlanLimits
from tests.ops.harness import chain, node, operator_graph, wire_graph

TARGET = Target(gpu=True, max_buffer_bytes=1 << 34)
X = Input("float32", (12, 3, 4, 4))
BYTES = Input("uint8", (3,))


def faults(graph, target=TARGET, limits=None):
    return planner.validate(graph, target, limits).faults


@pytest.mark.parametrize(
    ("op", "inputs", "params", "path", "words"),
    [
        (
            "batch_to_space",
            {"x": X},
            {"block": [2, 4]},
            "params.block",
            "needs a batch divisible by 8, but x has batch 12",
        ),
        ("sigmoid", {"x": BYTES}, {}, "inputs.x", "float type, but is uint8"),
        ("sigmoid", {"x": Input("qasymm8", (1,))}, {}, "inputs.x.dtype", "unknown dtype 'qasymm8'"),
        ("sigmoid", {"x": Input("float32", (1,) * 13)}, {}, "inputs.x", "rank 13"),
        ("sigmoid", {"x": Input("float32", (0, 2**40, 2**40))}, {}, "inputs.x", "more than 2^56"),
        ("sigmoid", {}, {}, "inputs.x", "missing"),
        ("sigmoid", {"x": 1.0}, {}, "inputs.x", "must be a tensor"),
        ("add", {"x1": X, "x2": Input("float16", ())}, {}, "inputs.x2", "cast one"),
        ("add", {"x1": X, "x2": Input("float32", (3,))}, {}, "inputs.x2", "do not broadcast"),
        ("multiply", {"x1": BYTES, "x2": 0.5}, {}, "inputs.x2", "uint8 cannot hold"),
        ("add", {"x1": 256, "x2": BYTES}, {}, "inputs.x1", "uint8 cannot hold"),
        ("add", {"x1": Input("bool", (3,)), "x2": 1}, {}, "inputs.x2", "cast that first"),
        ("cast", {"x": X}, {}, "params.to", "missing"),
        ("cast", {"x": X}, {"dtype": "int8"}, "params.dtype", "it takes to, policy"),
        ("clip", {"x": X}, {"a_min": 0}, "params.a_min", "did you mean min?"),
        ("cast", {"x": X}, {"to": "float8"}, "params.to", "not a dtype"),
        ("transpose", {"x": X}, {"axis": [0]}, "params.axis", "did you mean axes?"),
        ("gather", {"x": X, "indices": BYTES}, {"axis": float("nan")}, "params.axis", "axis is nan"),
        ("gather", {"x": X, "indices": BYTES}, {"axis": True}, "params.axis", "integer"),
        ("reshape", {"x": X}, {"shape": [0, -1]}, "params.shape", "576 elements"),
        ("max_pool2d", {"x": X}, {"kernel_shape": 5}, "params.kernel_shape", "spans 5 pixels"),
        ("max_pool2d", {"x": X}, {"kernel_shape": 2, "stride": 0}, "params.stride", "stride is 0"),
        ("conv2d", {"x": X, "weight": X}, {"padding": "same"}, "params.padding", "in pixels"),
        ("concatenate", {"x0": X, "x2": X}, {}, "inputs.x2", "x0, x1, ..."),
    ],
)
def test_a_fault_names_its_place_and_cause(op, inputs, params, path, words):
    fault, *_ = faults(operator_graph(op, inputs, **params))
    assert fault.path == path
    assert fault.message.count(words) == 1


def test_every_fault_that_can_be_found_is_reported():
    graph = Graph.of_operator("sigmoid", {"x": BYTES, "z": X}, {"fast": True}, {"q": Expectation("bool")})
    assert {fault.path for fault in faults(graph)} == {"inputs.x", "inputs.z", "params.fast", "expect.q"}
    graph = operator_graph("argmax", {"x": X}, axis=9, fast=True)
    assert [fault.path for fault in faults(graph)] == ["params.fast", "params.axis"]


@pytest.mark.parametrize(
    ("nodes", "code", "named"),
    [
        ([node("y", "exp", x="loop"), node("loop", "exp", x="y")], "cycle", "'loop'"),
        ([node("y", "exp", x="y")], "cycle", "'y'"),
        ([node("y", "exp", x="nowhere")], "unknown_name", "'nowhere'"),
        (
            [node("y", "sigmod", x="x")],
            "unknown_operator",
            "node 'y': there is no operator 'sigmod'; did you mean sigmoid?",
        ),
        ([node("y", "exp", x="x"), node("y", "log", x="x")], "duplicate_name", "'y'"),
        ([node("z", "exp", x="x")], "unknown_name", "output 'y'"),
        ([node("y", "exp", x="x"), node("dead", "transpose", {"axes": [0]}, x="x")], "invalid_param", "node 'dead'"),
    ],
)
def test_a_bad_graph_names_the_node(nodes, code, named):
    (fault,) = faults(wire_graph({"x": X}, nodes, ["y"]))
    assert fault.code == code
    assert named in fault.message


def test_limits():
    def limit(*steps, **limits):
        (fault,) = faults(wire_graph({"x": Input("float32", ())}, chain(*steps), ["y"]), limits=PlanLimits(**limits))
        return fault.limit

    assert limit("exp", "exp", "exp", max_nodes=2) == "max_nodes"
    assert limit(("broadcast_to", {"shape": [2**25, 2**25]}), "sum") == "max_work"
    assert limit(("broadcast_to", {"shape": [2**20, 2**20]})) == "max_buffer_bytes"


def test_float64_needs_a_device_that_has_it():
    (fault,) = faults(operator_graph("cast", {"x": X}, to="float64"), Target(gpu=True, float64=False))
    assert "lacks" in fault.message


def test_spellings():
    graph = operator_graph("cast", {"x": Input("FP32", (2,))}, to="torch.Float16", policy="Saturate")
    assert planner.validate(graph, TARGET).outputs["y"] == ("float16", (2,))


def test_an_unknown_block_leaves_sizes_open():
    verdict = planner.validate(operator_graph("batch_to_space", {"x": X, "block_shape": Input("int32", (2,))}), TARGET)
    assert (verdict.faults, verdict.outputs["y"].shape, verdict.plan) == ((), (None, 3, None, None), None)


JUNK = [
    None,
    True,
    -1,
    0,
    2**70,
    1.5,
    float("inf"),
    "",
    "x",
    [],
    [[]],
    [None],
    [1, [2]],
    [2**62] * 2,
    [-1] * 4,
    {"a": 1},
]


@pytest.mark.parametrize("op", OPERATORS.values(), ids=OPERATORS)
def test_no_parameter_or_operand_makes_planning_raise(op):
    def shape(data):
        return (len(data), *shape(data[0])) if isinstance(data, list) else ()

    inputs = {name: Input(tensor["dtype"], shape(tensor["data"])) for name, tensor in op.example["inputs"].items()}
    params = op.example["params"]
    assert not faults(Graph.of_operator(op.name, inputs, params))
    graphs = [(inputs, params | {name: junk}) for name in op.params.model_fields for junk in JUNK]
    for name, (dtype, extents, *_) in inputs.items():
        odd = [
            (),
            (0,) * len(extents),
            (1,) * 12,
            *((*extents[:i], n, *extents[i + 1 :]) for i in range(len(extents)) for n in (0, 2**40)),
        ]
        graphs += [
            (inputs | {name: given}, params)
            for given in (1, 0.5, Input("bool", extents), *(Input(dtype, s) for s in odd))
        ]
    for given, changed in graphs:
        for target in (TARGET, Target(gpu=False)):
            verdict = planner.validate(Graph.of_operator(op.name, given, changed), target)
            assert bool(verdict.faults) != bool(verdict.plan)
