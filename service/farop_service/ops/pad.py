"""pad: a border around a tensor."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from farop_service.codegen.expr import Expr, Gate
from farop_service.codegen.index import Index
from farop_service.codegen.position import Position
from farop_service.codegen.scalar import Read, Reader, Scalar, select
from farop_service.ops.base import (
    Access,
    AnyCase,
    Call,
    Count,
    Invalid,
    Operand,
    Operator,
    Params,
    PerAxis,
    as_list,
    example,
)
from farop_service.plan import Spec


def _pairs(given: Any) -> Any:
    """np.pad's short forms: one width, or one pair, for all axes."""
    rows = as_list(given)
    if rows and not any(isinstance(row, list | tuple) for row in rows):
        rows = [rows]
    return [[*row, *row] if isinstance(row, list | tuple) and len(row) == 1 else row for row in rows]


class PadParams(Params):
    pad_width: Annotated[
        tuple[tuple[Count, Count], ...], PerAxis, BeforeValidator(_pairs, Count | list[Count] | list[list[Count]])
    ]
    """`[before, after]` for each axis. One pair, or one number, applies to all axes."""
    mode: Annotated[Literal["constant", "edge", "reflect", "symmetric", "wrap"], AnyCase] = "constant"
    """What fills the border."""


class Pad(Operator[PadParams]):
    name = "pad"
    doc = "`x` with a border, as NumPy's `pad`.\n\n`constant_values` is one number, and 0 by default."
    inputs = Operand("x"), Operand("constant_values", optional=True, number=True)
    params = PadParams
    example = example({"pad_width": [[1, 2]], "mode": "reflect"}, x=[1, 2, 3])
    free = True

    def _widths(self, call: Call[PadParams]) -> tuple[tuple[int, int], ...]:
        widths, rank = call.params.pad_width, len(call.inputs["x"].shape)
        if len(widths) not in (1, rank):
            raise Invalid("params.pad_width", f"x has {rank} axes, but pad_width has {len(widths)} pairs")
        return widths * rank if len(widths) == 1 else widths

    def infer(self, call: Call[PadParams]) -> Spec:
        axes = list(zip(call.inputs["x"].shape, self._widths(call), strict=True))
        mode = call.params.mode
        for axis, (extent, widths) in enumerate(axes):
            message = f"mode {mode} cannot extend axis {axis}, which is empty"
            call.require(mode == "constant" or extent or not any(widths), "params.mode", message)
        if fill := call.inputs.get("constant_values"):
            message = f"constant_values must be one number, but has shape {list(fill.shape)}"
            call.require(fill.size == 1, "inputs.constant_values", message)
        return Spec(call.dtype, tuple(extent + sum(widths) for extent, widths in axes))

    def access(self, call: Call[PadParams], operand: str) -> Access:
        return Access(partial=operand != "x")

    def element(self, call: Call[PadParams], position: Position, record: Expr | None) -> Reader[Scalar]:
        shape, mode = call.inputs["x"].shape, call.params.mode
        gate: Gate = ()
        coords = []
        for i, extent, (before, _) in zip(position.coords, shape, self._widths(call), strict=True):
            gate += (i - before).within(extent) if mode == "constant" else ()
            coords.append(_fold(i - before, extent, mode))
        inside = yield Read("x", position.to(shape, coords), gate)
        fill = Scalar.zero(call.dtype)
        if "constant_values" in call.inputs:
            fill = yield Read("constant_values", position.broadcast_from(call.inputs["constant_values"].shape))
        return select(gate, inside, fill)


def _fold(i: Index, extent: int, mode: str) -> Index:
    """The position inside the axis that `i`, which may be outside, shows."""
    if mode == "constant" or (i.low >= 0 and i.high < extent):
        return i
    last = extent - 1
    if mode == "edge" or extent == 1:
        return i.clamp(0, last)
    if mode == "wrap":
        return i % extent
    if mode == "reflect":
        once = i.low >= -last and i.high <= 2 * last
        return (last - abs((abs(i) if once else i % (2 * last)) - last)).clamp(0, last)
    return (last - abs(i % (2 * extent) * 2 - (2 * extent - 1)) // 2).clamp(0, last)


OPERATORS = [Pad()]
