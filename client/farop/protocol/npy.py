"""NumPy's .npy files, read without pickles and without allocating what the header claims."""

import io
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from farop.protocol import binary, dtypes, tensors
from farop.protocol.errors import Invalid, Malformed
from farop.protocol.tensors import Array, Shape

CONTENT_TYPE = "application/x-npy"
MAX_HEADER = 4096
"""The header must lie within this many bytes. NumPy's own, at rank 12, is under 400."""

# np.save writes ml_dtypes' bfloat16 as two opaque bytes.
_BFLOAT16_AS_SAVED = np.dtype("V2")


class Header(NamedTuple):
    dtype: str
    shape: Shape
    offset: int
    """Where the elements start."""
    fortran_order: bool
    swapped: bool


def read_header(start: Any, name: str = "the .npy file") -> Header:
    """Reads the header from a buffer that holds the whole file, or at least its first MAX_HEADER bytes."""
    stream = io.BytesIO(memoryview(start)[:MAX_HEADER])
    try:
        major, minor = npy_format.read_magic(stream)
        if major not in (1, 2, 3) or minor:
            raise ValueError(f"it has the unknown version {major}.{minor}")
        # Version 3 differs from 2 only in allowing UTF-8 in field names, which no tensor has.
        read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):
            shape, fortran_order, stored = read(stream)
    except Exception as error:  # NumPy lets out whatever ast, tokenize and np.dtype raise.
        raise Malformed(f"{name} has no valid .npy header: {str(error)[:200]}", "bad_npy") from None
    dtype = "bfloat16" if stored == _BFLOAT16_AS_SAVED else tensors.dtype_name(stored)
    shape = tensors.checked_shape(name, [int(size) for size in shape])
    if dtype is None:
        raise Invalid(f"{name} holds {str(stored)[:40]}; use one of {', '.join(dtypes.ALL)}", "invalid_dtype")
    return Header(dtype, shape, stream.tell(), fortran_order, not stored.isnative)


def read(buffer: Any, name: str = "the .npy file") -> Array:
    """The array in a whole file: a view of the buffer, or a copy if it is big-endian or in Fortran order."""
    dtype, shape, offset, fortran_order, swapped = read_header(buffer, name)
    needed, present = tensors.nbytes(dtype, shape), memoryview(buffer).nbytes - offset
    if needed != present:
        raise Invalid(
            f"{name} is {dtype} {list(shape)}, which takes {needed} bytes, but has {present}", "size_mismatch"
        )
    stored = dtypes.NUMPY[dtype].newbyteorder() if swapped else dtypes.NUMPY[dtype]
    return tensors.plain(np.ndarray(shape, stored, buffer, offset, order="F" if fortran_order else "C"))


def header(dtype: str, shape: Shape) -> bytes:
    """What comes before the raw bytes of a tensor in a .npy file."""
    text = repr({"descr": dtypes.NUMPY[dtype].str, "fortran_order": False, "shape": tuple(map(int, shape))})
    magic = npy_format.magic(1, 0)
    text += " " * (-(len(magic) + 2 + len(text) + 1) % binary.ALIGNMENT) + "\n"
    return magic + len(text).to_bytes(2, "little") + text.encode()
