"""The commands `export` and `erase`."""

import base64
import json
import shlex
from collections import Counter
from contextlib import suppress
from typing import Any

import click
from msgspec.structs import replace

from webhook_inbox import payload
from webhook_inbox.model.tenants import checked_name
from webhook_inbox.payload.forms import as_json_value
from webhook_inbox.tenants.registry import request_for
from webhook_inbox.tools.admin import audit, describe, erasure, events, privacy, quarantine, tenants
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.events import row
from webhook_inbox.tools.cli.output import plural, when
from webhook_inbox.tools.cli.quarantine import note_shared_batches
from webhook_inbox.units import DAY, MINUTE, iso

# The table's stream and its backups keep erased data for this long, and nothing can delete it from them.
_STREAM_KEEPS = DAY
_BACKUPS_KEEP = 35 * DAY
# The watchdog deletes a body that no event names once it is six minutes old.
_ORPHAN_GONE_WITHIN = 10 * MINUTE
# This many matches are enough to show whether the text is one person's or everybody's.
_PREVIEWED = 20
_FIELDS_SHOWN = 5
_UNVERIFIED = (
    "Nobody has verified a refused request, so it leaves no tombstone. Catch-up and ingest will pass over its event, "
    "if that names the person in the same field. But the event is stored if the sender delivers it again, "
    "so run this once more when the sender's retries have ended."
)

_whose = options.together(
    click.option("--matching", "text", metavar="TEXT", help="The person's whole e-mail address or customer id."),
    options.field_option,
    click.option(
        "--tenant",
        type=checked_name,
        metavar="NAME",
        help="Take all this tenant's events, or with --matching search only those.",
    ),
    click.option("--source", metavar="NAME", help="Look only in this source."),
)


def _search(
    target: Target, text: str | None, fields: tuple[str, ...], tenant: str | None, source: str | None
) -> privacy.SearchResult:
    if source is not None:
        events.check_source(target.services, source)
    with output.progress("Searching") as advance:
        if text is not None:
            found = privacy.search(target.services, text, advance, fields=fields, source=source, tenant=tenant)
        elif tenant and not fields:
            found = privacy.of_tenant(target.services, tenant, source, advance)
        else:
            raise click.UsageError("Name a person with --matching TEXT, or a whole tenant with only --tenant NAME.")
    if tenant:
        for name in found.sources:
            note_shared_batches(target, name, tenant)
    for match, record in list(found.left_out.items())[:_PREVIEWED]:
        if match.kind == "number":
            doubt = f"the number may not be an id there. If it is, add --field {shlex.quote(match.field)}"
        elif record is None:
            doubt = "it is part of a longer address or id in a kept result. If that is theirs too, search for it whole."
        else:
            show = target.command(f"show {events.as_arguments(record)}")
            doubt = f"it is part of a longer address or id there. If that is theirs too, search for it whole: {show}"
        output.note(f"Left out a match in {match.field}: {doubt}", "yellow")
    if unread := found.with_documents:
        show = target.command(f"show {events.as_arguments(unread[0])} --body")
        held = f"A PDF or an office document in {plural(len(unread))} could not be searched"
        output.note(f"{held}. If one may be theirs, read it, and search for its event's id: {show}", "yellow")
    if incomplete := Counter(name for pk, name in found.incomplete.items() if pk not in found.matched):
        where = " and ".join(f"{plural(number)} of {name}" for name, number in incomplete.items())
        output.note(
            f"Could not be searched in full: {where}, which `mask` or `keep` has taken fields from. If the text was in "
            "such a field, the rest of an event may still be theirs. Search for their customer id too.",
            "yellow",
        )
    return found


def _preview(target: Target, found: privacy.SearchResult) -> None:
    rows = [
        [*row(events.with_jobs(target.services, record)), ", ".join(found.matched[record.pk][:_FIELDS_SHOWN])]
        for record in found.records[:_PREVIEWED]
    ]
    output.table(("Received (UTC)", "Source", "Id", "Type", "Status", "Attempts", "Matched"), rows, err=True)
    for step, count in Counter(mark.step for mark in found.results).most_common(_PREVIEWED):
        output.note(f'Step "{step}" has {plural(count, "kept result")} of theirs.', "")
    for each in found.requests[:_PREVIEWED]:
        arrival, fields = when(iso(each.request.received_at)), ", ".join(each.fields[:_FIELDS_SHOWN])
        output.note(f"A request to {each.source} that was refused at {arrival} matches in {fields}.", "")
    counts = Counter(name for names in found.matched.values() for name in names)
    if len(counts) > 1:  # The table shows only a few events, so these counts reveal a match in an unexpected field.
        listed = ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(_PREVIEWED))
        output.note(f"Matched in: {listed}. --field PATH narrows the search.")


