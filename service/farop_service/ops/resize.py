"""resize: images scaled in height and width, with source positions worked out exactly, in integers."""

import math
from fractions import Fraction
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from farop.protocol.dtypes import FLOATS
from farop_service.codegen.expr import Expr
from farop_service.codegen.index import Index
from farop_service.codegen.position import Position
from farop_service.codegen.scalar import VALUE_TYPE, Read, Reader, Scalar, function
from farop_service.ops.base import Access, AnyCase, Call, Invalid, Operator, Params, example
from farop_service.ops.images import Layout, Pair, both, from_layout, image_sizes, pixel, to_layout
from farop_service.plan import Spec

_HALF = Fraction(1, 2)
_FINEST = 10**6

Factor = Annotated[float, Field(ge=1 / _FINEST, le=_FINEST)]


class ResizeParams(Params):
    size: Pair | None = None
    """The output's `[height, width]`."""
    scale: Annotated[tuple[Factor, Factor], BeforeValidator(both, Factor | tuple[Factor, Factor])] | None = None
    """In place of `size`: one factor, or `[height, width]`. Sizes are rounded down."""
    mode: Annotated[Literal["nearest", "linear"], AnyCase] = "nearest"
    """`linear` is bilinear, needs a float type, and does not antialias."""
    coordinate_transformation_mode: Annotated[
        Literal["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"], AnyCase
    ] = "half_pixel"
    """Where an output pixel lies in the input, as in ONNX."""
    nearest_mode: Annotated[Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"], AnyCase] = (
        "round_prefer_floor"
    )
    """How `nearest` rounds that position."""
    layout: Layout = "nchw"


class Line(NamedTuple):
    """Output pixel `i` of `outputs` lies at `(i * slope + intercept) / unit` along an input axis of `length`."""

    length: int
    outputs: int
    slope: int
    intercept: int
    unit: int

    def split(self, i: Index) -> tuple[Index, Index]:
        """The pixel at or before that position, and how many parts in `unit` it is beyond."""
        # No position is below -1, so one more keeps the division on natural numbers.
        pixels, parts = divmod(i * self.slope + (self.intercept + self.unit), self.unit)
        return pixels - 1, parts

    def inside(self, i: Index) -> Index:
        return i.clamp(0, self.length - 1)


def _line(length: int, scale: Fraction, params: ResizeParams) -> Line:
    count = math.floor(length * scale)
    mode = params.coordinate_transformation_mode
    slope, intercept = 1 / scale, _HALF / scale - _HALF
    if mode == "half_pixel_symmetric":
        intercept += (length - count / scale) / 2
    elif mode == "asymmetric" or (mode == "pytorch_half_pixel" and count == 1):
        intercept = Fraction(0)
    elif mode == "align_corners":
        slope, intercept = Fraction(length - 1, max(count - 1, 1)), Fraction(0)
    if params.mode == "nearest" and params.nearest_mode.startswith("round"):
        intercept += _HALF
    unit = math.lcm(slope.denominator, intercept.denominator)
    # Every way of rounding becomes rounding down. These two want one part less than a whole pixel more.
    nudge = {"ceil": unit - 1, "round_prefer_floor": -1}.get(params.nearest_mode, 0) if params.mode == "nearest" else 0
    return Line(length, count, int(slope * unit), int(intercept * unit) + nudge, unit)


class Resize(Operator[ResizeParams]):
    name = "resize"
    doc = (
        "Images scaled in height and width, as ONNX's `Resize`.\n\n"
        "Positions are exact, and so are ties. A `scale` stands for the nearest fraction with a denominator up to a "
        "million, so 0.6 is 3/5 and `1 / 3` is a third."
    )
    params = ResizeParams
    example = example({"scale": 2, "mode": "linear"}, x=[[[[0, 4], [8, 12]]]])

    def _lines(self, call: Call[ResizeParams]) -> list[Line]:
        params = call.params
        lengths = image_sizes(call.inputs["x"].shape, params.layout)[2:]
        if (params.size is None) == (params.scale is None):
            raise Invalid("params.size", "give either size or scale")
        if params.size and 0 in lengths:
            raise Invalid("inputs.x", f"an image of {lengths[0]} by {lengths[1]} has no pixels to resize")
        scales = [Fraction(new, old) for new, old in zip(params.size or (), lengths, strict=False)]
        scales += [Fraction(factor).limit_denominator(_FINEST) for factor in params.scale or ()]
        return [_line(length, scale, params) for length, scale in zip(lengths, scales, strict=True)]

    def infer(self, call: Call[ResizeParams]) -> Spec:
        message = f"mode linear needs a float type, but x is {call.dtype}; cast it first"
        call.require(call.params.mode == "nearest" or call.dtype in FLOATS, "inputs.x", message, "invalid_dtype")
        down, across = self._lines(call)
        for line in down, across:
            message = f"an axis of {line.length} pixels is too long to resize exactly"
            call.require((line.length + 2) * line.unit < 2**60, "inputs.x", message)
        batch, channels, *_ = from_layout(call.inputs["x"].shape, call.params.layout)
        return Spec(call.dtype, to_layout((batch, channels, down.outputs, across.outputs), call.params.layout))

    def access(self, call: Call[ResizeParams], operand: str) -> Access:
        taps = 4 if call.params.mode == "linear" else 1
        return Access(copies=taps, rereads=taps * call.output.size >= 4 * call.inputs["x"].size, partial=True)

    def element(self, call: Call[ResizeParams], position: Position, record: Expr | None) -> Reader[Scalar]:
        source, layout = call.inputs["x"].shape, call.params.layout
        batch, channel, row, column = from_layout(position.coords, layout)
        down, across = self._lines(call)
        (top, below), (left, beyond) = down.split(row), across.split(column)

        def tap(row: Index, column: Index) -> Read:
            return Read("x", pixel(position, source, layout, batch, channel, down.inside(row), across.inside(column)))

        if call.params.mode == "nearest":
            return (yield tap(top, left))
        # Down first: neighbouring outputs of a row then share those blends.
        sides = []
        for side in left, left + 1:
            upper, lower = (yield tap(top, side)), (yield tap(top + 1, side))
            sides.append(_blend(upper.value, lower.value, below, down.unit, VALUE_TYPE[call.dtype]))
        return Scalar.from_value(call.dtype, _blend(sides[0], sides[1], beyond, across.unit, VALUE_TYPE[call.dtype]))


def _blend(first: Expr, second: Expr, parts: Index, unit: int, ctype: str) -> Expr:
    part = parts.scope.real(1 / unit, ctype)
    near, far = (Expr(ctype, f"({ctype}){{}} * {{}}", share.expr, part) for share in (unit - parts, parts))
    blend = function("multiply_add", second, far, function("multiply", first, near))
    # A neighbour of weight 0 must not count, even if it is infinite.
    return blend if parts.low > 0 else Expr(ctype, "{} ? {} : {}", parts.expr, blend, first)


OPERATORS = [Resize()]
