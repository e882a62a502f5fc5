"""Indices that simplify themselves, knowing the sizes.

An index is a sum of multiples of atoms: variables, quotients, remainders and opaque values. With `i = 4 * g + lane`
and a width of 64, `i % 64` becomes `4 * (g % 16) + lane`. Four lanes then share one division, and their addresses
are visibly consecutive and aligned, which is how any chain of layout operators gets vector loads.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from farop_service.codegen.expr import Address, Expr, Gate, Name, Size
from farop_service.codegen.index import Coordinate, Index, Scope

T = TypeVar("T")

NEVER = Name("int", "0")
_ZERO = Name("idx", "0")


@dataclass(eq=False, slots=True)
class Atom:
    serial: int
    low: int
    high: int
    expr: Expr | None
    """None for a remainder, which is always written as `expansion`, so that it can cancel against its quotient."""
    numerator: "AffineIndex | None" = None
    divisor: int = 1
    expansion: "AffineIndex | None" = None


Terms = dict[Atom, int]


class AffineScope(Scope):
    def __init__(self) -> None:
        super().__init__()
        self._known: dict[Hashable, Any] = {}
        self.sums: dict[Expr, Terms] = {}
        """What each address's base was made from."""

    @property
    def atoms(self) -> list[Atom]:
        return [known for known in self._known.values() if isinstance(known, Atom)]

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """The same object for the same key, so that equal things can be told by identity."""
        if key not in self._known:
            self._known[key] = make()
        made: T = self._known[key]
        return made

    def shared(self, expr: Expr) -> Expr:
        return self.once(("shared", expr.template, expr.operands), lambda: expr)

    def atom(self, key: Hashable, low: int, high: int, expr: Expr | None, **division: Any) -> "AffineIndex":
        self.largest = max(self.largest, high + 1, -low)
        return AffineIndex(self, {self.once(key, lambda: Atom(len(self._known), low, high, expr, **division)): 1}, 0)

    def opaque(self, expr: Expr, low: int, high: int) -> "AffineIndex":
        return self.atom((expr.template, expr.operands) if expr.template else expr, low, high, expr)

    def constant(self, value: int) -> "AffineIndex":
        return AffineIndex(self, {}, value)

    def real(self, value: float, ctype: str) -> Expr:
        return self.once((value, ctype), partial(super().real, value, ctype))

    def size(self, value: int, role: str, ctype: str = "idx") -> Expr:
        if ctype == "idx":
            self.largest = max(self.largest, abs(value))
        return self.once((value, role, ctype), lambda: Size(value, role, ctype))


