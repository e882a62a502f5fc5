"""Where the server is and how to reach it."""

import os
import re
import socket
import ssl
import urllib.request
from collections.abc import Mapping
from typing import TypedDict

import httpx

from farop.transport.direct import DirectTransport
from farop.transport.streams import Progress
from farop.transport.waiting import Asyncio, Blocking

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_TIMEOUT = httpx.Timeout(300, connect=10)
DEFAULT_RETRIES = 8

Transport = httpx.BaseTransport | httpx.AsyncBaseTransport


class Options(TypedDict, total=False):
    """The keyword arguments of Client and AsyncClient."""

    token: str | None
    uds: str | os.PathLike[str] | None
    timeout: float | httpx.Timeout | None
    retries: int
    verify: ssl.SSLContext | str | os.PathLike[str] | bool
    proxy: str | None
    trust_env: bool
    headers: Mapping[str, str]
    transport: Transport | None
    progress: Progress | None


class Settings:
    def __init__(self, url: str | None, options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unknown option {min(unknown)!r}; a client takes {', '.join(Options.__annotations__)}")
        self.options = options
        uds = options.get("uds")
        self.url = f"unix://{os.fspath(uds)}" if uds else _normal_url(url or os.environ.get("FAROP_URL") or DEFAULT_URL)
        self.uds = self.url.removeprefix("unix:").removeprefix("//") if self.url.startswith("unix:") else None
        try:
            self.base = httpx.URL("http://localhost" if self.uds else self.url)
        except httpx.InvalidURL:
            self.base = httpx.URL()
        if self.base.scheme not in ("http", "https") or not self.base.host:
            raise ValueError(f"{self.url!r} is no server address; use http://host:port, https://... or unix:///path")
        if self.base.userinfo:
            raise ValueError("a URL cannot carry credentials; pass token= or set FAROP_TOKEN")
        self.token = (options.get("token") or os.environ.get("FAROP_TOKEN") or "").strip() or None
        self.timeout = httpx.Timeout(options.get("timeout", DEFAULT_TIMEOUT))
        self.retries = options.get("retries", DEFAULT_RETRIES)
        self.progress = options.get("progress")
        self.own_transport = options.get("transport")
        self.headers = self._headers()

    def _headers(self) -> list[tuple[bytes, bytes]]:
        headers = httpx.Headers({"host": self.base.netloc.decode(), "user-agent": "farop"})
        if self.token:
            headers["authorization"] = f"Bearer {self.token}"
        headers.update(self.options.get("headers"))
        for name, value in headers.raw:
            if re.search(rb"[\0\r\n]", name + value):
                raise ValueError(f"the header {name.decode()!r} holds a line break")
        return headers.raw

    def transport(self, blocking: bool) -> Transport:
        if self.own_transport:
            return self.own_transport
        proxy = self._proxy()
        if self.base.scheme == "http" and not proxy and hasattr(socket.socket, "sendmsg"):
            return DirectTransport(Blocking() if blocking else Asyncio(), self.uds)
        verify = self.options.get("verify", True)
        if not isinstance(verify, bool | ssl.SSLContext):
            verify = ssl.create_default_context(cafile=verify)
        stock = httpx.HTTPTransport if blocking else httpx.AsyncHTTPTransport
        return stock(verify=verify, proxy=proxy, trust_env=self.options.get("trust_env", True))

    def _proxy(self) -> str | None:
        if self.options.get("proxy") or self.uds or not self.options.get("trust_env", True):
            return self.options.get("proxy")
        proxies = urllib.request.getproxies()
        proxy = proxies.get(self.base.scheme) or proxies.get("all")
        return _normal_url(proxy) if proxy and not urllib.request.proxy_bypass(self.base.netloc.decode()) else None


def _normal_url(url: str) -> str:
    url = str(url).strip().rstrip("/")
    return url if "://" in url or url.startswith("unix:") else f"http://{url}"
