"""gather: elements or slices chosen by an index tensor."""

import math
from typing import Annotated, Literal, NamedTuple

from farop.protocol.dtypes import INTEGERS
from farop_service.codegen.expr import Expr, all_of
from farop_service.codegen.index import Index
from farop_service.codegen.position import Position
from farop_service.codegen.scalar import Read, Reader, Scalar, library_of, select
from farop_service.codegen.writer import VECTOR_BYTES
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


class _Slice(NamedTuple):
    start: Index
    """In `x`. For an index out of range, that of index 0."""
    fits: Expr
    """Whether the index is in range. With a record, evaluating this reports one that is not."""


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
        inner = math.prod(self._split(call)[2])
        scope, flat = position.flat.scope, position.flat
        lanes = math.gcd(flat.address.alignment, VECTOR_BYTES)
        lane = flat.address.offset % lanes if 1 < lanes < inner and inner % lanes else None
        number, offset = divmod(flat - lane if lane else flat, inner)
        chosen = yield from self._look_up(call, number, record)
        if lane is not None:
            # A vector of the output lies in two slices at most, so all its lanes share two look-ups.
            offset += lane
            following = yield from self._look_up(call, (number + 1).clamp(0, call.output.size // inner - 1), record)
            stays = all_of(offset.within(inner))
            start = Expr("idx", "{} ? {} : {}", stays, chosen.start.expr, (following.start - inner).expr)
            fits = Expr("int", "{} ? {} : {}", stays, chosen.fits, following.fits)
            chosen = _Slice(scope.opaque(start, -inner, call.inputs["x"].size), fits)
        element = yield Read("x", Position(call.inputs["x"].shape, chosen.start + offset))
        if record is None:
            return select((chosen.fits,), element, Scalar.zero(call.dtype))
        # The result waits on the check, but the load does not, so no branch comes between a work-item's loads.
        return Scalar.from_stored(call.dtype, Expr(element.stored.ctype, "{1}", chosen.fits, element.stored))

    def _look_up(self, call: Call[GatherParams], number: Index, record: Expr | None) -> Reader[_Slice]:
        """The slice of `x` for the output's slice of that number."""
        _, extent, after = self._split(call)
        scope, indices = number.scope, call.inputs["indices"]
        slab, which = divmod(number, indices.size)
        index = (yield Read("indices", Position(indices.shape, which))).value
        limit, library = scope.constant(extent).expr, library_of(index.ctype)
        wrap = f"from_start_{index.ctype}({{}}, {{}})" if record else "(ulong)(long){}"
        wanted = scope.shared(Expr("ulong", wrap, index, limit, library=library))
        fits = scope.shared(Expr("int", "{} < (ulong){}", wanted, limit))
        row = scope.opaque(Expr("idx", "{} ? (idx){} : 0", fits, wanted), 0, max(extent - 1, 0))
        if record:
            template = f"checked_index_{index.ctype}({{}}, {{}}, {{}}, {{}})"
            fits = Expr("int", template, index, limit, record, which.expr, library=library)
        return _Slice((slab * extent + row) * math.prod(after), fits)


OPERATORS = [Gather()]
