"""Reads the files that an operator gives to `inbox ingest` and `inbox import`: JSON exports and lists of ids.

A wrong guess about a file would run events twice, so whatever is ambiguous is refused.
"""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from webhook_inbox.errors import ConfigError, suggest
from webhook_inbox.payload.json_text import children
from webhook_inbox.senders.extract.events import MAX_ID_BYTES

# Files that were joined together may each start with a byte-order mark, which is skipped like white space.
_VALUE_START = re.compile(r"[^\s\ufeff]")
# This decoder keeps no object that it reads, so finding the end of a long list takes little memory.
_SKIMMER = json.JSONDecoder(object_pairs_hook=lambda pairs: None)
TOO_COMPLEX = "it is nested too deeply, or holds a number too long to read."

_NOT_JSON = (
    "To run its events, use `inbox ingest`. To keep them from running, put each id alone on its line, "
    "as `jq -r .id` does."
)
_DELIMITERS = ",;\t|"
# The delimiter is chosen from this many lines, which is enough to get past any title.
_SAMPLED_LINES = 100
_COLUMNS_SHOWN = 12
# A spreadsheet keeps this many digits of a number, and writes zeros for the rest.
_KEPT_DIGITS = 15
# A spreadsheet rewrites a numeric id in forms such as 1.2E+17, 123.0 and 1,234,567.
_REFORMATTED = re.compile(r"\d([.,]\d+)?[Ee]\+\d+|\d+[.,]0+|\d{1,3}([.,]\d{3})+")
# These cells are skipped: a database's ways to write a blank, and the label of a spreadsheet's last row.
_NO_ID = re.compile(r"|NULL|\\N|(sub|grand )?totals?:?", re.IGNORECASE)
# These lines are skipped: comments, Excel's "sep=" line, a table's rules, Markdown's fences and psql's count of rows.
_DECORATION = re.compile(r"#( .*)?|sep=.|[-+=| :]+|```.*|\(\d+ rows?\)")
_AS_TEXT = "Export the ids again, and do not open the file in a spreadsheet, or import that column as text."


class JsonValue(NamedTuple):
    """A JSON value as it is written in a file, and the offset at which it starts."""

    text: str
    offset: int

    def children(self) -> dict[str, "JsonValue"]:
        spans = children(self.text)
        return {name: JsonValue(self.text[start:end], self.offset + start) for name, start, end in spans}


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, index: int) -> str:
        """Return the cell's text, which is empty if the row ends before that column."""
        return self.cells[index] if index < len(self.cells) else ""


def read(file: BinaryIO, megabytes: int, how_to_shrink: str) -> bytes:
    """Return the whole file. Raises ConfigError, with the given advice, if it is over the limit."""
    largest = megabytes * 1024**2
    data = file.read(largest + 1)
    if len(data) > largest:
        raise ConfigError(f"FILE is over {megabytes} MB. {how_to_shrink}")
    return data


def text_of(data: bytes, errors: str = "strict") -> str:
    """Decode a UTF-8 file, dropping its byte-order mark and ending every line with a plain newline."""
    try:
        text = data.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"Nothing was stored. Line {line} is not UTF-8 text. Save the file as UTF-8.") from None
    return io.StringIO(text, newline=None).read()


def error_at(text: str, offset: int, problem: str) -> ConfigError:
    """Return an error that names the line and column of an offset in the text."""
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset)
    place = f"Line {line}, column {column}" if column > 1 else f"Line {line}"
    return ConfigError(f"Nothing was stored. {place}: {problem}")


def json_values(text: str) -> Iterator[JsonValue]:
    """Yield the JSON values that follow one another in the text. Each may take one line or many."""
    end = 0
    while found := _VALUE_START.search(text, end):
        start = found.start()
        try:
            _, end = _SKIMMER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            problem = f"it is not one whole JSON value, and reading stopped at line {error.lineno}"
            fix = "Remove any comment, fence or trailing comma. If the file was cut short, export it again."
            if not text.lstrip().startswith(("{", "[")):
                fix += " For a list of ids whose events must not run, use `inbox import`."
            raise error_at(text, start, f"{problem}, column {error.colno}. {fix}") from None
        except (RecursionError, ValueError):
            raise error_at(text, start, TOO_COMPLEX) from None
        yield JsonValue(text[start:end], start)


def ids_in(data: bytes, column: str | None) -> list[str]:
    """Return each id once, from a file with one id on each line or from one column of a CSV file.

    `column` is a heading or a number. A file with several columns needs it.
    """
    text = text_of(data, errors="replace")  # A name in another column may be in any encoding.
    if "\0" in text:
        raise ConfigError('The file has NUL bytes, as a workbook or UTF-16 has. Save it as "CSV UTF-8", or as UTF-8.')
    if not column and re.match(r'\s*[\[{]\s*["{]', text):
        raise ConfigError(f"The file is JSON. {_NOT_JSON}")
    rows = _rows(text)
    if not rows:
        raise ConfigError("The file holds no ids. Put one on each line.")
    if column:
        index, rows = _named_column(rows, column)
    else:
        index = _only_column(rows)
        rows = _without_heading(rows, index)
    ids = [_checked(row, index) for row in rows if not _NO_ID.fullmatch(row.cell(index))]
    if not ids:
        raise ConfigError(f"Column {index + 1} holds no ids. Name another with --column.")
    _refuse_rounded(ids)
    return list(dict.fromkeys(ids))


