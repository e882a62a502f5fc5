"""From a request's body, in any form, to a Job. Large tensors are left unread, for the engine to receive in place."""

import asyncio
import dataclasses
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import numpy as np

from farop.protocol import binary, json_codec, npy
from farop.protocol.errors import Malformed
from farop_service import ops
from farop_service.api import documents
from farop_service.api.call import Call
from farop_service.api.documents import GRAPH, PUT, Reading
from farop_service.api.forms import HEAD_LENGTH, Form, form_of
from farop_service.api.payload import BodyPayload
from farop_service.engine import Inline, Job, Streamed
from farop_service.lru import Lru
from farop_service.plan import Spec
from farop_service.settings import over_limit

_SMALL_JSON = 16 * 1024
"""Up to here, JSON is parsed on the loop, needs no reservation, and may be cached."""
_JSON_GROWTH = 16
"""Parsed, JSON takes up to this many times its size."""
_CACHED_BYTES = 1 << 20
_NPY_MAGIC = b"\x93NUMPY"
_USE_BINARY = "; send large tensors as application/octet-stream or application/x-npy"


class Received(NamedTuple):
    job: Job
    payload: BodyPayload | None
    form: Form


class _Head(NamedTuple):
    job: Job
    payload_length: int
    check_length: Callable[[int], object]
    overlapping: bool


class Reader:
    def __init__(self) -> None:
        self.heads: Lru[Any, Any] = Lru(_CACHED_BYTES)
        """A client that repeats a call sends the same head, so it is parsed once."""

    async def receive(self, call: Call, kind: str, validating: bool = False) -> Received:
        """`kind` is an operator's name, GRAPH or PUT."""
        if call.headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise Malformed("this endpoint takes no Content-Encoding; send the body uncompressed", "bad_encoding")
        form = form_of(call.headers)
        if form is not Form.NPY and HEAD_LENGTH not in call.headers and await _starts_as_npy(call):
            form = Form.NPY
        if form is not Form.NPY and call.scope["query_string"]:
            raise Malformed("only a .npy body takes parameters in the query string; put them in the JSON")
        if form is Form.JSON:
            head = await self._parsed(call, await read_json(call), Reading(kind, validating, False), 0)
            return Received(head.job, None, form)

        body, max_body = call.body, call.engine.settings.max_body
        if body.length is not None and body.length > max_body:
            raise over_limit(f"the body has {body.length} bytes", "max_body", max_body)
        if form is Form.NPY:
            return await _receive_npy(call, kind, validating)
        head_length = binary.head_length(call.headers.get(HEAD_LENGTH), body.length)
        text = await read_json(call, head_length)
        if len(text) < head_length:
            binary.head_length(call.headers[HEAD_LENGTH], len(text))
        length = None if body.length is None else body.length - head_length
        head = await self._parsed(call, text, Reading(kind, validating, length != 0 or not validating), length)
        payload = _payload(call, head.payload_length, head.check_length)
        if head.overlapping or (validating and head.payload_length and head.job.value_inputs):
            return Received(_with_data(head.job, await _read_whole(call, payload, head.payload_length)), None, form)
        return Received(head.job, payload, form)

    async def _parsed(self, call: Call, text: bytes | bytearray, reading: Reading, length: int | None) -> _Head:
        head: _Head | None
        if len(text) > _SMALL_JSON:
            head = await asyncio.to_thread(_parse, call, text, reading, length)
        elif (head := self.heads.get(key := (bytes(text), reading, length))) is None:
            head = _parse(call, text, reading, length)
            self.heads.put(key, head, len(text) + 256)
        call.visit.lap("parse")
        return head


async def read_json(call: Call, length: int | None = None) -> bytes | bytearray:
    """So many bytes of JSON, or the whole body, within the limits on its size and on memory."""
    limit = call.engine.settings.max_json
    if length is None:
        length = call.body.length
    if length is not None and length > limit:
        raise over_limit(f"the JSON has {length} bytes", "max_json", limit, _USE_BINARY)
    most = limit + 1 if length is None else length
    text = await call.body.read(min(most, _SMALL_JSON + 1))
    if len(text) > _SMALL_JSON:
        await call.engine.reserve_host(most * _JSON_GROWTH, call.visit)
        text += await call.body.read(most - len(text))
    if len(text) > limit:
        raise over_limit("the JSON has more bytes", "max_json", limit, _USE_BINARY)
    call.visit.lap("receive")
    return text


