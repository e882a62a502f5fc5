"""Lowers a region without an anchor, choosing how work-items cover the output. No choice changes a result."""

from farop_service.codegen.index import Index
from farop_service.codegen.kernel import Kernel, groups_for, power_of_two_from
from farop_service.codegen.position import Position
from farop_service.codegen.probe import Axis, Probe
from farop_service.codegen.region import Region
from farop_service.codegen.writer import VECTOR_BYTES

GROUP = 256
TILE_ELEMENTS = 4096
MIN_STRETCH = 1 << 14
"""Elements for one CPU work-item: fewer do not repay waking another core."""


def lower_map(region: Region) -> None:
    if not region.target.gpu:
        _stretches(region)
    elif not region.tuned:
        _elements(region)
    else:
        probe = Probe.flat(region)
        if crossing := _crossing(probe, region.result.size):
            _tiles(region, probe, *crossing)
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
    """Whole vectors of the widest type for each work-item, and enough of them to keep 16 bytes of loads in flight."""
    shape, size, group = region.result.shape, region.result.size, _group_size(region)
    widths = _item_sizes(probe, size)
    lanes = VECTOR_BYTES // max(widths)
    loaded = sum(widths[: -len(probe.stores)]) or max(widths)
    vectors = min(max(VECTOR_BYTES // (lanes * loaded), 1), 4)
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


def _crossing(probe: Probe, size: int) -> tuple[Axis, Axis] | None:
    """For a transposition: the axis along which the output is contiguous, and the one along which the input is."""
    if len(probe.stores) == 1:
        for load in probe.loads:
            axes = probe.axes(load)
            if axes and load.pointer.length * 4 > size and abs(axes[0].stride) > 2 and axes[0].extent > 4:
                for axis in axes[1:]:
                    if axis.stride == 1:
                        return axes[0], axis
    return None


def _tiles(region: Region, probe: Probe, across: Axis, down: Axis) -> None:
    """Tiles through local memory, computed in the input's order and stored in the output's."""
    shape, size, group = region.result.shape, region.result.size, _group_size(region)
    output = probe.stores[0].pointer
    area = TILE_ELEMENTS // (2 if output.itemsize == 8 else 1)
    tall = min(power_of_two_from(down.extent), max(64, area // power_of_two_from(across.extent)))
    wide = area // tall
    load_lanes = min(down.extent & -down.extent, VECTOR_BYTES // max(_item_sizes(probe, size)))
    store_lanes = min(across.extent & -across.extent, VECTOR_BYTES // output.itemsize)
    between = down.unit // across.extent
    planes = size // (down.extent * across.extent)

    def element(plane: Index, row: Index, column: Index) -> Position:
        outer, inner = divmod(plane, between)
        return Position(shape, (outer * down.extent + row) * down.unit + inner * across.extent + column)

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


def _stretches(region: Region) -> None:
    """On a CPU: long loops over rows, which the compiler vectorises."""
    shape, size = region.result.shape, region.result.size
    length, lanes = _regular_rows(region) if region.tuned else (size, 1)
    rows, columns = size // length, length // lanes

    def step(row: Index, column: Index) -> list[Position]:
        start = column * lanes + row * length if rows > 1 or lanes > 1 else column
        return [Position(shape, start + lane if lane else start) for lane in range(lanes)]

    kernel = Kernel(region, "map")
    kernel.map_slot("many", {"row": rows, "column": columns}, step)
    stretch = groups_for(max(groups_for(size, 4 * region.target.compute_units), MIN_STRETCH), 64 * lanes) * 64
    kernel.sizes(rows=rows, columns=columns, stretch=stretch)
    kernel.launch("map", groups_for(rows * columns, stretch), 1)


def _regular_rows(region: Region) -> tuple[int, int]:
    """The row length, and the elements in each step along it, that leave the inner loop the least index arithmetic."""
    size = region.result.size
    periods = [period for period in Probe.flat(region).periods() if size % period == 0]

    def cost(choice: tuple[int, int]) -> float:
        length, lanes = choice
        probe = Probe(
            region,
            [size // length, length // lanes],
            lambda row, column: [row * length + column * lanes + lane for lane in range(lanes)],
        )
        # In rough cycles an element: a loop that divides is not vectorised, and each row has a start-up cost.
        return 4 * probe.irregular(probe.variables[1]) / lanes + 32 / length + lanes / 64

    if not periods:
        return size, 1
    widths = sorted({1, 2, 4, 8, *(period for period in periods if period <= 8)})
    return min(((n, lanes) for n in (*periods[:2], size) for lanes in widths if n % lanes == 0), key=cost)
