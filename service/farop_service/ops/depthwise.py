"""Convolution in which each output channel reads one input channel."""

from typing import Any

from farop_service.codegen.expr import Expr, Load, Pointer
from farop_service.codegen.index import Coordinate
from farop_service.codegen.kernel import Kernel
from farop_service.codegen.position import Position
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import Read, Reader, function
from farop_service.ops.base import Call
from farop_service.ops.images import from_layout
from farop_service.ops.stencil import Stencil
from farop_service.ops.window import Window


class Depthwise(Stencil):
    def __init__(self, call: Call[Any], window: Window, layout: str) -> None:
        super().__init__(call, window, layout)
        self.finish = "add" if "bias" in call.inputs else None
        self._by_tap: Pointer | None = None

    def lower(self, region: Region) -> None:
        if region.tuned and not region.target.gpu and self.layout == "nhwc":
            weight = self.call.inputs["weight"]
            self._by_tap = region.scratch(self.ctype, 8 if self.ctype == "double" else 4, weight.size)
            kernel = Kernel(region, "depthwise_weights", T=self.ctype)
            kernel.load_slot("load", "weight", {"at": weight.size}, lambda at: [Position(weight.shape, at)])
            kernel.buffers(by_tap=self._by_tap)
            kernel.sizes(taps=self.window.taps, channels=self.outputs.channel)
            kernel.launch("weights_by_tap", 1, 1)
        super().lower(region)

    def accumulate(self, total: Expr | None, x: Expr, at: Position, tap: tuple[Coordinate, Coordinate]) -> Reader[Expr]:
        channel = from_layout(at.coords, self.layout).channel
        weight: Expr
        if self._by_tap:
            place = channel + (tap[0] * self.window.across.taps + tap[1]) * self.outputs.channel
            weight = Load(self._by_tap, place.address, ())
        else:
            weight = (yield Read("weight", at.to(self.call.inputs["weight"].shape, (channel, 0, *tap)))).value
        return function("multiply", x, weight) if total is None else function("multiply_add", x, weight, total)

    def last_operand(self, at: Position) -> Reader[Expr]:
        channel = from_layout(at.coords, self.layout).channel
        return (yield Read("bias", Position(self.call.inputs["bias"].shape, channel))).value
