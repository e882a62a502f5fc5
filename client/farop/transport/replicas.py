"""The transport for a cluster. It keeps a client's tensors on one replica, and goes round Ray's proxy where it can.

Ray still chooses every replica: the client asks the cluster's address for `/v1/device`, and uses whichever answers.
"""

import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

import httpx

from farop.protocol import json_codec
from farop.protocol.replicas import HEADER, owners_in
from farop.transport.direct import DirectTransport
from farop.transport.settings import Settings
from farop.transport.streams import Upload
from farop.transport.waiting import Asyncio, Blocking, finish

_TURN_SECONDS = 1.0
"""For so long, one of Ray's choices serves a series of stateless calls."""
_PROBE_TIMEOUT = {"timeout": httpx.Timeout(10, connect=1).as_dict()}
_UNREACHABLE_SECONDS = 300
_MAX_ROUTES = 1024

Home = dict[str, str]
"""The replica for a client's new tensors, under HEADER. With `setdefault`, threads agree on it without a lock."""


@dataclass(frozen=True, slots=True)
class _Route:
    name: str
    origin: str = ""
    direct: DirectTransport | None = None
    """None if the replica is reached only through the cluster's address."""


class _Refused(Exception):
    """The cluster would not say where a replica is. Its answer stands for that to the request."""

    def __init__(self, response: httpx.Response) -> None:
        self.response = response


class ClusterTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def __init__(self, entrance: Any, settings: Settings, blocking: bool, home: Home) -> None:
        self._entrance = entrance
        self._settings = settings
        self._blocking = blocking
        self._home = home
        self._routes: dict[str, _Route] = {}
        self._turns: deque[tuple[_Route, float]] = deque()
        # TLS, a proxy, a path prefix or the caller's own transport all mean that the entrance is not to be skipped.
        plain = isinstance(entrance, DirectTransport) and not (settings.own_transport or settings.uds)
        self._probe_from = 0.0 if plain and settings.base.path == "/" else float("inf")

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return finish(self.handle_async_request(request))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        assert isinstance(request.stream, Upload)
        owners = owners_in(request.url.raw_path, *request.stream.pieces[:1])
        try:
            if len(owners) == 1:
                return await self._to_owner(request, *owners)
            if owners or request.method == "GET" or HEADER in request.headers:
                return await self._enter(request)
            if "idempotency-key" in request.headers:
                return await self._to_home(request)
            return await self._to_any(request)
        except _Refused as refusal:
            return refusal.response

    async def _to_owner(self, request: httpx.Request, owner: str) -> httpx.Response:
        self._home.setdefault(HEADER, owner)  # A client that attaches a tensor will want its own ones beside it.
        return await self._send(request, self._routes.get(owner) or await self._find(request, owner))

    async def _to_home(self, request: httpx.Request) -> httpx.Response:
        while True:
            home = self._home.get(HEADER) or self._home.setdefault(HEADER, (await self._ask(request)).name)
            if route := self._routes.get(home) or await self._find(request, home):
                request.headers[HEADER] = home
                response = await self._send(request, route)
                if response.status_code != 410 or response.headers.get(HEADER, home) == home:
                    return response
                await self._read(response)
                self._routes.pop(home, None)
            if self._home.get(HEADER) == home:
                self._home.pop(HEADER, None)

    async def _to_any(self, request: httpx.Request) -> httpx.Response:
        """Calls that overlap each take a turn of their own, and so spread over the replicas."""
        now = time.monotonic()
        if now < self._probe_from:
            return await self._enter(request)
        route, until = self._free_turn(now) or (await self._ask(request), now + _TURN_SECONDS)
        response = await self._send(request, route)
        if response.status_code != 503:
            self._turns.append((route, until))
        return response

    def _free_turn(self, now: float) -> tuple[_Route, float] | None:
        with suppress(IndexError):
            while True:
                route, until = self._turns.pop()
                if now < until and self._routes.get(route.name) is route:
                    return route, until
        return None

    async def _send(self, request: httpx.Request, route: _Route | None) -> httpx.Response:
        if route is None or route.direct is None:
            return await self._enter(request)
        request.url = _url(route.origin, request.url.raw_path)
        try:
            return await route.direct.handle_async_request(request)
        except httpx.TransportError as error:
            self._routes.pop(route.name, None)
            if isinstance(error, httpx.ConnectTimeout):  # Unlike a timeout, this is retried, on another replica.
                raise httpx.ConnectError(f"{route.name}: {error}") from error
            raise

    async def _find(self, request: httpx.Request, name: str) -> _Route | None:
        """None if that replica has ended."""
        try:
            return await self._ask(request, name)
        except _Refused as refusal:
            if refusal.response.status_code == 410:
                return None
            raise

    async def _ask(self, request: httpx.Request, name: str | None = None) -> _Route:
        headers = httpx.Headers(self._settings.headers)
        headers.update({HEADER: name} if name else {})
        url = f"{self._settings.base}".rstrip("/") + "/v1/device"
        response = await self._enter(httpx.Request("GET", url, headers=headers, extensions=request.extensions))
        text = await self._read(response)
        if response.status_code != 200:
            kept = {key: response.headers[key] for key in ("retry-after", "location") if key in response.headers}
            raise _Refused(httpx.Response(response.status_code, headers=kept, stream=httpx.ByteStream(text)))
        device = json_codec.loads(text)
        if "replica" not in device:
            return _Route("-")  # A single server has taken the cluster's place.
        name = str(device["replica"])
        if route := self._routes.get(name):
            return route
        if len(self._routes) >= _MAX_ROUTES:
            self._routes.clear()
        return self._routes.setdefault(name, await self._probe(name, device.get("replica_url")))

    async def _probe(self, name: str, address: str | None) -> _Route:
        """Outside the cluster's network the address may be a stranger's, so it must give its name before any token."""
        if not address or time.monotonic() < self._probe_from:
            return _Route(name)
        url = httpx.URL(address)
        origin = str(url.copy_with(host=self._settings.base.host) if url.host in ("0.0.0.0", "::") else url)
        direct = DirectTransport(Blocking() if self._blocking else Asyncio())
        probe = httpx.Request("GET", _url(origin, b"/healthz"), extensions=_PROBE_TIMEOUT)
        try:
            response = await direct.handle_async_request(probe)
            response.stream.close()  # type: ignore[union-attr]
            if response.headers.get(HEADER) == name:
                return _Route(name, origin, direct)
        except httpx.TimeoutException:
            self._probe_from = time.monotonic() + _UNREACHABLE_SECONDS
        except httpx.TransportError:
            pass
        return _Route(name)

    async def _enter(self, request: httpx.Request) -> httpx.Response:
        if self._blocking:
            return cast(httpx.BaseTransport, self._entrance).handle_request(request)
        return await cast(httpx.AsyncBaseTransport, self._entrance).handle_async_request(request)

    async def _read(self, response: httpx.Response) -> bytes:
        return response.read() if self._blocking else await response.aread()

    def _close_routes(self) -> None:
        for route in list(self._routes.values()):
            if route.direct:
                route.direct.close()

    def close(self) -> None:
        self._close_routes()
        self._entrance.close()

    async def aclose(self) -> None:
        self._close_routes()
        await self._entrance.aclose()


@lru_cache(maxsize=1024)
def _url(origin: str, raw_path: bytes) -> httpx.URL:
    """Parsing a URL takes as long as the rest of a small call."""
    return httpx.URL(origin).copy_with(raw_path=raw_path)
