"""What a client holds of its server: sessions, leases and shared memory, from its start through forks to its end."""

import asyncio
import atexit
import os
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import httpx

from farop.leases import Leases
from farop.protocol.errors import Error
from farop.shared_memory import SharedMemory
from farop.transport.session import Session
from farop.transport.settings import Settings
from farop.transport.waiting import finish

T = TypeVar("T")


class Link:
    def __init__(self, settings: Settings, blocking: bool) -> None:
        own = settings.own_transport
        needed = httpx.BaseTransport if blocking else httpx.AsyncBaseTransport
        if own is not None and not isinstance(own, needed):
            raise TypeError(f"transport must be an httpx.{needed.__name__}, not a {type(own).__name__}")
        self.session = Session(settings, blocking)
        # An AsyncClient needs to block too: in the thread that renews leases, and in properties such as Tensor.shape.
        self._blocking = self.session if blocking else None if own else Session(settings, blocking=True)
        self._loop: asyncio.AbstractEventLoop | None = None
        self.server: object = None
        """The process behind farop.local()."""
        self.leases = Leases(self.block)
        shares = settings.uds and hasattr(os, "memfd_create")
        self.shared = SharedMemory(settings.uds, settings.token) if settings.uds and shares else None
        _LINKS.add(self)

    def hold(self, tensor_id: str, ttl: float) -> None:
        if self._blocking is None:
            self._loop = asyncio.get_running_loop()
        self.leases.hold(tensor_id, ttl)

    def block(self, work: Callable[[Session], Coroutine[Any, Any, T]]) -> T:
        if self._blocking:
            return finish(work(self._blocking))
        if self._loop is None or not self._loop.is_running() or _running_loop() is self._loop:
            raise Error(
                "an AsyncClient with a transport of its own cannot block; await the tensor's spec() or numpy()",
                "cannot_block",
            )
        return asyncio.run_coroutine_threadsafe(work(self.session), self._loop).result()

    async def close(self) -> None:
        if self.session.closed:
            return
        try:
            await self.leases.release_all(self.session)
        finally:
            if self.shared:
                self.shared.close()
            for session in {self.session, self._blocking or self.session}:
                await session.close()

    def _before_fork(self) -> None:
        if self.shared:
            self.shared.retire_lent()

    def _in_child(self) -> None:
        self.leases.forget()
        if self.shared:
            self.shared.reset()
        for session in {self.session, self._blocking or self.session}:
            session.reset()

    def _at_exit(self) -> None:
        with suppress(Error):
            self.block(self.leases.release_all)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


_LINKS: weakref.WeakSet[Link] = weakref.WeakSet()


def _on_every_link(action: Callable[[Link], None]) -> None:
    for link in list(_LINKS):
        action(link)


atexit.register(_on_every_link, Link._at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=partial(_on_every_link, Link._before_fork), after_in_child=partial(_on_every_link, Link._in_child)
    )
