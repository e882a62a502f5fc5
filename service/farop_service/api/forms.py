"""The three forms that a body can have, and which of them a request uses and asks for."""

from enum import Enum
from functools import lru_cache

from farop.protocol import binary, npy

HEAD_LENGTH = binary.HEAD_LENGTH.lower().encode()


class Form(bytes, Enum):
    """Each is its media type."""

    JSON = b"application/json"
    BINARY = binary.CONTENT_TYPE.encode()
    NPY = npy.CONTENT_TYPE.encode()


_BY_TYPE = {form.value: form for form in Form}


def form_of(headers: dict[bytes, bytes]) -> Form:
    """Whatever is not said to be binary is JSON, as curl calls everything a web form."""
    if HEAD_LENGTH in headers:
        return Form.BINARY
    return _BY_TYPE.get(headers.get(b"content-type", b"").partition(b";")[0].strip().lower(), Form.JSON)


@lru_cache(maxsize=64)
def wanted(accept: bytes, default: Form) -> Form:
    """The form that an Accept header ranks highest; the default if it names none, or ranks that as high."""
    ranks = {}
    for entry in accept.lower().replace(b" ", b"").split(b","):
        media_type, _, quality = entry.partition(b";q=")
        rank = (quality or b"1").rstrip(b"0.")  # Qualities are 1 or 0.ddd, so they sort as text.
        if rank and (form := _BY_TYPE.get(media_type.partition(b";")[0])):
            ranks[form] = rank
    return max(ranks, key=lambda form: (ranks[form], form is default), default=default)
