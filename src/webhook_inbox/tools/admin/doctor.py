"""Checks a deployment from end to end. Each check stands alone, so one that cannot be made hides no other."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from packaging.version import Version

from webhook_inbox.alerts.checks.facts import PERSISTS_FOR
from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.catch_up import schedule
from webhook_inbox.catch_up.checks import subscriptions
from webhook_inbox.config import CANARY
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.control import CanaryState, Pauses, WatchdogState
from webhook_inbox.model.event import EventRecord, event_key
from webhook_inbox.model.versions import UPGRADE
from webhook_inbox.runtime.indexes import NoTenantIndex
from webhook_inbox.runtime.scheduler import RUNNABLE
from webhook_inbox.tools.admin import account, alerts, scheduled, unmatched
from webhook_inbox.tools.admin.aws_errors import explain, is_denial
from webhook_inbox.tools.admin.status import queue_backlog, status
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.project import distribution, inspection
from webhook_inbox.tools.project.inspection import Variables
from webhook_inbox.units import MINUTE, span
from webhook_inbox.watchdog import canary, source_state

Verdict = Literal["ok", "warning", "problem", "could not check"]
_Findings = Iterator[tuple[Verdict, str]]

# An account needs this much concurrency. A new one gets 10, which one burst can use up, and an established one 1,000.
_ENOUGH_CONCURRENCY = 50
# The processors get a quarter of the account's limit, so that no backlog can starve the receiver.
_PROCESSORS_SHARE = 0.25
# Lambda accepts no lower limit on a queue's workers.
_FEWEST_WORKERS = 2
# A stream has a shard for each partition. A new table takes 4,000 writes a second, and a partition takes 1,000.
_ASSUMED_SHARDS = 4
# More workers than this are more likely to overwhelm a database than to be needed.
_MOST_WORKERS_ADVISED = 50
# AWS says only that a new or changed mapping may take "several minutes" to start polling.
_MAPPING_STARTS_WITHIN = 10 * MINUTE
# A canary gets this many seconds, which covers the cold starts of the receiver and the processor.
_CANARY_WITHIN = 20
_FIRST_LOOK, _LONGEST_LOOK = 0.25, 5
_SPOOL_ADVICE = 'Spooled events run up to a minute late. Look for "delivery spooled" in the receiver\'s log.'


class Finding(NamedTuple):
    check: str
    verdict: Verdict
    detail: str


def examine(target: Target, variables: Callable[[], Variables] = dict) -> Iterator[Finding]:
    """Make every check, and yield what each finds. `variables` gives the environment in which the handlers load."""
    checks = _EVERYWHERE if target.is_local else _IN_AWS | _EVERYWHERE
    if target.services.config.has_tenants:
        checks = checks | {"tenant index": _tenant_index}
    checks = checks | {"handlers": lambda target: _handlers(target, variables())}
    for name, check in checks.items():
        try:
            yield from (Finding(name, verdict, detail) for verdict, detail in check(target))
        except AWS_ERRORS as error:
            yield Finding(name, "could not check" if is_denial(error) else "problem", explain(error))
        except (ConfigError, InboxError) as error:
            yield Finding(name, "problem", " ".join(str(error).split()))


def mapping_starts_within(target: Target) -> float:
    """Return how much longer a mapping that the last deploy made may take to start."""
    deployed_at = target.described.updated_at if target.described else 0
    return max(0, deployed_at + _MAPPING_STARTS_WITHIN - target.services.clock())


def _output(target: Target, name: str) -> str:
    return target.described.outputs.get(name, "") if target.described else ""


def _state(target: Target) -> WatchdogState:
    return target.services.table.load(WatchdogState())


def _subscription(target: Target) -> _Findings:
    if problem := alerts.problem(target):
        yield "problem", f"{problem.summary} {problem.advice}"
    else:
        yield "ok", "Alerts reach chat or a confirmed subscriber."


def _library(target: Target) -> _Findings:
    theirs, ours = _output(target, "LibraryVersion"), distribution.version()
    versions = f"The stack runs Webhook Inbox {theirs}, and this command is {ours}."
    if Version(theirs) > Version(ours):
        yield "warning", f"{versions} It will refuse to change the stack. {UPGRADE}"
    elif Version(theirs) < Version(ours):
        yield "warning", f"{versions} Run `inbox upgrade`, then deploy."
    else:
        yield "ok", f"The stack and this command are both {ours}."


def _stream_mapping(target: Target) -> _Findings:
    return _mapping(target, _output(target, "ProcessorMapping"), "events are stored and never run")


def _queue_mapping(target: Target) -> _Findings:
    return _mapping(target, _output(target, "QueueMapping"), "retries and queued jobs never run")


def _mapping(target: Target, mapping: str, consequence: str) -> _Findings:
    state, last_result = account.mapping_state(target.services.clients, mapping)
    if state not in ("Enabled", "Enabling", "Creating", "Updating"):
        enable = f"`aws lambda update-event-source-mapping --uuid {mapping} --enabled`"
        yield "problem", f"The mapping is {state}, so {consequence}. Run {enable}."
    elif last_result.startswith("PROBLEM"):
        yield "warning", f"Its last invocation ended with {last_result}. Read the processor's log."
    else:
        yield "ok", f"{state}."


def _concurrency(target: Target) -> _Findings:
    limit, workers = account.concurrency(target.services.clients), _output(target, "QueueConcurrency")
    on_stream = _ASSUMED_SHARDS * int(_output(target, "ParallelizationFactor") or 1)
    if limit < _ENOUGH_CONCURRENCY:
        left = max(0, limit - on_stream - int(workers or 0) - 1)  # The last 1 is the watchdog.
        room = f"Only {limit} functions may run at once, and a backlog leaves about {left} for the receiver"
        yield "warning", f"{room}, so a burst is throttled. Raise the limit in Service Quotas."
    else:
        yield "ok", f"{limit} functions may run at once."
    if workers:
        yield _workers(int(workers), on_stream, limit)


def _workers(workers: int, on_stream: int, limit: int) -> tuple[Verdict, str]:
    room = int(limit * _PROCESSORS_SHARE) - on_stream
    if room < _FEWEST_WORKERS and on_stream > _ASSUMED_SHARDS:
        risk = f"The stream runs about {on_stream} processors at once, so a backlog could throttle deliveries."
        return "warning", f"{risk} Lower ParallelizationFactor in samconfig.toml's parameter_overrides, and deploy."
    most = max(_FEWEST_WORKERS, room)
    advised = min(most, _MOST_WORKERS_ADVISED)
    change = f"set QueueConcurrency={advised} in samconfig.toml's parameter_overrides, and deploy"
    running = f"QueueConcurrency is {workers}, and the stream runs about {on_stream} more processors"
    if workers > most:
        return "warning", f"{running}, so a backlog could throttle deliveries. To be safe, {change}."
    advice = f" To drain a backlog faster, {change}." if workers < advised else ""
    return "ok", f"{running}. QueueConcurrency may be up to {most} in this account.{advice}"


def _network(target: Target) -> _Findings:
    subnets = target.described.subnets if target.described else ()
    if not subnets:
        yield "ok", "The processor is in no VPC."
    elif cut_off := account.subnets_without_sqs(target.services.clients, subnets):
        fix = "Add a NAT gateway, or an interface endpoint for SQS with private DNS."
        yield "problem", f"No route to SQS was found from {', '.join(cut_off)}, and the run queue needs one. {fix}"
    else:
        yield "ok", "The processor's subnets have a route to SQS."


def _alarms(target: Target) -> _Findings:
    """Warn of alarms that are going off. An alarm outlasts its cause by some minutes, so it is not a problem."""
    firing = account.firing_alarms(target.services.clients, target.services.stack.name)
    if firing:
        yield "warning", f"In alarm: {', '.join(firing)}. `inbox explain {firing[0]}` says what to do."
    else:
        yield "ok", "No alarm is going off."


def _configuration(target: Target) -> _Findings:
    state, deployed_at = _state(target), target.described.updated_at if target.described else 0
    if (state.ran_at or 0) <= deployed_at:
        yield "could not check", "The watchdog has not run since the last deploy. Try again in a minute."
    elif state.config_digest != target.services.config.digest():
        yield "problem", "The deployed inbox.toml, or its library, differs from this one. Deploy, or update this copy."
    else:
        yield "ok", "The deployed inbox.toml is the same as this one."


def _secrets(target: Target) -> _Findings:
    services = target.services
    known = source_state.with_keys(services, source_state.with_last_events(services, _state(target))).sources
    missing = [name for name in services.config.sources if not known[name].has_key]
    for name in missing:
        yield "problem", f"{name} has no usable key, so it answers 503. Run {target.command(f'secret set {name}')}."
    if not missing:
        yield "ok", "Every source has a key."
    if any(source.has_tenant_keys for source in services.config.sources.values()):
        yield from _switched_to_own_keys(target)


def _switched_to_own_keys(target: Target) -> _Findings:
    """No command gives a key to a source whose tenants have their own, so such a key dates from before a switch."""
    keys = target.services.signing_keys()
    for name, source in target.services.config.sources.items():
        if source.has_tenant_keys and keys.get(name):
            retire = target.command(f"secret retire {name} --force")
            yield (
                "warning",
                f'{name} still has a key from before it was switched to tenants = "own-keys", and its old URL now '
                "answers 404. Switch it back in inbox.toml, add a new source for the tenants beside it, and deploy. "
                f"If the sender no longer uses the old URL, run {retire} once for each old key. "
                "The tenants keep their keys.",
            )


def _canary(target: Target) -> _Findings:
    """Send a canary and wait for it, or judge the watchdog's last one if these credentials may not read its key."""
    services = target.services
    try:
        sent = canary.send(services, CanaryState(), target.post)
    except AWS_ERRORS:
        yield _watchdogs_canary(target)
        return
    if sent.error:
        yield "problem", f"A signed request to {services.stack.base_url} got {sent.error}. Read the receiver's log."
        return
    # The receiver answers only once the event is in the table or the spool, and this read is consistent.
    if sent.pending and not services.table.get(EventRecord, event_key(CANARY, sent.pending)):
        yield "problem", f"The table did not take the test event, so it went to the spool in S3. {_SPOOL_ADVICE}"
        return
    patience, pause = _CANARY_WITHIN + mapping_starts_within(target), _FIRST_LOOK
    while (sent := canary.check(services, sent)).pending and sent.checked_at - sent.sent_at < patience:
        time.sleep(pause)
        pause = min(pause * 1.25, _LONGEST_LOOK)
    if sent.pending:
        queued = queue_backlog(services)
        behind = f" It may be behind {queued:,} or more jobs in the run queue." if queued > 1 else ""
        yield (
            "problem",
            f"The test event was stored, and not run in {span(patience)}.{behind} Read the processor's log.",
        )
    else:
        yield "ok", "A signed request went through the public URL, and was processed."


