"""The daemon's log: readable on a terminal, JSON otherwise. It never holds a secret or a message body."""

import logging
import sys
from typing import Any

import structlog
from aiohttp.http_exceptions import HttpProcessingError
from pydantic_core import to_json

from notifyd.model import Delivery

log = structlog.get_logger()


def configure(level: str) -> None:
    processors: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso")]
    factory: Any
    if sys.stderr.isatty():
        # Values are shown as reprs, so that no vendor's words can move the cursor; tracebacks show no variables.
        plain = structlog.dev.plain_traceback
        processors.append(
            structlog.dev.ConsoleRenderer(repr_native_str=True, exception_formatter=plain, pad_event_to=12)
        )
        factory = structlog.WriteLoggerFactory(sys.stderr)
    else:
        processors += [structlog.processors.format_exc_info, _as_json]
        factory = structlog.BytesLoggerFactory(sys.stderr.buffer)
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=factory,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_FromLibraries()], force=True)


def _as_json(logger: object, method: str, event: Any) -> bytes:
    return to_json(event, serialize_unknown=True)


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        if isinstance(error, HttpProcessingError | ConnectionError):
            # Its text quotes the bytes that came, which may hold a key.
            log.debug("a request was not valid HTTP, or was cut off", error=type(error).__name__)
        else:
            log.warning(record.getMessage(), library=record.name, exc_info=record.exc_info)


def log_delivery(delivery: Delivery) -> None:
    """One line for each outcome and each retry."""
    is_retry = delivery.status == "queued" and delivery.failures
    if delivery.status == "queued" and not is_retry:
        return
    write = log.warning if delivery.status == "dlq" else log.info
    trouble = {"error": delivery.last_error} if is_retry or delivery.status in ("dlq", "failed") else {}
    write(
        delivery.status,
        delivery=delivery.id,
        lane=delivery.lane,
        reason=delivery.reason,
        provider=delivery.provider,
        attempts=delivery.attempts,
        **trouble,
    )
