"""One open device. All but its construction happens on one event loop, which is the device's only owner."""

import asyncio
import contextlib
import struct
import time
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from farop_service.plan import BUFFER_ALIGNMENT, Launch, Plan
from farop_service.runtime import devices, memory, pocl
from farop_service.runtime.errors import NoDevice, failure
from farop_service.runtime.lanes import Completion, Lane, finish
from farop_service.runtime.memory import Buffer, Pool
from farop_service.runtime.options import RuntimeOptions
from farop_service.runtime.programs import Kernel, Programs
from farop_service.runtime.submission import Submission
from farop_service.runtime.transfers import Contents, Transfers, reader_of

# What may share the quick lane: microseconds on a GPU, and some milliseconds on a CPU.
_QUICK_LAUNCHES = 32
_QUICK_WORK = 1 << 23
_STATUS_BYTES = 1024

_SELF_TEST = Launch(
    source="kernel void self_test(global uint *word, uint step) { *word += step; }",
    entry="self_test",
    global_size=(1,),
    local_size=(1,),
    buffers=(0,),
    scalars=(struct.pack("<I", 1),),
    nodes=(),
)


class Launched(NamedTuple):
    device_ms: float
    """From the start of the first command to the end of the last, copies aside."""
    contents: dict[int, Contents]
    """Those of the buffers that were asked for, by position."""
    failed_check: tuple[str, str] | None
    """The path and the message of the first bad index."""


