"""The operators in torch."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.kernels.cells import Cell
from benchmarks.kernels.peers import views


def _unary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


def _binary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x1, x2: function(x1, x2)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axis, keepdims=False: function(x) if axis is None else function(x, axis, keepdims)


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axis, dtype: function(x, axis).to(getattr(torch, dtype))


def _image(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """NHWC is torch's channels_last, so both permutes are free."""

    def operator(x: Tensor, layout: str = "nchw", **rest: Any) -> Tensor:
        return function(x, **rest) if layout == "nchw" else function(x.permute(0, 3, 1, 2), **rest).permute(0, 2, 3, 1)

    return operator


def pad(x: Tensor, pad_width: list[list[int]], mode: str = "constant") -> Tensor:
    return F.pad(x, [*pad_width[-1], *pad_width[-2]], "replicate" if mode == "edge" else mode)


def scatter(
    indices: Tensor, updates: Tensor, function: str, data: Any = None, shape: Any = None, in_place: bool = False
) -> Tensor:
    table = updates.new_zeros(shape) if data is None else data if in_place else data.clone()
    if function == "max":
        return table.scatter_reduce_(0, indices.expand_as(updates), updates, "amax")
    return (table.index_add_ if function == "add" else table.index_copy_)(0, indices[:, 0], updates)


def resize(x: Tensor, mode: str, size: Any = None, scale: Any = None, **_: str) -> Tensor:
    return F.interpolate(x, size, scale, "bilinear" if mode == "linear" else "nearest")


def avg_pool2d(x: Tensor, kernel_shape: int, strides: int, pads: int) -> Tensor:
    return F.avg_pool2d(x, kernel_shape, strides, pads, count_include_pad=False)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    **views.OPERATORS,
    **{name: _unary(getattr(torch, name)) for name in (*views.SAME_NAME, "sigmoid", "erf", "relu")},
    **{name: _binary(getattr(torch, name)) for name in (*views.SAME_NAME_BINARY, "matmul")},
    **{name: _reduction(getattr(torch, name)) for name in ("sum", "mean", "prod", "any", "all")},
    "maximum": lambda x1, x2: torch.clamp(x1, min=x2),
    "equal": _binary(torch.eq),
    "power": _binary(torch.pow),
    "gelu": _unary(F.gelu),
    "cast": lambda x, to: x.to(getattr(torch, to)),
    "where": lambda condition, x, y: torch.where(condition, x, y),
    "clip": lambda x, min, max: torch.clamp(x, min, max),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "argmax": _position(torch.argmax),
    "argmin": _position(torch.argmin),
    "softmax": lambda x, axis: torch.softmax(x, axis),
    "log_softmax": lambda x, axis: torch.log_softmax(x, axis),
    "layer_norm": lambda x, scale, bias: F.layer_norm(x, x.shape[-1:], scale, bias),
    "reshape": lambda x, shape: x.reshape(shape).clone(),
    "broadcast_to": lambda x, shape: x.expand(shape),
    "concatenate": lambda axis, **parts: torch.cat(list(parts.values()), axis),
    "pad": pad,
    "space_to_batch": lambda x, block, paddings: views.padded_to_batch(pad(x, paddings), block),
    "gather": lambda x, indices, axis: x.index_select(axis, indices),
    "scatter": scatter,
    "resize": _image(resize),
    "max_pool2d": _image(lambda x, kernel_shape, strides, pads: F.max_pool2d(x, kernel_shape, strides, pads)),
    "avg_pool2d": _image(avg_pool2d),
    "conv2d": _image(F.conv2d),
}


def dense_layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, x, weight).relu_()


def segmentation(logits: Tensor) -> Tensor:
    confidence, labels = F.interpolate(logits, scale_factor=8, mode="bilinear").softmax(1).max(1)
    return torch.where(confidence >= 1 / 6, labels.to(torch.uint8), 255)


BY_HAND: dict[str, Callable[..., Tensor]] = {"dense_layer": dense_layer, "segmentation": segmentation}


def run(cell: Cell, inputs: dict[str, Tensor]) -> Tensor:
    return BY_HAND[cell.in_torch](**inputs) if cell.in_torch else cell.run_with(OPERATORS, inputs).contiguous()


def laid_out(cell: Cell, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """A model that runs channels-last keeps its weights so, and does not convert them in each call."""
    if "weight" in inputs and cell.nodes[0]["params"].get("layout") == "nhwc":
        return inputs | {"weight": inputs["weight"].contiguous(memory_format=torch.channels_last)}
    return inputs
