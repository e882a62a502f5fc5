"""matmul: NumPy's matrix product."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from farop.protocol.dtypes import NUMBERS
from farop_service.codegen.expr import Gate
from farop_service.codegen.index import Index
from farop_service.codegen.position import Position
from farop_service.codegen.product import THIN, lower_product
from farop_service.codegen.product.problem import Factor, Product, operand_fetch, position_in
from farop_service.codegen.region import Region
from farop_service.ops.base import Access, Call, Invalid, Operand, Operator, Params, example
from farop_service.ops.shapes import broadcast
from farop_service.plan import Shape, Spec


class _Sizes(NamedTuple):
    batch: Shape
    rows: int
    depth: int
    columns: int


def _sizes(call: Call[Params]) -> _Sizes:
    x1, x2 = call.inputs["x1"].shape, call.inputs["x2"].shape
    for name, shape in (("x1", x1), ("x2", x2)):
        if not shape:
            raise Invalid(f"inputs.{name}", f"{name} must have at least one axis; to scale by a number, use multiply")
    rows, depth = (1, *x1)[-2:]
    other_depth, columns = x2[-2:] if len(x2) > 1 else (x2[0], 1)
    if depth != other_depth:
        axis = "next to last" if len(x2) > 1 else "only"
        message = f"the last axis of x1 {list(x1)} must be as long as the {axis} axis of x2 {list(x2)}"
        raise Invalid("inputs.x2", f"{message}, but they are {depth} and {other_depth}")
    try:
        return _Sizes(broadcast({"x1": x1[:-2], "x2": x2[:-2]}), rows, depth, columns)
    except Invalid:
        message = f"the axes before the last two of x1 {list(x1)} and x2 {list(x2)} do not broadcast together"
        raise Invalid("inputs.x2", message) from None


def _factor(call: Call[Params], operand: str, batch: Shape, matrix: tuple[int, int]) -> Factor:
    """The operand as a stack of matrices, which the product's batches draw from by broadcasting."""
    own = call.inputs[operand].shape
    stack = own[:-2] if batch else ()
    shape, is_left = (math.prod(stack), *matrix), operand == "x1"

    def locate(number: Index, outer: Index, tap: Index, term: Index) -> tuple[Sequence[Index], Gate]:
        which = Position(batch, number).broadcast_from(stack).flat
        return ((which, outer, term) if is_left else (which, term, outer)), ()

    fetch = operand_fetch(operand, lambda *coords: position_in(shape, coords).reshaped(own))
    return Factor(call.dtype, shape, fetch, locate, 2 if is_left else 1, 1 if is_left else 2, along_depth=is_left)


class Matmul(Operator[Params]):
    name = "matmul"
    doc = """The matrix product of `x1` and `x2`, as NumPy's.

Axes before the last two are a batch, and broadcast. An operand with one axis is a row on the left or a column on the
right, and that axis is left out of the result. 16-bit floats are summed in float32 and rounded once; float32 is
computed in full precision. Integers wrap."""
    inputs = Operand("x1"), Operand("x2")
    params = Params
    dtypes = NUMBERS
    example = example(x1=[[1, 2, 3], [4, 5, 6]], x2=[[1, 0], [0, 1], [1, 1]])

    def infer(self, call: Call[Params]) -> Spec:
        batch, rows, _, columns = _sizes(call)
        kept = (size for name, size in (("x1", rows), ("x2", columns)) if len(call.inputs[name].shape) > 1)
        return Spec(call.dtype, (*batch, *kept))

    def access(self, call: Call[Params], operand: str) -> Access:
        products = call.output.size * _sizes(call).depth
        return Access(copies=16, rereads=products > THIN * call.inputs[operand].size, partial=not products)

    def work(self, call: Call[Params]) -> int:
        return call.output.size * max(_sizes(call).depth, 1)

    def lower(self, call: Call[Params], region: Region) -> None:
        batch, rows, depth, columns = _sizes(call)
        if math.prod(call.inputs["x2"].shape[:-2]) == 1:
            # One right-hand matrix serves them all, so the left-hand ones are the rows of one tall matrix.
            batch, rows = (), math.prod(batch) * rows
        shape = math.prod(batch), rows, columns
        product = Product(
            call.dtype,
            *shape,
            channels=depth,
            left=_factor(call, "x1", batch, (rows, depth)),
            right=_factor(call, "x2", batch, (depth, columns)),
            place=lambda *coords: position_in(shape, coords).reshaped(call.output.shape),
            adjacent=columns,
        )
        lower_product(region, product)


OPERATORS = [Matmul()]
