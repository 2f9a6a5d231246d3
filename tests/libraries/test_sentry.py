"""`app.report_to_sentry`, with the real SDK. The handlers are in reporting/with_sentry.py."""

import gzip
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from werkzeug import Request, Response

from tests.libraries.conftest import LIBRARIES
from tests.libraries.lambda_function import LambdaFunction
from tests.support import deliver
from webhook_inbox.tools.http_server import serve

pytestmark = pytest.mark.libraries

# It is short, since pydantic and Sentry both cut long values.
SECRET = "s" + os.urandom(5).hex()
# Every gzip file starts so in base64, which is how a payload appears in the stream's records.
COMPRESSED_BODY = "H4sI"


class Sentry:
    def __init__(self):
        self.envelopes = []
        self.server = serve(Request.application(self._answer))

    def _answer(self, request):
        if request.path == "/api/1/envelope/":
            time.sleep(0.05)  # A report that is not waited for arrives too late for the test.
            self.envelopes.append(gzip.decompress(request.get_data()).decode())
        return Response()

    @property
    def text(self):
        return "".join(self.envelopes)

    @property
    def reports(self):
        items = (json.loads(line) for envelope in self.envelopes for line in envelope.splitlines())
        return [item for item in items if "exception" in item]


def types_in(report):
    return [each["type"] for each in report["exception"]["values"]]


@pytest.fixture(scope="module")
def server():
    sentry = Sentry()
    yield sentry
    sentry.server.shutdown()


@pytest.fixture
def sentry(server):
    server.envelopes.clear()
    return server


def function_in(folder, port, setup, threads):
    return LambdaFunction(
        folder,
        "with_sentry.py",
        SETUP=setup,
        THREADS=str(threads),
        COLLECTOR=f"http://127.0.0.1:{port}",
        SENTRY_DSN=f"http://key@127.0.0.1:{port}/1",
        SENTRY_RELEASE="test",
    )


@pytest.fixture
def start(tmp_path, sentry):
    with ExitStack() as stack:

        def start(setup, threads=1, port=sentry.server.port):
            stack.callback((function := function_in(tmp_path, port, setup, threads)).stop)
            return function

        yield start


@pytest.fixture(scope="module", params=[("as documented", 1), ("as documented", 4), ("integrations", 1)], ids=str)
def function(request, tmp_path_factory, server):
    function = function_in(tmp_path_factory.mktemp("bundle"), server.server.port, *request.param)
    yield function
    function.stop()


@pytest.mark.parametrize(
    ("case", "outcome", "types"),
    [
        ("plain", "error", ["ValueError"]),
        ("chained", "permanent", ["KeyError", "PermanentError"]),
        ("invalid", "permanent", ["PermanentError"]),
        ("validating", "error", ["ValidationError"]),
        ("in_tasks", "error", ["TypeError", "ValueError", "ExceptionGroup"]),
        ("slow", "timeout", ["HandlerTimeout"]),
        ("slow_async", "timeout", ["HandlerTimeout"]),
    ],
)
def test_a_failed_attempt_is_reported_once_without_its_payload(function, sentry, case, outcome, types):
    [event] = function.run(case, secret=SECRET)
    [report] = sentry.reports
    assert (event.history[0].outcome, types_in(report)[-len(types) :]) == (outcome, types)
    assert report["tags"] == {"source": "quick", "id": event.id, "type": case, "handler": "default", "attempt": "1"}
    assert (report["transaction"], report["release"]) == (case, "test")
    assert SECRET not in sentry.text
    assert COMPRESSED_BODY not in sentry.text


def test_a_report_shows_the_users_own_frame(function, sentry):
    function.run("validating", secret=SECRET)
    [error] = sentry.reports[0]["exception"]["values"]
    own = [frame for frame in error["stacktrace"]["frames"] if frame["in_app"]]
    assert (own[-1]["module"], own[-1]["function"]) == ("handlers", "validating")


def test_a_timeout_says_how_long_the_handler_had(function, sentry):
    function.run("slow", secret=SECRET)
    assert sentry.reports[0]["exception"]["values"][-1]["value"].startswith("slow ran past its timeout of 0.3s.")


