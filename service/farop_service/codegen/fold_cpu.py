"""Launches a fold on a CPU, as loops that the compiler can vectorise."""

from farop.protocol.dtypes import ITEMSIZE
from farop_service.codegen.fold import Fold, Stage
from farop_service.codegen.kernel import Kernel, groups_for
from farop_service.codegen.map_cpu import MIN_STRETCH
from farop_service.codegen.region import Region

BATCH = 8
COLUMN_BLOCK = 1024
MIN_LINE = 32
MIN_PART = 1 << 18
"""Elements for one work-item below which a second launch costs more than another core saves."""


def lower_on_cpu(fold: Fold, region: Region) -> None:
    axes = fold.axes
    along = region.tuned and axes.inner == 1 and axes.line >= MIN_LINE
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
    block = 64 if ITEMSIZE[fold.x.dtype] == 1 and axes.line >= 512 else 16
    kernel = fold.kernel(region, stage, "fold_loops", ALONG=1, BLOCK=block, BATCH=BATCH, RUN=1)
    extents = {"output": axes.outputs, "line": axes.length // axes.line, "place": axes.line}
    fold.element_slots(kernel, stage, extents, lambda output, line, at: [axes.flat(output, line * axes.line + at)])
    kernel.sizes(line_length=axes.line)
    return kernel


def _across(fold: Fold, region: Region, stage: Stage) -> Kernel:
    axes = fold.axes
    in_planes = region.tuned and axes.inner > 1 and axes.inner * axes.length >= 64
    columns = axes.inner if in_planes else axes.outputs
    batch = BATCH if region.tuned and axes.length > 4 else 4
    kernel = fold.kernel(region, stage, "fold_loops", ALONG=0, BLOCK=COLUMN_BLOCK, BATCH=batch, RUN=1)
    extents = {"plane": axes.outputs // columns, "column": columns, "place": axes.length}
    fold.element_slots(
        kernel,
        stage,
        extents,
        lambda plane, column, at: [axes.flat(plane * columns + column if in_planes else column, at)],
    )
    kernel.sizes(columns=columns)
    return kernel
