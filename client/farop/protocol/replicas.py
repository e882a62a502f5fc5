"""How a cluster names its replicas: in a header, and at the start of each tensor's id."""

import re

HEADER = "farop-replica"
"""In an answer, the replica that made it. In a request that names no tensor, the replica that is to run it."""

PREFIX = "replica-"
NAME = re.compile(PREFIX + "[a-z0-9]{1,32}")

_ID = re.compile(rf"(({NAME.pattern})\.[0-9a-f]{{8}}-[0-9a-f]{{32}})".encode())


def owners_in(*texts: bytes | bytearray | memoryview) -> dict[str, str]:
    """The replicas whose tensors these paths or JSON texts name, each with one of those ids."""
    return {owner.decode(): id.decode() for text in texts for id, owner in _ID.findall(text)}
