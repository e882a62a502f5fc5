"""Memory that a client on the server's Unix socket shares with it, so that large tensors skip the socket.

Each region is a sealed memfd, handed over on a second socket. A region is lent out as one array of bytes, and comes
back for reuse only when that array and every view of it are gone.
"""

import mmap
import os
import socket
import threading
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from farop.protocol import json_codec
from farop.protocol.tensors import Array

WORTHWHILE = 2**17
"""Smaller tensors are quicker in the body."""
_MAX_REGIONS = 64  # Each holds a file descriptor. Past this, tensors go through the socket.
_MAX_IDLE_BYTES = 2**31 + 2**28
_TIMEOUT = 10


@dataclass(eq=False)
class Region:
    id: str
    memory: mmap.mmap
    address: int
    size: int
    reusable: bool = True


class SharedMemory:
    def __init__(self, uds: str, token: str | None) -> None:
        self._path = uds + ".shm"
        self._token = token
        self._control: socket.socket | None = None
        self.reset()

    def reset(self) -> None:
        """For a forked child, where a thread that no longer exists may hold the lock."""
        self._lock = threading.Lock()
        self._forget()

    def _forget(self) -> None:
        """Forgets every region. Arrays in them stay valid, as ordinary memory."""
        if self._control:
            self._control.close()
        self._control = None
        self._regions: dict[str, Region] = {}
        self._idle: list[Region] = []
        self._returned: deque[Region] = deque()  # Finalizers can run at any moment, so they take no lock.

    def close(self) -> None:
        with self._lock:
            self._forget()

    def retire_lent(self) -> None:
        """Stops the reuse of what is lent now: after a fork or a failed call, another process may still use it."""
        with self._lock:
            for region in self._regions.values():
                region.reusable = region in self._idle

    def allocate(self, nbytes: int) -> Array | None:
        """Bytes that the server can reach, or None if it will take no more."""
        size = _size_class(nbytes)
        with self._lock:
            try:
                self._collect()
                region = self._reuse(size) or self._create(size)
            except OSError:  # No such socket, as behind a proxy, or the server has gone.
                self._forget()
                return None
            if region is None:
                return None
            block = np.frombuffer(region.memory, np.uint8, nbytes)
            weakref.finalize(block, self._returned.append, region).atexit = False
            return block

    def locate(self, array: Array) -> dict[str, Any] | None:
        """Where a contiguous array lies, if that is in a region."""
        address = array.ctypes.data
        for region in list(self._regions.values()):
            if 0 <= address - region.address <= region.size - array.nbytes:
                return {"region": region.id, "offset": address - region.address}
        return None

    def _collect(self) -> None:
        while self._returned:
            region = self._returned.popleft()
            if region.reusable:
                self._idle.append(region)
            else:
                self._release(region)
        while sum(region.size for region in self._idle) > _MAX_IDLE_BYTES:
            self._release(self._idle.pop(0))

    def _reuse(self, size: int) -> Region | None:
        for region in reversed(self._idle):
            if region.size == size:
                self._idle.remove(region)
                return region
        return None

    def _create(self, size: int) -> Region | None:
        import fcntl  # Windows has none, and never gets here.

        if len(self._regions) >= _MAX_REGIONS and self._idle:
            self._release(self._idle.pop(0))
        if len(self._regions) >= _MAX_REGIONS:
            return None
        descriptor = os.memfd_create("farop", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        try:
            os.ftruncate(descriptor, size)
            fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            control = self._connect()
            socket.send_fds(control, [json_codec.dumps({"token": self._token})], [descriptor])
            reply = json_codec.loads(control.recv(4096) or b"{}")
            if "region" not in reply:
                return None
            memory = mmap.mmap(descriptor, size)
        finally:
            os.close(descriptor)
        region = Region(reply["region"], memory, np.frombuffer(memory, np.uint8).ctypes.data, size)
        self._regions[region.id] = region
        return region

    def _connect(self) -> socket.socket:
        if self._control is None:
            self._control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._control.settimeout(_TIMEOUT)
            self._control.connect(self._path)
        return self._control

    def _release(self, region: Region) -> None:
        del self._regions[region.id]
        self._connect().send(json_codec.dumps({"release": region.id}))


def _size_class(nbytes: int) -> int:
    """At most a quarter more, so that tensors of similar sizes share regions."""
    step = max(1 << max(nbytes.bit_length() - 3, 0), mmap.PAGESIZE)
    return max(nbytes + -nbytes % step, step)
