"""The built-in senders, and the reading of a declaration from TOML."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any, Literal

import msgspec

from webhook_inbox import units
from webhook_inbox.errors import ConfigError, suggest
from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import each, parse_templates
from webhook_inbox.senders.declare.toml_tables import TomlTable, convert, within
from webhook_inbox.senders.declare.validation import signs_what_is_compared, validate

Evidence = Literal[
    "live server", "published vector", "official SDK", "documentation only", "second-hand", "our own scheme"
]
IdEvidence = Literal["live server", "sender's documentation", "sender's code or samples", "second-hand", "none"]

KEYS = tuple(name for name in Sender.__struct_fields__ if name != "name")

# A source's overrides apply to every variant of its sender. These keys are the exception: a variant that sets one keeps
# its own value.
_SIGNING_KEYS = ("algorithm", "signature", "separator", "prefix", "encoding", "message", "key_form")
_REPLY_KEYS = ("status", "reply", "reply_type")
_LISTS = ("methods", "parts", "volatile", "headers", "credentials", "joins", "subpaths")
_BUILTIN_DEFAULTS: TomlTable = {"reused_id": "add-type", "unique_body": True}
_ALGORITHM_DEFAULTS: dict[str, TomlTable] = {
    "basic": {"signature": "header:Authorization", "prefix": "Basic ", "encoding": "base64"},
}


class About(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the manual and the commands say about a built-in sender. Verification reads none of it."""

    title: str
    secret: str
    """Where the owner finds the signing secret."""
    steps: tuple[str, ...]
    """The steps of setting up in the sender's dashboard, in which "the URL" means the source's URL."""
    evidence: tuple[Evidence, ...]
    basis: str
    """The documents or the code that show how the sender signs."""
    id_confirmed: bool
    """Whether there is evidence that the declared id tells events apart."""
    id_evidence: IdEvidence
    id_basis: str
    """What the evidence for the id says."""
    id_prefix: str = ""
    """The prefix of the `id` in an event's body. An import uses it to tell an exported event from a table's row."""
    retries: str
    """What the sender does when a delivery fails."""
    uncovered: str = ""
    """The parts of a request that can be changed without breaking the signature."""
    note: str = ""
    sample_type: str = "sample.created"
    sample: str = "{}"
    """A sample body in JSON, in which $id, $iso, $seconds and $milliseconds are filled in."""
    sample_format: str = ""
    """The media type in which the sample is sent, if that is XML or a multipart form."""


class Entry(About, frozen=True, kw_only=True):
    sender: Sender

    @property
    def signed(self) -> str:
        """How a delivery is checked, in Markdown."""
        sender = self.sender
        if sender.uses_token:
            return "Basic authentication" if sender.algorithm == "basic" else "A static token"
        if sender.uses_jwt:
            return f"A signed token ({sender.algorithm.removeprefix('jwt-').upper()})"
        # The text goes in a cell of a table, which cannot hold a line break.
        message = each(sender.message)[0].replace("\n", "\\n")
        return f"{sender.algorithm.upper().replace('ED2', 'Ed2')} of `{message}`"

    @property
    def identity(self) -> str:
        """What makes two deliveries one event, in Markdown."""
        if not self.sender.deduplicate:
            return "None: every delivery is an event"
        ignored = "".join(f" without `{path}`" for path in self.sender.volatile)
        exceptions = [f"`{text}`" for text in each(self.sender.id) if not parse_templates(text)]
        usual = ", else ".join(f"`{text}`" for text in each(self.sender.id) if parse_templates(text))
        hashed = f"The {'item' if self.sender.batch else 'body'}'s SHA-256{ignored}"
        if not self.sender.unique_body:
            fallback = "{timestamp}:{body|sha256}" if self.sender.timestamp else "random"
            usual += f", else `{fallback}`"
        if self.sender.reused_id == "add-time":
            usual += ", with the event's time"
        return "; but ".join([usual or hashed, *exceptions])


@cache
def builtin() -> Mapping[str, Entry]:
    return {name: entry(name) for name in sorted(_tables())}


@cache
def entry(name: str) -> Entry:
    about = msgspec.convert(_tables()[name]["about"], About)
    return Entry(**msgspec.structs.asdict(about), sender=resolve(name, {}, {}))


