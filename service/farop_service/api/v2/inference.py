"""The infer call: its body, its run and its answer."""

import asyncio
from functools import partial
from typing import Any

import numpy as np

from farop.protocol import binary, dtypes, json_codec
from farop.protocol.errors import Malformed
from farop_service.api import answers
from farop_service.api.answers import Entry
from farop_service.api.call import Call
from farop_service.api.forms import HEAD_LENGTH, Form
from farop_service.api.payload import BodyPayload
from farop_service.api.reading import read_json
from farop_service.api.v2 import compression
from farop_service.api.v2.model import Model
from farop_service.api.v2.requests import Inference, inference_of
from farop_service.api.v2.wire import DATATYPES
from farop_service.engine import Output, Returned
from farop_service.lru import Lru
from farop_service.settings import over_limit

_SMALL_BYTES = 16 * 1024
"""Up to here, JSON is read and written on the loop."""
_TEXT_GROWTH = 16
"""Writing a tensor as JSON takes up to this many times its size."""


async def infer(heads: Lru[Any, Any], model: Model, call: Call) -> None:
    call.op = model.label
    call.engine.admit(call.visit)
    raw, max_body = call.body, call.engine.settings.max_body
    if raw.length is not None and raw.length > max_body:
        raise over_limit(f"the body has {raw.length} bytes", "max_body", max_body)
    inflater = None
    if (encoding := call.headers.get(b"content-encoding", b"identity").lower()) != b"identity":
        inflater = compression.Inflater(call, encoding)
        call.body = inflater.body
    try:
        id, inference = await _read_head(heads, model, call)
        if (total := call.body.position + inference.payload_length) > max_body:
            raise over_limit(f"the body is to have {total} bytes", "max_body", max_body)
        if inflater is not None:
            inflater.expect(total)
        payload = BodyPayload(call.body, inference.payload_length, inference.check_length, max_body)
        outputs = await call.engine.run(inference.job, call.visit, payload)
    finally:
        call.body = raw
    if answer_encoding := compression.asked_for(call.headers.get(b"accept-encoding", b"")):
        call.wrap_send(partial(compression.compressing, answer_encoding))
    await _answer(call, model, id, inference, outputs)


async def _read_head(heads: Lru[Any, Any], model: Model, call: Call) -> tuple[str | None, Inference]:
    """The request's id, and the rest of it. Content-Type is not looked at, as tritonclient sends none."""
    header, body = call.headers.get(HEAD_LENGTH), call.body
    text = await read_json(call, None if header is None else binary.head_length(header, body.length))
    if header is not None:
        binary.head_length(header, len(text))
    if len(text) > _SMALL_BYTES:
        id, inference = await asyncio.to_thread(_parse, None, text, model, call)
    else:
        id, inference = _parse(None if header is None else heads, text, model, call)
    if header is None and inference.payload_length:
        raise Malformed(f"an input has a binary_data_size, so send the header {binary.HEAD_LENGTH}", "bad_framing")
    if body.length is not None:
        inference.check_length(body.length - len(text))
    call.visit.lap("parse")
    return id, inference


def _parse(
    heads: Lru[Any, Any] | None, text: bytes | bytearray, model: Model, call: Call
) -> tuple[str | None, Inference]:
    """A client that repeats a call changes only the id, so the cache's key is the rest."""
    document = json_codec.loads(text)
    id = document.pop("id") if isinstance(document, dict) and isinstance(document.get("id"), str) else None
    if heads is None or text.count(b"[") + text.count(b"{") > 256:  # repr could not follow deeper nesting.
        return id, inference_of(document, model, call.engine.settings)
    if (inference := heads.get(key := (model, repr(document)))) is None:
        inference = inference_of(document, model, call.engine.settings)
        heads.put(key, inference, len(text) + 256)
    return id, inference


async def _answer(call: Call, model: Model, id: str | None, inference: Inference, outputs: dict[str, Output]) -> None:
    entries, in_json, framed = [], [], []
    for name, is_binary in inference.binary.items():
        output = outputs[name]
        assert isinstance(output, Returned)
        entry: Entry = {"name": name, "datatype": DATATYPES[output.spec.dtype], "shape": output.spec.shape}
        entries.append(entry)
        if is_binary:
            entry["parameters"] = {"binary_data_size": output.contents.nbytes}
            framed.append(output.contents)
        else:
            in_json.append((entry, output))
    document = {"model_name": model.name, "model_version": model.version, "outputs": entries}
    if id is not None:
        document["id"] = id
    headers = [answers.timing(call.visit)[1]]
    if not framed:
        await answers.send_document(call, Form.JSON, document, in_json, headers)
        return
    if in_json:
        await _put_in_head(call, in_json)
    head = binary.encode_head(document)
    headers.append((HEAD_LENGTH, b"%d" % len(head)))
    offsets = binary.place([contents.nbytes for contents in framed], alignment=1)
    await answers.send_framed(call, Form.BINARY.value, head, framed, offsets, headers)


async def _put_in_head(call: Call, in_json: list[tuple[Entry, Returned]]) -> None:
    """The head's length goes first, so outputs that are asked for as JSON beside binary ones cannot be streamed."""
    nbytes, limit = sum(output.contents.nbytes for _, output in in_json), call.engine.settings.max_json
    if nbytes > limit:
        raise over_limit(f"the outputs in JSON have {nbytes} bytes", "max_json", limit, "; ask for binary_data")
    if nbytes > _SMALL_BYTES:
        await call.engine.reserve_host(nbytes * _TEXT_GROWTH, call.visit)
    for entry, output in in_json:
        elements = np.frombuffer(await output.contents.read(), dtypes.NUMPY[output.spec.dtype])
        entry["data"] = await asyncio.to_thread(json_codec.encode_data, elements)
