"""Products of 16-bit floats on tensor cores, which take both factors as aligned chunks straight from memory."""

import math
from collections.abc import Sequence
from dataclasses import replace

from farop_service.codegen.affine import displacement
from farop_service.codegen.expr import Expr, Load, all_of
from farop_service.codegen.index import Index
from farop_service.codegen.kernel import groups_for
from farop_service.codegen.product.launch import Partials, ProductKernel
from farop_service.codegen.product.layout import Walk, is_vector, repacked, runs_along_depth, sample_piece
from farop_service.codegen.product.problem import Factor, Product
from farop_service.codegen.product.tiles import Tile, choose, define_tile
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import Reader, Scalar
from farop_service.codegen.writer import reachable
from farop_service.plan import Target

FIRST_PTX = 80
CHUNK = 8
LOCAL_BYTES = 48 * 1024
TILES = (
    Tile(128, 128, 32, 2, 2, 1.0, 2),
    Tile(128, 64, 32, 2, 2, 0.83, 4),
    Tile(64, 128, 32, 2, 2, 0.83, 4),
    Tile(64, 64, 32, 2, 2, 0.66, 6),
)
HOPPER_TILES = (
    Tile(128, 128, 32, 8, 1, 1.29, 2),
    Tile(128, 64, 64, 4, 1, 1.1, 4),
    Tile(64, 128, 64, 4, 1, 1.17, 4),
    Tile(64, 64, 64, 4, 1, 0.79, 4),
)
RATE = 1_520_000
REALIGN_READS = 1024
REALIGN_WORK = 1 << 33
"""Rows that start in the middle of a 32-byte sector are slow to fetch. A factor like that is copied if each element is
read this often, in a product of this many multiplications."""


def suits_cores(product: Product, target: Target) -> bool:
    able = target.ptx >= FIRST_PTX and target.local_bytes >= LOCAL_BYTES
    return able and product.dtype in ("float16", "bfloat16")


def lower_cores(region: Region, product: Product) -> Partials | None:
    # Chunks of a window must not straddle two taps.
    channels = groups_for(product.channels, CHUNK) * CHUNK if product.taps > 1 else product.channels
    (left, left_walk), (right, right_walk) = (
        _in_chunks(region, replace(product, channels_last=True), factor, outers)
        for _, factor, outers in product.sides()
    )
    product = replace(product, left=left, right=right, channels=channels, channels_last=True)
    tile, parts = choose(product, region.target, HOPPER_TILES if region.target.ptx == 90 else TILES, RATE)
    stage_bytes = 2 * tile.step * (tile.rows + tile.columns)
    stages, group = min(LOCAL_BYTES // stage_bytes, 4), 32 * tile.down * tile.across

    kernel = ProductKernel(region, product, ["product_tile", "matrix_units", "product_cores"], tile[:3], parts)
    for (side, factor, outers), walk in zip(product.sides(), (left_walk, right_walk), strict=True):
        _source_slot(kernel, product, side, factor, outers, walk)
    kernel.define(GROUP=group, STAGES=stages, HALF=product.dtype)
    define_tile(kernel, product, tile, stages * stage_bytes)
    kernel.launch("product_cores", kernel.blocks, group)
    return kernel.partials


def _in_chunks(region: Region, product: Product, factor: Factor, outers: int) -> tuple[Factor, Walk]:
    """The factor where it lies if that will do, and else a copy."""
    any_way = product.taps == 1
    walk = Walk(not any_way or runs_along_depth(region, product, factor, outers), CHUNK)
    work = product.results * product.depth
    is_hot = work >= max(REALIGN_WORK, REALIGN_READS * math.prod(factor.shape))
    whole = (product.channels if walk.along_depth else outers) % (2 * CHUNK if is_hot else CHUNK) == 0
    if whole and _is_plain_chunk(sample_piece(region, product, factor, outers, walk)):
        return factor, walk
    if walk.along_depth or factor.outer_axis is None:
        return repacked(region, factor, factor.channel_axis), Walk(True, CHUNK)
    return repacked(region, factor, factor.outer_axis), walk


def _is_plain_chunk(piece: Sequence[Expr]) -> bool:
    """Nothing is computed from it, and working out its place loads nothing, so that is safe beyond the edges too."""
    loads = {expr for expr in reachable(piece) if isinstance(expr, Load)}
    return loads == set(piece) and is_vector(piece)


def _source_slot(kernel: ProductKernel, product: Product, side: str, factor: Factor, outers: int, walk: Walk) -> None:
    def source(batch: Index, outer: Index, term: Index) -> Reader[list[Scalar]]:
        (first,) = yield from product.elements(factor, batch, walk.places(outer, term)[:1])
        load = first.stored
        assert isinstance(load, Load)
        kernel.buffers(**{f"{side}_buffer": load.pointer})
        place = Expr("idx", "{} + {}", load.address.base, displacement(load.address.offset))
        return [Scalar("int64", expr, expr) for expr in (place, all_of(load.gate))]

    kernel.read_slot(side, walk.extents(product, outers), source)
    kernel.define(**{f"{side.upper()}_ALONG_DEPTH": int(walk.along_depth)})
