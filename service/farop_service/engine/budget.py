"""Admission: requests reserve their bytes before they allocate any, and wait in line when there are too few."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial

from farop.protocol.errors import Unavailable
from farop_service.engine.visit import Visit
from farop_service.settings import flag

_MAY_OVERTAKE = 1 << 20


class Budget:
    def __init__(self, capacity: Callable[[], int], setting: str, patience: float) -> None:
        self._capacity = capacity
        self._setting = setting
        self._patience = patience
        self._line: deque[tuple[int, Visit, asyncio.Future[bool]]] = deque()
        self.reserved = 0

    @property
    def waiting(self) -> int:
        return len(self._line)

    async def reserve(self, nbytes: int, visit: Visit, overtake: bool = False) -> None:
        """Holds bytes until the visit closes. Small requests that fit do not wait behind large ones that do not."""
        if (not self._line or overtake or nbytes <= _MAY_OVERTAKE) and self.reserved + nbytes <= self._capacity():
            self._grant(nbytes, visit)
            return
        loop = asyncio.get_running_loop()
        granted = loop.create_future()
        place = nbytes, visit, granted
        self._line.insert(0 if overtake else len(self._line), place)
        try:
            await asyncio.wait([granted], timeout=self._patience)
        finally:
            if not granted.done():
                self._line.remove(place)
                self.admit()
        visit.check_present()
        if not granted.done():
            raise Unavailable(
                f"other requests held the {nbytes} bytes that this one needs for {self._patience:g} s "
                f"({flag(self._setting)})",
                "busy",
                retry_after=1,
            )

    def admit(self) -> None:
        """Lets in those at the head of the line for whom there is room."""
        while self._line and self.reserved + self._line[0][0] <= self._capacity():
            nbytes, visit, granted = self._line.popleft()
            granted.set_result(True)
            self._grant(nbytes, visit)

    def _grant(self, nbytes: int, visit: Visit) -> None:
        self.reserved += nbytes
        visit.on_close(partial(self._release, nbytes))

    def _release(self, nbytes: int) -> None:
        self.reserved -= nbytes
        if self._line:
            self.admit()
