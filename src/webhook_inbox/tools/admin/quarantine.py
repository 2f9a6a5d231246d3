"""Shows an operator what is in quarantine and why, verifies it again, searches it and removes it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import NamedTuple, TypeVar

from msgspec import Struct

from webhook_inbox.chunks import chunks
from webhook_inbox.config import Source
from webhook_inbox.model.versions import LaterVersion
from webhook_inbox.payload.search import Match, matches, matches_in
from webhook_inbox.quarantine import readmit
from webhook_inbox.quarantine.counters import Occupancy
from webhook_inbox.quarantine.reasons import REASONS, refusal_advice
from webhook_inbox.quarantine.store import FOLDER, Quarantine, RefusedRequest, delivery_of, name_of
from webhook_inbox.runtime import certificates
from webhook_inbox.runtime.parallel import fan_out
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Delivery, Key, Refused
from webhook_inbox.senders.engine import LARGEST_BODY
from webhook_inbox.senders.extract.content import content_of, inflated
from webhook_inbox.senders.types import Certificates
from webhook_inbox.senders.verify.diagnosis import explain
from webhook_inbox.senders.verify.keys import local_certificates
from webhook_inbox.tenants import keys as tenant_keys
from webhook_inbox.tools.admin import events
from webhook_inbox.tools.admin.keys import SEARCHED_EVENTS
from webhook_inbox.units import iso

Progress = Callable[[], object]
T = TypeVar("T")

# Requests are handled in parallel this many at a time, and progress is shown after each chunk.
_CHUNK = 100


class Entry(Struct, frozen=True, kw_only=True):
    """A quarantined request, as an operator sees it. It holds nothing that the request's author wrote."""

    source: str
    tenant: str | None
    received_at: str
    expires_at: str
    size: int
    reason: str
    """Why the receiver refused the request."""
    explanation: str
    """What is wrong with the request under the present keys and declaration."""


class Found(NamedTuple):
    """A quarantined request that a search matched."""

    source: str
    key: str
    request: RefusedRequest
    fields: list[str]


class Retried(NamedTuple):
    """The outcome of verifying a source's quarantine again."""

    recovered: int
    known: int
    """Requests that passed, but held no event that the inbox lacked."""
    refused: int

    @property
    def passed(self) -> int:
        return self.recovered + self.known


def waiting(services: Services, source: str, tenant: str | None = None) -> int:
    """Return how many of the source's requests are in quarantine, or of one tenant's."""
    return sum(len(keys) for _, keys in _waiting(services, source, tenant))


def _quarantines(services: Services, source: str, tenant: str | None) -> list[Quarantine]:
    """Return the source's quarantine, and those of the tenants that have their own, or only one tenant's."""
    settings = services.config.sources.get(source)
    has_tenant_keys = settings and settings.has_tenant_keys
    if tenant:  # The tenant may have had its own keys under earlier settings.
        own = Quarantine(services, name_of(source, tenant))
        return [own] if has_tenant_keys else [Quarantine(services, source), own]
    if not has_tenant_keys:
        return [Quarantine(services, source)]
    in_use = services.indexes().of_tenants("tenant-quarantine", source)
    return [Quarantine(services, name) for name in (source, *(Occupancy(pk=entry.key).name for entry in in_use))]


def _waiting(services: Services, source: str, tenant: str | None) -> list[tuple[Quarantine, list[str]]]:
    """Pair each quarantine with the keys of its unexpired requests, oldest first."""
    found = _quarantines(services, source, tenant)
    keys = fan_out(lambda quarantine: _of_tenant(quarantine, tenant, quarantine.waiting()), found)
    return list(zip(found, keys, strict=True))


def _of_tenant(quarantine: Quarantine, tenant: str | None, keys: list[str]) -> list[str]:
    return quarantine.only_of(tenant, keys) if tenant and not quarantine.tenant else keys


def shared_batches(services: Services, source: str, tenant: str) -> int:
    """Count the requests that have events of this tenant and of others, and so belong to no one tenant."""
    settings = services.config.sources.get(source)
    if not (settings and settings.sender.batch):
        return 0
    quarantine = Quarantine(services, source)
    return sum({tenant} < named for named in fan_out(quarantine.tenants_in, quarantine.waiting()))


def sources_in_use(services: Services) -> Iterator[str]:
    """Yield the sources whose own quarantine holds anything. This takes one call for each, however many tenants."""
    after = ""
    while key := next(services.store.bucket.keys(FOLDER, after, page=1), None):
        source, at, _ = key.split("/")[1].partition("@")
        if not at:
            yield source
        after = f"{FOLDER}/{source}{at or '/'}~"


