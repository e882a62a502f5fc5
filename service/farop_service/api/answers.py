"""From the engine's outputs to an answer, in any form. Large tensors are sent piece by piece, from where they lie."""

import secrets
from collections.abc import AsyncIterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from farop.protocol import binary, dtypes, json_codec, npy
from farop_service.api.call import Call, Header, Piece
from farop_service.api.forms import HEAD_LENGTH, Form
from farop_service.engine import Kept, Output, Returned, Visit, Written
from farop_service.runtime import CHUNK, Contents

_JOINED_BYTES = 32 * 1024
"""Up to here, copying the parts of an answer together is quicker than sending each."""
_JSON_BYTES_PER_TURN = 256 * 1024

Entry = dict[str, Any]


def entry_for(output: Output) -> Entry:
    """A tensor's JSON, without any data."""
    entry: Entry = {"dtype": output.spec.dtype, "shape": output.spec.shape}
    if isinstance(output, Kept):
        return {"id": output.id, **entry, "expires_in": output.expires_in, "version": output.version}
    if isinstance(output, Written):
        entry["region"], entry["offset"] = output.region, output.offset
    return entry


def timing(visit: Visit) -> tuple[dict[str, float], Header]:
    """Where the time has gone so far: for the answer's JSON, and as its Server-Timing header."""
    keys, template = _timing_format(tuple(visit.phases))
    times = visit.device_ms, *[seconds * 1e6 // 1 / 1000 for seconds in (*visit.phases.values(), visit.elapsed)]
    return dict(zip(keys, (visit.kernels, *times), strict=False)), (b"server-timing", template % times)


@cache
def _timing_format(phases: tuple[str, ...]) -> tuple[list[str], bytes]:
    names = "device", *phases, "total"
    return ["kernels", *(f"{name}_ms" for name in names)], ", ".join(f"{name};dur=%.3f" for name in names).encode()


async def send_outputs(call: Call, form: Form, outputs: dict[str, Output]) -> None:
    entries, data = {}, []
    for name, output in outputs.items():
        entries[name] = entry = entry_for(output)
        if isinstance(output, Returned):
            data.append((entry, output))
    if len(data) != len(outputs) and form is Form.NPY:
        form = Form.JSON  # An id has no place in a .npy file.
    figures, header = timing(call.visit)
    await send_document(call, form, {"outputs": entries, "timing": figures}, data, [header])


async def send_document(
    call: Call, form: Form, document: Any, data: Sequence[tuple[Entry, Returned]], headers: list[Header]
) -> None:
    """Sends JSON in which each entry of `data` is a tensor that is still to get its elements. .npy takes just one."""
    if form is Form.JSON:
        await _send_json(call, document, data, headers)
        return
    contents = [output.contents for _, output in data]
    offsets = [0] if len(data) == 1 else binary.place([content.nbytes for content in contents])
    if form is Form.NPY:
        head = npy.header(*data[0][1].spec)
    else:
        for number, offset in enumerate(offsets):
            data[number][0]["offset"] = offset
        head = binary.encode_head(document)
        headers.append((HEAD_LENGTH, b"%d" % len(head)))
    await send_framed(call, form._value_, head, contents, offsets, headers)


async def send_framed(
    call: Call, content_type: bytes, head: bytes, contents: list[Contents], offsets: list[int], headers: list[Header]
) -> None:
    """Sends a head, and then each of the contents at its offset from the head's end."""
    length = len(head) + (offsets[-1] + contents[-1].nbytes if contents else 0)
    views = [content.whole for content in contents if content.whole is not None]
    if length <= _JOINED_BYTES and len(views) == len(contents):
        await call.answer(200, content_type, b"".join(binary.frame(head, views, offsets)), headers)
        return

    async def pieces() -> AsyncIterator[Piece]:
        yield head
        end = 0
        for content, offset in zip(contents, offsets, strict=True):
            if offset > end:
                yield bytes(offset - end)
            async for chunk in content.chunks():
                yield chunk
            end = offset + content.nbytes

    await call.stream(content_type, length, pieces(), headers)


async def _send_json(call: Call, document: Any, data: Sequence[tuple[Entry, Returned]], headers: list[Header]) -> None:
    if sum(output.contents.nbytes for _, output in data) <= CHUNK:
        for entry, output in data:
            entry["data"] = json_codec.encode_data(_elements(await output.contents.read(), output.spec.dtype))
        await call.answer_json(document, headers=headers)
        return
    # As text, a tensor takes several times its size, so the text is never held whole.
    marker = secrets.token_hex(16)
    for entry, _ in data:
        entry["data"] = [marker]
    between = json_codec.dumps(document).split(json_codec.dumps(marker))

    async def pieces() -> AsyncIterator[Piece]:
        for text, (_, output) in zip(between, data, strict=False):
            yield text
            comma = b""
            async for chunk in output.contents.chunks():
                for start in range(0, len(chunk), _JSON_BYTES_PER_TURN):
                    elements = _elements(chunk[start : start + _JSON_BYTES_PER_TURN], output.spec.dtype)
                    yield comma + json_codec.dumps(json_codec.encode_data(elements))[1:-1]
                    comma = b","
        yield between[-1]

    await call.stream(Form.JSON.value, None, pieces(), headers)


def _elements(data: memoryview, dtype: str) -> np.ndarray[Any, Any]:
    return np.frombuffer(data, dtypes.NUMPY[dtype])
