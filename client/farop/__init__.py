"""Tensor operators on a GPU somewhere else. Start at Client, or at local() for a server of your own."""

from farop.arrays import Spec
from farop.client import AsyncClient, Client
from farop.errors import ConnectionFailed, Timeout, TraceError, UnknownOperator
from farop.lazy.tensor import Tensor
from farop.local_server import local
from farop.protocol.errors import (
    Error,
    Forbidden,
    Gone,
    Invalid,
    Malformed,
    NotFound,
    OutOfMemory,
    Stale,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from farop.protocol.models import Verdict

__all__ = [
    "AsyncClient",
    "Client",
    "ConnectionFailed",
    "Error",
    "Forbidden",
    "Gone",
    "Invalid",
    "Malformed",
    "NotFound",
    "OutOfMemory",
    "Spec",
    "Stale",
    "Tensor",
    "Timeout",
    "TooLarge",
    "TraceError",
    "Unauthorized",
    "Unavailable",
    "UnknownOperator",
    "Verdict",
    "local",
]
