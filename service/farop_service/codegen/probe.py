"""Finds out how a region walks its buffers, by evaluating it on symbolic positions and looking at the loads."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from farop_service.codegen.affine import AffineIndex, AffineScope, Atom
from farop_service.codegen.expr import Expr, Load, Store
from farop_service.codegen.index import Coordinate, Index
from farop_service.codegen.position import Position
from farop_service.codegen.region import Region
from farop_service.codegen.writer import reachable


class Axis(NamedTuple):
    """A digit of the output's flat position, and how far a load moves when it goes up by one."""

    unit: int
    extent: int
    stride: int


class Crossing(NamedTuple):
    """A transposition, seen as planes whose output is contiguous across and whose input is contiguous down."""

    across: Axis
    down: Axis

    def flat(self, plane: Index, row: Coordinate, column: Index) -> Index:
        outer, inner = divmod(plane, self.down.unit // self.across.extent)
        return (outer * self.down.extent + row) * self.down.unit + inner * self.across.extent + column


class Probe:
    """The expressions of a region without an anchor, for a work-item that does the flat positions `lanes` gives."""

    def __init__(self, region: Region, extents: Sequence[int], lanes: Callable[..., Sequence[Index]]) -> None:
        self._scope = AffineScope()
        self._size = region.result.size
        self.variables = [self._scope.variable(f"v{n}", extent) for n, extent in enumerate(extents)]
        positions = [Position(region.result.shape, flat) for flat in lanes(*self.variables)]
        self.stores: list[Store] = region.finish(positions, None)
        self.exprs = reachable(store.value for store in self.stores)
        self.loads = [expr for expr in self.exprs if isinstance(expr, Load)]

    @classmethod
    def flat(cls, region: Region) -> "Probe":
        return cls(region, [region.result.size], lambda element: [element])

    def _unit(self, atom: Atom) -> int | None:
        """`d`, if the atom is the first variable divided by `d`."""
        variable = self.variables[0]
        assert isinstance(variable, AffineIndex)
        if atom in variable.terms:
            return 1
        divides_variable = atom.numerator is not None and atom.numerator.key == variable.key
        return atom.divisor if divides_variable else None

    def _used_atoms(self) -> list[Atom]:
        used = set(self.exprs)
        return [atom for atom in self._scope.atoms if atom.expr in used]

    def periods(self) -> list[int]:
        """The numbers that a flat position gets divided by, smallest first."""
        return sorted({unit for atom in self._used_atoms() if (unit := self._unit(atom))} - {1})

    def axes(self, load: Load) -> list[Axis] | None:
        """A flat probe's load as a strided view, with merged axes, innermost first. None if it is not one."""
        factors = {self._unit(atom): factor for atom, factor in self._scope.sums[load.address.base].items()}
        if None in factors:
            return None
        units = sorted({1, self._size, *filter(None, factors)})
        if any(outer % inner for inner, outer in pairwise(units)):
            return None
        return [
            Axis(
                unit,
                following // unit,
                sum(factors.get(inner, 0) * (unit // inner) for inner in units if inner <= unit),
            )
            for unit, following in pairwise(units)
        ]

    def crossing(self, beyond: int = 2) -> Crossing | None:
        """For a flat probe of one output: how a large input lies across it, if one does."""
        for load in self.loads if len(self.stores) == 1 else ():
            axes = self.axes(load)
            if axes and load.pointer.length * 4 > self._size and abs(axes[0].stride) > beyond and axes[0].extent > 4:
                for axis in axes[1:]:
                    if axis.stride == 1:
                        return Crossing(axes[0], axis)
        return None

    def irregular(self, variable: Index) -> int:
        """How many divisions, clamps and looked-up indices change with the variable."""
        moving: set[Expr] = {variable.expr}
        for expr in self.exprs:
            if not moving.isdisjoint(expr.operands):
                moving.add(expr)
        return sum(atom.expr in moving and atom.expr is not variable.expr for atom in self._used_atoms())
