"""One scatter as its kernels see it, and the slots and macros that they share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from farop.protocol.dtypes import ITEMSIZE, MAX_RANK
from farop_service.codegen.expr import Expr, Gate
from farop_service.codegen.index import Index
from farop_service.codegen.kernel import Kernel, groups_for
from farop_service.codegen.position import Position
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import STORED_TYPE, VALUE_TYPE, Read, Reader, Scalar
from farop_service.codegen.sort import Key
from farop_service.plan import Shape, Spec

FUNCTIONS = ("update", "add", "sub", "mul", "min", "max")
"""In the order of the enum in `scatter.cl`."""

MAX_NARROW_KEY = 2**32 - 3
"""Slots and update numbers up to this are sorted as 32-bit words."""

_ON_BOOL = {"add": "max", "mul": "min"}


class Lanes(NamedTuple):
    """A vector is `stripes` runs of `adjacent` elements, spread evenly over a row that `adjacent` divides."""

    adjacent: int
    stripes: int = 1

    @property
    def total(self) -> int:
        return self.adjacent * self.stripes

    def vectors(self, row: int) -> int:
        return groups_for(row, self.total)


ONE_LANE = Lanes(1)


def choose(kernel: Kernel, compiled_in: bool, **values: int) -> None:
    """Values are compiled in where speed matters, and are otherwise arguments, so that small scatters share kernels."""
    if compiled_in:
        kernel.define(**values)
    else:
        kernel.sizes(**values)


@dataclass(frozen=True)
class Job:
    """`count` updates, each a row of `row` elements, go into a table of `slots` such rows."""

    region: Region
    indices: Spec
    function: str
    checked: bool
    from_zeros: bool
    in_place: bool

    @property
    def dtype(self) -> str:
        return self.region.result.dtype

    @property
    def stored_type(self) -> str:
        return STORED_TYPE[self.dtype]

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    @property
    def value_size(self) -> int:
        """The bytes of the type that elements are combined in."""
        return 4 if VALUE_TYPE[self.dtype] == "float" else self.itemsize

    @property
    def extents(self) -> Shape:
        return self.region.result.shape[: self.indices.shape[-1]]

    @property
    def row_shape(self) -> Shape:
        return self.region.result.shape[self.indices.shape[-1] :]

    @property
    def count(self) -> int:
        return math.prod(self.indices.shape[:-1])

    @property
    def slots(self) -> int:
        return math.prod(self.extents)

    @property
    def row(self) -> int:
        return math.prod(self.row_shape)

    @property
    def key(self) -> Key:
        return Key("uint", 4) if max(self.slots, self.count) <= MAX_NARROW_KEY else Key("ulong", 8)

    def kernel(self, *skeletons: str, **macros: str | int) -> Kernel:
        kernel = Kernel(self.region, "scatter", *skeletons, **self.key.macros, **macros)
        kernel.define(CHECKED=int(self.checked), IN_PLACE=int(self.in_place))
        kernel.sizes(count=self.count, slots=self.slots)
        return kernel

    def add_indices(self, kernel: Kernel) -> None:
        """Provides `slot_of` and `report_miss`."""
        depth, ctype = len(self.extents), VALUE_TYPE[self.indices.dtype]
        # A GPU cannot overlap the loads of loops whose length it does not know.
        fixed = self.region.tuned or (self.region.target.gpu and depth == 1)
        passed = max(depth, 1) if fixed else MAX_RANK
        extents = {f"extent{axis}": extent for axis, extent in enumerate((*self.extents, *(1,) * MAX_RANK)[:passed])}
        kernel.sizes(**extents)
        kernel.define(INDEX=ctype, EXTENTS=", ".join(extents))
        choose(kernel, fixed, DEPTH=depth)
        kernel.load_slot(
            "load_index",
            "indices",
            {"update": self.count, "axis": depth},
            lambda update, axis: [Position(self.indices.shape, update * depth + axis)],
        )
        if self.checked:
            kernel.use_functions(ctype)
            kernel.expose_check()

    def add_arithmetic(self, kernel: Kernel) -> None:
        """Provides `term` and `combine`, and the conversions between STORED and VALUE."""
        stored, value = self.stored_type, VALUE_TYPE[self.dtype]
        if stored != value:
            to_value, to_stored = f"unpack_{self.dtype}(x)", f"pack_{self.dtype}(x)"
        else:
            to_value = "((x) != 0)" if self.dtype == "bool" else "(x)"
            to_stored = f"canonical_{value}(x)" if value in ("float", "double") else "(x)"
        kernel.use_functions(value)
        kernel.define(STORED=stored, VALUE=value, **{"TO_VALUE(x)": to_value, "TO_STORED(x)": to_stored})
        function = _ON_BOOL.get(self.function, self.function) if self.dtype == "bool" else self.function
        choose(kernel, self.region.tuned, FUNCTION=FUNCTIONS.index(function))

    def add_updates(self, kernel: Kernel, lanes: Lanes = ONE_LANE, batch: int | None = None) -> None:
        """Provides `load_update`, for one vector, or `load_updates`, for one in each of a batch."""
        shape = (*self.indices.shape[:-1], *self.row_shape)
        extents = {f"update{n}": self.count for n in range(batch or 1)} | {"vector": lanes.vectors(self.row)}

        def vectors(*at: Index) -> list[Position]:
            return [position for update in at[:-1] for position in self._vector(shape, lanes, update, at[-1])]

        kernel.load_slot("load_updates" if batch else "load_update", "updates", extents, vectors, stored=True)

    def add_data(self, kernel: Kernel, lanes: Lanes = ONE_LANE, batch: int | None = None) -> None:
        """Provides `load_data`, or `load_rows` for a batch. On a GPU they load nothing for the slot `slots`."""
        shape, slots = self.region.result.shape, self.slots + self.region.target.gpu
        extents = {f"slot{n}": slots for n in range(batch or 1)} | {"vector": lanes.vectors(self.row)}

        def vectors(*at: Index) -> Reader[Sequence[Scalar]]:
            elements: list[Scalar] = []
            for slot in at[:-1]:
                gate = slot.within(self.slots) if self.region.target.gpu else ()
                elements += yield from self.data(self._vector(shape, lanes, slot, at[-1]), gate)
            return elements

        kernel.read_slot("load_rows" if batch else "load_data", extents, vectors, stored=True)

    def add_result(self, kernel: Kernel, lanes: Lanes = ONE_LANE) -> None:
        """Provides `store_result`."""
        extents = {"slot": self.slots, "vector": lanes.vectors(self.row)}
        shape = self.region.result.shape
        kernel.store_slot("store_result", extents, lambda *at: self._vector(shape, lanes, *at), stored=True)

    def data(self, positions: Sequence[Position], gate: Gate = ()) -> Reader[Sequence[Scalar]]:
        elements = []
        for position in positions:
            elements.append(Scalar.zero(self.dtype) if self.from_zeros else (yield Read("data", position, gate)))
        return elements

    def _vector(self, shape: Shape, lanes: Lanes, number: Index, vector: Index) -> list[Position]:
        scope, runs = vector.scope, self.row // lanes.adjacent
        stripes = [vector, *(vector + stripe * lanes.vectors(self.row) for stripe in range(1, lanes.stripes))]
        if lanes.stripes > 1:
            # A last stripe that is past the end of the row repeats the first, which only this work-item touches.
            operands = stripes[-1].expr, scope.constant(runs).expr, vector.expr
            stripes[-1] = scope.opaque(scope.shared(Expr("idx", "{0} < {1} ? {0} : {2}", *operands)), 0, runs - 1)
        starts = (number * self.row + stripe * lanes.adjacent for stripe in stripes)
        return [Position(shape, start + lane if lane else start) for start in starts for lane in range(lanes.adjacent)]
