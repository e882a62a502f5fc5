"""The rules that hold for a tensor in any body, and its plain form in memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from farop.protocol import dtypes
from farop.protocol.errors import Invalid

Array = npt.NDArray[Any]
Shape = tuple[int, ...]

_NAMES = {dtype: name for name, dtype in dtypes.NUMPY.items()}


def checked_dtype(name: str, spelling: str | None) -> str:
    dtype = dtypes.canonical(spelling or "")
    if dtype is None:
        problem = "has no dtype" if spelling is None else f"has the unknown dtype {spelling[:40]!r}"
        raise Invalid(f"{name} {problem}; use one of {', '.join(dtypes.ALL)}", "invalid_dtype")
    return dtype


def checked_shape(name: str, shape: Sequence[int] | None) -> Shape:
    if shape is None:
        raise Invalid(f"{name} has no shape", "invalid_shape")
    if len(shape) > dtypes.MAX_RANK:
        raise Invalid(f"{name} has rank {len(shape)}, but the highest is {dtypes.MAX_RANK}", "invalid_shape")
    if any(not 0 <= size < 2**63 for size in shape):
        raise Invalid(f"{name} has shape {list(shape)}, but sizes run from 0 to 2^63 - 1", "invalid_shape")
    # NumPy cannot describe such a tensor, empty though it is.
    if 0 in shape and math.prod(filter(None, shape)) >= 2**60:
        raise Invalid(f"{name} has shape {list(shape)}, whose other sizes multiply to 2^60 or more", "invalid_shape")
    return tuple(shape)


def nbytes(dtype: str, shape: Sequence[int]) -> int:
    return math.prod(shape) * dtypes.ITEMSIZE[dtype]


def dtype_name(dtype: np.dtype[Any]) -> str | None:
    """farop's name for a NumPy dtype of either byte order. Much quicker than `dtype.name`."""
    return _NAMES.get(dtype) or _NAMES.get(dtype.newbyteorder("="))


def plain(array: Array) -> Array:
    """The array in C order and native byte order; itself if it already is."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def raw(array: Array) -> memoryview:
    """The bytes of a plain array, without a copy. bfloat16 has no buffer format, hence the view."""
    return array.ravel().view(np.uint8).data


def view(buffer: Any, dtype: str, shape: Sequence[int], offset: int = 0) -> Array:
    """A tensor over the bytes of a buffer, without a copy."""
    return np.ndarray(tuple(shape), dtypes.NUMPY[dtype], buffer, offset)
