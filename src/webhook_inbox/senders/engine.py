"""Verifies a delivery, and turns it into events and a reply."""

from collections.abc import Sequence

from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.extract.content import content_of, inflated
from webhook_inbox.senders.extract.events import extract_events, needs_fingerprint
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.senders.extract.replies import CHALLENGE, acknowledgement, answer_handshake
from webhook_inbox.senders.types import Certificates, Delivery, Key, Refused, Verified
from webhook_inbox.senders.verify.verification import readers_of, signed_messages, verify

# Lambda accepts requests of up to 6 MB, and base64 makes a body a third larger on its way there.
LARGEST_BODY = 4_500_000


def receive(
    sender: Sender,
    delivery: Delivery,
    keys: Sequence[Key],
    now: float,
    certificates: Certificates | None = None,
    max_body: int = LARGEST_BODY,
) -> Verified:
    """Verify a delivery with the first of `keys` that fits. Raises only Refused."""
    carries_events = delivery.method in sender.methods
    if not carries_events and all(delivery.method != handshake.method for handshake in sender.handshakes):
        raise Refused("method")
    delivery = inflated(delivery, max_body)
    if answer := _answer_offer(sender, delivery):
        return answer
    readers = readers_of(sender, delivery, keys)
    for reader in readers:
        if answer := answer_handshake(reader, (each for each in reader.sender.handshakes if not each.signed)):
            return answer
    reader, signed = verify(readers, now, certificates)
    if _may_be_a_challenge(sender, reader):
        raise Refused("mismatch")
    if answer := answer_handshake(reader, (each for each in reader.sender.handshakes if each.signed)):
        return answer
    if not carries_events:
        raise Refused("method")
    events = extract_events(reader, signed if needs_fingerprint(sender) else None)
    return Verified(reader.key.id, events, acknowledgement(reader))


def _answer_offer(sender: Sender, delivery: Delivery) -> Verified | None:
    """Answer a handshake that hands over the signing key. No key is needed, since the source has none yet."""
    offers = [handshake for handshake in sender.handshakes if handshake.offers_key]
    if not offers:
        return None
    return answer_handshake(FieldReader(sender, delivery, Key("", ""), content_of(sender, delivery)), offers)


def _may_be_a_challenge(sender: Sender, reader: FieldReader) -> bool:
    """Whether a forger could have got this signature from us, by sending its message as a handshake's challenge."""
    signs_challenges = any(handshake.keyed_fields for scheme in sender.schemes for handshake in scheme.handshakes)
    return signs_challenges and any(map(CHALLENGE.fullmatch, signed_messages(reader)))
