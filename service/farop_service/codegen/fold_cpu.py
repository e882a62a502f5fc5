"""Launches a fold on a CPU, as loops that the compiler can vectorise."""

from farop_service.codegen.fold import Fold, Stage
from farop_service.codegen.index import Index
from farop_service.codegen.kernel import Kernel, groups_for
from farop_service.codegen.map_cpu import MIN_STRETCH
from farop_service.codegen.region import Region

WIDTH = 16
COLUMN_BLOCK = 1024
STAGED_BLOCK = 64
MAX_STAGED = 63
"""The most elements an output may have, to be transposed through a tile."""
MIN_PART = 1 << 18
"""Elements for one work-item below which a second launch costs more than another core saves."""


def lower_on_cpu(fold: Fold, region: Region) -> None:
    axes = fold.axes
    along = region.tuned and axes.inner == 1 and axes.line >= WIDTH and axes.length > MAX_STAGED
    tasks = max(min(4 * region.target.compute_units, fold.x.size // MIN_STRETCH), 1)
    # Neighbouring outputs stay with one work-item, so that it reads long stretches of memory.
    unit = 1 if along else min(axes.inner, COLUMN_BLOCK)
    stretch = groups_for(axes.outputs, tasks * unit) * unit
    wanted = min(tasks // groups_for(axes.outputs, stretch), fold.x.size // MIN_PART, axes.length // 64)
    share = max(groups_for(axes.length, max(wanted, 1) if region.tuned else 1), 1)
    parts = max(groups_for(axes.length, share), 1)
    for stage in fold.stages(region, parts):
        kernel = _along(fold, region, stage) if along else _across(fold, region, stage)
        fold.result_slot(kernel, stage, region.result.shape)
        kernel.sizes(stretch=stretch, share=share)
        groups = groups_for(axes.outputs, stretch), parts if stage.splits or fold.normalises else 1
        kernel.launch("fold_along" if along else "fold_across", groups, (1, 1))


def _along(fold: Fold, region: Region, stage: Stage) -> Kernel:
    axes = fold.axes
    width = 64 if fold.state_bytes == 1 and axes.line >= 256 else WIDTH
    kernel = fold.kernel(region, stage, "fold_loops", ALONG=1, WIDTH=width, BATCH=_batch(axes.line // width), RUN=1)
    extents = {"output": axes.outputs, "line": axes.length // axes.line, "place": axes.line}
    fold.element_slots(kernel, stage, extents, lambda output, line, at: [axes.flat(output, line * axes.line + at)])
    kernel.sizes(line_length=axes.line)
    return kernel


def _across(fold: Fold, region: Region, stage: Stage) -> Kernel:
    axes = fold.axes
    staged = region.tuned and axes.inner < WIDTH and axes.length <= MAX_STAGED
    in_planes = region.tuned and not staged
    columns = axes.inner if in_planes else axes.outputs

    def element(plane: Index, column: Index, place: Index) -> list[Index]:
        return [axes.flat(plane * columns + column if in_planes else column, place)]

    kernel = fold.kernel(region, stage, "fold_loops", ALONG=0, STAGED=MAX_STAGED * staged, RUN=1)
    kernel.define(BLOCK=STAGED_BLOCK if staged else COLUMN_BLOCK, PACKED=int(fold.x.dtype.endswith("float16")))
    kernel.define(WIDTH=WIDTH if region.tuned else 1, BATCH=_batch(axes.length) if region.tuned else 8)
    extents = {"plane": axes.outputs // columns, "column": columns, "place": axes.length}
    fold.element_slots(kernel, stage, extents, element)
    kernel.sizes(columns=columns)
    return kernel


def _batch(steps: int) -> int:
    """Batches are padded, so a small one can be less work."""
    return min((8, 4, 3, 2), key=lambda batch: groups_for(steps, batch) * (batch + 2))
