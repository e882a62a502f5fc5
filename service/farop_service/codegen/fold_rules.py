"""Chooses how to launch a fold. The choice fixes the order of a sum, so it looks only at shape, dtype and Target.

The numbers come from sweeps on an H100. `most` is the largest batch: what a work-item loads before it waits.
"""

import math

from farop.protocol.dtypes import ITEMSIZE
from farop_service.codegen.fold import Fold
from farop_service.codegen.fold_cpu import lower_on_cpu
from farop_service.codegen.fold_gpu import BATCHES, Columns, Rows, Tiles
from farop_service.codegen.kernel import group_size, groups_for, power_of_two_from
from farop_service.codegen.region import Region
from farop_service.codegen.writer import VECTOR_BYTES
from farop_service.plan import Target

GROUP = 256
SMALL_GROUP = 128
ITEMS_PER_UNIT = 2048
"""Work-items that one compute unit runs at a time."""
MAX_SWEEPS = 16
"""A work-item loads this many batches in the time that a second launch would take."""
ONE_LAUNCH_BYTES = 256 << 10
FITTED_FROM = 64
"""Times `Target.tuned_from`. Smaller tensors take so little time that compiling for their shape is never repaid."""
ROW_BYTES = 160
"""The most that one work-item folds from a tile."""


def lower_fold(fold: Fold, region: Region) -> None:
    if not region.target.gpu:
        lower_on_cpu(fold, region)
    elif not region.tuned or not fold.x.size:
        _generic(fold, region.target).launch(fold, region)
    else:
        choose(fold, region.target).launch(fold, region)


def choose(fold: Fold, target: Target) -> Rows | Tiles | Columns:
    fitted = fold.x.size >= FITTED_FROM * target.tuned_from
    if fold.axes.inner > 1 or fold.axes.length == 1:
        return _columns(fold, target, fitted)
    # Reducing many wide elements leaves instructions to spare.
    tight = fold.normalises or ITEMSIZE[fold.x.dtype] < 4 or fold.axes.length <= 64
    return _tiles(fold, target, fitted) or _rows(fold, target, fitted and tight)


