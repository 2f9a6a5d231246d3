"""Reports failed attempts to Sentry. This module is imported only after `App.report_to_sentry` has been called.

The SDK would add local variables, breadcrumbs and whatever is on its scopes, any of which may hold a payload. So each
report is built here, and given straight to the SDK's client with no scope.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from logging import LogRecord
from threading import Thread
from traceback import walk_tb
from types import FrameType
from typing import Any

import sentry_sdk

from webhook_inbox.api.app import SentryOptions
from webhook_inbox.api.retry import HandlerTimeout
from webhook_inbox.processor.attempt import FailedAttempt
from webhook_inbox.processor.invoke import calling, user_code
from webhook_inbox.runtime.telemetry import Telemetry, error_name

# An invocation waits this many seconds for Sentry. Until it ends, its shard of the stream gives no new batch.
LONGEST_FLUSH = 2
# A report describes at most this many exceptions of a chain or a group, so that Sentry does not refuse it for its size.
_MOST_EXCEPTIONS = 20
_NO_EXCEPTION = (None, None, None)

Report = dict[str, Any]


class SentryReporter:
    def __init__(self, options: SentryOptions, telemetry: Telemetry) -> None:
        self._with_messages, self._telemetry = options.messages, telemetry
        self._failed: list[FailedAttempt] = []
        self._has_other_events = False
        sentry_sdk.get_global_scope().add_event_processor(self._without_payload)

    def add(self, failed: FailedAttempt) -> None:
        """Keep a failure until `flush`. This runs none of Sentry's code, so it cannot delay or change an outcome."""
        self._failed.append(failed)

    def flush(self) -> None:
        """Send what there is. The work has its own thread, since a `before_send` or a transport may hang."""
        if not (self._failed or self._has_other_events):
            return
        failed, self._failed, self._has_other_events = self._failed, [], False
        with self._logging_errors():
            sending = Thread(target=self._send, args=[failed], daemon=True)
            sending.start()
            sending.join(LONGEST_FLUSH)

    def _send(self, failed: list[FailedAttempt]) -> None:
        for each in failed:
            with self._logging_errors():
                _capture(self._report_of_attempt(each), each.error)
        with self._logging_errors():
            sentry_sdk.get_client().flush(timeout=LONGEST_FLUSH)

    def _without_payload(self, event: Any, hint: dict[str, Any]) -> Any:
        """Send a report of our own in place of one that the SDK has made, such as for a thread's exception."""
        # A task's exception either is dealt with by the handler, or decides its attempt and is reported with that.
        exceptions = event.get("exception", {}).get("values", ())
        if any(each.get("mechanism", {}).get("type") == "asyncio" for each in exceptions):
            return None
        self._has_other_events = True
        if "type" in event:  # A trace or a check-in is no report, and the user has asked for it.
            return event | {"breadcrumbs": {"values": []}}
        with self._logging_errors():
            if error := hint.get("exc_info", _NO_EXCEPTION)[1]:
                _capture(self._report_of(error), error)
            else:
                sentry_sdk.get_client().capture_event(self._report_of_message(event, hint.get("log_record")))
        return None

    def _report_of_message(self, event: Report, record: LogRecord | None) -> Any:
        """The text of `capture_message` was written for Sentry. That of a log line was not, and may quote a payload."""
        message = event.get("message", "")
        if record:
            place = f"Logged in {record.funcName}, at {record.filename}:{record.lineno}"
            message = record.getMessage() if self._with_messages else place
        # The SDK adds the stack and its local variables to an event that has no `threads`.
        report = {"message": message, "threads": {"values": []}}
        return report | {name: event[name] for name in ("level", "logger") if name in event}

    def _report_of_attempt(self, failed: FailedAttempt) -> Report:
        report = self._report_of(failed.error)
        if isinstance(failed.error, HandlerTimeout):  # The inbox wrote this text, so it quotes no payload.
            timeout = {"type": HandlerTimeout.__name__, "module": HandlerTimeout.__module__, "value": failed.text}
            report["exception"]["values"][-1] |= timeout
        return report | {
            "tags": {name: str(value) for name, value in failed.names.items()},
            "transaction": failed.function,
            # Two functions' timeouts may have the same frames, and must still be separate issues.
            "fingerprint": ["{{ default }}", failed.function],
        }

    def _report_of(self, error: BaseException) -> Report:
        values = [self._described(each) | {"mechanism": mechanism} for each, mechanism in _related(error)]
        return {"level": "error", "exception": {"values": values[::-1]}}  # Sentry takes the last as the main one.

    def _described(self, error: BaseException) -> Report:
        described: Report = {"type": error_name(error), "module": type(error).__module__}
        if frames := [_frame(*each) for each in walk_tb(error.__traceback__)]:
            described["stacktrace"] = {"frames": frames}
        if self._with_messages:
            described["value"] = calling.message_of(error)
        return described

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._telemetry.log("not reported to Sentry", None, error)


def _capture(report: Any, error: BaseException) -> None:
    """The hint is never sent. It lets the user's `ignore_errors` and `before_send` see the exception."""
    sentry_sdk.get_client().capture_event(report, {"exc_info": (type(error), error, error.__traceback__)})


def _frame(frame: FrameType, line: int) -> Report:
    return {
        "filename": frame.f_code.co_filename,
        "module": frame.f_globals.get("__name__"),
        "function": frame.f_code.co_name,
        "lineno": line,
        "in_app": user_code.is_users(frame),
    }


def _related(error: BaseException) -> Iterator[tuple[BaseException, Report]]:
    """Yield an exception, its causes and the members of its groups, each with the `mechanism` that links it."""
    waiting = deque[tuple[BaseException, Report]]([(error, {"type": "generic"})])
    seen: set[int] = set()
    while waiting and len(seen) < _MOST_EXCEPTIONS:
        each, link = waiting.popleft()
        if id(each) in seen:
            continue
        number = len(seen)
        seen.add(id(each))
        yield each, link | {"exception_id": number, "is_exception_group": isinstance(each, BaseExceptionGroup)}
        for source, inner in _inner_errors(each):
            waiting.append((inner, {"type": "chained", "source": source, "parent_id": number}))


def _inner_errors(error: BaseException) -> Iterator[tuple[str, BaseException]]:
    if isinstance(error, BaseExceptionGroup):
        for index, member in enumerate(error.exceptions):
            yield f"exceptions[{index}]", member
    if error.__cause__ is not None:
        yield "__cause__", error.__cause__
    elif error.__context__ is not None and not error.__suppress_context__:
        yield "__context__", error.__context__
