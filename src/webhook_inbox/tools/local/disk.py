"""Keeps the items, objects and secrets of `inbox dev` over a restart, in one SQLite file."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from werkzeug import Request

from webhook_inbox.aws.clients import Clients
from webhook_inbox.aws.dynamodb.attributes import Attributes
from webhook_inbox.errors import InboxError
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.tools.local.emulator import Emulator
from webhook_inbox.tools.local.pull import MARK
from webhook_inbox.tools.local.table import Change, EmulatedTable, key_of

FILE = Path(".inbox", "dev.sqlite")
# SQLite overwrites what is deleted and removes its journal at each commit, so an erased payload leaves no trace.
# No write waits for the disk, since the operating system keeps what it was handed even if the process is killed.
_SETUP = """
PRAGMA secure_delete = ON;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS saved (kind TEXT, name TEXT, value BLOB, PRIMARY KEY (kind, name));
"""
_SECRET_CHANGES = tuple(f"secretsmanager.{verb}" for verb in ("Create", "Put", "Update", "Delete"))


Kind = Literal["item", "tenant", "object", "secret"]
"""A "tenant" is an item of the tenant table."""


class Saved(NamedTuple):
    kind: Kind
    name: str
    value: bytes | None
    """None if the entry is to be deleted."""


class Disk:
    """The SQLite file. Only one thread at a time may use it."""

    def __init__(self, root: Path, *, fresh: bool = False) -> None:
        self._path = root / FILE
        self._pulled: set[str] = set()
        if fresh:
            for file in self._path.parent.glob(f"{FILE.name}*"):
                file.unlink()
        self._path.touch(0o600)  # SQLite gives its journal the same mode.
        self._database = sqlite3.connect(self._path, check_same_thread=False)

    def load(self) -> list[Saved]:
        try:
            self._database.executescript(_SETUP)
            return list(map(Saved._make, self._database.execute("SELECT kind, name, value FROM saved")))
        except sqlite3.DatabaseError as error:
            raise InboxError(f"{self._path} cannot be read: {error}. `inbox dev --fresh` deletes it.") from None

    def save(self, changes: Iterable[Saved]) -> None:
        """Save the changes in one transaction, leaving out all that belongs to an event from `inbox pull`."""
        with self._database:
            for change in changes:
                if change.name.startswith(MARK):
                    self._pulled.add(change.name.removeprefix(MARK).split()[0])
                if change.value is None or self._is_pulled(change):
                    self._database.execute("DELETE FROM saved WHERE kind = ? AND name = ?", change[:2])
                else:
                    self._database.execute("REPLACE INTO saved VALUES (?, ?, ?)", change)

    def close(self) -> None:
        self._database.close()

    def _is_pulled(self, change: Saved) -> bool:
        """All that belongs to an event, such as its body or a step's mark, contains the digest from the event's key."""
        return any(digest in change.name or digest.encode() in (change.value or b"") for digest in self._pulled)


class Persistence:
    """Connects the emulator to the disk, so that each write is saved before it is acknowledged."""

    def __init__(self, disk: Disk, emulator: Emulator, stack: Stack) -> None:
        self._disk, self._emulator = disk, emulator
        self._tables: dict[Kind, EmulatedTable] = {
            "item": emulator.tables[stack.table],
            "tenant": emulator.tables[stack.tenant_table],
        }
        self._bucket = stack.bucket
        self._saved_secrets: dict[str, str] = {}

    def resume(self, clients: Clients) -> None:
        """Load what was saved into a newly provisioned stack, and save every change from then on."""
        items = defaultdict[Kind, list[Attributes]](list)
        for kind, name, value in self._disk.load():
            if kind in self._tables:
                items[kind].append(msgspec.json.decode(value or b""))
            elif kind == "object":
                self._emulator.put_object(self._bucket, name, value or b"")
            else:
                _restore_secret(clients, name, (value or b"").decode())
        for kind, table in self._tables.items():
            table.write({key_of(item): item for item in items[kind]})
            table.listeners.append(partial(self._save_items, kind))
        self._saved_secrets = self._emulator.secrets()
        self._emulator.listeners.append(self._save_effect)

    def _save_items(self, kind: Kind, changes: list[Change]) -> None:
        self._disk.save(
            Saved(kind, " ".join(key), msgspec.json.encode(item) if item else None) for key, _, item in changes
        )

    def _save_effect(self, request: Request) -> None:
        """Save the object or the secrets that a request to moto has changed."""
        bucket, _, key = request.path.removeprefix("/").partition("/")
        if bucket == self._bucket and key and request.method not in ("GET", "HEAD"):
            self._disk.save([Saved("object", key, self._emulator.get_object(bucket, key))])
        elif request.headers.get("X-Amz-Target", "").startswith(_SECRET_CHANGES):
            self._save_secrets()

    def _save_secrets(self) -> None:
        before, now = self._saved_secrets, self._emulator.secrets()
        deleted = [Saved("secret", name, None) for name in before.keys() - now.keys()]
        changed = [Saved("secret", name, text.encode()) for name, text in now.items() - before.items()]
        self._disk.save(deleted + changed)
        self._saved_secrets = now


def _restore_secret(clients: Clients, name: str, text: str) -> None:
    client = clients("secretsmanager")
    try:
        client.put_secret_value(SecretId=name, SecretString=text)
    except client.exceptions.ResourceNotFoundException:  # A handler made this secret, so the stack lacks it.
        client.create_secret(Name=name, SecretString=text)
