"""Blank the credentials in a body before it is stored."""

from webhook_inbox.payload import mask
from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import fields_of
from webhook_inbox.senders.extract.batches import OUTER
from webhook_inbox.senders.extract.content import Content
from webhook_inbox.senders.types import Key, Refused

# A shorter value could also stand elsewhere in the body, where cutting it out would do harm.
_SHORTEST_DISTINCT = 16


def without_credentials(sender: Sender, key: Key, content: Content) -> bytes:
    """Raises Refused if the body seems to hold one that cannot be located."""
    body = _without_declared(sender, content)
    if sender.uses_token and len(key.secret) >= _SHORTEST_DISTINCT:  # Some senders echo the URL, with its token.
        return body.replace(key.secret.encode(), b"")
    return body


def _without_declared(sender: Sender, content: Content) -> bytes:
    tokens = fields_of(sender.signature) if sender.uses_token else ()
    paths = [*sender.credentials, *(field.name for field in tokens if field.kind == "body")]
    if not paths:
        return content.body
    if not content.unreadable:
        in_outer_fields = [f"{OUTER}.{path}" for path in paths if sender.batch]
        return mask(content.body, content.content_type, paths + in_outer_fields)
    if any(path.rstrip(".*").rpartition(".")[2].encode() in content.body for path in paths):
        raise Refused("unreadable")
    return content.body
