"""Assembles one kernel from a skeleton, and fills the skeleton's slots with fused code.

A skeleton is a `.cl` file whose kernel is declared as `kernel void name(PARAMS)`. It reaches tensors through slots,
generated functions that it calls as `slot(ARGS, variables..., values)`, where `values` is a private array with one
element for each lane. A slot may only be called with its variables inside the extents that it was made with.
"""

from collections.abc import Callable, Mapping, Sequence

import farop_kernels
from farop_service.codegen.affine import AffineScope
from farop_service.codegen.arguments import Arguments
from farop_service.codegen.expr import Constant, Expr, Library, Name, Pointer, Size, Store
from farop_service.codegen.index import INT_MAX, Index, Scope, reciprocal
from farop_service.codegen.position import Position
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import STORED_TYPE, VALUE_TYPE, Read, Reader, Scalar, library_of
from farop_service.codegen.writer import VECTOR_BYTES, Writer
from farop_service.plan import Launch, Shape, Target

Extents = Mapping[str, int]
"""A slot's variables in order, each with the number of values that it takes."""

Lanes = Callable[..., Sequence[Position]]
"""Given an Index for each variable, the position of each lane."""

Adjust = Callable[[Position, Expr], Reader[Expr]]
"""Finishes a result with the help of operands, before it is rounded."""


