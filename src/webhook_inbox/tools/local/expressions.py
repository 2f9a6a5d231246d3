"""Parses the condition and update expressions that the inbox sends to DynamoDB. Any other form raises NotEmulated."""

import operator
import re
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, lru_cache
from itertools import islice
from typing import Any, TypeVar

from botocore.exceptions import ClientError
from moto.dynamodb.parsing.reserved_keywords import ReservedKeywords

from webhook_inbox.aws.dynamodb.attributes import Attributes

T = TypeVar("T")
Value = dict[str, Any]
"""One typed attribute, such as {"N": "1"}."""
Lookup = Callable[[str], Value | None]
"""Returns the value of a placeholder such as `:now`, or of one of the item's attributes, or None if that is absent."""
Condition = Callable[[Lookup], bool]
Operand = Callable[[Lookup], Value | None]

_COMPARISONS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt}
_LONGEST_EXPRESSION = 4096


class NotEmulated(Exception):
    """The request may be valid in AWS, but the inbox never sends its like, so the emulator does not guess an answer."""


def refusal(code: str, message: str = "", **details: Any) -> ClientError:
    """Build the error that botocore would raise for one of AWS's error codes."""
    response: Any = {"Error": {"Code": code, "Message": message}, **details}
    return ClientError(response, "Call")


def invalid(message: str) -> ClientError:
    return refusal("ValidationException", message)


def sortable(value: Value) -> Any:
    """Return a string or a number in a form that Python orders as DynamoDB does."""
    if "N" in value:
        return Decimal(value["N"])
    if "S" in value:
        return value["S"]
    raise NotEmulated("Only strings and numbers are compared.")


def check_placeholders(expression: str, names: Mapping[str, str], values: Attributes) -> None:
    """Refuse, as DynamoDB does, a placeholder that is used but not given, or given but not used."""
    if unmatched := _placeholders(expression) ^ {*names, *values}:
        raise invalid(f"These placeholders are unused or undefined: {', '.join(sorted(unmatched))}")


def holds(condition: str, names: Mapping[str, str], values: Attributes, item: Attributes) -> bool:
    """Return whether the condition is true of the item. An item that does not exist is an empty dict."""
    return _condition(condition)(_lookup(names, values, item))


def updated(update: str, names: Mapping[str, str], values: Attributes, item: Attributes) -> Attributes:
    """Return a copy of the item with the update applied. Every operand reads the item as it was before."""
    lookup, changes = _lookup(names, values, item), {}
    for target, operand in _assignments(update):
        name, value = names.get(target, target), operand(lookup)
        if value is None:
            raise invalid("The expression refers to an attribute that does not exist in the item")
        if name in changes or name in ("pk", "sk"):
            raise invalid(f"Cannot update attribute {name}, which is part of the key or is updated twice")
        changes[name] = value
    return item | changes


def projected(projection: str, names: Mapping[str, str]) -> list[str]:
    """Return the names of the attributes that a projection expression lists."""
    parser = _Parser(projection)
    return [names.get(name, name) for name in parser.whole(lambda: parser.several(parser.name, ","))]


def _lookup(names: Mapping[str, str], values: Attributes, item: Attributes) -> Lookup:
    return lambda word: values[word] if word.startswith(":") else item.get(names.get(word, word))


@lru_cache
def _placeholders(expression: str) -> frozenset[str]:
    return frozenset(re.findall(r"[:#]\w+", expression))


@lru_cache
def _condition(text: str) -> Condition:
    parser = _Parser(text)
    return parser.whole(parser.disjunction)


@lru_cache
def _assignments(text: str) -> list[tuple[str, Operand]]:
    parser = _Parser(text)
    return parser.whole(parser.update)


@cache
def _reserved_words() -> frozenset[str]:
    return frozenset(ReservedKeywords.get_reserved_keywords())


