"""Products on a CPU: each worker copies blocks of both factors into its cache, and multiplies them in registers."""

from collections.abc import Callable

from farop.protocol.dtypes import ITEMSIZE
from farop_service.codegen.index import Index
from farop_service.codegen.kernel import groups_for
from farop_service.codegen.product.launch import Partials, ProductKernel
from farop_service.codegen.product.layout import runs_along_depth
from farop_service.codegen.product.problem import Product
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import VALUE_TYPE

LINE_BYTES = 64
STEP = 128
"""Terms in a block. A panel of the right factor, four cache lines wide, then stays in the first-level cache."""
MAX_ROWS = 384
MAX_ROW_BYTES = 1536
MIN_WORK = 1 << 21
"""Multiplications that repay waking another core."""


def lower_blocks(region: Region, product: Product) -> Partials | None:
    itemsize = ITEMSIZE[product.sum_dtype]
    lanes = LINE_BYTES // itemsize
    # The panel that wastes the fewest lanes, and the widest of those.
    vectors = min((4, 2, 1), key=lambda n: groups_for(product.columns, n * lanes) * (n + 0.2)) if region.tuned else 2
    panel_rows, panel_columns = 6 if vectors == 4 else 12, vectors * lanes
    workers = max(min(region.target.compute_units, product.results * product.depth // MIN_WORK), 1)
    down, across = groups_for(product.rows, MAX_ROWS), groups_for(product.columns * itemsize, MAX_ROW_BYTES)
    parts = 1
    if region.tuned and product.batches * down * across < workers and product.depth >= 16 * STEP:
        parts = min(workers, product.depth // (8 * STEP))
    while (count := parts * product.batches * down * across) % workers and count < 8 * workers:
        if product.rows / down > product.columns / across:
            down += 1
        else:
            across += 1
    rows = groups_for(product.rows, down * panel_rows) * panel_rows
    columns = groups_for(product.columns, across * panel_columns) * panel_columns

    kernel = ProductKernel(region, product, ["product_blocks"], (rows, columns, STEP), parts)
    for side, factor, outers in product.sides():
        along_depth = runs_along_depth(region, product, factor, outers)
        length, others = (product.depth, outers) if along_depth else (outers, product.depth)
        line = max((product.channels * product.channels_last if along_depth else factor.line) or length, 1)
        extents = {"batch": product.batches, "other": others, "line": length // line, "offset": line}
        kernel.factor_slot(side, extents, _place_in_line(along_depth, line))
        kernel.define(**{f"{side.upper()}_ALONG_DEPTH": int(along_depth)})
        kernel.sizes(**{f"{side}_line": line})
    kernel.result_slots(1)
    kernel.define(STEP=STEP, LANES=lanes, PANEL_VECTORS=vectors, PANEL_ROWS=panel_rows)
    # An odd number of cache lines, so that the rows of a panel spread over all the cache's sets.
    pitch = columns + lanes * (columns // lanes % 2 == 0)
    share = groups_for(kernel.blocks, 2 * workers if workers > 1 else 1)
    items, room = groups_for(kernel.blocks, share), rows * (STEP + lanes) + (STEP + rows) * pitch
    kernel.buffers(workspace=region.scratch(VALUE_TYPE[product.sum_dtype], itemsize, items * room))
    kernel.sizes(block_rows=rows, block_columns=columns, pitch=pitch, share=share, room=room)
    kernel.launch("product_blocks", items, 1)
    return kernel.partials


def _place_in_line(along_depth: bool, length: int) -> Callable[[Index, Index, Index], list[tuple[Index, Index]]]:
    def places(other: Index, line: Index, offset: Index) -> list[tuple[Index, Index]]:
        along = line * length + offset
        return [(other, along) if along_depth else (along, other)]

    return places
