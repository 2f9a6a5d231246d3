"""Sends messages to the stack's SNS topic, and so to e-mail, chat and whoever else has subscribed."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from webhook_inbox.chunks import chunks
from webhook_inbox.runtime.services import Services

# SNS refuses a subject of 100 characters or more.
_LONGEST_SUBJECT = 99
# These two limits together keep a digest under SNS's 256 KB.
_MOST_IN_A_DIGEST = 30
_LONGEST_TEXT = 3000
_LONGEST_FOR_AMAZON_Q = 8000
_RULE = "\n\n----------\n\n"


class Message(NamedTuple):
    subject: str
    text: str


def send(services: Services, messages: Sequence[Message]) -> None:
    """Send the messages as one digest, since SNS suspends an e-mail address that gets over ten messages in a second."""
    for chunk in chunks(messages, _MOST_IN_A_DIGEST):
        publish(services, *chunk)


def publish(services: Services, *messages: Message) -> str:
    """Send the messages in one call, and return SNS's id for it."""
    digest = _digest(messages, services.stack.name)
    reply = services.clients("sns").publish(
        TopicArn=services.stack.topic,
        Subject=digest.subject,
        MessageStructure="json",
        Message=json.dumps({"default": digest.text, "https": _for_amazon_q(digest)}),
    )
    for message in messages:
        services.telemetry.log(message.subject, text=message.text)
    return str(reply.get("MessageId"))


def unpack(subject: str, published: str) -> list[Message]:
    """Return the messages that went into one call of `publish`."""
    whole = json.loads(published)["default"]
    parts = (part.partition("\n\n") for part in whole.split(_RULE)[1:])
    return [Message(title, text) for title, _, text in parts] or [Message(subject, whole)]


def _digest(messages: Sequence[Message], stack: str) -> Message:
    """Join the messages. The text starts with every subject, so that a chat service's limit cuts only details."""
    signed = [_signed(message, stack) for message in messages]
    if len(signed) == 1:
        return signed[0]
    contents = "\n".join(message.subject for message in messages)
    subject = f"{len(messages)} messages, first {messages[0].subject} [{stack}]"[:_LONGEST_SUBJECT]
    return Message(subject, _RULE.join([contents, *map("\n\n".join, signed)]))


def _signed(message: Message, stack: str) -> Message:
    subject = f"{message.subject} [{stack}]"[:_LONGEST_SUBJECT]
    return Message(subject, f"{message.text[:_LONGEST_TEXT]}\n\nStack: {stack}")


def _for_amazon_q(message: Message) -> str:
    """Return the message in the format of AWS's chat integration, which subscribes over HTTPS and drops plain text.

    https://docs.aws.amazon.com/chatbot/latest/adminguide/custom-notifs.html
    """
    title, description = map(without_mentions, message)
    content = {"title": title, "description": description[:_LONGEST_FOR_AMAZON_Q]}
    return json.dumps({"version": "1.0", "source": "custom", "content": content})


def without_mentions(text: str) -> str:
    """Break each mention and link with a zero-width space, for a chat service that cannot show plain text."""
    return re.sub(r"[@<]|\](?=\()", "\\g<0>\u200b", text)
