"""Runs plans in this process, with no server: for kernel tests and benchmarks.

device = Direct()                          # or Direct(device="gpu", kernels="portable"); FAROP_* variables apply
plan = planner.validate(graph, device.target, PlanLimits()).plan
y = device.run(plan, {"x": x}).outputs["y"]
times = device.time(plan, {"x": device.put(x)}, repeats=20)
"""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from farop.protocol import dtypes, tensors
from farop.protocol.errors import Invalid
from farop.protocol.tensors import Array
from farop_service.plan import Plan, Spec
from farop_service.runtime.lanes import finish
from farop_service.runtime.memory import Buffer
from farop_service.runtime.options import RuntimeOptions
from farop_service.runtime.runtime import Runtime
from farop_service.runtime.transfers import reader_of

Inputs = Mapping[str, Array | Buffer]


class Ran(NamedTuple):
    outputs: dict[str, Array]
    device_ms: float


class Direct:
    def __init__(self, **options: Any) -> None:
        self.runtime = Runtime(RuntimeOptions(**options))
        self.target = self.runtime.target
        self._wait = asyncio.new_event_loop().run_until_complete

    def put(self, array: Array) -> Buffer:
        """Copies an array to the device, where it stays while the buffer is referenced."""
        data = tensors.raw(tensors.plain(np.asarray(array)))
        buffer = self.runtime.pool.take(len(data))
        if copy := self._wait(self.runtime.transfers.upload(buffer, reader_of(data))):
            self._wait(finish(copy, "copying to it"))
        return buffer

    def get(self, buffer: Buffer, spec: Spec) -> Array:
        array = np.empty(spec.shape, dtypes.NUMPY[spec.dtype])
        self._wait(self.runtime.transfers.contents(buffer).copy_to(tensors.raw(array)))
        return array

    def run(self, plan: Plan, inputs: Inputs) -> Ran:
        """Raises Invalid if an index check fails."""
        buffers = self._buffers(plan, inputs)
        device_ms = self._wait(self._launch(plan, buffers))
        return Ran({name: self.get(buffers[at], spec) for name, (at, spec) in plan.outputs.items()}, device_ms)

    def time(self, plan: Plan, inputs: Inputs, repeats: int = 20) -> list[float]:
        """Device milliseconds for each of several runs, after one to warm up. Nothing is read back."""
        buffers = self._buffers(plan, inputs)
        return [self._wait(self._launch(plan, buffers)) for _ in range(repeats + 1)][1:]

    def _buffers(self, plan: Plan, inputs: Inputs) -> list[Buffer]:
        given = {at: inputs[name] for name, at in plan.inputs.items()}
        placed = {at: value if isinstance(value, Buffer) else self.put(value) for at, value in given.items()}
        return [placed.get(at) or self.runtime.pool.take(nbytes) for at, nbytes in enumerate(plan.buffers)]

    async def _launch(self, plan: Plan, buffers: list[Buffer]) -> float:
        kernels = await self.runtime.programs.build(plan.launches)
        launched = await self.runtime.launch(plan, kernels, buffers, [], [], self.runtime.lane_for(plan, kernels))
        if launched.failed_check:
            raise Invalid(launched.failed_check[1], "index_out_of_range")
        return launched.device_ms
