"""Makes a request that the receiver must refuse, for a test."""

from collections.abc import Callable
from typing import Literal, get_args

from msgspec.structs import replace

from webhook_inbox import senders
from webhook_inbox.senders import Delivery, Key, Refused, Sender
from webhook_inbox.senders.compose.stand_ins import PRIVATE_PART, local_certificates
from webhook_inbox.senders.verify.keys import generate_key
from webhook_inbox.units import DAY

Part = Literal["body", "signature", "age"]

# Past every sender's window: the longest are those that must span days of retries.
_AGE = 365 * DAY


def spoiled(part: Part, sign: Callable[..., Delivery], sender: Sender, key: Key, now: float) -> Delivery:
    """Raises ValueError if the receiver would accept it all the same, so that no test passes for a wrong reason."""
    match part:
        case "body":
            delivery = sign(key, now=now)
            delivery = replace(delivery, body=delivery.body + b" ")
        case "signature":
            delivery = sign(_another(sender, key), now=now)
        case "age":
            delivery = sign(key, now=now - _AGE)
        case _:
            raise ValueError(f"spoil is one of: {', '.join(get_args(Part))}.")
    try:
        senders.receive(sender, delivery, [key], now, local_certificates([key]))
    except Refused:
        return delivery
    raise ValueError(f"{sender.name} does not sign the whole of a request's {part}, so this one would be accepted.")


def _another(sender: Sender, key: Key) -> Key:
    """It names the right certificate and parts, so that only the signature is wrong."""
    other = generate_key(sender)
    return replace(other, parts=other.parts | {name: part for name, part in key.parts.items() if name != PRIVATE_PART})
