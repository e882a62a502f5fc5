"""One scatter as its kernels see it, and the slots and macros that they share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from farop.protocol.dtypes import ITEMSIZE, MAX_RANK
from farop_service.codegen.expr import Gate
from farop_service.codegen.index import Index
from farop_service.codegen.kernel import Kernel
from farop_service.codegen.position import Position
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import STORED_TYPE, VALUE_TYPE, Read, Reader, Scalar
from farop_service.codegen.sort import Key
from farop_service.plan import Shape, Spec

FUNCTIONS = ("update", "add", "sub", "mul", "min", "max")
"""In the order of the enum in `scatter.cl`."""

MAX_NARROW_KEY = 2**32 - 2
"""Slots and update numbers up to this are sorted as 32-bit words."""

_ON_BOOL = {"add": "max", "mul": "min"}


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
        passed = max(depth, 1) if self.region.tuned else MAX_RANK
        extents = {f"extent{axis}": extent for axis, extent in enumerate((*self.extents, *(1,) * MAX_RANK)[:passed])}
        kernel.sizes(**extents)
        kernel.define(INDEX=ctype, EXTENTS=", ".join(extents))
        self._choose(kernel, "DEPTH", depth)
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
        self._choose(kernel, "FUNCTION", FUNCTIONS.index(function))

    def add_updates(self, kernel: Kernel, lanes: int = 1, batch: int | None = None) -> None:
        """Provides `load_update`, for a vector of `lanes` elements, or `load_updates`, for one in each of a batch."""
        shape = (*self.indices.shape[:-1], *self.row_shape)
        extents = {f"update{n}": self.count for n in range(batch or 1)} | {"vector": self.row // lanes}

        def vectors(*at: Index) -> list[Position]:
            return [position for update in at[:-1] for position in self._vector(shape, lanes, update, at[-1])]

        kernel.load_slot("load_updates" if batch else "load_update", "updates", extents, vectors, stored=True)

    def add_data(self, kernel: Kernel, lanes: int = 1, batch: int | None = None) -> None:
        """Provides `load_data`, or `load_rows` for a batch. On a GPU they load nothing for the slot `slots`."""
        shape, slots = self.region.result.shape, self.slots + self.region.target.gpu
        extents = {f"slot{n}": slots for n in range(batch or 1)} | {"vector": self.row // lanes}

        def vectors(*at: Index) -> Reader[Sequence[Scalar]]:
            elements: list[Scalar] = []
            for slot in at[:-1]:
                gate = slot.within(self.slots) if self.region.target.gpu else ()
                elements += yield from self.data(self._vector(shape, lanes, slot, at[-1]), gate)
            return elements

        kernel.read_slot("load_rows" if batch else "load_data", extents, vectors, stored=True)

    def add_result(self, kernel: Kernel, lanes: int = 1) -> None:
        """Provides `store_result`."""
        extents = {"slot": self.slots, "vector": self.row // lanes}
        shape = self.region.result.shape
        kernel.store_slot("store_result", extents, lambda *at: self._vector(shape, lanes, *at), stored=True)

    def data(self, positions: Sequence[Position], gate: Gate = ()) -> Reader[Sequence[Scalar]]:
        elements = []
        for position in positions:
            elements.append(Scalar.zero(self.dtype) if self.from_zeros else (yield Read("data", position, gate)))
        return elements

    def _vector(self, shape: Shape, lanes: int, number: Index, vector: Index) -> list[Position]:
        start = number * self.row + vector * lanes
        return [Position(shape, start + lane if lane else start) for lane in range(lanes)]

    def _choose(self, kernel: Kernel, macro: str, value: int) -> None:
        """Compiled in where speed matters, and otherwise an argument, so that small scatters share kernels."""
        if self.region.tuned:
            kernel.define(**{macro: value})
        else:
            kernel.sizes(**{macro: value})
