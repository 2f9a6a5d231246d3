"""Figures, in the Markdown of docs/speed-and-cost.md."""

from collections.abc import Iterable, Sequence
from statistics import median, quantiles
from typing import NamedTuple


class Target(NamedTuple):
    name: str
    wanted: str
    found: str
    met: bool


def spread(values: Iterable[float], scale: float = 1, digits: int = 0) -> str:
    """Format the median, and the quartiles that half of the values lie between."""
    values = list(values)
    if len(set(values)) == 1:
        return f"{values[0] * scale:,.{digits}f}"
    low, middle, high = (f"{each * scale:,.{digits}f}" for each in quantiles(values, method="inclusive"))
    return f"{middle} ({low} to {high})"


def ratio(name: str, above: Sequence[float], below: Sequence[float], at_least: float) -> Target:
    """Each ratio is of two runs made side by side, so that a busy moment weighs on both."""
    ratios = [first / second for first, second in zip(above, below, strict=True)]
    return Target(name, f"{at_least:g} or more", spread(ratios, digits=2), median(ratios) >= at_least)


def limit(name: str, values: Sequence[float], at_most: float, digits: int = 0) -> Target:
    found = spread(values, digits=digits)
    return Target(name, f"{at_most:,g} or less" if at_most else "0", found, median(values) <= at_most)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = (f"| {' | '.join(map(str, row))} |" for row in (header, *rows))
    print(f"### {title}\n", next(lines), "|---" * len(header) + "|", *lines, "", sep="\n", flush=True)
