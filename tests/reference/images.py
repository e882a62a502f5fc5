"""resize, pooling, conv2d and matmul."""

import math
from fractions import Fraction

import numpy as np

from tests.reference.layout import in_either_layout, pair
from tests.reference.numbers import is_float, rounded, widened

HALF = Fraction(1, 2)
NEAREST = {
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def _sources(length, scale, transformation):
    """Where each output falls along an input axis, as exact fractions so that ties are ties."""
    stretched = length * scale
    outputs = range(math.floor(stretched))
    if transformation == "asymmetric":
        return [i / scale for i in outputs]
    if transformation == "align_corners":
        return [Fraction(i * (length - 1), max(len(outputs) - 1, 1)) for i in outputs]
    if transformation == "pytorch_half_pixel" and len(outputs) == 1:
        return [Fraction(0)]
    shift = length * HALF * (1 - len(outputs) / stretched) if outputs and transformation.endswith("symmetric") else 0
    return [shift + (i + HALF) / scale - HALF for i in outputs]


@in_either_layout
def resize(
    x,
    size=None,
    scale=None,
    mode="nearest",
    coordinate_transformation_mode="half_pixel",
    nearest_mode="round_prefer_floor",
):
    if size is None:
        scales = [Fraction(str(factor)) for factor in pair(scale)]
    else:
        scales = [Fraction(new, old) for new, old in zip(pair(size), x.shape[2:], strict=True)]
    y = x if mode == "nearest" else widened(x)
    for axis, factor in zip((2, 3), scales, strict=True):
        length = x.shape[axis]
        sources = [min(max(at, 0), length - 1) for at in _sources(length, factor, coordinate_transformation_mode)]
        if mode == "nearest":
            y = y.take(np.array([NEAREST[nearest_mode](at) for at in sources], int), axis)
            continue
        before, after = (y.take(np.array([end(at) for at in sources], int), axis) for end in (math.floor, math.ceil))
        weight = np.array([float(at % 1) for at in sources]).reshape((-1, 1) if axis == 2 else -1)
        y = np.where(weight == 0, before, before * (1 - weight) + after * weight)
    return y if mode == "nearest" else rounded(y, x.dtype)


def _margins(padding):
    """((top, bottom), (left, right)), from any of the ways to spell it."""
    flat = np.asarray(padding)
    if flat.shape == (4,):
        return flat.reshape(2, 2).T.tolist()
    return np.broadcast_to(flat.reshape(2, -1) if flat.ndim else flat, (2, 2)).tolist()


def _taps(x, window, stride, margins, dilation, fill, ceil_mode=False, beyond=None):
    """For each place in the window, the input that every output reads there: `fill` in the padding, else `beyond`."""
    sizes, overhangs = [], []
    for length, size, step, (before, after), gap in zip(x.shape[2:], window, stride, margins, dilation, strict=True):
        room = length + before + after - (size - 1) * gap - 1
        count = (-(-room // step) if ceil_mode else room // step) + 1
        if ceil_mode and (count - 1) * step >= length + before:
            count -= 1
        sizes.append(count)
        overhangs.append((0, max(0, (count - 1) * step - room)))
    x = np.pad(x, [(0, 0), (0, 0), *margins], constant_values=fill)
    x = np.pad(x, [(0, 0), (0, 0), *overhangs], constant_values=fill if beyond is None else beyond)
    for i, j in np.ndindex(*window):
        yield x[:, :, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]][:, :, : sizes[0], : sizes[1]]


@in_either_layout
def max_pool2d(x, kernel_shape, strides=1, pads=0, dilations=1, ceil_mode=False):
    lowest = -np.inf if is_float(x.dtype) else False if x.dtype == bool else x.dtype.type(np.iinfo(x.dtype).min)
    taps = _taps(widened(x), pair(kernel_shape), pair(strides), _margins(pads), pair(dilations), lowest, ceil_mode)
    return rounded(np.max(list(taps), axis=0), x.dtype)


@in_either_layout
def avg_pool2d(x, kernel_shape, strides=1, pads=0, dilations=1, ceil_mode=False, count_include_pad=False):
    window = (pair(kernel_shape), pair(strides), _margins(pads), pair(dilations))
    total = sum(_taps(widened(x), *window, 0, ceil_mode))
    count = sum(_taps(np.ones((1, 1, *x.shape[2:])), *window, int(count_include_pad), ceil_mode, beyond=0))
    return rounded(total / count, x.dtype)


@in_either_layout
def conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    filters, depth, *window = weight.shape
    weights = widened(weight).reshape(groups, filters // groups, depth, math.prod(window))
    y = 0.0
    for place, tap in enumerate(_taps(widened(x), window, pair(stride), _margins(padding), pair(dilation), 0)):
        batch, _, height, width = tap.shape
        products = weights[..., place] @ tap.reshape(batch, groups, depth, height * width)
        y = y + products.reshape(batch, filters, height, width)
    if bias is not None:
        y = y + widened(bias)[:, None, None]
    return rounded(y, x.dtype)


def matmul(x1, x2):
    return rounded(np.matmul(widened(x1), widened(x2)), x1.dtype)


OPERATORS = {"resize": resize, "max_pool2d": max_pool2d, "avg_pool2d": avg_pool2d, "conv2d": conv2d, "matmul": matmul}
