"""Convolution in which each output channel reads one input channel."""

from typing import Any

from farop_service.codegen.expr import Expr
from farop_service.codegen.index import Coordinate
from farop_service.codegen.position import Position
from farop_service.codegen.scalar import Read, Reader, function
from farop_service.ops.base import Call
from farop_service.ops.images import from_layout
from farop_service.ops.stencil import Stencil
from farop_service.ops.window import Window


class Depthwise(Stencil):
    def __init__(self, call: Call[Any], window: Window, layout: str) -> None:
        super().__init__(call, window, layout)
        self.finish = "add" if "bias" in call.inputs else None

    def accumulate(self, total: Expr | None, x: Expr, at: Position, tap: tuple[Coordinate, Coordinate]) -> Reader[Expr]:
        channel = from_layout(at.coords, self.layout).channel
        weight = (yield Read("weight", at.to(self.call.inputs["weight"].shape, (channel, 0, *tap)))).value
        return function("multiply", x, weight) if total is None else function("multiply_add", x, weight, total)

    def last_operand(self, at: Position) -> Reader[Expr]:
        channel = from_layout(at.coords, self.layout).channel
        return (yield Read("bias", Position(self.call.inputs["bias"].shape, channel))).value
