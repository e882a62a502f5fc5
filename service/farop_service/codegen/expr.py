"""Expressions of generated code: a DAG whose nodes each become one OpenCL C statement."""

from typing import NamedTuple


class Library(NamedTuple):
    """A file of scalar functions, instantiated for one C type."""

    file: str
    ctype: str


class Expr:
    """`template` with its `{}` filled by the operands. Compared by identity."""

    __slots__ = ("ctype", "library", "operands", "template")

    def __init__(self, ctype: str, template: str, *operands: "Expr", library: Library | None = None) -> None:
        self.ctype = ctype
        self.template = template
        self.operands = operands
        self.library = library


class Name(Expr):
    """A parameter or literal, which needs no statement."""

    __slots__ = ()


class Size(Expr):
    """An integer that comes from a shape, passed as a kernel argument so that other shapes can share the kernel.

    Sizes with equal values and the same `role` share an argument. Those with no role never do, which keeps the
    source the same whatever the values are.
    """

    __slots__ = ("role", "value")

    def __init__(self, value: int, role: str | None = None, ctype: str = "idx") -> None:
        super().__init__(ctype, "")
        self.value = value
        self.role = role


class Constant(Expr):
    """A number from the request, passed as a kernel argument."""

    __slots__ = ("data",)

    def __init__(self, ctype: str, data: bytes) -> None:
        super().__init__(ctype, "")
        self.data = data


class Pointer(Expr):
    """One of the plan's buffers, as an array of `ctype`."""

    __slots__ = ("buffer", "itemsize", "length", "written")

    def __init__(self, buffer: int, ctype: str, itemsize: int, length: int, written: bool = False) -> None:
        super().__init__(ctype, "")
        self.buffer = buffer
        self.itemsize = itemsize
        self.length = length
        self.written = written


class Address(NamedTuple):
    """Element `base + offset`, where `base` is known to be a multiple of `alignment`."""

    base: Expr
    offset: int
    alignment: int


Gate = tuple[Expr, ...]
"""Conditions that must all hold. The empty gate is open."""


class Load(Expr):
    """An element of a buffer, or zero where the gate is shut. Neighbouring loads are merged when they are written."""

    __slots__ = ("address", "gate", "pointer")

    def __init__(self, pointer: Pointer, address: Address, gate: Gate) -> None:
        super().__init__(pointer.ctype, "", pointer, address.base, *gate)
        self.pointer = pointer
        self.address = address
        self.gate = gate


class Store(NamedTuple):
    pointer: Pointer
    address: Address
    value: Expr


def all_of(gate: Gate) -> Expr:
    # `&` rather than `&&`: no branches, so loops over it stay vectorisable.
    return Expr("int", " & ".join(["{}"] * len(gate)) or "1", *gate)
