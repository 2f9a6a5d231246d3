"""Verifies one delivery, stores its events and replies."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from webhook_inbox import senders
from webhook_inbox.config import CANARY, Source
from webhook_inbox.model.event_jobs import IncomingEvent
from webhook_inbox.quarantine.reasons import REASONS, REFUSED
from webhook_inbox.receiver import gateway
from webhook_inbox.runtime import certificates, ingestion
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Delivery, Key, Refused, Reply, Sender, Verified

if TYPE_CHECKING:
    from webhook_inbox.quarantine.recorder import Recorder
    from webhook_inbox.tenants.keys import KeyCache

# A batch's events are stored one by one for this share of the sender's deadline, and for at most _LONGEST_ADMITTING
# seconds. The rest of the batch is then spooled in one call.
_DEADLINE_SHARE = 0.25
_LONGEST_ADMITTING = 1.0
# Zendesk retries a 503 only if Retry-After names a time within a minute.
_RETRY_AFTER = "30"
_TEXT = {"Content-Type": "text/plain; charset=utf-8"}
_NOT_FOUND = Reply(404, "Not Found", _TEXT)
_GONE = Reply(410, "Gone", _TEXT)


class Receiver:
    def __init__(self, services: Services, certificates: Callable[[str], bytes] = certificates.fetch) -> None:
        self._services = services
        self._clock = services.clock
        self._log = services.telemetry.log
        self._certificates = certificates
        sources = (*services.config.sources.values(), services.config.canary)
        self._sources = {path: source for source in sources for path in source.paths}
        self._keys = services.cached(services.signing_keys)
        self._canary_keys = services.cached(lambda: {CANARY: [services.canary_key()]})

    def __call__(self, event: gateway.GatewayEvent, context: object = None) -> gateway.GatewayEvent:
        source = None
        try:
            source, rest = self._sources.get(gateway.path_of(event)), gateway.rest_of(event)
            if source is None or not gateway.serves(source, rest):
                return gateway.response_of(_NOT_FOUND)
            tenant, _ = gateway.split_rest(source, rest)
            reply = self._turn_away(source, tenant) or self._receive(event, source, tenant)
        except Exception as error:
            self._log("delivery not stored", {"Unavailable": 1}, error, source=source.name if source else None)
            reply = _outage_reply(source.sender if source else None)
        return gateway.response_of(reply)

    def _turn_away(self, source: Source, tenant: str) -> Reply | None:
        """Return the reply for a tenant that is unknown or has been removed."""
        if not tenant:
            return None
        cache = self._tenant_keys.of(source.name, tenant)
        if cache is None:
            return _NOT_FOUND
        if not cache.get().keys:
            cache.refresh_early()
        return None if cache.get().keys else _GONE

    def _receive(self, event: gateway.GatewayEvent, source: Source, tenant: str) -> Reply:
        started = self._clock()
        try:
            return self._accept(event, source, started)
        except Refused as refused:
            if source.name != CANARY:
                self._recorder.record(source, _as_called(event, source), refused.reason, started, tenant)
            self._log(REFUSED, {REASONS[refused.reason].metric: 1}, **_names(source, tenant), reason=refused.reason)
            return refusal_reply(source.sender, refused.reason)

    @cached_property
    def _recorder(self) -> "Recorder":
        from webhook_inbox.quarantine.recorder import Recorder  # A good delivery does not pay for this import.

        return Recorder(self._services)

    @cached_property
    def _tenant_keys(self) -> "KeyCache":
        from webhook_inbox.tenants.keys import KeyCache  # A source without tenants does not pay for this import.

        return KeyCache(self._services)

    def _accept(self, event: gateway.GatewayEvent, source: Source, started: float) -> Reply:
        try:
            delivery = gateway.delivery_of(event, source)
        except ValueError:
            raise Refused("malformed") from None
        if len(delivery.body) > source.max_body:
            raise Refused("too_large")
        verified = self._verify(source, delivery, self._arrival(event, started))
        if not delivery.tenant:
            self._finish_handshake(source, verified)
        events, refused = self._prepare(source, verified, started)
        if events or not refused:
            admit_until = self._clock() + min(source.sender.deadline * _DEADLINE_SHARE, _LONGEST_ADMITTING)
            self._report(source, ingestion.ingest(self._services, events, admit_until))
        if refused:
            raise refused
        return verified.reply

    def _finish_handshake(self, source: Source, verified: Verified) -> None:
        """Visit the URL that confirms a subscription, or note the key that the sender offers, if there is either.

        A tenant with its own keys is not trusted with these.
        """
        if verified.visit:
            self._certificates(verified.visit)
        if verified.offered_key:
            from webhook_inbox.receiver import candidates  # An event does not pay for this import.

            candidates.offer(self._services.table, source.name, verified.offered_key, self._clock())

    def _prepare(self, source: Source, verified: Verified, now: float) -> tuple[list[IncomingEvent], Refused | None]:
        """Return the events to store, and any event's refusal. A refused event does not hold back its batch."""
        events = []
        refused = None
        for extracted in verified.events:
            try:
                events.append(ingestion.prepare(self._services, source, extracted, now, "delivery", verified.key_id))
            except Refused as refusal:
                refused = refusal
        return events, refused

    def _arrival(self, event: gateway.GatewayEvent, now: float) -> float:
        """Return the time at which to check the signature.

        `sam local invoke` passes saved events, so a local stack uses the time that the gateway recorded.
        """
        if self._services.stack.is_local:
            return gateway.arrived_at(event) or now
        return now

    def _verify(self, source: Source, delivery: Delivery, now: float) -> Verified:
        own = self._tenant_keys.of(source.name, delivery.tenant) if delivery.tenant else None
        shared = self._canary_keys if source.name == CANARY else self._keys

        def check() -> Verified:
            keys: Sequence[Key] = own.get().keys if own else shared.get().get(source.name, ())
            return senders.receive(source.sender, delivery, keys, now, self._certificates, source.max_body)

        try:
            return check()
        except Refused as refused:
            if REASONS[refused.reason].new_key_may_help and (own or shared).refresh_early():
                return check()
            raise

    def _report(self, source: Source, stored: ingestion.Ingested) -> None:
        """Log the delivery, with its metrics. Canaries are not counted as accepted."""
        if not stored.ids:
            self._log("handshake answered", source=source.name)
            return
        metrics = {}
        if source.name != CANARY:
            metrics = {"Accepted": stored.new + stored.spooled, "Duplicate": stored.duplicates}
        if stored.error:
            metrics["Spooled"] = stored.spooled
        if stored.spooled:
            message = "delivery spooled"
        elif stored.new:
            message = "delivery stored"
        else:
            message = "duplicate"
        nonzero = {name: value for name, value in metrics.items() if value}
        self._log(message, nonzero, stored.error, **_names(source, stored.tenant), id=stored.ids[0])


