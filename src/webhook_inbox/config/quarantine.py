"""Whether a source keeps the requests that it refuses, and for how long."""

from webhook_inbox import units
from webhook_inbox.senders import Sender
from webhook_inbox.senders.declare.templates import Field, parse_conditions, parse_text

# Outlasts a weekend, so a key that broke on Friday can be fixed on Monday.
DEFAULT_SPAN = 3.0 * units.DAY
# Ids are remembered for this long, so a request that was also retried successfully never runs twice.
# The bucket's lifecycle rule deletes a request one day later.
LONGEST_SPAN = 30.0 * units.DAY


def read_span(value: object, sender: Sender, *, retention: float, filtered: bool) -> float | None:
    """The seconds for which a refused request is kept. `filtered` says that the source has `keep`."""
    danger = _danger(sender)
    if value is None:
        is_off = danger or filtered or any(scheme.credentials for scheme in sender.schemes)
        return None if is_off else min(DEFAULT_SPAN, retention) or None
    span = 0 if value is False else units.seconds(str(value))
    if span > LONGEST_SPAN:
        raise ValueError('the limit is "30d", which is as long as duplicates are recognised.')
    if span and danger:
        raise ValueError(f"{danger}, so anyone who read a kept request could forge deliveries. Remove this line.")
    return span or None


def longest_span(value: object, span: float | None, retention: float) -> float | None:
    """The seconds for which a request is kept while an alert stands. A span that the owner has set is a limit."""
    if span and value is None:
        return min(LONGEST_SPAN, retention)
    return span


def _danger(sender: Sender) -> str | None:
    """Why a request from this sender is itself a credential."""
    if any(map(_carries_key, sender.schemes)):
        return "this sender's requests carry a token or a password"
    if not all(map(_signs_body, sender.schemes)):
        return "this sender's signature does not cover the whole body"
    return None


def _carries_key(scheme: Sender) -> bool:
    return scheme.uses_token or any(field.kind == "secret" for field in _required(scheme))


def _signs_body(scheme: Sender) -> bool:
    """Directly, or through a hash of it that the signed part must hold."""
    fields = (*scheme.covered, *_required(scheme))
    return any(field.kind in ("body", "form") and not field.name for field in fields)


def _required(scheme: Sender) -> list[Field]:
    """The values that `requires` compares a request with."""
    operands = (condition.operand for condition in parse_conditions(scheme.requires) if condition.operator == "=")
    return [piece for operand in operands for piece in parse_text(operand) if isinstance(piece, Field)]
