"""The paths that a sender adds to its source's URL, such as packages/*/deliver."""

import re

from webhook_inbox.senders.declare.declaration import Sender


def route_of(sender: Sender, path: str) -> str | None:
    """The name of the declared sub-path that this is, in any letter case: "packages.deliver"."""
    for pattern in sender.subpaths:
        if re.fullmatch(re.escape(pattern).replace(r"\*", "[^/]+"), path, re.IGNORECASE):
            return _name(pattern)
    return None


def path_for(sender: Sender, route: str) -> str:
    """A path that has this name. Raises ValueError if none has."""
    paths = {_name(pattern): pattern.replace("*", "1") for pattern in sender.subpaths}
    if route not in paths:
        raise ValueError(f'{sender.name} has no event "{route}". It has: {", ".join(paths)}.')
    return paths[route]


def _name(pattern: str) -> str:
    return ".".join(step for step in pattern.split("/") if step != "*")
