"""Watches every reply, write and run, and holds them to the promises.

It notes a broken promise and does not raise, since the product would catch the exception.
"""

import gzip
import json
import math
import re
from base64 import b64decode
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from tests.proof import format_2
from tests.proof.controls import Controls
from tests.proof.cues import ONLY_SIGNALS, Cues
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.config import CANARY
from webhook_inbox.model.event import EventRecord, event_key
from webhook_inbox.model.event_jobs import IMPORTED
from webhook_inbox.model.job import DEFAULT_HANDLER, Job
from webhook_inbox.model.statuses import OPEN, TIMED, TRANSITIONS, UNFINISHED
from webhook_inbox.model.tenants import TenantPause
from webhook_inbox.units import DAY, MINUTE

CARD = "4242-private-card"
# The source "private" sends this in a field that its `keep` leaves out.
DROPPED = "never-to-be-stored"
# The changes of status that the functions may make. An operator's are also judged by their results.
_BY_FUNCTIONS = {(before, each.after) for each in TRANSITIONS if not each.by_operator for before in each.before}
_BY_ANYONE = {(before, each.after) for each in TRANSITIONS for before in each.before}
# What the functions may log: the faults that were injected, and the handlers' own.
_EXPECTED_ERRORS = re.compile(
    r"EndpointConnectionError|ReadTimeoutError|\w+\(ThrottlingException\)|TableBusy"
    r"|ValueError|PermanentError|HandlerTimeout|Abandoned"
)


@dataclass
class Fact:
    source: str
    payload: dict
    plan: list = field(default_factory=list)
    handlers: set = field(default_factory=set)
    """Those that took its type when it happened."""
    tenant: str | None = None
    may_end: set = field(default_factory=set)
    """What an operator has asked for."""
    copies: int = 0
    acknowledged: bool = False
    refused: bool = False
    must_be_erased: bool = False
    steps_forgotten: bool = False
    started_at: list = field(default_factory=list)
    handled_by: dict = field(default_factory=lambda: defaultdict(list))
    """By handler, the invocations in which it returned, since its last replay."""
    runs_copy: int | None = None

    @property
    def id(self):
        return self.payload["id"]

    @property
    def type(self):
        return self.payload["type"]

    @property
    def object(self):
        return self.source, self.tenant, self.payload["order"]

    @cached_property
    def pk(self):
        """The key by which the ledger knows the event. Under a shared key, it may be stored under `plain_pk`."""
        return event_key(self.source, self.id, self.tenant)

    @cached_property
    def plain_pk(self):
        return event_key(self.source, self.id)

    def copy(self):
        self.copies += 1
        return self.payload | {"copy": self.copies} | ({"dropped": DROPPED} if self.source == "private" else {})


