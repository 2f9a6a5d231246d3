"""The run queue of local mode. test_table.py has the tests of its table."""

import boto3
import pytest
from botocore.exceptions import ClientError

from tests.support import SHOP, send
from webhook_inbox.aws import sqs
from webhook_inbox.tools.local.resources import shape

TOML = SHOP


def test_a_message_is_counted_and_given_out_once_its_delay_has_passed_on_the_inboxs_clock(inbox):
    sending, queue = inbox.engine.operator.queue, inbox.engine.queue
    sending.send([sqs.Message(["later"], "shop", 600), sqs.Message(["now", "now"], "shop", 0)])

    assert (sending.backlog(), [queue.receive() for _ in range(3)]) == (2, ["now", "now", None])
    inbox.clock.offset += 500
    assert (sending.backlog(), queue.receive()) == (0, None)
    inbox.clock.offset += 100
    assert (sending.backlog(), queue.receive()) == (1, "later")


def test_a_delay_that_was_rounded_down_does_not_bring_a_job_early(inbox, app):
    app.on("shop")(lambda event: event.data["amount"])
    failing = send(inbox, "failing")
    assert failing.due_at <= inbox.engine.queue.next_at() < failing.due_at + 1


def test_a_delay_past_the_limit_of_sqs_is_refused(inbox):
    with pytest.raises(ClientError, match="InvalidParameterValue"):
        inbox.engine.operator.queue.send([sqs.Message("late", "shop", 901)])


def test_a_handler_can_query_its_own_table_with_partiql(inbox):
    dynamodb = boto3.client("dynamodb")
    dynamodb.create_table(TableName="accounts", **shape({}))
    dynamodb.put_item(TableName="accounts", Item={"id": {"S": "a1"}})
    assert dynamodb.execute_statement(Statement="SELECT * FROM accounts")["Items"] == [{"id": {"S": "a1"}}]
