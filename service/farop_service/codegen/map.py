"""Lowers a region without an anchor, choosing how a GPU's work-items cover the output. No choice changes a result.

Stores that fill only part of a memory sector cost far more than scattered loads, so the output is written in aligned
vectors wherever it can be, whatever its rows are.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from farop_service.codegen.index import Index
from farop_service.codegen.kernel import Kernel, group_size, groups_for, power_of_two_from
from farop_service.codegen.map_cpu import lower_stretches
from farop_service.codegen.position import Position, unravel
from farop_service.codegen.probe import Crossing, Probe
from farop_service.codegen.region import Region
from farop_service.codegen.writer import VECTOR_BYTES

GROUP = 256
SECTOR_BYTES = 32
FAR = 1 << 20
"""Elements that lie this far apart in the output are not in the cache together."""
MIN_PLANE = 1024
"""A transposition of smaller planes stays within the cache by itself."""
MAX_BAND = 4
TILE_SIDE = 64


class Traffic(NamedTuple):
    lanes: int
    """Elements in a vector of the widest type."""
    elements: int
    """Elements that a work-item needs to keep memory busy."""

    @classmethod
    def of(cls, probe: Probe, size: int) -> "Traffic":
        large = {load.pointer.buffer: load.pointer.itemsize for load in probe.loads if load.pointer.length * 4 > size}
        loaded, stored = list(large.values()), [store.pointer.itemsize for store in probe.stores]
        lanes = VECTOR_BYTES // max(*loaded, *stored, 1)
        # One vector's worth of loads in flight; or with little to load, two of stores to spread the set-up over.
        return cls(lanes, max(VECTOR_BYTES // sum(loaded) // lanes, 1) * lanes if loaded else 2 * lanes)

    def lanes_within(self, extent: int) -> int:
        return min(self.lanes, extent & -extent)


def lower_map(region: Region) -> None:
    size = region.result.size
    if not region.target.gpu:
        return lower_stretches(region)
    if not region.tuned:
        return _launch_items(region, size, lambda item: [item])
    probe = Probe.flat(region)
    traffic, crossing = Traffic.of(probe, size), probe.crossing()
    if crossing and crossing.across.extent * crossing.down.extent >= MIN_PLANE:
        if crossing.down.extent > MAX_BAND:
            return _launch_tiles(region, probe, traffic, crossing)
        if crossing.across.extent % traffic.lanes == 0:
            return _launch_bands(region, traffic.lanes, crossing)
    return _launch_strips(region, traffic, probe.crossing(beyond=1))


def _launch_items(region: Region, items: int, positions: Callable[[Index], Sequence[Index]]) -> None:
    """Each work-item does the flat positions that it is given."""
    shape, group = region.result.shape, group_size(region.target, GROUP)
    kernel = Kernel(region, "map", GROUP=group, STRIP=0)
    kernel.map_slot("many", {"item": items}, lambda item: [Position(shape, at) for at in positions(item)])
    kernel.sizes(items=items)
    kernel.launch("map", groups_for(items, group), group)


def _launch_strips(region: Region, traffic: Traffic, crossing: Crossing | None) -> None:
    """Aligned vectors of the flat output, whatever its shape."""
    shape, size, group = region.result.shape, region.result.size, group_size(region.target, GROUP)
    lanes, block = traffic.lanes, group * traffic.elements

    def strip(number: Index, item: Index) -> list[Position]:
        starts = (number * block + item * lanes + offset for offset in range(0, block, group * lanes))
        return [Position(shape, start + lane) for start in starts for lane in range(lanes)]

    whole, left = divmod(size, block)
    kernel = Kernel(region, "map", GROUP=group, STRIP=traffic.elements)
    kernel.map_slot("many", {"block": whole, "item": group}, strip)
    kernel.map_slot("one", {"element": size}, lambda element: [Position(shape, element)])
    kernel.sizes(whole_blocks=whole, elements=size)
    if crossing and crossing.down.unit >= FAR:
        ways = size // crossing.down.unit
        kernel.define(INTERLEAVED=1)
        kernel.divisors(ways=ways)
        kernel.sizes(apart=whole // ways)
    kernel.launch("map", whole + groups_for(left, group), group)


def _launch_bands(region: Region, lanes: int, crossing: Crossing) -> None:
    """For a transposition of a few interleaved channels: each work-item takes a vector of every one."""
    across, down = crossing

    def positions(item: Index) -> list[Index]:
        plane, column = divmod(item * lanes, across.extent)
        return [crossing.flat(plane, row, column + lane) for row in range(down.extent) for lane in range(lanes)]

    _launch_items(region, region.result.size // (down.extent * lanes), positions)


def _tile_side(extent: int) -> int:
    """Half the usual side where that wastes much less on the last tile."""
    if extent <= TILE_SIDE:
        return power_of_two_from(extent)
    return TILE_SIDE // 2 if -extent % TILE_SIDE - -extent % (TILE_SIDE // 2) > extent // 8 else TILE_SIDE


def _tile_shape(region: Region, rows: int, columns: int, itemsize: int) -> tuple[int, int]:
    # Work-items do 16 elements each, or fewer where that would leave the device idle or local memory short.
    group = group_size(region.target, GROUP)
    plenty = min(region.result.size // (region.target.compute_units * 1024), rows * columns // group)
    area = group * min(16, 64 // itemsize, max(power_of_two_from(plenty), 4))
    tall = _tile_side(rows) if rows < columns else area // _tile_side(columns)
    if columns * itemsize % SECTOR_BYTES and columns >= 16 * TILE_SIDE:
        # Each row of a tile then ends in part of a sector at both sides, so wider is better.
        tall = min(tall, 16 if itemsize == 2 and columns % 2 else 32)
    return tall, area // tall


def _launch_tiles(region: Region, probe: Probe, traffic: Traffic, crossing: Crossing) -> None:
    """At the edges a tile steps back, or repeats its last vector. Storing a few elements twice costs less than a
    branch between the loads."""
    shape, size, group = region.result.shape, region.result.size, group_size(region.target, GROUP)
    output, rows, columns = probe.stores[0].pointer, crossing.down.extent, crossing.across.extent
    tall, wide = _tile_shape(region, rows, columns, output.itemsize)
    share = tall * wide // group
    load_lanes = min(traffic.lanes_within(rows), share, tall)
    store_lanes = min(columns & -columns, VECTOR_BYTES // output.itemsize, share, wide)
    tiles = size // (rows * columns), groups_for(rows, tall), groups_for(columns, wide)

    def inside(tile: Index, offset: Index, side: int, extent: int, lanes: int) -> Index:
        """In units of `lanes`, which keeps vectors whole and visibly aligned."""
        if extent >= side:
            return (tile * (side // lanes)).clamp(0, (extent - side) // lanes) * lanes + offset
        vector, lane = divmod(offset, lanes)
        return vector.clamp(0, extent // lanes - 1) * lanes + lane

    def element(tile: Index, row: Index, column: Index) -> Position:
        plane, band, run = unravel(tile, tiles)
        row, column = inside(band, row, tall, rows, load_lanes), inside(run, column, wide, columns, store_lanes)
        return Position(shape, crossing.flat(plane, row, column))

    def places(item: Index, lanes: int) -> list[Index]:
        """As PLACE in the skeleton."""
        return [(item + value // lanes * group) * lanes + value % lanes for value in range(share)]

    def computed(tile: Index, item: Index) -> list[Position]:
        return [element(tile, place % tall, place // tall) for place in places(item, load_lanes)]

    def delivered(tile: Index, item: Index) -> list[Position]:
        return [element(tile, place // wide, place % wide) for place in places(item, store_lanes)]

    count = tiles[0] * tiles[1] * tiles[2]
    kernel = Kernel(region, "transpose", GROUP=group, TALL=tall, WIDE=wide, ELEMENT=output.ctype)
    kernel.define(LOAD_LANES=load_lanes, STORE_LANES=store_lanes, CELL=output.ctype if output.itemsize > 2 else "int")
    kernel.split_map_slots({"tile": count, "item": group}, computed, delivered)
    kernel.launch("transpose", count, group)