def entries(services: Services, source: Source, limit: int, tenant: str | None = None) -> list[Entry]:
    """Return the latest requests, newest first. The caller needs permission to read the signing keys."""
    of_sources = services.signing_keys()
    own_keys = cache(partial(tenant_keys.signing, services, source))

    def entry(place: tuple[Quarantine, str]) -> Entry | None:
        quarantine, key = place
        if not (request := quarantine.get(key)):
            return None
        keys = {source.name: own_keys(request.tenant)} if request.tenant else of_sources
        return Entry(
            source=source.name,
            tenant=request.tenant or tenant,
            received_at=iso(request.received_at),
            expires_at=iso(quarantine.expires_at(key)),
            size=len(request.body),
            reason=request.reason,
            explanation=_explanation(services, source, request, keys),
        )

    places = [(quarantine, key) for quarantine, keys in _waiting(services, source.name, tenant) for key in keys]
    places.sort(key=lambda place: place[1].rpartition("/")[2], reverse=True)
    return list(filter(None, fan_out(entry, places[:limit])))


def _explanation(services: Services, source: Source, request: RefusedRequest, keys: Mapping[str, Sequence[Key]]) -> str:
    """Say why the request fails under the source's present keys and declaration, or what will let it in."""
    own = keys.get(source.name, ())
    if request.tenant and not own:
        return "Its tenant has been removed. If you give the tenant a key again, this is verified with it."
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
    only = f" --tenant {request.tenant}" if request.tenant else ""
    return f"The signature is right now. `inbox quarantine retry {source.name}{only}{services.stack.option}` runs it."


def _certificates(services: Services, keys: Sequence[Key]) -> Certificates:
    return local_certificates(keys) if services.stack.is_local else certificates.fetch


def recovered_earlier(services: Services, source: Source, tenant: str | None = None) -> int:
    """Count the source's latest events that have come from quarantine, of those that it would otherwise still hold.

    The watchdog verifies the quarantine soon after a key is set, so it often leaves nothing for `retry` to recover.
    """
    since = services.clock() - (source.quarantine or 0)
    latest = events.timeline(services, events.Selection(source=source.name, tenant=tenant, since=since))
    return sum(entry.origin == "quarantine" for entry in islice(latest, SEARCHED_EVENTS))


def retry(
    services: Services,
    source: Source,
    progress: Progress = lambda: None,
    tenant: str | None = None,
    on_passed: Progress = lambda: None,
) -> Retried:
    """Verify each request now, oldest first, and store the events of those that pass."""
    each = [_retry(services, source, *pair, progress, on_passed) for pair in _waiting(services, source.name, tenant)]
    return Retried._make(map(sum, zip(*each, strict=True)))


def _retry(
    services: Services,
    source: Source,
    quarantine: Quarantine,
    waiting: list[str],
    progress: Progress,
    on_passed: Progress,
) -> Retried:
    keys = tenant_keys.signing(services, source, quarantine.tenant)
    verdicts = Counter[readmit.Verdict]()
    ruled_out = set[str]()
    with readmit.Readmission(services, source, keys, _certificates(services, keys), quarantine.tenant) as readmission:
        for key, may_pass in _side_by_side(readmission.may_pass, waiting):
            if may_pass:
                verdict = readmission.attempt(key)
                verdicts[verdict] += 1
                if verdict in ("recovered", "known"):
                    on_passed()
            else:
                ruled_out.add(key)
            progress()
    if ruled_out:
        # `may_pass` also rules out a request that the watchdog has just readmitted, which is not a refusal.
        ruled_out.intersection_update(quarantine.waiting())
    refused = len(ruled_out) + verdicts["refused"] + verdicts["undecided"]
    return Retried(verdicts["recovered"], verdicts["known"], refused)


def _side_by_side(call: Callable[[str], T], keys: Sequence[str]) -> Iterator[tuple[str, T]]:
    for chunk in chunks(keys, _CHUNK):
        yield from zip(chunk, fan_out(call, chunk), strict=True)


def stored(services: Services, source: str | None = None, tenant: str | None = None) -> list[str]:
    """Return the keys of all requests, including expired ones and those of sources that have left inbox.toml."""
    if source is None:
        return list(services.store.bucket.keys(FOLDER))
    return [
        key for each in _quarantines(services, source, tenant) for key in _of_tenant(each, tenant, list(each.sizes()))
    ]


def remove(services: Services, keys: Iterable[str], progress: Progress = lambda: None) -> None:
    """Delete these requests. The watchdog's next run gives their room back."""
    for _ in _side_by_side(services.store.bucket.delete, list(keys)):
        progress()


def search(
    services: Services,
    keys: Iterable[str],
    text: str,
    accepted: Callable[[list[Match]], list[str]],
    on_later_version: Callable[[], object],
    progress: Progress = lambda: None,
) -> Iterator[Found]:
    """Yield those of the requests that contain `text`. `accepted` picks which of the matching fields count."""
    for key in keys:
        name = key.split("/")[1].partition("@")[0]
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
    if request.query:
        found += matches(request.query.encode(), "application/x-www-form-urlencoded", text)
    return found + matches_in(((f"(headers).{name}", value) for name, value in request.headers.items()), text)


def payload_of(source: Source | None, request: RefusedRequest) -> tuple[bytes, str]:
    """Return the request's decompressed payload and its content type."""
    delivery = Delivery(request.method, request.headers, request.body, request.url, request.query)
    with suppress(Refused):
        delivery = inflated(delivery, LARGEST_BODY)
    if source is None:
        return delivery.body, request.headers.get("content-type", "")
    content = content_of(source.sender, delivery)
    return content.body, content.content_type