def _watchdogs_canary(target: Target) -> tuple[Verdict, str]:
    last = _state(target).canary
    if last.error:
        return "problem", f"The watchdog's last signed request got {last.error}. Read the receiver's log."
    if last.finished_at is None:
        return "could not check", "These credentials cannot send a test event, and the watchdog's has not finished yet."
    took = last.finished_at - last.sent_at
    if took > _CANARY_WITHIN and not mapping_starts_within(target):
        late = f"The watchdog's last test event took {span(took)}, so it waited in the spool or behind a backlog."
        return "problem", f"{late} {_SPOOL_ADVICE}"
    age = target.services.clock() - last.finished_at
    verdict: Verdict = "ok" if age < PERSISTS_FOR else "problem"
    return (
        verdict,
        f"These credentials cannot send a test event. The watchdog's last one was processed {span(age)} ago.",
    )


def _health(target: Target) -> _Findings:
    problems = status(target.services, target.created_at).problems
    for problem in problems:
        yield "problem", f"{problem.summary} {problem.advice.partition(' Run `inbox doctor')[0]}"
    for name in target.services.table.load(Pauses()).sources:
        resume = target.command(f"resume {name.replace('/', ' --handler ')}")
        yield "warning", f"{name} is paused. {resume} runs the events that are waiting."
    if not problems:
        yield "ok", "No source is silent, and nothing is stuck or failing."


