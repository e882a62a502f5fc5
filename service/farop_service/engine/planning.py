"""The planner, behind a cache and off the event loop."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from farop.protocol.errors import Error, Invalid, OutOfMemory, TooLarge
from farop_service import planner
from farop_service.engine.jobs import Job
from farop_service.lru import Lru
from farop_service.plan import Target
from farop_service.planner.graph import Fault, Input, PlanLimits, Verdict
from farop_service.runtime import footprint
from farop_service.settings import Settings, flag

_FAULTS_SHOWN = 100


class Planned(NamedTuple):
    verdict: Verdict
    own_bytes: int
    """The memory that the plan's buffers take, the inputs' aside."""


class Planning:
    def __init__(self, settings: Settings, on_gpu: bool) -> None:
        self.limits = PlanLimits(settings.max_nodes, settings.max_work or (PlanLimits.max_work if on_gpu else 2**40))
        self.cache: Lru[tuple[bytes, tuple[Input, ...]], Planned] = Lru(settings.max_plans)

    async def plan(self, job: Job, inputs: Mapping[str, Input], target: Target) -> Planned:
        key = job.digest, tuple(inputs.values())
        planned = self.cache.get(key)
        if planned is None:
            graph = job.graph_with(inputs)
            verdict = await asyncio.to_thread(planner.validate, graph, target, self.limits)
            planned = Planned(verdict, _own_bytes(verdict))
            if verdict.plan is not None:
                self.cache.put(key, planned, 1 + (len(graph.nodes) + len(inputs) + len(graph.outputs)) // 8)
        if job.faults or job.keep or job.into:
            return planned._replace(verdict=_with_faults_of(job, planned.verdict))
        return planned


def _own_bytes(verdict: Verdict) -> int:
    if verdict.plan is None:
        return 0
    inputs = set(verdict.plan.inputs.values())
    return sum(footprint(size) for position, size in enumerate(verdict.plan.buffers) if position not in inputs)


def _with_faults_of(job: Job, verdict: Verdict) -> Verdict:
    """Adds the faults that are not the planner's to find, and drops what it made of inputs that had them."""
    outputs = set(job.graph.outputs)
    faults = list(job.faults)
    for option, names in ("keep", sorted(job.keep)), ("into", job.into):
        for name in names:
            if name not in outputs:
                faults.append(Fault("unknown_output", option, f"{option} names {name[:80]!r}, which is not an output"))
    for name in job.into.keys() & job.keep:
        faults.append(Fault("conflict", "into", f"{name[:80]!r} cannot be both kept and written to shared memory"))
    if not faults:
        return verdict
    unread = {fault.path for fault in job.faults}
    others = [fault for fault in verdict.faults if unread.isdisjoint([fault.path, fault.path.rpartition(".")[0]])]
    return Verdict((*faults, *others), {}, None)


def worded(faults: Sequence[Fault]) -> list[dict[str, str]]:
    """Faults as JSON. One that is over a setting names its flag."""
    return [
        {"code": code, "path": path, "message": f"{message} ({flag(limit)})" if limit in _SETTINGS else message}
        for code, path, message, limit in faults
    ]


_SETTINGS = frozenset(Settings.model_fields)


def refusal(faults: Sequence[Fault]) -> Error:
    """What run answers to a request that validate finds these faults in."""
    first = next((fault for fault in faults if fault.limit is None), faults[0])
    kind = Invalid if first.limit is None else TooLarge if first.limit in _SETTINGS else OutOfMemory
    return kind(worded([first])[0]["message"], first.code, worded(faults[:_FAULTS_SHOWN]))
