"""Examines what a handler or a step returned, and turns a step's result into JSON."""

import inspect
import json
import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import starmap
from types import CoroutineType, FunctionType, MethodType
from typing import Any, NoReturn, TypeGuard

import msgspec

from webhook_inbox.api.retry import PermanentError

# The types of these modules, such as IP addresses and URLs, are stored as their `str`.
_TEXT_MODULES = ("ipaddress", "pydantic.networks")
# Each of these special methods counts as a use of an `UnkeptResult`.
_USES = (
    "bool str bytes format hash int float index round fspath call iter len contains getitem setitem setattr enter "
    "eq ne lt le gt ge neg abs add radd sub rsub mul rmul truediv rtruediv floordiv mod rmod or ror reduce_ex"
)


def to_json(result: object) -> str:
    """Return `result` as JSON. Raises for NaN and bytes, which msgspec would silently turn into null and base64."""
    plain = msgspec.to_builtins(result, builtin_types=(bytes, bytearray, memoryview), enc_hook=_plain)
    return json.dumps(plain, allow_nan=False, ensure_ascii=False, separators=(",", ":"))


def _plain(value: Any) -> object:
    """Convert a value that msgspec does not know into one that it does, or raise TypeError."""
    kind = type(value)
    # pydantic's models have `model_dump`, and the objects of SDKs such as Stripe's have `to_dict`.
    for method in ("model_dump", "to_dict"):
        if hasattr(kind, method):
            return getattr(value, method)()
    if kind.__module__ in _TEXT_MODULES:
        return str(value)
    if isinstance(value, UnkeptResult):
        raise TypeError("it holds another step's result, which was not kept")
    for base, convert in _CONVERSIONS.items():
        if isinstance(value, base):
            return convert(value)
    raise TypeError(f"{kind.__name__} has no JSON form")


# An instance of one of these types, or of a subclass, is stored as the plain value that the function gives.
_CONVERSIONS: dict[type, Callable[[Any], object]] = {
    os.PathLike: os.fspath,
    Mapping: dict,
    deque: list,
    str: lambda text: "".join(text),
    int: int,
    float: float,
}


def unstarted(result: object) -> str | None:
    """Describe `result` if it is work that has not begun, such as "a generator". Otherwise return None."""
    if inspect.isgenerator(result) or inspect.isasyncgen(result) or inspect.isgenerator(_generator_inside(result)):
        return "a generator"
    if any(map(is_unstarted_coroutine, _items_of(result))):
        return "coroutines that were never awaited"
    if isinstance(result, map | filter | starmap):
        return f"a lazy {type(result).__name__}()"
    if isinstance(result, FunctionType | MethodType | partial):
        return "a function"
    return None


def _items_of(result: object) -> Iterable[object]:
    if isinstance(result, dict):
        return result.values()
    if isinstance(result, list | tuple | set):
        return result
    return ()


def is_unstarted_coroutine(value: object) -> "TypeGuard[CoroutineType[Any, Any, Any]]":
    return inspect.iscoroutine(value) and inspect.getcoroutinestate(value) == inspect.CORO_CREATED


def _generator_inside(result: object) -> object:
    """Return the generator inside the object that a `@contextmanager` function returns, or None for other objects."""
    if type(result).__module__ != "contextlib":
        return None
    return getattr(result, "gen", None)


class UnkeptResult:
    """Stands in for a step's result that was not kept. Passing it around is harmless, but using it fails the event."""

    def __init__(self, mistake: str, refuse: Callable[[str], NoReturn]) -> None:
        vars(self).update(_mistake=mistake, _fail=partial(refuse, mistake))

    def __getattr__(self, name: str) -> NoReturn:
        # Debuggers and error reporters look for private attributes, which does not count as using the result.
        if name.startswith("_"):
            raise AttributeError(name)
        self._fail()

    def __repr__(self) -> str:
        """Raise without failing the attempt, since an error reporter calls `repr` on every local variable."""
        raise PermanentError(self._mistake)


for _use in _USES.split():
    setattr(UnkeptResult, f"__{_use}__", lambda self, *_, **__: self._fail())