def _largest_group(fold: Fold, target: Target, states: int = 1) -> int:
    """A power of two whose work-items can each put that many states in local memory."""
    limit = min(1024, target.max_group_size, (target.local_bytes - 1) // (states * fold.state_bytes))
    return 1 << limit.bit_length() - 1


def _batch_for(steps: int, most: int) -> int:
    """The batch that covers the steps in the fewest rounds, with the least to spare."""
    rounds = groups_for(steps, max(batch for batch in BATCHES if batch <= most))
    return next(batch for batch in BATCHES if batch * rounds >= steps) if rounds <= 4 else most


def _parts(fold: Fold, target: Target, groups: int, group: int, sweeps: int) -> int:
    """Enough to fill the device several times over, if the groups alone would leave much of it idle for long."""
    resident = target.compute_units * ITEMS_PER_UNIT // group
    # A normaliser loads twice, stores, and does much arithmetic.
    cost = 5 if fold.normalises else 1
    brief = sweeps * cost <= MAX_SWEEPS or fold.x.nbytes * cost <= ONE_LAUNCH_BYTES
    return 1 if brief or 2 * groups >= resident else min(4 * resident // groups, sweeps)


def _generic(fold: Fold, target: Target) -> Rows | Columns:
    largest = _largest_group(fold, target)
    if fold.axes.length >= 512:
        return Rows(largest, largest, 1, 8)
    group = min(GROUP, largest)
    depth = min(power_of_two_from(groups_for(fold.axes.length, 8)), group)
    return Columns(group, group // depth, 1, 1, 8)


def _tiles(fold: Fold, target: Target, fitted: bool) -> Tiles | None:
    """For short rows that are not whole vectors."""
    axes, itemsize = fold.axes, ITEMSIZE[fold.x.dtype]
    cell = 4 if fold.x.dtype.endswith("float16") else itemsize
    group, lanes, row_bytes = group_size(target, SMALL_GROUP), VECTOR_BYTES // cell, axes.length * cell
    if len(axes.extents) > 3 or axes.length * itemsize % VECTOR_BYTES == 0:
        return None
    if not fitted:
        suits = row_bytes <= ROW_BYTES and group >= lanes
        return Tiles(group, 1, lanes, 8, group * max(8 // axes.length, 1), ROW_BYTES // VECTOR_BYTES) if suits else None
    elements_each, longest = (80, 400) if cell == 1 else (ROW_BYTES // cell, 2 * ROW_BYTES // cell)
    team = power_of_two_from(groups_for(axes.length, elements_each))
    # Every tile must start on a whole vector.
    if axes.length > longest or group // team < lanes:
        return None
    rows, steps = group // team * max(64 // row_bytes, 1), groups_for(axes.length, team)
    batch = _batch_for(steps, BATCHES[-1]) if steps <= BATCHES[-1] else 8
    return Tiles(group, team, lanes, batch, rows, groups_for(rows * axes.length, group * lanes), fitted)


def _rows(fold: Fold, target: Target, fitted: bool) -> Rows:
    axes, largest = fold.axes, _largest_group(fold, target)
    lanes = VECTOR_BYTES // ITEMSIZE[fold.x.dtype]
    # A ragged row needs a work-item for each element of its edge, and each of those should have vectors to load.
    while axes.line % lanes and (
        len(axes.extents) > 3 or largest < 2 * lanes or (fitted and axes.length < 3 * lanes**2)
    ):
        lanes //= 2
    vectors, most = axes.length // lanes, 16 if lanes == 1 else 6 if fitted else 4
    team = power_of_two_from(groups_for(vectors, most))
    # More work-items, as long as the device has idle ones; but a large team is slow to merge.
    filling = power_of_two_from(groups_for(target.compute_units * ITEMS_PER_UNIT, axes.outputs))
    if filling > team:
        team = max(team, min(filling, power_of_two_from(groups_for(vectors, 2)), GROUP))
    elif not fold.normalises:
        team = min(team, max(4 * filling, 64))
    if not fitted and team > GROUP:
        team = largest if vectors > 2 * most * GROUP else GROUP
    team = min(max(team, 2 * lanes if axes.line % lanes else min(vectors, 2)), largest)
    if fitted and vectors > team * most and lanes > 1:
        most = 32 // lanes if fold.normalises and lanes >= 4 else 4
    group = max(team, min(SMALL_GROUP if fitted else GROUP, largest))
    if not fitted and fold.normalises and vectors <= 2 * team:
        most = 2
    batch = _batch_for(groups_for(vectors, team), most) if fitted else most
    parts = _parts(fold, target, groups_for(axes.outputs, group // team), group, groups_for(vectors, team * batch))
    return Rows(group, team, lanes, batch, parts, fitted)


def _column_lanes(fold: Fold, fitted: bool, items: int) -> tuple[int, int]:
    """The neighbouring outputs that a work-item takes as a vector, and how many such columns it takes."""
    axes, itemsize = fold.axes, ITEMSIZE[fold.x.dtype]
    if not fitted:
        return 1, 1
    # Eight lanes let a fused producer, such as a resize, share its work among them.
    plenty = 8 <= axes.length <= 32 and axes.outputs >= 8 * items and itemsize <= 4 and not fold.normalises
    wanted = 8 if plenty and axes.inner % 8 == 0 else min(VECTOR_BYTES // itemsize, 8 if axes.length > 4 else 4)
    lanes = math.gcd(axes.inner, wanted) if itemsize < 4 or axes.inner % wanted == 0 else 1
    return lanes, 1 if axes.inner < 128 else max((2 if axes.length > 4 else 4) // lanes, 1)


def _columns(fold: Fold, target: Target, fitted: bool) -> Columns:
    axes, items = fold.axes, target.compute_units * ITEMS_PER_UNIT
    lanes, spread = _column_lanes(fold, fitted, items)
    largest, across = _largest_group(fold, target, lanes * spread), groups_for(axes.outputs // lanes, spread)
    group, narrowest = min(GROUP, largest), 8 if fold.x.size <= 16 * items else 16 if lanes >= 4 else 32
    if fold.normalises:
        # Deep enough to hold every element in a register, which saves loading it twice.
        most = 12 if fitted else 8
        depth = power_of_two_from(groups_for(axes.length, most))
        group = min(max(group, depth * narrowest), 2 * GROUP, largest) if fitted else group
    else:
        most = 8 if not fitted else 4 if lanes * spread > 2 else 12 if axes.length <= 64 else 16 // spread
        busy = 2 * items if axes.length > 32 else items // 4
        depth = power_of_two_from(min(groups_for(axes.length, 4), groups_for(busy, across)))
    if axes.length >= GROUP and axes.inner < narrowest * lanes:
        width = axes.inner // lanes  # Then the group's loads are one unbroken stretch.
    else:
        width = max(group // depth, min(narrowest, axes.inner // lanes))
    width, fitted = min(width, group), fitted and (fold.normalises or axes.length <= 64)

    def shaped(group: int) -> Columns:
        steps = groups_for(axes.length, group // width)
        batch = _batch_for(steps, most) if fitted else most
        parts = _parts(fold, target, groups_for(across, width), group, groups_for(steps, batch))
        return Columns(group, width, lanes, spread, batch, parts, fitted)

    idle = groups_for(across, width) * group < items and axes.length > 4 * most * (group // width)
    return shaped(largest) if idle and shaped(largest).parts == 1 else shaped(group)
