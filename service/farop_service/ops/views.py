"""Layout operators that show each output element one element of `x`: index maps, which fuse into their reader."""

import math
from typing import Annotated, Any

from pydantic import BeforeValidator

from farop_service.codegen.expr import Expr
from farop_service.codegen.position import Position
from farop_service.codegen.scalar import Read, Reader, Scalar
from farop_service.ops.base import (
    Access,
    Call,
    Integer,
    Integers,
    Invalid,
    Operator,
    P,
    Params,
    PerAxis,
    as_list,
    example,
)
from farop_service.ops.shapes import axes_of, broadcasts_to
from farop_service.plan import Shape, Spec

_MATRIX = [[1, 2, 3], [4, 5, 6]]


class View(Operator[P]):
    free = True

    def shape(self, call: Call[P], source: Shape) -> Shape:
        raise NotImplementedError

    def source(self, call: Call[P], source: Shape, position: Position) -> Position:
        """Where in `x` the output's element at `position` is."""
        raise NotImplementedError

    def infer(self, call: Call[P]) -> Spec:
        return Spec(call.dtype, self.shape(call, call.inputs["x"].shape))

    def access(self, call: Call[P], operand: str) -> Access:
        size, own = call.output.size, call.inputs["x"].size
        return Access(partial=size < own, rereads=size >= 4 * own)

    def element(self, call: Call[P], position: Position, record: Expr | None) -> Reader[Scalar]:
        return (yield Read("x", self.source(call, call.inputs["x"].shape, position)))


class ShapeParams(Params):
    shape: Integers
    """The output's shape."""


class Reshape(View[ShapeParams]):
    name = "reshape"
    doc = "The elements of `x`, in C order, in another shape.\n\nOne size may be -1, and is then worked out."
    params = ShapeParams
    example = example({"shape": [3, -1]}, x=_MATRIX)

    def shape(self, call: Call[ShapeParams], source: Shape) -> Shape:
        wanted, size = call.params.shape, math.prod(source)
        if wanted.count(-1) > 1 or any(extent < -1 for extent in wanted):
            raise Invalid("params.shape", f"sizes cannot be negative, but for a single -1; got {list(wanted)}")
        known = math.prod(extent for extent in wanted if extent != -1)
        if (known == 0 or size % known) if -1 in wanted else known != size:
            raise Invalid("params.shape", f"x {list(source)} has {size} elements, which do not fill {list(wanted)}")
        return tuple(size // known if extent == -1 else extent for extent in wanted)

    def access(self, call: Call[ShapeParams], operand: str) -> Access:
        return Access(in_step=True)

    def source(self, call: Call[ShapeParams], source: Shape, position: Position) -> Position:
        return position.reshaped(source)


class BroadcastTo(View[ShapeParams]):
    name = "broadcast_to"
    doc = "`x` repeated to fill a shape, by NumPy's broadcasting rule."
    params = ShapeParams
    example = example({"shape": [2, 3]}, x=[1, 2, 3])

    def shape(self, call: Call[ShapeParams], source: Shape) -> Shape:
        wanted = call.params.shape
        if any(extent < 0 for extent in wanted) or not broadcasts_to(source, wanted):
            raise Invalid("params.shape", f"x {list(source)} does not broadcast to {list(wanted)}")
        return wanted

    def source(self, call: Call[ShapeParams], source: Shape, position: Position) -> Position:
        return position.broadcast_from(source)


class TransposeParams(Params):
    axes: Integers | None = None
    """For each axis of the output, the axis of `x` that it is. By default they are reversed."""


class Transpose(View[TransposeParams]):
    name = "transpose"
    doc = "`x` with its axes in another order."
    params = TransposeParams
    example = example({"axes": [1, 0]}, x=_MATRIX)

    def _order(self, params: TransposeParams, rank: int) -> tuple[int, ...]:
        if params.axes is None:
            return tuple(reversed(range(rank)))
        if len(params.axes) != rank:
            raise Invalid("params.axes", f"axes {list(params.axes)} must name each of the {rank} axes of x once")
        return axes_of(params.axes, rank, "params.axes")

    def shape(self, call: Call[TransposeParams], source: Shape) -> Shape:
        return tuple(source[axis] for axis in self._order(call.params, len(source)))

    def source(self, call: Call[TransposeParams], source: Shape, position: Position) -> Position:
        order = self._order(call.params, len(source))
        return position.to(source, (position.coords[order.index(axis)] for axis in range(len(source))))


Bounds = Annotated[tuple[Integer | None, ...], PerAxis, BeforeValidator(as_list, Integer | list[Integer | None])]


class SliceParams(Params):
    starts: Bounds
    """Where each range starts. Negative counts from the end, and `null` is as in Python's `[:n]`."""
    ends: Bounds
    """Where each range ends, exclusive. Ranges are clipped to the axis."""
    axes: Integers | None = None
    """The axis of each range. By default the first ones."""
    steps: Integers | None = None
    """The step of each range, which may be negative. By default 1."""


class Slice(View[SliceParams]):
    name = "slice"
    doc = "Ranges of `x` along some axes, as Python's `x[start:end:step]`."
    params = SliceParams
    example = example({"starts": [1], "ends": [3], "axes": [1]}, x=_MATRIX)

    def _ranges(self, params: SliceParams, source: Shape) -> list[range]:
        count = len(params.starts)
        axes = range(count) if params.axes is None else params.axes
        steps = (1,) * count if params.steps is None else params.steps
        for name, given in (("ends", params.ends), ("axes", axes), ("steps", steps)):
            if len(given) != count:
                raise Invalid(f"params.{name}", f"starts has {count} entries, but {name} has {len(given)}")
        if 0 in steps:
            raise Invalid("params.steps", f"a step cannot be 0, but steps is {list(steps)}")
        ranges = [range(extent) for extent in source]
        resolved = axes_of(axes, len(source), "params.axes")
        for axis, start, end, step in zip(resolved, params.starts, params.ends, steps, strict=True):
            ranges[axis] = ranges[axis][start:end:step]
        return ranges

    def shape(self, call: Call[SliceParams], source: Shape) -> Shape:
        return tuple(len(taken) for taken in self._ranges(call.params, source))

    def source(self, call: Call[SliceParams], source: Shape, position: Position) -> Position:
        pairs = zip(position.coords, self._ranges(call.params, source), strict=True)
        return position.to(source, (i * (taken.step if len(taken) > 1 else 1) + taken.start for i, taken in pairs))


OPERATORS: list[Operator[Any]] = [Reshape(), BroadcastTo(), Transpose(), Slice()]
