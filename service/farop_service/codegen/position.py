"""An element of a tensor, known by its flat position or by its coordinates."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

from farop_service.codegen.index import Coordinate, Index
from farop_service.plan import Shape


def unravel(flat: Index, shape: Sequence[int]) -> tuple[Index, ...]:
    coords = []
    for extent in reversed(shape[1:]):
        flat, coordinate = divmod(flat, extent)
        coords.append(coordinate)
    return (flat, *reversed(coords)) if shape else ()


def ravel(coords: Sequence[Coordinate], shape: Sequence[int]) -> Coordinate:
    flat = coords[0] if coords else 0
    for coordinate, extent in zip(coords[1:], shape[1:], strict=True):
        flat = flat * extent + coordinate
    return flat


class Position:
    """Coordinates are worked out only when an operator asks, so elementwise chains and reshapes never divide."""

    def __init__(self, shape: Shape, flat: Index) -> None:
        self.shape = shape
        self.flat = flat

    @cached_property
    def coords(self) -> tuple[Index, ...]:
        return unravel(self.flat, self.shape)

    def to(self, shape: Shape, coords: Iterable[Coordinate]) -> "Position":
        """The element at `coords` of another tensor."""
        scope = self.flat.scope
        indices = tuple(scope.constant(c) if isinstance(c, int) else c for c in coords)
        flat = ravel(indices, shape)
        position = Position(shape, scope.constant(flat) if isinstance(flat, int) else flat)
        position.coords = indices
        return position

    def reshaped(self, shape: Shape) -> "Position":
        return self if shape == self.shape else Position(shape, self.flat)

    def broadcast_from(self, shape: Shape) -> "Position":
        """The element of a tensor of `shape` that broadcasting puts here."""
        if math.prod(shape) == math.prod(self.shape):
            return self.reshaped(shape)
        # Neighbouring axes that are both kept or both repeated act as one.
        extents: list[int] = []
        kept: list[bool] = []
        for extent, source in zip(self.shape, (1,) * (len(self.shape) - len(shape)) + shape, strict=True):
            if kept and (extent == 1 or kept[-1] == (source != 1)):
                extents[-1] *= extent
            elif extent != 1:
                extents.append(extent)
                kept.append(source != 1)
        axes = [axis for axis, keep in enumerate(kept) if keep]
        coords = unravel(self.flat, extents)
        return self.to(tuple(extents[axis] for axis in axes), (coords[axis] for axis in axes)).reshaped(shape)
