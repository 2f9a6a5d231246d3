"""Why the receiver refuses a delivery, and what its owner can do about it."""

from webhook_inbox.config import Source

# The message of a refusal's log line.
REFUSED = "delivery refused"
# A receiver process writes each of this many refusals at once, for each source, reason and hour.
COUNTED_EXACTLY = 100

REFUSAL_REASONS = {
    "mismatch": "the signature matches none of its keys",
    "stale": "the signature is right, but its time is outside the window",
    "malformed": "the signature is not in the form that its sender uses",
    "unsigned": "the request has no signature",
    "too_large": "the body is larger than max_body",
    "too_many": "the batch has too many events",
    "too_complex": "the body defines XML entities",
    "unavailable": "the sender's certificate could not be fetched",
    "method": "the request has a method that its sender does not use",
    "no_key": "the source has no usable key",
    "id_reused": "an event of another type already has its id",
    "unreadable": "the body cannot be parsed, so the fields that must not be stored cannot be removed",
    "nothing_kept": "the payload has none of the fields in `keep`",
}
# What any scanner sends. It never raises a problem, though it may help to explain a silence.
JUNK = ("unsigned", "method")
# What another key, `url`, `window` or `id` could undo. Only these are quarantined.
RECOVERABLE = ("mismatch", "no_key", "stale", "id_reused")

_ADVICE = {
    "stale": "Raise `window` for this source in inbox.toml, and deploy.",
    "too_large": "Raise `max_body` for this source in inbox.toml, and deploy.",
    "too_many": "Have the sender make smaller batches.",
    "too_complex": "Have the sender post XML without a DTD.",
    "unavailable": "Check the sender's status page. It will retry.",
    "malformed": "Check `sender` for this source in inbox.toml against `inbox senders`.",
    "unsigned": "Check that signing is switched on at the sender, and `sender` for this source in inbox.toml.",
    "method": "Have the sender POST to this URL.",
    "unreadable": "Set `content_type` for this source in inbox.toml, or remove `keep` or `credentials`, and deploy.",
    "nothing_kept": "Correct the paths of `keep` for this source in inbox.toml, and deploy.",
}


def refusal_advice(source: Source, reason: str, option: str) -> str:
    """`option` aims the command in the advice at this stack."""
    if reason == "id_reused":
        return (
            f'Set id = "{source.sender.id_with_type}" for this source in inbox.toml, and deploy. '
            "An event that was stored under its old id would then run again if the sender repeated it."
        )
    if reason == "stale" and source.sender.uses_jwt:
        return "Check the sender's clock, and have it send them again. No setting lets an expired token in."
    rekey = f"Copy the current secret from the sender, and run `inbox secret set {source.name}{option}`."
    if source.sender.uses_jwt or source.sender.signer:
        rekey = f"Check the key, with `inbox connect {source.name}{option}`, and the claims that the sender must meet."
    if source.sender.signs_url:
        rekey += " The URL is signed too, so check `url` in inbox.toml."
    return _ADVICE.get(reason, rekey)
