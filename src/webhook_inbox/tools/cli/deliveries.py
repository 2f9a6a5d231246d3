"""The `send` command signs and sends a test delivery, and `verify` checks the signature of a saved one."""

import json
import re
import time
from datetime import datetime
from typing import BinaryIO

import click
from msgspec.structs import replace

from webhook_inbox import senders
from webhook_inbox.config import Source
from webhook_inbox.config.inbox_toml import key_variable
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.tenants import checked_name
from webhook_inbox.receiver import gateway
from webhook_inbox.runtime import certificates
from webhook_inbox.senders import Delivery, Key, Refused, Reply
from webhook_inbox.senders.compose import samples
from webhook_inbox.senders.verify.diagnosis import explain
from webhook_inbox.senders.verify.keys import local_certificates
from webhook_inbox.tenants import keys as tenant_keys
from webhook_inbox.tools.admin import tenants
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.local import local_keys
from webhook_inbox.tools.local.environment import key_from_environment
from webhook_inbox.tools.local.invocation import event_for
from webhook_inbox.tools.project import Project

_REFUSALS = {
    401: "The signature was refused. Deploy your current inbox.toml, and check this machine's clock.",
    404: "The receiver does not know this source. Deploy your current inbox.toml.",
    410: "The tenant has been removed. To bring it back, give it a key with `inbox secret set SOURCE --tenant NAME`.",
    413: "The body is over the source's limit. Raise `max_body` in inbox.toml.",
}


def _implies_local(context: click.Context, parameter: click.Parameter, value: bool) -> bool:
    """Make --print-event switch on --local, because some senders' requests contain the key that signed them."""
    if value:
        context.default_map = {"local": True}
    return value


def _header(text: str) -> tuple[str, str]:
    """Split a --header into its name and value. The error does not quote the header, which may hold a token."""
    if not (found := re.fullmatch(r"([\w!#$%&'*+.^`|~-]+):([ -~]*)", text.strip(), re.ASCII)):
        raise ValueError('Write a header as "Name: value", in plain ASCII.')
    return found[1], found[2].strip()


@click.command()
@click.argument("source")
@click.argument("event_type", metavar="[TYPE]", required=False)
@click.option("--body", type=click.File("rb"), metavar="FILE", help='Send this file, or standard input for "-".')
@click.option("--id", "event_id", metavar="ID", help="Give the event this id. Repeat an id to send a duplicate.")
@click.option(
    "--header",
    "-H",
    "headers",
    type=_header,
    multiple=True,
    metavar="'NAME: VALUE'",
    help="Add a header before signing. You can repeat this option.",
)
@click.option(
    "--occurred-at",
    type=options.moment,
    metavar="TIME",
    help='Say when the event happened: "2h" for two hours ago, or a time in UTC such as "2027-03-25T10:30".',
)
@click.option(
    "--tenant", type=checked_name, metavar="NAME", help="Send it as this tenant. Locally, a new one gets a key."
)
@click.option(
    "--print-event",
    is_flag=True,
    is_eager=True,
    callback=_implies_local,
    help="Send nothing, and print an API Gateway event for `sam local invoke`. This implies --local.",
)
@options.yes_option
@options.on_stack
def send(
    target: Target,
    as_json: bool,
    source: str,
    event_type: str | None,
    body: BinaryIO | None,
    event_id: str | None,
    headers: tuple[tuple[str, str], ...],
    occurred_at: datetime | float | None,
    tenant: str | None,
    print_event: bool,
    yes: bool,
) -> None:
    """It sends a sample event, unless you give --body. TYPE is the event's type, such as invoice.paid. If there is no
    sample of that type, it sends a generic one and says so.

    Without --local, the deployed stack stores the event and your real handlers run on it. On a terminal, the command
    asks you to confirm that.
    """
    configured = target.services.config.source(source)
    tenants.check_named(configured, tenant)
    key = _newest_key(target, configured, tenant)
    url = target.services.stack.url(_path(configured))
    if configured.sender.signer and not target.is_local:
        raise ConfigError(
            f"Nothing was sent: a deployed stack accepts only what {configured.sender.name} itself has signed. "
            "Send a test event from the sender, or add --local to send one to `inbox dev`."
        )
    if not print_event:
        _confirm_if_deployed(target, yes)
    try:
        delivery = tenants.compose_for(
            configured,
            tenant,
            key,
            url=configured.url or url,
            now=target.services.clock(),
            type=event_type,
            id=event_id,
            body=body.read() if body else None,
            headers=dict(headers),
            occurred_at=_unix_time(occurred_at, target.services.clock()),
        )
    except ValueError as error:
        raise ConfigError(f"Nothing was sent: {error}") from None
    if not body and (note := samples.generic_note(configured.sender.name, event_type)):
        output.note(f"{note} Send a real one with --body.", "yellow")
    ids = _expected_ids(target, configured, delivery, key, event_type, event_id)
    if delivery.rest:
        url += f"/{delivery.rest}"
    if print_event:
        event = event_for(replace(delivery, url=url))
        # The receiver checks a signature's age against this time, so a saved copy of the event stays valid.
        event["requestContext"]["requestTimeEpoch"] = int(target.services.clock() * 1000)
        click.echo(json.dumps(event, indent=2))
        return
    reply = _post(target, replace(delivery, url=url))
    text = " ".join((str(reply.status), source, *ids))
    output.result(
        as_json, {"source": source, "tenant": tenant, "status": reply.status, "ids": ids, "reply": reply.body}, text
    )
    if not 200 <= reply.status < 300:
        status = 401 if reply.status == configured.sender.refusal_status else reply.status
        raise InboxError(
            _REFUSALS.get(status, f"The receiver did not accept the event. Run {target.command('doctor')}.")
        )


