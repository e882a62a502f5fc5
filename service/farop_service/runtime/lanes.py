"""Command queues that an event loop can wait on."""

import asyncio
import contextlib
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from time import perf_counter

import pyopencl as cl

from farop_service.runtime.errors import failure, status_of

# A hop to a thread and back takes about as long as this, and a driver's own callback three times longer.
_POLL_SECONDS = 150e-6

Completion = asyncio.Future[int]
"""Gives 0, or OpenCL's status for a failed command. No one has to wait for it."""

_Sleep = tuple[asyncio.AbstractEventLoop, cl.Event, Callable[[asyncio.AbstractEventLoop, int], None]]


class Lane:
    """An in-order queue. The loop enqueues; it polls for short commands between its other work, and has a thread
    sleep on long ones."""

    def __init__(self, context: cl.Context) -> None:
        self.queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._batches: deque[tuple[list[cl.Event], object, Completion]] = deque()
        self._progress = 0.0
        self._unflushed = False
        self._sleeps: SimpleQueue[_Sleep | None] = SimpleQueue()
        threading.Thread(target=_sleep_on_events, args=[self._sleeps], name="farop-lane", daemon=True).start()
        weakref.finalize(self, self._sleeps.put, None)

    def watch(self, events: list[cl.Event], uses: object, completion: Completion | None = None) -> Completion:
        """Follows commands that were just enqueued, and holds on to what they use until they are over."""
        if completion is None:
            completion = asyncio.get_running_loop().create_future()
        if not self._batches:
            loop = completion.get_loop()
            self._progress = perf_counter()
            loop.call_soon(self._poll, loop)
        self._batches.append((events, uses, completion))
        self._unflushed = True
        return completion

    def stuck_seconds(self) -> float:
        return perf_counter() - self._progress if self._batches else 0.0

    def _poll(self, loop: asyncio.AbstractEventLoop, failed: int = 0) -> None:
        batches = self._batches
        while batches:
            status = self._status(batches[0][0])
            if failed and status >= 0:  # A wait's error is the same for any failure, so the command's own comes first.
                status = failed
            if status > 0:
                break
            completion = batches.popleft()[2]
            if not completion.cancelled():
                completion.set_result(status)
            self._progress, failed = perf_counter(), 0
        else:
            return
        if perf_counter() - self._progress < _POLL_SECONDS:
            os.sched_yield()  # A CPU device's threads may be waiting for this core.
            loop.call_soon(self._poll, loop)
        else:
            self._sleeps.put((loop, batches[0][0][-1], self._poll))

    def _status(self, events: list[cl.Event]) -> int:
        """Positive while the commands run."""
        try:
            if self._unflushed:  # Once for all the requests of a turn of the loop.
                self._unflushed = False
                self.queue.flush()
            status = _status_of(events[-1])
            return status if status or len(events) == 1 else min(map(_status_of, events))
        except cl.Error as error:
            return status_of(error)


def _status_of(event: cl.Event, key: cl.event_info = cl.event_info.COMMAND_EXECUTION_STATUS) -> int:
    return event.get_info(key)  # type: ignore[return-value]


def _sleep_on_events(orders: SimpleQueue[_Sleep | None]) -> None:
    for loop, event, wake in iter(orders.get, None):
        failed = 0
        try:
            event.wait()
        except cl.Error as error:
            failed = status_of(error)
        del event  # A copy's event holds its host memory.
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(wake, loop, failed)
        del wake


async def finish(completion: Completion, doing: str) -> None:
    if status := await completion:
        raise failure(doing, status)
