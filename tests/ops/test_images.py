import numpy as np
import pytest

from tests.ops.harness import Runner, chain, sample

TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
TARGETS = [{"scale": 2}, {"scale": [0.6, 1.5]}, {"scale": 0.5}, {"size": [1, 23]}, {"size": [13, 3]}, {"size": [7, 10]}]


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_resize_in_every_mode(transformation):
    inputs = {"x": sample("float32", 2, 3, 7, 10)}
    for target in TARGETS:
        for mode in [{"mode": "linear"}, *({"nearest_mode": rounding} for rounding in ROUNDINGS)]:
            Runner("generic").check("resize", inputs, coordinate_transformation_mode=transformation, **target, **mode)


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("dtype", "shape", "params"),
    [
        ("float32", (1, 2, 6, 16), {"scale": 8, "mode": "linear"}),
        ("float16", (2, 9, 11, 8), {"size": [20, 7], "mode": "linear", "layout": "nhwc"}),
        ("uint8", (1, 3, 20, 24), {"scale": 2}),
    ],
)
def test_resize(kernels, dtype, shape, params):
    kernels.check("resize", {"x": sample(dtype, *shape)}, **params)


def test_a_scale_is_the_fraction_that_it_stands_for():
    assert Runner("generic").run("resize", {"x": sample("float32", 1, 1, 9, 5)}, scale=[1 / 3, 0.6]).shape[2:] == (3, 3)


def test_an_infinite_neighbour_of_weight_zero_does_not_count():
    x = np.array([[[[1, np.inf]]]], np.float32)
    assert Runner("generic").run("resize", {"x": x}, scale=1, mode="linear").tolist() == x.tolist()


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("op", "dtype", "shape", "params"),
    [
        ("max_pool2d", "float32", (2, 5, 24, 32), {"kernel_shape": 3, "strides": 2, "pads": 1}),
        ("max_pool2d", "int8", (2, 13, 11, 16), {"kernel_shape": [2, 3], "pads": [1, 0, 0, 2], "layout": "nhwc"}),
        ("max_pool2d", "float16", (1, 3, 37, 21), {"kernel_shape": 2, "strides": 3, "dilations": 2, "ceil_mode": True}),
        ("avg_pool2d", "float16", (2, 3, 35, 37), {"kernel_shape": 3, "pads": 1}),
        ("avg_pool2d", "float32", (1, 20, 21, 3), {"kernel_shape": 9, "strides": 4, "pads": 2, "layout": "nhwc"}),
        ("avg_pool2d", "float32", (2, 7, 9, 20), {"kernel_shape": [7, 9], "layout": "nhwc"}),
        ("max_pool2d", "uint8", (2, 5, 14, 14), {"kernel_shape": 14}),
        ("avg_pool2d", "float64", (1, 2, 4, 70), {"kernel_shape": [2, 40], "strides": [1, 9]}),
    ],
)
def test_pooling(kernels, op, dtype, shape, params):
    # One compute unit makes these small images worth the largest tiles.
    kernels.with_target(compute_units=1).check(op, {"x": sample(dtype, *shape)}, **params)


@pytest.mark.parametrize("count_include_pad", [False, True])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_what_an_average_counts(count_include_pad, ceil_mode):
    params = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 1, 0, 1], "dilations": [1, 2]}
    inputs = {"x": sample("float32", 1, 2, 9, 8)}
    Runner("generic").check("avg_pool2d", inputs, count_include_pad=count_include_pad, ceil_mode=ceil_mode, **params)


def test_max_pooling_propagates_nan():
    x = np.array([[[[1, np.nan, 3, -np.inf, -np.inf]]]], np.float32)
    Runner("generic").check("max_pool2d", {"x": x}, kernel_shape=[1, 2], pads=[0, 1])


def test_nodes_fuse_on_both_sides_of_a_pool(kernels):
    nodes = chain(("cast", {"to": "float32"}), "relu", ("avg_pool2d", {"kernel_shape": 2, "strides": 2}), "sigmoid")
    assert kernels.check_fused({"x": sample("int8", 2, 3, 16, 24)}, nodes, ["y"]) == 1
