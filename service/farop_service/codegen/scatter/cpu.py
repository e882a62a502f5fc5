"""scatter on a CPU: one launch, in which each core owns a stretch of the slots."""

from farop_service.codegen.kernel import groups_for
from farop_service.codegen.map_cpu import MIN_STRETCH
from farop_service.codegen.scatter.job import Job, choose

MAX_NARROW_ROW = 4


def lower_on_cpu(job: Job) -> None:
    region = job.region
    copied = 0 if job.in_place else job.slots
    chained = job.value_size > job.itemsize and job.function in ("add", "sub", "mul")
    narrow = region.tuned and job.row <= MAX_NARROW_ROW
    alone = narrow and not chained and copied <= 8 * job.count
    cores = 1 if alone else min(region.target.compute_units, (job.count + copied) * job.row // MIN_STRETCH + 1)
    stretch = max(groups_for(job.slots, cores), 1)
    items = max(groups_for(job.slots, stretch), 1)

    kernel = job.kernel("scatter_cpu", CHAINED=int(chained), ALONE=int(alone), EPILOGUE=int(region.has_epilogue))
    kernel.define(RUNS=int(region.tuned and job.function not in ("update", "mul")))
    if region.has_epilogue:
        kernel.buffers(table=region.scratch(job.stored_type, job.itemsize, region.result.size))
        job.add_result(kernel)
    else:
        kernel.buffers(table=region.output())
    if not job.in_place:
        job.add_data(kernel)
    job.add_indices(kernel)
    job.add_updates(kernel)
    job.add_arithmetic(kernel)
    kernel.sizes(stretch=stretch)
    choose(kernel, narrow, ROW=job.row)
    if chained:
        buckets = min(stretch, job.count) | 1
        kernel.sizes(buckets=buckets)
        kernel.buffers(
            all_heads=region.scratch("idx", 8, items * buckets),
            links=region.scratch("idx", 8, job.count),
            all_sums=region.scratch("float", 4, items * job.row),
        )
    kernel.launch("scatter_stretch", items, 1)
