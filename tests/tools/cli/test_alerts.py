"""`inbox alerts` and the notifier, with a queue in place of the notifier's subscription and a stand-in chat server."""

import json
import re

import pytest
from msgspec.structs import replace
from werkzeug import Response

from tests.deploy.mailbox import Mailbox
from tests.stand_in import stand_in
from tests.support import SHOP, everything_stored, failing
from webhook_inbox.alerts import topic
from webhook_inbox.alerts.chat import Webhook
from webhook_inbox.errors import ConfigError
from webhook_inbox.notifier.handler import ChatUnavailable, Notifier
from webhook_inbox.tools.admin import alerts, target

TOML = SHOP
TOKEN = "Zq7token"
HOSTILE = "<!channel> <@U123> @everyone @here [pay here](https://example.com) <at>Ann</at>"


class Subscription:
    """Hands the topic's messages to the notifier, as SNS would."""

    def __init__(self, inbox):
        self.services = inbox.engine.services("processor")
        self.services.stack = inbox.engine.operator.stack
        self.notifier = Notifier(self.services)
        self.mailbox, self._handled = Mailbox(self.services.clients("sqs")), 0
        self.mailbox.subscribe(self.services.clients("sns"), self.services.stack.topic)

    def deliver(self):
        while waiting := self.mailbox.messages()[self._handled :]:
            assert self._handled < 20, "The notifier is feeding itself."
            self._handled += 1
            self.notifier({"Records": [{"Sns": waiting[0]}]})

    def tell(self, subject, text="Text."):
        topic.publish(self.services, topic.Message(subject, text))
        self.deliver()

    def alarm(self, old, new):
        change = {"AlarmName": "shop.spool", "AlarmDescription": "Look.", "OldStateValue": old, "NewStateValue": new}
        arn = "the clearing topic" if new == "OK" else self.services.stack.topic
        notification = {"TopicArn": arn, "MessageId": "m", "Subject": new, "Message": json.dumps(change)}
        self.notifier({"Records": [{"Sns": notification}]})
        self.deliver()


@pytest.fixture
def subscription(inbox, outputs, naps):
    operator = inbox.engine.operator
    operator.clients("secretsmanager").create_secret(Name="chat")
    operator.stack = replace(operator.stack, alerts="chat")
    subscription = Subscription(inbox)
    outputs["NotifierArn"] = subscription.mailbox.arn
    naps.meanwhile.append(subscription.deliver)
    return subscription


@pytest.fixture
def chat(run, subscription):
    with stand_in() as server:
        server.use = lambda format: run("alerts", "set", "--format", format, input=f"{server.url}/hook?sig={TOKEN}")
        server.use("json")
        yield server


@pytest.fixture
def problem(run, inbox_project):
    return lambda: alerts.problem(target.deployed(inbox_project))


def test_a_test_message_takes_the_whole_path_and_the_url_is_kept_only_in_the_secret(inbox, run, chat):
    assert run("alerts", "test", "--json").lines == [{"format": "json", "other_subscribers": 0}]
    [request] = chat.requests
    assert (request.full_path, request.json["subject"]) == (f"/hook?sig={TOKEN}", "Test: alerts reach you [local]")
    assert request.user_agent.string == "webhook-inbox"
    assert TOKEN not in everything_stored(inbox) + repr(inbox.log)


def test_the_test_fails_if_the_webhook_refuses(run, chat):
    chat.replies += [Response(status=404)] * 2
    assert "got status 404" in run("alerts", "test", code=1).stderr


@pytest.mark.parametrize("query", ["thread_id=7", "wait=false&thread_id=7"])
def test_discord_is_asked_to_confirm_that_it_saved_the_message(run, chat, query):
    run("alerts", "set", "--format", "discord", input=f"{chat.url}/hook?{query}")
    run("alerts", "test")
    assert chat.requests[0].args.to_dict(flat=False) == {"thread_id": ["7"], "wait": ["true"]}


@pytest.mark.parametrize("host", ["shop.webhook.office.com", "Outlook.Office.com"])
def test_a_retired_connector_of_teams_is_refused(host):
    with pytest.raises(ConfigError, match="create a workflow"):
        alerts.webhook(f"https://{host}/webhookb2/{TOKEN}", "teams")


def test_the_test_fails_if_the_notifier_never_runs(run, chat, naps):
    naps.meanwhile.clear()
    assert "did not handle it" in run("alerts", "test", code=1).stderr


def test_the_test_fails_if_nobody_hears_it(run, subscription):
    assert "Alerts reach nobody" in run("alerts", "test", code=1).stderr


def test_a_notifier_with_no_webhook_is_nobody(run, chat, subscription, problem):
    assert problem() is None
    assert "Alerts reach nobody" in run("alerts", "remove").stderr
    subscription.tell("Problem")
    assert (problem().summary, chat.requests) == ("Alerts reach nobody.", [])
    Mailbox(subscription.services.clients("sqs")).subscribe(
        subscription.services.clients("sns"), subscription.services.stack.topic
    )
    assert problem() is None


def test_a_revoked_webhook_is_told_once_to_the_others_and_is_a_problem_until_it_works(chat, subscription, problem):
    chat.replies += [Response(status=410)] * 3
    subscription.tell("First")
    subscription.tell("Second")
    told = [each["Subject"].removesuffix(" [local]") for each in subscription.mailbox.messages()]
    assert told == ["First", "Notice: alerts are not reaching chat", "Second"]
    assert problem().summary == "Alerts are not reaching chat: the last one got status 410."
    subscription.tell("Third")
    assert problem() is None


