"""Putting one plan's commands in a queue."""

import asyncio
import logging
from collections.abc import Sequence
from typing import cast

import pyopencl as cl

from farop.protocol.errors import OutOfMemory
from farop_service.plan import Plan
from farop_service.runtime.errors import status_of
from farop_service.runtime.lanes import Completion, Lane
from farop_service.runtime.memory import Buffer
from farop_service.runtime.programs import Kernel
from farop_service.runtime.transfers import CHUNK, Transfers

log = logging.getLogger("farop")

_LAUNCHES_PER_TURN = 64
_START, _END = cl.profiling_info.START, cl.profiling_info.END


class Submission:
    """It starts on the loop's next turn, beside those of other waiting requests, so the device is woken once for all.

    Kernels and the reads of small results go in together, and cost one wait.
    """

    __slots__ = (
        "_buffers",
        "_events",
        "_kernels",
        "_lane",
        "_plan",
        "_reads",
        "_to_zero",
        "completion",
        "fetched",
        "refused",
    )

    def __init__(
        self,
        plan: Plan,
        kernels: list[Kernel],
        buffers: Sequence[Buffer],
        to_zero: Buffer | None,
        lane: Lane,
        reads: tuple[Transfers, Sequence[int]] | None,
    ) -> None:
        self._plan, self._kernels, self._buffers, self._lane, self._reads = plan, kernels, buffers, lane, reads
        self._to_zero = to_zero
        self._events: list[cl.Event] = []
        self.fetched: dict[int, memoryview] = {}
        """The bytes of the buffers that were small enough to read at once, by position."""
        self.refused = 0
        """OpenCL's status, if it would not take a command."""
        loop = asyncio.get_running_loop()
        self.completion: Completion = loop.create_future()
        loop.call_soon(self._enqueue, 0)

    def device_ms(self) -> float:
        """From the start of the first command to the end of the last, copies aside."""
        if not (timed := len(self._events) - len(self.fetched)):
            return 0.0
        start, end = self._events[0].get_profiling_info(_START), self._events[timed - 1].get_profiling_info(_END)
        return (cast(int, end) - cast(int, start)) / 1e6

    def _enqueue(self, first: int) -> None:
        try:
            self._enqueue_kernels(first)
            if first + _LAUNCHES_PER_TURN < len(self._kernels):
                self.completion.get_loop().call_soon(self._enqueue, first + _LAUNCHES_PER_TURN)
                return
            if self._reads is not None:
                self._enqueue_reads(*self._reads)
        except cl.Error as error:
            self.refused = status_of(error)
        except OutOfMemory:
            self.refused = cl.status_code.OUT_OF_HOST_MEMORY
        except Exception:
            log.exception("A plan could not be launched.")
            self.refused = cl.status_code.INVALID_OPERATION
        if self._events:
            self._lane.watch(self._events, self, self.completion)
        elif not self.completion.cancelled():
            self.completion.set_result(0)

    def _enqueue_kernels(self, first: int) -> None:
        plan, buffers, queue, events = self._plan, self._buffers, self._lane.queue, self._events
        if self._to_zero is not None and not first:
            events.append(cl.enqueue_fill_buffer(queue, self._to_zero.block.mem, bytes(4), 0, self._to_zero.nbytes))
        for number, launch in enumerate(plan.launches[first : first + _LAUNCHES_PER_TURN], first):
            kernel = self._kernels[number].handle
            kernel.set_args(*[buffers[position].block.mem for position in launch.buffers], *launch.scalars)
            events.append(cl.enqueue_nd_range_kernel(queue, kernel, launch.global_size, launch.local_size))
            if plan.updates is not None and plan.inputs[plan.updates] in launch.buffers:
                buffers[plan.inputs[plan.updates]].launches += 1

    def _enqueue_reads(self, transfers: Transfers, positions: Sequence[int]) -> None:
        room = 2 * CHUNK
        for position in positions:
            buffer = self._buffers[position]
            if 0 < buffer.nbytes <= min(room, CHUNK):
                room -= max(buffer.nbytes, CHUNK // 16)
                event, self.fetched[position] = transfers.enqueue_read(self._lane, buffer)
                self._events.append(event)
