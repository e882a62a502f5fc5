"""A fold turns each set of elements along some axes into one state. A reduction stores a result for each state; a
normaliser uses it to rescale the elements. This module describes folds, and `fold_rules.lower_fold` launches them."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from farop.protocol.dtypes import ITEMSIZE
from farop_service.codegen.expr import Constant, Pointer
from farop_service.codegen.index import Index
from farop_service.codegen.kernel import Adjust, Extents, Kernel
from farop_service.codegen.position import Position, unravel
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import STORED_TYPE, VALUE_TYPE
from farop_service.plan import Shape, Spec, Target

_BYTES = {ctype: ITEMSIZE[dtype] for dtype, ctype in STORED_TYPE.items()}


def total_type(dtype: str, target: Target) -> str:
    """What batches of floats are added up in. A CPU's few accumulators take so many that float would drift."""
    return "double" if target.float64 and not target.gpu else VALUE_TYPE[dtype]


class Axes(NamedTuple):
    """A shape with like neighbours merged: kept and reduced extents in turn, starting and ending with a kept one."""

    extents: Shape

    @classmethod
    def of(cls, shape: Shape, reduced: Collection[int]) -> "Axes":
        axes = [axis for axis, extent in enumerate(shape) if extent != 1]
        runs = [(flag, math.prod(shape[axis] for axis in run)) for flag, run in groupby(axes, reduced.__contains__)]
        if not any(flag for flag, _ in runs):
            return cls((1, 1, math.prod(shape)))
        return cls((1,) * runs[0][0] + tuple(extent for _, extent in runs) + (1,) * runs[-1][0])

    @property
    def outputs(self) -> int:
        return math.prod(self.extents[::2])

    @property
    def length(self) -> int:
        """How many elements each output is made from."""
        return math.prod(self.extents[1::2])

    @property
    def inner(self) -> int:
        """How many outputs have their elements side by side."""
        return self.extents[-1]

    @property
    def line(self) -> int:
        """How many of one output's elements are evenly spaced; they are neighbours if `inner` is 1."""
        return self.extents[-2]

    def flat(self, output: Index, place: Index) -> Index:
        kept, reduced = unravel(output, self.extents[::2]), unravel(place, self.extents[1::2])
        flat = kept[0]
        for axis, extent in enumerate(self.extents[1:], 1):
            flat = flat * extent + (reduced if axis % 2 else kept)[axis // 2]
        return flat


Flats = Callable[..., Sequence[Index]]
"""Given an Index for each of a slot's variables, the flat position of each lane."""


class Stage(NamedTuple):
    """Which of a fold's launches this is. With one part there is only one, which neither splits nor gathers."""

    parts: int = 1
    partials: Pointer | None = None
    splits: bool = False
    gathers: bool = False


@dataclass(frozen=True)
class Fold:
    x: Spec
    axes: Axes
    macros: Mapping[str, str | int]
    """They choose and shape a section of `fold.cl`."""
    state: Sequence[str]
    """The C type of each field of a State."""
    normalises: bool = False
    constants: Mapping[str, Constant] = field(default_factory=dict)
    adjust: Adjust | None = None
    """What a normaliser does to each result before it is rounded."""

    @property
    def state_bytes(self) -> int:
        return len(self.state) * max(_BYTES[ctype] for ctype in self.state)

    def stages(self, region: Region, parts: int) -> Iterator[Stage]:
        if parts == 1:
            yield Stage()
        else:
            partials = region.scratch("uchar", 1, parts * self.axes.outputs * self.state_bytes)
            yield Stage(parts, partials, splits=True)
            yield Stage(parts, partials, gathers=True)

    def kernel(self, region: Region, stage: Stage, *skeletons: str, **macros: int) -> Kernel:
        types = {"T": VALUE_TYPE[self.x.dtype], "Result": VALUE_TYPE[region.result.dtype]}
        kernel = Kernel(region, "fold", *skeletons, **types, SURE=1, ONE_BATCH=0, **macros)
        kernel.define(**{name: int(value) if isinstance(value, bool) else value for name, value in self.macros.items()})
        kernel.define(NORMALISES=int(self.normalises), SPLITS=int(stage.splits), GATHERS=int(stage.gathers))
        for ctype in (types["T"], *(self.macros[name] for name in ("Total", "Brief") if name in self.macros)):
            kernel.use_functions(str(ctype))
        kernel.sizes(outputs=self.axes.outputs, length=self.axes.length)
        kernel.constants(**self.constants)
        if stage.partials:
            kernel.buffers(partials=stage.partials)
            kernel.sizes(parts=stage.parts, all_partials=stage.parts * self.axes.outputs)
        return kernel

    def element_slots(self, kernel: Kernel, stage: Stage, extents: Extents, flats: Flats, suffix: str = "") -> None:
        """`load` for these elements of `x`, and a normaliser's `store` for the same, where the stage needs them."""

        def lanes(*variables: Index) -> list[Position]:
            return [Position(self.x.shape, flat) for flat in flats(*variables)]

        if self.normalises or not stage.gathers:
            kernel.load_slot(f"load{suffix}", "x", extents, lanes)
        if self.normalises and not stage.splits:
            kernel.store_slot(f"store{suffix}", extents, lanes, adjust=self.adjust)

    def result_slot(self, kernel: Kernel, stage: Stage, shape: Shape, lanes: int = 1) -> None:
        """A reduction's `store`, for a vector of outputs, where the stage needs it."""
        if not self.normalises and not stage.splits:
            extents = {"vector": self.axes.outputs // lanes}
            kernel.store_slot("store", extents, lambda at: [Position(shape, flat) for flat in vector(at, lanes)])


def vector(number: Index, lanes: int) -> list[Index]:
    return [number * lanes + lane for lane in range(lanes)] if lanes > 1 else [number]
