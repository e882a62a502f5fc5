"""A socket that sends from, and receives into, its caller's memory. It fails with httpx's exceptions."""

import os
import socket
import time
from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Any

import httpx

from farop.transport.waiting import Waiter

_JUST_USED_SECONDS = 0.01  # Not worth a system call to check; and if it was closed, the request is retried.
_SCRATCH = 2**15
_PIECES_PER_SEND = 512  # Under IOV_MAX everywhere.


class Connection:
    def __init__(self, sock: socket.socket, waiter: Waiter) -> None:
        self.sock = sock
        self.waiter = waiter
        self._sent_at = 0.0
        self.scratch = memoryview(bytearray(_SCRATCH))
        """For the first read of each answer, which takes a small one whole."""

    @classmethod
    async def open(cls, url: httpx.URL, uds: str | None, waiter: Waiter, timeout: float | None) -> "Connection":
        try:
            if uds:
                return cls(await _connect(socket.AF_UNIX, uds, waiter, timeout), waiter)
            *others, last = await waiter.resolve(url.raw_host.decode(), url.port or 80)
            for family, *_, address in others:
                try:
                    return cls(await _connect(family, address, waiter, timeout), waiter)
                except OSError:
                    continue
            return cls(await _connect(last[0], last[-1], waiter, timeout), waiter)
        except TimeoutError:
            raise httpx.ConnectTimeout(f"no connection within {timeout} s") from None
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error

    async def send(self, pieces: Iterable[bytes | memoryview], timeout: float | None) -> bool:
        """False if the peer answered or hung up first. It does so to refuse a body, and its answer says why."""
        unsent = deque(pieces)
        while True:
            try:
                sent = self.sock.sendmsg(islice(unsent, _PIECES_PER_SEND))
            except BlockingIOError:
                sent = 0
            except OSError:
                return False
            while unsent and sent >= len(unsent[0]):
                sent -= len(unsent.popleft())
            if not unsent:
                self._sent_at = time.monotonic()
                return True
            unsent[0] = memoryview(unsent[0])[sent:]
            try:
                if await self.waiter.ready(self.sock, timeout, or_writable=True):
                    return False
            except TimeoutError:
                raise httpx.WriteTimeout(f"the server took nothing for {timeout} s") from None

    async def receive(self, target: memoryview, timeout: float | None, flowing: bool = False) -> int:
        """The number of bytes received, which is 0 once the peer has closed. If `flowing`, some are likely there."""
        while True:
            try:
                # Either way, other tasks get their turn during a long download.
                await (self.waiter.sleep(0) if flowing else self.waiter.ready(self.sock, timeout))
                return self.sock.recv_into(target)
            except BlockingIOError:
                flowing = False
            except TimeoutError:
                raise httpx.ReadTimeout(f"the server sent nothing for {timeout} s") from None
            except OSError as error:
                raise httpx.ReadError(str(error)) from error

    def is_open(self) -> bool:
        """For an idle connection, where anything to read means that the peer has closed it."""
        if time.monotonic() - self._sent_at < _JUST_USED_SECONDS:
            return True
        try:
            self.sock.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        self.sock.close()

    __del__ = close


async def _connect(family: int, address: Any, waiter: Waiter, timeout: float | None) -> socket.socket:
    sock = socket.socket(family, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        if family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            sock.connect(address)
        except BlockingIOError:
            await waiter.ready(sock, timeout, or_writable=True)
            if failure := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(failure, os.strerror(failure)) from None
    except BaseException:
        sock.close()
        raise
    return sock
