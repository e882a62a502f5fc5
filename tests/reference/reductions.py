"""Reductions, and the operators that normalise by one."""

import numpy as np

from tests.reference.numbers import is_float, rounded, widened


def _axes(axis):
    return tuple(axis) if isinstance(axis, list | tuple) else axis


def _reduction(function):
    def operator(x, axis=None, keepdims=False):
        y = np.asarray(function(widened(x), axis=_axes(axis), keepdims=keepdims))
        return rounded(y, x.dtype) if is_float(y.dtype) else y

    return operator


def _mean(x, axis, keepdims):
    return np.sum(x, axis=axis, keepdims=keepdims) / np.sum(np.ones_like(x), axis=axis, keepdims=keepdims)


def _position(function):
    def operator(x, axis=None, keepdims=False, select_last=False, dtype="int32"):
        if not select_last:
            return np.asarray(function(widened(x), axis=axis, keepdims=keepdims)).astype(dtype)
        last = (x.size if axis is None else x.shape[axis]) - 1
        return np.asarray(last - function(np.flip(widened(x), axis), axis=axis, keepdims=keepdims)).astype(dtype)

    return operator


def _shifted(x, axis):
    return widened(x) - np.max(widened(x), axis=_axes(axis), keepdims=True, initial=-np.inf)


def softmax(x, axis=-1):
    weights = np.exp(_shifted(x, axis))
    return rounded(weights / np.sum(weights, axis=_axes(axis), keepdims=True), x.dtype)


def log_softmax(x, axis=-1):
    shifted = _shifted(x, axis)
    return rounded(shifted - np.log(np.sum(np.exp(shifted), axis=_axes(axis), keepdims=True)), x.dtype)


def layer_norm(x, scale=None, bias=None, axis=-1, epsilon=1e-5):
    """ONNX's: over every axis from `axis` on."""
    axes = tuple(range(axis % x.ndim, x.ndim))
    centred = widened(x) - _mean(widened(x), axes, True)
    y = centred / np.sqrt(_mean(centred**2, axes, True) + epsilon)
    if scale is not None:
        y = y * widened(np.asarray(scale))
    if bias is not None:
        y = y + widened(np.asarray(bias))
    return rounded(y, x.dtype)


OPERATORS = {
    **{name: _reduction(getattr(np, name)) for name in ("sum", "prod", "max", "min", "any", "all")},
    "mean": _reduction(_mean),
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
    "softmax": softmax,
    "log_softmax": log_softmax,
    "layer_norm": layer_norm,
}
