"""`make smoke`: checks on a deployed stack what AWS's documentation leaves open and no emulator can settle.

It uses only canaries, which run no handler and appear in no list.
"""

import codecs
import gzip
import hmac
import json
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import boto3
import click
from msgspec.structs import replace

from webhook_inbox.aws.clients import AWS_ERRORS, Clients
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.config import CANARY
from webhook_inbox.errors import ConfigError
from webhook_inbox.model import lifecycle
from webhook_inbox.model.event import event_key, new_event
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.item import random_id
from webhook_inbox.runtime import http
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.runtime.store import compress
from webhook_inbox.senders import Delivery
from webhook_inbox.tools.project import Project
from webhook_inbox.units import DAY

from .mailbox import Mailbox
from .processes import eventually

JSON = {"content-type": "application/json"}
# Shorter than the minute after which the watchdog would wake an event that the stream had missed.
STREAM_SECONDS = 45
# Long enough to tell from no delay, with this machine's clock a little off; and past the watchdog's minute.
DELAY_SECONDS = (15, 120)
# Room for a cold start, and for Lambda's pollers to wake.
LATE_SECONDS = 30
ALARM_SECONDS = 120
# Long enough for an invocation to show in its log.
LOG_SECONDS = 15
# Lambda stops a chain of invocations at about 16, if it takes the chain for a loop.
RETRIES = 20


def within(seconds, probe):
    with suppress(TimeoutError):
        return bool(eventually(probe, seconds))
    return False


def canary(text=b"", event_id=None):
    return b'{"id": "%b", "text": "%b"}' % ((event_id or random_id()).encode(), text)


