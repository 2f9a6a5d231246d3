"""Verifies a delivery by its sender's declaration. The names exported here are those that the receiver needs."""

from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.engine import receive
from webhook_inbox.senders.types import Delivery, ExtractedEvent, Key, Refused, Reply, Verified

__all__ = ["Delivery", "ExtractedEvent", "Key", "Refused", "Reply", "Sender", "Verified", "receive"]
