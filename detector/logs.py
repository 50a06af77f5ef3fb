"""Log lines on standard error: plain for a terminal, JSON for anything else."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime

_OWN_PACKAGES = ("configs", "detector", "safekv", "scheduler", "serving_hooks", "tiers")
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def configure_logging(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=not sys.stderr.isatty()))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in _OWN_PACKAGES:
        logging.getLogger(package).setLevel(level)


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        added = (key for key in vars(record) if key not in _STANDARD_FIELDS and key[0] != "_")
        fields = {key: getattr(record, key) for key in added}
        if record.exc_info and record.exc_info[0]:
            # Its type and place, without its text, which may quote a prompt or a key.
            frames = traceback.extract_tb(record.exc_info[2])
            fields["error"] = record.exc_info[0].__name__
            fields["at"] = [f"{frame.filename}:{frame.lineno}" for frame in frames[-3:]]
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        if self._as_json:
            head = {"time": time, "level": level, "logger": record.name, "message": message}
            return json.dumps(head | fields, default=str)
        details = (f"{key}={json.dumps(value, default=str)}" for key, value in fields.items())
        return " ".join([time[11:19], f"{level:<7}", message, *details])
