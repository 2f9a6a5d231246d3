"""The `secret` and `handler-secret` commands, which manage signing keys and the secrets that handlers read."""

import time
from collections.abc import Collection
from typing import Any

import click

from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.config import Source
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.runtime import cache
from webhook_inbox.senders import Key, Sender
from webhook_inbox.tenants import keys as tenant_keys
from webhook_inbox.tenants.registry import Tenants
from webhook_inbox.tools.admin import audit, keys, quarantine, tenants
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.output import when
from webhook_inbox.units import MINUTE, iso, span

_TAKES_EFFECT = f"Running handlers see the change within {span(cache.FRESH_FOR)}."


@click.group()
def secret() -> None:
    """To change a key without losing deliveries, set the new key, switch the sender to it, and then retire the old one.
    None of these steps needs a deploy.
    """


def ask_for_key(sender: Sender, label: str = "Key") -> tuple[str, dict[str, str]]:
    """Read a key's secret and its named parts, such as a salt, from hidden prompts or from standard input."""
    text = output.ask_secret(label)
    if not output.can_ask():
        return _split_key(text, sender.all_parts)
    if not text:
        return "", {}
    parts = {}
    for name in sender.all_parts:
        if name in sender.parts:
            parts[name] = output.ask_secret(name)
        elif name != "environment":  # Only a staging stack needs this part, so only standard input can give it.
            parts[name] = output.ask_secret(f"{name}, if any")
    return text, {name: part for name, part in parts.items() if part}


