"""Logs as one JSON object a line, for a collector to read."""

from __future__ import annotations

import json
import logging
from datetime import UTC, datetime

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        if record.exc_info and record.exc_info[0]:  # its type alone: the message might quote a request
            entry["error"] = record.exc_info[0].__name__
        return json.dumps(entry, default=str)


def configure(as_json: bool) -> None:
    log = logging.getLogger("latentd")
    if not log.handlers:  # a worker, which the command line has not set up
        log.addHandler(logging.StreamHandler())
    for handler in log.handlers if as_json else ():
        handler.setFormatter(JsonFormatter())
