"""A step's result as JSON, and what stands in for one that could not be kept."""

import inspect
import json
import os
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from itertools import starmap
from types import CoroutineType, FunctionType, MethodType
from typing import Any, NoReturn, TypeGuard

import msgspec

from webhook_inbox.api.retry import PermanentError

# Their text is the value itself.
_TEXT_MODULES = ("ipaddress", "pydantic.networks")
_USES = (
    "bool str bytes format hash int float index round fspath call iter len contains getitem setitem setattr enter "
    "eq ne lt le gt ge neg abs add radd sub rsub mul rmul truediv rtruediv floordiv mod rmod or ror reduce_ex"
)


def to_json(result: object) -> str:
    """Raises if JSON would not give the value back: msgspec alone makes null of NaN, and base64 of bytes."""
    plain = msgspec.to_builtins(result, builtin_types=(bytes, bytearray, memoryview), enc_hook=_plain)
    return json.dumps(plain, allow_nan=False, ensure_ascii=False, separators=(",", ":"))


def _plain(value: Any) -> object:
    kind = type(value)
    for method in ("model_dump", "to_dict"):  # pydantic's, and that of Stripe's and many other SDKs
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


_CONVERSIONS: dict[type, Callable[[Any], object]] = {
    os.PathLike: os.fspath,
    Mapping: dict,
    deque: list,
    str: lambda text: "".join(text),
    int: int,
    float: float,
}


def unstarted(result: object) -> str | None:
    """What kind of thing it is, if it is work that nobody has set going."""
    if inspect.isgenerator(result) or inspect.isasyncgen(result) or inspect.isgenerator(_generator_inside(result)):
        return "a generator"
    items = result.values() if isinstance(result, dict) else result if isinstance(result, list | tuple | set) else ()
    if any(map(is_unstarted_coroutine, items)):
        return "coroutines that were never awaited"
    if isinstance(result, map | filter | starmap):
        return f"a lazy {type(result).__name__}()"
    return "a function" if isinstance(result, FunctionType | MethodType | partial) else None


def is_unstarted_coroutine(value: object) -> "TypeGuard[CoroutineType[Any, Any, Any]]":
    return inspect.iscoroutine(value) and inspect.getcoroutinestate(value) == inspect.CORO_CREATED


def _generator_inside(result: object) -> object:
    """Calling a function that has `@contextmanager` gives an object that holds its generator."""
    return getattr(result, "gen", None) if type(result).__module__ == "contextlib" else None


class UnkeptResult:
    """It may be ignored or passed around. Any use of it fails the event."""

    def __init__(self, mistake: str, refuse: Callable[[str], NoReturn]) -> None:
        vars(self).update(_mistake=mistake, _fail=partial(refuse, mistake))

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Debuggers and error reporters probe for these.
            raise AttributeError(name)
        self._fail()

    def __repr__(self) -> str:
        """An error reporter calls this on every local variable. It catches the error, and the attempt goes on."""
        raise PermanentError(self._mistake)


for _use in _USES.split():
    setattr(UnkeptResult, f"__{_use}__", lambda self, *_, **__: self._fail())
