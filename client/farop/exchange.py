"""Binary requests and answers: sent from the caller's arrays, and received into the results."""

import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np

from farop.protocol import binary, dtypes, json_codec, tensors
from farop.protocol.errors import Error
from farop.protocol.tensors import Array
from farop.transport.session import Session, read_json
from farop.transport.streams import SLICE, Download, Progress

_ACCEPT = (b"accept", binary.CONTENT_TYPE.encode())
_CONTENT_TYPE = (b"content-type", binary.CONTENT_TYPE.encode())
_HEAD_LENGTH = binary.HEAD_LENGTH.lower().encode()

Wire = dict[str, Any]
Framed = list[tuple[Wire, Array]]
"""Arrays for the body, each with the object in the head that gets its offset."""


def describe(array: Array) -> Wire:
    return {"dtype": tensors.dtype_name(array.dtype), "shape": array.shape}


async def post(
    session: Session, path: str, head: Wire, framed: Framed, out: Mapping[str, Array], once: bool = False
) -> Wire:
    """The answer's head, in which a tensor that came in the body has its array as `data`.

    `once` is for a request that changes the server: however often it is sent, it is applied once.
    """
    buffers = [tensors.raw(array) for _, array in framed]
    offsets = binary.place(list(map(len, buffers)))
    for (wire, _), offset in zip(framed, offsets, strict=True):
        wire["offset"] = offset
    encoded = binary.encode_head(head)
    headers = [_CONTENT_TYPE, (_HEAD_LENGTH, b"%d" % len(encoded))]
    if once:
        headers.append((b"idempotency-key", secrets.token_hex(16).encode()))
    pieces = binary.frame(encoded, buffers, offsets)
    progress = session.settings.progress
    return await session.request("POST", path, headers, pieces, lambda answer: _read(answer, out, progress))


async def get(session: Session, path: str, out: Mapping[str, Array]) -> Wire:
    progress = session.settings.progress
    return await session.request("GET", path, [_ACCEPT], (), lambda answer: _read(answer, out, progress))


async def _read(body: Download, out: Mapping[str, Array], progress: Progress | None) -> Wire:
    if _HEAD_LENGTH not in body.fields:
        return await read_json(body, ["outputs", "id"])
    text = memoryview(bytearray(binary.head_length(body.fields[_HEAD_LENGTH])))
    await body.read_into(text)
    head: Wire = json_codec.loads(text)
    named = head.get("outputs", {"y": head})
    framed = [(name, wire) for name, wire in named.items() if "offset" in wire and "region" not in wire]
    if len(framed) > 1:
        framed.sort(key=lambda item: item[1]["offset"])
    position = 0
    for name, wire in framed:
        dtype, shape, array = dtypes.NUMPY[wire["dtype"]], tuple(wire["shape"]), out.get(name)
        if array is None or array.dtype != dtype or array.shape != shape:
            array = np.empty(shape, dtype)
        wire["data"] = array
        if not array.size:
            continue
        if wire["offset"] < position:
            raise Error(f"the answer's tensor {name} overlaps another", "bad_answer")
        if wire["offset"] > position:
            await body.read_into(memoryview(bytearray(wire["offset"] - position)))
        if progress and array.nbytes > SLICE:
            await _read_reporting(body, tensors.raw(array), progress)
        else:
            await body.read_into(tensors.raw(array))
        position = wire["offset"] + array.nbytes
    await body.read_rest()
    return head


async def _read_reporting(body: Download, target: memoryview, progress: Progress) -> None:
    for start in range(0, len(target), SLICE):
        await body.read_into(target[start : start + SLICE])
        progress("download", min(start + SLICE, len(target)), len(target))
