"""Whether a sender's webhook calls this source, and since when. The events of any other are not ours to run."""

from collections.abc import Iterator, Sequence
from urllib.parse import unquote, urlsplit

from webhook_inbox import payload
from webhook_inbox.config import THIS_MACHINE, Source
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.origin import origin_of
from webhook_inbox.runtime.indexes import TimelineEntry
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.stack import Stack

_URLS_SHOWN = 3


def is_ours(url: str, source: Source, stack: Stack) -> bool:
    """Each of the source's paths counts, under the stack's base URL and under the source's own `url`."""
    host, path = _host_and_path(url)
    ours = [f"{stack.base_url.rstrip('/')}/{each}" for each in source.paths]
    if source.url:
        ours += [source.url_for(each, "") for each in source.paths]
    # The gateway's own host goes on working beside a custom domain.
    is_at_gateway = host.startswith(f"{stack.api}.execute-api.") and path.rpartition("/")[2] in source.paths
    return is_at_gateway or (host, path) in map(_host_and_path, ours)


def _host_and_path(url: str) -> tuple[str, str]:
    """The port is left out, since `inbox dev` may be on any."""
    parts = urlsplit(url.strip())
    host = "localhost" if parts.hostname in THIS_MACHINE else parts.hostname
    return host or "", unquote(parts.path).rstrip("/")


def mismatch(urls: Sequence[str], source: Source, stack: Stack) -> str:
    """It quotes only the hosts, since the path or the query of another service's URL may hold a secret."""
    hosts = sorted({urlsplit(url.strip()).hostname or "no host" for url in urls})
    ours = urlsplit(source.url or f"{stack.base_url.rstrip('/')}/{source.paths[0]}")
    theirs = f"the webhook calls another URL, on {' or '.join(hosts[:_URLS_SHOWN])}" if urls else "it has no webhook"
    return f"{theirs}, and this source is at {ours.hostname}{ours.path}"


def first_delivery_at(services: Services, source: Source, since: float = 0) -> float | None:
    return next((entry.received_at for entry in _deliveries(services, source, since, latest_first=False)), None)


def latest_delivery_has(services: Services, source: Source, field: str) -> bool:
    """False if its payload is no longer kept."""
    latest = next(_deliveries(services, source, 0, latest_first=True), None)
    record = services.table.get(EventRecord, latest.pk) if latest else None
    if record is None or not (body := services.store.body(record)):
        return False
    try:
        return payload.find(payload.parse(body, record.content_type), field) is not None
    except payload.Unreadable:
        return False


def _deliveries(services: Services, source: Source, since: float, *, latest_first: bool) -> Iterator[TimelineEntry]:
    entries = services.indexes().timeline([source.name], since, latest_first=latest_first, expect=1)
    return (entry for entry in entries if origin_of(entry.key_id) in ("delivery", "quarantine"))