@click.command()
@_whose
@options.on_stack
def export(target: Target, as_json: bool, **whose: Any) -> None:
    """It prints each event as a line of JSON, with its payload. --matching reads the whole table and bucket."""
    exported, found = 0, _search(target, **whose)
    for record, body in privacy.export(target.services, found):
        about = describe.details(events.with_jobs(target.services, record), target.services.clock())
        about["matched"] = found.matched[record.pk]
        output.emit(about | _body_field(body) | _contents(record.content_type, body or b""))
        exported += 1
    for mark in found.results:
        kept = {
            "source": mark.source,
            "tenant": mark.tenant or None,
            "step": mark.step,
            "result": json.loads(mark.result_text or "null"),
        }
        output.emit(kept | {"matched": found.matched[mark.pk]})
    for each in found.requests:
        output.emit(_refused_request(target, each))
    output.note(f"Exported {plural(exported)}{_and_others(len(found.results), len(found.requests))}.")
    found.check_complete()


def _refused_request(target: Target, found: quarantine.Found) -> dict[str, Any]:
    body, content_type = quarantine.payload_of(target.services.config.sources.get(found.source), found.request)
    about = {
        "source": found.source,
        "tenant": found.request.tenant or None,
        "status": "quarantined",
        "received_at": iso(found.request.received_at),
    }
    return about | {"matched": found.fields} | _body_field(body) | _contents(content_type, body)


def _and_others(results: int, requests: int) -> str:
    counts = ((results, "kept result"), (requests, "refused request"))
    return "".join(f" and {plural(number, noun)}" for number, noun in counts if number)


def _body_field(body: bytes | None) -> dict[str, str | None]:
    try:
        return {"body": None if body is None else body.decode()}
    except UnicodeDecodeError:
        return {"body": None, "body_base64": base64.b64encode(body or b"").decode()}


def _contents(content_type: str, body: bytes) -> dict[str, Any]:
    """Return the fields and files of a body that is not plain JSON, so that a reader of the export needs no parser."""
    contents: dict[str, Any] = {}
    with suppress(payload.Unreadable):
        if files := payload.files(body, content_type):
            contents["files"] = list(map(as_json_value, files))
        if body and payload.as_json(body, content_type).encode() != body:
            contents["data"] = payload.parse(body, content_type)
    return contents


@click.command()
@_whose
@click.option("--dry-run", is_flag=True, help="Show what would be erased, and stop.")
@options.yes_option
@options.on_stack
def erase(target: Target, as_json: bool, dry_run: bool, yes: bool, **whose: Any) -> None:
    """It shows them and asks first. Only tombstones remain, so that no redelivery brings the data back."""
    options.begin_change(target)
    found = _search(target, **whose)
    records = found.records
    _preview(target, found)
    if found.tenant and not found.text:
        _erase_tenant(target, found.tenant, found, as_json=as_json, dry_run=dry_run, yes=yes)
        return
    objects = plural(len(found.objects), "large payload")
    summary = f"Found {plural(len(records))} and {objects} in S3{_and_others(len(found.results), len(found.requests))}."
    if dry_run or not (records or found.objects or found.markers or found.results or found.requests):
        output.result(as_json, {"found": len(records), "erased": 0}, f"{summary} Nothing was changed.")
        found.check_complete()
        return
    output.note(summary, "")
    if found.requests:
        output.note(_UNVERIFIED, "yellow")
    output.confirm("Erase them whole? This cannot be undone.", yes)
    with (
        audit.counting(target, "erase", source=whose["source"], tenant=found.tenant, even_none=True) as add,
        output.progress("Erasing", len(records)) as advance,
    ):
        unfinished = erasure.erase(target.services, found, add.and_then(advance))
    now = target.services.clock()
    receipt = {
        "found": len(records),
        "erased": len(records),
        "objects_deleted": len(found.objects),
        "results_erased": len(found.results),
        "requests_deleted": len(found.requests),
        **_times(target, now),
        "unfinished": [privacy.anonymous_summary(record, found.text) for record in unfinished],
    }
    if as_json:
        output.emit(receipt)
    else:
        _print_receipt(receipt, is_local=target.is_local)
    found.check_complete()


