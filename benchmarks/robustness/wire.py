"""A caller on a bare socket, which can send anything and stop anywhere."""

import asyncio
import json
import socket
import struct
from typing import NamedTuple

TOKEN = "soak"
_ANSWER_SECONDS = 120


class Request(NamedTuple):
    path: str
    body: bytes = b""
    headers: dict | None = None
    method: str = "POST"

    def encoded(self):
        headers = {"Host": "localhost", "Authorization": f"Bearer {TOKEN}", "Content-Length": len(self.body)}
        lines = [f"{name}: {value}" for name, value in (headers | (self.headers or {})).items()]
        return "\r\n".join([f"{self.method} {self.path} HTTP/1.1", *lines, "", ""]).encode() + self.body


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class Caller:
    """Keeps one connection, and opens another when that one is spent."""

    def __init__(self, url):
        host, _, port = url.removeprefix("http://").rpartition(":")
        self._address = host, int(port)
        self._reader = self._writer = None

    async def send(self, data):
        if self._writer is None:
            self._reader, self._writer = await asyncio.open_connection(*self._address, limit=1 << 20)
        self._writer.write(data)

    async def exchange(self, request):
        await self.send(request.encoded())
        return await self.answer()

    async def answer(self):
        async with asyncio.timeout(_ANSWER_SECONDS):
            status, *lines = (await self._reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")[:-2]
            headers = dict(line.split(": ", 1) for line in lines)
            body = await self._reader.readexactly(int(headers.get("content-length", 0)))
            while "transfer-encoding" in headers:
                size = int(await self._reader.readline(), 16)
                body += (await self._reader.readexactly(size + 2))[:-2]
                if not size:
                    break
        if headers.get("connection") == "close":
            self.close()
        return Answer(int(status.split()[1]), headers, body)

    async def first_byte(self):
        async with asyncio.timeout(_ANSWER_SECONDS):
            await self._reader.readexactly(1)

    def close(self, reset=False):
        if self._writer is not None:
            if reset and not self._writer.is_closing():
                linger = struct.pack("ii", 1, 0)
                self._writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                self._writer.transport.abort()
            self._writer.close()
        self._reader = self._writer = None
