"""Dtypes, and the one rounding that turns a float64 reference into one of them."""

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = ("bool", *INTEGERS, *FLOATS)


def is_float(dtype):
    return np.dtype(dtype).name in FLOATS


def widened(x):
    """Floats as float64; integers and bools as they are."""
    return x.astype(np.float64) if is_float(x.dtype) else x


def rounded(x, dtype):
    """`x` in `dtype`, rounded once. ml_dtypes alone would round to float32 first, and then again to bfloat16."""
    x = np.asarray(x)
    with np.errstate(all="ignore"):
        if np.dtype(dtype) != BFLOAT16:
            return x.astype(dtype)
        return _float32_rounded_to_odd(x).astype(BFLOAT16)


def _float32_rounded_to_odd(x):
    """Of the two neighbours of an inexact value, the one with an odd last bit: a second rounding is then harmless."""
    exact = x.astype(np.longdouble) if x.dtype.kind in "iu" else x.astype(np.float64)
    nearest = exact.astype(np.float32)
    other = np.nextafter(nearest, np.where(exact > nearest, np.float32(np.inf), np.float32(-np.inf)))
    even = nearest.view(np.uint32) % 2 == 0
    return np.where((nearest != exact) & even, other, nearest)


def is_number(operand):
    return type(operand) in (bool, int, float)


def alike(*operands):
    """Operands as arrays of one dtype: a bare number takes that of the tensors beside it."""
    dtypes = {np.asarray(given).dtype for given in operands if given is not None and not is_number(given)}
    (dtype,) = dtypes or {_dtype_of_numbers(operands)}
    return [
        None if given is None else number_as(given, dtype) if is_number(given) else np.asarray(given)
        for given in operands
    ]


def number_as(number, dtype):
    return rounded(np.float64(number), dtype) if is_float(dtype) else np.array(int(number), dtype)


def _dtype_of_numbers(numbers):
    kinds = {type(number) for number in numbers}
    return np.dtype("float32" if float in kinds else "int64" if int in kinds else "bool")