def _parse(call: Call, text: bytes | bytearray, reading: Reading, length: int | None) -> _Head:
    job, framed = documents.request_of(json_codec.loads(text), reading, call.engine.settings)
    if length is None or job.faults:
        length = max((span.offset + span.nbytes for span in job.spans), default=0)
    check_length = partial(binary.locate, framed)
    check_length(length)
    spans = [span for span in job.spans if span.nbytes]
    return _Head(job, length, check_length, any(b.offset < a.offset + a.nbytes for a, b in pairwise(spans)))


def _payload(call: Call, length: int, check: Callable[[int], object]) -> BodyPayload:
    max_body = call.engine.settings.max_body
    if (total := call.body.position + length) > max_body:
        raise over_limit(f"the body is to have {total} bytes", "max_body", max_body)
    return BodyPayload(call.body, length, check, max_body)


async def _read_whole(call: Call, payload: BodyPayload, length: int) -> memoryview:
    await call.engine.reserve_host(2 * length, call.visit)
    data = np.empty(length, np.uint8).data
    await payload.read_into(data)
    await payload.finish()
    call.visit.lap("receive")
    return data


def _with_data(job: Job, payload: memoryview) -> Job:
    inputs = {
        name: Inline(given.spec, payload[given.offset :][: given.spec.nbytes]) if isinstance(given, Streamed) else given
        for name, given in job.inputs.items()
    }
    return dataclasses.replace(job, inputs=inputs)


async def _starts_as_npy(call: Call) -> bool:
    """`curl --data-binary @x.npy` is meant as .npy, whatever its Content-Type. JSON's own type is believed."""
    if call.headers.get(b"content-type") == Form.JSON:
        return False
    call.body.put_back(start := await call.body.read(len(_NPY_MAGIC)))
    return start == _NPY_MAGIC


async def _receive_npy(call: Call, kind: str, validating: bool) -> Received:
    if kind == GRAPH:
        raise Malformed("a .npy body holds one tensor and no graph; send JSON or application/octet-stream")
    start = await call.body.read(npy.MAX_HEADER)
    header = npy.read_header(start)
    call.body.put_back(start[header.offset :])
    name, document = _document_of_query(call.scope["query_string"], kind, header)
    job, framed = documents.request_of(document, Reading(kind, validating, not validating), call.engine.settings)
    if validating:
        return Received(job, None, Form.NPY)
    check_length = partial(binary.locate, framed)
    if call.body.length is not None:
        check_length(call.body.length - header.offset)
    nbytes = Spec(header.dtype, header.shape).nbytes
    payload = _payload(call, nbytes, check_length)
    if not (header.fortran_order or header.swapped):
        return Received(job, payload, Form.NPY)
    call.body.put_back(start[: header.offset])
    whole = BodyPayload(call.body, header.offset + nbytes, lambda n: check_length(n - header.offset), 1 << 62)
    array = await asyncio.to_thread(npy.read, await _read_whole(call, whole, header.offset + nbytes))
    return Received(dataclasses.replace(job, inputs={name: documents.inline(array)}), None, Form.NPY)


def _document_of_query(query: bytes, kind: str, header: npy.Header) -> tuple[str, dict[str, Any]]:
    """The name of the file's tensor, and the JSON request that means the same as the query string."""
    values: dict[str, list[Any]] = {}
    for key, text in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        values.setdefault(key, []).append(json_codec.loads_as_typed(text))
    params = {key: given[0] if len(given) == 1 else given for key, given in values.items()}
    tensor = {"dtype": header.dtype, "shape": list(header.shape)}
    if kind == PUT:
        return "tensor", {"ttl": None, **params, **tensor}
    first, *others = ops.OPERATORS[kind].inputs
    name = first.name + "0" * first.variadic
    numbers = {operand.name: params.pop(operand.name) for operand in others if operand.name in params}
    keep = params.pop("keep", False)
    options = {"ttl": params.pop("ttl", None), "keep": ["y"] if keep is True else [keep] if keep else []}
    return name, {"inputs": {name: tensor, **numbers}, "params": params, **options}
