"""A function with `@app.catch_up` and its source's `catch_up` table need each other. The build checks a bundle's."""

from collections.abc import Collection, Iterator

from webhook_inbox.api.app import App
from webhook_inbox.config import Config
from webhook_inbox.errors import ConfigError


def mistakes(app: App, config: Config, environments: Collection[Config]) -> Iterator[str]:
    for name in app.listings:
        try:
            config.source(name)
        except ConfigError as error:
            yield f'@app.catch_up("{name}"): {error}'
            continue
        if not any(each.sources[name].catch_up for each in (config, *environments)):
            yield f'@app.catch_up("{name}") would never run. Add the line [sources.{name}.catch_up] to inbox.toml.'
    for name, source in config.sources.items():
        if source.catch_up and not source.catch_up.secret and name not in app.listings:
            yield (
                f'Source "{name}" has catch_up, which is not built in for {source.sender.name}. '
                f'Write a function with @app.catch_up("{name}"), or remove the table.'
            )
