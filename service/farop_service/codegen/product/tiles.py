"""Products on a GPU's ordinary arithmetic units: tiles through local memory, with a patch of sums in registers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from farop.protocol.dtypes import ITEMSIZE
from farop_service.codegen.kernel import groups_for
from farop_service.codegen.product.launch import Partials, ProductKernel
from farop_service.codegen.product.layout import best_walk, repacked
from farop_service.codegen.product.problem import Product
from farop_service.codegen.region import Region
from farop_service.plan import Target


class Tile(NamedTuple):
    rows: int
    columns: int
    step: int
    """Terms in one stage."""
    down: int
    across: int
    """The group, in work-items; for tensor cores, in warps."""
    speed: float = 1.0
    """Its rate on a full H100, as a multiple of RATE."""
    resident: int = 2
    """The groups that a compute unit runs at once."""
    vacancy: float = 1 / 12
    """What each of those places costs when it is empty, in groups: those that remain cannot hide their waits."""


NARROW_TILES = (
    Tile(128, 128, 16, 8, 16, 1.0, 2, vacancy=0.6),
    Tile(128, 64, 16, 8, 16, 0.92, 3),
    Tile(64, 128, 16, 8, 16, 0.88, 3),
    Tile(64, 64, 16, 8, 16, 0.83, 5),
    Tile(128, 32, 16, 16, 8, 0.82, 5),
    Tile(32, 128, 16, 4, 32, 0.82, 5),
    Tile(128, 16, 16, 32, 4, 0.55, 7, vacancy=0.15),
    Tile(16, 128, 16, 4, 32, 0.61, 7, vacancy=0.15),
    Tile(32, 32, 16, 8, 8, 0.55, 12),
)
WIDE_TILES = (Tile(128, 64, 8, 8, 16, 0.45, 2), Tile(64, 64, 8, 8, 16, 0.37, 3), Tile(32, 32, 16, 8, 8, 0.19, 8))
"""For sums of eight bytes."""
SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
MIN_PART = 64
RATE = 174_000
"""Multiply-adds in a microsecond on one compute unit."""


def choose(product: Product, target: Target, tiles: Sequence[Tile], rate: float) -> tuple[Tile, int]:
    """The tile, and the parts to split the depth in, with the least estimated time. It looks at nothing but shapes."""

    def microseconds(choice: tuple[Tile, int]) -> float:
        tile, parts = choice
        blocks = parts * product.batches * groups_for(product.rows, tile.rows)
        per_unit = groups_for(blocks * groups_for(product.columns, tile.columns), target.compute_units)
        load = per_unit + -per_unit % tile.resident * tile.vacancy
        # Each group also fills and drains its pipeline, which its neighbours partly hide.
        terms = (groups_for(product.depth, parts * tile.step) + 8 / tile.resident) * tile.step
        adding_up = 7 + parts * product.results / (4000 * target.compute_units) if parts > 1 else 0
        return load * tile.rows * tile.columns * terms / (tile.speed * rate) + adding_up

    splits = [parts for parts in SPLITS if parts == 1 or product.depth >= parts * MIN_PART]
    return min(((tile, parts) for tile in tiles for parts in splits), key=microseconds)


def define_tile(kernel: ProductKernel, product: Product, tile: Tile, stage_bytes: int) -> None:
    """What `product_tile.cl` needs. The sums leave through the stages' memory, in slabs of as many rows as fit."""
    slab_rows = tile.rows
    while slab_rows * (tile.columns + 8) * ITEMSIZE[product.sum_dtype] > stage_bytes:
        slab_rows //= 2
    kernel.define(BLOCK_ROWS=tile.rows, BLOCK_COLUMNS=tile.columns, STEP=tile.step, SLAB_ROWS=slab_rows)
    kernel.define(DOWN=tile.down, ACROSS=tile.across)
    lanes = 4 if kernel.partials else min(max(product.left.vector, 4), 8)
    kernel.result_slots(lanes if product.adjacent % lanes == 0 else 1)


def _stage_bytes(tile: Tile, itemsize: int) -> int:
    return 2 * tile.step * (tile.rows + tile.columns + 8) * itemsize


def usable_tiles(product: Product, target: Target) -> list[Tile]:
    itemsize = ITEMSIZE[product.sum_dtype]
    return [
        tile
        for tile in (NARROW_TILES if itemsize == 4 else WIDE_TILES)
        if tile.down * tile.across <= target.max_group_size and _stage_bytes(tile, itemsize) <= target.local_bytes
    ]


def lower_tiles(region: Region, product: Product) -> Partials | None:
    tile, parts = choose(product, region.target, usable_tiles(product, region.target), RATE)
    left, right = (repacked(region, f, f.channel_axis) if f.scattered else f for f in (product.left, product.right))
    product = replace(product, left=left, right=right)
    group = tile.down * tile.across
    kernel = ProductKernel(region, product, ["product_tile", "product_tiles"], tile[:3], parts)
    for side, factor, outers in product.sides():
        walk = best_walk(region, product, factor, outers, min(factor.vector, 4))
        kernel.factor_slot(side, walk.extents(product, outers), walk.places)
        kernel.define(**{f"{side.upper()}_ALONG_DEPTH": int(walk.along_depth), f"{side.upper()}_LANES": walk.lanes})
    kernel.define(GROUP=group)
    define_tile(kernel, product, tile, _stage_bytes(tile, ITEMSIZE[product.sum_dtype]))
    kernel.launch("product_tiles", kernel.blocks, group)
    return kernel.partials
