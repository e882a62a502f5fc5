"""Ray hands a request to any replica. If it names another replica's tensors, it is passed on to that one."""

from collections import defaultdict
from collections.abc import AsyncIterator
from urllib.parse import quote

import httpx
from starlette.types import Message, Receive, Scope, Send

from farop.protocol import json_codec, models, replicas
from farop.protocol.errors import BY_STATUS, Error, Forbidden, Gone, Invalid, Malformed, Unauthorized, Unavailable
from farop_service.api.access import Access
from farop_service.api.call import Call
from farop_service.api.forms import HEAD_LENGTH, Form, form_of
from farop_service.cluster.directory import Directory
from farop_service.cluster.door import Door
from farop_service.engine import Engine

_LEASE_PATHS = ("/v1/tensors/renew", "/v1/tensors/release")
_PIECE = 1 << 20
_PIN = replicas.HEADER.encode()
_HOP_BY_HOP = frozenset({b"connection", b"date", b"expect", b"keep-alive", b"transfer-encoding"})


class Broken(Error):
    """Unlike Unavailable, this does not promise that nothing was done."""

    status, code = 502, "replica_unreachable"


class Router:
    def __init__(self, door: Door, engine: Engine, directory: Directory) -> None:
        self._door = door
        self._engine = engine
        self._directory = directory
        self._access = Access(engine.settings)
        timeout, limits = httpx.Timeout(None, connect=5), httpx.Limits(max_connections=None)
        self._peers = httpx.AsyncClient(timeout=timeout, limits=limits, trust_env=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":  # The app's own is run by the replica's server, which outlasts this one.
            for stage in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{stage}.complete"})
            return
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        call = Call(scope, receive, self._door.signing(send), self._engine)
        try:
            if not await self._pass_on(call, send):
                await self._door(scope, _replay(call, receive), send)
        except Error as error:
            await call.refuse(error)

    async def _pass_on(self, call: Call, send: Send) -> bool:
        """False if the request is this replica's to answer."""
        path = call.scope["path"].removeprefix(call.scope.get("root_path", ""))
        try:
            self._access.check(call, path)
        except (Unauthorized, Forbidden):
            return False
        text = await self._peek_at_json(call)
        owners = replicas.owners_in(path.encode(errors="replace"), text) or _pinned(call)
        if owners.keys() <= {self._directory.own_name}:
            return False
        if path in _LEASE_PATHS and call.scope["method"] == "POST":
            await self._share_out_leases(call, path, text)
        elif len(owners) > 1:
            raise await self._why_not(owners)
        else:
            ((owner, id),) = owners.items()
            if (answer := await self._request(call, owner, path)) is None:
                raise _gone(owner, id)
            await _relay(answer, send)
        return True

    async def _peek_at_json(self, call: Call) -> bytes | bytearray:
        """The part of the body that can name tensors, or nothing if the app is going to refuse it anyway."""
        form, limit, length = form_of(call.headers), self._engine.settings.max_json, call.body.length
        if form is Form.BINARY:
            declared = call.headers.get(HEAD_LENGTH, b"")
            length = int(declared) if declared.isdigit() and len(declared) < 20 else 0
        if form is Form.NPY or (length or 0) > limit:
            return b""
        text = await call.body.read(limit if length is None else length)
        call.body.put_back(text)
        return text

    async def _share_out_leases(self, call: Call, path: str, text: bytes | bytearray) -> None:
        ids = list(dict.fromkeys(models.parse(models.TensorIds, json_codec.loads(text)).ids))
        by_owner, gone = defaultdict(list), set()
        for id in ids:
            by_owner[next(iter(replicas.owners_in(id.encode())), None)].append(id)
        for owner, owned in by_owner.items():
            answer = await self._request(call, owner, path, json_codec.dumps({"ids": owned})) if owner else None
            if answer is None:
                gone.update(owned)
                continue
            document = json_codec.loads(await answer.aread())
            if answer.is_error:
                raise BY_STATUS.get(answer.status_code, Error)(document["error"], document["code"])
            gone.update(document["gone"])
        await call.answer_json({"gone": [id for id in ids if id in gone]})

    async def _why_not(self, owners: dict[str, str]) -> Error:
        for owner, id in owners.items():
            if await self._directory.url(owner, afresh=True) is None:
                return _gone(owner, id)
        first, second, *_ = owners
        return Invalid(
            f"the request names tensors on two replicas, {first} and {second}. Read one and send its data instead, "
            f"or put it again with the header 'Farop-Replica: {first}'",
            "tensors_apart",
            [{"code": "tensors_apart", "path": "id", "message": f"on {on}", "id": id} for on, id in owners.items()],
        )

    async def _request(self, call: Call, owner: str, path: str, body: bytes | None = None) -> httpx.Response | None:
        """Sends the call to its owner, with another body if one is given. None if the owner has ended."""
        if (url := await self._directory.url(owner)) is None:
            return None
        left_out = _HOP_BY_HOP if body is None else _HOP_BY_HOP | {b"content-length"}
        request = httpx.Request(
            call.scope["method"],
            httpx.URL(url, path=quote(path, errors="replace"), query=call.scope["query_string"] or None),
            headers=[header for header in call.headers.items() if header[0] not in left_out],
            content=_pieces(call) if body is None else body,
            extensions={"timeout": self._peers.timeout.as_dict()},
        )
        try:
            return await self._peers.send(request, stream=True)
        except httpx.TransportError as error:
            if await self._directory.url(owner, afresh=True) is None:
                return None
            unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            harmless = unsent or body is not None or request.method == "GET" or b"idempotency-key" in call.headers
            raise (Unavailable if harmless else Broken)(f"the connection to {owner} failed", Broken.code) from error


def _pinned(call: Call) -> dict[str, str]:
    if _PIN not in call.headers:
        return {}
    name = call.headers[_PIN].decode(errors="replace").strip()
    if not replicas.NAME.fullmatch(name):
        raise Malformed(f"Farop-Replica must be a replica's name, as in /v1/device, and not {name[:80]!r}")
    return {name: ""}


def _gone(owner: str, id: str) -> Gone:
    if not id:
        return Gone(f"{owner} has ended; leave out Farop-Replica, and another will answer", "replica_gone")
    message = f"tensor {id} is gone: the replica that held it has ended"
    return Gone(message, "tensor_gone", [{"code": "tensor_gone", "path": "id", "message": message, "id": id}])


async def _pieces(call: Call) -> AsyncIterator[bytes]:
    while piece := await call.body.read(_PIECE):
        yield bytes(piece)


def _replay(call: Call, receive: Receive) -> Receive:
    """ASGI's receive, for a body whose start has been read."""
    ended = False

    async def replayed() -> Message:
        nonlocal ended
        if ended:
            return await receive()
        piece = await call.body.read(_PIECE)
        ended = len(piece) < _PIECE
        return {"type": "http.request", "body": piece, "more_body": not ended}

    return replayed


async def _relay(answer: httpx.Response, send: Send) -> None:
    try:
        headers = [(name.lower(), value) for name, value in answer.headers.raw if name.lower() not in _HOP_BY_HOP]
        await send({"type": "http.response.start", "status": answer.status_code, "headers": headers})
        async for piece in answer.aiter_raw():
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": b""})
    finally:
        await answer.aclose()