def _tenant_index(target: Target) -> _Findings:
    services = target.services
    try:
        next(services.indexes().of_tenant(CANARY, CANARY), None)
    except NoTenantIndex:
        keys = "[{AttributeName=tenant_pk,KeyType=HASH},{AttributeName=tenant_sk,KeyType=RANGE}]"
        projection = "{ProjectionType=INCLUDE,NonKeyAttributes=[type,key_id]}"
        create = (
            f"aws dynamodb update-table --table-name {services.table.name} --attribute-definitions "
            "AttributeName=tenant_pk,AttributeType=S AttributeName=tenant_sk,AttributeType=N "
            f"--global-secondary-index-updates 'Create={{IndexName=tenant,KeySchema={keys},Projection={projection}}}'"
        )
        yield (
            "problem",
            f"No tenant can be listed or erased. If the index is filling, wait. If it is missing, run `{create}`.",
        )
    else:
        yield "ok", "The table can be searched by tenant."


def _removed_sources(target: Target) -> _Findings:
    services, state = target.services, _state(target)
    indexes, configured = services.indexes(state), services.config.sources
    waiting = {queue.source for queue in indexes.queues() if queue.lane in (*RUNNABLE, "failed")} - {
        services.config.canary.name
    }
    stored = {name for name in state.sources.keys() - configured if indexes.last_event_at(name)}
    keyed = set[str]()
    with suppress(*AWS_ERRORS):  # If the keys cannot be read, another check reports that.
        keyed = set(services.signing_keys())
    left = sorted((waiting | stored | keyed) - configured.keys())
    for name in left:
        gone = f"{name} is no longer in inbox.toml"
        if name in waiting:
            discard = target.command(f"discard --source {name}")
            yield "problem", f"{gone}, and has events that are not done. Put it back, or run {discard}."
        elif name in stored:
            yield "warning", f"{gone}, and its events remain. To change only its URL, keep its name and set `path`."
        if name in keyed:
            yield "warning", f"{gone}, and still has a key. Run {target.command(f'secret retire {name}')}."
    if not left:
        yield "ok", "No source that was removed from inbox.toml still has events or keys."


def _handlers(target: Target, variables: Variables) -> _Findings:
    routes = inspection.routes(target.project, target.services.stack.environment, variables)
    yield "ok", "The handlers load, and match the sources in inbox.toml."
    needed = inspection.with_cues(routes)
    yield from subscriptions(schedule.states(target.services), needed, target.services.stack.option)
    for warning in unmatched.among_latest(target.services, routes):
        yield "warning", warning
    for handler in scheduled.outdated(target.services, routes):
        retime = target.command(f"retime --handler {handler}")
        yield "warning", f"Jobs of {handler} are waiting for longer than its present settings ask. Run {retime}."


_IN_AWS: dict[str, Callable[[Target], _Findings]] = {
    "library": _library,
    "alarm subscription": _subscription,
    "stream mapping": _stream_mapping,
    "queue mapping": _queue_mapping,
    "concurrency": _concurrency,
    "network": _network,
    "alarms": _alarms,
}
_EVERYWHERE: dict[str, Callable[[Target], _Findings]] = {
    "configuration": _configuration,
    "secrets": _secrets,
    "canary": _canary,
    "health": _health,
    "removed sources": _removed_sources,
}
