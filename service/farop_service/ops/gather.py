"""gather: elements or slices chosen by an index tensor."""

import math
from typing import Annotated, Literal

from farop.protocol.dtypes import INTEGERS
from farop_service.codegen.expr import Expr
from farop_service.codegen.position import Position, unravel
from farop_service.codegen.scalar import Read, Reader, Scalar, library_of, select
from farop_service.ops.base import Access, AnyCase, Call, IndexRule, Integer, Operand, Operator, Params, example
from farop_service.ops.shapes import axis_of
from farop_service.plan import Shape, Spec

OutOfBounds = Annotated[Literal["error", "skip"], AnyCase]


class GatherParams(Params):
    axis: Integer | None = None
    """The axis to choose along. By default `x` is flattened."""
    out_of_bounds: OutOfBounds = "error"
    """`error`: negative indices count from the end, and one out of range fails the request. `skip`: an index that
    is negative or too large gives zeros."""


class Gather(Operator[GatherParams]):
    name = "gather"
    doc = "The slices of `x` that `indices` names along an axis, as NumPy's `take`."
    inputs = Operand("x"), Operand("indices", dtypes=INTEGERS, number=True)
    params = GatherParams
    example = example({"axis": 0}, x=[[1, 2], [3, 4], [5, 6]], indices=("int32", [2, 0]))

    def _split(self, call: Call[GatherParams]) -> tuple[Shape, int, Shape]:
        """The sizes before the axis, its own, and those after it."""
        x = call.inputs["x"]
        if call.params.axis is None:
            return (), x.size, ()
        axis = axis_of(call.params.axis, len(x.shape))
        return x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]

    def infer(self, call: Call[GatherParams]) -> Spec:
        before, _, after = self._split(call)
        return Spec(call.dtype, (*before, *call.inputs["indices"].shape, *after))

    def access(self, call: Call[GatherParams], operand: str) -> Access:
        return Access(partial=operand == "x", rereads=call.output.size >= 4 * call.inputs[operand].size)

    def index_rule(self, call: Call[GatherParams]) -> IndexRule | None:
        before, extent, _ = self._split(call)
        return IndexRule("indices", (len(before),), (extent,)) if call.params.out_of_bounds == "error" else None

    def element(self, call: Call[GatherParams], position: Position, record: Expr | None) -> Reader[Scalar]:
        before, extent, after = self._split(call)
        x, indices = call.inputs["x"], call.inputs["indices"]
        outer, inner = math.prod(before), math.prod(after)
        slab, which, offset = unravel(position.flat, (outer, indices.size, inner))
        index = (yield Read("indices", Position(indices.shape, which))).value
        scope = position.flat.scope
        limit = scope.constant(extent).expr
        library = library_of(index.ctype)
        wrap = f"from_start_{index.ctype}({{}}, {{}})" if record else "(ulong)(long){}"
        wanted = scope.shared(Expr("ulong", wrap, index, limit, library=library))
        fits = (scope.shared(Expr("int", "{} < (ulong){}", wanted, limit)),)
        row = scope.opaque(Expr("idx", "{} ? (idx){} : 0", *fits, wanted), 0, max(extent - 1, 0))
        element = yield Read("x", Position(x.shape, (slab * extent + row) * inner + offset))
        if record is None:
            return select(fits, element, Scalar.zero(call.dtype))
        # The result waits on the check, but the load does not, so no branch comes between a work-item's loads.
        template = f"checked_index_{index.ctype}({{}}, {{}}, {{}}, {{}})"
        check = Expr("int", template, index, limit, record, which.expr, library=library)
        return Scalar.from_stored(call.dtype, Expr(element.stored.ctype, "{1}", check, element.stored))


OPERATORS = [Gather()]
