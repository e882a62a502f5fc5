"""Shape rules that several operators share."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from farop_service.ops.base import Invalid
from farop_service.plan import Shape


def axis_of(axis: int, rank: int, path: str = "params.axis") -> int:
    if not -rank <= axis < rank:
        allowed = f", whose axes are {-rank} to {rank - 1}" if rank else ""
        raise Invalid(path, f"axis {axis} is out of range for rank {rank}{allowed}")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int, path: str = "params.axis") -> tuple[int, ...]:
    resolved = tuple(axis_of(axis, rank, path) for axis in axes)
    if len(set(resolved)) < len(resolved):
        raise Invalid(path, f"{list(axes)} names an axis twice")
    return resolved


def broadcast(shapes: Mapping[str, Shape]) -> Shape:
    """NumPy's broadcasting, of the operands with these names."""
    result = []
    for extents in zip_longest(*(reversed(shape) for shape in shapes.values()), fillvalue=1):
        distinct = set(extents) - {1}
        if len(distinct) > 1:
            listed = " and ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
            raise Invalid(f"inputs.{[*shapes][-1]}", f"the shapes of {listed} do not broadcast together")
        result.append(distinct.pop() if distinct else 1)
    return tuple(reversed(result))


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    aligned = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(extent in (1, wanted) for extent, wanted in aligned)
