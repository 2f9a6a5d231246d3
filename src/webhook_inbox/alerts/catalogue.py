"""Every alert: what it is called, what it means, and what its reader should do.

The messages, `inbox status`, the console, `inbox explain` and docs/alerts.md all take their words from here.
To add an alert, add an entry here and a check in `checks`.
"""

import inspect
import re
from typing import Literal

from msgspec import Struct

from webhook_inbox.errors import ConfigError, suggest

Kind = Literal["problem", "notice", "reminder", "status", "alarm"]
"""How the owner hears of an alert.

- problem: One message says that the problem has started, and another that it has cleared.
- notice: One message is sent, and nothing clears it.
- reminder: A message is sent each time that the check finds one due.
- status: Only `inbox status` and the console show the alert, since the watchdog could not send it.
- alarm: Only a CloudWatch alarm reports it.
"""


class Entry(Struct, frozen=True, kw_only=True):
    """All that is known about one cause of alerts. Its texts are templates, which `Alert.of` fills in."""

    kind: Kind
    headline: str
    explanation: str
    """What `inbox explain` prints: when the alert starts and ends, and every step of the fix."""
    advice: str = "{steps}"
    """The next step, as a message gives it. By default the check supplies it, as `steps`."""
    cleared: str = ""
    """The headline of the message that says that a problem is over."""
    after_clearing: str = ""
    """What is left for the owner to do when the problem is over."""
    reminder: str = ""
    """The headline of a reminder, if it differs from that of the first message."""
    alarm: str = ""
    """The CloudWatch alarm that goes off for this cause, without the stack's name."""
    symptom: str = ""
    """Causes that share a symptom are rival explanations of it, so one replaces another without a "Cleared"."""
    hidden_by: tuple[str, ...] = ()
    """While one of these causes stands for the same source, this alert is neither shown nor cleared."""
    misses_events: bool = False
    """Events may have been missed, so the explanation ends with how to recover them."""


class Alert(Struct, frozen=True, omit_defaults=True):
    """One thing that a check has found."""

    cause: str
    """The name of its entry in the catalogue."""
    source: str | None
    summary: str
    """What was found. An alert with no summary is recorded as told, and no message is sent."""
    advice: str
    handler: str | None = None
    """A named handler of the source, if the alert is about that handler alone."""
    headline: str = ""
    about: tuple[str, ...] = ()
    """The things that a notice covers, such as event types. Each of them is recorded as told separately."""
    remembered_until: float = 0
    """When the record forgets that a notice was told. Zero means when its check no longer finds it."""
    jobs: tuple[str, ...] = ()
    """The keys of some jobs that show the problem. It is not over until they have succeeded or been discarded."""
    replaces: str = ""
    """The key of a problem that has turned into this one, and so ends without a "Cleared"."""
    is_reminder: bool = False

    @classmethod
    def of(
        cls, cause: str, summary: str, option: str, source: str | None = None, handler: str | None = None, **words: str
    ) -> "Alert":
        """Make an alert with its entry's headline and advice.

        `option` aims the advice's commands at this stack, and `words` fill the entry's other placeholders.
        """
        entry = CATALOGUE[cause]
        subject = subject_of(source, handler)
        only = f" --handler {handler}" if handler else ""
        headline = entry.headline.format(source=subject, **words)
        advice = entry.advice.format(source=source, only=only, option=option, **words)
        return cls(cause, source, summary, advice, handler, headline)

    @property
    def key(self) -> str:
        return key_of(self.cause, self.source, self.handler)


def subject_of(source: str | None, handler: str | None) -> str:
    return f"{source} ({handler})" if handler else source or ""


def key_of(cause: str, source: str | None = None, handler: str | None = None, about: str = "") -> str:
    """Return the key under which an alert is recorded as told. Rival explanations of one symptom share a key."""
    key = f"{CATALOGUE[cause].symptom or cause}#{subject_of(source, handler)}"
    return f"{key}#{about}" if about else key


def more_help(name: str) -> str:
    return f"For more help, run `inbox explain {name}`."


def find(name: str) -> list[str]:
    """Return the causes that an alert's or an alarm's name stands for. An alarm's may start with the stack's name."""
    short = name.rpartition(".")[2].lower()
    if short and (causes := [cause for cause, entry in CATALOGUE.items() if short in (cause, entry.alarm)]):
        return causes
    names = {*CATALOGUE, *(entry.alarm for entry in CATALOGUE.values() if entry.alarm)}
    raise ConfigError(f'No alert is called "{name}".{suggest(short, sorted(names))} `inbox explain` lists them all.')


