"""The order of requests on resident tensors: readers share, and an in-place update runs alone."""

import asyncio
from collections.abc import Collection


class Access:
    """The turns that are under way or booked on one tensor."""

    __slots__ = ("readers", "writer")

    def __init__(self) -> None:
        self.writer: asyncio.Future[None] | None = None
        self.readers: set[asyncio.Future[None]] = set()


class Turn:
    """A request books all its tensors at one instant and waits only for earlier bookings, so none can deadlock.

    A writer's turn must not be given up while it waits, as later turns take it to stand for those before it.
    """

    def __init__(self, reads: Collection[Access], write: Access | None = None) -> None:
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._reads = reads
        self._earlier = {access.writer for access in reads if access.writer is not None}
        if write is not None:
            self._earlier |= write.readers | ({write.writer} if write.writer else set())
            write.writer, write.readers = self._over, set()
        for access in reads:
            access.readers.add(self._over)

    async def wait(self) -> None:
        if unfinished := [turn for turn in self._earlier if not turn.done()]:
            await asyncio.wait(unfinished)

    def end(self) -> None:
        self._over.set_result(None)
        for access in self._reads:
            access.readers.discard(self._over)