def groups_for(items: int, size: int) -> int:
    """How many groups of `size` cover the items."""
    return -(-items // size)


def power_of_two_from(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def group_size(target: Target, wanted: int) -> int:
    """`wanted`, or the largest power of two that the device allows in a group."""
    return min(wanted, 1 << target.max_group_size.bit_length() - 1)


class Kernel:
    def __init__(self, region: Region, *skeletons: str, **macros: str | int) -> None:
        """`skeletons` name `.cl` files, which follow the slots in that order. Macros make variants: keep them few."""
        self._region = region
        self._skeletons = skeletons
        self._macros = macros
        self._arguments = Arguments()
        self._libraries: dict[Library, None] = {}
        self._slots: list[str] = []
        self._largest = 0

    def define(self, **macros: str | int) -> None:
        self._macros |= macros

    def use_functions(self, ctype: str) -> None:
        """Lets the skeleton call the scalar functions of a value type, as `TYPED(maximum, T)(a, b)`."""
        self._libraries[library_of(ctype)] = None

    def sizes(self, **sizes: int) -> None:
        """Passes each as an `idx` argument of that name. `idx` is wide enough for twice the largest."""
        for name, value in sizes.items():
            self._largest = max(self._largest, abs(value))
            self._arguments.scalar(Size(value), name)

    def divisors(self, **divisors: int) -> None:
        """Like `sizes`, and lets the skeleton use `DIVIDE(n, name)`, which is fast, for n from 0 to 2^31 - 1."""
        self.sizes(**divisors)
        for name, divisor in divisors.items():
            for part, value in zip(("multiplier", "shift"), reciprocal(max(divisor, 1)), strict=True):
                self._arguments.scalar(Size(value, ctype="uint"), f"{name}_{part}")

    def constants(self, **constants: Constant) -> None:
        for name, constant in constants.items():
            self._arguments.scalar(constant, name)

    def buffers(self, **pointers: Pointer) -> None:
        """Passes each as a pointer of that name."""
        for name, pointer in pointers.items():
            if (passed := self._arguments.pointer(pointer, name)) != name:
                self._macros[name] = passed

    def expose_check(self) -> None:
        """Adds the slot `check_record(ARGS, &record)`, which yields the `record_pointer` that `report_index` takes."""
        record = self._region.check_record()
        self._add_slot("check_record", {}, f"{record.ctype} *values", [record], [], Scope())

    def read_slot(
        self, name: str, extents: Extents, reader: Callable[..., Reader[Sequence[Scalar]]], stored: bool = False
    ) -> None:
        """A slot that yields whatever `reader` makes of the operands: values, or their bits if `stored`."""
        scope, variables = self._variables(extents)
        results = [s.stored if stored else s.value for s in self._region.read(reader(*variables))]
        self._add_slot(name, extents, f"{results[0].ctype} *values", results, [], scope)

    def load_slot(self, name: str, operand: str, extents: Extents, lanes: Lanes, stored: bool = False) -> None:
        """A slot that yields elements of one operand."""

        def reader(*variables: Index) -> Reader[Sequence[Scalar]]:
            elements = []
            for position in lanes(*variables):
                elements.append((yield Read(operand, position)))
            return elements

        self.read_slot(name, extents, reader, stored)

    def store_slot(
        self, name: str, extents: Extents, lanes: Lanes, stored: bool = False, adjust: Adjust | None = None
    ) -> None:
        """A slot that takes results, rounds them unless they are `stored` bits, runs the epilogue and stores."""
        scope, variables = self._variables(extents)
        positions = lanes(*variables)
        dtype = self._region.result.dtype
        ctype, convert = (STORED_TYPE[dtype], Scalar.from_stored) if stored else (VALUE_TYPE[dtype], Scalar.from_value)

        def reader() -> Reader[Sequence[Scalar]]:
            elements = []
            for lane, position in enumerate(positions):
                given = Name(ctype, f"values[{lane}]")
                elements.append(convert(dtype, (yield from adjust(position, given)) if adjust else given))
            return elements

        results = self._region.read(reader())
        self._add_slot(name, extents, f"const {ctype} *values", [], self._region.finish(positions, results), scope)

    def map_slot(self, name: str, extents: Extents, lanes: Lanes) -> None:
        """A slot without `values` that computes and stores the outputs of a region with no anchor."""
        scope, variables = self._variables(extents)
        self._add_slot(name, extents, None, [], self._region.finish(lanes(*variables), None), scope)

    def split_map_slots(self, extents: Extents, lanes: Lanes, store_lanes: Lanes) -> None:
        """A map slot with one output, in two halves: `compute` yields the output's bits, and `deliver` stores them."""
        scope, variables = self._variables(extents)
        stores = self._region.finish(lanes(*variables), None)
        output = stores[0].pointer
        self._add_slot("compute", extents, f"{output.ctype} *values", [store.value for store in stores], [], scope)
        scope, variables = self._variables(extents)
        addresses = [position.flat.address for position in store_lanes(*variables)]
        stores = [Store(output, at, Name(output.ctype, f"values[{lane}]")) for lane, at in enumerate(addresses)]
        self._add_slot("deliver", extents, f"const {output.ctype} *values", [], stores, scope)

    def launch(self, entry: str, groups: int | Shape, items_each: int | Shape) -> None:
        counts, sizes = ((n,) if isinstance(n, int) else n for n in (groups, items_each))
        target = self._region.target
        # Skeletons add strides to positions before they compare them, hence the margin.
        wide = not target.gpu or self._largest > INT_MAX // 2
        signature, scalars = self._arguments.declare(8 if wide else 4, target.max_parameter_bytes)
        macros = {"GPU": int(target.gpu), "PTX": target.ptx, "WIDE_INDEX": int(wide), "FLOAT64": int(target.float64)}
        source = [
            *(f"#define {name} {value}" for name, value in macros.items()),
            farop_kernels.source("prelude"),
            *(farop_kernels.instantiate(*library) for library in self._libraries),
            '#line 1 "generated"',
            signature,
            *self._slots,
            *(f"#define {name} {value}" for name, value in self._macros.items()),
            *(farop_kernels.source(skeleton) for skeleton in self._skeletons),
        ]
        global_size = tuple(count * size for count, size in zip(counts, sizes, strict=True))
        self._region.add(Launch("\n".join(source), entry, global_size, sizes, self._arguments.buffers, scalars, ()))

    def _variables(self, extents: Extents) -> tuple[Scope, list[Index]]:
        scope = AffineScope() if self._region.tuned else Scope()
        return scope, [scope.variable(f"{name}_", extent) for name, extent in extents.items()]

    def _add_slot(
        self, name: str, extents: Extents, values: str | None, results: list[Expr], stores: list[Store], scope: Scope
    ) -> None:
        # A CPU compiler vectorises the loop around a slot, and does it best on plain element accesses.
        vector_bytes = VECTOR_BYTES if self._region.target.gpu else 1
        body = Writer(self._arguments, self._libraries, vector_bytes).write(results, stores)
        parameters = ["PARAMS", *(f"const idx {variable}_" for variable in extents), *([values] if values else [])]
        self._slots.append(f"INLINE void {name}({', '.join(parameters)})\n{{\n{body}}}")
        self._largest = max(self._largest, scope.largest)
