"""Writes log lines and metrics. They hold identifiers and reasons, never a payload or an exception's message."""

import logging
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from webhook_inbox.units import Clock

NAMESPACE = "WebhookInbox"
Line = dict[str, Any]

# Every dimension is billed as a metric of its own, so only these two metrics are also kept by source.
_DIMENSIONS = {"Accepted": [["Stack"], ["Stack", "Source"]], "SilenceSeconds": [["Stack", "Source"]]}


class Telemetry:
    def __init__(self, stack: str, clock: Clock, write: Callable[[Line], None]) -> None:
        self._stack = stack
        self._clock = clock
        self._write = write
        self.on_error: Callable[[Line, BaseException], None] = lambda line, error: None
        """This callback is given each logged error with its message intact. Only the test fixture sets it."""

    def log(
        self,
        message: str,
        metrics: Mapping[str, float] | None = None,
        error: BaseException | None = None,
        **fields: object,
    ) -> None:
        """Write one line. Any metrics go in the same line, in CloudWatch's embedded format, so they cost no call."""
        line: Line = {"message": message, **fields}
        if error:
            line |= describe(error)
            self.on_error(line, error)
        if metrics:
            line |= {**metrics, "Stack": self._stack, "_aws": self._directive(metrics)}
            if not _DIMENSIONS.keys().isdisjoint(metrics):
                line["Source"] = fields["source"]
        self._write(line)

    def _directive(self, metrics: Mapping[str, float]) -> Line:
        return {
            "Timestamp": int(self._clock() * 1000),
            "CloudWatchMetrics": [
                {
                    "Namespace": NAMESPACE,
                    "Dimensions": _DIMENSIONS.get(name, [["Stack"]]),
                    "Metrics": [{"Name": name}],
                }
                for name in metrics
            ],
        }


def describe(error: BaseException) -> Line:
    """Return an exception's type and frames. Its message and source lines are left out, as they may quote a payload."""
    frames = traceback.walk_tb(error.__traceback__)
    return {
        "error": error_name(error),
        "frames": [f"{frame.f_code.co_filename}:{number} in {frame.f_code.co_name}" for frame, number in frames],
    }


def error_name(error: BaseException) -> str:
    """Return an exception's type, with AWS's error code if it has one, as in "ClientError(Throttling)"."""
    response = getattr(error, "response", None)
    if isinstance(response, dict) and (code := response.get("Error", {}).get("Code")):
        return f"{type(error).__name__}({code})"
    return type(error).__name__


def powertools_writer(function: str) -> Callable[[Line], None]:
    """Return a function that prints a line as JSON through Powertools' logger."""
    from aws_lambda_powertools import Logger

    # The level is fixed, because a higher one would drop the metrics that the alarms watch.
    # Logs are billed by the byte, so lines leave out the function's name and the time, which CloudWatch already has.
    logger = Logger(service=function, level="INFO", location=None, timestamp=None, xray_trace_id=None)
    logger.remove_keys(["service"])
    # With JSON logs, Lambda lowers the root logger to INFO. At that level, libraries log URLs that may hold a secret.
    logging.getLogger().setLevel(logging.WARNING)

    def write(line: Line) -> None:
        extra = dict(line)
        log = logger.warning if "error" in line else logger.info
        log(extra.pop("message"), extra=extra)

    return write
