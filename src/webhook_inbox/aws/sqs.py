"""The run queue. A message holds only jobs' keys, so no payload enters it and a repeated one is harmless."""

from collections.abc import Sequence
from typing import NamedTuple

from webhook_inbox.aws.clients import Clients
from webhook_inbox.model.item import digest

# SendMessageBatch takes at most this many messages.
BATCH = 10
# SQS refuses a group's name that is longer than this.
_LONGEST_GROUP = 128


class Message(NamedTuple):
    keys: Sequence[str]
    group: str
    """The message group. SQS serves a quiet group ahead of one that has a backlog."""
    delay: int


def keys_in(body: str) -> list[str]:
    return body.split()


class RunQueue:
    def __init__(self, clients: Clients, url: str) -> None:
        self._clients, self._url = clients, url

    def send(self, messages: Sequence[Message]) -> int:
        """Send up to `BATCH` messages. Return how many SQS refused."""
        entries = [
            {
                "Id": str(number),
                "MessageBody": " ".join(keys),
                "MessageGroupId": group if len(group) <= _LONGEST_GROUP else digest(group),
                "DelaySeconds": delay,
            }
            for number, (keys, group, delay) in enumerate(messages)
        ]
        return len(self._clients("sqs").send_message_batch(QueueUrl=self._url, Entries=entries).get("Failed", ()))

    def backlog(self) -> int:
        """Return about how many messages are waiting for a worker."""
        name = "ApproximateNumberOfMessages"
        return int(
            self._clients("sqs").get_queue_attributes(QueueUrl=self._url, AttributeNames=[name])["Attributes"][name]
        )
