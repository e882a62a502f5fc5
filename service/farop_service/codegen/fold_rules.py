"""Chooses how to launch a fold. The choice fixes the order of a sum, so it looks only at shape, dtype and Target."""

import math

from farop.protocol.dtypes import ITEMSIZE
from farop_service.codegen.fold import Fold
from farop_service.codegen.fold_cpu import lower_on_cpu
from farop_service.codegen.fold_gpu import BATCHES, Columns, Rows, Tiles
from farop_service.codegen.kernel import groups_for, power_of_two_from
from farop_service.codegen.region import Region
from farop_service.codegen.writer import VECTOR_BYTES
from farop_service.plan import Target

GROUP = 256
ITEMS_PER_UNIT = 2048
"""Work-items that one compute unit runs at a time."""
ONE_LAUNCH_BYTES = 256 << 10
"""One group reads this much in the time that a second launch would take."""


def lower_fold(fold: Fold, region: Region) -> None:
    if not region.target.gpu:
        lower_on_cpu(fold, region)
    elif not region.tuned or not fold.x.size:
        _generic(fold, region.target).launch(fold, region)
    else:
        choose(fold, region.target).launch(fold, region)


def choose(fold: Fold, target: Target) -> Rows | Tiles | Columns:
    if fold.axes.inner > 1 or fold.axes.length == 1:
        return _columns(fold, target)
    return _tiles(fold, target) or _rows(fold, target)


def _largest_group(fold: Fold, target: Target) -> int:
    return _power_of_two_within(min(1024, target.max_group_size, target.local_bytes // (2 * fold.state_bytes)))


def _power_of_two_within(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


def _batch_for(steps: int, most: int) -> int:
    """The batch that covers the steps in the fewest rounds, with the least to spare."""
    rounds = groups_for(steps, max(batch for batch in BATCHES if batch <= most))
    return next(batch for batch in BATCHES if batch * rounds >= steps)


def _parts(fold: Fold, target: Target, groups: int, group: int, sweeps: int) -> int:
    """Enough to fill the device several times over, if the groups alone leave much of it idle."""
    resident = target.compute_units * ITEMS_PER_UNIT // group
    if 2 * groups >= resident or fold.x.nbytes <= groups * ONE_LAUNCH_BYTES:
        return 1
    return max(min(4 * resident // groups, sweeps), 1)


def _generic(fold: Fold, target: Target) -> Columns:
    group = min(GROUP if fold.axes.length <= 2048 else 1024, _largest_group(fold, target))
    depth = min(power_of_two_from(groups_for(fold.axes.length, 4)), group)
    return Columns(group, group // depth, 1, 1, 4)


def _tiles(fold: Fold, target: Target) -> Tiles | None:
    axes, itemsize = fold.axes, ITEMSIZE[fold.x.dtype]
    cell = 4 if fold.x.dtype.endswith("float16") else itemsize
    group, row_bytes = min(128, target.max_group_size), axes.length * cell
    team = power_of_two_from(groups_for(row_bytes, 128))
    lanes = VECTOR_BYTES // cell
    if (
        len(axes.extents) > 3
        or axes.length * itemsize % VECTOR_BYTES == 0
        or team > min(4 if cell == 1 else 8, group // lanes)
    ):
        return None
    rows, steps = group // team * max(64 // row_bytes, 1), groups_for(axes.length, team)
    return Tiles(group, team, lanes, _batch_for(steps, 32) if steps <= 32 else 8, rows)


def _rows(fold: Fold, target: Target) -> Rows:
    axes, largest = fold.axes, _largest_group(fold, target)
    lanes = VECTOR_BYTES // ITEMSIZE[fold.x.dtype]
    if len(axes.extents) > 3 or axes.length < 2 * lanes or largest < 2 * lanes:
        lanes = math.gcd(lanes, axes.line)
    vectors = axes.length // lanes
    most = min(32 // lanes, 8) if fold.normalises else max(min(32 // lanes, 8), 4)
    team = power_of_two_from(groups_for(vectors, most))
    if not fold.normalises:
        team = min(team, max(32, power_of_two_from(4 * target.compute_units * ITEMS_PER_UNIT // axes.outputs)))
    team = min(max(team, 2 * lanes if axes.line % lanes else min(vectors, 2)), largest)
    group = max(team, min(GROUP, largest))
    batch = _batch_for(groups_for(vectors, team), most)
    parts = _parts(fold, target, groups_for(axes.outputs, group // team), group, groups_for(vectors, team * batch))
    return Rows(group, team, lanes, batch, parts)


def _columns(fold: Fold, target: Target) -> Columns:
    axes, itemsize = fold.axes, ITEMSIZE[fold.x.dtype]
    group = min(GROUP, _largest_group(fold, target))
    room = max(target.local_bytes // (2 * group * fold.state_bytes), 1)
    lanes = math.gcd(axes.inner, min(VECTOR_BYTES // itemsize, 8, _power_of_two_within(room)))
    spread = min(max(4 // (lanes * itemsize), 4 // lanes if axes.length <= 4 else 1), max(room // lanes, 1))
    spread = spread if axes.inner >= 64 * spread else 1
    most = 32 // (lanes * spread) if fold.normalises else min(32 // (lanes * spread), 16)
    across = groups_for(axes.outputs // lanes, spread)
    # Deep enough to hold a normaliser's elements in registers, or to fill the device.
    depth = power_of_two_from(groups_for(axes.length, most if fold.normalises else 4))
    if not fold.normalises:
        depth = min(depth, power_of_two_from(groups_for(2 * target.compute_units * ITEMS_PER_UNIT, across)))
    narrowest = 32 if fold.x.nbytes > 16 * ONE_LAUNCH_BYTES else 8
    width = min(max(group // depth, min(narrowest, axes.inner // lanes)), group)
    batch = _batch_for(groups_for(axes.length, group // width), most)
    parts = _parts(fold, target, groups_for(across, width), group, axes.length // (4 * batch * (group // width)))
    return Columns(group, width, lanes, spread, batch, parts)
