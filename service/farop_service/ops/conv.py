"""conv2d, as a matrix product whose loads gather the windows."""

from collections.abc import Sequence

from pydantic import AliasChoices, Field

from farop.protocol.dtypes import FLOATS
from farop_service.codegen.expr import Gate
from farop_service.codegen.index import Index
from farop_service.codegen.position import Position
from farop_service.codegen.product import lower_product
from farop_service.codegen.product.problem import Factor, Product, operand_fetch, position_in
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import Read
from farop_service.ops.base import Access, Call, Invalid, Operand, Operator, Params, Positive, example
from farop_service.ops.depthwise import Depthwise
from farop_service.ops.images import NO_MARGINS, Layout, Margins, Pair, from_layout, image_sizes, to_layout
from farop_service.ops.window import Window, slide_over
from farop_service.plan import Spec


class ConvParams(Params):
    stride: Pair = Field((1, 1), validation_alias=AliasChoices("stride", "strides"))
    """How far the window moves: `[height, width]`, or one number for both."""
    padding: Margins = Field(NO_MARGINS, validation_alias=AliasChoices("padding", "pads"))
    """Zeros around `x`: one number, `[height, width]`, `[top, left, bottom, right]` or `[[top, bottom], [left,
    right]]`."""
    dilation: Pair = Field((1, 1), validation_alias=AliasChoices("dilation", "dilations"))
    """The distance between the window's taps."""
    groups: Positive = Field(1, validation_alias=AliasChoices("groups", "group"))
    """Channels and filters are split into this many groups, and each filter reads only its own group."""
    layout: Layout = "nchw"
    """The order of the axes of `x` and of the output."""


def _window(call: Call[ConvParams]) -> Window:
    params, weight = call.params, call.inputs["weight"].shape
    image = image_sizes(call.inputs["x"].shape, params.layout)
    return slide_over(image, (weight[2], weight[3]), params.stride, params.dilation, params.padding, "inputs.weight")


def _is_depthwise(call: Call[ConvParams]) -> bool:
    return call.inputs["weight"].shape[1] == 1 and call.params.groups > 1


