"""cast: any dtype to any other, with a single rounding."""

from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np

from farop.protocol.dtypes import FLOATS, ITEMSIZE
from farop_service.codegen.expr import Expr
from farop_service.codegen.scalar import VALUE_TYPE, Scalar, integer_literal, library_of
from farop_service.ops.base import AnyCase, Call, DType, Params, example
from farop_service.ops.elementwise import Elementwise


class CastParams(Params):
    to: DType
    """The output's dtype."""
    policy: Annotated[Literal["wrap", "saturate"], AnyCase] = "wrap"
    """Between integers, `wrap` keeps the low bits and `saturate` clips."""


class Cast(Elementwise[CastParams]):
    name = "cast"
    doc = (
        "`x` in another dtype, as NumPy's `astype`.\n\n"
        "Floats are rounded once, to nearest. From float to integer it truncates, saturates, and takes NaN to 0."
    )
    params = CastParams
    example = example({"to": "uint8"}, x=[-1.5, 2.9, 300])
    free = True

    def result_dtype(self, call: Call[CastParams]) -> str:
        return call.params.to

    def compute(self, call: Call[CastParams], operands: Mapping[str, Scalar]) -> Scalar:
        return convert(operands["x"], call.params.to, call.params.policy == "saturate")


def convert(x: Scalar, to: str, saturate: bool = False) -> Scalar:
    if x.dtype == to:
        return x
    value = x.value
    if to == "bool":
        value = Expr("uchar", "{} != 0", value)
    elif to in FLOATS:
        if _would_round_twice(x.dtype, to):
            value = Expr("float", f"to_sticky_float_{value.ctype}({{}})", value, library=library_of(value.ctype))
    elif x.dtype in FLOATS:
        value = _truncate(value, to)
    elif saturate and x.dtype != "bool":
        source, target = np.iinfo(x.dtype), np.iinfo(to)
        low, high = (
            integer_literal(value.ctype, n) for n in (max(source.min, target.min), min(source.max, target.max))
        )
        value = Expr(value.ctype, f"{{0}} < {low} ? {low} : {{0}} > {high} ? {high} : {{0}}", value)
    return Scalar.from_value(to, Expr(VALUE_TYPE[to], f"({VALUE_TYPE[to]}){{}}", value))


def _would_round_twice(source: str, to: str) -> bool:
    """16-bit floats are reached through float32. An integer that float32 rounds is beyond float16 anyway."""
    wide_integer = source not in FLOATS and ITEMSIZE[source] >= 4
    return (source == "float64" and ITEMSIZE[to] == 2) or (wide_integer and to == "bfloat16")


def _truncate(value: Expr, to: str) -> Expr:
    # Drivers disagree on what convert_*_sat makes of NaN. The limits are powers of two, so floats hold them exactly.
    ctype, limits = VALUE_TYPE[to], np.iinfo(to)
    low, high = integer_literal(ctype, limits.min), integer_literal(ctype, limits.max)
    inside = f"{{0}} > {limits.min}.0f ? ({ctype}){{0}} : {{0}} == {{0}} ? {low} : 0"
    return Expr(ctype, f"{{0}} >= {limits.max + 1}.0f ? {high} : {inside}", value)


OPERATORS = [Cast()]
