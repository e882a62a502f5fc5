"""scatter on a GPU, for any number of updates: sort them by slot, and combine each slot's."""

from farop_service.codegen.kernel import Kernel, groups_for
from farop_service.codegen.scatter import teams
from farop_service.codegen.scatter.job import Job
from farop_service.codegen.sort import sort

MAX_WIDTH = 32
MAX_CHUNK = 32
GROUPS_PER_UNIT = 8
"""Chunks grow only once each compute unit has this many groups."""
JOIN_WIDTH = 2
"""Narrow teams spread the join of a hot slot over more groups."""
FINISH_BATCH = 8
MAX_SLOTS_PER_UPDATE = 8
"""With more, copying the whole table first is as quick as marking which rows need no copy."""


def lower_by_sorting(job: Job) -> None:
    region, lanes, group = job.region, teams.lanes_of(job), teams.group_of(job)
    copies = not job.in_place and region.result.size > 0
    marked = copies and job.slots <= MAX_SLOTS_PER_UPDATE * job.count
    marks = {"marks": region.scratch("uint4", 16, job.slots // 16 + 1)} if marked else {}
    carried = job.row == 1 and job.itemsize <= job.key.itemsize
    sums = job.function != "update"

    def source(skeleton: str) -> Kernel:
        kernel = job.kernel("scatter_entries", skeleton, CARRIED=int(carried), MARKS=int(marked))
        kernel.buffers(**marks)
        job.add_indices(kernel)
        if carried:
            kernel.define(STORED=job.stored_type)
            job.add_updates(kernel)
        return kernel

    # Skipped updates have the key `slots`, and go last.
    entries = sort(region, source, job.count, job.key, max(job.slots - job.checked, 0).bit_length())
    if not region.result.size:
        return
    if copies and not marked:
        teams.copy_data(job)

    width, count, blocks = teams.teams_of(job, max(MAX_WIDTH, group // groups_for(job.count, teams.BATCH)))
    batches = job.count * blocks // (count * teams.BATCH * GROUPS_PER_UNIT * region.target.compute_units)
    # Narrow teams keep to short chunks, so that neighbouring work-items read and write neighbouring memory.
    chunk = teams.BATCH * max(min(batches, width // 2, MAX_CHUNK // teams.BATCH), 1)
    pieces = groups_for(job.count, count * chunk)
    tails = pieces * teams.vectors_of(job)
    partials = {"partials": region.scratch("uchar", lanes.total * job.value_size, 2 * tails)} if sums else {}

    def stage(batch: int, finish: bool) -> Kernel:
        kernel = teams.team_kernel(job, "scatter_entries", "scatter_segments", batch=batch)
        kernel.define(FINISH=int(finish), SUMS=int(sums), MARKS=int(marked), CARRIED=int(carried))
        entries.add_to(kernel)
        kernel.buffers(**marks, **partials)
        kernel.sizes(width=width, teams=count, blocks=blocks, heads_from=tails)
        job.add_data(kernel, lanes, batch)
        if job.checked:
            kernel.expose_check()
        return kernel

    kernel = stage(teams.BATCH, finish=False)
    if not carried:
        job.add_updates(kernel, lanes, teams.BATCH)
    kernel.sizes(chunk=chunk)
    kernel.launch("scatter_segments", pieces * blocks, group)

    join = teams.teams_of(job, max(JOIN_WIDTH, group // pieces))
    join_groups = groups_for(pieces, join.per_group) * join.blocks if sums and pieces > 1 else 0
    copy_groups = groups_for(job.slots, count * FINISH_BATCH) * blocks if marked else 0
    if join_groups or copy_groups:
        kernel = stage(FINISH_BATCH, finish=True)
        kernel.sizes(join_width=join.width, join_teams=join.per_group, join_blocks=join.blocks, join_groups=join_groups)
        kernel.sizes(span=count * chunk)
        kernel.launch("scatter_finish", join_groups + copy_groups, group)
