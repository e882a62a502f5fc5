"""farop's side of a cell: planned as the server plans it, and timed by the code that gives `timing.device_ms`."""

import asyncio
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarks.kernels.cells import Cell
from farop_service import planner
from farop_service.plan import Launch, Plan, Target
from farop_service.planner.graph import Graph, Input, Node, PlanLimits
from farop_service.runtime import Buffer, Runtime, RuntimeOptions

import pyopencl as cl  # isort: skip  # The runtime sets its environment first.

_DELAY = Launch(
    source="""kernel void delay(global uint *word, uint steps) {
        uint x = *word;
        while (steps--) x = x * x + 1;
        *word = x;
    }""",
    entry="delay",
    global_size=(1,),
    local_size=(1,),
    buffers=(0,),
    scalars=(struct.pack("<I", 250_000),),
    nodes=(),
)


def plan_for(cell: Cell, target: Target) -> Plan:
    inputs = {name: Input(tensor.dtype, tensor.shape, resident=True) for name, tensor in cell.inputs.items()}
    graph = Graph(inputs, [Node(**node) for node in cell.nodes], [cell.nodes[-1]["name"]], single=cell.in_place)
    verdict = planner.validate(graph, target, PlanLimits())
    if verdict.plan is None:
        raise ValueError("; ".join(fault.message for fault in verdict.faults))
    return verdict.plan


class Subject:
    def __init__(self) -> None:
        self.runtime = Runtime(RuntimeOptions())
        self.on_gpu = self.runtime.info["type"] == "gpu"
        self._queue = self.runtime.quick.queue
        self._wait = asyncio.new_event_loop().run_until_complete

    def write(self, buffer: Buffer, offset: int, data: Any) -> None:
        cl.enqueue_copy(self._queue, buffer.block.mem, data, dst_offset=offset)

    def read(self, buffer: Buffer, offset: int, into: Any) -> None:
        cl.enqueue_copy(self._queue, into, buffer.block.mem, src_offset=offset)

    def buffers(self, plan: Plan, inputs: Mapping[str, Buffer]) -> list[Buffer]:
        """All but the inputs are filled with NaNs, so that an element left unwritten fails the check."""
        placed = {at: inputs[name] for name, at in plan.inputs.items()}
        for at, nbytes in enumerate(plan.buffers):
            if at not in placed:
                placed[at] = buffer = self.runtime.pool.take(nbytes)
                cl.enqueue_fill_buffer(self._queue, buffer.block.mem, np.int32(-1), 0, buffer.block.size // 4 * 4)
        return [placed[at] for at in range(len(plan.buffers))]

    def milliseconds(self, plan: Plan, buffers: list[Buffer]) -> float:
        """Runs the plan once. A GPU is first kept busy, so that it does not wait for the host between launches."""
        return self._wait(self._run(plan, buffers))

    async def _run(self, plan: Plan, buffers: list[Buffer]) -> float:
        runs = [(Plan((4,), {}, {}, (_DELAY,)), [self.runtime.pool.take(4)])] if self.on_gpu else []
        built = [
            (each, await self.runtime.programs.build(each.launches), used) for each, used in [*runs, (plan, buffers)]
        ]
        launched = await asyncio.gather(*[self.runtime.launch(*run, [], [], self.runtime.quick) for run in built])
        return launched[-1].device_ms


def build(launches: list[Launch]) -> None:
    """Run in other processes, this fills the driver's cache on disk many kernels at a time."""
    programs = Runtime(RuntimeOptions()).programs
    for launch in launches:
        try:
            programs.compile(launch)
        except cl.Error:
            continue  # The cell reports it, when it is built again.