class AffineIndex(Index):
    scope: AffineScope

    def __init__(self, scope: AffineScope, terms: Terms, offset: int) -> None:
        self.scope = scope
        self.terms = terms
        self.offset = offset
        self.low = self.high = offset
        for atom, factor in terms.items():
            self.low += factor * (atom.low if factor > 0 else atom.high)
            self.high += factor * (atom.high if factor > 0 else atom.low)

    def __add__(self, other: Coordinate) -> "AffineIndex":
        if isinstance(other, int):
            return AffineIndex(self.scope, self.terms, self.offset + other)
        assert isinstance(other, AffineIndex)
        return AffineIndex(self.scope, _accumulate(dict(self.terms), other.terms, 1), self.offset + other.offset)

    def __mul__(self, factor: int) -> "AffineIndex":
        return AffineIndex(self.scope, _accumulate({}, self.terms, factor), self.offset * factor)

    def __divmod__(self, divisor: int) -> tuple["AffineIndex", "AffineIndex"]:
        if divisor <= 1:
            return self, self.scope.constant(0)
        whole, rest = self._split(divisor)
        if not rest.terms or rest.high < divisor:
            return whole, rest
        quotient, remainder = self.scope.once((rest._form, divisor), lambda: rest._divide(divisor))
        return whole + quotient, remainder

    def _split(self, divisor: int) -> tuple["AffineIndex", "AffineIndex"]:
        """`whole` and `rest` with `self == whole * divisor + rest` and `0 <= rest.low < divisor`."""
        whole = {atom: factor // divisor for atom, factor in self.terms.items() if factor % divisor == 0}
        rest = AffineIndex(self.scope, {a: factor for a, factor in self.terms.items() if a not in whole}, self.offset)
        carried = rest.low // divisor
        return AffineIndex(self.scope, whole, carried), rest + -carried * divisor

    def _divide(self, divisor: int) -> tuple["AffineIndex", "AffineIndex"]:
        for common in sorted({math.gcd(factor, divisor) for factor in self.terms.values()} - {1}, reverse=True):
            coarse, fine = self._split(common)
            if fine.high < common:
                quotient, remainder = divmod(coarse, divisor // common)
                return quotient, remainder * common + fine
        (atom, factor), *others = self.terms.items()
        lone = atom.numerator if factor == 1 and not others else None
        if lone is not None and atom.expr is None and self.offset == 0 and atom.divisor % divisor == 0:
            quotient, remainder = divmod(lone, divisor)
            return divmod(quotient, atom.divisor // divisor)[1], remainder
        if lone is not None and atom.expr is not None:
            # One division by the product, which other axes of the same position need as well.
            quotient = divmod(lone + self.offset * atom.divisor, atom.divisor * divisor)[0]
        else:
            expr = self.scope.quotient(self.expr, self.high, divisor)
            key = "quotient", self._form, divisor
            quotient = self.scope.atom(key, 0, self.high // divisor, expr, numerator=self, divisor=divisor)
        expansion = (self + quotient * -divisor).expanded
        key = "remainder", self._form, divisor
        return quotient, self.scope.atom(
            key, 0, divisor - 1, None, numerator=self, divisor=divisor, expansion=expansion
        )

    def clamp(self, low: int, high: int) -> "AffineIndex":
        if low <= self.low and self.high <= high:
            return self
        limits = self.scope.size(low, "lowest"), self.scope.size(high, "highest")
        return self.scope.opaque(Expr("idx", "clamp_index({}, {}, {})", self.expr, *limits), low, high)

    def within(self, extent: int) -> Gate:
        if self.low >= 0 and self.high < extent:
            return ()
        if self.high < 0 or self.low >= extent:
            return (NEVER,)
        # In units of the common factor, lanes that pass or fail together get the same condition.
        common = math.gcd(*self.terms.values())
        coarse, fine = self._split(common)
        operands = coarse.expr, self.scope.size(-((fine.offset - extent) // common), "extent")
        return (self.scope.shared(Expr("int", "(uidx){} < (uidx){}", *operands)),)

    @property
    def _form(self) -> Hashable:
        return frozenset(self.terms.items()), self.offset

    @cached_property
    def expanded(self) -> "AffineIndex":
        """The same value without remainders. Its bounds are loose."""
        terms: Terms = {}
        offset = self.offset
        for atom, factor in self.terms.items():
            _accumulate(terms, atom.expansion.terms if atom.expansion else {atom: 1}, factor)
            offset += atom.expansion.offset * factor if atom.expansion else 0
        return AffineIndex(self.scope, terms, offset)

    @property
    def key(self) -> Hashable:
        return self.expanded._form

    @cached_property
    def address(self) -> Address:
        terms, offset = self.expanded.terms, self.expanded.offset
        scope = self.scope
        scope.largest = max(scope.largest, abs(offset) + max(self.high + 1, -self.low))
        base = scope.once(frozenset(terms.items()), lambda: self._sum(terms))
        scope.sums[base] = terms
        return Address(base, offset, math.gcd(*terms.values()))

    @property
    def expr(self) -> Expr:
        base, offset, _ = self.address
        if base is _ZERO:
            return self.scope.size(offset, "constant")
        if not offset:
            return base
        return self.scope.once((base, offset), lambda: Expr("idx", "{} + {}", base, displacement(offset)))

    def _sum(self, terms: Terms) -> Expr:
        # Unsigned, since the terms of an expanded remainder may overflow where their sum does not.
        parts: list[str] = []
        operands: list[Expr] = []
        for atom, factor in sorted(terms.items(), key=lambda term: term[0].serial):
            assert atom.expr is not None
            operands.append(atom.expr)
            if abs(factor) == 1:
                parts.append("(uidx){}" if factor > 0 else "-(uidx){}")
            else:
                parts.append("(uidx){} * {}")
                operands.append(self.scope.size(factor, "stride", "uidx"))
        if not parts:
            return _ZERO
        return operands[0] if parts == ["(uidx){}"] else Expr("idx", f"(idx)({' + '.join(parts)})", *operands)


def displacement(offset: int) -> Expr:
    """Lane numbers are literals, which fold into addressing; anything larger comes from a shape."""
    return Name("idx", str(offset)) if abs(offset) <= 32 else Size(offset, "offset")


def _accumulate(total: Terms, terms: Terms, scale: int) -> Terms:
    for atom, factor in terms.items():
        if summed := total.get(atom, 0) + factor * scale:
            total[atom] = summed
        else:
            total.pop(atom, None)
    return total
