"""JSON bodies, and tensors as JSON numbers."""

import codecs
import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import orjson
import pydantic_core

from farop.protocol import dtypes, tensors
from farop.protocol.errors import Invalid, Malformed
from farop.protocol.tensors import Array, Shape

_NON_FINITE = {"nan": math.nan, "infinity": math.inf, "inf": math.inf, "-infinity": -math.inf, "-inf": -math.inf}
# The one float32 whose shortest digits, read as a double and then rounded, give its neighbour.
_MISREAD_FLOAT32 = np.uint32(0x15AE43FD).view(np.float32)


def loads(body: bytes | bytearray | memoryview) -> Any:
    """Parses JSON that may have a byte order mark, and bare NaN and Infinity."""
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        text = bytes(body)
    try:
        if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # What PowerShell's `>` writes.
            text = text.decode("utf-16").encode()
        return pydantic_core.from_json(text.removeprefix(codecs.BOM_UTF8), allow_inf_nan=True)
    except ValueError as error:
        raise Malformed(f"the body is not valid JSON: {error}", "bad_json") from None


def loads_as_typed(text: str) -> Any:
    """A value from a command line or a query string: JSON, also as Python writes it, or `2,3`; otherwise the text."""
    if text == "None":  # In lower case it is a word: gelu's approximate=none.
        return None
    spelled = text.lower().replace("(", "[").replace(")", "]").replace(",]", "]").rstrip(",")
    listed = spelled.replace("none", "null")
    for candidate in (listed, f"[{listed}]") if "," in text or "[" in spelled else (spelled,):
        with suppress(Malformed):
            return loads(candidate.encode(errors="replace"))
    with suppress(ValueError):
        return float(text)
    return text


def dumps(document: Any) -> bytes:
    """Strict JSON. A bare non-finite float becomes null, so pass such numbers through `spell` first."""
    return orjson.dumps(document)


def spell(number: float) -> float | str:
    """A number as strict JSON can hold it."""
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def non_finite(spelling: str) -> float | None:
    """The value of "NaN", "Infinity" or "-Infinity"; None for any other string."""
    return _NON_FINITE.get(spelling.lower())


def encode_tensor(array: Array) -> dict[str, Any]:
    return {"dtype": tensors.dtype_name(array.dtype), "shape": array.shape, "data": encode_data(array)}


def encode_data(array: Array) -> orjson.Fragment:
    """The elements as a flat JSON list, in the fewest digits that read back to the same bits. For `dumps`."""
    flat = tensors.plain(array).reshape(-1)
    if flat.dtype.kind in "iub":
        return orjson.Fragment(orjson.dumps(np.require(flat, requirements="A"), option=orjson.OPT_SERIALIZE_NUMPY))
    with np.errstate(invalid="ignore"):
        flat = np.require(flat, np.float64 if flat.itemsize == 8 else np.float32, "A")
        special = ~np.isfinite(flat) | (np.abs(flat) == _MISREAD_FLOAT32)
    if not special.any():
        return orjson.Fragment(orjson.dumps(flat, option=orjson.OPT_SERIALIZE_NUMPY))
    # orjson writes NaN as null, which marks the places to fill.
    between = orjson.dumps(np.where(special, np.nan, flat), option=orjson.OPT_SERIALIZE_NUMPY).split(b"null")
    spelled = [*(orjson.dumps(spell(number)) for number in flat[special].tolist()), b""]
    return orjson.Fragment(b"".join(chain.from_iterable(zip(between, spelled, strict=True))))


def nested_shape(data: Any) -> Shape:
    """The shape that nested lists have if they are regular."""
    shape = []
    while type(data) is list:
        shape.append(len(data))
        data = data[0] if data else None
    return tuple(shape)


def decode_tensor(name: str, dtype: str | None, shape: Sequence[int] | None, data: Any) -> Array:
    """The array for a tensor's JSON fields. `name` is for messages."""
    dtype = tensors.checked_dtype(name, dtype)
    nesting = tensors.checked_shape(name, nested_shape(data))
    shape = nesting if shape is None else tensors.checked_shape(name, shape)
    values = _flatten(name, data, nesting)
    if len(values) != math.prod(shape):
        raise Invalid(
            f"{name} has shape {list(shape)}, which holds {math.prod(shape)} values, but its data has {len(values)}",
            "size_mismatch",
        )
    if len(nesting) > 1 and values and nesting != shape:
        raise Invalid(f"{name} has shape {list(shape)}, but its data is nested as {list(nesting)}", "size_mismatch")
    convert = _floats if dtype in dtypes.FLOATS else _integers
    return convert(name, dtype, values).reshape(shape)


def _flatten(name: str, data: Any, nesting: Shape) -> list[Any]:
    values = data if nesting else [data]
    for size in nesting[1:]:
        if set(map(type, values)) != {list} or set(map(len, values)) != {size}:
            raise Invalid(f"{name} has ragged data: it starts as {list(nesting)}, but not every row fits", "ragged")
        values = list(chain.from_iterable(values))
    return values


def _pack(values: list[Any], dtype: np.dtype[Any]) -> Array:
    """struct is twice as fast as NumPy here, and it refuses strings, nulls, fractions and overflow."""
    array = np.empty(len(values), dtype)
    struct.Struct(f"{len(values)}{dtype.char}").pack_into(array.data, 0, *values)
    return array


def _refusal(name: str, dtype: str, index: int, value: Any) -> Invalid:
    shown = "a list" if isinstance(value, list) else "an object" if isinstance(value, dict) else repr(value)[:40]
    return Invalid(f"{name} has {shown} at position {index}, which {dtype} cannot hold", "bad_value")


def _integers(name: str, dtype: str, values: list[Any]) -> Array:
    target = dtypes.NUMPY[dtype]
    if dtype == "bool":
        low, high = 0, 1
    else:
        low, high = np.iinfo(target).min, np.iinfo(target).max
        try:
            return _pack(values, target)
        except (struct.error, OverflowError):
            pass
    for index, value in enumerate(values):
        # Above 2^53 a float may be the parser's rounding of some other integer.
        whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer() and abs(value) < 2**53)
        if not (whole and low <= value <= high):
            raise _refusal(name, dtype, index, value)
    return np.array(values, target)


def _floats(name: str, dtype: str, values: list[Any]) -> Array:
    try:
        doubles = _pack(values, dtypes.NUMPY["float64"])
    except (struct.error, OverflowError):
        doubles = np.array([_float(name, dtype, index, value) for index, value in enumerate(values)], np.float64)
    if dtype == "float64":
        return doubles
    with np.errstate(all="ignore"):
        rounded = (_round_to_odd(doubles) if dtype == "bfloat16" else doubles).astype(dtypes.NUMPY[dtype])
        infinite = np.isinf(rounded)
    if infinite.any() and (overflowed := np.flatnonzero(infinite & np.isfinite(doubles))).size:
        raise _refusal(name, dtype, overflowed[0], values[overflowed[0]])
    return rounded


def _float(name: str, dtype: str, index: int, value: Any) -> float:
    number = non_finite(value) if isinstance(value, str) else value
    try:
        return float(number)  # type: ignore[arg-type]
    except (TypeError, OverflowError):
        raise _refusal(name, dtype, index, value) from None


def _round_to_odd(doubles: Array) -> Array:
    """float32 with a sticky last bit. ml_dtypes goes through float32, which would otherwise round twice."""
    singles = doubles.astype(np.float32)
    inexact = (singles != doubles) & ~np.isnan(doubles)
    bits = singles.view(np.uint32)
    bits -= np.abs(singles) > np.abs(doubles)
    bits |= inexact
    return singles
