"""One job's way through the device."""

from collections.abc import KeysView
from itertools import pairwise
from typing import TYPE_CHECKING

from farop.protocol import dtypes, tensors
from farop.protocol.errors import Error, Invalid
from farop_service import planner
from farop_service.engine import planning
from farop_service.engine.jobs import (
    DEFAULT_TTL,
    Inline,
    Job,
    Output,
    Payload,
    Resident,
    Returned,
    Shared,
    Written,
)
from farop_service.engine.ordering import Turn
from farop_service.engine.planning import Planned
from farop_service.engine.residents import Tensor
from farop_service.engine.visit import Visit
from farop_service.plan import Plan, Spec
from farop_service.planner.graph import Input
from farop_service.runtime import Buffer, Completion, Contents, ReadInto, finish, footprint, reader_of

if TYPE_CHECKING:
    from farop_service.engine.engine import Engine

_UPLOADS_AT_ONCE = 8
"""Each holds a pinned chunk."""


class Execution:
    def __init__(self, engine: "Engine", job: Job, visit: Visit, payload: Payload | None) -> None:
        self.engine, self.job, self.visit, self.payload = engine, job, visit, payload
        self.runtime = engine.runtime
        self.residents: dict[str, Tensor] = {}
        self.memory: dict[str, memoryview] = {}
        """The bytes of the inputs that are in host memory."""
        self.inputs = dict(job.described)
        self.buffers: dict[str, Buffer] = {}
        """The inputs that are on the device."""
        self.uploads: list[Completion] = []
        for name, given in job.unstreamed.items():
            if isinstance(given, Resident):
                tensor = self.residents[name] = engine.residents.use(visit, given)
                self.buffers[name] = tensor.buffer
                self.inputs[name] = Input(*tensor.spec, True)
            elif isinstance(given, Inline):
                self.memory[name] = given.data
            elif isinstance(given, Shared):
                self.memory[name] = engine.regions.view(visit.tenant, *given[1:], given.spec.nbytes, name)

    async def plan(self) -> Planned:
        """The plan is None if it needs values that have not been received."""
        for name in self.job.value_inputs and planner.value_inputs(self.job.graph_with(self.inputs)):
            if (values := await self._values(name)) is not None:
                self.inputs[name] = self.inputs[name]._replace(values=values)
        planned = await self.engine.planning.plan(self.job, self.inputs, self.runtime.target)
        self.visit.lap("plan")
        return planned

    async def run(self) -> dict[str, Output]:
        """Nothing is allocated until the plan has passed every limit, unless planning needs part of the payload."""
        verdict, own_bytes = await self.plan()
        if not verdict.faults and verdict.plan is None:
            await self.receive(self.inputs.keys(), 0)
            verdict, own_bytes = await self.plan()
        if verdict.faults or (plan := verdict.plan) is None:
            raise planning.refusal(verdict.faults)
        if plan.updates is not None:
            self._check_updatable(plan.updates)
        elif self.job.keep:
            self.engine.residents.check_room(self.visit.tenant, self._kept_sizes(plan))
        places = self._places(plan) if self.job.into else {}
        await self.receive(plan.inputs.keys(), own_bytes)

        placed = {position: self.buffers[name] for name, position in plan.inputs.items()}
        for name, place in places.items():
            if self._may_borrow and self._is_apart(name) and (borrowed := self.runtime.borrow(place)):
                placed[plan.outputs[name][0]] = borrowed
        take = self.runtime.pool.take
        buffers = [placed[at] if at in placed else take(nbytes) for at, nbytes in enumerate(plan.buffers)]
        if plan.updates is not None:
            return await self._update(plan, buffers, self.residents[plan.updates])

        keep = self.job.keep
        wanted = [at for name, (at, _) in plan.outputs.items() if name not in keep and at not in placed]
        contents = await self._launch(plan, buffers, wanted)
        outputs: dict[str, Output] = {}
        for name, (at, spec) in plan.outputs.items():
            if name in places:
                if at not in placed:
                    await contents[at].copy_to(places[name])
                    self.visit.lap("run")
                outputs[name] = Written(spec, self.job.into[name].region, self.job.into[name].offset)
            elif name not in keep:
                outputs[name] = Returned(spec, contents[at])
        if not keep:
            return outputs
        outputs |= self.keep({name: (spec, buffers[at]) for name, (at, spec) in plan.outputs.items() if name in keep})
        return {name: outputs[name] for name in plan.outputs}

    async def receive(self, names: KeysView[str], more_bytes: int) -> None:
        """Reserves memory for these inputs and for `more_bytes`, and brings the inputs to the device."""
        in_memory = []
        for name, given in self.job.unstreamed.items():
            if name in self.buffers or name not in names:
                continue
            if name not in self.memory:
                raise Invalid(f"{name} has no data", "no_data")
            if isinstance(given, Shared) and self._may_borrow and (buffer := self.runtime.borrow(self.memory[name])):
                self.buffers[name] = buffer
            else:
                in_memory.append(name)
                more_bytes += footprint(len(self.memory[name]))
        payload, self.payload = self.payload, None
        spans = []
        for span in self.job.spans if payload else ():
            if not names.isdisjoint(span.names):
                spans.append(span)
                more_bytes += footprint(span.nbytes)
        await self.engine.reserve(more_bytes, self.visit)
        self.visit.lap("queue")

        if payload is not None:
            for offset, nbytes, sharers in spans:
                if nbytes and offset:
                    await payload.skip_to(offset)
                buffer = await self._upload(nbytes, payload.read_into)
                for name in sharers:
                    self.buffers[name] = buffer
            await payload.finish()
        for name in in_memory:
            self.buffers[name] = await self._upload(len(self.memory[name]), reader_of(self.memory[name]))
        self.visit.lap("receive")

    async def _upload(self, nbytes: int, read_into: ReadInto) -> Buffer:
        if len(self.uploads) >= _UPLOADS_AT_ONCE:
            await self.settle_uploads()
        buffer = self.runtime.pool.take(nbytes)
        if copy := await self.runtime.transfers.upload(buffer, read_into):
            self.uploads.append(copy)
        return buffer

    async def settle_uploads(self) -> None:
        while self.uploads:
            await finish(self.uploads.pop(), "copying to it")

    def keep(self, tensors: dict[str, tuple[Spec, Buffer]]) -> dict[str, Output]:
        """Makes all of them resident, or none."""
        self.visit.check_present()
        self.engine.check_ready(self.runtime)
        residents, tenant = self.engine.residents, self.visit.tenant
        residents.check_room(tenant, [buffer.nbytes for _, buffer in tensors.values()])
        ttl = self.job.ttl or DEFAULT_TTL
        return {name: residents.add(tenant, spec, buffer, ttl).lease() for name, (spec, buffer) in tensors.items()}

    async def _values(self, name: str) -> tuple[int, ...] | None:
        if name in self.memory:
            data = self.memory[name]
        elif name in self.buffers:
            await self.settle_uploads()
            turn = Turn([self.residents[name].access] if name in self.residents else [])
            try:
                await turn.wait()
                data = await self.runtime.transfers.contents(self.buffers[name]).read()
            finally:
                turn.end()
        else:
            return None
        dtype = self.inputs[name].dtype
        return tuple(tensors.view(data, dtype, [len(data) // dtypes.ITEMSIZE[dtype]]).tolist())

    async def _launch(self, plan: Plan, buffers: list[Buffer], wanted: list[int]) -> dict[int, Contents]:
        runtime, visit = self.runtime, self.visit
        kernels = runtime.programs.cached(plan.launches)
        if kernels is None:
            kernels = await runtime.programs.build(plan.launches)
            visit.lap("compile")
        updated = None if plan.updates is None else self.residents[plan.updates]
        turn = None
        if self.residents:
            turn = Turn([tensor.access for tensor in self.residents.values()], updated.access if updated else None)
        has_bulk_turn = False
        try:
            if turn is not None:
                await turn.wait()
                self._check_residents()
            lane = runtime.lane_for(plan, kernels)
            if lane is not runtime.quick:
                has_bulk_turn = await runtime.bulk_turn.acquire()
            visit.check_present()
            visit.lap("queue")
            launches_before = updated and updated.buffer.launches
            try:
                launched = await runtime.launch(plan, kernels, buffers, wanted, self.uploads, lane)
            except Error:
                if updated is not None and updated.buffer.launches != launches_before:
                    updated.damaged = True
                    self.engine.residents.remove(updated, "the device failed in the middle of an update to it")
                raise
            visit.lap("run")
            visit.kernels, visit.device_ms = len(kernels), launched.device_ms
            if launched.failed_check:
                code, (path, message) = "index_out_of_range", launched.failed_check
                raise Invalid(message, code, [{"code": code, "path": path, "message": message}])
            if updated is not None:
                updated.version += 1
            return launched.contents
        finally:
            if has_bulk_turn:
                runtime.bulk_turn.release()
            if turn is not None:
                turn.end()

    def _check_residents(self) -> None:
        """An update may have come first."""
        for name, tensor in self.residents.items():
            given = self.job.inputs[name]
            assert isinstance(given, Resident)
            if tensor.damaged:
                self.engine.residents.get(tensor.tenant, tensor.id)
            tensor.check_version(given.version)

    def _check_updatable(self, updated: str) -> None:
        for name, tensor in self.residents.items():
            if name != updated and tensor is self.residents[updated]:
                raise Invalid(f"{name} is the very tensor that is updated in place; pass a copy", "aliased_update")
        if self.job.into:
            raise Invalid("an in-place update stays on the device, so it cannot go into shared memory", "conflict")

    async def _update(self, plan: Plan, buffers: list[Buffer], tensor: Tensor) -> dict[str, Output]:
        await self._launch(plan, buffers, [])
        if self.job.ttl is not None:
            tensor.ttl = self.job.ttl
            tensor.renew()
            self.engine.residents.schedule(tensor)
        return dict.fromkeys(plan.outputs, tensor.lease())

    def _kept_sizes(self, plan: Plan) -> list[int]:
        return [spec.nbytes for name, (_, spec) in plan.outputs.items() if name in self.job.keep]

    def _places(self, plan: Plan) -> dict[str, memoryview]:
        """The shared memory for each output that fits in what it was offered."""
        places = {}
        for name, into in self.job.into.items():
            room = self.engine.regions.view(self.visit.tenant, into.region, into.offset, into.nbytes, f"into.{name}")
            if (nbytes := plan.outputs[name][1].nbytes) <= len(room):
                places[name] = room[:nbytes]
        spans = sorted((self.job.into[name].region, self.job.into[name].offset, len(places[name])) for name in places)
        for (region, offset, nbytes), (next_region, next_offset, _) in pairwise(spans):
            if region == next_region and offset + nbytes > next_offset:
                raise Invalid("two outputs would overlap in shared memory", "conflict")
        return places

    @property
    def _may_borrow(self) -> bool:
        """The caller can rewrite its memory at any moment, such as between an index's check and its use."""
        return not self.job.addresses_by_data and bool(self.job.graph.nodes)

    def _is_apart(self, output: str) -> bool:
        """Whether the room for an output is clear of every input."""
        into = self.job.into[output]
        return not any(
            given.region == into.region and -given.spec.nbytes < given.offset - into.offset < into.nbytes
            for given in self.job.inputs.values()
            if isinstance(given, Shared)
        )