def test_success_and_retry_later_send_nothing(function, sentry):
    events = function.run("fine", "deferred", "deferred_in_a_task", secret=SECRET)
    assert [event.history[0].outcome for event in events] == ["done", "deferred", "deferred"]
    assert sentry.reports == []


def test_an_attempt_that_is_given_back_to_wait_for_a_step_sends_nothing(start, sentry):
    events = start("as documented", threads=4).run("busy_step", "busy_step", secret=SECRET)
    assert sorted(event.attempts for event in events) == [0, 1]
    assert sentry.envelopes == []


@pytest.mark.parametrize("case", ["own_thread", "logged"])
def test_an_exception_that_the_sdk_captures_itself_loses_its_payload_too(start, sentry, case):
    [event] = start("integrations").run(case, secret=SECRET)
    assert (event.status, list(map(types_in, sentry.reports))) == ("done", [["ValueError"]])
    assert SECRET not in sentry.text


def test_a_logged_error_is_sent_as_its_place(start, sentry):
    start("integrations").run("with_a_log_line", secret=SECRET)
    assert "Logged in with_a_log_line, at handlers.py:" in sentry.text
    assert SECRET not in sentry.text


def test_a_logged_error_has_its_text_and_no_more_if_messages_are_asked_for(start, sentry):
    start("messages").run("with_a_log_line", secret=SECRET)
    assert f"{SECRET} is not {SECRET}" in sentry.text
    assert sentry.text.count(SECRET) == 2


def test_a_handlers_own_message_is_flushed_without_variables_breadcrumbs_or_scopes(start, sentry):
    start("as documented").run("with_a_message", secret=SECRET)
    assert "Low on stock" in sentry.text
    assert SECRET not in sentry.text


def break_an_invocation(function):
    deliver(function.inbox, "e1", "quick", type="fine", secret=SECRET)
    batch = function.inbox.engine.next_batch()
    assert function.invoke({"Records": [*batch["Records"], {"eventSource": "unknown"}]}) == "error"


def test_a_failed_invocation_does_not_send_its_lambda_event(start, sentry):
    break_an_invocation(start("integrations"))
    assert list(map(types_in, sentry.reports)) == [["RuntimeError"]]
    assert COMPRESSED_BODY not in sentry.text


def test_the_sdk_alone_would_send_the_payload(start, sentry):
    """This shows that the other tests look for the payload in the right forms."""
    break_an_invocation(function := start("the SDK alone"))
    assert COMPRESSED_BODY in sentry.text
    function.run("own_thread", secret=SECRET)
    assert SECRET in sentry.text


def test_messages_are_sent_if_asked_for_and_nothing_else_is(start, sentry):
    start("messages").run("chained", secret=SECRET)
    [report] = sentry.reports
    messages = [each["value"] for each in report["exception"]["values"]]
    assert messages == [f"'{SECRET}' A note on {SECRET}.", "No such customer."]
    assert sentry.text.count(SECRET) == 2


def test_an_abandoned_attempt_is_reported_before_its_process_ends(start, sentry):
    [event] = start("as documented", threads=4).run("unstoppable", secret=SECRET, ending="exit")
    assert (event.history[0].outcome, list(map(types_in, sentry.reports))) == ("timeout", [["HandlerTimeout"]])


@pytest.mark.parametrize("setup", ["as documented", "broken"])
def test_a_sentry_that_hangs_costs_an_invocation_two_seconds_and_only_if_it_has_a_failure(start, setup):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        function = start(setup, port=silent.getsockname()[1])
        started_at = time.monotonic()
        events = function.run("chained", "fine", "validating", "chained", secret=SECRET)
        failed_at = time.monotonic()
        events += function.run("fine", secret=SECRET)
        assert time.monotonic() - failed_at < 1.5
        assert 2 <= failed_at - started_at < 3.9
    assert [event.status for event in events] == ["failed", "done", "retrying", "failed", "done"]
    assert function.log.count("not reported to Sentry") == (3 if setup == "broken" else 0)


def test_reporting_before_the_sdk_is_set_up_is_refused():
    code = "from webhook_inbox import App; App().report_to_sentry()"
    environment = os.environ | {"PYTHONPATH": str(LIBRARIES)}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert "ConfigError: Call sentry_sdk.init() before" in result.stderr
