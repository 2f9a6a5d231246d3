"""Finds, offline, the ways in which the handlers and inbox.toml do not fit."""

from collections.abc import Collection, Iterator
from typing import Any

from webhook_inbox import payload
from webhook_inbox.api.app import App, Route
from webhook_inbox.catch_up import listings
from webhook_inbox.config import Config
from webhook_inbox.errors import ConfigError
from webhook_inbox.processor.invoke import schemas


def check(app: App, config: Config, environments: Collection[Config] = ()) -> None:
    """Raises one ConfigError with a line for each mistake. A listing may be for only some of the `environments`."""
    mistakes = [mistake for route in app.routes for mistake in _mistakes(route, config)]
    mistakes += listings.mistakes(app, config, environments)
    if mistakes:
        raise ConfigError("\n".join(dict.fromkeys(mistakes)))


def _mistakes(route: Route, config: Config) -> Iterator[str]:
    schema = schemas.schema_for(route)
    try:
        source = config.source(route.source)
        if route.entity:
            payload.check_path(route.entity.path)
    except (ConfigError, ValueError) as error:
        yield f"{route.label}: {error}"
        return
    if not source.keep:
        return
    shape = schema.adapter.json_schema() if schema else {}
    needs = dict.fromkeys(_required(shape, shape.get("$defs", {})), "its model requires")
    if route.entity:
        needs[route.entity.path] = "is its entity"
    for path, why in needs.items():
        parent = path.rpartition(".")[0].removesuffix(".*")
        if not payload.covers(source.keep, path) and (parent not in needs or payload.covers(source.keep, parent)):
            yield f'{route.label}: `keep` of source "{source.name}" drops "{path}", which {why}. Add it to `keep`.'


def _required(schema: dict[str, Any], definitions: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """The paths of the fields without which the model refuses a payload."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        others = {other: definitions[other] for other in definitions if other != name}  # A model may hold itself.
        yield from _required(definitions.get(name, {}), others, prefix)
    elif isinstance(schema.get("items"), dict):
        yield from _required(schema["items"], definitions, f"{prefix}*.")
    elif len(options := [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]) == 1:
        yield from _required(options[0], definitions, prefix)
    for name in schema.get("required", ()):
        yield prefix + name
        yield from _required(schema["properties"][name], definitions, f"{prefix}{name}.")