class Ledger:
    def __init__(self, world):
        self._world, self._clock = world, world.clock
        self.facts, self.records, self.jobs = {}, {}, defaultdict(dict)
        """By the event's key. Jobs are then by handler."""
        self._controls, self._cues = Controls(world, self), Cues(world, self)
        self.private = {CARD, DROPPED, "@example.com"}
        """Texts that no log, metric or message may hold."""
        self.reopened = Counter()
        """By object, how often an operator has asked for its keyed step to run again."""
        self.broken, self.counts = [], Counter()
        self._claims, self._running, self._effects = {}, defaultdict(list), defaultdict(list)
        self._applied, self._erased_customers, self._by_plain_pk, self._to_be_erased = {}, set(), {}, []
        self._step_keys = {}
        self.erased_at = {}
        """By source and tenant, the latest time at which its erasure may have been requested."""
        self.removed = set()
        """The source and name of each tenant that has ever been removed."""
        world.observers.append(self._written)

    def require(self, holds, promise, subject=""):
        if not holds:
            self.broken.append((promise, str(subject)[:1500], round(self._clock.now % DAY, 3)))

    # As things happen

    def add(self, fact):
        self.facts[fact.pk] = self._by_plain_pk[fact.plain_pk, fact.tenant] = fact

    def answered(self, facts, status):
        self.counts["deliveries"] += 1
        is_gone = status == 410 and (facts[0].source, facts[0].tenant) in self.removed
        self.require(status in (200, 401, 502, 503) or is_gone, "a reply that no sender expects", status)
        for fact in facts:
            fact.refused |= status in (401, 502)  # A receiver may die after it has kept a refused request.
        for fact in facts if status == 200 else ():
            self.require(fact.pk in self.records or self._is_spooled(fact), "lost", fact.id)
            self.counts["duplicates" if fact.acknowledged else "events"] += 1
            fact.acknowledged = True

    def forged(self, status, source=None, tenant=None):
        self.counts["forgeries"] += 1
        is_gone = status == 410 and (source, tenant) in self.removed
        self.require(status in (401, 502, 503) or is_gone, "a forgery was accepted")

    @contextmanager
    def running(self, event, handler):
        fact, process = self.facts[event_key(event.source, event.id, event.tenant)], self._clock.process
        job = self.jobs[fact.pk][handler]
        self.counts.update(("runs", f"runs of {handler}"))
        self.counts["runs for tenants"] += bool(event.tenant)
        self.counts["runs off the main thread"] += self._clock.task is not process.main
        fact.started_at.append(self._clock.now)
        # Only a freeze takes a process past the timer that ends it, and its loop may then start a handler late.
        if process.is_alive:
            self.require(self._claims.get(job.claim) is process or fact.may_end, "ran unclaimed", job)
            self._cues.check_not_cancelled(job)
        self._starting(fact, job, event)
        self._cues.starting(fact, job, event)
        subject = self._subject(event, handler)
        self.require(not any(other.is_alive for other in self._running[subject]), "two runs at once", subject)
        with self.working(event, handler), self._controls.running(fact, job, event):
            yield fact
        (runs := fact.handled_by[handler]).append(process)
        self.require(sum(not each.harmed for each in runs) <= 1 or fact.may_end, "ran twice", fact.id)

    @contextmanager
    def working(self, event, handler):
        running, process = self._running[self._subject(event, handler)], self._clock.process
        running.append(process)
        try:
            yield
        finally:
            running.remove(process)

    def _subject(self, event, handler):
        has_entity = self._world.app.route(event.source, event.type, handler).entity
        return handler, event.source, event.tenant, event.data["order"] if has_entity else event.id

    def _starting(self, fact, job, event):
        self.require(job.status != "done" or "imported" in fact.may_end, "ran after done", job)
        fact.runs_copy = fact.runs_copy or event.data["copy"]
        self.require(event.data == fact.payload | {"copy": fact.runs_copy}, "the payload changed", fact.id)
        if self._is_ordered(job) and event.occurred_at:
            latest = self._applied.get((job.handler, fact.object), 0)
            self.require(event.stale or event.data["created"] >= latest, "not marked stale", fact.id)

    def _is_ordered(self, job):
        route = self._world.app.route(job.source, job.type, job.handler)
        return route and route.entity

    def effect(self, fact, handler, name, idempotency_key):
        """A step may repeat only if a fault struck an invocation that ran it."""
        self.counts[f"runs of the step {name}"] += 1
        subject = (fact.pk, handler) if name == "note" else fact.object
        self.require(self._step_keys.setdefault(idempotency_key, subject) == subject, "two steps had one key", subject)
        excused = name == "note" and (fact.steps_forgotten or bool(fact.may_end))
        self._effects[subject].append((self._clock.process, excused))
        if name == "note" and (job := self.jobs[fact.pk].get(handler)):
            self.require("note" not in job.steps or self._clock.process.harmed, "a step ran again")

    @contextmanager
    def erasing(self, customer):
        self._erased_customers.add(customer)
        theirs = [fact for fact in self.facts.values() if fact.payload["customer"] == customer]
        known = [fact for fact in theirs if fact.acknowledged]
        for fact in theirs:
            fact.may_end.add("erased")
        yield
        for fact in self.facts.values():
            if fact.payload["customer"] == customer:
                fact.may_end.add("erased")
        for fact in known:
            fact.must_be_erased = True
            self.require(fact.pk in self.records, "not erased", fact.id)
            for item in (self.records.get(fact.pk), *self.jobs[fact.pk].values()):
                self._check_erased(item)

    @contextmanager
    def erasing_tenant(self, source, tenant):
        """What was acknowledged before the request must go. What is first sent after it must stay."""

        def theirs():
            return [fact for fact in self.facts.values() if (fact.source, fact.tenant) == (source, tenant)]

        self._to_be_erased += [(fact, self._clock.now) for fact in theirs() if fact.acknowledged]
        for fact in theirs():
            fact.may_end |= {"erased", "erased with its tenant"}
        self.erased_at[source, tenant] = math.inf
        yield
        self.erased_at[source, tenant] = self._clock.now
        for fact in theirs():
            fact.may_end |= {"erased", "erased with its tenant"}

    def _check_erased(self, item):
        if isinstance(item, EventRecord):
            kept = item.body or item.s3_key
        else:
            kept = item and (item.steps or any(each.error or each.note for each in item.history))
        self.require(not kept, "not erased", item)

    def _written(self, old, new):
        item = new or old
        if new and (faults := format_2.faults_in(new)):
            self.require(False, "0.2.0 would misread it", (new["pk"], faults))
        if item["kind"]["S"] == "pauses":
            self._controls.paused(attributes.plain(new).get("sources", ()))
        if item["kind"]["S"] == "tenant-pause":
            self._controls.tenant_paused(attributes.decode(TenantPause, item))
        if attributes.kind_of(item) not in ("event", "job") or item["source"]["S"] == CANARY:
            return
        parts = [attributes.decode(EventRecord, item)] if attributes.kind_of(item) == "event" else []
        parts += [attributes.decode(Job, item)] if attributes.holds_a_job(item) else []
        for part in map(self._under_our_key, parts):
            if new is None:
                self._deleted(part)
            elif fact := self.facts.get(part.pk):
                self._stored(fact, part, self._world.network.caller)
            else:
                self.require(False, "stored without being sent", part)

    def _under_our_key(self, part):
        if part.tenant and (fact := self._by_plain_pk.get((part.pk, part.tenant))):
            self.require(part.source == "shops", "a tenant's own id has a shared key", part)
            return replace(part, pk=fact.pk)
        self.counts["writes under a key with its tenant"] += part.source == "shops"
        return part

    def _deleted(self, item):
        self.require(self._clock.now >= item.received_at + 30 * DAY, "forgotten too soon", item)
        if isinstance(item, EventRecord):
            del self.records[item.pk]
        else:
            del self.jobs[item.pk][item.handler]

    def _stored(self, fact, item, writer):
        self.require(item.status not in OPEN or not item.expires, "an open job may expire", item)
        if fact.must_be_erased:
            self._check_erased(item)
        if isinstance(item, EventRecord):
            self._record_stored(fact, item, writer)
            return
        jobs = self.jobs[fact.pk]
        self.require(item.status not in OPEN or item.due_at, "stuck", item)
        if item.folded_into and item.handler not in jobs and jobs:
            [plain] = jobs.values()
            self.require(plain.is_plain and not plain.attempts, "given to another handler", (plain, item))
            jobs[item.handler] = jobs.pop(DEFAULT_HANDLER)
        if item.handler in jobs:
            before, jobs[item.handler] = jobs[item.handler], item
            self._job_changed(fact, before, item, writer)
            self._cues.changed(fact, before, item, writer)
        elif item.status == "received":
            fact.handled_by[item.handler].clear()
        jobs[item.handler] = item

    def _record_stored(self, fact, record, writer):
        if fact.pk in self.records:
            self._record_changed(self.records[fact.pk], record, writer)
        else:
            self.counts[f"stored by {record.origin}"] += 1
            body = record.body or self._world.bucket.objects.get(record.s3_key)
            self.require(not body or DROPPED.encode() not in gzip.decompress(body), "stored despite `keep`", record)
        self.records[fact.pk] = record
        for own in list(self.jobs[fact.pk].values()):
            if record.job_items and own.folded_into:
                self.require(own.status != "processing" or not own.is_plain, "split while it ran", own)
                del self.jobs[fact.pk][own.handler]

    def _record_changed(self, before, record, writer):
        change = (before, record.status, writer.role)
        self.require(record.received_at == before.received_at and writer.role != "receiver", "stored twice", change)
        self.require(not before.loss or record.loss, "a payload came back", change)
        self.require(before.status != "erased" or record.status == "erased", "an erasure was undone", change)
        self.require(set(before.job_items) <= set(record.job_items), "a job was dropped", change)
        self.require(not (record.loss and record.open_jobs), "a payload went before its last job", change)

    def _job_changed(self, fact, before, job, writer):
        if before.ends_alone and job == replace(before, rev=job.rev, ends_alone=False):
            return  # Another of the event's jobs has ended.
        if job == replace(before, rev=job.rev, expires=job.expires, folded_into=job.folded_into):
            return  # Only the job's event has changed.
        change, statuses = (before, job.status, writer.role), (before.status, job.status)
        self.require(job.status == before.status or statuses in _BY_ANYONE, "a change that the manual lacks", change)
        if writer.role == "operator" and job.replayed_at != before.replayed_at:
            self.require(not self.records[job.pk].loss and before.status != "processing", "replayed wrongly", change)
            fact.handled_by[job.handler].clear()
        elif (writer.role == "operator" and job.status != "received") or self._is_swept(fact, before, job, writer):
            is_import = (before.status, job.reason) == ("unhandled", IMPORTED)
            may_end = before.status in (*OPEN, job.status) or job.status == "erased" or is_import
            self.require(may_end, "ending changed", change)
        else:
            stays = job.status == before.status not in ("waiting", "failed")
            self.require(stays or statuses in _BY_FUNCTIONS, "a change of status that has no rule", change)
            starts = before.status in TIMED and job.status not in (before.status, "superseded", "cancelled")
            is_retimed = (writer.role, before.status) == ("operator", "scheduled")
            self.require(not starts or is_retimed or before.due_at <= self._clock.now, "started early", change)
            self._fenced(fact, before, job, writer)

    def _is_swept(self, fact, before, job, writer):
        """Whether the watchdog has ended the job for its tenant, as it may if that was asked for."""
        if writer.role != "watchdog" or job.status == before.status:
            return False
        if job.status == "discarded" and (fact.source, fact.tenant) in self.removed:
            fact.may_end.add("discarded")
            return True
        return job.status == "erased" and "erased with its tenant" in fact.may_end

    def _fenced(self, fact, before, job, writer):
        self.counts["jobs handed back"] += job.handed_back and not before.handed_back
        if job.claim and job.claim != before.claim:
            self.counts["attempts of folded named jobs"] += job.version == 3
            self.require(before.lease_until <= self._clock.now, "claimed under a live lease", before)
            self.require(job.spent <= job.allowed, "too many attempts", job)
            self._controls.claimed(job, writer)
            self._claims[job.claim] = writer
        lapsed = job.history != before.history and job.history[-1].outcome == "lapsed" and before.status in UNFINISHED
        self.counts["lapsed leases"] += lapsed
        if before.status == "processing":
            allowed = before.lease_until <= self._clock.now if lapsed else self._claims[before.claim] is writer
            self.require(allowed, "written without the claim", (before, job.status))
        if job.status == "superseded" != before.status:
            self._controls.superseded(fact, job)
        if job.status == "done" != before.status and fact.type not in ONLY_SIGNALS:
            self.require(writer in fact.handled_by[job.handler], "lost", job)
            occurred_at, subject = self.records[job.pk].occurred_at, (job.handler, fact.object)
            if self._is_ordered(job) and occurred_at and not writer.harmed:
                self._applied[subject] = max(self._applied.get(subject, 0), occurred_at)

    def all_jobs(self):
        return [job for jobs in self.jobs.values() for job in jobs.values()]

    def status(self, fact):
        """Its job's or, if it has named handlers, each one's by name."""
        statuses = {handler: job.status for handler, job in self.jobs[fact.pk].items()}
        return statuses[DEFAULT_HANDLER] if any(job.is_plain for job in self.jobs[fact.pk].values()) else statuses

    def _spool(self):
        return [data for key, data in self._world.bucket.objects.items() if key.startswith("spool/")]

    def _is_spooled(self, fact):
        return any(
            (record["source"], record["id"], record.get("tenant")) == (fact.source, fact.id, fact.tenant)
            or record["pk"] == fact.pk
            for data in reversed(self._spool())
            for record in (incoming["record"] for incoming in json.loads(data)["events"])
        )

    def everything_stored(self):
        """Every item and object as text, with what is compressed opened."""
        spooled = [incoming["record"] for data in self._spool() for incoming in json.loads(data)["events"]]
        packed = [b64decode(record["body"]) for record in spooled if record.get("body")]
        packed += [record.body for record in self.records.values() if record.body]
        packed += [data for key, data in self._world.bucket.objects.items() if key.startswith("bodies/")]
        return repr((self._world.table.items, spooled, list(map(gzip.decompress, packed))))

    # At the end

    def is_settled(self):
        return not self._spool() and not any(job.status in UNFINISHED for job in self.all_jobs())

    def settle(self, minutes=180, a_day_later=lambda: None):
        """Leave the system to itself, then check what it has come to, and what it keeps a day and a month later."""
        world = self._world
        world.calm()
        world.minutes(minutes, until=lambda: self.is_settled() and world.stream.idle and world.queue.idle)
        if self._to_be_erased or self.removed:
            world.minutes(7)
        self._check_endings()
        self._check_tenants_erased()
        self._later(1.1 * DAY)
        self._check_alarms()
        self._check_storage()
        a_day_later()
        self._later(31 * DAY)
        self._check_expiry()
        self._check_logs()
        self.require(not world.network.calls["worker", "send_message_batch"], "a worker sent to its own queue")
        assert not self.broken, "\n".join(map(repr, self.broken[:5]))

    def _later(self, seconds):
        self._clock.sleep(seconds)
        self._world.table.expire()
        self._world.minutes(2)
        self._world.table.expire()

    def _check_endings(self):
        self.require(not self._spool(), "stuck", "the spool")
        for fact in self.facts.values():
            self.require(fact.pk in self.records or not fact.acknowledged, "lost", fact.id)
            jobs = self.jobs[fact.pk]
            for job in jobs.values():
                self.counts[f"ended {job.status}"] += 1
                self.require(job.status not in UNFINISHED, "stuck", job)
                self.require(self._ended_rightly(fact, job), "ended wrongly", job)
            if (record := self.records.get(fact.pk)) and record.job_items:
                self.counts["events with named handlers"] += 1
                is_open = {handler for handler, job in jobs.items() if job.status in OPEN}
                # A job that ends alone stays among its event's open jobs until the next one ends.
                is_counted = jobs.keys() == set(record.job_items) and is_open <= set(record.open_jobs)
                self.require(is_counted and bool(is_open) == bool(record.open_jobs), "miscounted", record)
                self.require((record.status in OPEN) == bool(is_open), "stuck", record)
            if any(job.attempts for job in jobs.values()) and not fact.may_end:
                self.require(jobs.keys() >= fact.handlers, "a handler was left out", record)
        for subject, runs in self._effects.items():
            unexcused = sum(not (each.harmed or excused) for each, excused in runs)
            self.require(unexcused <= 1 + self.reopened[subject], "a step ran twice", subject)

    def _check_tenants_erased(self):
        """Only a failed job holds an erasure back, and only if it may have asked for it."""
        for fact, asked_at in self._to_be_erased:
            jobs = self.jobs[fact.pk].values()
            # A later copy is stored like any later delivery, if the first was still in the spool.
            was_in_time = fact.pk in self.records and self.records[fact.pk].received_at <= asked_at
            if was_in_time and not any(job.status == "failed" and job.history for job in jobs):
                self.counts["events erased with their tenant"] += 1
                self.require(self.records[fact.pk].status == "erased", "not erased", fact.id)
                for item in (self.records[fact.pk], *jobs):
                    self._check_erased(item)

    def _ended_rightly(self, fact, job):
        match job.status:
            case "done":
                return fact.handled_by[job.handler] or "imported" in fact.may_end or fact.type in ONLY_SIGNALS
            case "unhandled":
                return not fact.handlers
            case "failed" if "never came" in job.reason:
                return job.finished_at >= (job.replayed_at or job.received_at) + 4 * MINUTE
            case "failed" if "no longer kept" in job.reason:  # An operator ended the event before it was routed.
                return any(each.type == "stock" and each.may_end for each in self.facts.values())
            case "failed":
                return job.history[-1].outcome == "permanent" or job.spent == job.allowed
            case "erased":
                return fact.payload["customer"] in self._erased_customers or "erased with its tenant" in fact.may_end
        return job.status in (*fact.may_end, "superseded", "cancelled", *UNFINISHED)

    def _check_alarms(self):
        failed = Counter(job.source for job in self.all_jobs() if job.status == "failed")
        names = {(job.source, job.handler) for job in self.all_jobs() if job.status == "failed"}
        metric, subjects = self._world.metric, " ".join(subject for subject, _ in self._world.topic.messages)
        self.require(metric("FailedEvents") == sum(min(each, 100) for each in failed.values()), "failed unseen")
        for source, handler in names:
            subject = source if handler == DEFAULT_HANDLER else f"{source} ({handler})"
            self.require(f"events of {subject} have failed" in subjects, "failed unannounced", subject)
        self.require(metric("SilentSources") == len(self._world.config.sources), "silence unseen")
        self.require(metric("Heartbeat") == 1, "the watchdog did not recover")

    def _check_storage(self):
        objects = {
            key: data
            for key, data in self._world.bucket.objects.items()
            if not key.startswith(("quarantine/", "erasures/"))
        }
        named = {record.s3_key for record in self.records.values() if record.s3_key}
        self.require(named <= objects.keys(), "lost", sorted(named - objects.keys()))
        self.require(objects.keys() <= named, "an object was left behind", sorted(objects.keys() - named))
        for record in self.records.values():
            data = record.body or objects.get(record.s3_key)
            if record.source == "private" and record.status not in OPEN:
                self.require(not data or self._may_yet_run(record), "kept past its retention", record)
            elif record.status != "erased" and record.loss != "imported":
                self.require(data and json.loads(gzip.decompress(data))["id"] == record.id, "lost", record)

    def _may_yet_run(self, record):
        """An event that no handler ran stays whole for three days, counted from the end of a debounce's wait."""
        if record.type == "stock":  # It stays whole for the jobs that wait for it.
            return self._clock.now < record.finished_at + 4 * DAY + 8 * MINUTE
        statuses = {job.status for job in self.jobs[record.pk].values()}
        return statuses & {"unhandled", "superseded"} and self._clock.now < record.finished_at + 3 * DAY + 10 * MINUTE

    def _check_expiry(self):
        self.require(not any(key.startswith("quarantine/") for key in self._world.bucket.objects), "never expired")
        failed = [job.pk for job in self.all_jobs() if job.status == "failed"]
        left = {*self.records, *(job.pk for job in self.all_jobs())}
        self.require(left <= set(failed), "never expired", left - set(failed))
        self.require(len(failed) == self.counts["ended failed"] and self.records.keys() >= set(failed), "lost", failed)

    def _check_logs(self):
        text = repr((self._world.log, self._world.topic.messages))
        words = {
            *re.findall(r"[0-9a-f]{64}|secret-\w+", text),
            *(each for each in (CARD, DROPPED, "@example.com") if each in text),
        }
        self.require(words.isdisjoint(self.private), "private text in a log", words & self.private)
        for line in self._world.log:
            self.require("error" not in line or _EXPECTED_ERRORS.fullmatch(line["error"]), "an odd error", line)
