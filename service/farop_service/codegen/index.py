"""Integer arithmetic on element positions, recorded as expressions.

Operators describe where they read with `+ - * // %` on an Index. This plain kind simplifies nothing, so its source
does not depend on any size. `affine.py` has the kind that tuned kernels use.
"""

import struct
from collections.abc import Hashable
from typing import Union

from farop_service.codegen.expr import Address, Constant, Expr, Gate, Name, Size

INT_MAX = 2**31 - 1

Coordinate = Union["Index", int]


def reciprocal(divisor: int) -> tuple[int, int]:
    """The multiplier and shift with which `n * multiplier >> shift == n // divisor` for all n up to INT_MAX."""
    shift = 31 + (min(divisor, INT_MAX + 1) - 1).bit_length()
    return (-(-(1 << shift) // divisor) if divisor <= INT_MAX else 0), shift


class Scope:
    """The indices of one generated function."""

    def __init__(self) -> None:
        self.largest = 0
        """The largest magnitude that any of them takes, which decides how wide `idx` must be."""

    def opaque(self, expr: Expr, low: int, high: int) -> "Index":
        """An index of which only the bounds are known."""
        return Index(self, expr, low, high)

    def shared(self, expr: Expr) -> Expr:
        """`expr`, or an equal one made before, so that lanes can tell that they agree."""
        return expr

    def variable(self, name: str, extent: int) -> "Index":
        return self.opaque(Name("idx", name), 0, max(extent - 1, 0))

    def constant(self, value: int) -> "Index":
        return Index(self, Size(value), value, value)

    def size(self, value: int, role: str, ctype: str = "idx") -> Expr:
        return Size(value, None, ctype)

    def real(self, value: float, ctype: str) -> Expr:
        """A float or double that comes from a shape, as a kernel argument."""
        return Constant(ctype, struct.pack("<d" if ctype == "double" else "<f", value))

    def quotient(self, numerator: Expr, high: int, divisor: int) -> Expr:
        """`numerator // divisor`, for a numerator from 0 to `high`."""
        if high > INT_MAX:
            return Expr("idx", "{} / {}", numerator, self.size(min(divisor, high + 1), "divisor"))
        multiplier, shift = reciprocal(divisor)
        role = f"reciprocal of {divisor}"
        operands = self.size(multiplier, role, "uint"), self.size(shift, role, "uint")
        return Expr("idx", "quotient({}, {}, {})", numerator, *operands)


class Index:
    """An integer from `low` to `high` inclusive."""

    def __init__(self, scope: Scope, expr: Expr, low: int, high: int) -> None:
        self.scope = scope
        self._expr = expr
        self.low = low
        self.high = high
        scope.largest = max(scope.largest, high + 1, -low)

    @property
    def expr(self) -> Expr:
        return self._expr

    @property
    def key(self) -> Hashable:
        """Equal for two indices only if they are always equal."""
        return self._expr

    @property
    def address(self) -> Address:
        return Address(self._expr, 0, 1)

    def __add__(self, other: Coordinate) -> "Index":
        addend = self.scope.constant(other) if isinstance(other, int) else other
        total = Expr("idx", "{} + {}", self.expr, addend.expr)
        return Index(self.scope, total, self.low + addend.low, self.high + addend.high)

    def __mul__(self, factor: int) -> "Index":
        low, high = sorted((self.low * factor, self.high * factor))
        return Index(self.scope, Expr("idx", "{} * {}", self.expr, Size(factor)), low, high)

    def __divmod__(self, divisor: int) -> tuple["Index", "Index"]:
        """Floor division. A divisor of 0, which only an empty tensor gives, counts as 1."""
        divisor = max(divisor, 1)
        lift = -(min(self.low, 0) // divisor)
        lifted = self + lift * divisor if lift else self
        expr = self.scope.quotient(lifted.expr, lifted.high, divisor)
        quotient = Index(self.scope, expr, lifted.low // divisor, lifted.high // divisor)
        remainder = Index(self.scope, (lifted - quotient * divisor).expr, 0, min(divisor - 1, lifted.high))
        return (quotient - lift if lift else quotient), remainder

    def clamp(self, low: int, high: int) -> "Index":
        limits = self.scope.constant(low), self.scope.constant(high)
        return Index(
            self.scope, Expr("idx", "clamp_index({}, {}, {})", self.expr, *(i.expr for i in limits)), low, high
        )

    def within(self, extent: int) -> Gate:
        """The condition `0 <= self < extent`."""
        return (Expr("int", "(uidx){} < (uidx){}", self.expr, self.scope.constant(extent).expr),)

    def __abs__(self) -> "Index":
        return self.scope.opaque(Expr("idx", "(idx)abs({})", self.expr), 0, max(self.high, -self.low))

    def __radd__(self, other: int) -> "Index":
        return self + other

    def __rmul__(self, factor: int) -> "Index":
        return self * factor

    def __sub__(self, other: Coordinate) -> "Index":
        return self + other * -1

    def __rsub__(self, other: int) -> "Index":
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> "Index":
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> "Index":
        return divmod(self, divisor)[1]
