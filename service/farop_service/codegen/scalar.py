"""One element of a tensor in generated code, and the C types behind each dtype."""

from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from farop.protocol import dtypes
from farop_service.codegen.expr import Expr, Gate, Library, Name, all_of
from farop_service.codegen.position import Position

STORED_TYPE = {
    "bool": "uchar",
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "uint8": "uchar",
    "uint16": "ushort",
    "uint32": "uint",
    "uint64": "ulong",
    "float16": "ushort",
    "bfloat16": "ushort",
    "float32": "float",
    "float64": "double",
}
VALUE_TYPE = STORED_TYPE | {"float16": "float", "bfloat16": "float"}

_PACKED = ("float16", "bfloat16")


def library_of(ctype: str) -> Library:
    """The scalar functions of a value type, which are named like `add_float` and `maximum_uchar`."""
    return Library("real" if ctype in ("float", "double") else "integer", ctype)


def integer_literal(ctype: str, number: int) -> str:
    """Through its bits, since C cannot write the lowest value of a signed type directly."""
    return f"({ctype}){number % 2**64}UL"


def function(name: str, *operands: Expr) -> Expr:
    """A call of a scalar function on values of one type."""
    ctype = operands[0].ctype
    return Expr(ctype, f"{name}_{ctype}({', '.join(['{}'] * len(operands))})", *operands, library=library_of(ctype))


class Scalar(NamedTuple):
    """Both forms are described, and only those that are used get written.

    Moving data uses `stored` and so keeps every bit. Arithmetic uses `value` and rounds to the dtype at once, so a
    node sees the same bits whether its operand came from memory or from a fused neighbour.
    """

    dtype: str
    stored: Expr
    value: Expr

    @classmethod
    def from_stored(cls, dtype: str, stored: Expr) -> "Scalar":
        if dtype in _PACKED:
            return cls(dtype, stored, Expr("float", f"unpack_{dtype}({{}})", stored))
        return cls(dtype, stored, Expr("uchar", "{} != 0", stored) if dtype == "bool" else stored)

    @classmethod
    def from_value(cls, dtype: str, value: Expr) -> "Scalar":
        """The result of arithmetic, rounded. For bool it must be 0 or 1."""
        if dtype in _PACKED:
            return cls.from_stored(dtype, Expr("ushort", f"pack_{dtype}({{}})", value))
        if value.ctype != VALUE_TYPE[dtype]:
            value = Expr(VALUE_TYPE[dtype], f"({VALUE_TYPE[dtype]}){{}}", value)
        # Which NaN an instruction yields depends on the operand order that the compiler picks.
        return cls(dtype, function("canonical", value) if dtype in ("float32", "float64") else value, value)

    @classmethod
    def literal(cls, dtype: str, number: float) -> "Scalar":
        """A number of our own, which is part of the source. A caller's numbers are Constants."""
        bits = int.from_bytes(np.array(number, dtypes.NUMPY[dtype]).tobytes(), "little")
        ctype, unsigned = STORED_TYPE[dtype], STORED_TYPE[f"uint{8 * dtypes.ITEMSIZE[dtype]}"]
        return cls.from_stored(dtype, Name(ctype, f"as_{ctype}(({unsigned}){bits}UL)"))

    @classmethod
    def zero(cls, dtype: str) -> "Scalar":
        return cls(dtype, Name(STORED_TYPE[dtype], "0"), Name(VALUE_TYPE[dtype], "0"))


def select(gate: Gate, passed: Scalar, otherwise: Scalar) -> Scalar:
    if not gate:
        return passed
    chosen = Expr(passed.stored.ctype, "{} ? {} : {}", all_of(gate), passed.stored, otherwise.stored)
    return Scalar.from_stored(passed.dtype, chosen)


class Read(NamedTuple):
    """A request for one element of an operand. Where the gate is shut nothing is loaded, and the answer is junk."""

    operand: str
    position: Position
    gate: Gate = ()


T = TypeVar("T")
Reader = Generator[Read, Scalar, T]
"""Code that yields Reads and is sent each element. The planner answers with a load, or with a fused producer."""
