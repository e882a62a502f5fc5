import itertools

import numpy as np
import pytest

from farop.protocol import dtypes
from tests import reference
from tests.ops.harness import Runner, node, sample

UNARY = ["negative", "abs", "relu", "floor", "ceil", "round", "logical_not"]
ELEMENTARY = ["exp", "log", "sqrt", "tanh", "erf", "sigmoid", "gelu"]
BINARY = ["add", "subtract", "multiply", "power", "maximum", "minimum", "less", "less_equal", "greater"]
BINARY += ["greater_equal", "equal", "not_equal", "logical_and", "logical_or", "logical_xor"]

EDGES = [0, 0.5, 1, 1.5, 2, 2.5, 3, 127, 128, 255.9, 256, 2049, 65504, 65519, 65520, 1e-8, 1e-40, 1e39, np.inf, np.nan]
EDGES += [1 + 2**-11 + 2**-30, 1 + 2**-8 + 2**-30, 2**31 - 1, 2**31, 2**32, 2**63, 2**64]


def edge_values(dtype):
    if dtype in dtypes.FLOATS:
        with np.errstate(over="ignore"):
            return np.array([sign * edge for edge in EDGES for sign in (1, -1)], float).astype(dtypes.NUMPY[dtype])
    # The last two lie just above a tie of bfloat16, by less than float32 can see.
    near = [2**bits + step for bits in (0, 1, 7, 8, 15, 16, 31, 32, 63) for step in (-1, 0)]
    near += [2**30 + 2**22 + 1, 2**62 + 2**54 + 1]
    return np.array([sign * n % 2**64 for n in near for sign in (1, -1)], np.uint64).astype(dtype)


def check_together(runner, inputs, nodes):
    """One kernel with an output for each node is much quicker to compile than one kernel each."""
    outputs = runner.run_graph(inputs, nodes, [n["name"] for n in nodes])
    for n in nodes:
        operands = {name: inputs.get(source, source) for name, source in n["inputs"].items()}
        reference.check(n["op"], outputs[n["name"]], operands, **n["params"])


@pytest.mark.parametrize("dtype", dtypes.NUMBERS)
def test_arithmetic_on_all_pairs_of_edge_values(dtype):
    values = np.concatenate([edge_values(dtype), sample(dtype, 30)])
    a, b = (np.array(side, values.dtype) for side in zip(*itertools.product(values, values), strict=True))
    binary = [*BINARY, "divide"] if dtype in dtypes.FLOATS else BINARY
    nodes = [node(op, op, x="a") for op in UNARY] + [node(op, op, x1="a", x2="b") for op in binary]
    nodes += [node("clip", "clip", x="a", min="b", max=100), node("where", "where", condition="b", x="a", y=7)]
    nodes += [node(f"power{n}", "power", x1="a", x2=n) for n in (2, 3)]
    check_together(Runner("generic"), {"a": a, "b": b}, nodes)


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
@pytest.mark.parametrize("style", ["tuned", "twin"])
def test_elementary_functions_across_the_number_line(style, dtype):
    if dtypes.ITEMSIZE[dtype] == 2:
        x = np.arange(1 << 16, dtype=np.uint16).view(dtypes.NUMPY[dtype])
    else:
        spread = np.arange(0, 1 << 32, 21001, dtype=np.uint64).astype(np.uint32).view(np.float32)
        with np.errstate(invalid="ignore"):
            x = np.concatenate([spread, np.linspace(-110, 90, 50_001), sample(dtype, 100_000)]).astype(dtype)
    nodes = [node(op, op, x="x") for op in ELEMENTARY] + [node("fast", "gelu", {"approximate": "tanh"}, x="x")]
    check_together(Runner(style), {"x": np.concatenate([x, edge_values(dtype)])}, nodes)


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_cast_to_every_dtype(dtype):
    choices = itertools.product(dtypes.ALL, ["wrap", "saturate"])
    nodes = [node(f"{to} {policy}", "cast", {"to": to, "policy": policy}, x="x") for to, policy in choices]
    check_together(Runner("generic"), {"x": np.concatenate([edge_values(dtype), sample(dtype, 500)])}, nodes)


@pytest.mark.parametrize(
    ("dtype", "left", "right"),
    [
        ("float32", (70, 64), (64,)),
        ("float16", (3, 21, 9, 11), (21, 1, 1)),
        ("uint8", (41, 40, 3), (3,)),
        ("int64", (37, 1), (1, 53)),
    ],
)
def test_broadcasting(kernels, dtype, left, right):
    kernels.check("subtract", {"x1": sample(dtype, *left), "x2": sample(dtype, *right)})


@pytest.mark.parametrize("to", ["uint8", "float64"])
def test_lengths_around_a_vector_and_a_group(kernels, to):
    for length in (1, 7, 8, 9, 1023, 1024, 1025, 2047, 2048, 2049, 40_001):
        kernels.check("cast", {"x": sample("float16", length)}, to=to)


def test_any_nonzero_byte_is_true():
    x = np.array([0, 1, 2, 255], np.uint8).view(bool)
    assert Runner("generic").run("cast", {"x": x}, to="int32").tolist() == [0, 1, 1, 1]


def test_bool_arithmetic_is_numpys():
    a, b = np.array([[0, 0, 1, 2], [0, 1, 0, 1]], np.uint8).view(bool)
    nodes = [node("or", "add", x1="a", x2="b"), node("and", "multiply", x1="a", x2="b")]
    outputs = Runner("generic").run_graph({"a": a, "b": b}, nodes, ["or", "and"])
    assert outputs["or"].view(np.uint8).tolist() == [0, 1, 1, 1]
    assert outputs["and"].view(np.uint8).tolist() == [0, 0, 0, 1]


def test_a_node_takes_infinity_as_strict_json_spells_it():
    inputs = {"mask": np.array([True, False]), "inf": np.float32([1, 2])}
    nodes = [node("y", "where", condition="mask", x="inf", y="-Infinity")]
    assert Runner("generic").run_graph(inputs, nodes, ["y"])["y"].tolist() == [1, -np.inf]


def test_a_multiply_is_not_contracted_into_an_add(kernels):
    inputs = {name: sample("float32", 5000, seed=seed) for seed, name in enumerate("abc")}
    nodes = [node("p", "multiply", x1="a", x2="b"), node("y", "add", x1="p", x2="c")]
    reference.assert_same_bits(kernels.run_graph(inputs, nodes, ["y"])["y"], inputs["a"] * inputs["b"] + inputs["c"])
