"""examples/tracing.py, with the real SDK. The handlers are in reporting/with_opentelemetry.py."""

import os
import socket
import time

import pytest
from werkzeug import Request, Response

from tests.libraries.conftest import LIBRARIES
from tests.libraries.lambda_function import LambdaFunction
from webhook_inbox.tools.http_server import serve

pytestmark = pytest.mark.libraries

SECRET = os.urandom(8).hex()


def function_in(folder, port):
    return LambdaFunction(folder, "with_opentelemetry.py", OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}")


@pytest.fixture(scope="module")
def exported():
    """The body of each request that the collector has had."""
    return []


@pytest.fixture(scope="module")
def function(tmp_path_factory, exported):
    def collect(request):
        exported.append(request.get_data())
        return Response()

    collector = serve(Request.application(collect))
    function = function_in(tmp_path_factory.mktemp("bundle"), collector.port)
    yield function
    function.stop()
    collector.shutdown()


@pytest.fixture
def spans(exported, monkeypatch):
    """A function that decodes the spans which have arrived during the test."""
    monkeypatch.syspath_prepend(LIBRARIES)
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    def decode():
        resources = [each for body in exported for each in ExportTraceServiceRequest.FromString(body).resource_spans]
        return [span for resource in resources for scope in resource.scope_spans for span in scope.spans]

    exported.clear()
    return decode


def attributes_of(span):
    return {each.key: each.value.string_value for each in span.attributes}


def test_an_attempt_is_a_consumer_span_that_has_arrived_when_the_invocation_ends(function, spans):
    [event] = function.run("fine", secret=SECRET)
    inner, attempt = spans()
    assert (attempt.name, attempt.kind) == ("process quick", attempt.SPAN_KIND_CONSUMER)
    assert inner.parent_span_id == attempt.span_id
    assert attributes_of(attempt) == {
        "messaging.operation.type": "process",
        "messaging.destination.name": "quick",
        "messaging.message.id": event.id,
        "messaging.consumer.group.name": "default",
    }


@pytest.mark.parametrize(
    ("case", "outcome", "error_type"),
    [("failing", "error", "ValueError"), ("slow", "timeout", "HandlerTimeout"), ("deferred", "deferred", None)],
)
def test_a_span_has_the_type_of_a_failure_and_not_its_message(function, spans, exported, case, outcome, error_type):
    [event] = function.run(case, secret=SECRET)
    [span] = spans()
    assert (event.history[0].outcome, attributes_of(span).get("error.type")) == (outcome, error_type)
    assert (span.status.code == span.status.STATUS_CODE_ERROR) == bool(error_type)
    assert SECRET.encode() not in b"".join(exported)


def test_a_collector_that_hangs_costs_an_attempt_two_seconds(tmp_path, request):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        request.addfinalizer((function := function_in(tmp_path, silent.getsockname()[1])).stop)
        started_at = time.monotonic()
        [event] = function.run("fine", secret=SECRET)
        assert 1.9 <= time.monotonic() - started_at < 3.9
    assert event.status == "done"
