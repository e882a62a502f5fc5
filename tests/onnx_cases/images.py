"""ONNX's operators on images. One spatial axis is run as two, with a height of 1."""

import math

import numpy as np


def _windowed(x, window, run, strides=None, pads=None, dilations=None, auto_pad="NOTSET"):
    rank = x.ndim - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    margins = np.reshape(pads or [0] * 2 * rank, (2, rank)).T.tolist()
    if auto_pad.startswith("SAME"):
        for axis, (length, size, step, gap) in enumerate(zip(x.shape[2:], window, strides, dilations, strict=True)):
            total = max(0, (math.ceil(length / step) - 1) * step + (size - 1) * gap + 1 - length)
            margins[axis] = sorted([total // 2, total - total // 2], reverse=auto_pad == "SAME_LOWER")
    if rank == 2:
        return run(x, list(window), strides, margins, dilations)
    return run(x[:, :, None], [1, *window], [1, *strides], [[0, 0], *margins], [1, *dilations]).squeeze(2)


def _pool(op):
    def translate(gpu, x, kernel_shape, ceil_mode=0, count_include_pad=0, **window):
        flags = {"ceil_mode": bool(ceil_mode)} | ({"count_include_pad": True} if count_include_pad else {})
        return _windowed(x, kernel_shape, lambda *arguments: getattr(gpu, op)(*arguments, **flags), **window)

    return translate


def conv(gpu, x, weight, bias=None, group=1, kernel_shape=None, **window):
    def run(image, sizes, stride, padding, dilation):
        return gpu.conv2d(image, weight.reshape(*weight.shape[:2], *sizes), bias, stride, padding, dilation, group)

    return _windowed(x, weight.shape[2:], run, **window)


def resize(gpu, x, roi=None, scales=None, sizes=None, axes=None, keep_aspect_ratio_policy="stretch", **modes):
    axes = axes or range(4)
    by_axis = dict(zip(axes, np.asarray(scales if sizes is None else sizes).tolist(), strict=True))
    wanted = [by_axis[2], by_axis[3]]
    if sizes is None:
        return gpu.resize(x, scale=wanted, **modes)
    if keep_aspect_ratio_policy != "stretch":
        choose = min if keep_aspect_ratio_policy == "not_larger" else max
        factor = choose(new / old for new, old in zip(wanted, x.shape[2:], strict=True))
        wanted = [int(factor * old + 0.5) for old in x.shape[2:]]
    return gpu.resize(x, size=wanted, **modes)


def space_to_depth(gpu, x, blocksize, mode="DCR"):
    y = gpu.space_to_depth(x, blocksize=blocksize)
    return y if mode == "DCR" else y.reshape(y.shape[0], blocksize**2, x.shape[1], -1).swapaxes(1, 2).reshape(y.shape)


TRANSLATIONS = {
    "Conv": conv,
    "MaxPool": _pool("max_pool2d"),
    "AveragePool": _pool("avg_pool2d"),
    "GlobalMaxPool": lambda gpu, x: x.max(range(2, x.ndim), keepdims=True),
    "GlobalAveragePool": lambda gpu, x: x.mean(range(2, x.ndim), keepdims=True),
    "Resize": resize,
    "DepthToSpace": lambda gpu, x, **params: gpu.depth_to_space(x, **params),
    "SpaceToDepth": space_to_depth,
}
