"""Whether a fused function is being traced, in this thread or task."""

from contextvars import ContextVar

from farop.errors import TraceError

active: ContextVar[bool] = ContextVar("farop_tracing", default=False)


def forbid(action: str) -> None:
    if active.get():
        raise TraceError(f"a fused function cannot {action}: it is one request, sent after it returns")
