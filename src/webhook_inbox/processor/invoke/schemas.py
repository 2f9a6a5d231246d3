"""Turns a payload into the model that its handler names in `Event[Model]`."""

import inspect
import json
import typing
from typing import TYPE_CHECKING, Any

from webhook_inbox import payload
from webhook_inbox.api.app import Route
from webhook_inbox.api.event import Event
from webhook_inbox.api.retry import PermanentError
from webhook_inbox.errors import ConfigError

if TYPE_CHECKING:
    from decimal import Decimal

_MOST_FIELDS_NAMED = 5


class _Digits(float):
    """A float that prints as its sender wrote it. pydantic makes a `Decimal` from a float's text."""

    def __init__(self, number: "Decimal") -> None:
        self._text = str(number)

    def __str__(self) -> str:
        return self._text


class Schema:
    """Validates payloads against one model."""

    def __init__(self, model: Any) -> None:
        from pydantic import TypeAdapter  # Only a project with models pays for this import.

        self.adapter: TypeAdapter[Any] = TypeAdapter(model)
        self.adapter.rebuild()
        self._has_decimals = "'type': 'decimal'" in repr(self.adapter.core_schema)

    def validate(self, body: bytes, content_type: str) -> Any:
        """Return the payload as an instance of the model. Raises PermanentError if it does not fit."""
        from pydantic import ValidationError

        try:
            return self._validate(payload.parse(body, content_type, exact=True))
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, each['loc'])) or 'the payload'} ({each['type']})" for each in error.errors()]
            named = ", ".join(faults[:_MOST_FIELDS_NAMED])
            raise PermanentError(f"The payload does not fit the model: {named}.") from None

    def _validate(self, data: Any) -> Any:
        """Validate `data` as JSON. If that rounded a number and the model has a `Decimal`, validate it again exactly.

        The second pass is needed because pydantic reads every fraction in JSON as a float.
        """
        rounded = False

        def as_float(number: "Decimal") -> float:
            nonlocal rounded
            if repr(float(number)) != str(number) or float(number).is_integer():
                rounded = True
            return float(number)

        text = json.dumps(data, default=as_float, ensure_ascii=False)
        model = self.adapter.validate_json(_without_lone_surrogates(text))
        if not (rounded and self._has_decimals):
            return model
        return self.adapter.validate_python(_with_digits(data), strict=False)


def _without_lone_surrogates(text: str) -> str:
    """Replace each lone surrogate, which pydantic refuses. A sender leaves one when it cuts a text inside an emoji."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _with_digits(value: Any) -> Any:
    """Return a copy of a parsed payload in which each `Decimal` is a float that remembers its digits."""
    if isinstance(value, dict):
        return {name: _with_digits(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_digits, value))
    if isinstance(value, str):
        return _without_lone_surrogates(value)
    if value is None or isinstance(value, int | float):
        return value
    return _Digits(value)


def schema_for(route: Route) -> Schema | None:
    """Return the Schema of the handler's model, or None if it has none. Raises ConfigError if it could not be run."""
    if inspect.isgeneratorfunction(route.function) or inspect.isasyncgenfunction(route.function):
        raise ConfigError(f"{route.label}: it has a `yield`, so calling it runs none of it. Remove the `yield`.")
    if inspect.isclass(route.function) and any("__call__" in vars(each) for each in route.function.__mro__):
        raise ConfigError(f"{route.label}: this is the class, so its __call__ would not run. Register an instance.")
    try:
        annotation = _annotation(route)
        if hasattr(annotation, "model_validate"):
            raise ConfigError(f"{route.label}: a handler is given an event. Write Event[{annotation.__name__}].")
        model = _model(annotation)
        return None if model is Any else Schema(model)
    except NameError as error:
        raise ConfigError(f"{route.label}: {error}. Import what its annotations name at run time.") from None


def _annotation(route: Route) -> Any:
    """Return the annotation of the handler's one parameter."""
    try:
        signature = inspect.signature(route.function, eval_str=True)
        signature.bind(None)
    except ValueError:  # Some built-in functions have no signature.
        return None
    except TypeError:
        raise ConfigError(f"{route.label}: a handler takes one argument, the event.") from None
    return next(iter(signature.parameters.values())).annotation


def _model(annotation: Any) -> Any:
    """Return the model in `Event[Model]`, or else `Any`. This looks inside `Annotated`, unions and `type` aliases."""
    annotation = getattr(annotation, "__value__", annotation)
    arguments = typing.get_args(annotation)
    if not arguments:
        return Any
    if typing.get_origin(annotation) is Event:
        return arguments[0]
    return _model(arguments[0])