def in_general(template: str) -> str:
    """Return a headline as the manual shows it, with SOURCE in place of {source}."""
    return re.sub(r"{(\w+)}", lambda placeholder: placeholder[1].upper(), template)


def explanation(cause: str) -> str:
    """Return the whole explanation of a cause, as Markdown that also reads well in a terminal."""
    entry = CATALOGUE[cause]
    paragraphs = [inspect.cleandoc(entry.explanation)]
    if entry.misses_events:
        paragraphs.append(_RECOVERY)
    return "\n\n".join(paragraphs)


_RECOVERY = """\
After the fix, recover the events that were missed. If the source has catch-up, run `inbox catch-up SOURCE`. If the
sender can export its events, run `inbox ingest SOURCE FILE`. Otherwise, resend them from the sender's dashboard."""

_SEE_AND_REPLAY = (
    "To see the events, run `inbox list --source {source}{only} --status STATUS{option}`. "
    "Once you have fixed the cause, run `inbox replay --source {source}{only} --status STATUS{option}`."
)

CATALOGUE: dict[str, Entry] = {
    # Problems of a source's deliveries
    "quiet": Entry(
        kind="problem",
        headline="{source} went quiet",
        cleared="{source} is sending again",
        alarm="silent-source",
        symptom="intake",
        hidden_by=("endpoint-off",),
        misses_events=True,
        advice="Check that the webhook is enabled at the sender, and has the URL that "
        "`inbox connect {source}{option}` prints.{refusals}",
        explanation="""
        No new event has arrived within the source's `silence` limit, which is 24 hours by default. `inbox status` shows
        which source it is.

        In the sender's dashboard, check that the webhook is enabled, and that it has the URL that
        `inbox connect SOURCE` prints. Many senders switch an endpoint off after some deliveries have failed. If it is
        normal for this source to be quiet, raise `silence` in `inbox.toml`, or give the source opening `hours`.

        The alert clears when the sender delivers a new event. An event that you recover does not clear it, because
        that does not show that the webhook works.
        """,
    ),
    "refusing": Entry(
        kind="problem",
        headline="deliveries to {source} are being refused",
        cleared="deliveries to {source} are no longer being refused",
        after_clearing="Any of them that were not recovered or sent again are still missing. "
        "`inbox quarantine list {source}{option}` shows those that can still be recovered.",
        alarm="deliveries-lost",
        symptom="intake",
        misses_events=True,
        explanation="""
        The inbox is refusing requests that look like real deliveries. The alert and `inbox status` name the source,
        and give each reason with its count and its fix.

        For these three reasons, the requests are kept in quarantine, and run by themselves after your fix:

        - The signature matches none of its keys. Copy the current key from the sender, and run
          `inbox secret set SOURCE`. If the sender signs the URL, also check the source's `url` in `inbox.toml`.
        - Its time is outside the window. Either the sender's clock is wrong, or its retries carry the time of the first
          try. Raise the source's `window`, and deploy.
        - An event of another type already has its id. Give the source the `id` setting that the alert shows. Earlier
          events keep their old ids, so deploy when the sender has no retries waiting, or those would run again.

        For any other reason, the requests are not kept. Correct the setting, and deploy:

        - `sender`, if the signature is not in the form that its sender uses.
        - `max_body`, if the body is too large.
        - `content_type`, if the body cannot be parsed and the source has `keep`.
        - `keep`, if the payload has none of its fields.

        A forged request looks the same as one that was checked with the wrong key. If the sender's own log shows no
        failed delivery, the requests are forgeries. They never run, so you need do nothing.

        One request raises the alert if it is surely a real delivery, as when its id is taken or its body is too
        large. A wrong signature or an old time may come from a stranger, so those take three requests, which must come
        within an hour or with no good delivery after them. For a sender that tests endpoints with bad signatures, it
        takes ten. Requests with no signature are not counted. A new source raises nothing until its first good delivery
        or the end of its first day. Requests that raise no alert are still kept in quarantine: `inbox status`
        mentions them, and you get an alert a day before they are deleted.

        A request that is recovered from quarantine no longer counts, so recovering them all clears the alert. It also
        clears once the refusals have stopped: after an hour if a good delivery has arrived since or in the same minute,
        and after a day if none has. The refused requests are then still missing.
        """,
    ),
    "no-secret": Entry(
        kind="problem",
        headline="the secret of {source} is missing",
        cleared="{source} has a secret again",
        symptom="intake",
        misses_events=True,
        advice="Run `inbox secret set {source}{option}`.",
        explanation="""
        The source has no usable signing key, so the inbox cannot verify its deliveries and answers them with 503. A new
        source gets a day to be set up before you are told of this.

        Copy the signing secret from the sender's dashboard, run `inbox secret set SOURCE`, and paste it at the prompt.
        The deliveries that were kept in quarantine then run by themselves. A source without a quarantine has kept none.
        """,
    ),
    # Problems of a source's handlers
    "failing": Entry(
        kind="problem",
        headline="handlers of {source} are failing",
        cleared="handlers of {source} are no longer failing",
        advice=_SEE_AND_REPLAY.replace("STATUS", "retrying")
        + " If the handler was renamed or removed, the events have the status `waiting` instead. "
        "Put the handler back, or run `inbox discard --source {source}{only} --status waiting{option}`.",
        explanation="""
        At least one event has been failing for 15 minutes. Nothing is lost yet: by default, the inbox goes on retrying
        it for about three days. A handler that still raises `RetryLater` an hour after the first time also counts.

        1. List the events with `inbox list --source SOURCE --status retrying`, and read the errors of one with
           `inbox show SOURCE ID`.
        2. If the fix will take a while, run `inbox pause SOURCE`. The source's events are still stored, and they use no
           attempts until you run `inbox resume SOURCE`.
        3. After the fix, `inbox replay --source SOURCE --status retrying` runs them without waiting for their retries.

        A job whose handler has been removed or renamed also counts as failing, but its status is `waiting`. Find it
        with `inbox list --source SOURCE --status waiting`. Put the handler back, or give up on it with `inbox discard`.

        The alert clears when the events have succeeded or been discarded. A replay or a pause does not clear it. If
        the events run out of attempts, the alert `failed` takes its place.
        """,
    ),
    "failed": Entry(
        kind="problem",
        headline="events of {source} have failed",
        cleared="{source} has no failed events",
        alarm="failed-events",
        advice=_SEE_AND_REPLAY.replace("STATUS", "{status}"),
        explanation="""
        The inbox has stopped retrying some events. A failed event never expires, and keeps its whole payload until you
        replay or discard it.

        An event fails when it runs out of attempts, or when no retry could help. The usual causes of the second are
        that the handler raised `PermanentError`, that the payload did not fit the handler's model, or that the handler
        used `event.data` of a body that cannot be parsed.

        1. List the events with `inbox list --status failed`, and read the errors of one with `inbox show SOURCE ID`.
        2. Fix the cause, and deploy.
        3. Run the events again with `inbox replay --status failed`.

        If an event should never run, give up on it with `inbox discard SOURCE ID`.

        The alert and its alarm clear when the failed events have succeeded or been discarded. A replay alone does not
        clear them, since the handler may still be broken.
        """,
    ),
    "paused": Entry(
        kind="problem",
        headline="{source} has been paused for a day",
        cleared="{source} no longer holds events",
        advice="To end it, run `inbox resume {source}{only}{option}`.",
        explanation="""
        Someone paused a source, or one of its handlers, and events have now been waiting for 24 hours. They are safe,
        and do not expire while they wait. The alert is sent in case the pause has been forgotten.

        `inbox audit` shows who paused it. To run the events, run `inbox resume SOURCE` or
        `inbox resume SOURCE --handler NAME`.
        """,
    ),
    # Problems of the whole inbox
    "unreachable": Entry(
        kind="problem",
        headline="the endpoint is unreachable",
        cleared="the endpoint is reachable again",
        misses_events=True,
        advice="Senders may be unable to deliver. Run `inbox doctor{option}`.",
        explanation="""
        Every five minutes, the watchdog posts a signed test event, called the canary, to the inbox's public URL. Two of
        those in a row have failed, so senders probably cannot deliver either.

        Run `inbox doctor`, which sends another. The reply shows where to look:

        - 403: the rules of your web application firewall (WAF), and the custom domain's mapping.
        - 429: the stack's `RateLimit` parameter.
        - 5xx: the receiver's log.
        - No reply: the custom domain's DNS record and certificate.
        """,
    ),
    "storage": Entry(
        kind="problem",
        headline="the table is not taking events",
        cleared="the table is taking events again",
        alarm="spool",
        advice="They are safe, and will run once DynamoDB takes them. Run `inbox doctor{option}`.",
        explanation="""
        An event has been in the spool for over five minutes. The spool is the place in S3 where the receiver saves an
        event that DynamoDB cannot take, before it acknowledges it as usual. Each minute, the watchdog moves spooled
        events into the table, where they run. The events are safe, and no sender has to resend anything.

        1. If the alarm `table-refusing` has gone off too, DynamoDB is refusing writes.
        2. If the alarm `watchdog-stopped` has gone off too, the watchdog is not moving the events.
        3. Otherwise, read the log group `/webhook-inbox/STACK/watchdog`. If it has no `task failed` line, the watchdog
           is still working through a large spool, and you can wait.
        """,
    ),
    "backlog": Entry(
        kind="problem",
        headline="processing is behind",
        cleared="processing has caught up",
        alarm="backlog",
        symptom="processing",
        advice="The events are safe. To add workers, raise QueueConcurrency. "
        "`inbox doctor{option}` says how high it can go.",
        explanation="""
        Jobs are waiting in the run queue for a free worker. An event has waited 15 minutes, or the watchdog's own test
        event has waited five. The events are stored and safe. `inbox status` shows how many jobs wait, and if that
        number is falling, the inbox is working through a flood and you can wait.

        To add workers, raise the stack's `QueueConcurrency` parameter, and deploy. `inbox doctor` says how high your
        account allows it to go. If the waiting jobs are first attempts, each worker can also run several at once with
        threads. If the number never falls, follow the steps of `inbox explain stuck`.
        """,
    ),
    "stuck": Entry(
        kind="problem",
        headline="processing is stuck",
        cleared="processing is no longer stuck",
        alarm="backlog",
        symptom="processing",
        advice="The events are safe. Run `inbox doctor{option}`.",
        explanation="""
        Events are not reaching your handlers, although the run queue is empty. An event has waited 15 minutes, or the
        watchdog's own test event has waited five. The events are stored and safe, and run once the cause is gone.

        1. Run `inbox doctor`. It checks that the table's stream and the run queue trigger the processor, and that the
           account has enough Lambda concurrency.
        2. Run `inbox check`, which shows whether your handlers can be imported.
        3. If the processor is in a VPC, check that it has a route to DynamoDB and SQS.
        4. Read the log group `/webhook-inbox/STACK/processor`.

        After the fix, the last of the waiting events may take up to eight minutes to start.
        """,
    ),
    "watchdog": Entry(
        kind="status",
        headline="the watchdog has stopped, or alerts reach nobody",
        alarm="watchdog-stopped",
        advice="Until it works again, some retries wait and problems go unreported. Run `inbox doctor{option}`.",
        explanation="""
        The watchdog is the function that runs each minute to wake overdue jobs, remove expired data and report
        problems. The alarm means that for five minutes it has either not run, or has had a task fail in every run. New
        events are still stored, and still run. Until the watchdog is back, long retries and spooled events may wait,
        and you may not be told of other problems.

        1. Run `inbox status`. It says when the watchdog last ran, or names the tasks that failed.
        2. If tasks failed, search the log group `/webhook-inbox/STACK/watchdog` for `task failed`. Each such line names
           the error.
        3. If the watchdog has not run at all, check in the AWS console that its schedule is enabled.

        `inbox status` also gives this cause when alerts reach nobody, because the SNS topic has no confirmed
        subscriber or the chat webhook did not take the last alert. Confirm the e-mail subscription, or run
        `inbox alerts set`. Then try it with `inbox alerts test`.
        """,
    ),
    # Problems of catch-up
    "endpoint-off": Entry(
        kind="problem",
        headline="the webhook of {source} is switched off",
        cleared="the webhook of {source} is no longer reported off",
        advice="Switch it on at the sender.",
        explanation="""
        The sender has told catch-up that the source's webhook is disabled. This explains why no events arrive, so you
        get this alert in place of `quiet`.

        Switch the webhook on again in the sender's dashboard. Stripe and WorkOS list every event, so catch-up goes on
        recovering them while the webhook is off. GitHub, Paddle and Polar keep no record of what they did not send, so
        catch-up cannot recover those events.
        """,
    ),
    "key-refused": Entry(
        kind="problem",
        headline="the API key of {source} is refused",
        cleared="the API key of {source} is no longer refused",
        advice="Run `inbox handler-secret set {secret}{option}`, and give it {permission}.",
        explanation="""
        Catch-up has stopped, because its API key is missing, wrong or expired, or lacks a permission. Ordinary
        deliveries are not affected.

        1. At the sender, create an API key that has the permission that the alert names.
        2. Run `inbox handler-secret set NAME`, with the name that the source's `catch_up` table gives as `secret`.

        The inbox sees the new API key within five minutes. The next run of catch-up covers the time that it missed.
        """,
    ),
    "request-refused": Entry(
        kind="problem",
        headline="catch-up of {source} is refused",
        cleared="catch-up of {source} is no longer refused",
        advice="Check [sources.{source}.catch_up] in inbox.toml, and that its handler secret holds {permission}. "
        "If the webhook reaches this source through a proxy, set the source's `url`.",
        explanation="""
        Catch-up has stopped, because the sender's API does not accept its request, or lists another webhook's events.
        The alert gives the reason. Ordinary deliveries are not affected.

        1. In `inbox.toml`, check `endpoint`, `types` and `api_url` in the source's `catch_up` table. Also check that
           the API key belongs to the same account as the webhook.
        2. Deploy the correction, and run `inbox catch-up SOURCE` to see that it works.

        If the alert says that the webhook calls another URL, find your case:

        - `endpoint` names another webhook, or this environment has inherited production's. Correct `endpoint`, or set
          `catch_up = false` for the environment.
        - The sender calls a proxy or a domain mapping that leads here. Set the source's `url` to what the sender calls.
        - The source's `path` has changed. Add the old path to `aliases`.
        - The sender still points at your old endpoint. Point it at the inbox. Catch-up then leaves out the events that
          went to the old one.
        """,
    ),
    "behind": Entry(
        kind="problem",
        headline="catch-up of {source} is behind",
        cleared="catch-up of {source} is no longer behind",
        hidden_by=("key-refused", "request-refused"),
        advice="Check the sender's status page, and run `inbox catch-up {source}{option}` to try again now.",
        explanation="""
        Catch-up is over two hours late for this source, so an event that the sender failed to deliver in that time has
        not been recovered yet. Ordinary deliveries are not affected.

        1. Run `inbox catch-up SOURCE`, which tries now and shows the error. The log group
           `/webhook-inbox/STACK/processor` has earlier errors, under `catch-up failed`.
        2. Check the sender's status page.
        3. If the processor is in a VPC, check that it has a route to the sender's API.

        Once catch-up works again, it goes on from where it stopped.
        """,
    ),
    "gap": Entry(
        kind="problem",
        headline="events of {source} are too old to recover",
        cleared="the gap in {source} is no longer reported",
        advice="{steps} This alert clears by itself after {shown_for}.",
        explanation="""
        Catch-up cannot check the period that the alert gives, so events from that period may be missing. The alert
        says which of these cases it is:

        - The period is further back than catch-up can look. If the sender can export its events, add that period with
          `inbox ingest SOURCE FILE`.
        - The source's ids changed. Find that period's failed deliveries at the sender, and have it send them again.
        - The webhook was pointed at the inbox. If nothing handled the events at the other URL, run the command in the
          alert.

        The inbox cannot tell when you have done so. The alert clears by itself after seven days.
        """,
    ),
    "other-version": Entry(
        kind="problem",
        headline="missing events of {source} need a resend",
        cleared="the resend for {source} is no longer awaited",
        advice="Run `stripe events resend ID --webhook-endpoint {endpoint}` for each. "
        "Catch-up recovers such events by itself once the endpoint has the account's default API version.",
        explanation="""
        Catch-up has found Stripe events that the inbox lacks. Stripe lists them in a different API version from the one
        that your endpoint receives. Your handlers may not understand that version, so the inbox did not run them.

        For each id in the alert, run `stripe events resend ID --webhook-endpoint ENDPOINT`. Catch-up recovers such
        events by itself once the endpoint has the same API version as the account's default.

        The alert clears when all of those events have arrived, or after seven days.
        """,
    ),
    "unusable": Entry(
        kind="problem",
        headline="missing events of {source} cannot be read",
        cleared="unread events of {source} are no longer reported",
        advice="Correct that, and run `inbox catch-up {source} --since {since}{option}`. If you cannot correct it, "
        "export them from the sender, and run `inbox ingest {source} FILE{option}`.",
        explanation="""
        The sender lists events that the inbox lacks, but catch-up cannot store them. For example, they may have no id.
        The alert gives the reason for the latest one. If the sender has not given a body so far, catch-up asks again
        in each run, and you need do nothing yet. Otherwise:

        1. Correct the cause, in the source's settings or in your own catch-up function, and deploy.
        2. Read that period again with `inbox catch-up SOURCE --since TIME`. The alert has the time.

        If you cannot correct the cause, export the events from the sender, and run `inbox ingest SOURCE FILE`.

        The alert clears when the command can read all of those events, when they arrive another way, or after seven
        days.
        """,
    ),
    # Notices
    "unhandled": Entry(
        kind="reminder",
        headline="events of {source} are going unhandled",
        reminder="events of {source} are still unhandled",
        advice="If a handler should match, check its pattern with `inbox check`, deploy, and run "
        "`inbox replay --source {source} --status unhandled{option}`. "
        'If none should, add app.ignore("{source}", TYPE), which ends these alerts when the next such event comes.',
        explanation="""
        An event has arrived with a type that no handler matches, so it has the status `unhandled`. You get this alert
        the first time that each type goes unhandled. The Unhandled column of `inbox status` counts these events among
        each source's latest 1,000.

        If a handler should take the type:

        1. Run `inbox check`, and compare the handler's pattern with the type in the alert.
        2. Correct the pattern or add the handler, and deploy.
        3. Run the events with `inbox replay --source SOURCE --status unhandled`. A replay needs the whole payload, so
           do this before the source's `retention` is over. You always have three days. If the source has `mask`, the
           event is masked after them.

        If no handler should, add `app.ignore(SOURCE, TYPE)` to `handlers.py`, and deploy. Those events are still
        stored. From the next one that arrives, the type is no longer reported or counted.

        If the events stay unhandled, you get another alert while there is still time to replay them. By default it
        comes after 22 days, when 8 are left. It comes sooner if the source has `mask` or a short `retention`. One such
        alert covers all of a source's types, and they are at least two days apart.
        """,
    ),
    "long-wait": Entry(
        kind="notice",
        headline="an event of {source} will wait {duration}",
        advice="`inbox list --source {source} --status retrying{option}` shows it. "
        "If that is a mistake, correct the handler, deploy, and run `inbox replay {source} ID{option}`.",
        explanation="""
        A handler raised `RetryLater` and asked for a wait of over 75 hours. The inbox honours the wait, and sends this
        alert in case it is a mistake, such as milliseconds that were passed as seconds. The source gets no other such
        alert until that wait is over.

        If it is a mistake, correct the handler and deploy. Then find the event with
        `inbox list --source SOURCE --status retrying`, and run it now with `inbox replay SOURCE ID`.
        """,
    ),
    "unmatched-path": Entry(
        kind="notice",
        headline="a keep or mask path of {source} never matches",
        advice="If the field should be there, correct the path in inbox.toml, and deploy. "
        "If only rare events have it, nothing is wrong. Each path is reported once.",
        explanation="""
        A path in the source's `keep` or `mask` has matched nothing in the events that were checked, so it may be
        misspelt. A wrong `keep` path drops a field that you wanted to store. A wrong `mask` path leaves a field that
        you wanted removed.

        Compare the path in the alert with a payload from the sender. If the path is wrong, correct it in
        `inbox.toml`, and deploy. The correction does not change events that have already finished. If only rare events
        have the field, nothing is wrong.

        Each hour, the watchdog reads up to 50 of the source's latest payloads, until the path has matched once. It
        sends the alert when the path has matched nothing in 20 events or, for a source with fewer, after the path's
        first day. Each path is reported only once.
        """,
    ),
    "unmatched-entity": Entry(
        kind="notice",
        headline="a cancel_on or wait_for finds no id in events of {source}",
        advice="If the id should be there, correct the `entity` of the `Match`, deploy, and replay those events. "
        "If only some events have it, nothing is wrong. Each path is reported once.",
        explanation="""
        An event has a type that a `cancel_on` or a `wait_for` names, but no id at the path of its `entity`. No event of
        that type has ever had one there, so the path may be misspelt. Such an event cancels no job and ends no wait.

        Compare the path in the alert with `inbox show SOURCE ID --body`. If it is wrong, correct it, and deploy. Then
        run `inbox replay --source SOURCE --type TYPE`, so that the events that have already come count. That also runs
        their own handlers again. If only some events of the type have the id, nothing is wrong.
        """,
    ),
    "quarantine-full": Entry(
        kind="notice",
        headline="some refused deliveries to {source} were not kept",
        misses_events=True,
        advice="`inbox quarantine list {source}{option}` shows the requests that are kept. "
        "If they are all forgeries, run `inbox quarantine clear {source}{option}` to make room.",
        explanation="""
        The inbox normally keeps a refused request in quarantine, so that it can run once you have fixed the key. It
        could not keep them all. Either the source's quarantine is full, at 10,000 requests or 1 GiB, or the receiver
        could not write to it. For a request with a body of over about 36 KB, it is full at half that size.

        1. Run `inbox quarantine list SOURCE` to see what it holds, and why each request was refused.
        2. If they are real deliveries, fix the cause as `inbox explain refusing` says. If they are all forgeries, run
           `inbox quarantine clear SOURCE`. The receiver starts keeping requests again within six minutes.
        """,
    ),
    "quarantine-expiring": Entry(
        kind="reminder",
        headline="refused deliveries to {source} will soon be deleted",
        advice="`inbox quarantine list {source}{option}` says why each was refused. If any is a real delivery, fix the "
        "cause before then, and it will run by itself. Forgeries need nothing from you.",
        explanation="""
        The source's quarantine holds refused requests, and the oldest has a third of its time left, which by default is
        a day. A few refusals do not raise `refusing`, so this may be the only alert about them.

        Run `inbox quarantine list SOURCE` to see why each was refused. If any is a real delivery, fix the cause as
        `inbox explain refusing` says, and it runs by itself. Forgeries need nothing from you.

        One alert covers all the requests that are waiting. Later requests bring another, at most once a day. A sender
        that tests endpoints with bad signatures brings none.
        """,
    ),
    "recovered": Entry(
        kind="notice",
        headline="{deliveries} recovered",
        advice="The recovered events run like any others, so you need do nothing about them.",
        explanation="""
        A source's keys or settings changed, so the watchdog verified the requests in its quarantine again, and some
        passed. Their events now run like any others. An event that the inbox already had does not run twice.

        If the alert says that some requests are still refused, `inbox quarantine list SOURCE` says why.
        """,
    ),
    "tenant-refused": Entry(
        kind="notice",
        headline="deliveries are refused for {tenants} of {source}",
        advice=(
            "`inbox quarantine list {source} --tenant NAME{option}` says what is wrong. Once the tenant has the right "
            "key, the deliveries that were kept run by themselves. `inbox tenants list {source} --refused{option}` "
            "also shows the tenants that earlier alerts named."
        ),
        explanation="""
        Tenants that have their own keys are having deliveries refused, most often because a customer has changed a
        key or mistyped it. Anyone who knows a tenant's URL can cause this too, so it raises no alarm.

        An alert names only tenants that no earlier one has, and a source sends at most one an hour. A tenant is named
        again only after it has been given a key, or has gone a week without a refusal.

        1. Run `inbox quarantine list SOURCE --tenant NAME`, which says why each delivery is refused.
        2. Have the customer enter the key in your application again, or run
           `inbox secret set SOURCE --tenant NAME`. The refused deliveries then run within two minutes.

        If every tenant is named, the fault is probably yours: check `sender` and `url` in inbox.toml.
        """,
    ),
    "oversized": Entry(
        kind="notice",
        headline="a delivery was probably too large to receive",
        advice="Look for a 413 in your senders' delivery logs, and fetch that event from its sender.",
        explanation="""
        Lambda refuses a body of over about 4.5 MB without running the receiver, so the delivery is neither stored nor
        kept in quarantine. One such delivery does not raise the alarm `gateway-refusing`. So once an hour, the watchdog
        compares the number of requests that the gateway passed on with the number that Lambda took.

        The gateway's metrics do not name the source. Look in your senders' delivery logs for a 413 at the time that the
        alert gives, and fetch that event from its sender.

        Do not count on this alert. AWS may record nothing of a 413, and at more than a few deliveries a second, one
        missing request may not stand out in the counts. Then only the sender's own log shows the loss.
        """,
    ),
    "chat-refused": Entry(
        kind="notice",
        headline="alerts are not reaching chat",
        advice="Create a new webhook, and run `inbox alerts set{option}`.",
        explanation="""
        The chat service refused an alert, usually because its webhook has been revoked or its channel has been
        removed. This alert goes to the SNS topic's other subscribers, such as an e-mail address.

        1. Create a new webhook in the chat service.
        2. Give its URL to `inbox alerts set`, and try it with `inbox alerts test`.
        3. Run `inbox status` to see any problem that you were not told about.
        """,
    ),
    "chat-missed": Entry(
        kind="notice",
        headline="chat missed some alerts",
        advice="Run `inbox status{option}` to see the problems that still stand.",
        explanation="""
        The chat webhook is taking alerts again, after a refusal or an outage. The watchdog tells of each problem only
        once, so the alerts that chat missed are not sent again. Run `inbox status` to see the problems that stand.
        """,
    ),
    # Alarms for what the watchdog cannot see
    "table-refusing": Entry(
        kind="alarm",
        headline="DynamoDB is refusing writes",
        alarm="table-refusing",
        explanation="""
        The receiver could not write to the table in at least three of the last ten minutes. DynamoDB is either down or
        throttling the table. No sender has to resend anything: the receiver saves the events in S3 and acknowledges
        them, and they run once the table takes writes again.

        1. Check the AWS Health dashboard for an outage of DynamoDB in your region.
        2. Check the table's throttling metrics in CloudWatch. If it is throttled, compare your traffic with the limits
           of scale in the manual.
        3. Search the log group `/webhook-inbox/STACK/receiver` for `delivery spooled`. Each such line names the error
           that DynamoDB gave.
        """,
    ),
    "gateway-errors": Entry(
        kind="alarm",
        headline="senders are getting 5xx replies",
        alarm="gateway-errors",
        misses_events=True,
        explanation="""
        API Gateway has given 5xx replies in at least three of the last ten minutes, so those deliveries may not have
        been stored. The 503 replies of a source that has no key are not counted, because `no-secret` reports them.

        1. Run `inbox doctor`, which lists the other alarms that have gone off. One of `not-stored`, `receiver-crashed`
           and `receiver-throttled` usually gives the cause.
        2. If there is no other alarm, read the log group `/webhook-inbox/STACK/receiver`, and check the AWS Health
           dashboard.
        """,
    ),
    "gateway-refusing": Entry(
        kind="alarm",
        headline="the gateway is turning requests away",
        alarm="gateway-refusing",
        misses_events=True,
        explanation="""
        API Gateway is answering some requests with a 4xx before they reach the receiver. The inbox never sees those
        requests, so they are neither stored nor kept in quarantine. The status in the sender's delivery log shows why:

        - 403: Your web application firewall (WAF) blocked the request.
        - 413: The body is over about 4.5 MB.
        - 415: The gateway does not know the request's `Content-Encoding`.
        - 429: The traffic is above the stack's `RateLimit` parameter.

        AWS's core rule set for a WAF blocks bodies over 8 KB, and many webhooks are larger than that. Set the action of
        its rule `SizeRestrictions_BODY` to Count. A WAF that blocks strangers all day long also raises this alarm,
        because the metrics cannot tell strangers from senders.

        The alarm goes off when the gateway has been turning requests away for about 45 minutes of the last hour, so a
        scanner's short burst raises nothing. It judges each 15 minutes separately, and counts those in which at least
        three requests, and over 2% of all, were turned away.

        AWS says that the gateway's metrics may leave out a 413, and 429s when there are very many. So a quiet alarm
        does not prove that every delivery got in. Catch-up finds missed events whatever the cause.
        """,
    ),
    "not-stored": Entry(
        kind="alarm",
        headline="a delivery was not stored",
        alarm="not-stored",
        misses_events=True,
        explanation="""
        The receiver could not verify or store a delivery, and answered 503. The alarm goes off the first time, because
        some senders never retry. The usual causes are that the receiver could not read the signing keys from Secrets
        Manager, or that it could reach neither DynamoDB nor S3.

        1. Search the log group `/webhook-inbox/STACK/receiver` for `delivery not stored`. Each such line names the
           source and the error. If there is none, search for `delivery refused`: the receiver also answers 503 when it
           cannot fetch a sender's certificate.
        2. Run `inbox doctor` to see whether the fault is still there.

        A 503 does not prove that the event is missing. The write may have succeeded, with only its reply lost. If so,
        the inbox recognises the sender's retry as a duplicate.
        """,
    ),
    "receiver-crashed": Entry(
        kind="alarm",
        headline="the receiver crashed",
        alarm="receiver-crashed",
        misses_events=True,
        explanation="""
        The receiver, which is the function that verifies and stores deliveries, crashed, timed out or ran out of
        memory. The alarm goes off the first time, because the delivery may not have been stored.

        1. Find the error in the log group `/webhook-inbox/STACK/receiver`.
        2. Run `inbox doctor` to see whether the receiver works now.
        """,
    ),
    "receiver-throttled": Entry(
        kind="alarm",
        headline="the receiver is throttled",
        alarm="receiver-throttled",
        misses_events=True,
        explanation="""
        Lambda refused to run the receiver, because your account was already running as many functions at once as it
        may. The throttled deliveries were not stored.

        1. Run `inbox doctor`, which shows the account's limit. A new account may be allowed only 10 concurrent
           executions.
        2. Raise Lambda's quota of concurrent executions in Service Quotas.
        """,
    ),
}
