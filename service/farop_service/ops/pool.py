"""max_pool2d and avg_pool2d."""

from typing import Any

import numpy as np
from pydantic import AliasChoices, Field

from farop.protocol import dtypes
from farop_service.codegen.expr import Expr
from farop_service.codegen.position import Position
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import Reader, Scalar
from farop_service.ops import reductions
from farop_service.ops.base import Access, Call, Operator, Params, example
from farop_service.ops.images import NO_MARGINS, Layout, Margins, Pair, from_layout, image_sizes, to_layout
from farop_service.ops.stencil import Stencil
from farop_service.ops.window import Window, slide_over
from farop_service.plan import Spec


class MaxPoolParams(Params):
    kernel_shape: Pair
    """The window's `[height, width]`, or one number for both."""
    strides: Pair = Field((1, 1), validation_alias=AliasChoices("strides", "stride"))
    """The step between windows. It is 1 by default as in ONNX, not the window's size as in torch."""
    pads: Margins = Field(NO_MARGINS, validation_alias=AliasChoices("pads", "padding"))
    """One number, `[height, width]`, `[top, left, bottom, right]` or `[[top, bottom], [left, right]]`."""
    dilations: Pair = Field((1, 1), validation_alias=AliasChoices("dilations", "dilation"))
    """The step between a window's taps."""
    ceil_mode: bool = False
    """Keep a last window that hangs over the end, unless it starts in the padding."""
    layout: Layout = "nchw"


class AveragePoolParams(MaxPoolParams):
    count_include_pad: bool = False
    """Count the padding's zeros in the average."""


class Largest(Stencil):
    combine = "maximum"

    def padding(self) -> Scalar:
        dtype = self.call.dtype
        lowest = -np.inf if dtype in dtypes.FLOATS else 0 if dtype == "bool" else np.iinfo(dtype).min
        return Scalar.literal(dtype, lowest)


class Average(Stencil):
    finish = "divide"

    def last_operand(self, at: Position) -> Reader[Expr]:
        yield from ()
        counts = []
        for slide, output in zip(self.window, from_layout(at.coords, self.layout)[2:], strict=True):
            before, after = (slide.before, slide.after) if self.call.params.count_include_pad else (0, 0)
            counts.append(slide.taps_within(output, -before, slide.length + after).expr)
        return Expr(self.ctype, f"({self.ctype}){{}} * ({self.ctype}){{}}", *counts)


class Pool(Operator[Any]):
    stencil: type[Stencil]
    reduction: reductions.Reduction
    example = example({"kernel_shape": [2, 2], "strides": [2, 2]}, x=[[[[1, 2, 3, 4], [5, 6, 7, 8]]]])

    def _window(self, call: Call[MaxPoolParams]) -> Window:
        p = call.params
        image = image_sizes(call.inputs["x"].shape, p.layout)
        return slide_over(image, p.kernel_shape, p.strides, p.dilations, p.pads, "params.kernel_shape", p.ceil_mode)

    def infer(self, call: Call[MaxPoolParams]) -> Spec:
        down, across = self._window(call)
        batch, channels, *_ = from_layout(call.inputs["x"].shape, call.params.layout)
        return Spec(call.dtype, to_layout((batch, channels, down.outputs, across.outputs), call.params.layout))

    def work(self, call: Call[MaxPoolParams]) -> int:
        return call.output.size * self._window(call).taps

    def access(self, call: Call[MaxPoolParams], operand: str) -> Access:
        overlapping = self.work(call) > 3 * call.inputs["x"].size
        return Access(copies=min(self._window(call).taps, 9), rereads=overlapping, partial=True)

    def lower(self, call: Call[MaxPoolParams], region: Region) -> None:
        window, layout = self._window(call), call.params.layout
        if all(slide.taps == slide.length and not slide.before + slide.after for slide in window):
            # Global pooling has few outputs with many taps each, which is a reduction's kind of work.
            axes = reductions.ReductionParams(axis=from_layout(range(4), layout)[2:])
            whole = Call(axes, call.inputs, call.dtype, call.target, output=call.output)
            self.reduction.lower(whole, region)
        else:
            self.stencil(call, window, layout).lower(region)


class MaxPool(Pool):
    name = "max_pool2d"
    doc = "The largest element of each window, as ONNX's `MaxPool`.\n\nNaN propagates. Padding is the lowest value."
    params = MaxPoolParams
    stencil = Largest
    reduction = reductions.MAX


class AveragePool(Pool):
    name = "avg_pool2d"
    doc = "The mean of each window, as ONNX's `AveragePool`."
    params = AveragePoolParams
    dtypes = dtypes.FLOATS
    stencil = Average
    reduction = reductions.MEAN


OPERATORS = [MaxPool(), AveragePool()]
