"""The recipes of the operators that take images."""

import math

import numpy as np

from tests import reference
from tests.reference import INTEGERS


def _divisor(d, size):
    return d.random.choice([n for n in (1, 2, 2, 2, 3, 3, 4, 5) if size % n == 0])


def _image(d, x):
    """A layout, and the batch, channels, height and width that x has in it."""
    layout, shape = d.random.choice(["nchw", "nhwc"]), d.values[x].shape
    return {"layout": layout}, *(shape if layout == "nchw" else (shape[0], shape[3], *shape[1:3]))


def _batch_to_space(d, x):
    params, batch, _, *sides = _image(d, x)
    block = [_divisor(d, batch)]
    block.append(_divisor(d, batch // block[0]))
    params["crops"] = [
        [d.random.randint(0, min(2, side * factor // 3)) for _ in range(2)]
        for side, factor in zip(sides, block, strict=True)
    ]
    if d.chance(0.3):
        return {"x": x, "block_shape": d.given(np.array(block, d.random.choice(INTEGERS)))}, params
    return {"x": x}, params | {"block": block}


def _space_to_batch(d, x):
    params, _, _, *sides = _image(d, x)
    block, before = ([d.random.randint(low, 3) for _ in sides] for low in (1, 0))
    paddings = [[first, -(side + first) % factor] for side, factor, first in zip(sides, block, before, strict=True)]
    return {"x": x}, params | {"block": block, "paddings": paddings}


def _depth_to_space(d, x):
    params, _, channels, _, _ = _image(d, x)
    side = max(n for n in (1, 2, 3) if channels % n**2 == 0)
    return {"x": x}, params | {"blocksize": side, "mode": d.random.choice(["dcr", "crd"])}


def _space_to_depth(d, x):
    params, _, _, height, width = _image(d, x)
    return {"x": x}, params | {"blocksize": _divisor(d, math.gcd(height, width))}


def _resize(d, x):
    params, _, _, *sides = _image(d, x)
    if d.chance(0.5):
        params["size"] = [d.random.randint(1, 2 * side + 1) for side in sides]
    else:
        params["scale"] = [
            d.random.choice([n for n in (0.5, 0.6, 1, 1.5, 2, 2.3, 3) if n * side >= 1]) for side in sides
        ]
    transformations = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    params["coordinate_transformation_mode"] = d.random.choice(transformations)
    if reference.is_float(d.values[x].dtype) and d.chance(0.7):
        return {"x": x}, params | {"mode": "linear"}
    return {"x": x}, params | {"nearest_mode": d.random.choice(sorted(reference.images.NEAREST))}


def _window(d, sides):
    """For height and for width: a size, stride, margins and dilation, such that each window meets the image."""
    axes = []
    for side in sides:
        dilation = d.random.choice([1, 1, 1, 2, 3]) if side >= 3 else 1
        size = d.random.choice([n for n in (1, 2, 3, 3, 3, 5, 7) if (n - 1) * dilation < side])
        axes.append((size, d.random.choice([1, 1, 2, 3]), [d.random.randint(0, size // 2) for _ in range(2)], dilation))
    return map(list, zip(*axes, strict=True))


def _max_pool2d(d, x):
    params, _, _, *sides = _image(d, x)
    params |= zip(("kernel_shape", "strides", "pads", "dilations"), _window(d, sides), strict=True)
    return {"x": x}, params | {"ceil_mode": d.chance(0.3)}


def _avg_pool2d(d, x):
    inputs, params = _max_pool2d(d, x)
    return inputs, params | {"count_include_pad": d.chance(0.5)}


def _conv2d(d, x):
    params, _, channels, *sides = _image(d, x)
    window, params["stride"], params["padding"], params["dilation"] = _window(d, sides)
    params["groups"] = groups = d.random.choice([1, 1, channels, _divisor(d, channels)])
    filters, dtype = groups * d.length(min(2 * channels + 8, 70) // groups), d.values[x].dtype
    bias = {"bias": d.tensor(dtype, (filters,))} if d.chance(0.5) else {}
    return {"x": x, "weight": d.fresh(dtype, (filters, channels // groups, *window), "finite")} | bias, params


RECIPES = {
    "batch_to_space": _batch_to_space,
    "space_to_batch": _space_to_batch,
    "depth_to_space": _depth_to_space,
    "space_to_depth": _space_to_depth,
    "resize": _resize,
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "conv2d": _conv2d,
}
