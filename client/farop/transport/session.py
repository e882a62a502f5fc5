"""One request and its answer: headers, typed errors, and retries of whatever is safe to send again."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

import httpx

from farop.errors import ConnectionFailed, Timeout
from farop.protocol import json_codec, replicas
from farop.protocol.errors import BY_STATUS, Error, Malformed, Unavailable
from farop.transport.replicas import ClusterTransport, Home
from farop.transport.settings import Settings
from farop.transport.streams import AsyncIteratedDownload, Download, IteratedDownload, Piece, Upload
from farop.transport.waiting import Asyncio, Blocking, Waiter

T = TypeVar("T")
Headers = Sequence[tuple[bytes, bytes]]

_MAX_CONNECTIONS = 64  # For the asyncio client, where one gather() can start any number of calls.
_BRIEF = {"timeout": httpx.Timeout(5).as_dict()}
_FIRST_DELAY = 0.1
_MAX_DELAY = 10.0
_FROM_A_CLUSTER = replicas.HEADER.encode()


async def read_json(answer: Download, fields: Sequence[str] = ()) -> dict[str, Any]:
    """An object, which must have one of `fields` if any are given."""
    text = await answer.read_rest()
    with suppress(Malformed):
        document = json_codec.loads(text)
        if isinstance(document, dict) and (not fields or document.keys() & fields):
            return document
    raise Error(f"this is not a farop server: it answered {text[:80]!r}", "bad_answer")


class Session:
    def __init__(self, settings: Settings, blocking: bool) -> None:
        self.settings = settings
        self.blocking = blocking
        self.waiter: Waiter = Blocking() if blocking else Asyncio()
        self.closed = False
        self._has_answered = False
        self._is_cluster = False
        self._home: Home = {}
        self._fields = lru_cache(maxsize=256)(partial(_all_fields, settings.headers))
        self._urls: dict[str, httpx.URL] = {}
        self._extensions = {"timeout": settings.timeout.as_dict()}
        self.reset()

    def reset(self) -> None:
        """Starts with no connections, as a forked child must: its parent goes on using the ones it has."""
        self._entrance = self.settings.transport(self.blocking)
        self._transport: Any = self._entrance
        self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)
        if self._is_cluster:
            self._follow_replicas()

    def _follow_replicas(self) -> None:
        self._transport = ClusterTransport(self._entrance, self.settings, self.blocking, self._home)
        self._is_cluster = True

    async def close(self) -> None:
        self.closed = True
        if self.blocking:
            self._transport.close()
        else:
            await self._transport.aclose()

    async def get(self, path: str, field: str) -> Any:
        return await self.request("GET", path, (), (), lambda answer: read_json(answer, [field]))

    async def post(self, path: str, body: bytes, brief: bool = False) -> Any:
        return await self.request("POST", path, [(b"content-type", b"application/json")], [body], read_json, brief)

    async def request(
        self,
        method: str,
        path: str,
        headers: Headers,
        pieces: Sequence[Piece],
        read: Callable[[Download], Awaitable[T]],
        brief: bool = False,
    ) -> T:
        """Every request may be sent again: it changes nothing on the server, or it has an Idempotency-Key.

        `brief` is for housekeeping, which must not hold up an exit when the server hangs or has gone.
        """
        if self.closed:
            raise Error("this client is closed", "closed")
        upload = Upload(pieces, self.settings.progress)
        fields = self._fields(tuple(headers), upload.length)
        url = self._urls.get(path) or self._url(path)
        attempt = 0
        retries, extensions = (1, _BRIEF) if brief else (self.settings.retries, self._extensions)
        while True:
            request = httpx.Request(method, url, headers=fields, stream=upload, extensions=extensions)
            try:
                if self.blocking:
                    return await self._attempt(request, read)
                async with self._slots:
                    return await self._attempt(request, read)
            except (Unavailable, ConnectionFailed) as error:
                # An address that has never answered is more likely wrong than restarting.
                hopeless = not self._has_answered and (error.code == "unreachable" or attempt >= 2)
                if hopeless or attempt >= retries:
                    raise
                delay = _delay(attempt, error.retry_after)
            await self.waiter.sleep(delay)
            attempt += 1

    def _url(self, path: str) -> httpx.URL:
        base = self.settings.base
        url = base.copy_with(raw_path=base.raw_path.rstrip(b"/") + path.encode())
        if path.endswith("/run"):  # Parsing a URL takes as long as the rest of a small call.
            self._urls[path] = url
        return url

    async def _attempt(self, request: httpx.Request, read: Callable[[Download], Awaitable[T]]) -> T:
        try:
            if self.blocking:
                response = self._transport.handle_request(request)
            else:
                response = await self._transport.handle_async_request(request)
            self._has_answered = True
            body = response.stream
            if not isinstance(body, Download) or b"content-encoding" in body.fields:
                body = IteratedDownload(response) if self.blocking else AsyncIteratedDownload(response)
            if _FROM_A_CLUSTER in body.fields and not self._is_cluster:
                self._follow_replicas()
            try:
                if response.status_code >= 300:
                    raise _refusal(response.status_code, body.fields, await body.read_rest())
                return await read(body)
            finally:
                await body.release()
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            kind = Timeout if isinstance(error, httpx.ConnectTimeout) else ConnectionFailed
            raise kind(f"cannot reach a farop server at {self.settings.url}: {error}", "unreachable") from error
        except httpx.TimeoutException as error:
            reason = str(error) or "no progress"
            raise Timeout(f"{self.settings.url}: {reason}; the client's timeout= sets how long to wait") from error
        except httpx.RequestError as error:
            raise ConnectionFailed(f"the connection to {self.settings.url} broke: {error}") from error


def _all_fields(common: Headers, own: Headers, length: int) -> httpx.Headers:
    return httpx.Headers([*common, *own, *([(b"content-length", b"%d" % length)] if length else [])])


def _delay(attempt: int, retry_after: float | None) -> float:
    """None at first, as a connection that was closed while idle needs only another. Jitter spreads callers out."""
    back_off = _FIRST_DELAY * 2.0 ** min(attempt - 1, 16) if attempt else 0
    return min(max(back_off, retry_after or 0), _MAX_DELAY) * random.SystemRandom().uniform(1, 1.25)


def _refusal(status: int, fields: dict[bytes, bytes], text: bytes) -> Error:
    wait = fields.get(b"retry-after", b"")
    retry_after = float(wait) if wait.isdigit() else None
    try:
        body = json_codec.loads(text)
        message, code, details = str(body["error"]), body["code"], body.get("details") or ()
    except (Malformed, KeyError, TypeError):
        # Not farop's own words, so a proxy's. Its 5xx means that the server behind it died or is starting.
        kind = Unavailable if status in (429, 500, 502, 504) else BY_STATUS.get(status, Error)
        said = fields.get(b"location") or b" ".join(text[:400].split())
        return kind(f"HTTP {status}: {said.decode(errors='replace')}", "http_error", retry_after=retry_after)
    return BY_STATUS.get(status, Error)(message, code, details, retry_after)
