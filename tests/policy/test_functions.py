"""What the functions do that the fault sweep does not reach, and what Lambda does with their roles."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from werkzeug import Response

from tests.policy.deployment import DEPLOYMENT, Deployment, arn, queue_arn
from tests.policy.permissions import Permission
from tests.proof.world import STACK
from tests.senders.endpoint import post
from tests.stand_in import stand_in
from tests.support import SHOP, deliver, items, minutes, noise, send, signed, subjects
from tests.watchdog.test_restore import attach
from webhook_inbox import secret
from webhook_inbox.alerts.chat import Webhook
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.notifier.handler import Notifier
from webhook_inbox.processor.invoke.user_code import provide_secrets
from webhook_inbox.receiver.candidates import Candidates, candidates_key
from webhook_inbox.runtime import keyring
from webhook_inbox.tools.admin import erasure, keys, privacy
from webhook_inbox.units import DAY

pytestmark = pytest.mark.policy

TOML = SHOP + 'mask = ["custmer"]\n[sources.notion]\nsender = "notion"\n'


def receive_an_offered_key(inbox, aws):
    table = inbox.engine.operator.table
    waiting = Candidates(pk=candidates_key("notion"), waits_until=inbox.clock() + 60)
    table.put(waiting)
    inbox.post(post('{"verification_token": "offered"}', url=STACK.url("notion")))
    assert table.load(waiting).offered == ("offered",)


def read_a_handlers_secret(inbox, aws):
    keys.set_handler_secret(inbox.engine.operator, "token", "value")
    provide_secrets(inbox.engine.services("processor"))
    assert secret("token") == "value"


def send_notices_and_expire_the_quarantine(inbox, aws):
    inbox.engine.stack = replace(inbox.engine.stack, receiver="Receiver")
    inbox.engine.configure(inbox.engine.config)
    send(inbox, "e1", note=noise(50_000))
    inbox.post(signed(inbox, {"id": "e2"}, secret="a guess"))
    for _ in range(4):
        minutes(inbox, 1)
        inbox.clock.offset += 11 * DAY
    assert "Notice: a keep or mask path of shop never matches" in subjects(inbox)
    assert {"GetMetricStatistics", "DeleteObject"} <= {call.operation for _, call in aws.calls}


def tend_a_restored_table(inbox, aws):
    send(inbox, "e1", customer="ada@example.com")
    backup, operator = items(inbox), inbox.engine.operator
    deliver(inbox, "later", note=noise(50_000))
    erasure.erase(operator, privacy.search(operator, "ada@example.com"))
    stream = arn("dynamodb", f"table/local.events-2/stream/{datetime.now(UTC).isoformat()}")
    aws.deployment = Deployment(RestoredStreamArn=stream)
    attach(inbox, backup)
    minutes(inbox, 12, process=False)
    assert "ListTables" in {call.operation for _, call in aws.calls}
    assert "ada@example.com" not in repr(items(inbox))


def post_to_a_chat_that_refuses(inbox, aws):
    notifier = Notifier(inbox.engine.services("notifier"))
    with stand_in() as chat:
        chat.replies.append(Response(status=404))
        webhook = Webhook(url=chat.url, format="json")
        Secret(inbox.engine.operator.clients, inbox.engine.stack.alerts).overwrite(keyring.encode(webhook))
        notifier({"Records": [{"Sns": {"TopicArn": STACK.topic, "MessageId": "m", "Message": "Text"}}]})
    assert subjects(inbox) == ["Notice: alerts are not reaching chat"]


FLOWS = [
    ("Receiver", receive_an_offered_key),
    ("Processor", read_a_handlers_secret),
    ("Watchdog", send_notices_and_expire_the_quarantine),
    ("Watchdog", tend_a_restored_table),
    ("Notifier", post_to_a_chat_that_refuses),
]


def test_every_function_of_the_template_has_a_flow():
    assert {function for function, _ in FLOWS} == set(DEPLOYMENT.functions)


@pytest.mark.parametrize(("function", "flow"), FLOWS)
def test_a_functions_role_allows_its_work(inbox, aws, ran, function, flow):
    try:
        flow(inbox, aws)
    finally:
        assert aws.denials == []
    assert function in dict(aws.calls)


@pytest.mark.parametrize("function", DEPLOYMENT.functions)
@pytest.mark.parametrize("action", ["logs:CreateLogStream", "logs:PutLogEvents"])
def test_lambda_can_write_a_functions_log(evaluator, function, action):
    stream = arn("logs", f"log-group:/webhook-inbox/local/{function.lower()}:log-stream:today")
    assert evaluator.allows(DEPLOYMENT, function, Permission(action, stream, {}))


@pytest.mark.parametrize(
    ("resource", "actions"),
    [
        (arn("dynamodb", f"table/{STACK.table}/stream/2027"), ["DescribeStream", "GetRecords", "GetShardIterator"]),
        (queue_arn(STACK.queue), ["ReceiveMessage", "DeleteMessage", "GetQueueAttributes"]),
    ],
)
def test_lambda_can_poll_for_the_processor(evaluator, resource, actions):
    service = resource.split(":")[2]
    for action in actions:
        assert evaluator.allows(DEPLOYMENT, "Processor", Permission(f"{service}:{action}", resource, {})), action
