"""Lowers operators that fold a window of one channel into each output: pooling and depthwise convolution."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from farop.protocol.dtypes import ITEMSIZE
from farop_service.codegen.expr import Expr
from farop_service.codegen.index import Coordinate, Index
from farop_service.codegen.kernel import Kernel, group_size, groups_for, power_of_two_from
from farop_service.codegen.position import Position, unravel
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import VALUE_TYPE, Read, Reader, Scalar, function, select
from farop_service.ops.base import Call
from farop_service.ops.images import Image, from_layout, pixel, to_layout
from farop_service.ops.window import Window

GROUP = 128
MAX_UNROLLED_TAPS = 49
MAX_UNROLLED_ROW = 32


class Stencil:
    """A work-item does a tile of outputs. Its code is unrolled, so outputs whose windows overlap share their loads."""

    combine = "add"
    """The scalar function that folds the taps."""
    finish: str | None = None
    """The scalar function that joins the folded taps with `last_operand`."""

    def __init__(self, call: Call[Any], window: Window, layout: str) -> None:
        self.call = call
        self.window = window
        self.layout = layout
        self.ctype = VALUE_TYPE[call.dtype]
        self.outputs = from_layout(call.output.shape, layout)

    def padding(self) -> Scalar:
        return Scalar.zero(self.call.dtype)

    def accumulate(self, total: Expr | None, x: Expr, at: Position, tap: tuple[Coordinate, Coordinate]) -> Reader[Expr]:
        """`total` with one more tap, for the output `at`."""
        yield from ()
        return x if total is None else function(self.combine, total, x)

    def last_operand(self, at: Position) -> Reader[Expr]:
        raise NotImplementedError

    def lower(self, region: Region) -> None:
        down, across = self.window
        # Taps that are not unrolled are looped over by the skeleton.
        whole_rows = region.tuned and across.taps <= MAX_UNROLLED_ROW
        whole_window = whole_rows and self.window.taps <= MAX_UNROLLED_TAPS
        rows, columns = down.taps if whole_window else 1, across.taps if whole_rows else 1
        tile = to_layout(self._tile(region, whole_window), self.layout)
        group = group_size(region.target, GROUP) if region.target.gpu else 1
        tiles = [groups_for(extent, size) for extent, size in zip(self.call.output.shape, tile, strict=True)]
        places = 1 if region.target.gpu else tiles[-1]
        extents = {"line": math.prod(tiles) // places, "place": places}

        def outputs(line: Index, place: Index) -> list[Position]:
            numbers = unravel(line, tiles) if region.target.gpu else (*unravel(line, tiles[:-1]), place)
            shape = self.call.output.shape
            # The last tile steps back to stay inside, and so repeats a few outputs.
            corner = [
                (n * size).clamp(0, extent - size) if extent % size else n * size
                for n, size, extent in zip(numbers, tile, shape, strict=True)
            ]
            steps = product(*map(range, tile))
            return [Position(shape, line).to(shape, map(_plus, corner, step)) for step in steps]

        def part(line: Index, place: Index, band: Index, run: Index) -> Reader[list[Scalar]]:
            downs, acrosses = range(rows) if whole_window else [band], range(columns) if whole_rows else [run]
            return self._each(outputs(line, place), lambda at: self._fold(at, downs, acrosses))

        kernel = Kernel(region, "stencil", T=self.ctype, COMBINE=self.combine, GROUP=group)
        kernel.define(LANES=math.prod(tile), LOOPS=int(not whole_window))
        kernel.use_functions(self.ctype)
        kernel.read_slot("part", extents | {"band": down.taps // rows, "run": across.taps // columns}, part)
        if self.finish:
            kernel.define(FINISH=self.finish)
            kernel.read_slot("last_operand", extents, lambda *item: self._each(outputs(*item), self.last_operand))
        kernel.store_slot("store", extents, outputs)
        lines = extents["line"]
        stretch = groups_for(lines, 4 * region.target.compute_units)
        kernel.sizes(lines=lines, places=places, stretch=stretch, bands=down.taps // rows, runs=across.taps // columns)
        kernel.launch("stencil", groups_for(lines, group if region.target.gpu else stretch), group)

    def _tile(self, region: Region, unrolled: bool) -> Image[int]:
        if not region.tuned or not region.target.gpu:
            return Image(1, 1, 1, 1)
        _, channels, height, width = self.outputs
        down, across = self.window
        itemsize, small = ITEMSIZE[self.call.dtype], self.window.taps <= 9
        # Larger tiles share more loads, as long as there are enough of them to fill the device.
        budget = min(max(self.call.output.size // (region.target.compute_units * 1024), 1), 32 if unrolled else 4)
        if self.layout == "nhwc":
            lanes = min(channels & -channels, 16 // itemsize, 4 if small else 2)
            wide = min(2 if small else 4, width, max(budget // (4 * lanes), 1))
            return Image(1, lanes, min(4, height, max(budget // (lanes * wide), 1)), wide)
        lanes = min(width & -width, 16 // itemsize, 8 if small else 4)
        tallest = 16 if down.stride == across.stride == down.dilation == 1 else max(8 // itemsize, 1)
        tall = min(tallest, power_of_two_from(max(budget // lanes, 1) + 1) // 2)
        # Cut evenly, so that the last tile does not repeat most of another.
        return Image(1, 1, groups_for(height, groups_for(height, tall)), lanes)

    def _each(self, positions: list[Position], reader: Callable[[Position], Reader[Expr]]) -> Reader[list[Scalar]]:
        results = []
        for position in positions:
            value = yield from reader(position)
            results.append(Scalar(self.call.dtype, value, value))
        return results

    def _fold(self, at: Position, downs: Sequence[Coordinate], acrosses: Sequence[Coordinate]) -> Reader[Expr]:
        source = self.call.inputs["x"].shape
        batch, channel, row, column = from_layout(at.coords, self.layout)
        channel //= self.outputs.channel // from_layout(source, self.layout).channel
        rows = [(i, *self.window.down.source(row, i)) for i in downs]
        columns = [(j, *self.window.across.source(column, j)) for j in acrosses]
        total = None
        for (i, y, row_gate), (j, x, column_gate) in product(rows, columns):
            gate = row_gate + column_gate
            element = yield Read("x", pixel(at, source, self.layout, batch, channel, y, x), gate)
            total = yield from self.accumulate(total, select(gate, element, self.padding()).value, at, (i, j))
        assert total is not None
        return total


def _plus(index: Index, step: int) -> Index:
    return index + step if step else index
