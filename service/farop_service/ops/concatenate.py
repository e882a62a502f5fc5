"""concatenate: tensors joined along an axis."""

from farop_service.codegen.expr import Expr
from farop_service.codegen.position import Position
from farop_service.codegen.scalar import Read, Reader, Scalar, select
from farop_service.ops.base import Call, Integer, Operand, Operator, Params, example
from farop_service.ops.shapes import axis_of
from farop_service.plan import Spec


class ConcatenateParams(Params):
    axis: Integer = 0
    """The axis to join along. The sizes of all others must agree."""


class Concatenate(Operator[ConcatenateParams]):
    name = "concatenate"
    doc = "The tensors `x0`, `x1`, ... joined along an axis.\n\nIn Python, pass them as one list."
    inputs = (Operand("x", variadic=True),)
    params = ConcatenateParams
    example = example({"axis": 0}, x0=[[1, 2]], x1=[[3, 4], [5, 6]])
    free = True

    def infer(self, call: Call[ConcatenateParams]) -> Spec:
        first = call.inputs["x0"].shape
        axis = axis_of(call.params.axis, len(first))
        before, after = first[:axis], first[axis + 1 :]
        for name, (_, shape) in call.inputs.items():
            fits = len(shape) == len(first) and shape[:axis] == before and shape[axis + 1 :] == after
            message = f"{name} {list(shape)} and x0 {list(first)} may differ only along axis {axis}"
            call.require(fits, f"inputs.{name}", message)
        joined = sum(shape[axis] for _, shape in call.inputs.values() if len(shape) > axis)
        return Spec(call.dtype, (*before, joined, *after))

    def element(self, call: Call[ConcatenateParams], position: Position, record: Expr | None) -> Reader[Scalar]:
        axis = call.params.axis % len(position.shape)
        coords = list(position.coords)
        chosen = None
        for name, (_, shape) in call.inputs.items():
            gate = coords[axis].within(shape[axis])
            part = yield Read(name, position.to(shape, coords), gate)
            chosen = part if chosen is None else select(gate, part, chosen)
            coords[axis] -= shape[axis]
        assert chosen is not None
        return chosen


OPERATORS = [Concatenate()]
