"""Operators that move blocks of pixels to and from the batch or the channels."""

from typing import Annotated, Any, Literal

from farop.protocol.dtypes import INTEGERS
from farop_service.codegen.expr import Expr
from farop_service.codegen.position import Position
from farop_service.codegen.scalar import Read, Reader, Scalar, select
from farop_service.ops.base import AnyCase, Call, Invalid, Operand, Operator, Params, Positive, Undetermined, example
from farop_service.ops.images import NO_MARGINS, Layout, Margins, Pair, from_layout, image_sizes, pixel, to_layout
from farop_service.ops.views import View
from farop_service.plan import Shape, Spec

_SQUARE = [[[[1, 2], [3, 4]]]]


class BatchToSpaceParams(Params):
    block: Pair | None = None
    """`[height, width]` of the block, unless the input `block_shape` gives it."""
    crops: Margins = NO_MARGINS
    """`[[top, bottom], [left, right]]` to cut off the result."""
    layout: Layout = "nchw"


class BatchToSpace(View[BatchToSpaceParams]):
    name = "batch_to_space"
    doc = (
        "Images of the batch interleaved into fewer, larger ones, as in TensorFlow.\n\n"
        "With `M = N // (bh * bw)`, `r = i + top` and `s = j + left`: "
        "`y[n, c, i, j] = x[((r % bh) * bw + s % bw) * M + n, c, r // bh, s // bw]`. "
        "`block_shape` has shape `[2]` and must be an input of the request. Without its values, validate answers "
        "`null` for the sizes that it cannot know."
    )
    inputs = Operand("x"), Operand("block_shape", optional=True, dtypes=INTEGERS, read_by_planner=True)
    params = BatchToSpaceParams
    example = example({"block": [2, 2]}, x=[[[[1]]], [[[2]]], [[[3]]], [[[4]]]])

    def _block(self, call: Call[BatchToSpaceParams]) -> tuple[int, ...] | None:
        given = call.inputs.get("block_shape")
        if (given is None) == (call.params.block is None):
            raise Invalid("params.block", "give the block once: as the parameter block, or as the input block_shape")
        if given and given.shape != (2,):
            raise Invalid("inputs.block_shape", f"block_shape must have shape [2], but has {list(given.shape)}")
        return call.params.block or call.values.get("block_shape")

    def _result(self, params: BatchToSpaceParams, source: Shape, block: tuple[int, ...], path: str) -> Shape:
        batch, channels, *extents = from_layout(source, params.layout)
        if min(block) < 1:
            raise Invalid(path, f"a block's sizes must be at least 1, but it is {list(block)}")
        count = block[0] * block[1]
        if batch % count:
            raise Invalid(path, f"block {list(block)} needs a batch divisible by {count}, but x has batch {batch}")
        whole = [extent * factor for extent, factor in zip(extents, block, strict=True)]
        height, width = (extent - sum(crop) for extent, crop in zip(whole, params.crops, strict=True))
        if min(height, width) < 0:
            crops = [list(crop) for crop in params.crops]
            raise Invalid("params.crops", f"crops {crops} are larger than the {whole[0]} by {whole[1]} image")
        return to_layout((batch // count, channels, height, width), params.layout)

    def _possible(self, params: BatchToSpaceParams, source: Shape, shape: Shape) -> bool:
        """Whether some block gives `shape`."""
        x, y = from_layout(source, params.layout), from_layout(shape, params.layout)
        block = [(y[axis] + sum(params.crops[axis - 2])) // x[axis] if x[axis] else None for axis in (2, 3)]
        # An empty axis says nothing of its factor, which then takes up what is left of the batch.
        if None in block and y.batch:
            block[block.index(None)] = x.batch // y.batch // (block[0] or block[1] or 1)
        try:
            return self._result(params, source, tuple(1 if n is None else n for n in block), "") == shape
        except Invalid:
            return False

    def shape(self, call: Call[BatchToSpaceParams], source: Shape) -> Shape:
        params = call.params
        channels = image_sizes(source, params.layout).channel
        if (block := self._block(call)) is None:
            known = to_layout((None, channels, None, None), params.layout)
            raise Undetermined(call.dtype, known, lambda shape: self._possible(params, source, shape))
        return self._result(params, source, block, "params.block" if params.block else "inputs.block_shape")

    def source(self, call: Call[BatchToSpaceParams], source: Shape, position: Position) -> Position:
        layout, ((top, _), (left, _)) = call.params.layout, call.params.crops
        tall, wide = self._block(call) or ()
        batch, channel, row, column = from_layout(position.coords, layout)
        (row, down), (column, across) = divmod(row + top, tall), divmod(column + left, wide)
        return pixel(position, source, layout, (down * wide + across) * position.shape[0] + batch, channel, row, column)


class SpaceToBatchParams(Params):
    block: Pair
    """`[height, width]` of the block."""
    paddings: Margins = NO_MARGINS
    """`[[top, bottom], [left, right]]` of zeros to add first."""
    layout: Layout = "nchw"


class SpaceToBatch(Operator[SpaceToBatchParams]):
    name = "space_to_batch"
    doc = "Each position within a block of pixels made an image of its own: the inverse of `batch_to_space`."
    params = SpaceToBatchParams
    example = example({"block": [2, 2]}, x=_SQUARE)
    free = True

    def infer(self, call: Call[SpaceToBatchParams]) -> Spec:
        params = call.params
        batch, channels, *extents = image_sizes(call.inputs["x"].shape, params.layout)
        height, width = (extent + sum(pads) for extent, pads in zip(extents, params.paddings, strict=True))
        tall, wide = params.block
        message = f"block {[tall, wide]} must divide the padded image, which is {height} by {width}"
        call.require(height % tall == 0 and width % wide == 0, "params.block", message)
        return Spec(
            call.dtype, to_layout((batch * tall * wide, channels, height // tall, width // wide), params.layout)
        )

    def element(self, call: Call[SpaceToBatchParams], position: Position, record: Expr | None) -> Reader[Scalar]:
        layout, (tall, wide), ((top, _), (left, _)) = call.params.layout, call.params.block, call.params.paddings
        source = call.inputs["x"].shape
        sizes = from_layout(source, layout)
        batch, channel, row, column = from_layout(position.coords, layout)
        place, batch = divmod(batch, sizes.batch)
        down, across = divmod(place, wide)
        row, column = row * tall + down - top, column * wide + across - left
        gate = row.within(sizes.row) + column.within(sizes.column)
        inside = yield Read("x", pixel(position, source, layout, batch, channel, row, column), gate)
        return select(gate, inside, Scalar.zero(call.dtype))


class DepthToSpaceParams(Params):
    blocksize: Positive
    """The height and width of a block."""
    mode: Annotated[Literal["dcr", "crd"], AnyCase] = "dcr"
    """`dcr`: the place in the block varies slowest along the channels. `crd`: fastest, as in a pixel shuffle."""
    layout: Layout = "nchw"


class DepthToSpace(View[DepthToSpaceParams]):
    name = "depth_to_space"
    doc = "Groups of channels spread into square blocks of pixels."
    params = DepthToSpaceParams
    example = example({"blocksize": 2}, x=[[[[1]], [[2]], [[3]], [[4]]]])

    def shape(self, call: Call[DepthToSpaceParams], source: Shape) -> Shape:
        side, layout = call.params.blocksize, call.params.layout
        batch, channels, height, width = image_sizes(source, layout)
        message = f"blocksize {side} needs channels divisible by {side**2}, but x has {channels}"
        call.require(channels % side**2 == 0, "params.blocksize", message)
        return to_layout((batch, channels // side**2, height * side, width * side), layout)

    def source(self, call: Call[DepthToSpaceParams], source: Shape, position: Position) -> Position:
        side, layout = call.params.blocksize, call.params.layout
        batch, channel, row, column = from_layout(position.coords, layout)
        (row, down), (column, across) = divmod(row, side), divmod(column, side)
        place = down * side + across
        channels = from_layout(position.shape, layout).channel
        channel = place * channels + channel if call.params.mode == "dcr" else channel * side**2 + place
        return pixel(position, source, layout, batch, channel, row, column)


class SpaceToDepthParams(Params):
    blocksize: Positive
    """The height and width of a block."""
    layout: Layout = "nchw"


class SpaceToDepth(View[SpaceToDepthParams]):
    name = "space_to_depth"
    doc = "Square blocks of pixels stacked into channels: the inverse of `depth_to_space` in mode `dcr`."
    params = SpaceToDepthParams
    example = example({"blocksize": 2}, x=_SQUARE)

    def shape(self, call: Call[SpaceToDepthParams], source: Shape) -> Shape:
        side, layout = call.params.blocksize, call.params.layout
        batch, channels, height, width = image_sizes(source, layout)
        message = f"blocksize {side} must divide the image, which is {height} by {width}"
        call.require(height % side == 0 and width % side == 0, "params.blocksize", message)
        return to_layout((batch, channels * side**2, height // side, width // side), layout)

    def source(self, call: Call[SpaceToDepthParams], source: Shape, position: Position) -> Position:
        side, layout = call.params.blocksize, call.params.layout
        batch, channel, row, column = from_layout(position.coords, layout)
        place, channel = divmod(channel, from_layout(source, layout).channel)
        down, across = divmod(place, side)
        return pixel(position, source, layout, batch, channel, row * side + down, column * side + across)


OPERATORS: list[Operator[Any]] = [BatchToSpace(), SpaceToBatch(), DepthToSpace(), SpaceToDepth()]
