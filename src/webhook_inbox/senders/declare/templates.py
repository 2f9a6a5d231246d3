"""The small language of declarations.

A field names a value: `header:X-Id`, `header:Stripe-Signature[t]`, `body:data.id`, `body|sha256`.
A template is one bare field, or text with fields in braces: `{timestamp}.{body}`.
A condition is `FIELD`, `no FIELD`, `FIELD = TEXT` or `FIELD ~ PATTERN`.
A template may end in `if CONDITION and CONDITION`, and where those hold it outranks the plain ones.
"""

import re
from functools import cache

from msgspec import Struct

# One template or condition, or several.
Texts = str | tuple[str, ...]

NAMED_KINDS = ("header", "body", "query", "part", "claim", "lines")
PLAIN_KINDS = ("body", "form", "message", "method", "path", "payload", "random", "route", "secret", "timestamp", "url")

_FIELD = r"([a-z]+)(?::([^{}|?\[\]]+)(?:\[(\w+)\])?)?((?:\|[a-z0-9-]+)*)(\?)?"
_CONDITION_STARTS = r"(?=(?:no )?(?:header|body|query):)"


class Field(Struct, frozen=True):
    kind: str
    name: str = ""
    element: str = ""  # of a header such as `t=1,v1=2`, by its name or its position
    filters: tuple[str, ...] = ()
    optional: bool = False  # if absent, it is empty rather than a reason to try the next template

    @property
    def names(self) -> list[str]:
        """A header or a claim may go by several: `header:webhook-id or svix-id`."""
        return self.name.split(" or ")


class Condition(Struct, frozen=True):
    field: Field
    operator: str  # "", "no", "=" or "~"
    operand: str = ""


Template = tuple[str | Field, ...]
Guarded = tuple[tuple[Condition, ...], Template]


def each(texts: Texts) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else texts


@cache
def parse_field(text: str) -> Field:
    match = re.fullmatch(_FIELD, text.strip())
    if not match or match[1] not in (NAMED_KINDS if match[2] else PLAIN_KINDS):
        name = text if re.fullmatch(r"[\w.-]+", text) else "NAME"
        raise ValueError(f'"{text}" names no value. Write "header:{name}", "body:{name}" or "query:{name}".')
    kind, name, element, filters, optional = match.groups("")
    name = name.strip().lower() if kind == "header" else name.strip()
    return Field(kind, name, element, tuple(filters.split("|")[1:]), bool(optional))


@cache
def parse_text(text: str) -> Template:
    """Text with fields in braces. Other braces, as in JSON, are plain text."""
    pieces = re.split(r"\{([a-z][^{}]*)\}", text)
    return tuple(parse_field(piece) if index % 2 else piece for index, piece in enumerate(pieces) if piece)


@cache
def parse_templates(texts: Texts) -> tuple[Template, ...]:
    """Those that have no condition."""
    return tuple(template for conditions, template in parse_guarded(texts) if not conditions)


@cache
def parse_guarded(texts: Texts) -> tuple[Guarded, ...]:
    """Each template with its conditions, in the order in which they are tried."""
    return tuple(sorted(map(_parse_guarded, each(texts)), key=lambda guarded: not guarded[0]))


def _parse_guarded(whole: str) -> Guarded:
    text, *guard = re.split(f" if {_CONDITION_STARTS}", whole, maxsplit=1)
    conditions = parse_conditions(tuple(re.split(f" and {_CONDITION_STARTS}", guard[0]))) if guard else ()
    is_word = conditions and re.fullmatch(r"[\w.-]+", text) and text not in PLAIN_KINDS
    return conditions, parse_text(text) if "{" in text or is_word else (parse_field(text),)


@cache
def fields_of(texts: Texts) -> tuple[Field, ...]:
    return tuple(piece for _, template in parse_guarded(texts) for piece in template if isinstance(piece, Field))


def fields_read_by(texts: Texts) -> list[Field]:
    """The fields of these templates, and those of their conditions."""
    guards = (condition for conditions, _ in parse_guarded(texts) for condition in conditions)
    return [*fields_of(texts), *(condition.field for condition in guards)]


@cache
def compared_fields(texts: Texts) -> tuple[tuple[Field, Field], ...]:
    """For each condition `FIELD = TEXT`, its field beside each field of its text."""
    equalities = (condition for condition in parse_conditions(texts) if condition.operator == "=")
    pairs = ((condition.field, piece) for condition in equalities for piece in parse_text(condition.operand))
    return tuple((field, piece) for field, piece in pairs if isinstance(piece, Field))


@cache
def parse_conditions(texts: Texts) -> tuple[Condition, ...]:
    return tuple(_parse_condition(text) for text in each(texts))


def _parse_condition(text: str) -> Condition:
    if text.startswith("no "):
        return Condition(parse_field(text[3:]), "no")
    field, *comparison = re.split(r" ([=~]) ", text, maxsplit=1)
    condition = Condition(parse_field(field), *(comparison or [""]))
    if condition.operator == "~":
        re.compile(condition.operand.encode())  # A mistake in it shows when the declaration is read.
    return condition
