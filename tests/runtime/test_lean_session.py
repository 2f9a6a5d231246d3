import pytest
from botocore.session import Session

from webhook_inbox.aws.clients import RECEIVER, lean_session

CALLS = [
    ("dynamodb", "put_item", {"TableName": "events", "Item": {"pk": {"S": "a"}, "body": {"B": b"\0"}}}),
    ("s3", "put_object", {"Bucket": "bucket", "Key": "spool/a b", "Body": b"\0"}),
    ("secretsmanager", "get_secret_value", {"SecretId": "keys"}),
]


class Caught(Exception):
    pass


def request_of(session, service, operation, parameters):
    def catch(request, **_):
        raise Caught(request)

    client = session.create_client(service)
    client.meta.events.register("before-send", catch)
    with pytest.raises(Caught) as caught:
        getattr(client, operation)(**parameters)
    [request] = caught.value.args
    varying = {"Authorization", "X-Amz-Date", "amz-sdk-invocation-id", "User-Agent"}
    headers = {name: name in varying or value for name, value in request.headers.items()}
    return request.url, headers, request.body.read() if hasattr(request.body, "read") else request.body


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_it_sends_what_botocores_own_session_sends(call, monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "receiver")  # One of the hooks for all services then adds the trace.
    monkeypatch.setenv("_X_AMZN_TRACE_ID", "Root=1-0")
    expected = request_of(Session(), *call)
    assert request_of(lean_session(RECEIVER), *call) == expected
    assert request_of(Session(include_builtin_handlers=False), *call) != expected
