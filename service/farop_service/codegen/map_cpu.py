"""Lowers a region without an anchor for a CPU: long loops along rows, which its compiler vectorises."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from farop_service.codegen.index import Index
from farop_service.codegen.kernel import Kernel, groups_for
from farop_service.codegen.position import Position
from farop_service.codegen.probe import Crossing, Probe
from farop_service.codegen.region import Region

MIN_STRETCH = 1 << 14
"""Elements for one work-item: fewer do not repay waking another core."""
MARGIN = 4
BAND = 8


class Walk(NamedTuple):
    """A way to cover the output with rows of steps, each step doing the flat positions that `step` gives."""

    rows: int
    columns: int
    lanes: int
    step: Callable[[Index, Index], Sequence[Index]]

    def interior(self) -> "Walk":
        return self._replace(columns=self.columns - 2 * MARGIN, step=lambda row, at: self.step(row, at + MARGIN))

    def irregular(self, region: Region) -> int:
        probe = Probe(region, [self.rows, self.columns], self.step)
        return probe.irregular(probe.variables[1])


def lower_stretches(region: Region) -> None:
    shape, size = region.result.shape, region.result.size
    walk = _best_walk(region) if region.tuned else Walk(1, size, 1, lambda row, column: [column])
    slots = {"many": walk}
    if region.tuned and walk.columns > 8 * MARGIN and walk.interior().irregular(region) < walk.irregular(region):
        slots["interior"] = walk.interior()

    def positions(of: Walk, row: Index, column: Index) -> list[Position]:
        return [Position(shape, flat) for flat in of.step(row, column)]

    kernel = Kernel(region, "map", MARGIN=MARGIN if "interior" in slots else 0)
    kernel.define(LONG_ROWS=int(walk.rows == walk.lanes == 1))
    for name, part in slots.items():
        kernel.map_slot(name, {"row": part.rows, "column": part.columns}, partial(positions, part))
    share = max(groups_for(size, 4 * region.target.compute_units), MIN_STRETCH)
    stretch = groups_for(share, 64 * walk.lanes) * 64
    kernel.sizes(rows=walk.rows, columns=walk.columns, stretch=stretch)
    kernel.launch("map", groups_for(walk.rows * walk.columns, stretch), 1)


def _best_walk(region: Region) -> Walk:
    """The one that leaves the inner loop the least index arithmetic."""
    size, probe = region.result.size, Probe.flat(region)
    if crossing := probe.crossing():
        return _in_bands(size, crossing)
    periods = [period for period in probe.periods() if size % period == 0]
    if not periods:
        return _in_order(size, size, 1)

    def cost(walk: Walk) -> float:
        # In rough cycles an element: a loop that divides is not vectorised, and each row has a start-up cost.
        return (4 * walk.irregular(region) + 32 / walk.columns) / walk.lanes + walk.lanes / 64

    widths = sorted({1, 2, 4, 8, *(period for period in periods if period <= 9)})
    return min(
        (_in_order(size, n, lanes) for n in (*periods[:2], size) for lanes in widths if n % lanes == 0), key=cost
    )


def _in_order(size: int, length: int, lanes: int) -> Walk:
    def step(row: Index, column: Index) -> list[Index]:
        start = column * lanes + row * length if length < size else column * lanes
        return [start + lane for lane in range(lanes)]

    return Walk(size // length, length // lanes, lanes, step)


def _in_bands(size: int, crossing: Crossing) -> Walk:
    """Several rows at once, so that a cache line of the input is used before it is evicted."""
    across, down = crossing
    tall = min(down.extent, BAND)
    bands = groups_for(down.extent, tall)

    def step(row: Index, column: Index) -> list[Index]:
        plane, band = divmod(row, bands)
        # The last band steps back to stay inside, and so repeats a few rows.
        top = (band * tall).clamp(0, down.extent - tall) if bands > 1 else band
        return [crossing.flat(plane, top + lane, column) for lane in range(tall)]

    return Walk(size // (across.extent * down.extent) * bands, across.extent, tall, step)
