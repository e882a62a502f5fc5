"""How the work-items of scatter's GPU kernels share out rows, and the copy that two of its variants begin with."""

import math
from typing import NamedTuple

from farop_service.codegen.index import Index
from farop_service.codegen.kernel import Kernel, group_size, groups_for
from farop_service.codegen.position import Position
from farop_service.codegen.scatter.job import ONE_LANE, Job, Lanes
from farop_service.codegen.writer import VECTOR_BYTES

GROUP = 256
MAX_LANES = 8
STRIPED_BYTES = 8
MIN_STRIPE = 16
BATCH = 4
"""The rows that a work-item has in flight."""


class Teams(NamedTuple):
    """A group has `per_group` teams of `width` work-items, and a row takes `blocks` such teams."""

    width: int
    per_group: int
    blocks: int


def group_of(job: Job) -> int:
    return group_size(job.region.target, GROUP)


def lanes_of(job: Job) -> Lanes:
    """A row that cannot be loaded in wide vectors is striped, so that several elements still share the work on keys."""
    if not job.region.tuned:
        return ONE_LANE
    adjacent = math.gcd(job.row, min(VECTOR_BYTES // job.itemsize, MAX_LANES))
    most = min(STRIPED_BYTES // max(job.itemsize, 2), job.row // MIN_STRIPE) // adjacent
    return Lanes(adjacent, 4 if most >= 4 else 2 if most >= 2 else 1)


def vectors_of(job: Job) -> int:
    return lanes_of(job).vectors(job.row)


def teams_of(job: Job, max_width: int) -> Teams:
    vectors, group = max(vectors_of(job), 1), group_of(job)
    blocks = groups_for(vectors, min(max_width, group))
    width = groups_for(vectors, blocks)
    return Teams(width, group // width, blocks)


def team_kernel(job: Job, *skeletons: str, batch: int) -> Kernel:
    lanes = lanes_of(job)
    kernel = job.kernel("scatter_teams", *skeletons, GROUP=group_of(job), LANES=lanes.total, BATCH=batch)
    kernel.define(**{"BATCH_OF(rows)": ", ".join(f"rows[{j}]" for j in range(batch))})
    kernel.sizes(vectors=vectors_of(job))
    job.add_arithmetic(kernel)
    job.add_result(kernel, lanes)
    return kernel


def copy_data(job: Job) -> None:
    region, group = job.region, group_of(job)
    shape, size = region.result.shape, region.result.size
    lanes = VECTOR_BYTES // job.itemsize if region.tuned else 1
    vectors, left_over = divmod(size, lanes)
    kernel = Kernel(region, "scatter_copy", GROUP=group, LANES=lanes, STORED=job.stored_type)

    def add_slots(name: str, width: int) -> None:
        def positions(at: Index) -> list[Position]:
            return [Position(shape, at * width + lane) for lane in range(width)]

        kernel.read_slot(f"load_{name}", {name: size // width}, lambda at: job.data(positions(at)), stored=True)
        kernel.store_slot(f"store_{name}", {name: size // width}, positions, stored=True)

    add_slots("vector", lanes)
    add_slots("element", 1)
    kernel.sizes(vectors=vectors, elements=size)
    kernel.launch("scatter_copy", groups_for(vectors + left_over, group), group)
