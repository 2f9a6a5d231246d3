"""Posts each message of the alarm topic to the chat webhook, and passes alarms' clearings on to that topic."""

from typing import Any, Self
from urllib.parse import parse_qsl, urlencode

import msgspec

from webhook_inbox.alerts import topic
from webhook_inbox.alerts.announce import message_of
from webhook_inbox.alerts.catalogue import Alert
from webhook_inbox.alerts.chat import ChatState, PostOutcome, Webhook
from webhook_inbox.alerts.topic import Message
from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.notifier import chat
from webhook_inbox.runtime import http, keyring
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Delivery

Notification = dict[str, Any]


class ChatUnavailable(Exception):
    """The chat service is down. Lambda tries the message again after one minute, and after two more."""


class ChatRefused(Exception):
    """The chat service refused the message, and another try would get the same reply."""


class AlarmChange(msgspec.Struct, frozen=True, rename="pascal"):
    """What CloudWatch publishes when an alarm changes state."""

    alarm_name: str
    new_state_value: str
    old_state_value: str = ""
    alarm_description: str | None = None
    new_state_reason: str = ""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:
            return None

    def in_words(self) -> Message:
        if self.new_state_value == "OK":
            return Message(f"Cleared: {self.alarm_name}", f"The alarm {self.alarm_name} is back to normal.")
        return Message(f"Alarm: {self.alarm_name}", self.alarm_description or self.new_state_reason or self.alarm_name)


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
        """Pass an alarm's return to OK on to the topic, unchanged, so that a pager resolves.

        A new alarm also turns OK once, without having gone off. That is no news, and is dropped.
        """
        change = AlarmChange.parse(notification["Message"])
        if change and change.old_state_value == "ALARM":
            self._services.clients("sns").publish(
                TopicArn=self._services.stack.topic, Subject=notification["Subject"], Message=notification["Message"]
            )

    def _notify(self, notification: Notification) -> None:
        services, message_id = self._services, notification["MessageId"]
        webhook = keyring.decode(Webhook, Secret(services.clients, services.stack.alerts).read())
        try:
            deliver(webhook, _message(notification), self._post)
        except ChatUnavailable as error:
            self._record(PostOutcome(message_id, str(error)), webhook)
            raise
        except ChatRefused as error:
            before = self._record(PostOutcome(message_id, str(error)), webhook)
            if before and before.error != str(error):
                # This notice comes back here and is refused with the same error, so no further one is sent.
                self._tell("chat-refused", f"The chat webhook refused an alert with {error}.")
        else:
            before = self._record(PostOutcome(message_id, ""), webhook)
            if webhook.format and before and before.has_missed_other_than(message_id):
                self._tell("chat-missed", "The chat webhook is taking alerts again, but it missed some earlier ones.")

    def _record(self, outcome: PostOutcome, webhook: Webhook) -> ChatState | None:
        """Store the outcome, and return the earlier state. If the table is down, return None: alarms must get out."""
        table, log = self._services.table, self._services.telemetry.log
        log("message not posted" if outcome.error else "message handled", reason=outcome.error, format=webhook.format)
        try:
            before = table.load(ChatState())
            table.change(before, lambda state: state.after(outcome, webhook.format))
        except AWS_ERRORS as error:
            log("outcome not stored", error=error)
            return None
        return before

    def _tell(self, cause: str, summary: str) -> None:
        """Send a notice at once. The notifier may not write the record from which the watchdog makes its digest."""
        topic.publish(self._services, message_of(Alert.of(cause, summary, self._services.stack.option)))


def deliver(webhook: Webhook, message: Message, post: http.Post = http.post) -> None:
    """Post the message, if there is a webhook. Raises ChatUnavailable or ChatRefused."""
    if webhook.format is None:
        return
    url, _, query = webhook.url.partition("?")
    if webhook.format == "discord":  # Unless it is told to wait, Discord reports no error for a message it drops.
        query = urlencode(dict(parse_qsl(query), wait="true"))
    body = msgspec.json.encode(chat.BODIES[webhook.format](message))
    try:
        status = post(Delivery("POST", {"content-type": "application/json"}, body, url, query)).status
    except OSError as error:
        raise ChatUnavailable(f"no reply ({type(error).__name__})") from None
    if status in (408, 429) or status >= 500:
        raise ChatUnavailable(f"status {status}")
    if status >= 300:
        raise ChatRefused(f"status {status}")


def _message(notification: Notification) -> Message:
    change = AlarmChange.parse(notification["Message"])
    return change.in_words() if change else Message(notification.get("Subject") or "Alert", notification["Message"])
