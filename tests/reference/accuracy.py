"""How near to its reference each operator has to be."""

import math

import numpy as np

from tests.reference import layout
from tests.reference.compare import assert_close, assert_equal, assert_same_bits, assert_within_ulps
from tests.reference.evaluation import run
from tests.reference.numbers import is_float, widened

ELEMENTARY = {"sigmoid", "exp", "log", "tanh", "erf", "power"}
MOVES = {*layout.OPERATORS, "gather", "where"}
SIGNED_ZEROS = {"cast", "negative", "abs", "add", "subtract", "multiply", "divide", "sqrt", "floor", "ceil", "round"}


def check(op, got, inputs, **params):
    """Asserts that `got` is the operator's answer, as nearly as the manual promises."""
    want = run(op, inputs, **params)
    label = f"{op} {params}:"
    if op in MOVES or op in SIGNED_ZEROS:
        assert_same_bits(got, want, label, any_nan=True)
    elif op in ELEMENTARY:
        assert_within_ulps(got, want, 4 if want.itemsize > 2 else 1, label)
    elif is_float(want.dtype) and (roundings := _roundings(op, inputs, params, widened(want))) is not None:
        computed_in = np.finfo(np.float64 if want.itemsize == 8 else np.float32)
        # gelu multiplies a weight that may be subnormal by x, which is then about -14, or -38 in float64.
        subnormals = 64 if op == "gelu" else 4
        allowed = roundings * float(computed_in.eps) + subnormals * float(computed_in.smallest_subnormal)
        assert_close(got, want, atol=allowed, ulps=1, label=label)
    else:
        assert_equal(got, want, label)


def _roundings(op, inputs, params, want):
    """The error that rounding along the way may leave, in units of epsilon; None for an operator that is exact.

    For a sum, that is a few times the sum of its terms' magnitudes, growing slowly with their number.
    """
    with np.errstate(all="ignore"):
        wide = {name: widened(np.asarray(given)) for name, given in inputs.items()}
        sizes = {name: np.abs(x) if is_float(x.dtype) else x for name, x in wide.items()}
        x = wide.get("x")
        growth = 2 + math.log2(max(given.size for given in wide.values()) + 1) / 2
        if op == "scatter" and params.get("function") in ("add", "sub"):
            return growth * run(op, sizes, **params | {"function": "add"})
        if op == "scatter" and params.get("function") == "mul":
            return np.abs(want) * math.prod(wide["indices"].shape[:-1])
        if op in ("sum", "mean", "matmul", "conv2d", "avg_pool2d"):
            return growth * run(op, sizes, **params)
        if op == "resize" and params.get("mode") == "linear":
            return 8 * np.max(sizes["x"], where=np.isfinite(x), initial=0)
        if op == "prod":
            return np.abs(want) * (x.size / max(want.size, 1))
        if op == "gelu":
            # The left tail is an exponential, which multiplies the rounding of its argument by that argument.
            exponent = 1.6 * np.abs(x + 0.045 * x**3) if params.get("approximate") == "tanh" else x**2 / 2
            return np.abs(want) * (8 + 4 * np.minimum(exponent, 750) * (x < 0))
        if op == "softmax":
            return want * (4 + growth + np.abs(np.log(np.maximum(want, 1e-308))))
        if op == "log_softmax":
            return 4 + growth + 2 * np.abs(want)
        if op == "layer_norm":
            axes = tuple(range(params.get("axis", -1) % x.ndim, x.ndim))
            if x.size == 0:
                return None
            spread = np.sqrt(x.var(axes, keepdims=True) + params.get("epsilon", 1e-5))
            reach = (sizes["x"] + sizes["x"].mean(axes, keepdims=True)) / spread
            return growth * (reach * sizes.get("scale", 1) + sizes.get("bias", 0))
    return None
