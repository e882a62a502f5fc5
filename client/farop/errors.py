"""Errors that arise in the client. Those that a server answers are in farop.protocol.errors."""

from farop.protocol.errors import Error, Invalid, NotFound


class ConnectionFailed(Error, ConnectionError):
    """The server could not be reached, or the connection broke, and retries did not help."""

    code = "connection_failed"


class Timeout(Error, TimeoutError):
    """The server sent or took nothing for as long as the client's `timeout`."""

    code = "timeout"


class TraceError(Invalid, TypeError):
    """Python asked for a value that exists only once the graph has run, or a fused function has a side effect."""

    code = "traced_value"


class UnknownOperator(NotFound, AttributeError):
    """The server's catalogue has no operator of this name."""

    code = "unknown_operator"
