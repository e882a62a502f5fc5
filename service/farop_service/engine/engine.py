"""The engine: one device, what is resident on it, and the limits on its use. It lives on one event loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

from farop.protocol.errors import OutOfMemory, Unavailable
from farop_service.engine.budget import Budget
from farop_service.engine.execution import Execution
from farop_service.engine.jobs import Job, Kept, Payload, Resident, Returned
from farop_service.engine.ordering import Turn
from farop_service.engine.planning import Planning
from farop_service.engine.regions import Regions
from farop_service.engine.replays import Outputs, Replays
from farop_service.engine.residents import Residents
from farop_service.engine.visit import Visit
from farop_service.planner.graph import Verdict
from farop_service.runtime import DeviceFault, NoDevice, Runtime
from farop_service.settings import Settings, over_limit

log = logging.getLogger("farop")

_IDLE_SECONDS = 60
"""Free buffers go back to the system after this long."""

Result = TypeVar("Result")


class Engine:
    def __init__(self, settings: Settings, owner: str = "") -> None:
        """Opens the device, or raises NoDevice. Tensor ids start with `owner` and a dot, if there is an owner."""
        self.settings = settings
        self.runtime = Runtime(settings, serving=True)
        self.state: Literal["ready", "recovering", "dead"] = "ready"
        self.on_death: Callable[[], None] = lambda: None
        """Called when the device is lost and cannot be opened again."""
        self.memory_limit = self.runtime.memory_limit
        self.max_inflight = min(settings.max_inflight or self.memory_limit, self.memory_limit)
        self.device_budget = Budget(self._device_capacity, "max_inflight", settings.stall_timeout)
        self.host_budget = Budget(lambda: settings.max_buffered, "max_buffered", settings.stall_timeout)
        quota = int(settings.quota or self.memory_limit // max(len(settings.token), 1))
        self.residents = Residents(owner, quota, settings.max_tensors, self._memory_freed)
        self.regions = Regions(settings.max_regions)
        self.planning = Planning(settings, self.runtime.info["type"] == "gpu")
        self.visits = 0
        self.losses = 0
        self._replays = Replays()
        self._examination: asyncio.Task[None] | None = None
        self._tidying: asyncio.TimerHandle | None = None

    def admit(self, visit: Visit) -> None:
        """Gives a request its place in the queue, until its visit closes. This comes before its body is read."""
        self.check_ready(self.runtime)
        if self.visits >= self.settings.max_queue:
            raise Unavailable(f"the server has its limit of {self.visits} requests (--max-queue)", "busy", (), 1)
        self.visits += 1
        visit.on_close(self._leave)

    async def validate(self, job: Job, visit: Visit) -> Verdict:
        return (await self._guarded(Execution(self, job, visit, None).plan)).verdict

    def run(
        self, job: Job, visit: Visit, payload: Payload | None = None, key: bytes | None = None
    ) -> Awaitable[Outputs]:
        """Returned outputs can be read until the visit closes. `key` is the request's Idempotency-Key."""
        return self._once(job, visit, key, lambda: Execution(self, job, visit, payload).run())

    async def put(self, job: Job, visit: Visit, payload: Payload | None = None, key: bytes | None = None) -> Kept:
        """Makes the job's one input, `tensor`, resident."""
        given = job.inputs["tensor"]
        assert not isinstance(given, Resident)

        async def store() -> Outputs:
            execution = Execution(self, job, visit, payload)
            if given.spec.nbytes > (largest := self.runtime.target.max_buffer_bytes):
                raise OutOfMemory(f"the tensor has {given.spec.nbytes} bytes, and the device's largest has {largest}")
            self.residents.check_room(visit.tenant, [given.spec.nbytes])
            await execution.receive(job.inputs.keys(), 0)
            await execution.settle_uploads()
            return execution.keep({"tensor": (given.spec, execution.buffers["tensor"])})

        kept = (await self._once(job, visit, key, store))["tensor"]
        assert isinstance(kept, Kept)
        return kept

    async def read(self, id: str, visit: Visit) -> tuple[Kept, Returned]:
        """A resident tensor, which no update changes until the visit closes."""
        tensor = self.residents.use(visit, Resident(id))
        turn = Turn([tensor.access])
        visit.on_close(turn.end)
        await turn.wait()
        self.residents.get(visit.tenant, id)
        visit.lap("queue")
        return tensor.lease(), Returned(tensor.spec, self.runtime.transfers.contents(tensor.buffer))

    async def reserve(self, nbytes: int, visit: Visit) -> None:
        """Device memory, until the visit closes. It waits for other requests' bytes, but not for resident ones."""
        needed = visit.held + nbytes
        if needed > self.memory_limit - self.residents.nbytes:
            raise OutOfMemory(
                f"the request needs {needed} bytes of device memory; there are {self.memory_limit} (--max-memory), "
                f"and resident tensors hold {self.residents.nbytes}"
            )
        if needed > self.max_inflight:
            raise over_limit(f"the request needs {needed} bytes of device memory", "max_inflight", self.max_inflight)
        await self.device_budget.reserve(nbytes, visit, overtake=visit.held > 0)
        visit.held = needed

    async def reserve_host(self, nbytes: int, visit: Visit) -> None:
        """Host memory for a body that is read whole. One that needs more than there is runs alone."""
        nbytes = min(nbytes, self.settings.max_buffered - visit.held_on_host)
        await self.host_budget.reserve(nbytes, visit, overtake=visit.held_on_host > 0)
        visit.held_on_host += nbytes
        visit.lap("queue")

    def check_ready(self, runtime: Runtime) -> None:
        if self.state != "ready" or runtime is not self.runtime:
            raise Unavailable("the device was lost, and its resident tensors with it", "device_lost", (), 2)

    def trouble(self) -> str | None:
        """Why this process should be replaced, if it should."""
        if self.state == "dead":
            return "the device was lost and cannot be opened again"
        if (stuck := self.runtime.stuck_seconds()) > self.settings.kernel_timeout:
            return f"a kernel has been running for {stuck:.0f} s (--kernel-timeout)"
        return None

    def examine_device(self) -> asyncio.Task[None]:
        """After a fault: finds out whether the device still works, and if not, opens it again."""
        if self._examination is None or self._examination.done():
            self._examination = asyncio.create_task(self._examine())
        return self._examination

    def _once(
        self, job: Job, visit: Visit, key: bytes | None, run: Callable[[], Awaitable[Outputs]]
    ) -> Awaitable[Outputs]:
        if key is not None:
            work = self._replays.once(visit.tenant, key, job, lambda: self._guarded(run))
        elif job.may_update:
            work = self._guarded(run)
        else:
            return self._guarded(run)
        # Some servers cancel a request whose caller has gone. An update that has begun must end, and be remembered.
        return asyncio.shield(work)

    async def _guarded(self, run: Callable[[], Awaitable[Result]]) -> Result:
        runtime = self.runtime
        self.check_ready(runtime)
        try:
            return await run()
        except DeviceFault:
            if runtime is self.runtime:
                await asyncio.shield(self.examine_device())
            self.check_ready(runtime)
            raise

    async def _examine(self) -> None:
        if self.state != "ready":
            return
        try:
            await self.runtime.self_test()
            return
        except OutOfMemory:
            return
        except DeviceFault as fault:
            log.error("The device is lost, with %d resident tensors: %s", len(self.residents), fault)
        self.state = "recovering"
        self.losses += 1
        self.residents.remove_all("the device was lost")
        self.runtime.release_idle_memory(0)
        try:
            self.runtime = await asyncio.to_thread(Runtime, self.settings, serving=True)
        except NoDevice as error:
            log.critical("The device cannot be opened again: %s", error)
            self.state = "dead"
            self.on_death()
        else:
            log.warning("The device is open again.")
            self.state = "ready"

    def _device_capacity(self) -> int:
        return min(self.max_inflight, self.memory_limit - self.residents.nbytes)

    def _memory_freed(self) -> None:
        self.device_budget.admit()
        self._tidy_later()

    def _leave(self) -> None:
        self.visits -= 1
        self._tidy_later()

    def _tidy_later(self, delay: float = 1) -> None:
        if self._tidying is None:
            self._tidying = asyncio.get_running_loop().call_later(delay, self._tidy)

    def _tidy(self) -> None:
        """Runs until the pool is empty, and then leaves an idle server with no timer."""
        self._tidying = None
        self.runtime.release_idle_memory(_IDLE_SECONDS)
        if self.runtime.pool.free_bytes:
            self._tidy_later(5)
