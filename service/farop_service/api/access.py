"""Who may call: bearer tokens, or without them, anything on this machine that is not a web page."""

import hashlib
import hmac
from functools import lru_cache
from urllib.parse import urlsplit

from farop.protocol.errors import Forbidden, Unauthorized
from farop_service.api.call import Call
from farop_service.settings import Settings, is_loopback

_HEALTH = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})
_MANUAL = ("/docs/", "/openapi.json/")


class Access:
    def __init__(self, settings: Settings) -> None:
        self._digests = [hashlib.sha256(token.get_secret_value().encode()).digest() for token in settings.token]
        self._allowed_hosts = frozenset(host.lower() for host in settings.allowed_hosts)
        # A page can point its own name at 127.0.0.1. A server that is public by choice has names that it cannot know.
        self._checks_host = settings.on_tcp and (settings.local_only or bool(self._allowed_hosts))

    def check(self, call: Call, path: str) -> None:
        """Sets the call's tenant, or raises."""
        if path in _HEALTH:
            return
        if not self._digests:
            self._refuse_web_pages(call.headers.get(b"host", b"localhost"), call.headers.get(b"origin"))
        elif not f"{path}/".startswith(_MANUAL):
            scheme, _, token = call.headers.get(b"authorization", b"").partition(b" ")
            call.visit.tenant = self.tenant_of(token.strip() if scheme.lower() == b"bearer" else b"")

    def tenant_of(self, token: bytes) -> int:
        """Digests are compared, and all of them, so the time says nothing of any token or of its length."""
        if not self._digests:
            return 0
        digest = hashlib.sha256(token).digest()
        matches = [hmac.compare_digest(digest, known) for known in self._digests]
        if not any(matches):
            raise Unauthorized("the token is wrong" if token else "send this server's token as Authorization: Bearer")
        return matches.index(True)

    def _refuse_web_pages(self, host: bytes, origin: bytes | None) -> None:
        if self._checks_host and not _is_known(host, self._allowed_hosts):
            raise Forbidden(
                "a server with no token answers only to localhost; give it --token, or its name in --allowed-hosts",
                "forbidden_host",
            )
        if origin is not None:
            site = origin.partition(b"://")[2]
            if site.lower() != host.lower() and _name_in(site) not in self._allowed_hosts:
                raise Forbidden("a server with no token takes no requests from other web pages", "forbidden_origin")


@lru_cache(maxsize=64)
def _is_known(host: bytes, allowed: frozenset[str]) -> bool:
    name = _name_in(host)
    return is_loopback(name) or name in allowed


def _name_in(authority: bytes) -> str:
    try:
        return urlsplit("//" + authority.decode("ascii")).hostname or ""
    except ValueError:
        return ""
