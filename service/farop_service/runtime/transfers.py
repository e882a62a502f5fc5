"""Moving bytes to and from buffers.

A CPU device's buffers are host memory, so the network fills and empties them directly. A GPU's go through a few
pinned chunks, each crossing the bus while the next crosses the network: a tensor is never whole in host memory.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import NamedTuple

import pyopencl as cl

from farop_service.runtime import memory
from farop_service.runtime.errors import failure, status_of
from farop_service.runtime.lanes import Completion, Lane, finish
from farop_service.runtime.memory import Buffer, Pool

CHUNK = 2 << 20
_SPARE_PINNED_BYTES = 128 << 20

ReadInto = Callable[[memoryview], Awaitable[None]]
"""Fills a view with the next bytes of a tensor."""


def reader_of(data: memoryview) -> ReadInto:
    """Reads from memory, and lets other requests run between the chunks of a long copy."""
    position = 0

    async def read_into(target: memoryview) -> None:
        nonlocal position
        for start in range(0, len(target), CHUNK):
            if position:
                await asyncio.sleep(0)
            piece = target[start : start + CHUNK]
            piece[:] = data[position : position + len(piece)]
            position += len(piece)

    return read_into


class Contents(NamedTuple):
    """A buffer's bytes, on their way to the host."""

    nbytes: int
    whole: memoryview | None
    """All of them, if they are on the host already."""
    source: tuple["Transfers", Buffer] | None = None

    async def chunks(self) -> AsyncIterator[memoryview]:
        if self.source is not None:
            transfers, buffer = self.source
            async for chunk in transfers.stream(buffer):
                yield chunk
        elif self.whole is not None:
            for start in range(0, self.nbytes, CHUNK):
                yield self.whole[start : start + CHUNK]

    async def copy_to(self, target: memoryview) -> None:
        position = 0
        async for chunk in self.chunks():
            if position:
                await asyncio.sleep(0)
            target[position : position + len(chunk)] = chunk
            position += len(chunk)

    async def read(self) -> memoryview:
        if self.whole is not None:
            return self.whole
        target = memoryview(bytearray(self.nbytes))
        await self.copy_to(target)
        return target


class Transfers:
    def __init__(self, context: cl.Context, quick: Lane) -> None:
        self._quick = quick
        self.up, self.down = Lane(context), Lane(context)
        # Few sizes, as pinning is slow. Mapping waits for its queue, so it has one to itself.
        self.pinned = Pool(
            partial(memory.pinned_block, cl.CommandQueue(context)),
            limit=1 << 62,
            spare=_SPARE_PINNED_BYTES,
            size_for=lambda nbytes: 1 << 14 if nbytes <= 1 << 14 else 1 << 18 if nbytes <= 1 << 18 else CHUNK,
        )

    async def upload(self, buffer: Buffer, read_into: ReadInto) -> Completion | None:
        """Fills a buffer. A small copy is left in the quick lane, ahead of its kernel, and its completion returned."""
        if buffer.block.host is not None:
            await read_into(buffer.view())
            return None
        lane = self._quick if buffer.nbytes <= CHUNK else self.up
        previous = None
        for start in range(0, buffer.nbytes, CHUNK):
            chunk = self.pinned.take(min(CHUNK, buffer.nbytes - start))
            view = chunk.view()
            await read_into(view)
            if previous is not None:
                await finish(previous, "copying to it")
            try:
                event = cl.enqueue_copy(lane.queue, buffer.block.mem, view, dst_offset=start, is_blocking=False)
            except cl.Error as error:
                raise failure("copying to it", status_of(error)) from None
            previous = lane.watch([event], (buffer, chunk))
        if lane is self.up and previous is not None:
            await finish(previous, "copying to it")
            return None
        return previous

    def contents(self, buffer: Buffer, fetched: memoryview | None = None) -> Contents:
        """Of a buffer that no queued command writes."""
        if fetched is not None:
            return Contents(buffer.nbytes, fetched)
        if buffer.block.host is not None:
            return Contents(buffer.nbytes, buffer.view())
        return Contents(buffer.nbytes, None, (self, buffer))

    def enqueue_read(self, lane: Lane, buffer: Buffer, start: int = 0) -> tuple[cl.Event, memoryview]:
        view = self.pinned.take(min(CHUNK, buffer.nbytes - start)).view()
        return cl.enqueue_copy(lane.queue, view, buffer.block.mem, src_offset=start, is_blocking=False), view

    async def stream(self, buffer: Buffer) -> AsyncIterator[memoryview]:
        """Each chunk is on its way from the device while the one before it is used."""
        ahead = self._read_ahead(buffer, 0)
        for start in range(0, buffer.nbytes, CHUNK):
            assert ahead is not None
            completion, view = ahead
            ahead = self._read_ahead(buffer, start + CHUNK)
            await finish(completion, "copying from it")
            yield view

    def _read_ahead(self, buffer: Buffer, start: int) -> tuple[Completion, memoryview] | None:
        if start >= buffer.nbytes:
            return None
        try:
            event, view = self.enqueue_read(self.down, buffer, start)
        except cl.Error as error:
            raise failure("copying from it", status_of(error)) from None
        return self.down.watch([event], (buffer, view)), view
