"""Elementwise operators."""

import math

import numpy as np

from tests.reference.numbers import alike, is_float, rounded, widened

_erf = np.vectorize(math.erf, otypes=[np.float64])
_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _sigmoid(x):
    tail = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, tail) / (1 + tail)


def _power(base, exponent):
    if is_float(base.dtype):
        # NumPy answers a scalar exponent of 0.5 with sqrt, which differs from pow at -0.0 and -inf.
        return np.power(*(np.array(each) for each in np.broadcast_arrays(base[None], exponent[None])))[0]
    reciprocal = np.where(np.abs(base) == 1, np.power(base, exponent % 2), 0)
    return np.where(exponent < 0, reciprocal, np.power(base, np.maximum(exponent, 0)))


def _on_floats_only(function):
    return lambda x: function(x) if is_float(x.dtype) else x


def _unary(function):
    return lambda x: rounded(function(widened(x)), x.dtype)


def _binary(function, dtype=None):
    def operator(x1, x2):
        x1, x2 = alike(x1, x2)
        return rounded(function(widened(x1), widened(x2)), dtype or x1.dtype)

    return operator


def _logical(function):
    return lambda x1, x2: function(widened(np.asarray(x1)), widened(np.asarray(x2)))


def gelu(x, approximate="none"):
    wide = widened(x)
    if approximate == "tanh":
        # (1 + tanh(t)) / 2, in a form that does not cancel in the left tail.
        weight = _sigmoid(2 * math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3))
    else:
        weight = _erfc(-wide / math.sqrt(2)) / 2
    return rounded(wide * weight, x.dtype)


def cast(x, to, policy="wrap"):
    to = np.dtype(to)
    if to.kind in "iu" and is_float(x.dtype):
        return _truncated(widened(x), to)
    if to.kind in "iu" and x.dtype.kind in "iu" and policy == "saturate":
        source, target = np.iinfo(x.dtype), np.iinfo(to)
        x = np.clip(x, max(source.min, target.min), min(source.max, target.max))
    return rounded(widened(x), to)


def _truncated(x, to):
    low, high = np.iinfo(to).min, np.iinfo(to).max
    below, above = x <= float(low), x >= float(high)
    y = np.where(below | above | np.isnan(x), 0, x).astype(to)
    y[below], y[above] = low, high
    return y


def where(condition, x, y):
    return np.where(widened(np.asarray(condition)), *alike(x, y))


def clip(x, min=None, max=None):
    x, low, high = alike(x, min, max)
    y = widened(x)
    if low is not None:
        y = np.maximum(y, widened(low))
    if high is not None:
        y = np.minimum(y, widened(high))
    return rounded(y, x.dtype)


UNARY = {
    "sigmoid": _sigmoid,
    "negative": np.negative,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "erf": _erf,
    "floor": _on_floats_only(np.floor),
    "ceil": _on_floats_only(np.ceil),
    "round": _on_floats_only(np.rint),
    "relu": lambda x: np.maximum(x, np.zeros_like(x)),
}
ARITHMETIC = {name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")}
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
LOGICAL = ("logical_and", "logical_or", "logical_xor")

OPERATORS = {
    **{name: _unary(function) for name, function in UNARY.items()},
    **{name: _binary(function) for name, function in ARITHMETIC.items()},
    **{name: _binary(getattr(np, name), "bool") for name in COMPARISONS},
    **{name: _logical(getattr(np, name)) for name in LOGICAL},
    "logical_not": lambda x: np.logical_not(widened(x)),
    "power": _binary(_power),
    "gelu": gelu,
    "cast": cast,
    "where": where,
    "clip": clip,
}
