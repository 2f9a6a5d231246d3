"""Prints and asks for every command. Results go to standard output, and the rest goes to standard error.

A sender chooses ids, types and payloads, so all text passes through `safe` and none is read as markup.
"""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

import click

from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.units import iso

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Cell = str | tuple[str, str]
"""A cell is plain text, or a pair of text and the name of a Rich style."""

STATUS_STYLES = {
    "done": "green",
    "failed": "bold red",
    "retrying": "yellow",
    "waiting": "cyan",
    "scheduled": "cyan",
    "superseded": "dim",
    "cancelled": "dim",
    "unhandled": "magenta",
    "discarded": "dim",
    "erased": "dim",
}


# Python calls these characters unprintable, but ordinary text needs them, and they neither control nor reorder a line.
_PART_OF_TEXT = re.compile(
    "(?<=[^\x00-\xa0\u2000-\u206f])[\u200c\u200d]"  # A joiner shapes Persian or an emoji. After ASCII it only hides.
    "|[\xa0\u2000-\u200a\u202f\u205f\u3000]"  # These are spaces of other widths.
    "|[\u0600-\u0605\u06dd]"  # These are Arabic signs that span a number.
    "|\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f"  # This is a region's flag, such as Scotland's.
    "|[\U0001f300-\U0001faff]"  # An emoji may be newer than Python's tables.
)


def safe(text: str, keep: str = "") -> str:
    """Escape the characters that a terminal would obey or hide, such as ESC and line ends, except those in `keep`."""
    if text.isprintable():
        return text
    needed = {place for found in _PART_OF_TEXT.finditer(text) for place in range(*found.span())}
    return "".join(
        each if each.isprintable() or each in keep or place in needed else ascii(each)[1:-1]
        for place, each in enumerate(text)
    )


def plural(number: int, noun: str = "event") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def when(moment: str | None, otherwise: str = "never") -> str:
    """Cut an ISO time to whole seconds, or return `otherwise` if there is no time."""
    return f"{moment[:19]}Z" if moment else otherwise


def period(since: float | None, until: float | None) -> str:
    """Name the period between two Unix times, either of which may be open."""
    start = when(iso(since)) if since else "the oldest that is stored"
    end = when(iso(until)) if until else "now"
    return f"from {start} to {end}"


def on_terminal(*, err: bool = False) -> bool:
    return (sys.stderr if err else sys.stdout).isatty()


def can_ask() -> bool:
    return sys.stdin.isatty()


def say(*cells: Cell, err: bool = False) -> None:
    """Print the cells on one line, with spaces between them."""
    if on_terminal(err=err):
        _console(err).print(*map(_styled, cells), soft_wrap=True)
    else:
        click.echo(" ".join(map(_plain, cells)), err=err)


def note(text: str, style: str = "dim") -> None:
    """Print a remark on standard error."""
    say((text, style), err=True)


def block(text: str, *, err: bool = False) -> None:
    """Print text of several lines, keeping its line ends and tabs."""
    click.echo(safe(text.replace("\r\n", "\n"), keep="\n\t").rstrip("\n"), err=err)


def emit(value: object) -> None:
    """Print a value as one line of JSON. The JSON is printable ASCII, so it cannot control a terminal."""
    click.echo(json.dumps(value))


def result(as_json: bool, value: object, text: str) -> None:
    """Print a command's result: `value` if --json was given, and otherwise `text`."""
    if as_json:
        emit(value)
    else:
        say(text)


def table(headings: Sequence[str], rows: Sequence[Sequence[Cell]], *, err: bool = False) -> None:
    """Print aligned columns on a terminal, or tab-separated rows without headings in a pipe.

    No cell is cut or wrapped, because people copy ids from the table.
    """
    if not on_terminal(err=err) or not rows:
        for row in rows:
            click.echo("\t".join(map(_plain, row)), err=err)
        return
    grid = [list(map(_styled, row)) for row in rows]
    if headings:
        grid.insert(0, [_styled((text, "bold")) for text in headings])
    console = _console(err)
    widths = [max(cell.cell_len for cell in column) for column in zip(*grid, strict=True)]
    for cells in grid:
        for cell, width in zip(cells[:-1], widths, strict=False):
            cell.pad_right(width - cell.cell_len)
        console.print(*cells, sep="  ", soft_wrap=True)


def confirm(question: str, yes: bool) -> None:
    """Ask a question unless --yes was given, and raise an error unless the answer is yes."""
    if yes:
        return
    if not can_ask():
        raise ConfigError("Nothing was changed: there is no terminal to ask on. Add --yes to go ahead.")
    if not click.confirm(safe(question), err=True):
        raise InboxError("Nothing was changed.")


def ask_secret(label: str) -> str:
    """Read a secret from a hidden prompt, or from standard input if that is not a terminal."""
    if can_ask():
        return str(click.prompt(label, default="", show_default=False, hide_input=True, err=True))
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError("Nothing was stored: standard input is not UTF-8 text. Save it as UTF-8.") from None
    trimmed = text.rstrip("\r\n")
    if trimmed and trimmed != text:
        note("Dropped the trailing newline.")
    return trimmed


class Advance(Protocol):
    def __call__(self, items: int = 1, /) -> None: ...


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Advance]:
    """Show a progress bar on a terminal, and yield the function that advances it."""
    if not on_terminal(err=True):
        yield lambda items=1: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=_console(True), transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda items=1: bar.advance(task, items)


def _console(err: bool) -> "Console":
    from rich.console import Console  # Rich is slow to import, and output to a pipe does not need it.

    return Console(stderr=err, markup=False, highlight=False, emoji=False)


def _plain(cell: Cell) -> str:
    return safe(cell if isinstance(cell, str) else cell[0])


def _styled(cell: Cell) -> "Text":
    from rich.text import Text

    return Text(_plain(cell), "" if isinstance(cell, str) else cell[1])
