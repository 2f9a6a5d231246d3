"""The small language of declarations.

A field names a value: `header:X-Id`, `header:Stripe-Signature[t]`, `body:data.id`, `body|sha256`.
A template is one bare field, or text with fields in braces: `{timestamp}.{body}`.
A condition is `FIELD`, `no FIELD`, `FIELD = TEXT` or `FIELD ~ PATTERN`.
A template may end in `if CONDITION and CONDITION`. When those hold, it is used before templates that have no condition.
"""

import re
from functools import cache

from msgspec import Struct

# A declaration may give one template or condition, or a list of them.
Texts = str | tuple[str, ...]

# A named kind is followed by a colon and a name, as in `body:id`. A plain kind stands alone, as in `body`.
NAMED_KINDS = ("header", "body", "query", "part", "claim", "lines")
PLAIN_KINDS = ("body", "form", "message", "method", "path", "payload", "random", "route", "secret", "timestamp", "url")

_FIELD = r"([a-z]+)(?::([^{}|?\[\]]+)(?:\[(\w+)\])?)?((?:\|[a-z0-9-]+)*)(\?)?"
_CONDITION_STARTS = r"(?=(?:no )?(?:header|body|query):)"


class Field(Struct, frozen=True):
    kind: str
    name: str = ""
    element: str = ""
    """The name or the position of one element of a header such as `t=1,v1=2`."""
    filters: tuple[str, ...] = ()
    optional: bool = False
    """Whether an absent value counts as empty. Otherwise, the next template is tried."""

    @property
    def names(self) -> list[str]:
        """The alternative names of a header or a claim, as in `header:webhook-id or svix-id`."""
        return self.name.split(" or ")


class Condition(Struct, frozen=True):
    field: Field
    operator: str
    """The operator is "" (present), "no" (absent), "=" (equal) or "~" (matching a pattern)."""
    operand: str = ""


Template = tuple[str | Field, ...]
Guarded = tuple[tuple[Condition, ...], Template]


def each(texts: Texts) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else texts


@cache
def parse_field(text: str) -> Field:
    match = re.fullmatch(_FIELD, text.strip())
    if not match or not _is_known(kind=match[1], name=match[2]):
        name = text if re.fullmatch(r"[\w.-]+", text) else "NAME"
        raise ValueError(f'"{text}" names no value. Write "header:{name}", "body:{name}" or "query:{name}".')
    kind, name, element, filters, optional = match.groups("")
    name = name.strip().lower() if kind == "header" else name.strip()
    return Field(kind, name, element, tuple(filters.split("|")[1:]), bool(optional))


def _is_known(kind: str, name: str | None) -> bool:
    if name:
        return kind in NAMED_KINDS
    return kind in PLAIN_KINDS


@cache
def parse_text(text: str) -> Template:
    """Parse text that has fields in braces. Other braces, as in JSON, are plain text."""
    pieces = re.split(r"\{([a-z][^{}]*)\}", text)
    return tuple(parse_field(piece) if index % 2 else piece for index, piece in enumerate(pieces) if piece)


def fields_in_text(text: str) -> list[Field]:
    return [piece for piece in parse_text(text) if isinstance(piece, Field)]


@cache
def parse_templates(texts: Texts) -> tuple[Template, ...]:
    """Parse templates, and return only those that have no condition."""
    return tuple(template for conditions, template in parse_guarded(texts) if not conditions)


@cache
def parse_guarded(texts: Texts) -> tuple[Guarded, ...]:
    """Parse templates with their conditions. Those that have conditions come first, since they are tried first."""
    return tuple(sorted(map(_parse_guarded, each(texts)), key=lambda guarded: not guarded[0]))


def _parse_guarded(whole: str) -> Guarded:
    text, *guard = re.split(f" if {_CONDITION_STARTS}", whole, maxsplit=1)
    conditions: tuple[Condition, ...] = ()
    if guard:
        conditions = parse_conditions(tuple(re.split(f" and {_CONDITION_STARTS}", guard[0])))
    # A template that has a condition may be a literal word, as `ping` is in `ping if no body:event`.
    is_word = conditions and re.fullmatch(r"[\w.-]+", text) and text not in PLAIN_KINDS
    if "{" in text or is_word:
        return conditions, parse_text(text)
    return conditions, (parse_field(text),)


@cache
def fields_of(texts: Texts) -> tuple[Field, ...]:
    return tuple(piece for _, template in parse_guarded(texts) for piece in template if isinstance(piece, Field))


def fields_read_by(texts: Texts) -> list[Field]:
    """Return the fields of these templates, and the fields that their conditions test."""
    guards = (condition for conditions, _ in parse_guarded(texts) for condition in conditions)
    return [*fields_of(texts), *(condition.field for condition in guards)]


@cache
def compared_fields(texts: Texts) -> tuple[tuple[Field, Field], ...]:
    """Pair the left side of each condition `FIELD = TEXT` with each field in its right side."""
    equalities = (condition for condition in parse_conditions(texts) if condition.operator == "=")
    return tuple((condition.field, value) for condition in equalities for value in fields_in_text(condition.operand))


@cache
def parse_conditions(texts: Texts) -> tuple[Condition, ...]:
    return tuple(_parse_condition(text) for text in each(texts))


def _parse_condition(text: str) -> Condition:
    if text.startswith("no "):
        return Condition(parse_field(text[3:]), "no")
    field, *comparison = re.split(r" ([=~]) ", text, maxsplit=1)
    condition = Condition(parse_field(field), *(comparison or [""]))
    if condition.operator == "~":
        re.compile(condition.operand.encode())  # A bad pattern fails now, and not on the first delivery.
    return condition