class _Parser:
    """A recursive-descent parser. Each method takes one part of the grammar from the front of the tokens."""

    def __init__(self, text: str) -> None:
        if len(text) > _LONGEST_EXPRESSION:
            raise invalid("The expression is longer than 4 KB")
        self._text = text
        self._tokens = deque(re.findall(r"[:#]?\w+|[<>=]+|\S", text))

    def whole(self, part: Callable[[], T]) -> T:
        parsed = part()
        if self._tokens:
            raise self._unknown_form()
        return parsed

    def several(self, part: Callable[[], T], separator: str) -> list[T]:
        parts = [part()]
        while self._take(separator):
            parts.append(part())
        return parts

    def name(self) -> str:
        word = self._word(r"#\w+|[A-Za-z]\w*")
        if self._take("("):
            raise self._unknown_form()
        if word.upper() in _reserved_words():
            raise invalid(f"Attribute name is a reserved keyword: {word}")
        return word

    def disjunction(self) -> Condition:
        options = self.several(self._conjunction, "OR")
        if len(options) == 1:
            return options[0]
        return lambda lookup: any(option(lookup) for option in options)

    def _conjunction(self) -> Condition:
        parts = self.several(self._test, "AND")
        if len(parts) == 1:
            return parts[0]
        return lambda lookup: all(part(lookup) for part in parts)

    def _test(self) -> Condition:
        if self._take("NOT"):
            negated = self._test()
            return lambda lookup: not negated(lookup)
        if self._take("("):
            inner = self.disjunction()
            self._expect(")")
            if isinstance(inner, _Parenthesized):
                raise invalid("The expression has redundant parentheses")
            return _Parenthesized(inner)
        if self._take("attribute_not_exists", "("):
            name = self.name()
            self._expect(")")
            return lambda lookup: lookup(name) is None
        if self._take("contains", "("):
            entries, wanted = self._two_arguments()
            return lambda lookup: wanted(lookup) in _entries(entries(lookup))
        left, symbol, right = self._operand(), self._word("=|<|<=|>"), self._operand()
        return lambda lookup: _compare(left(lookup), symbol, right(lookup))

    def update(self) -> list[tuple[str, Operand]]:
        assignments = []
        if self._take("SET"):
            assignments += self.several(self._assignment, ",")
        if self._take("ADD"):
            assignments += self.several(self._addition, ",")
        if not assignments:
            raise self._unknown_form()
        return assignments

    def _assignment(self) -> tuple[str, Operand]:
        name = self.name()
        self._expect("=")
        return name, self._new_value()

    def _addition(self) -> tuple[str, Operand]:
        name, amount = self.name(), self._word(r":\w+")
        return name, lambda lookup: _sum(lookup(name) or {"N": "0"}, lookup(amount))

    def _new_value(self) -> Operand:
        if self._take("if_not_exists", "("):
            stored, default = self._two_arguments()
            return lambda lookup: stored(lookup) or default(lookup)
        if self._take("list_append", "("):
            first, second = self._two_arguments(self._new_value)
            return lambda lookup: _joined(first(lookup), second(lookup))
        return self._placeholder()

    def _operand(self) -> Operand:
        if self._take("size", "("):
            name = self.name()
            self._expect(")")
            return lambda lookup: _size(lookup(name))
        if self._tokens and self._tokens[0].startswith(":"):
            return self._placeholder()
        return self._attribute()

    def _two_arguments(self, first_part: Callable[[], Operand] | None = None) -> tuple[Operand, Operand]:
        """Take the rest of a call. Its first argument is an attribute by default, and its second is a placeholder."""
        first = (first_part or self._attribute)()
        self._expect(",")
        second = self._placeholder()
        self._expect(")")
        return first, second

    def _attribute(self) -> Operand:
        name = self.name()
        return lambda lookup: lookup(name)

    def _placeholder(self) -> Operand:
        word = self._word(r":\w+")
        return lambda lookup: lookup(word)

    def _take(self, *tokens: str) -> bool:
        """Remove these tokens if they come next, and return whether they did."""
        if tuple(islice(self._tokens, len(tokens))) != tokens:
            return False
        for _ in tokens:
            self._tokens.popleft()
        return True

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise self._unknown_form()

    def _word(self, pattern: str) -> str:
        if not self._tokens or not re.fullmatch(pattern, self._tokens[0]):
            raise self._unknown_form()
        return str(self._tokens.popleft())

    def _unknown_form(self) -> NotEmulated:
        return NotEmulated(f"The expression `{self._text}` has an unknown form.")


@dataclass
class _Parenthesized:
    """A condition in parentheses. It is marked, because DynamoDB refuses a second pair directly around the first."""

    inner: Condition

    def __call__(self, lookup: Lookup) -> bool:
        return self.inner(lookup)


def _compare(left: Value | None, symbol: str, right: Value | None) -> bool:
    """Compare two values. The result is false if one is absent, or if their types differ."""
    if left is None or right is None or left.keys() != right.keys():
        return False
    return bool(_COMPARISONS[symbol](sortable(left), sortable(right)))


def _entries(value: Value | None) -> list[Value]:
    if value is None:
        return []
    if "L" not in value:
        raise NotEmulated("`size` and `contains` take only lists.")
    return list(value["L"])


def _size(value: Value | None) -> Value | None:
    return None if value is None else {"N": str(len(_entries(value)))}


def _sum(stored: Value, amount: Value | None) -> Value:
    if amount is None or "N" not in amount:
        raise NotEmulated("`ADD` takes only numbers.")
    if "N" not in stored:
        raise invalid("An operand in the update expression has an incorrect data type")
    return {"N": str(sortable(stored) + sortable(amount))}


def _joined(first: Value | None, second: Value | None) -> Value:
    match first, second:
        case {"L": head}, {"L": tail}:
            return {"L": [*head, *tail]}
    raise invalid("An operand in the update expression has an incorrect data type")