def _rows(text: str) -> list[_Row]:
    """Split the text into rows that are not blank, using the delimiter that makes the most regular table."""
    # A skipped line is blanked and not removed, so that errors name the right line.
    lines = ["\n" if _DECORATION.fullmatch(line.strip()) else line for line in io.StringIO(text)]

    def split(lines: list[str], delimiter: str) -> list[_Row]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = (_Row(reader.line_num, [_unwrapped(cell) for cell in cells]) for cells in reader)
        return [row for row in rows if any(row.cells)]

    def fit(delimiter: str) -> tuple[int, int]:
        """Return how many rows the delimiter splits into the same number of cells, and that number."""
        widths = Counter(len(row.cells) for row in split(lines[:_SAMPLED_LINES], delimiter))
        return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))

    try:
        return split(lines, max(_DELIMITERS, key=fit))
    except csv.Error:
        raise ConfigError("The file is not a list or a table: a quotation mark may be left open. Close it.") from None


def _unwrapped(cell: str) -> str:
    """Remove the marks that tell a spreadsheet that a number is text, as in ="123" and '123."""
    return re.sub(r"""^="(.*)"$|^'(.*?)'?$""", r"\1\2", cell.strip()).strip()


def _folded(heading: str) -> str:
    """Return a heading without its case and punctuation, so that "Event ID" matches "event_id"."""
    return re.sub(r"[\W_]+", "", heading).casefold().replace("i\N{COMBINING DOT ABOVE}", "i")


def _is_id_heading(cell: str) -> bool:
    return not re.search(r"\d", cell) and bool(re.search(r"(?i:(^|[\W_])(uu)?ids?)$|[a-z]Ids?$", cell))


def _named_column(rows: list[_Row], column: str) -> tuple[int, list[_Row]]:
    """Return the index of the column with this heading or number, and the rows below the heading."""
    if re.fullmatch("[1-9][0-9]*", column):
        return int(column) - 1, _without_heading(rows, int(column) - 1)
    for position, row in enumerate(rows):
        found = [index for index, cell in enumerate(row.cells) if _folded(cell) == _folded(column)]
        if len(found) > 1:
            raise ConfigError(f'Two columns are headed "{column}". Give its number, as in --column {found[0] + 1}.')
        if found:
            return found[0], _below(rows, position)
    raise ConfigError(f'No column is headed "{column}".{suggest(column, rows[0].cells)} Or give its number.')


def _only_column(rows: list[_Row]) -> int:
    """Return the index of the one column that holds anything. Raises ConfigError if there are several."""
    columns = {index for row in rows for index, cell in enumerate(row.cells) if cell}
    if len(columns) > 1:
        widest = max(rows, key=lambda row: sum(map(bool, row.cells)))
        cells = ", ".join(repr(cell[:40]) for cell in widest.cells[:_COLUMNS_SHOWN])
        raise ConfigError(
            f"The file has {len(columns)} columns (line {widest.line}: {cells}). "
            "Say which holds the sender's ids: give its heading or its number with --column."
        )
    [index] = columns
    return index


def _without_heading(rows: list[_Row], index: int) -> list[_Row]:
    """Return the rows below the heading, if there is one. Only a title may precede it, so no id is ever skipped."""
    for position, row in enumerate(rows):
        if _is_id_heading(row.cell(index)):
            return _below(rows, position)
        if not _is_title(row):
            break
    return rows


def _below(rows: list[_Row], heading: int) -> list[_Row]:
    """Return the rows below the heading, without the repeats of the heading that an export in pages has."""
    headings = rows[heading].cells
    below = rows[heading + 1 :]
    for row in below:
        if any(row.cells[len(headings) :]):
            raise ConfigError(
                f"Line {row.line} has more cells than the heading. Put quotes around a cell with a comma in it."
            )
    return [row for row in below if row.cells != headings]


def _is_title(row: _Row) -> bool:
    """Return whether the row starts with something other than an id, which is one word with a digit in it."""
    return not re.fullmatch(r"\S*\d\S*", next(filter(None, row.cells)))


def _checked(row: _Row, index: int) -> str:
    """Return the row's id. Raises ConfigError if the cell cannot be an id, or a spreadsheet has changed it."""
    value = row.cells[index]
    if _REFORMATTED.fullmatch(value):
        raise ConfigError(f'Line {row.line}: a spreadsheet has turned an id into "{value}". {_AS_TEXT}')
    if value.startswith(('{"', '["')):
        raise ConfigError(f"Line {row.line} is JSON. {_NOT_JSON}")
    if re.search(r"[\s\ufffd]", value) or not value.isprintable() or len(value.encode()) > MAX_ID_BYTES:
        raise ConfigError(
            f"Line {row.line}: {value[:60]!r} is not an id, which is one word of up to {MAX_ID_BYTES} bytes. "
            "Remove the line, or name another column with --column."
        )
    return value


def _refuse_rounded(ids: list[str]) -> None:
    """Raise ConfigError if every long number ends in zeros where a spreadsheet would have cut it.

    At least three such zeros are needed in all, which happens by chance in one file in a thousand.
    """
    long = [each for each in dict.fromkeys(ids) if each.isdigit() and len(each) > _KEPT_DIGITS]
    lost = "".join(each[_KEPT_DIGITS:] for each in long)
    if len(lost) >= 3 and not lost.strip("0"):
        raise ConfigError(f'A spreadsheet has rounded the long ids, such as "{long[0]}". {_AS_TEXT}')
