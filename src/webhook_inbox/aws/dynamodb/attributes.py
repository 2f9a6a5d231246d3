"""Turns items into DynamoDB's typed attributes, and back. `model.codec` decides what the attributes are."""

from base64 import b64decode
from typing import Any, TypeVar

from webhook_inbox.model import codec
from webhook_inbox.model.item import ONLY_ITEM, Item
from webhook_inbox.model.job import job_sk
from webhook_inbox.model.versions import LATEST, check_version

Attributes = dict[str, dict[str, Any]]
T = TypeVar("T", bound=Item)


def key(pk: str, sk: str = ONLY_ITEM) -> Attributes:
    return {"pk": {"S": pk}, "sk": {"S": sk}}


def key_of_job(job_key: str) -> Attributes:
    pk, _, handler = job_key.partition("/")
    return key(pk, job_sk(handler)) if handler else key(pk)


def job_key(pk: str, sk: str) -> str:
    return pk if sk == ONLY_ITEM else f"{pk}/{sk.partition('#')[2]}"


def encode(item: Item) -> Attributes:
    return typed(codec.encode(item))


def decode(kind: type[T], attributes: Attributes) -> T:
    """Read an item. Raises LaterVersion if a newer release stored it."""
    check_version("item", version(attributes))
    return codec.decode(kind, plain(attributes))


def kind_of(attributes: Attributes) -> str:
    return codec.kind_of(attributes["kind"]["S"])


def holds_a_job(attributes: Attributes) -> bool:
    return codec.holds_a_job(attributes["kind"]["S"])


def is_readable(attributes: Attributes) -> bool:
    return version(attributes) <= LATEST["item"]


def version(attributes: Attributes) -> int:
    return int(attributes["v"]["N"])


def typed(fields: dict[str, Any]) -> Attributes:
    return {name: _typed(value) for name, value in fields.items()}


def plain(attributes: Attributes) -> dict[str, Any]:
    return {name: _untyped(value) for name, value in attributes.items()}


def _typed(value: object) -> dict[str, Any]:
    match value:
        case str():
            return {"S": value}
        case bool():
            return {"BOOL": value}
        case int() | float():
            return {"N": repr(value)}
        case bytes():
            return {"B": value}
        case dict():
            return {"M": typed(value)}
        case list() | tuple():
            return {"L": [_typed(entry) for entry in value]}
    return {"NULL": True}


def _untyped(attribute: dict[str, Any]) -> Any:
    [(tag, value)] = attribute.items()
    match tag:
        case "N":
            return int(value) if value.lstrip("-").isdigit() else float(value)
        case "B" if isinstance(value, str):  # A stream's record has bytes in base64.
            return b64decode(value)
        case "M":
            return plain(value)
        case "L":
            return [_untyped(entry) for entry in value]
        case "NULL":
            return None
    return value
