"""Shows an operator what is in quarantine and why, verifies it again, searches it and removes it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from msgspec import Struct

from webhook_inbox.chunks import chunks
from webhook_inbox.config import Source
from webhook_inbox.model.versions import LaterVersion
from webhook_inbox.payload.search import Match, matches, matches_in
from webhook_inbox.quarantine import readmit
from webhook_inbox.quarantine.reasons import REASONS, refusal_advice
from webhook_inbox.quarantine.store import FOLDER, Quarantine, RefusedRequest, delivery_of
from webhook_inbox.runtime import certificates
from webhook_inbox.runtime.parallel import fan_out
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Delivery, Key, Refused
from webhook_inbox.senders.engine import LARGEST_BODY
from webhook_inbox.senders.extract.content import content_of, inflated
from webhook_inbox.senders.types import Certificates
from webhook_inbox.senders.verify.diagnosis import explain
from webhook_inbox.senders.verify.keys import local_certificates
from webhook_inbox.units import iso

Progress = Callable[[], object]
T = TypeVar("T")

# Progress is shown after each.
_CHUNK = 100


class Entry(Struct, frozen=True, kw_only=True):
    """It holds nothing that the request's author wrote."""

    source: str
    received_at: str
    expires_at: str
    size: int
    reason: str
    """Why the receiver refused it."""
    explanation: str
    """What is wrong with it under the present keys and declaration."""


class Found(NamedTuple):
    source: str
    key: str
    request: RefusedRequest
    fields: list[str]


def waiting(services: Services, source: str) -> int:
    return len(Quarantine(services, source).waiting())


def sources_in_use(services: Services) -> Iterator[str]:
    """Those that have anything in quarantine. It reads one key of each, so an empty quarantine takes one call."""
    after = ""
    while key := next(services.store.bucket.keys(FOLDER, after, page=1), None):
        yield (source := key.split("/")[1])
        after = f"{FOLDER}/{source}/~"


def entries(services: Services, source: Source, limit: int) -> list[Entry]:
    """The latest, first. It needs the right to read the keys."""
    quarantine, keys = Quarantine(services, source.name), services.signing_keys()

    def entry(key: str) -> Entry | None:
        if not (request := quarantine.get(key)):
            return None
        return Entry(
            source=source.name,
            received_at=iso(request.received_at),
            expires_at=iso(quarantine.expires_at(key)),
            size=len(request.body),
            reason=request.reason,
            explanation=_explanation(services, source, request, keys),
        )

    return list(filter(None, fan_out(entry, quarantine.waiting()[::-1][:limit])))


def _explanation(services: Services, source: Source, request: RefusedRequest, keys: Mapping[str, Sequence[Key]]) -> str:
    own = keys.get(source.name, ())
    others = {name: each for name, each in keys.items() if name != source.name}
    delivery = delivery_of(request, source)
    fetch = _certificates(services, own)
    if why := explain(source.sender, delivery, own, request.received_at, others, fetch):
        return why
    if explain(source.sender, delivery, readmit.keys_for(request, own), request.received_at, {}, fetch):
        return "It came before its key was taken from the sender, so it could be a stranger's. Have it sent again."
    if request.reason == "id_reused":
        advice = refusal_advice(source, request.reason, services.stack.option)
        return f"The signature is right, but {REASONS[request.reason].explanation}. {advice}"
    return f"The signature is right now. `inbox quarantine retry {source.name}{services.stack.option}` runs it."


def _certificates(services: Services, keys: Sequence[Key]) -> Certificates:
    return local_certificates(keys) if services.stack.is_local else certificates.fetch


def retry(services: Services, source: Source, progress: Progress = lambda: None) -> Counter[readmit.Verdict]:
    """Verify each request now, oldest first, and ingest those that pass."""
    keys, verdicts = services.signing_keys().get(source.name, []), Counter[readmit.Verdict]()
    quarantine, ruled_out = Quarantine(services, source.name), set[str]()
    with readmit.Readmission(services, source, keys, _certificates(services, keys)) as readmission:
        for key, may_pass in _side_by_side(readmission.may_pass, quarantine.waiting()):
            if may_pass:
                verdicts[readmission.attempt(key)] += 1
            else:
                ruled_out.add(key)
            progress()
    # The watchdog may have released some meanwhile.
    verdicts["refused"] += len(ruled_out.intersection(quarantine.waiting())) if ruled_out else 0
    return verdicts


def _side_by_side(call: Callable[[str], T], keys: Sequence[str]) -> Iterator[tuple[str, T]]:
    for chunk in chunks(keys, _CHUNK):
        yield from zip(chunk, fan_out(call, chunk), strict=True)


def stored(services: Services, source: str | None = None) -> list[str]:
    """The keys of all objects, with expired ones and those of sources that have left inbox.toml."""
    return list(services.store.bucket.keys(f"{FOLDER}/{source}" if source else FOLDER))


def remove(services: Services, keys: Iterable[str]) -> None:
    """The watchdog's next run gives their room back."""
    for key in keys:
        services.store.bucket.delete(key)


def clear(services: Services, keys: Sequence[str], progress: Progress = lambda: None) -> None:
    """As `remove`, for thousands."""
    for _ in _side_by_side(services.store.bucket.delete, keys):
        progress()


def search(
    services: Services,
    text: str,
    accepted: Callable[[list[Match]], list[str]],
    on_later_version: Callable[[], object],
    progress: Progress = lambda: None,
) -> Iterator[Found]:
    """The requests that hold `text`. `accepted` picks the fields that count from those that match."""
    for key in stored(services):
        name = key.split("/")[1]
        try:
            request = Quarantine(services, name).get(key)
        except LaterVersion:
            request = None
            on_later_version()
        if request and (fields := accepted(_matches(services.config.sources.get(name), request, text))):
            yield Found(name, key, request, fields)
        progress()


def _matches(source: Source | None, request: RefusedRequest, text: str) -> list[Match]:
    found = matches(*payload_of(source, request), text)
    found += matches(request.query.encode(), "application/x-www-form-urlencoded", text) if request.query else []
    return found + matches_in(((f"(headers).{name}", value) for name, value in request.headers.items()), text)


def payload_of(source: Source | None, request: RefusedRequest) -> tuple[bytes, str]:
    """The inflated payload and its content type."""
    delivery = Delivery(request.method, request.headers, request.body, request.url, request.query)
    with suppress(Refused):
        delivery = inflated(delivery, LARGEST_BODY)
    if source is None:
        return delivery.body, request.headers.get("content-type", "")
    content = content_of(source.sender, delivery)
    return content.body, content.content_type
