"""Lowers scatter."""

from farop_service.codegen.scatter.cpu import lower_on_cpu
from farop_service.codegen.scatter.job import Job

__all__ = ["Job", "lower_scatter"]


def lower_scatter(job: Job) -> None:
    lower_on_cpu(job)
