"""The socket beside --uds, over which callers hand in shared memory. HTTP cannot carry a file descriptor.

A message `{"token": ...}` with one memfd is answered `{"region": id}`, or with an error body. `{"release": id}` drops
a region, and closing the socket drops all that came through it, so a caller that dies leaves nothing behind.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable

from farop.protocol import json_codec
from farop.protocol.errors import Error, Malformed
from farop_service.api.access import Access
from farop_service.engine import Engine

_LONGEST_MESSAGE = 4096


class RegionListener:
    def __init__(self, listener: socket.socket, engine: Engine) -> None:
        self._listener = listener
        self._engine = engine
        self._access = Access(engine.settings)
        self._loop = asyncio.get_running_loop()
        self._peers: dict[socket.socket, dict[str, int]] = {}
        """Each peer's regions, with their tenants."""
        listener.setblocking(False)
        self._watch(listener, self._accept)

    def _watch(self, sock: socket.socket, on_readable: Callable[[socket.socket], None]) -> None:
        self._loop.add_reader(sock.fileno(), on_readable, sock)

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            peer, _ = listener.accept()
            peer.setblocking(False)
            self._peers[peer] = {}
            self._watch(peer, self._serve)

    def _serve(self, peer: socket.socket) -> None:
        descriptors: list[int] = []
        try:
            message, descriptors, _, _ = socket.recv_fds(peer, _LONGEST_MESSAGE, 1)
            if not message:
                self._drop(peer)
            elif reply := self._reply(self._peers[peer], message, descriptors):
                peer.send(reply)
        except OSError:  # It has gone, or does not read its replies.
            self._drop(peer)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _reply(self, regions: dict[str, int], message: bytes, descriptors: list[int]) -> bytes | None:
        try:
            request = json_codec.loads(message)
            if isinstance(request, dict) and isinstance(region := request.get("release"), str):
                if region in regions:
                    self._engine.regions.detach(regions.pop(region), region)
                return None
            if not isinstance(request, dict) or len(descriptors) != 1:
                raise Malformed('send {"token": ...} with one memfd, or {"release": id}')
            tenant = self._access.tenant_of(str(request.get("token") or "").encode())
            region = self._engine.regions.attach(tenant, descriptors[0])
        except Error as error:
            return json_codec.dumps(error.body())
        regions[region] = tenant
        return json_codec.dumps({"region": region})

    def _drop(self, peer: socket.socket) -> None:
        self._loop.remove_reader(peer.fileno())
        peer.close()
        for region, tenant in self._peers.pop(peer).items():
            self._engine.regions.detach(tenant, region)