def is_builtin(name: str) -> bool:
    return name in _tables()


@cache
def _tables() -> dict[str, TomlTable]:
    files = (resources.files("webhook_inbox.senders") / "builtin").iterdir()
    return {name: table for file in files for name, table in tomllib.loads(file.read_text("utf-8")).items()}


def resolve(name: str, overrides: TomlTable, own: Mapping[str, TomlTable]) -> Sender:
    """Build the sender `name`, from the project's `own` senders or the built-in ones, with a source's overrides."""
    if name not in own:
        name = re.sub(r"[\s_]+", "-", name.strip().lower())
    overrides = _with_id_defaults(overrides)
    table = _declared(name, own) | overrides
    variants = table.pop("variants", [])
    if not isinstance(variants, list) or not all(isinstance(variant, dict) for variant in variants):
        raise ConfigError(f'"variants": write each as a table, under [[senders.{name}.variants]].')
    if "when" in table:
        raise ConfigError(f'"when": only a variant has a condition. Put it under [[senders.{name}.variants]].')
    shared = {key: value for key, value in overrides.items() if key not in (*_SIGNING_KEYS, *_REPLY_KEYS)}
    if "variants" in overrides:  # Variants that the source declares itself win over its other overrides.
        shared = {}
    schemes = tuple(_build(name, table | variant | shared) for variant in variants)
    sender = msgspec.structs.replace(_build(name, table), variants=schemes)
    if sender.reused_id == "refuse" or all(map(signs_what_is_compared, sender.schemes)):
        return sender
    if "reused_id" in own.get(name, {}) | overrides:
        raise ConfigError(
            '"reused_id": the type or the time is not signed, so a captured request could run again. Remove it.'
        )
    # The type is unsigned, so only the id may tell events apart. Otherwise, whoever captured a request could change its
    # type and have it run again.
    return msgspec.structs.replace(sender, unique_id=True)


def _declared(name: str, own: Mapping[str, TomlTable]) -> TomlTable:
    """Return a sender's table, merged over the table of the sender that its `like` names."""
    if name not in own and name not in _tables():
        hint = suggest(name, [*own, *_tables()])
        raise ConfigError(f'unknown sender "{name}".{hint} `inbox senders` lists them all.')
    declared = _with_id_defaults(own[name]) if name in own else _BUILTIN_DEFAULTS | _tables()[name]
    table = {key: value for key, value in declared.items() if key not in ("about", "like")}
    if "like" not in declared:
        return table
    like = str(declared["like"])
    if name not in own:  # A built-in sender is only ever like another built-in one.
        return _declared(like, {}) | table
    others = {other: own[other] for other in own if other != name}
    return _declared(like, others) | table


def _with_id_defaults(table: TomlTable) -> TomlTable:
    """Add the defaults that follow from how a user identifies events.

    A declared id may turn out to be an order's rather than an event's, so a different event with a known id is refused.
    A user who asks for the body's hash, with `id = []` or `volatile`, is saying that bodies are unique.
    """
    if table.get("id") == [] or table.get("volatile"):
        table = {"unique_body": True} | table
    if "id" in table:
        table = {"unique_id": False, "reused_id": "refuse"} | table
    return table


def _build(name: str, table: TomlTable) -> Sender:
    if "name" in table:
        raise ConfigError('"name": a sender is named by its heading. Remove this line.')
    values = {key: _read(key, value) for key, value in table.items()}
    defaults = _ALGORITHM_DEFAULTS.get(str(values.get("algorithm")), {})
    sender = convert({"name": name} | defaults | values, Sender, KEYS)
    validate(sender)
    return sender


def _read(key: str, value: Any) -> Any:
    """Convert a value from the way that people write it in TOML to the type of its field in `Sender`."""
    if key == "window" and value is False:
        return None
    if key in ("window", "deadline"):
        with within(f'"{key}"'):
            return units.seconds(value)
    if key == "inner":
        if not isinstance(value, dict) or not all(isinstance(encoding, str) for encoding in value.values()):
            raise ConfigError('"inner": write a table with each path in quotes: inner = { "message.data" = "json" }.')
        return list(value.items())
    if key in ("algorithm", "encoding", "key_form", "timestamp_format") and isinstance(value, str):
        return value.lower()
    if key in _LISTS and isinstance(value, str):
        return [value]
    return value
