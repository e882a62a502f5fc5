"""Lowers scatter. Each variant sums in an order of its own, so the choice rests on shapes and the device alone."""

from farop_service.codegen.scatter import direct
from farop_service.codegen.scatter.cpu import lower_on_cpu
from farop_service.codegen.scatter.job import Job
from farop_service.codegen.scatter.segments import lower_by_sorting

__all__ = ["Job", "lower_scatter"]


def lower_scatter(job: Job) -> None:
    if not job.region.target.gpu:
        lower_on_cpu(job)
    elif direct.suits(job):
        direct.lower_directly(job)
    else:
        lower_by_sorting(job)
