import numpy as np
import pytest

import farop
from farop_service.codegen.product import cores
from tests import reference
from tests.ops.harness import Runner, device, node, sample

slow, oclgrind = pytest.mark.slow, pytest.mark.oclgrind

UNEVEN = {"stride": [2, 1], "padding": [[0, 3], [2, 1]], "dilation": [1, 2]}


def operands(dtype, x, weight, bias=True):
    inputs = {"x": sample(dtype, *x), "weight": sample(dtype, *weight, seed=1)}
    return inputs | ({"bias": sample(dtype, weight[0])} if bias else {})


@pytest.mark.parametrize(
    ("dtype", "x", "weight", "params"),
    [
        ("float32", (2, 3, 17, 19), (21, 3, 3, 3), {"padding": 1}),
        ("float16", (2, 11, 13, 16), (24, 8, 3, 2), {"groups": 2, "layout": "nhwc", **UNEVEN}),
        ("float32", (2, 4, 9, 12), (8, 1, 3, 3), {"groups": 4, "padding": 1}),
        pytest.param("float64", (3, 6, 11, 13), (9, 2, 2, 3), {"groups": 3, **UNEVEN}, marks=slow),
        pytest.param("float32", (2, 40, 6, 6), (20, 40, 1, 1), {}, marks=slow),
        pytest.param(
            "float32", (1, 20, 20, 3), (7, 3, 7, 7), {"stride": 2, "padding": 3, "layout": "nhwc"}, marks=slow
        ),
        pytest.param("float32", (1, 300, 5, 5), (40, 300, 3, 3), {}, marks=slow),
        pytest.param("float32", (2, 1, 9, 9), (1, 1, 3, 3), {"padding": 4}, marks=slow),
        pytest.param("float32", (2, 0, 4, 4), (3, 0, 3, 3), {}, marks=slow),
        pytest.param("float32", (2, 3, 0, 4), (6, 3, 1, 3), {"padding": 1}, marks=slow),
        pytest.param(
            "bfloat16", (2, 9, 10, 8), (8, 1, 7, 7), {"groups": 8, "padding": 3, "layout": "nhwc"}, marks=slow
        ),
        pytest.param("float32", (1, 9, 10, 3), (6, 1, 3, 2), {"groups": 3, "layout": "nhwc", **UNEVEN}, marks=slow),
    ],
)
def test_matches_the_reference(kernels, dtype, x, weight, params):
    kernels.check("conv2d", operands(dtype, x, weight), **params)


@oclgrind
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_windows_over_every_edge(layout):
    Runner("twin").check("conv2d", operands("float32", (2, 5, 5, 5), (7, 5, 3, 2), bias=False), layout=layout, **UNEVEN)


@pytest.mark.parametrize(
    ("x", "weight", "params"),
    [
        pytest.param((1, 3, 6, 7), (9, 3, 3, 2), UNEVEN, marks=oclgrind),
        pytest.param((2, 11, 13, 16), (24, 8, 3, 2), {"groups": 2, "layout": "nhwc", **UNEVEN}, marks=slow),
        pytest.param((2, 12, 8, 9), (8, 12, 1, 1), {}, marks=slow),
        pytest.param((2, 12, 9, 9), (8, 12, 1, 1), {}, marks=slow),
    ],
)
def test_tensor_cores(monkeypatch, x, weight, params):
    monkeypatch.setattr(cores, "FIRST_PTX", 0)
    Runner("twin", ptx=device().target.ptx).check("conv2d", operands("float16", x, weight), **params)


@pytest.mark.parametrize("style", ["generic", pytest.param("tuned", marks=slow), pytest.param("twin", marks=slow)])
def test_fused_nodes_keep_the_bits(style):
    nodes = [
        node("planes", "transpose", {"axes": [0, 3, 1, 2]}, x="x"),
        node("filtered", "conv2d", {"padding": 1}, x="planes", weight="weight", bias="bias"),
        node("y", "relu", x="filtered"),
    ]
    inputs = operands("float32", (2, 17, 19, 3), (21, 3, 3, 3))
    assert Runner(style, compute_units=1).check_fused(inputs, nodes, ["y"]) == 1


def test_the_bias_is_added_before_rounding():
    inputs = {"x": np.full((1, 2, 1, 1), 300, np.float16), "weight": np.full((1, 2, 1, 1), 120, np.float16)}
    assert Runner("generic").run("conv2d", inputs | {"bias": np.float16([-64000])}).item() == 8000


@pytest.mark.parametrize(
    ("x", "weight", "params", "message"),
    [
        ((3, 8, 8), (4, 3, 3, 3), {}, "x must have rank 4"),
        ((1, 3, 8, 8), (4, 3, 3), {}, r"weight must be \[filters"),
        ((1, 8, 8, 3), (4, 3, 3, 3), {}, r"needs 3 channels, but x \(nchw\) has 8"),
        ((1, 4, 8, 8), (5, 2, 3, 3), {"groups": 2}, "groups 2 must divide the 5 filters"),
        ((1, 3, 8, 8), (4, 3, 3, 3), {"dilation": 4}, "spans 9 pixels"),
        ((1, 3, 8, 8), (4, 3, 3, 3), {"stride": 0}, "stride is 0"),
    ],
)
def test_faults_name_their_cause(gpu, x, weight, params, message):
    with pytest.raises(farop.Invalid, match=message):
        gpu.run("conv2d", operands("float32", x, weight), **params)


def test_the_bias_has_one_element_for_each_filter(gpu):
    with pytest.raises(farop.Invalid, match=r"bias must have shape \[4\]"):
        gpu.run("conv2d", operands("float32", (1, 3, 8, 8), (4, 3, 3, 3)) | {"bias": np.zeros(3, np.float32)})


def test_through_the_server_with_the_names_that_onnx_uses(gpu):
    inputs = operands("float32", (2, 4, 7, 8), (6, 2, 3, 3))
    y = gpu.run("conv2d", inputs, strides=2, pads=[1, 0, 2, 1], dilations=[1, 2], group=2)
    reference.check("conv2d", y, inputs, stride=2, padding=[[1, 2], [0, 1]], dilation=[1, 2], groups=2)
