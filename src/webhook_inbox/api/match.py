"""`Match`, which names the events that cancel a job or that a job waits for."""

from typing import NamedTuple


class Match:
    """These types of a source's events, or all if none is given, for `cancel_on` and `wait_for` of `App.on`.

    `entity` is the path of the object's id in those events, and defaults to the handler's own `entity`. Ids are
    compared as text, so the number 1001 in one payload is the same object as `"1001"` in another.
    """

    def __init__(self, source: str, *types: str, entity: str | None = None) -> None:
        self.source, self.types, self.entity = source, types, entity

    def __repr__(self) -> str:
        return f"Match({', '.join(map(repr, (self.source, *self.types)))}, entity={self.entity!r})"


class Cue(NamedTuple):
    """One pattern of a `Match`, with its defaults filled in."""

    source: str
    pattern: str
    path: str

    def __str__(self) -> str:
        return f"{'an event' if self.pattern == '*' else self.pattern} of {self.source}"


def cues_of(option: str, value: object, source: str, path: str) -> tuple[Cue, ...]:
    """Read a type of the handler's own `source`, or a `Match`. Raises ValueError for anything else."""
    match = Match(source, value) if isinstance(value, str) else value
    if not isinstance(match, Match):
        raise ValueError(f'{option} takes a type, such as "invoice.paid", or a Match("SOURCE", "TYPE").')
    entity = path if match.entity is None else match.entity
    if not all(isinstance(text, str) and text for text in (match.source, *match.types, entity)):
        raise ValueError(f'{option}: write each part of a Match as text: Match("SOURCE", "TYPE", entity="PATH.TO.ID").')
    return tuple(Cue(match.source, pattern, entity) for pattern in match.types or ("*",))