def _erase_tenant(
    target: Target, tenant: str, found: privacy.SearchResult, *, as_json: bool, dry_run: bool, yes: bool
) -> None:
    """Request the erasure even if nothing was found, since an event may have been on its way."""
    services, total = target.services, len(found.records)
    counts = Counter(record.source for record in found.records)
    where = " and ".join(f"{plural(counts[name])} in {name}" for name in found.sources)
    summary = f"Tenant {tenant} has {where}{_and_others(len(found.results), len(found.requests))}."
    if not (total or found.results or found.requests):
        output.note(
            "Nothing is stored under that name. Check its spelling, and note that letter case counts.", "yellow"
        )
    if dry_run:
        output.result(as_json, {"tenant": tenant, "found": total, "erased": 0}, f"{summary} Nothing was changed.")
        return
    output.note(summary, "")
    output.confirm("Erase them whole? This cannot be undone.", yes)
    erased = spared = 0
    unfinished = list[dict[str, str]]()
    for source in found.sources:
        request_for(services.tenant_table, "erasure", source, tenant, services.clock())
        with (
            audit.counting(target, "erase", source=source, tenant=tenant, even_none=True) as add,
            output.progress(f"Erasing in {source}") as advance,
        ):
            sweep = tenants.first_pass(services, "erasure", source, tenant, advance)
            add(sweep.changed)
        erased, spared = erased + sweep.changed, spared + len(sweep.spared)
        records = (replace(event.record, status=event.status) for event in sweep.unfinished)
        unfinished += (privacy.anonymous_summary(record, "") for record in records)
    now = services.clock()
    receipt = {"tenant": tenant, "found": total, "erased": erased, "running": spared, "unfinished": unfinished}
    receipt |= _times(target, now)
    if as_json:
        output.emit(receipt)
        return
    output.say(f"Erased {plural(erased)} of tenant {tenant} from stack {services.stack.name} at {when(iso(now))}.")
    if spared:
        output.say((f"Still running, and erased when their jobs end: {plural(spared)}.", "yellow"))
    output.say("In five minutes the watchdog erases any that were on their way. Later deliveries are stored as usual.")
    _say_where_copies_are(receipt, is_local=target.is_local)
    _list_unfinished(unfinished)


def _times(target: Target, now: float) -> dict[str, Any]:
    return {
        "stack": target.services.stack.name,
        "erased_at": iso(now),
        "stream_clear_at": iso(now + _STREAM_KEEPS),
        "backups_clear_at": iso(now + _BACKUPS_KEEP),
    }


def _say_where_copies_are(receipt: dict[str, Any], *, is_local: bool) -> None:
    if not is_local:
        stream, backups = when(receipt["stream_clear_at"]), when(receipt["backups_clear_at"])
        output.say(f"The table's stream keeps copies until {stream}.")
        output.say(f"Point-in-time backups keep them until {backups}. A restored table is erased again by itself.")


def _print_receipt(receipt: dict[str, Any], *, is_local: bool) -> None:
    """Print the receipt. It does not name the person, so the operator may keep it."""
    erased = plural(receipt["erased"]) + _and_others(receipt["results_erased"], receipt["requests_deleted"])
    output.say(f"Erased {erased} from stack {receipt['stack']} at {when(receipt['erased_at'])}.")
    _say_where_copies_are(receipt, is_local=is_local)
    output.say(
        "A redelivery is recognised and not stored. A large or spooled one lies in S3 until the watchdog's next sweep, "
        f"normally under {_ORPHAN_GONE_WITHIN // MINUTE} minutes."
    )
    _list_unfinished(receipt["unfinished"])


def _list_unfinished(unfinished: list[dict[str, str]]) -> None:
    if unfinished:
        output.say((f"{plural(len(unfinished))} had not been handled, and now never will be:", "yellow"))
        columns = ("source", "id", "type", "status")
        output.table([name.title() for name in columns], [[each[name] for name in columns] for each in unfinished])
