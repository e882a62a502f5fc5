"""The log: one JSON object on each line of standard error."""

import logging
import sys
from datetime import UTC, datetime
from typing import Any

import orjson

log = logging.getLogger("farop")


class _JsonLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["exception"] = logging.Formatter().formatException(record.exc_info)
        self.write(record.levelno, record.getMessage(), fields)

    def write(self, level: int, message: str, fields: dict[str, Any]) -> None:
        entry = {"time": datetime.now(UTC), "level": logging.getLevelName(level).lower(), "message": message, **fields}
        try:
            sys.stderr.buffer.write(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))
            sys.stderr.buffer.flush()
        except (OSError, orjson.JSONEncodeError):
            pass  # A full disk or a closed pipe must not fail requests.


_handler = _JsonLines()


def configure(level: str) -> None:
    logging.basicConfig(handlers=[_handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(level.upper())


def event(level: int, message: str, fields: dict[str, Any]) -> None:
    """Where the log is ours, this skips the making of a LogRecord, which takes a tenth of a small request's time."""
    if _handler in logging.root.handlers:
        _handler.write(level, message, fields)
    else:
        log.log(level, "%s %s", message, fields, extra={"fields": fields})
