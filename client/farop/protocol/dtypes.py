"""The element types that tensors can have, and the ways people spell them."""

from typing import Any

import ml_dtypes
import numpy as np

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("float16", "bfloat16", "float32", "float64")
NUMBERS = INTEGERS + FLOATS
ALL = ("bool", *NUMBERS)

NUMPY: dict[str, np.dtype[Any]] = {name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in ALL}
ITEMSIZE = {name: dtype.itemsize for name, dtype in NUMPY.items()}
MAX_RANK = 12

# Bare "float" and "int" are left out: NumPy, torch and C disagree on their width.
_SPELLINGS = {name: name for name in ALL} | {
    "fp16": "float16",
    "f16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "f32": "float32",
    "fp64": "float64",
    "f64": "float64",
    "double": "float64",
    "boolean": "bool",
}


def canonical(spelling: str) -> str | None:
    """The dtype that `FP32`, `Float32` or `torch.float32` stands for, or None if there is none."""
    return _SPELLINGS.get(spelling) or _SPELLINGS.get(spelling.strip().lower().rpartition(".")[2])
