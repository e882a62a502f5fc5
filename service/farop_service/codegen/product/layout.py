"""How a factor lies in memory, seen through whatever is fused into it, and how to copy it to a better layout.

Nothing that is learnt here may change the order of a sum.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from farop.protocol.dtypes import ITEMSIZE
from farop_service.codegen.affine import AffineScope
from farop_service.codegen.expr import Expr, Gate, Load, Pointer
from farop_service.codegen.index import Index
from farop_service.codegen.kernel import Kernel, group_size, groups_for
from farop_service.codegen.position import unravel
from farop_service.codegen.product.problem import Factor, Fetch, Product, position_in, zero_outside
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import STORED_TYPE, Reader, Scalar
from farop_service.codegen.writer import reachable
from farop_service.plan import Shape


class Walk(NamedTuple):
    """A way through a factor: in pieces of `lanes` neighbours, along the sum or across it."""

    along_depth: bool
    lanes: int

    def extents(self, product: Product, outers: int) -> dict[str, int]:
        across, deep = (1, self.lanes) if self.along_depth else (self.lanes, 1)
        return {"batch": product.batches, "outer": groups_for(outers, across), "term": groups_for(product.depth, deep)}

    def places(self, outer: Index, term: Index) -> list[tuple[Index, Index]]:
        if self.lanes == 1:
            return [(outer, term)]
        if self.along_depth:
            return [(outer, term * self.lanes + lane) for lane in range(self.lanes)]
        return [(outer * self.lanes + lane, term) for lane in range(self.lanes)]


def sample_piece(region: Region, product: Product, factor: Factor, outers: int, walk: Walk) -> list[Expr]:
    """The expressions for the bits of any one piece."""
    scope = AffineScope()
    batch, outer, term = (scope.variable(*named) for named in walk.extents(product, outers).items())
    return [element.stored for element in region.read(product.elements(factor, batch, walk.places(outer, term)))]


def _largest_load(element: Expr) -> Load | None:
    loads = [expr for expr in reachable([element]) if isinstance(expr, Load)]
    return max(loads, key=lambda load: load.pointer.length, default=None)


def _neighbours(piece: Sequence[Expr]) -> list[Load]:
    """The main load of each lane, if they are consecutive; else nothing."""
    loads = [load for element in piece if (load := _largest_load(element))]
    starts = {(load.pointer.buffer, load.address.base, load.address.offset - lane) for lane, load in enumerate(loads)}
    return loads if len(loads) == len(piece) and len(starts) == 1 else []


def is_vector(piece: Sequence[Expr]) -> bool:
    """Whether one aligned access brings the piece in."""
    loads = _neighbours(piece)
    if len({load.gate for load in loads}) != 1:
        return False
    return math.gcd(loads[0].address.offset, loads[0].address.alignment) % len(piece) == 0


def runs_along_depth(region: Region, product: Product, factor: Factor, outers: int) -> bool:
    if region.tuned:
        if outers == 1:
            return True
        for along_depth in (factor.along_depth, not factor.along_depth):
            if _neighbours(sample_piece(region, product, factor, outers, Walk(along_depth, 2))):
                return along_depth
    return factor.along_depth


def best_walk(region: Region, product: Product, factor: Factor, outers: int, lanes: int) -> Walk:
    """In the order of memory, by vectors of `lanes` if they are whole and aligned."""
    walk = Walk(runs_along_depth(region, product, factor, outers), lanes)
    whole = (product.depth if walk.along_depth else outers) % lanes == 0
    return walk if whole and is_vector(sample_piece(region, product, factor, outers, walk)) else walk._replace(lanes=1)


def scratch_fetch(scratch: Pointer, dtype: str, shape: Shape) -> Fetch:
    """Reads what an earlier launch wrote."""
    pointer = Pointer(scratch.buffer, scratch.ctype, scratch.itemsize, scratch.length)

    def fetch(coords: Sequence[Index], gate: Gate) -> Reader[Scalar]:
        yield from ()
        return Scalar.from_stored(dtype, Load(pointer, position_in(shape, coords).flat.address, gate))

    return fetch


def repacked(region: Region, factor: Factor, axis: int) -> Factor:
    """Launches a copy of the factor's tensor in which `axis` is cut into aligned vectors, the last filled with zeros.

    Up to four vectors stay together, as a tile reads them. Otherwise the copy keeps to the tensor's own order.
    """
    lanes, extent, ctype = factor.vector, factor.shape[axis], STORED_TYPE[factor.dtype]
    # Long rows start on a cache line.
    count = groups_for(extent, 8 * lanes) * 8 if extent > 32 * lanes else groups_for(extent, lanes)
    together = math.gcd(count, 4)
    shape = (*factor.shape[:axis], count // together, *factor.shape[axis + 1 :], together)
    vectors = math.prod(shape)
    scratch = region.scratch(ctype, ITEMSIZE[factor.dtype], vectors * lanes)

    def gather(vector: Index) -> Reader[list[Scalar]]:
        *coords, place = unravel(vector, shape)
        elements = []
        for along in ((coords[axis] * together + place) * lanes + lane for lane in range(lanes)):
            source = (*coords[:axis], along, *coords[axis + 1 :])
            elements.append((yield from zero_outside(factor, source, along.within(extent))))
        return elements

    group = group_size(region.target, 256)
    kernel = Kernel(region, "product_repack", GROUP=group, ELEMENT=ctype, LANES=lanes)
    kernel.read_slot("gather", {"vector": vectors}, gather, stored=True)
    kernel.buffers(packed=scratch)
    kernel.sizes(vectors=vectors)
    kernel.launch("product_repack", groups_for(vectors, group), group)
    fetch_packed = scratch_fetch(scratch, factor.dtype, (*shape[:-1], together * lanes))

    def fetch(coords: Sequence[Index], gate: Gate) -> Reader[Scalar]:
        cut, within = divmod(coords[axis], together * lanes)
        return fetch_packed((*coords[:axis], cut, *coords[axis + 1 :], within), gate)

    return replace(factor, fetch=fetch, along_depth=axis == factor.channel_axis, scattered=False)
