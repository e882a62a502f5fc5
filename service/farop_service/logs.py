"""The log: one JSON object on each line of standard error."""

import asyncio
import contextlib
import logging
import sys
from collections import deque
from datetime import UTC, datetime
from typing import Any

import orjson

log = logging.getLogger("farop")

_FLUSH_SECONDS = 0.05


class _JsonLines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: deque[bytes] = deque()

    def emit(self, record: logging.LogRecord) -> None:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["exception"] = logging.Formatter().formatException(record.exc_info)
        self.add(record.levelname.lower(), record.getMessage().encode(errors="replace").decode(), fields)
        self.flush()

    def add(self, level: str, message: str, fields: dict[str, Any]) -> None:
        entry = {"time": datetime.now(UTC), "level": level, "message": message, **fields}
        self.lines.append(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))

    def flush(self) -> None:
        # A full disk or a closed pipe must not fail requests.
        with self.lock, contextlib.suppress(OSError):  # type: ignore[union-attr]
            sys.stderr.buffer.write(b"".join([self.lines.popleft() for _ in range(len(self.lines))]))
            sys.stderr.buffer.flush()


_handler = _JsonLines()


def configure(level: str) -> None:
    logging.basicConfig(handlers=[_handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(level.upper())


def event(level: int, message: str, fields: dict[str, Any]) -> None:
    """For the event loop's frequent lines. A LogRecord and a write for each would be a sixth of a small request."""
    if _handler not in logging.root.handlers:
        log.log(level, "%s %s", message, fields, extra={"fields": fields})
        return
    if not _handler.lines:
        asyncio.get_running_loop().call_later(_FLUSH_SECONDS, _handler.flush)
    _handler.add(logging.getLevelName(level).lower(), message, fields)