def _names(source: Source, tenant: str | None) -> dict[str, Any]:
    if tenant:
        return {"source": source.name, "tenant": tenant}
    return {"source": source.name}


def refusal_reply(sender: Sender, reason: str) -> Reply:
    """Return the reply to a refused delivery, in the form that its sender acts on."""
    row = REASONS[reason]
    if row.is_outage:
        return _outage_reply(sender)
    headers = dict(_TEXT)
    if reason == "method":
        headers["Allow"] = ", ".join(sender.methods)
    if row.reply:
        return Reply(*row.reply, headers)
    if any(scheme.algorithm == "basic" for scheme in sender.schemes):
        # Amazon SNS sends its password only when it is asked for one.
        headers["WWW-Authenticate"] = 'Basic realm="webhooks"'
    # The body is empty because a forger should learn nothing, and Xero activates an endpoint only if its 401 has none.
    return Reply(sender.refusal_status, "", headers)


def _outage_reply(sender: Sender | None) -> Reply:
    status = sender.outage_status if sender else 503
    return Reply(status, "Service Unavailable", _TEXT | {"Retry-After": _RETRY_AFTER})


def _as_called(event: gateway.GatewayEvent, source: Source) -> Delivery | None:
    """Return the request as it arrived, ignoring the source's `url`, which may be what caused the refusal."""
    try:
        return gateway.delivery_of(event, replace(source, url=None))
    except ValueError:
        return None
