"""Request and answer bodies as httpx streams, so that any httpx transport can carry them."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence

import httpx

Piece = bytes | memoryview
Progress = Callable[[str, int, int], None]
"""Called with "upload" or "download", the bytes done, and the bytes in all."""

# httpcore copies what is left of a piece after each send, which is quadratic in the size of the piece.
SLICE = 2**20


class Upload(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A body whose pieces point into the caller's arrays."""

    def __init__(self, pieces: Sequence[Piece], progress: Progress | None = None) -> None:
        self.pieces = pieces
        self.progress = progress
        self.length = sum(map(len, pieces))

    def __iter__(self) -> Iterator[bytes]:
        if self.length <= SLICE:
            yield b"".join(self.pieces)
            return
        done = 0
        for piece in self.pieces:
            for start in range(0, len(piece), SLICE):
                part = bytes(piece[start : start + SLICE])
                yield part
                done += len(part)
                if self.progress:
                    self.progress("upload", done, self.length)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for part in self:
            yield part


class Download:
    """A body that is read into its reader's memory. Subclasses say where more of it comes from."""

    pending = memoryview(b"")
    """Received, and not yet read."""

    fields: dict[bytes, bytes]
    """The answer's headers, with names in lower case."""

    async def more(self) -> Piece | None:
        """The next part of the body, or None at its end."""
        raise NotImplementedError

    async def release(self) -> None:
        raise NotImplementedError

    async def read_into(self, target: memoryview) -> None:
        while target := self.take(target):
            if (part := await self.more()) is None:
                raise httpx.RemoteProtocolError("the answer ended before its last tensor")
            self.pending = memoryview(part)

    async def read_rest(self) -> bytes:
        parts: list[Piece] = [self.pending]
        self.pending = Download.pending
        while (part := await self.more()) is not None:
            parts.append(part)
        return b"".join(parts)

    def take(self, target: memoryview) -> memoryview:
        """Moves pending bytes to the target, and returns the part of it that is still to fill."""
        count = min(len(self.pending), len(target))
        target[:count] = self.pending[:count]
        self.pending = self.pending[count:]
        return target[count:]


class IteratedDownload(Download):
    """The body of a response from any blocking transport."""

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self.fields = {name.lower(): value for name, value in response.headers.raw}
        self._parts = response.iter_bytes()

    async def more(self) -> Piece | None:
        return next(self._parts, None)

    async def release(self) -> None:
        self._response.close()


class AsyncIteratedDownload(Download):
    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self.fields = {name.lower(): value for name, value in response.headers.raw}
        self._parts = response.aiter_bytes()

    async def more(self) -> Piece | None:
        return await anext(self._parts, None)

    async def release(self) -> None:
        await self._response.aclose()
