"""Logs as one JSON object per line, or as text for a person at a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

from app.settings import Settings


class _JsonFormatter(logging.Formatter):
    """A record's `details` become keys of its own."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "details", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logs(settings: Settings) -> None:
    is_text = settings.log_format == "text" or (settings.log_format is None and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(
        logging.Formatter("%(asctime)s %(levelname)s %(message)s") if is_text else _JsonFormatter()
    )
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for name in ("app", "workers", "uvicorn"):
        logging.getLogger(name).setLevel(settings.log_level.upper())
