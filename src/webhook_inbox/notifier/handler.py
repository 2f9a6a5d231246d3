"""Posts each message of the alarm topic to the chat webhook, and passes alarms' clearings on to that topic."""

from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec

from webhook_inbox.alerts import topic
from webhook_inbox.alerts.chat import ChatState, Posting, Webhook
from webhook_inbox.alerts.topic import Message
from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.notifier import chat
from webhook_inbox.notifier.alarms import AlarmChange
from webhook_inbox.runtime import http, keyring, manual
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Delivery

Notification = dict[str, Any]


class ChatUnavailable(Exception):
    """Lambda tries the message again after one minute, and after two more."""


class ChatRefused(Exception):
    """Another try would get the same reply."""


class Notifier:
    def __init__(self, services: Services, post: http.Post = http.post) -> None:
        self._services, self._post = services, post

    def __call__(self, event: dict[str, Any], context: object = None) -> None:
        for notification in (record["Sns"] for record in event["Records"]):
            if notification["TopicArn"] == self._services.stack.topic:
                self._notify(notification)
            else:
                self._relay_clearing(notification)

    def _relay_clearing(self, notification: Notification) -> None:
        """Every new alarm turns OK once, which is no news. The rest go on unchanged, so that a pager resolves."""
        change = AlarmChange.parse(notification["Message"])
        if change and change.old_state_value == "ALARM":
            self._services.clients("sns").publish(
                TopicArn=self._services.stack.topic, Subject=notification["Subject"], Message=notification["Message"]
            )

    def _notify(self, notification: Notification) -> None:
        services, message_id = self._services, notification["MessageId"]
        webhook = keyring.decode(Webhook, Secret(services.clients, services.stack.alerts).read())
        try:
            self._deliver(webhook, _message(notification))
        except ChatUnavailable as error:
            self._note(Posting(message_id, str(error)), webhook)
            raise
        except ChatRefused as error:
            before = self._note(Posting(message_id, str(error)), webhook)
            if before and before.error != str(error):
                self._tell_the_others(str(error))
        else:
            before = self._note(Posting(message_id, ""), webhook)
            if webhook.format and before and before.has_missed_other_than(message_id):
                self._tell_of_missed()

    def _deliver(self, webhook: Webhook, message: Message) -> None:
        if webhook.format is None:
            return
        url, _, query = webhook.url.partition("?")
        if webhook.format == "discord":  # Unless it is told to wait, Discord reports no error for a message it drops.
            query = urlencode(dict(parse_qsl(query), wait="true"))
        body = msgspec.json.encode(chat.BODIES[webhook.format](message))
        try:
            status = self._post(Delivery("POST", {"content-type": "application/json"}, body, url, query)).status
        except OSError as error:
            raise ChatUnavailable(f"no reply ({type(error).__name__})") from None
        if status in (408, 429) or status >= 500:
            raise ChatUnavailable(f"status {status}")
        if status >= 300:
            raise ChatRefused(f"status {status}")

    def _note(self, posting: Posting, webhook: Webhook) -> ChatState | None:
        """Returns how things stood before, unless the table is down. Alarms must get out even then."""
        table, log = self._services.table, self._services.telemetry.log
        log("message not posted" if posting.error else "message handled", reason=posting.error, format=webhook.format)
        try:
            before = table.load(ChatState())
            table.change(before, lambda state: state.after(posting, webhook.format))
        except AWS_ERRORS as error:
            log("outcome not stored", error=error)
            return None
        return before

    def _tell_the_others(self, error: str) -> None:
        """This message comes back here and is refused too, which is then the same outcome, so it ends there."""
        fix = f"`inbox alerts set{self._services.stack.option}`"
        text = (
            f"The chat webhook refused a message with {error}. Create a new webhook, and run {fix}."
            f"\n\n{manual.pointer('docs/how-to/alarms/chat-unreachable.md')}"
        )
        topic.publish(self._services, Message("Notice: alerts are not reaching chat", text))

    def _tell_of_missed(self) -> None:
        """The watchdog tells of each problem only once."""
        text = (
            "The chat webhook is taking messages again, but it did not take some earlier ones. "
            f"Run `inbox status{self._services.stack.option}` to see the problems that still stand."
            f"\n\n{manual.pointer('docs/how-to/alarms/chat-unreachable.md')}"
        )
        topic.publish(self._services, Message("Notice: chat missed some alerts", text))


def _message(notification: Notification) -> Message:
    change = AlarmChange.parse(notification["Message"])
    return change.in_words() if change else Message(notification.get("Subject") or "Alert", notification["Message"])
