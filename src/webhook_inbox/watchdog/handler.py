"""The watchdog's tasks, in order. Each runs even if another fails or has more work than time."""

from collections.abc import Callable
from functools import partial

from webhook_inbox.catch_up import id_changes, schedule
from webhook_inbox.runtime import certificates, http
from webhook_inbox.runtime.services import Context, Services
from webhook_inbox.senders.types import Certificates
from webhook_inbox.watchdog import cleanup, field_paths, monitoring, oversized, recheck, spool_drain, waking
from webhook_inbox.watchdog.run import WatchdogRun


class Watchdog:
    def __init__(
        self,
        services: Services,
        post: http.Post = http.post,
        certificates: Certificates = certificates.fetch,
    ) -> None:
        self._services, self._post = services, post
        self._upkeep: dict[str, Callable[[WatchdogRun], object]] = {
            "wake": waking.wake_jobs,
            "spool": spool_drain.drain,
            "quarantine": partial(recheck.recheck_all, certificates=certificates),
            "ids": lambda run: id_changes.note(run.services),
            "catch-up": _schedule_catch_up,
            "cleanup": cleanup.remove_expired,
            "orphans": cleanup.remove_orphans,
            "paths": field_paths.report_unmatched,
            "oversized": oversized.report,
        }

    def __call__(self, event: object, context: Context) -> dict[str, object]:
        run = WatchdogRun(self._services, context.get_remaining_time_in_millis() / 1000, self._post)
        with run.task("spool age"):  # First, since it needs no table, and tells of a table that is down.
            run.log("spool measured", {"SpoolSeconds": round(run.spool_seconds())})
        with run.task("state"):
            if not run.take_lease():
                return {"overlapped": True}
        for name, task in self._upkeep.items():
            with run.task(name):
                task(run)
        if run.state.rev:  # Without its state it would take every source for a new one.
            monitoring.monitor(run)
            with run.task("state"):
                run.save_state()
        run.log("watchdog ran", {"Heartbeat": int(not run.failed)}, failed_tasks=run.failed)
        return {"failed_tasks": run.failed, "problems": run.problems}


def _schedule_catch_up(run: WatchdogRun) -> None:
    for name, source in run.services.config.sources.items():
        if source.catch_up and schedule.is_scheduled(run.services, source.catch_up):
            with run.task("catch-up"):
                schedule.schedule(run.services, name, source.catch_up.every)
