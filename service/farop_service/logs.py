"""The log: one JSON object on each line of standard error."""

import contextlib
import logging
import sys
from datetime import UTC, datetime
from typing import Any

import orjson

log = logging.getLogger("farop")

_LEVELS = {name.lower(): number for name, number in logging.getLevelNamesMapping().items()}


class _JsonLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        entry = {"time": datetime.now(UTC), "level": record.levelname.lower(), "message": _text(record.getMessage())}
        entry |= getattr(record, "fields", {})
        if record.exc_info:
            entry["exception"] = _text(logging.Formatter().formatException(record.exc_info))
        write([entry])


def _text(text: str) -> str:
    """JSON cannot hold the lone surrogates that stand for undecodable bytes."""
    return text.encode(errors="replace").decode()


def configure(level: str) -> None:
    logging.basicConfig(handlers=[_JsonLines()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(level.upper())


def is_enabled(level: str) -> bool:
    return log.isEnabledFor(_LEVELS[level])


def write(entries: list[dict[str, Any]]) -> None:
    """The lines of requests come straight here: a LogRecord for each would be a tenth of a small request's time."""
    if entries:
        with contextlib.suppress(OSError):  # A full disk or a closed pipe must not fail requests.
            sys.stderr.write(b"\n".join([*map(orjson.dumps, entries), b""]).decode())
            sys.stderr.flush()
