"""The table of reasons for which a delivery is refused, with all that follows from each reason."""

from msgspec import Struct

from webhook_inbox.config import Source

# The message of a refusal's log line.
REFUSED = "delivery refused"
# For each source, reason and hour, a receiver process writes this many refusals to the table as they happen.
# It writes later ones in batches, so a higher count may be an underestimate.
COUNTED_EXACTLY = 100


class RefusalReason(Struct, frozen=True, kw_only=True):
    """One row of `REASONS`."""

    explanation: str
    """A clause that completes "The delivery was refused because ..."."""
    advice: str | None = None
    """What the owner should do. None means that `refusal_advice` works the advice out from the source."""
    reply: tuple[int, str] | None = None
    """The HTTP status and body. None means the status that the sender's declaration asks for."""
    metric: str = "Refused"
    """The CloudWatch metric that counts the refusal."""
    is_outage: bool = False
    """The fault is the inbox's and will pass, so the reply asks the sender to try again."""
    is_junk: bool = False
    """Any scanner causes this refusal. It raises no alert, though it may help to explain a silent source."""
    is_forgeable: bool = False
    """A stranger can cause this refusal, so it takes several to raise an alert. Otherwise one is enough."""
    is_recoverable: bool = False
    """Another key, `url`, `window` or `id` could let the request in. Only these requests are quarantined."""
    has_own_alert: bool = False
    """Another alert reports the cause, so the alert about refused deliveries leaves this refusal out."""
    precedes_signature: bool = False
    """The request is refused before its signature is looked at, so it may be a scanner's."""
    new_key_may_help: bool = False
    """A key that was added a moment ago could let the request in, so the receiver reloads its keys and tries again."""

    @property
    def is_loss(self) -> bool:
        """Whether the refusal counts towards the alert about refused deliveries."""
        return not self.is_junk and not self.has_own_alert


_TOO_LARGE = (413, "Content Too Large")

REASONS = {
    "mismatch": RefusalReason(
        explanation="the signature matches none of its keys",
        is_forgeable=True,
        is_recoverable=True,
        new_key_may_help=True,
    ),
    "stale": RefusalReason(
        explanation="the signature is right, but its time is outside the window",
        advice="Raise `window` for this source in inbox.toml, and deploy.",
        is_forgeable=True,  # A stranger can send a copy of a real request.
        is_recoverable=True,
    ),
    "malformed": RefusalReason(
        explanation="the signature is not in the form that its sender uses",
        advice="Check `sender` for this source in inbox.toml against `inbox senders`.",
        is_forgeable=True,
    ),
    "unsigned": RefusalReason(
        explanation="the request has no signature",
        advice="Check that signing is switched on at the sender, and `sender` for this source in inbox.toml.",
        is_junk=True,
    ),
    "too_large": RefusalReason(
        explanation="the body is larger than max_body",
        advice="Raise `max_body` for this source in inbox.toml, and deploy.",
        reply=_TOO_LARGE,
        precedes_signature=True,
    ),
    "too_many": RefusalReason(
        explanation="the batch has too many events",
        advice="Have the sender make smaller batches.",
        reply=_TOO_LARGE,
    ),
    "too_complex": RefusalReason(
        explanation="the body defines XML entities",
        advice="Have the sender post XML without a DTD.",
        reply=_TOO_LARGE,
    ),
    "unavailable": RefusalReason(
        explanation="the sender's certificate could not be fetched",
        advice="Check the sender's status page. It will retry.",
        metric="Unavailable",
        is_outage=True,
        is_forgeable=True,
    ),
    "method": RefusalReason(
        explanation="the request has a method that its sender does not use",
        advice="Have the sender POST to this URL.",
        reply=(405, "Method Not Allowed"),
        is_junk=True,
    ),
    "no_key": RefusalReason(
        explanation="the source has no usable key",
        metric="NoSecret",
        is_outage=True,
        is_recoverable=True,
        has_own_alert=True,
        precedes_signature=True,
        new_key_may_help=True,
    ),
    "id_reused": RefusalReason(
        explanation="an event of another type already has its id",
        reply=(409, "An event of another type already has this id"),
        is_recoverable=True,
    ),
    "unreadable": RefusalReason(
        explanation="the body cannot be parsed, so the fields that must not be stored cannot be removed",
        advice="Set `content_type` for this source in inbox.toml, or remove `keep` or `credentials`, and deploy.",
        reply=(415, "Unsupported Media Type"),
    ),
    "nothing_kept": RefusalReason(
        explanation="the payload has none of the fields in `keep`",
        advice="Correct the paths of `keep` for this source in inbox.toml, and deploy.",
        reply=(422, "The payload has none of the expected fields"),
    ),
}


def reason_named(name: str) -> RefusalReason:
    """Return the reason's row. A later release may have stored a name that has no row, which then explains itself."""
    return REASONS.get(name) or RefusalReason(explanation=name)


def refusal_advice(source: Source, reason: str, option: str) -> str:
    """Return what the owner should do about a refusal. `option` is the text that aims a command at this stack."""
    sender = source.sender
    if reason == "id_reused":
        return (
            f'Set id = "{sender.id_with_type}" for this source in inbox.toml, and deploy. '
            "An event that was stored under its old id would then run again if the sender repeated it."
        )
    if reason == "stale" and sender.uses_jwt:
        return "Check the sender's clock, and have it send them again. No setting lets an expired token in."
    return reason_named(reason).advice or _key_advice(source, option)


def _key_advice(source: Source, option: str) -> str:
    if source.sender.uses_jwt or source.sender.signer:
        advice = f"Check the key, with `inbox connect {source.name}{option}`, and the claims that the sender must meet."
    else:
        advice = f"Copy the current key from the sender, and run `inbox secret set {source.name}{option}`."
    if source.sender.signs_url:
        advice += " The URL is signed too, so check `url` in inbox.toml."
    return advice
