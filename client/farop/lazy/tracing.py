"""Whether a fused function is being traced, in this thread or task."""

from contextvars import ContextVar
from dataclasses import dataclass

from farop.errors import TraceError


@dataclass(eq=False)
class Trace:
    """One call of a fused function."""

    running: bool = False
    """Its request is under way. It is a single step to its caller, so it may see any update that comes before."""


active: ContextVar[Trace | None] = ContextVar("farop_trace", default=None)


def forbid(action: str) -> None:
    if active.get():
        raise TraceError(f"a fused function cannot {action}: it is one request, sent after it returns")
