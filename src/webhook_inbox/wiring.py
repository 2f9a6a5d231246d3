"""Builds each Lambda function from its bundle and its environment.

Most imports are inside the builders, so that a function's cold start loads only the code that it runs.
"""

import gc
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from webhook_inbox.runtime.telemetry import error_name, powertools_writer

if TYPE_CHECKING:
    from webhook_inbox.aws.clients import Clients
    from webhook_inbox.runtime.services import Services

Function = Callable[[Any, Any], Any]


@contextmanager
def _without_gc() -> Iterator[None]:
    """Keep the garbage collector away from the objects of start-up. Searching them takes 5% of a cold start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _supports_sam_local(build: Callable[[Path], Function]) -> Callable[[Path], Function]:
    """Decorate a builder so that, under `sam local`, its function uses `inbox dev` or refuses to start."""

    @wraps(build)
    def start(bundle: Path) -> Function:
        if not os.environ.get("AWS_SAM_LOCAL"):
            return build(bundle)
        from webhook_inbox.runtime import sam_local

        return sam_local.start(build.__name__, partial(build, bundle))

    return start


@_supports_sam_local
@_without_gc()
def receiver(bundle: Path) -> Function:
    from webhook_inbox.aws.clients import AMAZON_ROOTS, RECEIVER, Clients, lean_session
    from webhook_inbox.receiver.handler import Receiver

    clients = Clients(lean_session(RECEIVER), RECEIVER, roots=str(bundle / AMAZON_ROOTS))
    services = _services("receiver", bundle, clients)
    # Make these clients now, because Lambda gives a function a whole CPU during start-up, and less afterwards.
    for service in ("secretsmanager", "dynamodb"):
        services.clients(service)
    return Receiver(services)


@_supports_sam_local
def processor(bundle: Path) -> Function:
    with _without_gc():  # The user's code is loaded after this, with the collector as Python set it.
        import faulthandler

        import msgspec

        from webhook_inbox.aws.clients import AMAZON_ROOTS, PROCESSOR_DATA, PROCESSOR_SERVICES, Clients, lean_session
        from webhook_inbox.processor.handler import Processor
        from webhook_inbox.processor.invoke import timeouts, user_code

        session = lean_session(PROCESSOR_SERVICES, str(bundle / PROCESSOR_DATA))
        services = _services("processor", bundle, Clients(session, roots=str(bundle / AMAZON_ROOTS)))
        services.clients("dynamodb")
    user_code.provide_secrets(services)
    user_code.declare(msgspec.json.decode((bundle / user_code.OWN_CODE).read_bytes()))
    _redact_stray_errors(services)
    process = _redact_errors(Processor(services, user_code.load_app(bundle), timeouts.end_process_in), services)

    def handler(event: Any, context: Any) -> Any:
        try:
            return process(event, context)
        finally:
            timeouts.exit_if_abandoned()
            faulthandler.cancel_dump_traceback_later()

    return handler


@_supports_sam_local
def watchdog(bundle: Path) -> Function:
    from webhook_inbox.aws.clients import WATCHDOG, Clients
    from webhook_inbox.watchdog.handler import Watchdog

    services = _services("watchdog", bundle, Clients(timeouts=WATCHDOG))
    return _redact_errors(Watchdog(services), services)


def notify(event: Any, context: Any) -> Any:
    """Handle one invocation of the notifier. It shares the watchdog's bundle, so a project needs no folder for it."""
    return _notifier(Path(__file__).parents[1])(event, context)


@cache
@_supports_sam_local
def _notifier(bundle: Path) -> Function:
    from webhook_inbox.aws.clients import NOTIFIER, Clients
    from webhook_inbox.notifier.handler import Notifier

    services = _services("notifier", bundle, Clients(timeouts=NOTIFIER))
    return _redact_errors(Notifier(services), services)


def _services(function: str, bundle: Path, aws: "Clients") -> "Services":
    from webhook_inbox.config import load_compiled
    from webhook_inbox.runtime.services import Services
    from webhook_inbox.runtime.stack import Stack

    stack = Stack.from_variables(os.environ)
    config = load_compiled((bundle / "inbox.json").read_bytes(), stack.environment)
    return Services(config, stack, aws, powertools_writer(function))


def _redact_errors(function: Function, services: "Services") -> Function:
    """Wrap a function so that an escaping exception keeps only its type. Its message may quote a payload."""

    def handler(event: Any, context: Any) -> Any:
        try:
            return function(event, context)
        except Exception as error:
            services.telemetry.log("invocation failed", error=error)
            raise RuntimeError(error_name(error)) from None

    return handler


def _redact_stray_errors(services: "Services") -> None:
    """Log errors in threads, callbacks and finalizers without their messages, which may quote a payload."""

    def log(error: BaseException | None) -> None:
        if not isinstance(error, SystemExit):
            services.telemetry.log("error in the background", error=error)

    def has_no_error(record: logging.LogRecord) -> bool:
        if record.exc_info:
            log(record.exc_info[1])
        return not record.exc_info

    threading.excepthook = lambda report: log(report.exc_value)
    sys.unraisablehook = lambda report: log(report.exc_value)
    for name in ("asyncio", "concurrent.futures"):
        logging.getLogger(name).addFilter(has_no_error)
