"""Reads a list of ids: one a line, or one column of a CSV file.

A wrong guess here would run events twice, so whatever is ambiguous is refused.
"""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

from webhook_inbox.errors import ConfigError, suggest
from webhook_inbox.senders.extract.events import MAX_ID_BYTES

_DELIMITERS = ",;\t|"
# Enough to get past any title, and see which delimiter makes a table.
_SAMPLED_LINES = 100
_COLUMNS_SHOWN = 12
# A spreadsheet keeps this many digits of a number, and writes zeros for the rest.
_KEPT_DIGITS = 15
# 1.2E+17, 123.0, 1,234,567
_REFORMATTED = re.compile(r"\d([.,]\d+)?[Ee]\+\d+|\d+[.,]0+|\d{1,3}([.,]\d{3})+")
# A database's blank, or the label of a spreadsheet's last row.
_NO_ID = re.compile(r"|NULL|\\N|(sub|grand )?totals?:?", re.IGNORECASE)
_AS_TEXT = "Export the ids again, and do not open the file in a spreadsheet, or import that column as text."


class _Row(NamedTuple):
    line: int
    cells: list[str]


def ids_in(data: bytes, column: str | None) -> list[str]:
    """Each id once. `column` is a heading or a number, and a file with several columns needs it."""
    text = data.decode("utf-8-sig", errors="replace")  # A name in another column may be in any encoding.
    if "\0" in text:
        raise ConfigError('The file is a workbook, or UTF-16. Save it as "CSV UTF-8", or as plain UTF-8 text.')
    rows = _rows(text)
    if not rows:
        raise ConfigError("The file holds no ids. Put one on each line.")
    index, rows = _named_column(rows, column) if column else _only_column(rows)
    ids = [_checked(row, index) for row in rows if not _NO_ID.fullmatch("".join(row.cells[index : index + 1]))]
    if not ids:
        raise ConfigError(f"Column {index + 1} holds no ids. Name another with --column.")
    _refuse_rounded(ids)
    return list(dict.fromkeys(ids))


def _rows(text: str) -> list[_Row]:
    """Without blank rows, comments, rules, Excel's "sep=" line and psql's count."""
    lines = [
        "\n" if re.fullmatch(r"#( .*)?|sep=.|[-+=| :]+|```.*|\(\d+ rows?\)", line.strip()) else line
        for line in io.StringIO(text, newline=None)
    ]

    def split(lines: list[str], delimiter: str) -> list[_Row]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = (_Row(reader.line_num, [_unwrapped(cell) for cell in cells]) for cells in reader)
        return [row for row in rows if any(row.cells)]

    def fit(delimiter: str) -> tuple[int, int]:
        """How many rows it gives the same width above one, and that width."""
        widths = Counter(len(row.cells) for row in split(lines[:_SAMPLED_LINES], delimiter))
        return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))

    try:
        return split(lines, max(_DELIMITERS, key=fit))
    except csv.Error:
        raise ConfigError("The file is not a list or a table: a quotation mark may be left open. Close it.") from None


def _unwrapped(cell: str) -> str:
    """="123" and '123 are how a spreadsheet is told that a number is text."""
    return re.sub(r"""^="(.*)"$|^'(.*?)'?$""", r"\1\2", cell.strip()).strip()


def _folded(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading).casefold().replace("i\N{COMBINING DOT ABOVE}", "i")


def _is_id_heading(cell: str) -> bool:
    return not re.search(r"\d", cell) and bool(re.search(r"(?i:(^|[\W_])(uu)?ids?)$|[a-z]Ids?$", cell))


def _named_column(rows: list[_Row], column: str) -> tuple[int, list[_Row]]:
    if re.fullmatch("[1-9][0-9]*", column):
        return int(column) - 1, _without_heading(rows, int(column) - 1)
    for position, row in enumerate(rows):
        found = [index for index, cell in enumerate(row.cells) if _folded(cell) == _folded(column)]
        if len(found) > 1:
            raise ConfigError(f'Two columns are headed "{column}". Give its number, as in --column {found[0] + 1}.')
        if found:
            return found[0], _below(rows, position)
    raise ConfigError(f'No column is headed "{column}".{suggest(column, rows[0].cells)} Or give its number.')


def _only_column(rows: list[_Row]) -> tuple[int, list[_Row]]:
    columns = {index for row in rows for index, cell in enumerate(row.cells) if cell}
    if len(columns) > 1:
        widest = max(rows, key=lambda row: sum(map(bool, row.cells)))
        cells = ", ".join(repr(cell[:40]) for cell in widest.cells[:_COLUMNS_SHOWN])
        raise ConfigError(
            f"The file has {len(columns)} columns (line {widest.line}: {cells}). "
            "Say which holds the sender's ids: give its heading or its number with --column."
        )
    [index] = columns
    return index, _without_heading(rows, index)


def _without_heading(rows: list[_Row], index: int) -> list[_Row]:
    """Only a title may stand above the heading, so that no id is ever skipped."""
    for position, row in enumerate(rows):
        if any(map(_is_id_heading, row.cells[index : index + 1])):
            return _below(rows, position)
        if not _is_title(row):
            break
    return rows


def _below(rows: list[_Row], heading: int) -> list[_Row]:
    """An export in pages repeats its heading."""
    for row in (row for row in rows[heading + 1 :] if any(row.cells[len(rows[heading].cells) :])):
        raise ConfigError(
            f"Line {row.line} has more cells than the heading. Put quotes around a cell with a comma in it."
        )
    return [row for row in rows[heading + 1 :] if row.cells != rows[heading].cells]


def _is_title(row: _Row) -> bool:
    """An id is one word with a digit in it."""
    return not re.fullmatch(r"\S*\d\S*", next(filter(None, row.cells)))


def _checked(row: _Row, index: int) -> str:
    value = row.cells[index]
    if _REFORMATTED.fullmatch(value):
        raise ConfigError(f'Line {row.line}: a spreadsheet has turned an id into "{value}". {_AS_TEXT}')
    if value.startswith(('{"', '["')):
        raise ConfigError(f"Line {row.line} is JSON. Put each id alone on its line, as `jq -r .id` does.")
    if re.search(r"[\s\ufffd]", value) or not value.isprintable() or len(value.encode()) > MAX_ID_BYTES:
        raise ConfigError(
            f"Line {row.line}: {value[:60]!r} is not an id, which is one word of up to {MAX_ID_BYTES} bytes. "
            "Remove the line, or name another column with --column."
        )
    return value


def _refuse_rounded(ids: list[str]) -> None:
    """Three lost digits in all are zeros by chance once in a thousand files."""
    long = [each for each in dict.fromkeys(ids) if each.isdigit() and len(each) > _KEPT_DIGITS]
    lost = "".join(each[_KEPT_DIGITS:] for each in long)
    if len(lost) >= 3 and not lost.strip("0"):
        raise ConfigError(f'A spreadsheet has rounded the long ids, such as "{long[0]}". {_AS_TEXT}')
