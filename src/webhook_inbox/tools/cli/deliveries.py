"""send and verify."""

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
from webhook_inbox.receiver import gateway
from webhook_inbox.runtime import certificates
from webhook_inbox.senders import Delivery, Key, Refused, Reply
from webhook_inbox.senders.compose import samples
from webhook_inbox.senders.compose.sign import compose
from webhook_inbox.senders.verify.diagnosis import explain
from webhook_inbox.senders.verify.keys import local_certificates
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.local.env_keys import key_from_environment
from webhook_inbox.tools.local.gateway_events import event_for
from webhook_inbox.tools.project import Project

_REFUSALS = {
    401: "The signature was refused. Deploy your current inbox.toml, and check this machine's clock.",
    404: "The receiver does not know this source. Deploy your current inbox.toml.",
    413: "The body is over the source's limit. Raise `max_body` in inbox.toml.",
}


def _implies_local(context: click.Context, parameter: click.Parameter, value: bool) -> bool:
    """A request signed with a deployed key must not be printed: for some senders it holds the key."""
    if value:
        context.default_map = {"local": True}
    return value


def _header(text: str) -> tuple[str, str]:
    """The error does not quote it, since it may hold a token."""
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
    print_event: bool,
    yes: bool,
) -> None:
    """It sends a sample event, unless you give --body. TYPE is the event's type, such as invoice.paid. If there is no
    sample of that type, it sends a generic one and says so.

    Without --local, the deployed stack stores the event and your real handlers run on it. On a terminal, the command
    asks you to confirm that.
    """
    configured = target.services.config.source(source)
    key, url = _newest_key(target, source), target.services.stack.url(_path(configured))
    if configured.sender.signer and not target.is_local:
        raise ConfigError(
            f"Nothing was sent: a deployed stack accepts only what {configured.sender.name} itself has signed. "
            "Send a test event from the sender, or add --local to send one to `inbox dev`."
        )
    if not print_event:
        _warn(target, yes)
    try:
        delivery = compose(
            configured.sender,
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
    ids = _ids(target, configured, delivery, key, event_type, event_id)
    url = f"{url}/{delivery.path}" if delivery.path else url
    if print_event:
        event = event_for(replace(delivery, url=url))
        event["requestContext"]["requestTimeEpoch"] = int(target.services.clock() * 1000)  # A saved copy stays valid.
        click.echo(json.dumps(event, indent=2))
        return
    reply = _post(target, replace(delivery, url=url))
    text = " ".join((str(reply.status), source, *ids))
    output.result(as_json, {"source": source, "status": reply.status, "ids": ids, "reply": reply.body}, text)
    if not 200 <= reply.status < 300:
        status = 401 if reply.status == configured.sender.refusal_status else reply.status
        raise InboxError(
            _REFUSALS.get(status, f"The receiver did not accept the event. Run {target.command('doctor')}.")
        )


def _unix_time(moment: datetime | float | None, now: float) -> float | None:
    if isinstance(moment, datetime):
        return moment.timestamp()
    return None if moment is None else round(now - moment)


def _newest_key(target: Target, source: str) -> Key:
    if found := target.services.signing_keys().get(source):
        return found[0]
    raise InboxError(f"{source} has no key to sign with. Run {target.command(f'secret set {source}')}.")


def _path(source: Source) -> str:
    """A signed URL may end in an alias, and must then be sent to that alias."""
    last = (source.url or "").rpartition("/")[2]
    return last if last in source.paths else source.paths[0]


def _warn(target: Target, yes: bool) -> None:
    """A forgotten --local is a slip of the hand, so a person is asked and a script is not."""
    options.begin_change(target)
    if not target.is_local:
        output.note("This event is stored like a real one, and your deployed handlers run on it.", "yellow")
        output.confirm("Send it?", yes or not output.can_ask())


def _ids(
    target: Target, source: Source, delivery: Delivery, key: Key, event_type: str | None, event_id: str | None
) -> list[str]:
    """What the receiver will make of it. A body is sent as it is, so it may overrule what was asked for."""
    now, fetch = target.services.clock(), local_certificates([key])
    try:
        arrivals, again = (senders.receive(source.sender, delivery, [key], now, fetch).events for _ in range(2))
    except Refused:
        return []
    for first in arrivals[:1]:
        for name, asked, made in (("type", event_type, first.type), ("id", event_id, first.id)):
            if asked and asked != made:
                output.note(f'Its {name} is "{made or ""}", not "{asked}", because the body gives it.', "yellow")
    # An id that is drawn at random differs each time, so only the receiver knows it.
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
    known = {name: [key] for name, each in config.sources.items() if (key := key_from_environment(each))}
    if source not in known:
        raise ConfigError(f"{key_variable(source)} is not set. Set it to the key of {source}.")
    delivery, now = _saved_delivery(event, configured), time.time() if at is None else at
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