class Smoke:
    """Each check yields (passed, finding). None marks a finding that is a gateway's known limit."""

    def __init__(self, project, environment, profile, delay_seconds):
        self.delay_seconds = delay_seconds
        settings = project.sam(environment)
        session = boto3.Session(profile_name=profile or settings.get("profile"), region_name=settings.get("region"))
        self.client = session.client
        [described] = self.client("cloudformation").describe_stacks(StackName=settings["stack_name"])["Stacks"]
        self.outputs = {each["OutputKey"]: each["OutputValue"] for each in described["Outputs"]}
        self.is_rest = {each["ParameterKey"]: each["ParameterValue"] for each in described["Parameters"]}[
            "Gateway"
        ] == "rest"
        self.stack = Stack.from_outputs(described["StackName"], self.outputs)
        self.inbox = Services(project.config(environment), self.stack, Clients(session._session))
        self.key = Secret(self.inbox.clients, self.stack.canary_key).read().encode()

    def post(self, body, headers=JSON):
        now = str(int(time.time()))
        signed = {"x-timestamp": now, "x-signature": hmac.digest(self.key, f"{now}.".encode() + body, "sha256").hex()}
        return http.post(Delivery("POST", headers | signed, body, self.stack.url(CANARY)), timeout=60).status

    def bodies(self):
        """A signature fits only if the gateway passed every byte."""
        latin = {"content-type": "application/json; charset=iso-8859-1"}
        for name, body, headers, promised in (
            ("UTF-8 and CR LF", canary("ğ😀".encode()) + b"\r\n", JSON, True),
            ("invalid UTF-8", canary(b"\xe9"), JSON, self.is_rest),
            ("a byte-order mark", codecs.BOM_UTF8 + canary(), JSON, self.is_rest),
            ("a Latin-1 charset", canary(b"\xe9"), latin, self.is_rest),
            ("no Content-Type", canary(b"\xe9"), {}, False),
            ("gzip", gzip.compress(canary()), JSON | {"content-encoding": "gzip"}, False),
        ):
            status = self.post(body, headers)
            verdict = True if status == 200 else False if promised else None
            yield verdict, f"A body with {name} {'arrives unchanged' if status == 200 else f'gets {status}'}"

    def sizes(self):
        for megabytes in (5, 9):
            try:
                status = self.post(canary(b"x" * megabytes * 10**6))
            except ConnectionError:
                yield True, f"A body of {megabytes} MB has its connection closed"
            else:
                yield status >= 400, f"A body of {megabytes} MB gets {status}"

    def stream(self):
        event_id, table = random_id(), self.inbox.table

        def handled():
            return (found := self.done(event_id)) and not found.wakes

        def rewritten(status):
            """When the write was made."""
            now = time.time()
            table.change(self.record(event_id), lambda found: replace(found, status=status, wakes=0, due_at=None))
            return now

        self.post(canary(event_id=event_id))
        yield (started := within(STREAM_SECONDS, handled)), "A new event wakes the processor"
        if not started:
            return
        replayed_at = rewritten("received")
        woken = within(STREAM_SECONDS, handled) and within(LOG_SECONDS, lambda: self.invoked(replayed_at))
        yield woken, "A replayed event wakes the processor"
        # Other traffic may wake it during a try, so one quiet try is enough.
        tries = (rewritten("done") for _ in range(4))
        quiet = any(not within(LOG_SECONDS, lambda at=at: self.invoked(at)) for at in tries)
        yield quiet, "Another write does not wake the processor (run this while no deliveries flow)"

    def delays(self):
        """Canaries are made retries, which only a delayed message can run before the watchdog would."""
        ids = {seconds: random_id() for seconds in sorted(self.delay_seconds)}
        for seconds, event_id in ids.items():
            self.post(canary(event_id=event_id))
            if not within(STREAM_SECONDS, partial(self.done, event_id)):
                yield False, "A canary did not finish, so no delay was tried"
                return
            self.retry(event_id, seconds)
        for seconds, event_id in ids.items():
            within(seconds + STREAM_SECONDS, partial(self.done, event_id))
            if (record := self.done(event_id)) and not record.wakes:
                late = record.finished_at - record.woken_at - seconds  # Whatever this machine's clock says.
                yield -2 < late < LATE_SECONDS, f"The run queue holds a retry of {seconds} s for {seconds + late:.0f} s"
            else:
                yield False, f"The run queue does not deliver a retry of {seconds} s at its time"

    def retries(self):
        """If Lambda took them for a loop and dropped one, the next would wait a minute for the watchdog.

        A run of catch-up that has no request fails each attempt. A `spent` below zero gives it more, with short waits.
        """
        now, table = time.time(), self.inbox.table
        record = replace(new_event(CANARY, random_id(), now, 1), is_catch_up_run=True, body=compress(b""))
        [job] = EventJobs.new(replace(record, expires=int(now + DAY))).jobs.values()
        table.put(replace(job, spent=-RETRIES))

        seen = 0
        while seen <= RETRIES and within(STREAM_SECONDS, lambda seen=seen: self.record(record.id).attempts > seen):
            seen = self.record(record.id).attempts
        self.inbox.store.close(table.event(record.pk), "discarded", self.inbox.config, lifecycle.if_open)
        if seen > RETRIES:
            yield True, f"{RETRIES} retries in a row are run"
        else:
            yield False, f"Retries stop after attempt {seen}. Look at the processor's RecursiveInvocationsDropped"

    def record(self, event_id):
        return self.inbox.table.job(event_key(CANARY, event_id))

    def done(self, event_id):
        return (record := self.record(event_id)) and record.status == "done" and record

    def retry(self, event_id, seconds):
        now = time.time()
        waiting = {"status": "retrying", "due_at": now + seconds, "woken_at": now, "wakes": 0}
        self.inbox.table.change(self.record(event_id), lambda record: replace(record, **waiting))

    def invoked(self, since):
        request = {"logGroupName": self.outputs["ProcessorLog"], "startTime": int(since * 1000) + 1}
        pages = self.client("logs").get_paginator("filter_log_events").paginate(**request, filterPattern="START")
        return any(page["events"] for page in pages)

    def alarm(self):
        sqs, sns, name = self.client("sqs"), self.client("sns"), f"{self.stack.name}.receiver-throttled"
        mailbox, reason = Mailbox(sqs), "A test by `make smoke`. Nothing is wrong."
        subscription = None
        try:
            subscription = mailbox.subscribe(sns, self.stack.topic)
            for state in ("OK", "ALARM", "OK"):  # Only a change of state notifies.
                self.client("cloudwatch").set_alarm_state(AlarmName=name, StateValue=state, StateReason=reason)
                if state == "ALARM":
                    reached = within(ALARM_SECONDS, lambda: name in json.dumps(mailbox.messages()))
        finally:
            if subscription:
                sns.unsubscribe(SubscriptionArn=subscription)
            sqs.delete_queue(QueueUrl=mailbox.url)
        yield reached, "A forced alarm reaches a subscriber"

    def tidy(self, since):
        """An unreadable canary ends `failed`, and would never expire."""
        for entry in self.inbox.indexes().timeline([CANARY], since):
            event = self.inbox.table.event(entry.pk)
            if event and event.status == "failed":
                self.inbox.store.close(event, "discarded", self.inbox.config, lifecycle.if_open)


@click.command("make smoke")
@click.option("--project", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
@click.option("--config-env", default="default")
@click.option("--profile")
@click.option(
    "--delay",
    type=click.IntRange(5, int(lifecycle.LONGEST_QUEUE_DELAY)),
    multiple=True,
    default=DELAY_SECONDS,
    show_default=True,
    help="A delay of the run queue to try, in seconds. Repeat it for several.",
)
@click.option("--yes", is_flag=True, help="Do not ask.")
def main(project, config_env, profile, delay, yes):
    started_at, verdicts = time.time() - 60, []
    try:
        smoke = Smoke(Project.find(project), config_env, profile, delay)
        if not yes:
            click.confirm(f"Send canaries to {smoke.stack.name}, and a test alarm to its subscribers?", abort=True)
        for check in (smoke.bodies, smoke.sizes, smoke.stream, smoke.delays, smoke.retries, smoke.alarm):
            for passed, finding in check():
                click.echo(f"{'ok' if passed else 'note' if passed is None else 'FAIL':6}{finding}")
                verdicts.append(passed)
        smoke.tidy(started_at)
    except (*AWS_ERRORS, ConfigError, OSError) as error:
        raise click.ClickException(f"{error}\nIt needs a deployed stack, and a deployer's credentials.") from None
    raise SystemExit(False in verdicts)


if __name__ == "__main__":
    main()
