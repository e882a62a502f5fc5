"""Lowers a region without an anchor, choosing how a GPU's work-items cover the output. No choice changes a result.

Where sizes do not divide, positions are clamped or tiles step back, and a few elements are stored twice. That costs
less than a branch between the loads.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from farop_service.codegen.index import Index
from farop_service.codegen.kernel import Kernel, groups_for, power_of_two_from
from farop_service.codegen.map_cpu import lower_stretches
from farop_service.codegen.position import Position, unravel
from farop_service.codegen.probe import Crossing, Probe
from farop_service.codegen.region import Region
from farop_service.codegen.writer import VECTOR_BYTES

GROUP = 256
BYTES_IN_FLIGHT = 16
"""Of loads, for each work-item."""
MAX_LANES = 16
MIN_ROW = 32
OPERATIONS_PER_BYTE = 2.0
"""Beyond this many expressions for each byte moved, arithmetic on indices holds memory up."""
MIN_PLANE = 1024
"""A transposition of smaller planes stays within the cache by itself."""
MAX_BAND = 4
TILE_SIDE = 64


class Shares(NamedTuple):
    """A way to share the output out: for each work-item, the flat positions that it does."""

    items: int
    positions: Callable[[Index], Sequence[Index]]

    def operations(self, region: Region) -> float:
        """Expressions for each element."""
        return len(Probe(region, [self.items], self.positions).exprs) * self.items / region.result.size


class Traffic(NamedTuple):
    lanes: int
    """Elements in a vector of the widest type."""
    elements: int
    """Elements that a work-item needs to keep memory busy."""
    bytes_per_element: int

    @classmethod
    def of(cls, probe: Probe, size: int) -> "Traffic":
        large = {load.pointer.buffer: load.pointer.itemsize for load in probe.loads if load.pointer.length * 4 > size}
        loaded, stored = list(large.values()), [store.pointer.itemsize for store in probe.stores]
        lanes = max(VECTOR_BYTES // max(*loaded, *stored, 1), 1)
        wanted = min(BYTES_IN_FLIGHT // sum(loaded or stored), MAX_LANES)
        return cls(lanes, max(wanted // lanes, 1) * lanes, sum(loaded + stored))

    def lanes_within(self, extent: int) -> int:
        return min(self.lanes, extent & -extent)


def lower_map(region: Region) -> None:
    size = region.result.size
    if not region.target.gpu:
        return lower_stretches(region)
    if not region.tuned:
        return _launch_shares(region, Shares(size, lambda item: [item]))
    probe = Probe.flat(region)
    traffic = Traffic.of(probe, size)
    crossing = probe.crossing()
    if crossing and crossing.across.extent * crossing.down.extent >= MIN_PLANE:
        if crossing.down.extent > MAX_BAND:
            return _launch_tiles(region, probe, traffic, crossing)
        return _launch_shares(region, _bands(size, traffic, crossing))
    if rows := _rows_if_cheaper(region, probe, traffic):
        return _launch_shares(region, rows)
    return _launch_strips(region, traffic)


def _group_size(region: Region) -> int:
    return min(GROUP, 1 << region.target.max_group_size.bit_length() - 1)


def _launch_shares(region: Region, shares: Shares) -> None:
    shape, group = region.result.shape, _group_size(region)
    kernel = Kernel(region, "map", GROUP=group, STRIP=0)
    kernel.map_slot("many", {"item": shares.items}, lambda item: [Position(shape, at) for at in shares.positions(item)])
    kernel.sizes(items=shares.items)
    kernel.launch("map", groups_for(shares.items, group), group)


def _launch_strips(region: Region, traffic: Traffic) -> None:
    """Aligned vectors of the flat output, whatever its shape."""
    shape, size, group = region.result.shape, region.result.size, _group_size(region)
    lanes, block = traffic.lanes, group * traffic.elements

    def strip(number: Index, item: Index) -> list[Position]:
        starts = (number * block + item * lanes + offset for offset in range(0, block, group * lanes))
        return [Position(shape, start + lane) for start in starts for lane in range(lanes)]

    whole, left = divmod(size, block)
    kernel = Kernel(region, "map", GROUP=group, STRIP=traffic.elements)
    kernel.map_slot("many", {"block": whole, "item": group}, strip)
    kernel.map_slot("one", {"element": size}, lambda element: [Position(shape, element)])
    kernel.sizes(whole_blocks=whole, elements=size)
    kernel.launch("map", whole + groups_for(left, group), group)


def _spread(length: int, lanes: int, elements: int) -> tuple[int, Callable[[Index], list[Index]]]:
    """How many work-items share a row, and the columns of each: vectors that lie a whole team apart."""
    vectors, each = length // lanes, max(elements // lanes, 1)
    team = groups_for(vectors, each)

    def columns(member: Index) -> list[Index]:
        starts = ((member + turn * team).clamp(0, vectors - 1) * lanes for turn in range(each))
        return [start + lane for start in starts for lane in range(lanes)]

    return team, columns


def _rows_if_cheaper(region: Region, probe: Probe, traffic: Traffic) -> Shares | None:
    """Vectors that straddle rows work out each lane's place anew. Staying in a row shares that, but narrows stores."""
    size = region.result.size
    length = next((period for period in probe.periods() if period >= MIN_ROW and size % period == 0), 0)
    if length % traffic.lanes == 0:
        return None
    team, columns = _spread(length, traffic.lanes_within(length), min(traffic.elements, length // 8))

    def positions(item: Index) -> list[Index]:
        row, member = divmod(item, team)
        return [row * length + column for column in columns(member)]

    rows = Shares(size // length * team, positions)
    vectors = Shares(size // traffic.lanes, lambda item: [item * traffic.lanes + lane for lane in range(traffic.lanes)])
    straddling = vectors.operations(region)
    too_slow = straddling > OPERATIONS_PER_BYTE * traffic.bytes_per_element
    return rows if too_slow and rows.operations(region) < 0.75 * straddling else None


def _bands(size: int, traffic: Traffic, crossing: Crossing) -> Shares:
    """For a transposition of a few interleaved channels: each work-item takes all of them."""
    across, down = crossing
    team, columns = _spread(across.extent, traffic.lanes_within(across.extent), min(traffic.elements, 8))

    def positions(item: Index) -> list[Index]:
        plane, member = divmod(item, team)
        return [crossing.flat(plane, row, column) for row in range(down.extent) for column in columns(member)]

    return Shares(size // (across.extent * down.extent) * team, positions)


def _tile_side(extent: int) -> int:
    """Half the usual side where that wastes much less on the last tile."""
    if extent <= TILE_SIDE:
        return power_of_two_from(extent)
    return TILE_SIDE // 2 if -extent % TILE_SIDE - -extent % (TILE_SIDE // 2) > extent // 8 else TILE_SIDE


def _launch_tiles(region: Region, probe: Probe, traffic: Traffic, crossing: Crossing) -> None:
    shape, size, group = region.result.shape, region.result.size, _group_size(region)
    output, rows, columns = probe.stores[0].pointer, crossing.down.extent, crossing.across.extent
    # Work-items do 16 elements each, or fewer where that would leave the device idle or local memory short.
    plenty = min(size // (region.target.compute_units * 1024), rows * columns // group)
    share = min(16, 64 // output.itemsize, max(power_of_two_from(plenty), 4))
    if rows < columns:
        tall = _tile_side(rows)
        wide = group * share // tall
    else:
        wide = _tile_side(columns)
        tall = group * share // wide
    load_lanes = min(traffic.lanes_within(rows), share, tall)
    store_lanes = min(columns & -columns, VECTOR_BYTES // output.itemsize, share, wide)
    tiles = size // (rows * columns), groups_for(rows, tall), groups_for(columns, wide)

    def inside(tile: Index, offset: Index, side: int, extent: int, lanes: int) -> Index:
        """In units of `lanes`, which keeps vectors visibly aligned."""
        side, extent = side // lanes, extent // lanes
        return (
            offset.clamp(0, extent - 1) if extent < side else (tile * side).clamp(0, extent - side) + offset
        ) * lanes

    def computed(tile: Index, item: Index) -> list[Position]:
        plane, band, run = unravel(tile, tiles)
        places = (divmod(item + turn * group, tall // load_lanes) for turn in range(share // load_lanes))
        starts = [(inside(band, r, tall, rows, load_lanes), inside(run, c, wide, columns, 1)) for c, r in places]
        return [Position(shape, crossing.flat(plane, r + lane, c)) for r, c in starts for lane in range(load_lanes)]

    def delivered(tile: Index, item: Index) -> list[Position]:
        plane, band, run = unravel(tile, tiles)
        places = (divmod(item + turn * group, wide // store_lanes) for turn in range(share // store_lanes))
        starts = [(inside(band, r, tall, rows, 1), inside(run, c, wide, columns, store_lanes)) for r, c in places]
        return [Position(shape, crossing.flat(plane, r, c + lane)) for r, c in starts for lane in range(store_lanes)]

    count = tiles[0] * tiles[1] * tiles[2]
    kernel = Kernel(region, "transpose", GROUP=group, TALL=tall, WIDE=wide, ELEMENT=output.ctype)
    kernel.define(LOAD_LANES=load_lanes, STORE_LANES=store_lanes, CELL=output.ctype if output.itemsize > 2 else "int")
    kernel.split_map_slots({"tile": count, "item": group}, computed, delivered)
    kernel.launch("transpose", count, group)