def _split_key(text: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Separate the lines of the form name=value, which are the key's named parts, from the secret."""
    lines: list[str] = []
    parts: dict[str, str] = {}
    for line in filter(None, text.replace("\r\n", "\n").split("\n")):
        name, equals, part = line.partition("=")
        if equals and name.strip().lower() in names:
            parts[name.strip().lower()] = part
        else:
            lines.append(line)
    if len(lines) > 1 and not lines[0].startswith("-----BEGIN"):
        more = "".join(f", and a line {name}=VALUE" for name in sorted(names))
        raise ConfigError(f"Nothing was stored: standard input has several lines. Give the key on one{more}.")
    return "\n".join(lines), parts


def store(
    target: Target, source: Source, text: str, parts: dict[str, str], *, learned: bool = False
) -> tuple[Key, bool]:
    """Store a key, and wait until every running receiver would accept it. Returns the key and whether it is new."""
    key, added = keys.add(target.services, source, text, parts, learned=learned)
    if added:
        audit.record(target, "secret set", 1, source=source.name, name=key.id)
        time.sleep(cache.EARLY_REFRESH_EVERY)
    return key, added


@secret.command("set")
@click.argument("source")
@options.no_secret_argument
@options.tenant_option
@options.on_stack
def set_key(target: Target, as_json: bool, source: str, tenant: str | None) -> None:
    """Add a signing key to a source, or to a tenant, which adds the tenant if it is new.

    The command reads the key from a hidden prompt or from standard input, and the key works as soon as the command
    ends. The source's other keys stay valid. A source can have up to five.

    Some keys have further parts, such as a salt. On standard input, give each part on a line of its own, as in
    salt=VALUE.
    """
    configured = target.services.config.source(source)
    _check_owner(target, configured, tenant)
    options.begin_change(target)
    entered = ask_for_key(configured.sender)
    waiting = count_waiting(target, source, tenant)
    key, added = _store_tenants(target, source, tenant, *entered) if tenant else store(target, configured, *entered)
    owner = _owner(source, tenant)
    text = f"Added key {key.id} to {owner}. It works now." if added else f"{owner} has that key already: {key.id}."
    row = {"source": source, "tenant": tenant, "key_id": key.id, "added": added, "quarantined": waiting}
    if tenant:
        row["url"] = Tenants.of(target.services, source).url(tenant)
        text += f" Its URL is {row['url']}"
    output.result(as_json, row, text)
    if waiting and not as_json:
        output.say(in_quarantine(target, _naming(source, tenant), waiting, key_is_new=added))
    if added and len(_keys_of(target, source, tenant)) > 1:
        retire = target.command(f"secret retire {_naming(source, tenant)}")
        output.note(f"Its earlier keys still work. Once the sender no longer uses them, run {retire}.", "yellow")


def _check_owner(target: Target, source: Source, tenant: str | None) -> None:
    """Raise unless a tenant is named exactly when the keys are the tenants' own."""
    tenants.check_named(source, tenant)
    if tenant:
        Tenants.of(target.services, source.name).check_own_keys()


def _owner(source: str, tenant: str | None) -> str:
    return f"tenant {tenant} of {source}" if tenant else source


def _naming(source: str, tenant: str | None) -> str:
    return f"{source} --tenant {tenant}" if tenant else source


def _store_tenants(target: Target, source: str, tenant: str, text: str, parts: dict[str, str]) -> tuple[Key, bool]:
    before = tenant_keys.read(target.services.tenant_table, source, tenant)
    key_id = Tenants.of(target.services, source).add_key(tenant, text, parts)
    added = all(key.id != key_id for key in before)
    if added:
        audit.record(target, "secret set", 1, source=source, name=key_id, tenant=tenant)
        time.sleep(cache.EARLY_REFRESH_EVERY)
    return Key(key_id, text, parts), added


def count_waiting(target: Target, source: str, tenant: str | None = None) -> int | None:
    """Count the source's requests in quarantine, or return None if S3 fails, so that the key can still be set.

    Call this before adding a key, because the new key may let the watchdog readmit the requests at once.
    """
    try:
        return quarantine.waiting(target.services, source, tenant)
    except AWS_ERRORS:
        output.note("The quarantine could not be listed, so the number of deliveries in it is not known.", "yellow")
        return None


def in_quarantine(target: Target, source: str, waiting: int, *, key_is_new: bool) -> str:
    """Say how many of the source's deliveries are in quarantine, and what happens to them next."""
    held = "1 refused delivery is" if waiting == 1 else f"{waiting:,} refused deliveries are"
    if key_is_new:
        return f"{held} waiting in quarantine. Those that this key verifies start to run within two minutes."
    return f"{held} waiting in quarantine. {target.command(f'quarantine list {source}')} says why."


@secret.command("list")
@click.argument("source", required=False)
@options.tenant_option
@options.on_stack
def list_keys(target: Target, as_json: bool, source: str | None, tenant: str | None) -> None:
    """List the keys, and when each was last used.

    The last use is looked for among the source's latest 5,000 events. The keys themselves are never printed.
    """
    if tenant and not source:
        raise click.UsageError("Name the tenant's source too.")
    stored = {source: _keys_of(target, source, tenant)} if source else target.services.signing_keys()
    rows = [row for name in stored for row in _rows_of(target, name, tenant, stored[name])]
    if as_json:
        for row in rows:
            output.emit(row)
        return
    cells = [
        (row["source"], row["key_id"], when(row["added_at"], "-"), when(row["last_used_at"], "not recently"))
        for row in rows
    ]
    output.table(("Source", "Key", "Added (UTC)", "Last used (UTC)"), cells)
    if not rows:
        output.note(f"No keys. Run {target.command('secret set ' + _naming(source or 'SOURCE', tenant))}.")


def _keys_of(target: Target, source: str, tenant: str | None) -> list[Key]:
    """Return a source's or a tenant's keys, newest first. A source that has left inbox.toml may still have keys."""
    if tenant:
        _check_owner(target, target.services.config.source(source), tenant)
        return tenant_keys.read(target.services.tenant_table, source, tenant)
    stored = target.services.signing_keys()
    if source not in stored:
        _check_owner(target, target.services.config.source(source), None)
    return stored.get(source, [])


def _rows_of(target: Target, source: str, tenant: str | None, source_keys: list[Key]) -> list[dict[str, Any]]:
    used = keys.last_uses(target.services, source, source_keys, tenant)
    return [
        {
            "source": source,
            "tenant": tenant,
            "key_id": key.id,
            "added_at": iso(key.added_at) if key.added_at else None,
            "last_used_at": iso(used[key.id]) if key.id in used else None,
        }
        for key in source_keys
    ]


@secret.command()
@click.argument("source")
@click.argument("key_id", metavar="[KEY]", required=False)
@click.option("--force", is_flag=True, help="Remove even a source's last key. Every delivery then gets 503.")
@options.tenant_option
@options.yes_option
@options.on_stack
def retire(
    target: Target, as_json: bool, source: str, key_id: str | None, force: bool, tenant: str | None, yes: bool
) -> None:
    """Remove a key from a source or a tenant.

    KEY is an id from `inbox secret list`. Without it, the oldest key is removed, unless it is the only one that has
    verified an event. If the key verified the latest event, the command asks you to confirm.
    """
    options.begin_change(target)
    source_keys, owner = _keys_of(target, source, tenant), _owner(source, tenant)
    ids = [key.id for key in source_keys]
    is_chosen = force or bool(key_id)
    if ids and not key_id:
        key_id = ids[-1]
    if key_id is None or key_id not in ids:
        # The message does not quote KEY, because the user may have typed the key itself in place of its id.
        raise InboxError(f"{owner} has no such key. Its keys' ids are: {', '.join(ids) or 'none'}.")
    if len(ids) > 1:
        used = list(keys.last_uses(target.services, source, source_keys, tenant))
        if used == [key_id] and not is_chosen:
            raise ConfigError(_only_working_key(target, _naming(source, tenant), key_id, ids[0]))
        _confirm_retiring(key_id, used, yes or force)
    keys.retire(target.services, source, key_id, even_the_last=force, tenant=tenant)
    audit.record(target, "secret retire", 1, source=source, name=key_id, tenant=tenant)
    within = MINUTE if tenant else cache.FRESH_FOR
    stops_at = iso(target.services.clock() + within)
    text = f"Retired key {key_id} of {owner}. It stops working within {span(within)}, by {when(stops_at)}."
    output.result(as_json, {"source": source, "tenant": tenant, "key_id": key_id, "stops_working_by": stops_at}, text)


def _only_working_key(target: Target, owner: str, key_id: str, newest: str) -> str:
    the_newest, this_one = (target.command(f"secret retire {owner} {each}") for each in (newest, key_id))
    return (
        f"Nothing was retired: only key {key_id} has verified an event, so the sender may still use it.\n"
        f"If the newest key was mistyped, run {the_newest}. Otherwise, wait for a delivery that uses it.\n"
        f"If the old key has leaked, run {this_one}."
    )


def _confirm_retiring(key_id: str, used: list[str], yes: bool) -> None:
    """`used` has the keys that have verified a stored event, latest first."""
    if used == [key_id]:
        output.note(f"Only key {key_id} has verified an event, so the sender may still use it.", "yellow")
        output.confirm("Retire it, although no other key is known to work?", yes)
    elif used[:1] == [key_id]:
        output.note(f"Key {key_id} verified the latest event, so the sender may still use it.", "yellow")
        output.confirm("Retire it?", yes)
    elif not used:
        output.note("No key has verified a stored event, so it is not known which of them work.", "yellow")
        output.confirm(f"Retire key {key_id}?", yes or not output.can_ask())


@click.group("handler-secret")
def handler_secret() -> None:
    """A handler reads one with secret("name"), and sees a new value within five minutes. These secrets are stored apart
    from the signing keys.
    """


@handler_secret.command("set")
@click.argument("name")
@options.no_secret_argument
@options.on_stack
def set_secret(target: Target, as_json: bool, name: str) -> None:
    """Set a secret, from a hidden prompt or standard input."""
    name = keys.handler_secret_name(name)
    options.begin_change(target)
    keys.set_handler_secret(target.services, name, output.ask_secret("Value"))
    output.result(as_json, {"name": name}, f"Set {name}. {_TAKES_EFFECT}")
    audit.record(target, "handler-secret set", 1, name=name)


@handler_secret.command("list")
@options.on_stack
def list_secrets(target: Target, as_json: bool) -> None:
    """List the secrets' names. No command prints a value."""
    for name in keys.handler_secret_names(target.services):
        output.result(as_json, {"name": name}, name)


@handler_secret.command()
@click.argument("name")
@options.on_stack
def remove(target: Target, as_json: bool, name: str) -> None:
    """Remove a secret."""
    options.begin_change(target)
    keys.remove_handler_secret(target.services, name)
    stored_name = keys.handler_secret_name(name)
    output.result(as_json, {"name": stored_name}, f"Removed {name}. {_TAKES_EFFECT}")
    audit.record(target, "handler-secret remove", 1, name=stored_name)
