"""The operators in NumPy, and in CuPy, which follows it."""

import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.kernels.peers import views

Operators = dict[str, Callable[..., Any]]


def _shared(xp: ModuleType) -> Operators:
    def unary(name: str) -> Callable[..., Any]:
        return lambda x: getattr(xp, name)(x)

    def binary(name: str) -> Callable[..., Any]:
        return lambda x1, x2: getattr(xp, name)(x1, x2)

    def reduction(name: str) -> Callable[..., Any]:
        return lambda x, axis, **rest: getattr(x, name)(tuple(axis) if isinstance(axis, list) else axis, **rest)

    def softmax(x: Any, axis: int) -> Any:
        weights = xp.exp(x - x.max(axis, keepdims=True))
        weights /= weights.sum(axis, keepdims=True)
        return weights

    def log_softmax(x: Any, axis: int) -> Any:
        shifted = x - x.max(axis, keepdims=True)
        shifted -= xp.log(xp.exp(shifted).sum(axis, keepdims=True))
        return shifted

    def layer_norm(x: Any, scale: Any, bias: Any) -> Any:
        y = x - x.mean(-1, keepdims=True)
        y /= xp.sqrt((y * y).mean(-1, keepdims=True) + 1e-5)
        y *= scale
        y += bias
        return y

    def scatter(
        indices: Any, updates: Any, function: str, data: Any = None, shape: Any = None, in_place: bool = False
    ) -> Any:
        table = xp.zeros(shape, updates.dtype) if data is None else data if in_place else data.copy()
        target, slots, width = table, indices[:, 0], table.shape[1]
        if width == 1:
            target, updates = table.ravel(), updates.ravel()
        elif xp is np and function != "update":  # NumPy's `at` is several times faster on flat arrays.
            target, slots, updates = table.ravel(), (indices * width + np.arange(width)).ravel(), updates.ravel()
        if function == "update":
            target[slots] = updates
        else:
            (xp.add if function == "add" else xp.maximum).at(target, slots, updates)
        return table

    return {
        **views.OPERATORS,
        **{name: unary(name) for name in views.SAME_NAME},
        **{name: binary(name) for name in (*views.SAME_NAME_BINARY, "equal", "power")},
        **{name: reduction(name) for name in ("sum", "mean", "prod", "max", "min", "any", "all")},
        "argmax": lambda x, axis, dtype: x.argmax(axis).astype(dtype, copy=False),
        "argmin": lambda x, axis, dtype: x.argmin(axis).astype(dtype, copy=False),
        "relu": lambda x: xp.maximum(x, 0),
        "cast": lambda x, to: x.astype(to),
        "where": lambda condition, x, y: xp.where(condition, x, y),
        "clip": lambda x, min, max: xp.clip(x, min, max),
        "softmax": softmax,
        "log_softmax": log_softmax,
        "layer_norm": layer_norm,
        "reshape": lambda x, shape: x.reshape(shape).copy(),
        "broadcast_to": lambda x, shape: xp.broadcast_to(x, shape),
        "concatenate": lambda axis, **parts: xp.concatenate(list(parts.values()), axis),
        "pad": lambda x, pad_width, mode: xp.pad(x, pad_width, mode),
        "space_to_batch": lambda x, block, paddings: views.padded_to_batch(
            xp.pad(x, [(0, 0), (0, 0), *paddings]), block
        ),
        "gather": lambda x, indices, axis: x.take(indices, axis),
        "scatter": scatter,
    }


def for_cupy() -> Operators:
    """Without image operators, which CuPy lacks, and matmul, for which it calls the same cuBLAS as torch."""
    import cupy
    from cupyx.scipy import special

    return _shared(cupy) | {"sigmoid": lambda x: special.expit(x), "erf": lambda x: special.erf(x)}


def _in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy has no BLAS for 16-bit floats, and sums them badly, so its users convert them."""

    def operator(**given: Any) -> Any:
        dtype = next(iter(given.values())).dtype
        arrays = {name: x.astype(np.float32, copy=False) for name, x in given.items() if isinstance(x, np.ndarray)}
        return function(**given | arrays).astype(dtype, copy=False)

    return operator


def _image(function: Callable[..., Any]) -> Callable[..., Any]:
    def operator(x: Any, layout: str = "nchw", **rest: Any) -> Any:
        return (
            function(x, **rest) if layout == "nchw" else function(x.transpose(0, 3, 1, 2), **rest).transpose(0, 2, 3, 1)
        )

    return operator


def _windows(x: Any, size: int, stride: int, padding: int, dilation: int = 1, fill: float = 0) -> Any:
    if padding:
        x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    span = (size - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, (span, span), (2, 3))
    return windows[:, :, ::stride, ::stride, ::dilation, ::dilation]


def _taps(windows: Any) -> Iterator[Any]:
    return (windows[..., i, j] for i, j in np.ndindex(windows.shape[-2:]))


def _max_pool2d(x: Any, kernel_shape: int, strides: int, pads: int) -> Any:
    return functools.reduce(np.maximum, _taps(_windows(x, kernel_shape, strides, pads, fill=-np.inf)))


def _avg_pool2d(x: Any, kernel_shape: int, strides: int, pads: int) -> Any:
    total, count = (sum(_taps(_windows(each, kernel_shape, strides, pads))) for each in (x, np.ones_like(x[:1, :1])))
    return total / count


def _conv2d(
    x: Any, weight: Any, bias: Any = None, stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1
) -> Any:
    windows = _windows(x, weight.shape[-1], stride, padding, dilation)
    if groups == 1:
        y = np.tensordot(weight, windows, ([1, 2, 3], [1, 4, 5])).transpose(1, 0, 2, 3)
    else:
        y = sum(tap * factor[..., None] for tap, factor in zip(_taps(windows), _taps(weight), strict=True))
    return y if bias is None else y + bias[:, None, None]


def _resize(x: Any, mode: str, size: Any = None, scale: Any = None, layout: str = "nchw", **_: str) -> Any:
    axes = (2, 3) if layout == "nchw" else (1, 2)
    for position, axis in reversed(list(enumerate(axes))):
        old = x.shape[axis]
        new = size[position] if size else old * scale
        if mode == "nearest":
            x = x.take(np.arange(new) * old // new, axis)
            continue
        at = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        before = x.take(at.astype(int), axis)
        x = x.take(np.ceil(at).astype(int), axis) - before
        x *= (at % 1).astype(x.dtype).reshape(-1, *[1] * (3 - axis))
        x += before
    return x


def for_numpy() -> Operators:
    """Without erf and gelu, which NumPy cannot compute. Its image operators are made of strided views and BLAS."""
    shared = _shared(np)
    return shared | {
        **{name: _in_float32(shared[name]) for name in ("softmax", "log_softmax", "layer_norm")},
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "matmul": _in_float32(lambda x1, x2: x1 @ x2),
        "resize": lambda x, mode, **rest: (_resize if mode == "nearest" else _in_float32(_resize))(
            x=x, mode=mode, **rest
        ),
        "max_pool2d": _in_float32(_image(_max_pool2d)),
        "avg_pool2d": _in_float32(_image(_avg_pool2d)),
        "conv2d": _in_float32(_image(_conv2d)),
    }