class Runtime:
    def __init__(self, options: RuntimeOptions, serving: bool = False) -> None:
        """Opens the device and runs a kernel on it, or raises NoDevice. If `serving`, compiles must stall no one."""
        device = devices.choose(options.device)
        self.info = devices.describe(device)
        self.target = devices.target_for(device, options)
        self.memory_limit = int(options.max_memory or devices.usable_memory(device))
        # OpenCL promises coherence only through map and unmap; PoCL is known to work on the host's own bytes.
        self.in_place = device.platform.name == pocl.PLATFORM and not devices.is_gpu(device) and not options.staging
        try:
            self._context = cl.Context([device])
            self.quick, self._bulk = Lane(self._context), Lane(self._context)
            self.bulk_turn = asyncio.Lock()
            """Held while using the bulk lane, so that work waits where it can still be dropped."""
            self.transfers = Transfers(self._context, self.quick)
            simulated = device.platform.name == "Oclgrind"  # It crashes if used from two threads.
            self.programs = Programs(
                self._context,
                devices.build_options(device),
                options.max_programs,
                on_threads=not simulated,
                rehearse=serving and devices.is_nvidia(device),
            )
            self.pool, self._status_pool = self._make_pools(device, options, simulated)
            self._clean_statuses: list[Buffer] = []
            self._self_test = self.programs.compile(_SELF_TEST)
            _run_apart(self.self_test())
        except Exception as error:
            raise NoDevice(f"{self.info['name']} cannot run a kernel: {error}") from error

    def _make_pools(self, device: cl.Device, options: RuntimeOptions, simulated: bool) -> tuple[Pool, Pool]:
        spare = self.memory_limit // 4 if devices.is_gpu(device) else min(self.memory_limit // 4, 4 << 30)
        if options.pool_bytes is not None:
            spare = options.pool_bytes
        if self.in_place:
            make = partial(memory.host_block, self._context)
        else:
            make = memory.device_blocks(cl.CommandQueue(self._context))  # type: ignore[assignment]
        statuses = Pool(make, self.memory_limit, 0, memory.footprint)
        if simulated:  # A stray access or an unset value shows only in a fresh buffer of the exact size.
            return Pool(make, self.memory_limit, 0, lambda nbytes: nbytes or 1), statuses
        largest = self.target.max_buffer_bytes
        return Pool(make, self.memory_limit, spare, lambda n: min(memory.footprint(n), max(largest, n))), statuses

    async def self_test(self) -> None:
        """Sends a word through a kernel and back, and raises if that fails or comes out wrong."""
        buffer = self.pool.take(4)
        copy = await self.transfers.upload(buffer, reader_of(memoryview(struct.pack("<I", 41))))
        plan = Plan(buffers=(4,), inputs={}, outputs={}, launches=(_SELF_TEST,))
        launched = await self.launch(plan, [self._self_test], [buffer], [0], [copy] if copy else [], self.quick)
        if await launched.contents[0].read() != struct.pack("<I", 42):
            raise failure("testing itself", cl.status_code.INVALID_VALUE)

    def borrow(self, host: memoryview) -> Buffer | None:
        """A buffer that is this very memory, if the device can work on it there."""
        array = np.frombuffer(host, np.uint8)
        if not self.in_place or not array.size or array.ctypes.data % BUFFER_ALIGNMENT:
            return None
        return Buffer(memory.block_over(self._context, array), array.size)

    def lane_for(self, plan: Plan, kernels: list[Kernel]) -> Lane:
        """Short work has a queue of its own, so that it never waits behind a long kernel or a lazy compile."""
        if len(kernels) > _QUICK_LAUNCHES or plan.work > _QUICK_WORK:
            return self._bulk
        for number, launch in enumerate(plan.launches):
            if launch.local_size not in kernels[number].warm:
                return self._bulk
        return self.quick

    async def launch(
        self,
        plan: Plan,
        kernels: list[Kernel],
        buffers: Sequence[Buffer],
        wanted: Sequence[int],
        uploads: Sequence[Completion],
        lane: Lane,
    ) -> Launched:
        """Runs a plan to its end. `uploads` are in the quick lane, and `wanted` are positions in `buffers`."""
        if lane is not self.quick:
            for upload in uploads:
                await finish(upload, "copying to it")
        dirty = None
        if plan.status is not None:
            # Only a failed check writes to a status buffer, so most can be used again without a fill.
            nbytes = max(plan.buffers[plan.status], _STATUS_BYTES)
            if nbytes == _STATUS_BYTES and self._clean_statuses:
                records = self._clean_statuses.pop()
            else:
                records = dirty = self._status_pool.take(nbytes)
            buffers = [*buffers[: plan.status], records, *buffers[plan.status + 1 :]]
            wanted = [plan.status, *wanted]
        submission = Submission(
            plan, kernels, buffers, dirty, lane, None if self.in_place else (self.transfers, wanted)
        )
        status = await submission.completion
        for upload in uploads:
            await finish(upload, "copying to it")
        if submission.refused or status:
            raise failure(
                "launching a kernel" if submission.refused else "running a kernel", submission.refused or status
            )
        if lane is not self.quick:
            for kernel, launch in zip(kernels, plan.launches, strict=True):
                kernel.warm.add(launch.local_size)
        contents = {at: self.transfers.contents(buffers[at], submission.fetched.get(at)) for at in wanted}
        failed_check = None
        if plan.status is not None:
            failed_check = plan.failed_check(await contents.pop(plan.status).read())
            if failed_check is None and records.nbytes == _STATUS_BYTES:
                self._clean_statuses.append(records)
        return Launched(submission.device_ms(), contents, failed_check)

    def stuck_seconds(self) -> float:
        """How long the device has been on one request's commands."""
        return max(lane.stuck_seconds() for lane in (self.quick, self._bulk, self.transfers.up, self.transfers.down))

    def release_idle_memory(self, idle_seconds: float) -> None:
        self.pool.settle()
        self.pool.shrink(0, freed_before=time.monotonic() - idle_seconds)
        self.transfers.pinned.settle()


def _run_apart(work: Coroutine[Any, Any, None]) -> None:
    """Runs on a loop of its own; and on a thread of its own, if this one is running a loop already."""
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        if asyncio._get_running_loop() is None:
            loop.run_until_complete(work)
        else:
            with ThreadPoolExecutor(1) as thread:
                thread.submit(loop.run_until_complete, work).result()
