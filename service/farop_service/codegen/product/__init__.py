"""Lowers matrix products. The variant, and with it the order of each sum, follows from shapes and the Target alone."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from farop_service.codegen.expr import Gate, Name
from farop_service.codegen.index import Index
from farop_service.codegen.position import unravel
from farop_service.codegen.product.blocks import lower_blocks
from farop_service.codegen.product.cores import lower_cores, suits_cores
from farop_service.codegen.product.dots import lower_dots
from farop_service.codegen.product.launch import Partials
from farop_service.codegen.product.layout import scratch_fetch
from farop_service.codegen.product.problem import Factor, Product
from farop_service.codegen.product.tiles import lower_tiles, usable_tiles
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import VALUE_TYPE, Reader, Scalar

T = TypeVar("T")

THIN = 4
CORES_THIN = 2
CPU_THIN = 3
"""A matrix is read straight from memory if the other factor has at most this many rows or columns."""
TINY = 256
"""On a GPU it is, too, if each matrix of the result has at most this many elements."""


def lower_product(region: Region, product: Product) -> None:
    if partials := _lower_sums(region, product):
        lower_dots(region, _total_of(partials), may_split=False)


def _lower_sums(region: Region, product: Product) -> Partials | None:
    target = region.target
    thin = min(product.rows, product.columns)
    thin_side_left = product.transposed() if product.columns < product.rows else product
    if not target.gpu:
        is_vector = region.tuned and thin <= CPU_THIN and product.taps == 1
        return lower_dots(region, thin_side_left) if is_vector else lower_blocks(region, product)
    is_empty = 0 in product.left.shape + product.right.shape
    if is_empty or not region.tuned or not usable_tiles(product, target):
        return lower_dots(region, product)
    on_cores = suits_cores(product, target)
    if thin <= (CORES_THIN if on_cores and product.taps == 1 else THIN) or product.rows * product.columns <= TINY:
        return lower_dots(region, thin_side_left)
    return (lower_cores if on_cores else lower_tiles)(region, product)


def _total_of(partials: Partials) -> Product:
    """Adding up the parts is a product too: a row of ones, times a matrix with a column for each result."""
    product = partials.product
    dtype, shape = product.sum_dtype, (partials.parts, product.results)

    def one(coords: Sequence[Index], gate: Gate) -> Reader[Scalar]:
        yield from ()
        return Scalar.from_stored(dtype, Name(VALUE_TYPE[dtype], "1"))

    def locate(batch: Index, result: Index, tap: Index, part: Index) -> tuple[Sequence[Index], Gate]:
        return (part, result), ()

    def by_result(function: Callable[[Index, Index, Index], T]) -> Callable[[Index, Index, Index], T]:
        return lambda batch, row, result: function(*unravel(result, (product.batches, product.rows, product.columns)))

    return Product(
        product.dtype,
        batches=1,
        rows=1,
        columns=product.results,
        channels=partials.parts,
        left=Factor(dtype, shape, one, locate, 0, None, along_depth=True),
        right=Factor(dtype, shape, scratch_fetch(partials.scratch, dtype, shape), locate, 0, 1, along_depth=False),
        place=by_result(product.place),
        adjacent=1,
        bias=by_result(product.bias) if product.bias else None,
    )