def _unix_time(moment: datetime | float | None, now: float) -> float | None:
    """Convert --occurred-at into a Unix time. A duration gives whole seconds, as senders write them."""
    if isinstance(moment, datetime):
        return moment.timestamp()
    return None if moment is None else round(now - moment)


def _newest_key(target: Target, source: Source, tenant: str | None) -> Key:
    owner = source.name
    if source.has_tenant_keys:
        owner += f" --tenant {tenant}"
        if target.is_local:
            return local_keys.of_tenant(target.services, source, tenant)
    if found := tenant_keys.signing(target.services, source, tenant):
        return found[0]
    raise InboxError(f"{source.name} has no key to sign with. Run {target.command(f'secret set {owner}')}.")


def _path(source: Source) -> str:
    """Return the path to send to. If the source's `url` ends in an alias, use that, because the URL may be signed."""
    last = (source.url or "").rpartition("/")[2]
    return last if last in source.paths else source.paths[0]


def _confirm_if_deployed(target: Target, yes: bool) -> None:
    """Ask a person before sending to a deployed stack, in case they forgot --local. A script is not asked."""
    options.begin_change(target)
    if not target.is_local:
        output.note("This event is stored like a real one, and your deployed handlers run on it.", "yellow")
        output.confirm("Send it?", yes or not output.can_ask())


def _expected_ids(
    target: Target, source: Source, delivery: Delivery, key: Key, event_type: str | None, event_id: str | None
) -> list[str]:
    """Return the ids that the receiver will give the delivery's events, and warn if the body overrules TYPE or --id."""
    now = target.services.clock()
    fetch = local_certificates([key])
    try:
        arrivals = senders.receive(source.sender, delivery, [key], now, fetch).events
        again = senders.receive(source.sender, delivery, [key], now, fetch).events
    except Refused:
        return []
    if arrivals:
        first = arrivals[0]
        for name, asked, made in (("type", event_type, first.type), ("id", event_id, first.id)):
            if asked and asked != made:
                output.note(f'Its {name} is "{made or ""}", not "{asked}", because the body gives it.', "yellow")
    # An id that differs between the two readings is random. The receiver will draw another, so it is left out.
    return [arrival.id for arrival, other in zip(arrivals, again, strict=True) if arrival.id and arrival.id == other.id]


def _post(target: Target, delivery: Delivery) -> Reply:
    try:
        return target.post(delivery)
    except OSError as error:
        raise InboxError(f"No reply from {delivery.url}: {error}. Run {target.command('doctor')}.") from None
    except ValueError:
        raise ConfigError("Nothing was sent: the id or the type cannot go in a header. Use plain ASCII.") from None


@click.command()
@click.argument("source")
@click.option(
    "--event",
    type=click.File("rb"),
    metavar="FILE",
    required=True,
    help="Read the request from this API Gateway event, in JSON.",
)
@click.option(
    "--at", type=click.FloatRange(0, 1e11), metavar="UNIX", help="Check it as if it arrived at this Unix time."
)
@options.environment_option
@options.json_option
def verify(source: str, event: BinaryIO, at: float | None, environment: str, as_json: bool) -> None:
    """It takes the key from the variable INBOX_SECRET_<SOURCE>, and needs no AWS account. It uses the network only to
    fetch a sender's certificate or key set. It exits with 1 if the request would be refused.
    """
    config = options.offline_config(Project.find(), environment)
    configured = config.source(source)
    known = {}
    for name, each in config.sources.items():
        if key := key_from_environment(each):
            known[name] = [key]
    if source not in known:
        raise ConfigError(f"{key_variable(source)} is not set. Set it to the key of {source}.")
    delivery = _saved_delivery(event, configured)
    now = time.time() if at is None else at
    why = explain(configured.sender, delivery, known.pop(source), now, known, certificates.fetch)
    text = f"Refused. {why}" if why else "The signature is right."
    output.result(as_json, {"source": source, "verified": why is None, "reason": why}, text)
    if why:
        raise click.exceptions.Exit(1)


def _saved_delivery(file: BinaryIO, source: Source) -> Delivery:
    try:
        event = json.loads(file.read())
        if {"headers", "body"}.isdisjoint(event):
            raise ValueError
        delivery = gateway.delivery_of(event, source)
        if not all(isinstance(value, str) for value in delivery.headers.values()):
            raise ValueError
    except (ValueError, TypeError, AttributeError):
        raise ConfigError(
            "--event is not an API Gateway event. Give the JSON that Lambda receives, with its headers and body; "
            f"`inbox send {source.name} --print-event` shows the form."
        ) from None
    return replace(delivery, method=delivery.method or source.sender.methods[0])
