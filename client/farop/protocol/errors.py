"""One exception for each error status. The server raises them, and the client raises the same ones again."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar


class Error(Exception):
    """The base of everything that farop raises about a request."""

    status: ClassVar[int] = 500
    code: str = "internal"

    def __init__(
        self,
        message: str,
        code: str | None = None,
        details: Iterable[Mapping[str, Any]] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.details = list(details)
        self.retry_after = retry_after

    def body(self) -> dict[str, Any]:
        return {"error": self.message, "code": self.code, "details": self.details}


class Malformed(Error):
    """The body cannot be read."""

    status, code = 400, "malformed"


class Unauthorized(Error):
    """The token is missing or wrong."""

    status, code = 401, "unauthorized"


class Forbidden(Error):
    """The server takes no requests for this host or from this origin."""

    status, code = 403, "forbidden"


class NotFound(Error):
    """There is no such operator or tensor."""

    status, code = 404, "not_found"


class Stale(Error):
    """A tensor was updated in place after the version that the request names."""

    status, code = 409, "stale_tensor"


class Gone(Error):
    """The tensor existed once; the message says what became of it."""

    status, code = 410, "gone"


class TooLarge(Error):
    """The request is over one of the server's limits."""

    status, code = 413, "too_large"


class Invalid(Error):
    """The request is well-formed, but breaks a rule."""

    status, code = 422, "invalid"


class Unavailable(Error):
    """The server is busy or recovering, and did nothing."""

    status, code = 503, "unavailable"


class OutOfMemory(Error):
    """The device has no room for the request."""

    status, code = 507, "out_of_memory"


BY_STATUS: dict[int, type[Error]] = {kind.status: kind for kind in Error.__subclasses__()}
