"""One request's stay in the engine: whose it is, what it holds, and where its time goes."""

from collections.abc import Callable
from time import perf_counter

from farop.protocol.errors import Error


class Disconnected(Error):
    """The caller has gone, so no one will read this. 499 is what nginx logs."""

    status, code = 499, "disconnected"

    def __init__(self) -> None:
        super().__init__("the caller closed the connection")


class Visit:
    """It must be closed, once its answer is sent."""

    __slots__ = (
        "_cleanups",
        "_lap",
        "device_ms",
        "gone",
        "held",
        "held_on_host",
        "kernels",
        "phases",
        "started",
        "tenant",
    )

    def __init__(self, tenant: int = 0, gone: Callable[[], bool] = bool) -> None:
        self.tenant = tenant
        """The number of the caller's token."""
        self.gone = gone
        self.started = self._lap = perf_counter()
        self.phases: dict[str, float] = {}
        """Seconds by phase."""
        self.kernels = 0
        self.device_ms = 0.0
        self.held = 0
        """Device bytes reserved."""
        self.held_on_host = 0
        self._cleanups: list[Callable[[], object]] | None = []

    def lap(self, phase: str) -> None:
        """Puts the time since the last lap down to a phase."""
        now = perf_counter()
        self.phases[phase] = self.phases.get(phase, 0.0) + now - self._lap
        self._lap = now

    @property
    def elapsed(self) -> float:
        """Seconds from the start to the last lap."""
        return self._lap - self.started

    def check_present(self) -> None:
        if self.gone():
            raise Disconnected

    def on_close(self, cleanup: Callable[[], object]) -> None:
        if self._cleanups is None:  # An update runs on after its request is cancelled.
            cleanup()
        else:
            self._cleanups.append(cleanup)

    def close(self) -> None:
        cleanups, self._cleanups = self._cleanups or [], None
        for cleanup in reversed(cleanups):
            cleanup()
