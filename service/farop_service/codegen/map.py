"""Lowers a region without an anchor, choosing how work-items cover the output. No choice changes a result."""

from farop_service.codegen.index import Index
from farop_service.codegen.kernel import Kernel, groups_for, power_of_two_from
from farop_service.codegen.map_cpu import lower_stretches
from farop_service.codegen.position import Position
from farop_service.codegen.probe import Crossing, Probe
from farop_service.codegen.region import Region
from farop_service.codegen.writer import VECTOR_BYTES

GROUP = 256
TILE_ELEMENTS = 4096
BYTES_IN_FLIGHT = 16
"""Of loads, for each work-item."""
MAX_LANES = 16


def lower_map(region: Region) -> None:
    if not region.target.gpu:
        lower_stretches(region)
    elif not region.tuned:
        _elements(region)
    else:
        probe = Probe.flat(region)
        if crossing := probe.crossing():
            _tiles(region, probe, crossing)
        else:
            _strips(region, probe)


def _group_size(region: Region) -> int:
    return min(GROUP, region.target.max_group_size)


def _elements(region: Region) -> None:
    """One element for each work-item."""
    shape, size, group = region.result.shape, region.result.size, _group_size(region)
    kernel = Kernel(region, "map", GROUP=group, STRIP=0)
    kernel.map_slot("many", {"item": size}, lambda item: [Position(shape, item)])
    kernel.sizes(items=size)
    kernel.launch("map", groups_for(size, group), group)


def _item_sizes(probe: Probe, size: int) -> list[int]:
    """The element widths of the buffers that make up most of the traffic."""
    loaded = [load.pointer for load in probe.loads if load.pointer.length * 4 > size]
    return [pointer.itemsize for pointer in (*loaded, *(store.pointer for store in probe.stores))]


def _strips(region: Region, probe: Probe) -> None:
    """Whole vectors of the widest type for each work-item, and enough of them to keep memory busy."""
    shape, size, group = region.result.shape, region.result.size, _group_size(region)
    widths = _item_sizes(probe, size)
    lanes = VECTOR_BYTES // max(widths)
    loaded = sum(widths[: -len(probe.stores)]) or max(widths)
    vectors = max(min(BYTES_IN_FLIGHT // (lanes * loaded), MAX_LANES // lanes), 1)
    block = group * vectors * lanes

    def strip(number: Index, item: Index) -> list[Position]:
        starts = (number * block + (item + vector * group) * lanes for vector in range(vectors))
        return [Position(shape, start + lane) for start in starts for lane in range(lanes)]

    whole, left = divmod(size, block)
    kernel = Kernel(region, "map", GROUP=group, STRIP=vectors * lanes)
    kernel.map_slot("many", {"block": whole, "item": group}, strip)
    kernel.map_slot("one", {"element": size}, lambda element: [Position(shape, element)])
    kernel.sizes(whole_blocks=whole, elements=size)
    kernel.launch("map", whole + groups_for(left, group), group)


def _tiles(region: Region, probe: Probe, crossing: Crossing) -> None:
    """Tiles through local memory, computed in the input's order and stored in the output's."""
    shape, size, group = region.result.shape, region.result.size, _group_size(region)
    output, (across, down) = probe.stores[0].pointer, crossing
    area = TILE_ELEMENTS // (2 if output.itemsize == 8 else 1)
    tall = min(power_of_two_from(down.extent), max(64, area // power_of_two_from(across.extent)))
    wide = area // tall
    load_lanes = min(down.extent & -down.extent, VECTOR_BYTES // max(_item_sizes(probe, size)))
    store_lanes = min(across.extent & -across.extent, VECTOR_BYTES // output.itemsize)
    planes = size // (down.extent * across.extent)

    def element(plane: Index, row: Index, column: Index) -> Position:
        return Position(shape, crossing.flat(plane, row, column))

    kernel = Kernel(region, "transpose", GROUP=group, TALL=tall, WIDE=wide, ELEMENT=output.ctype)
    kernel.define(LOAD_LANES=load_lanes, STORE_LANES=store_lanes, CELL=output.ctype if output.itemsize > 2 else "int")
    kernel.split_map_slots(
        {"plane": planes, "row": down.extent // load_lanes, "column": across.extent},
        lambda plane, row, column: [element(plane, row * load_lanes + lane, column) for lane in range(load_lanes)],
        {"plane": planes, "row": down.extent, "column": across.extent // store_lanes},
        lambda plane, row, column: [element(plane, row, column * store_lanes + lane) for lane in range(store_lanes)],
    )
    tiles_down, tiles_across = groups_for(down.extent, tall), groups_for(across.extent, wide)
    kernel.sizes(rows=down.extent, columns=across.extent)
    kernel.divisors(tiles_down=tiles_down, tiles_across=tiles_across)
    kernel.launch("transpose", planes * tiles_down * tiles_across, group)
