"""Binary bodies: a JSON head, whose length is in a header, and then the tensors' raw bytes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from farop.protocol import json_codec, tensors
from farop.protocol.errors import Invalid, Malformed
from farop.protocol.models import WireTensor
from farop.protocol.tensors import Shape

CONTENT_TYPE = "application/octet-stream"
HEAD_LENGTH = "Inference-Header-Content-Length"
ALIGNMENT = 128
"""Tensors are written at multiples of this, so that a CPU device can use them in place. Any offset is read."""


class Region(NamedTuple):
    """Where a tensor lies in the bytes after the head."""

    dtype: str
    shape: Shape
    offset: int
    nbytes: int


def encode_head(document: Any) -> bytes:
    head = json_codec.dumps(document)
    return head + b" " * (-len(head) % ALIGNMENT)


def place(sizes: Sequence[int], alignment: int = ALIGNMENT) -> list[int]:
    """The offset for each of these byte counts. V2's binary extension has no gaps: its alignment is 1."""
    offsets, end = [], 0
    for size in sizes:
        offsets.append(end + -end % alignment)
        end = offsets[-1] + size
    return offsets


def frame(head: bytes, buffers: Sequence[memoryview], offsets: Sequence[int]) -> list[bytes | memoryview]:
    """The pieces of a body, in order, without a copy of any tensor. Their lengths add up to Content-Length."""
    pieces: list[bytes | memoryview] = [head]
    end = 0
    for buffer, offset in zip(buffers, offsets, strict=True):
        if offset > end:
            pieces.append(bytes(offset - end))
        if len(buffer):
            pieces.append(buffer)
        end = offset + len(buffer)
    return pieces


def head_length(header: str | bytes | None, body_length: int | None = None) -> int:
    if header is None:
        raise Malformed(f"a binary body needs the header {HEAD_LENGTH}", "bad_framing")
    if not (header.isascii() and header.isdigit() and len(header) < 20):
        raise Malformed(f"{HEAD_LENGTH} must be a number of bytes", "bad_framing")
    if body_length is not None and int(header) > body_length:
        raise Malformed(f"{HEAD_LENGTH} is {int(header)}, but the body has {body_length} bytes", "bad_framing")
    return int(header)


def locate(named: Mapping[str, WireTensor], payload_length: int) -> dict[str, Region]:
    """The region of each tensor that has no `data`, `id` or `region`. The last must end where the payload does."""
    framed = {
        name: tensor
        for name, tensor in named.items()
        if tensor.data is None and tensor.id is None and tensor.region is None
    }
    regions = {}
    for name, tensor in framed.items():
        if tensor.offset is None and len(framed) > 1:
            raise Malformed(f"{name} needs an offset, as the body holds {len(framed)} tensors", "bad_framing")
        dtype, shape = tensors.checked_dtype(name, tensor.dtype), tensors.checked_shape(name, tensor.shape)
        regions[name] = Region(dtype, shape, tensor.offset or 0, tensors.nbytes(dtype, shape))
    if not regions:
        if payload_length:
            raise Malformed(f"the body has {payload_length} bytes after its JSON that no tensor uses", "bad_framing")
        return regions
    name, last = max(regions.items(), key=lambda item: item[1].offset + item[1].nbytes)
    if last.offset + last.nbytes != payload_length:
        raise Invalid(
            f"{name} is {last.dtype} {list(last.shape)}, which takes {last.nbytes} bytes, "
            f"but the body has {max(payload_length - last.offset, 0)} from offset {last.offset}",
            "size_mismatch",
        )
    return regions