@pytest.mark.parametrize("status", [429, 503])
def test_lambda_is_asked_to_retry_a_busy_webhook(chat, subscription, status):
    chat.replies.append(Response(status=status))
    with pytest.raises(ChatUnavailable):
        subscription.tell("Problem")


def test_chat_is_told_of_the_messages_that_it_missed_while_it_was_down(chat, subscription):
    chat.replies += [Response(status=503)] * 3
    for subject in ("Lost", "Lost too", "Retried"):
        with pytest.raises(ChatUnavailable):
            subscription.tell(subject)
    subscription.notifier({"Records": [{"Sns": subscription.mailbox.messages()[-1]}]})
    subscription.deliver()
    retried, notice = (request.json for request in chat.requests[3:])
    assert (retried["subject"], notice["subject"]) == ("Retried [local]", "Notice: chat missed some alerts [local]")
    assert "inbox status" in notice["message"]


def test_a_message_that_gets_through_on_a_retry_was_not_missed(chat, subscription):
    chat.replies.append(Response(status=503))
    with pytest.raises(ChatUnavailable):
        subscription.tell("Retried")
    subscription.notifier({"Records": [{"Sns": subscription.mailbox.messages()[-1]}]})
    assert len(subscription.mailbox.messages()) == 1


def test_an_alarm_gets_out_while_the_table_is_down(inbox, chat, subscription):
    with failing(inbox, "processor", "dynamodb"):
        subscription.alarm("OK", "ALARM")
    assert [(each.json["subject"], each.json["message"]) for each in chat.requests] == [("Alarm: shop.spool", "Look.")]


def test_a_clearing_reaches_every_subscriber_and_a_new_alarms_first_ok_reaches_none(chat, subscription):
    subscription.alarm("INSUFFICIENT_DATA", "OK")
    subscription.alarm("ALARM", "OK")
    assert [each.json["subject"] for each in chat.requests] == ["Cleared: shop.spool"]
    assert [json.loads(each["Message"])["OldStateValue"] for each in subscription.mailbox.messages()] == ["ALARM"]


def posted(chat, subscription, format, text):
    chat.use(format)
    subscription.tell("<!here> @all", text)
    return chat.requests[-1].json


def test_no_text_acts_as_a_mention_or_a_link(chat, subscription):
    slack, discord, teams, plain = (
        posted(chat, subscription, format, HOSTILE) for format in ("slack", "discord", "teams", "json")
    )
    assert {block["text"]["type"] for block in slack["blocks"]} == {"plain_text"}
    assert HOSTILE in slack["blocks"][1]["text"]["text"]
    assert not re.search(r"<[!@\w]|@\w|\]\(", slack["text"] + plain["text"])
    assert plain["message"].startswith(HOSTILE)
    assert discord["allowed_mentions"] == {"parse": []}
    assert not re.search(r"(?<!\\)[<@\[]", discord["embeds"][0]["description"])
    card = teams["attachments"][0]["content"]
    assert card["body"][1] == {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": HOSTILE}]}


def test_a_long_message_is_cut_to_each_services_limit(chat, subscription):
    text = "*\n" * 20_000
    assert len(posted(chat, subscription, "slack", text)["blocks"][1]["text"]["text"]) == 3000
    assert len(posted(chat, subscription, "discord", "*" * 9000)["embeds"][0]["description"]) <= 4096
    assert "Cut short" in json.dumps(posted(chat, subscription, "teams", text))
    assert len(chat.requests[-1].data) < 28_000


@pytest.mark.parametrize(
    ("url", "format"),
    [
        ("https://hooks.slack.com/services/T0/B0/x", "slack"),
        ("https://hooks.slack.com/triggers/T0/1/x", "json"),
        ("https://Discord.com/api/webhooks/1/x", "discord"),
        ("https://prod-1.westeurope.logic.azure.com:443/workflows/1/triggers/manual/paths/invoke?sig=x", "teams"),
        ("https://a.b.environment.api.powerplatform.com:443/powerautomate/x?sig=x", "teams"),
        ("https://hooks.slack.com.example.com/services/x", "json"),
    ],
)
def test_the_url_decides_the_format(url, format):
    assert alerts.webhook(f" {url}\r\n") == Webhook(url=url, format=format)


@pytest.mark.parametrize(
    "url",
    ["", "{}", "http://example.com/{}", "https://example.com:x/{}", "https://a:{}@example.com", "https://a/b\n{}"],
)
def test_a_bad_url_is_refused_without_being_shown(run, subscription, problem, url):
    said = run("alerts", "set", input=url.format(TOKEN), code=2).stderr
    assert "Nothing was stored" in said
    assert TOKEN not in said
    assert problem().summary == "Alerts reach nobody."


def test_a_webhook_can_be_tried_before_a_deploy(run):
    assert "no chat webhook" in run("alerts", "test", "--local", code=1).stderr
    with stand_in() as server:
        for format in ("json", "slack"):
            run("alerts", "set", "--local", "--format", format, input=f"{server.url}/hook?sig={TOKEN}")
        assert "The slack webhook took the alert" in run("alerts", "test", "--local").stdout
        server.replies.append(Response(status=404))
        refused = run("alerts", "test", "--local", code=1).stderr
        run("alerts", "remove", "--local")
        run("alerts", "test", "--local", code=1)

    assert [request.json["text"] for request in server.requests] == ["Test: alerts reach you [local]"] * 2
    assert "status 404" in refused
    assert TOKEN not in refused
