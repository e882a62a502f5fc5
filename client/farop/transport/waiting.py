"""The only differences between the blocking client and the asyncio one: how each waits."""

import asyncio
import select
import socket
import time
from collections.abc import Coroutine, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends, which needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError("a blocking call tried to suspend")


class Waiter(Protocol):
    async def ready(self, sock: socket.socket, timeout: float | None, or_writable: bool = False) -> bool:
        """Waits until the socket is readable (True) or, if asked, writable (False). Raises TimeoutError."""

    async def sleep(self, seconds: float) -> None: ...

    async def resolve(self, host: str, port: int) -> Sequence[tuple[Any, ...]]: ...


class Blocking:
    async def ready(self, sock: socket.socket, timeout: float | None, or_writable: bool = False) -> bool:
        poller = select.poll()
        poller.register(sock, select.POLLIN | select.POLLOUT if or_writable else select.POLLIN)
        events = poller.poll(None if timeout is None else timeout * 1000)
        if not events:
            raise TimeoutError
        return events[0][1] != select.POLLOUT

    async def sleep(self, seconds: float) -> None:
        if seconds:
            time.sleep(seconds)

    async def resolve(self, host: str, port: int) -> Sequence[tuple[Any, ...]]:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)


class Asyncio:
    async def ready(self, sock: socket.socket, timeout: float | None, or_writable: bool = False) -> bool:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[bool | None] = loop.create_future()
        descriptor = sock.fileno()
        loop.add_reader(descriptor, _settle, outcome, True)
        if or_writable:
            loop.add_writer(descriptor, _settle, outcome, False)
        timer = None if timeout is None else loop.call_later(timeout, _settle, outcome, None)
        try:
            readable = await outcome
        finally:
            loop.remove_reader(descriptor)
            if or_writable:
                loop.remove_writer(descriptor)
            if timer:
                timer.cancel()
        if readable is None:
            raise TimeoutError
        return readable

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def resolve(self, host: str, port: int) -> Sequence[tuple[Any, ...]]:
        return await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)


def _settle(outcome: "asyncio.Future[bool | None]", readable: bool | None) -> None:
    if not outcome.done():
        outcome.set_result(readable)
