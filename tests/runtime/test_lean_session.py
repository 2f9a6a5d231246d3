from pathlib import Path

import botocore
import pytest
from botocore.session import Session

from webhook_inbox.aws.clients import PROCESSOR_DATA, PROCESSOR_SERVICES, RECEIVER, lean_session
from webhook_inbox.tools.project.bundle import dependencies

CALLS = [
    ("dynamodb", "put_item", {"TableName": "events", "Item": {"pk": {"S": "a"}, "body": {"B": b"\0"}}}),
    ("s3", "put_object", {"Bucket": "bucket", "Key": "spool/a b", "Body": b"\0"}),
    ("secretsmanager", "get_secret_value", {"SecretId": "keys"}),
]
PROCESSOR_CALLS = [
    *CALLS,
    ("dynamodb", "transact_write_items", {"TransactItems": [{"Put": CALLS[0][2]}], "ClientRequestToken": "1"}),
    ("s3", "get_object", {"Bucket": "bucket", "Key": "bodies/a#b"}),
    ("sqs", "send_message_batch", {"QueueUrl": "queue", "Entries": [{"Id": "0", "MessageBody": "a b"}]}),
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


def test_with_the_processors_short_data_it_sends_the_same_and_knows_no_other_service(tmp_path):
    (tmp_path / "botocore").symlink_to(Path(botocore.__file__).parent)
    dependencies.add_for_processor(tmp_path)
    usual, lean = Session(), lean_session(PROCESSOR_SERVICES, str(tmp_path / PROCESSOR_DATA))
    assert [request_of(lean, *call) for call in PROCESSOR_CALLS] == [
        request_of(usual, *call) for call in PROCESSOR_CALLS
    ]
    assert lean.create_client("dynamodb").can_paginate("query")
    assert lean.get_available_services() == list(PROCESSOR_SERVICES)
