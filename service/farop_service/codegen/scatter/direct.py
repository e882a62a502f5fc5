"""A small scatter on a GPU: each row of the result searches all the indices."""

from farop_service.codegen.kernel import groups_for
from farop_service.codegen.scatter import teams
from farop_service.codegen.scatter.job import Job

MAX_COUNT = 2048
MAX_COMPARISONS = 1 << 25
MAX_WIDTH = 32
MAX_SLICES = 32
RUN = 32
"""The keys that the kernel compares at a time."""


def suits(job: Job) -> bool:
    """This decides the order of sums, so it must not ask whether the update is in place."""
    return job.count <= MAX_COUNT and _comparisons(job, job.count) <= MAX_COMPARISONS


def _comparisons(job: Job, rows: int) -> int:
    # Every group loads all the indices, so a short row costs as much as a few vectors.
    return rows * max(teams.vectors_of(job), 8) * groups_for(job.count, RUN) * RUN


def lower_directly(job: Job) -> None:
    by_slot = not job.in_place and job.count > 0 and _comparisons(job, job.slots) <= MAX_COMPARISONS
    if not by_slot and not job.in_place and job.region.result.size:
        teams.copy_data(job)
    if not job.count:
        return
    width, count, blocks = teams.teams_of(job, MAX_WIDTH)
    runs = groups_for(job.count, RUN)
    runs_per_slice = groups_for(runs, min(count, MAX_SLICES))
    slices = groups_for(runs, runs_per_slice)
    rows_per_group, lanes = count // slices, teams.lanes_of(job)

    kernel = teams.team_kernel(job, "scatter_direct", batch=teams.BATCH)
    kernel.define(BY_SLOT=int(by_slot), MAX_COUNT=MAX_COUNT)
    job.add_indices(kernel)
    job.add_data(kernel, lanes)
    job.add_updates(kernel, lanes)
    job.add_updates(kernel, lanes, teams.BATCH)
    kernel.sizes(
        width=width, blocks=blocks, rows_per_group=rows_per_group, slices=slices, runs_per_slice=runs_per_slice
    )
    bands = max(groups_for(job.slots if by_slot else job.count, rows_per_group), 1)
    kernel.launch("scatter_direct", bands * blocks, teams.group_of(job))
