"""Pooled memory. A block returns to its pool when the last reference to its Buffer goes, and no sooner.

Queued commands and the views that answers are sent from each hold such a reference, so nothing can reuse a block
that is still being read: not a cancelled request, a deleted tensor or a slow reader. pyopencl's own pool cannot
hold host memory, and has no bound.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.tools import ImmediateAllocator

from farop.protocol.errors import Error, OutOfMemory
from farop.protocol.tensors import Array
from farop_service.plan import BUFFER_ALIGNMENT
from farop_service.runtime.errors import failure, status_of

_SMALLEST = 1024


def footprint(nbytes: int) -> int:
    """The size of the block that holds so many bytes. There are eight sizes to each doubling."""
    if nbytes <= _SMALLEST:
        return _SMALLEST
    return nbytes + -nbytes % (1 << (nbytes.bit_length() - 4))


class Block(NamedTuple):
    mem: cl.Buffer
    size: int
    host: Array | None
    """The same bytes, where the host can address them."""


class _Window(np.ndarray[Any, Any]):
    """An array that can carry a reference, for a memoryview to keep alive."""

    __slots__ = ("buffer",)
    buffer: "Buffer"


class Buffer:
    """The use of a block, or of memory that belongs to someone else."""

    __slots__ = ("_returns", "block", "launches", "nbytes")

    def __init__(self, block: Block, nbytes: int, returns: deque[Block] | None = None) -> None:
        self.block = block
        self.nbytes = nbytes
        self.launches = 0
        """How many kernels have been given it to update in place."""
        self._returns = returns

    def view(self) -> memoryview:
        assert self.block.host is not None
        window = self.block.host.view(_Window)
        window.buffer = self
        return window.data[: self.nbytes]

    def __del__(self) -> None:
        # This can run on any thread, even in the middle of a pool's method, so it only appends.
        if self._returns is not None:
            self._returns.append(self.block)


class Pool:
    """Keeps free blocks, up to `spare` bytes of them and `limit` bytes with those in use."""

    def __init__(self, make: Callable[[int], Block], limit: int, spare: int, size_for: Callable[[int], int]) -> None:
        self._make = make
        self._limit = limit
        self._spare = spare
        self._size_for = lru_cache(1024)(size_for)
        self._returns: deque[Block] = deque()
        self._free: dict[int, deque[tuple[float, Block]]] = defaultdict(deque)
        self.used_bytes = 0
        self.free_bytes = 0

    def take(self, nbytes: int) -> Buffer:
        if self._returns:
            self.settle()
        size = self._size_for(nbytes)
        if free := self._free.get(size):
            block = free.pop()[1]
            self.free_bytes -= size
        else:
            self.shrink(self._limit - self.used_bytes - size)
            try:
                block = self._allocate(size)
            except Error:  # Another process may hold part of the device, and drivers differ in how they say so.
                self.shrink(0)
                block = self._allocate(size)
        self.used_bytes += size
        return Buffer(block, nbytes, self._returns)

    def _allocate(self, size: int) -> Block:
        try:
            return self._make(size)
        except cl.Error as error:
            raise failure(f"allocating {size} bytes", status_of(error)) from None
        except MemoryError:
            raise OutOfMemory(f"the host ran out of memory while allocating {size} bytes") from None

    def settle(self) -> None:
        """Takes in the blocks that have come back."""
        now = time.monotonic()
        while self._returns:
            block = self._returns.popleft()
            self.used_bytes -= block.size
            self.free_bytes += block.size
            self._free[block.size].append((now, block))
        if self.free_bytes > self._spare:
            self.shrink(self._spare)

    def shrink(self, to_bytes: int, freed_before: float = float("inf")) -> None:
        """Releases the blocks that have been free the longest."""
        while self.free_bytes > max(to_bytes, 0):
            oldest = min(filter(None, self._free.values()), key=lambda free: free[0][0])
            if oldest[0][0] >= freed_before:
                return
            self.free_bytes -= oldest.popleft()[1].size


def device_blocks(queue: cl.CommandQueue) -> Callable[[int], Block]:
    # Drivers put allocation off until first use; this allocator makes a lack of memory show at once.
    allocate = ImmediateAllocator(queue)

    def make(size: int) -> Block:
        mem = allocate(size)
        queue.finish()  # It queues a command that discards the contents, which must not come after an upload.
        return Block(mem, size, None)

    return make


def host_block(context: cl.Context, size: int) -> Block:
    """Host memory that a CPU device uses in place."""
    padded = np.empty(size + BUFFER_ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % BUFFER_ALIGNMENT
    return block_over(context, padded[start : start + size])


def block_over(context: cl.Context, host: Array) -> Block:
    return Block(cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=host), host.size, host)


def pinned_block(queue: cl.CommandQueue, size: int) -> Block:
    """Page-locked host memory, which a GPU copies from and to at the speed of its bus."""
    mem = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
    both_ways = cl.map_flags.READ | cl.map_flags.WRITE
    mapped: Any = cl.enqueue_map_buffer(queue, mem, both_ways, 0, (size,), np.dtype(np.uint8))  # type: ignore[arg-type]
    return Block(mem, size, mapped[0])
