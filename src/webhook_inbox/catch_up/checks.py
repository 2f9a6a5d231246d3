"""Checks a project's catch-up against its handlers, for `inbox check`, the build and `inbox doctor`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

from webhook_inbox.api.app import App, type_matches
from webhook_inbox.catch_up.state import CatchUpState
from webhook_inbox.config import Config
from webhook_inbox.errors import ConfigError
from webhook_inbox.senders.extract.listed import SANDBOX


def listing_mistakes(app: App, config: Config, environments: Collection[Config]) -> Iterator[str]:
    """Yield a message for each `@app.catch_up` function that lacks a `catch_up` table, and the other way round."""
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


def subscriptions(
    states: Mapping[str, CatchUpState], routes: Sequence[Mapping[str, Any]], option: str
) -> Iterator[tuple[Literal["ok", "warning"], str]]:
    """Yield a verdict for each source on whether its webhook subscribes to every type that has a handler.

    The subscriptions are those that the last scan saw, since only the processor may read the API key. `option` is the
    text that aims a command at this stack.
    """
    for name, state in states.items():
        if state.subscribed is None or state.elsewhere:
            continue
        handled = {route["pattern"] for route in routes if route["source"] == name and not route["ignored"]}
        wanted = {pattern.removeprefix(SANDBOX) for pattern in handled}
        unsent = sorted(each for each in wanted if not any(_overlap(each, other) for other in state.subscribed))
        if not unsent:
            yield "ok", f"The webhook of {name} subscribes to every type that has a handler."
            continue
        look_again = f"`inbox catch-up {name}{option}`"
        problem = f"The webhook of {name} does not subscribe to {', '.join(unsent)}, so no such event comes"
        yield "warning", f"{problem}. Subscribe at the sender, or correct the handler. {look_again} looks again."


def _overlap(one: str, other: str) -> bool:
    """Return whether some type matches both patterns. If each has a star, only their two ends can disagree."""
    if "*" not in one or "*" not in other:
        return type_matches(one, other) or type_matches(other, one)
    start, longer_start = sorted((one.partition("*")[0], other.partition("*")[0]), key=len)
    end, longer_end = sorted((one.rpartition("*")[2], other.rpartition("*")[2]), key=len)
    return longer_start.startswith(start) and longer_end.endswith(end)
