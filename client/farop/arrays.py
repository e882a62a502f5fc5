"""Turns what callers pass, arrays and parameters, into what can be sent."""

import json
import math
import operator
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from farop.protocol import dtypes, tensors
from farop.protocol.errors import Invalid
from farop.protocol.models import Prediction
from farop.protocol.tensors import Array


@dataclass(frozen=True, init=False)
class Spec:
    """A tensor's dtype and shape, which is all that validate needs."""

    dtype: str
    shape: tuple[int, ...]

    def __init__(self, dtype: Any, shape: int | Iterable[int]) -> None:
        sizes = shape if isinstance(shape, Iterable) else (shape,)
        object.__setattr__(self, "dtype", dtype_spelling(dtype))
        object.__setattr__(self, "shape", tuple(size if size is None else operator.index(size) for size in sizes))

    def __eq__(self, other: object) -> bool:
        """It also equals the same output of a verdict."""
        if not isinstance(other, Spec | Prediction):
            return NotImplemented
        return (self.dtype, self.shape) == (other.dtype, other.shape)

    def wire(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "shape": self.shape}


def dtype_spelling(dtype: Any) -> str:
    """The name of a NumPy, torch or JAX dtype. An unknown one passes through, for the server to judge."""
    spelling = dtype if isinstance(dtype, str) else str(dtype) if _is_torch(dtype, "dtype") else np.dtype(dtype).name
    return dtypes.canonical(spelling) or spelling


def _is_torch(value: Any, kind: str) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, kind))


def is_array(value: Any) -> bool:
    return not isinstance(value, np.generic | type) and (hasattr(value, "__array__") or hasattr(value, "__dlpack__"))


def as_array(value: Any, name: str, contiguous: bool = True) -> Array:
    """A NumPy array of one of farop's dtypes, in C order and native byte order. It is copied only if it is not."""
    array = value if type(value) is np.ndarray else _convert(value, name)
    if tensors.dtype_name(array.dtype) is None:
        what = f"a {type(value).__name__}" if array.dtype.kind == "O" and not array.ndim else f"of dtype {array.dtype}"
        raise Invalid(f"{name} is {what}, but must be an array of {', '.join(dtypes.ALL)}", "invalid_dtype")
    return tensors.plain(array) if contiguous else array


def _convert(value: Any, name: str) -> Array:
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise Invalid(f"{name} has masked elements, which a tensor cannot; use its filled()", "bad_value")
    try:
        if _is_torch(value, "Tensor"):
            value = value.detach().resolve_neg()
            if value.dtype is sys.modules["torch"].bfloat16:  # NumPy has no such type to convert to.
                return np.asarray(value.view(sys.modules["torch"].int16)).view(dtypes.NUMPY["bfloat16"])
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise Invalid(f"{name} cannot be read as an array on the CPU: {error}", "bad_value") from error


def jsonable(value: Any) -> Any:
    """A parameter or bare number as orjson can write it."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int | float):
        if abs(value) < 2**63 or (isinstance(value, float) and math.isfinite(value)):
            return float(value) if isinstance(value, float) else value
        return orjson.Fragment(json.dumps(value))  # Bare NaN, Infinity or a long integer, which orjson does not write.
    if isinstance(value, list | tuple | range):
        return [jsonable(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, Spec):
        return value.wire()
    if isinstance(value, np.dtype | type) or _is_torch(value, "dtype"):
        return dtype_spelling(value)
    if hasattr(value, "tolist"):
        return jsonable(value.tolist())
    raise Invalid(f"a parameter cannot be a {type(value).__name__}", "bad_value")
