"""The watchdog's chores, in order. Each runs even if another fails or has more work than time."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from webhook_inbox.catch_up import period, schedule
from webhook_inbox.model.control import Policy, SourcePolicies
from webhook_inbox.runtime import certificates, http
from webhook_inbox.runtime.services import Context, Services
from webhook_inbox.senders.types import Certificates
from webhook_inbox.watchdog import (
    canary,
    cleanup,
    oversized,
    recheck,
    report,
    source_state,
    spool_drain,
    tenants,
    unmatched_paths,
    waking,
)
from webhook_inbox.watchdog.run import WatchdogRun

Chores = dict[str, Callable[[WatchdogRun], object]]


class Watchdog:
    def __init__(
        self,
        services: Services,
        post: http.Post = http.post,
        certificates: Certificates = certificates.fetch,
    ) -> None:
        self._services, self._post = services, post
        self._upkeep: Chores = {
            "wake": waking.wake_jobs,
            "spool": spool_drain.drain,
            "tenants": partial(tenants.tend, certificates=certificates),
            "quarantine": partial(recheck.recheck_all, certificates=certificates),
            "ids": lambda run: period.note_id_forms(run.services),
            "catch-up": _schedule_catch_up,
            "cleanup": cleanup.remove_expired,
            "orphans": cleanup.remove_orphans,
            "paths": unmatched_paths.search,
            "oversized": oversized.search,
        }
        # These chores need the stored state, without which they would take every source for a new one.
        self._monitoring: Chores = {
            "settings": _record_settings,
            "canary": _send_canary,
            "keys": _look_at_keys,
            "health": report.report,
            "state": WatchdogRun.save_state,
        }

    def __call__(self, event: object, context: Context) -> dict[str, object]:
        run = WatchdogRun(self._services, context.get_remaining_time_in_millis() / 1000, self._post)
        # The spool's age is measured first, since that needs no table and shows when the table is down.
        with run.task("spool age"):
            run.log("spool measured", {"SpoolSeconds": round(run.spool_seconds())})
        with run.task("state"):
            if not run.take_lease():
                return {"overlapped": True}
        _do_each(run, self._upkeep)
        if run.state.rev:
            _do_each(run, self._monitoring)
        run.log("watchdog ran", {"Heartbeat": int(not run.failed)}, failed_tasks=run.failed)
        return {"failed_tasks": run.failed, "problems": sorted(problem.key for problem in run.findings.problems)}


def _do_each(run: WatchdogRun, chores: Chores) -> None:
    for name, chore in chores.items():
        with run.task(name):
            chore(run)


def _schedule_catch_up(run: WatchdogRun) -> None:
    for name, source in run.services.config.sources.items():
        if source.catch_up and schedule.is_scheduled(run.services, source.catch_up):
            with run.task("catch-up"):
                schedule.schedule(run.services, name, source.catch_up.every)


def _record_settings(run: WatchdogRun) -> None:
    """After a deploy has changed the configuration, store each source's policy and the configuration's digest."""
    config = run.services.config
    digest = config.digest()
    if run.state.config_digest == digest:
        return
    policies = {name: Policy(source.retention, source.mask) for name, source in config.sources.items()}
    run.table.change(run.table.load(SourcePolicies()), lambda item: replace(item, policies=item.policies | policies))
    run.state = replace(run.state, config_digest=digest)


def _send_canary(run: WatchdogRun) -> None:
    run.state = replace(run.state, canary=canary.check(run.services, run.state.canary))
    run.state = replace(run.state, canary=canary.send(run.services, run.state.canary, run.post))


def _look_at_keys(run: WatchdogRun) -> None:
    run.state = source_state.with_keys(run.services, run.state)
