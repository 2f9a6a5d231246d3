"""Compares `inbox stats` with what the ledger saw being sent and run."""

from collections import Counter

from tests.proof.cues import ONLY_SIGNALS
from webhook_inbox.tools.admin import stats
from webhook_inbox.tools.admin.events import Selection
from webhook_inbox.units import iso


def check(world, ledger):
    def counted(*by, field="count", **selection):
        rows = world.operate(lambda operator: stats.count(operator, Selection(**selection), by)).rows
        return +Counter({tuple(row[key] for key in by): row[field] for row in rows})

    def agree(found, expected, what):
        ledger.require(found == expected, "stats miscounted", (what, found - expected, expected - found))

    # A fact is one event however often it was delivered or replayed. An id that was only imported is not traffic.
    stored = {pk: record for pk, record in ledger.records.items() if record.loss != "imported"}
    facts = [ledger.facts[pk] for pk in stored]

    def type_of(fact):
        """An imported id has no type. It counts once a delivery of it, which was on its way, has been erased."""
        was_imported = "imported" in fact.may_end and stored[fact.pk].loss == "erased" and not stored[fact.pk].type
        return None if was_imported else fact.type

    by_day = Counter((iso(stored[fact.pk].received_at)[:10], fact.source, type_of(fact)) for fact in facts)
    agree(counted("day", "source", "type"), by_day, "by day")

    whole = [fact for fact in facts if stored[fact.pk].status != "erased"]
    by_tenant = Counter((fact.tenant,) for fact in whole if fact.tenant)
    agree(Counter({key: number for key, number in counted("tenant").items() if key != (None,)}), by_tenant, "by tenant")
    for (tenant,) in by_tenant:
        types = Counter((fact.type,) for fact in whole if fact.tenant == tenant)
        agree(counted("type", tenant=tenant), types, tenant)

    jobs = [job for fact in facts for job in ledger.jobs[fact.pk].values()]
    done = Counter(
        (job.handler,) for job in jobs if job.status == "done" and job.type not in ONLY_SIGNALS and job.attempts
    )
    found = counted("handler", status="done")
    never_ran = Counter((job.handler,) for job in jobs if job.status == "done" and not (job.attempts or job.is_plain))
    agree(Counter({key: number for key, number in found.items() if key != (None,)}), done + never_ran, "done")
    agree(
        counted("handler", field="failed"), Counter((job.handler,) for job in jobs if job.status == "failed"), "failed"
    )
    ledger.counts["events that stats counted"] += len(facts)