class _Convolution:
    """A product for each group, of its filters and its windows. Whichever the output keeps together are the columns."""

    def __init__(self, call: Call[ConvParams]) -> None:
        self.call = call
        self.window = _window(call)
        self.layout, self.groups = call.params.layout, call.params.groups
        self.channels_last = self.layout == "nhwc"
        self.image = from_layout(call.inputs["x"].shape, self.layout)
        self.filters = call.inputs["weight"].shape[0] // self.groups
        self.channels = self.image.channel // self.groups
        self.pixels = self.window.down.outputs * self.window.across.outputs
        # A CPU's loops must not divide, so there the planes of each image are a product of their own.
        self.by_image = not call.target.gpu and not self.channels_last

    def _group(self, batch: Index) -> Index:
        return batch % self.groups if self.by_image else batch

    def _pixel(self, batch: Index, outer: Index) -> tuple[Index, Index]:
        """The image, and the flat position in its output."""
        return (batch // self.groups, outer) if self.by_image else divmod(outer, self.pixels)

    def _windows(self) -> Factor:
        down, across = self.window
        x = self.call.inputs["x"].shape
        axis = 3 if self.channels_last else 1
        shape = (*x[:axis], self.groups, self.channels, *x[axis + 1 :])

        def locate(batch: Index, outer: Index, tap: Index, channel: Index) -> tuple[Sequence[Index], Gate]:
            image, pixel = self._pixel(batch, outer)
            outputs, taps = divmod(pixel, across.outputs), divmod(tap, across.taps)
            (row, in_rows), (column, in_columns) = down.source(outputs[0], taps[0]), across.source(outputs[1], taps[1])
            coords = [image, row, column]
            coords[axis:axis] = self._group(batch), channel
            return coords, in_rows + in_columns

        def position(*coords: Index) -> Position:
            channel = coords[axis] * self.channels + coords[axis + 1]
            return position_in(x, (*coords[:axis], channel, *coords[axis + 2 :]))

        fetch = operand_fetch("x", position)
        return Factor(self.call.dtype, shape, fetch, locate, axis + 1, None, self.channels_last, line=across.outputs)

    def _weights(self) -> Factor:
        own, taps = self.call.inputs["weight"].shape, self.window.taps

        def locate(batch: Index, outer: Index, tap: Index, channel: Index) -> tuple[Sequence[Index], Gate]:
            return (self._group(batch), outer, tap, channel), ()

        def position(group: Index, outer: Index, tap: Index, channel: Index) -> Position:
            stored = self.groups, self.filters, self.channels, taps
            return position_in(stored, (group, outer, channel, tap)).reshaped(own)

        shape, fetch = (self.groups, self.filters, taps, self.channels), operand_fetch("weight", position)
        scattered = self.channels_last and taps > 1 and self.channels > 1
        return Factor(self.call.dtype, shape, fetch, locate, 3, 1, along_depth=True, scattered=scattered)

    def _channel(self, batch: Index, row: Index, column: Index) -> Index:
        return self._group(batch) * self.filters + (column if self.channels_last else row)

    def _place(self, batch: Index, row: Index, column: Index) -> Position:
        channel, channels = self._channel(batch, row, column), self.groups * self.filters
        if self.channels_last:
            return Position(self.call.output.shape, row * channels + channel)
        image, pixel = self._pixel(batch, column)
        return Position(self.call.output.shape, (image * channels + channel) * self.pixels + pixel)

    def _bias(self, batch: Index, row: Index, column: Index) -> Read:
        return Read("bias", Position(self.call.inputs["bias"].shape, self._channel(batch, row, column)))

    def product(self) -> Product:
        apart, together = (self.image.batch, 1) if self.by_image else (1, self.image.batch)
        sides = [(self.filters, self._weights()), (together * self.pixels, self._windows())]
        (rows, left), (columns, right) = sides[::-1] if self.channels_last else sides
        return Product(
            self.call.dtype,
            batches=apart * self.groups,
            rows=rows,
            columns=columns,
            channels=self.channels,
            left=left,
            right=right,
            place=self._place,
            adjacent=self.filters if self.channels_last else self.pixels,
            taps=self.window.taps,
            channels_last=self.channels_last,
            bias=self._bias if "bias" in self.call.inputs else None,
        )


class Conv2d(Operator[ConvParams]):
    name = "conv2d"
    doc = """Slides filters over images, as torch's `conv2d` and ONNX's `Conv`.

`weight` is `[filters, channels / groups, height, width]` in both layouts, and `bias` has one element for each filter.
The filters are not flipped. 16-bit floats are summed in float32, bias included, and rounded once; float32 is computed
in full precision."""
    inputs = Operand("x"), Operand("weight"), Operand("bias", optional=True)
    params = ConvParams
    dtypes = FLOATS
    example = example(x=[[[[1, 2, 3], [4, 5, 6], [7, 8, 9]]]], weight=[[[[1, 0], [0, 1]]]], bias=[0.5])

    def infer(self, call: Call[ConvParams]) -> Spec:
        layout, groups, weight = call.params.layout, call.params.groups, call.inputs["weight"].shape
        image = image_sizes(call.inputs["x"].shape, layout)
        if len(weight) != 4:
            message = f"weight must be [filters, channels / groups, height, width], but has shape {list(weight)}"
            raise Invalid("inputs.weight", message)
        filters, channels = weight[:2]
        call.require(
            channels * groups == image.channel,
            "inputs.weight",
            f"weight {list(weight)} with groups {groups} needs {channels * groups} channels, "
            f"but x ({layout}) has {image.channel}",
        )
        call.require(filters % groups == 0, "params.groups", f"groups {groups} must divide the {filters} filters")
        if (bias := call.inputs.get("bias")) is not None:
            message = f"bias must have shape [{filters}], one for each filter, but has {list(bias.shape)}"
            call.require(bias.shape == (filters,), "inputs.bias", message)
        down, across = _window(call)
        return Spec(call.dtype, to_layout((image.batch, filters, down.outputs, across.outputs), layout))

    def access(self, call: Call[ConvParams], operand: str) -> Access:
        return Access(copies=9 if _is_depthwise(call) else 16, rereads=True, partial=True)

    def work(self, call: Call[ConvParams]) -> int:
        _, channels, height, width = call.inputs["weight"].shape
        return call.output.size * max(channels * height * width, 1)

    def lower(self, call: Call[ConvParams], region: Region) -> None:
        if _is_depthwise(call):
            Depthwise(call, _window(call), call.params.layout).lower(region)
        else:
            lower_product(region, _Convolution(call).product())


OPERATORS = [Conv2d()]
