"""The three ways to launch a fold on a GPU. `fold_rules` chooses among them.

A `fitted` launch compiles in how its work-items share the elements. That saves instructions, and suits fewer shapes.
"""

from typing import NamedTuple

from farop_service.codegen.fold import Fold, Stage, vector
from farop_service.codegen.kernel import group_size, groups_for, power_of_two_from
from farop_service.codegen.region import Region

BATCHES = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40)


class Rows(NamedTuple):
    """See `fold_rows.cl`."""

    group: int
    team: int
    lanes: int
    batch: int
    parts: int = 1
    fitted: bool = False

    def launch(self, fold: Fold, region: Region) -> None:
        axes, lanes, sweep = fold.axes, self.lanes, self.team * self.batch
        ragged = axes.line % lanes != 0
        share, parts = _split(axes.length // lanes, self.parts, sweep)
        for stage in fold.stages(region, parts):
            if stage.gathers and not fold.normalises:
                return _gather_results(fold, region, stage)
            kernel = fold.kernel(region, stage, "group", "fold_rows", GROUP=self.group, RUN=lanes, BATCH=self.batch)
            kernel.define(RAGGED=int(ragged), TEAM="(1 << team_bits)")
            if self.fitted:
                kernel.define(TEAM=self.team, **_fit(self.batch, self.team, axes.length // lanes, share))
            if ragged:
                fold.element_slots(kernel, stage, {"vector": fold.x.size // lanes}, lambda at: vector(at, lanes))
                extents = {"row": axes.outputs, "place": axes.length}
                fold.element_slots(kernel, stage, extents, lambda row, at: [axes.flat(row, at)], "_one")
            else:
                extents = {"row": axes.outputs, "vector": axes.length // lanes}
                fold.element_slots(
                    kernel, stage, extents, lambda row, at: [axes.flat(row, k) for k in vector(at, lanes)]
                )
            fold.result_slot(kernel, stage, region.result.shape)
            kernel.sizes(team_bits=self.team.bit_length() - 1, share=share, elements=fold.x.size)
            kernel.launch("fold_rows", (groups_for(axes.outputs, self.group // self.team), parts), (self.group, 1))


class Tiles(NamedTuple):
    """See `fold_tiles.cl`."""

    group: int
    team: int
    lanes: int
    batch: int
    rows: int
    loads: int
    fitted: bool = False

    def launch(self, fold: Fold, region: Region) -> None:
        axes, lanes, stage = fold.axes, self.lanes, Stage()
        kernel = fold.kernel(region, stage, "group", "fold_tiles", GROUP=self.group, TEAM=self.team, LANES=lanes, RUN=1)
        kernel.define(BATCH=self.batch, LOADS=self.loads)
        if self.fitted:
            kernel.define(**_fit(self.batch, self.team, axes.length, axes.length))
        fold.element_slots(kernel, stage, {"vector": fold.x.size // lanes}, lambda at: vector(at, lanes))
        fold.element_slots(kernel, stage, {"element": fold.x.size}, lambda at: [at], "_one")
        fold.result_slot(kernel, stage, region.result.shape)
        kernel.sizes(tile_rows=self.rows, elements=fold.x.size)
        kernel.launch("fold_tiles", groups_for(axes.outputs, self.rows), self.group)


class Columns(NamedTuple):
    """See `fold_columns.cl`."""

    group: int
    width: int
    lanes: int
    spread: int
    batch: int
    parts: int = 1
    fitted: bool = False

    def launch(self, fold: Fold, region: Region) -> None:
        share, parts = _split(fold.axes.length, self.parts, self.group // self.width * self.batch)
        for stage in fold.stages(region, parts):
            if stage.gathers and not fold.normalises:
                return _gather_results(fold, region, stage)
            self.launch_stage(fold, region, stage, share, parts)

    def launch_stage(self, fold: Fold, region: Region, stage: Stage, share: int, parts: int) -> None:
        axes, lanes, depth = fold.axes, self.lanes, self.group // self.width
        columns = axes.outputs // lanes
        kernel = fold.kernel(region, stage, "group", "fold_columns", GROUP=self.group, VECTOR=lanes, SPREAD=self.spread)
        kernel.define(RUN=1, BATCH=self.batch, DEEP=1)
        if self.fitted:
            kernel.define(DEEP=int(self.width < self.group), **_fit(self.batch, depth, axes.length, share))
        extents = {"column": columns, "place": axes.length}
        fold.element_slots(kernel, stage, extents, lambda column, at: [axes.flat(o, at) for o in vector(column, lanes)])
        fold.result_slot(kernel, stage, region.result.shape, lanes)
        kernel.sizes(share=share, depth=depth)
        kernel.divisors(width=self.width)
        kernel.launch("fold_columns", (groups_for(columns, self.width * self.spread), parts), (self.group, 1))


def _fit(batch: int, members: int, steps: int, share: int) -> dict[str, int]:
    """The macros for work-items that take turns at the steps of a part, a batch at a time."""
    smaller = max((other for other in BATCHES if other < batch), default=1)
    sure = smaller if smaller * members < steps <= batch * members else 1
    return {"ONE_BATCH": int(share <= batch * members), "SURE": sure}


def _split(steps: int, parts: int, sweep: int) -> tuple[int, int]:
    """The steps in each part, which are whole sweeps, and how many parts that makes."""
    share = max(groups_for(steps, parts * sweep), 1) * sweep
    return share, max(groups_for(steps, share), 1)


def _gather_results(fold: Fold, region: Region, stage: Stage) -> None:
    group = group_size(region.target, 256)
    depth = min(power_of_two_from(groups_for(stage.parts, 4)), group)
    Columns(group, group // depth, 1, 1, 1).launch_stage(fold, region, stage, 1, 1)
