"""Reads CSV and similar files: finds the delimiter and the header, and gets past a broken row."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from sennit.errors import InvalidValue
from sennit.tables.rows import (
    MAX_ROW_CHARS,
    TOO_LONG,
    Row,
    bad_row,
    column_key,
    find_columns,
    other_columns,
    place_of,
)

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # In a file of one column, a comma is part of the text.
_HEADER_WITHIN = 50
_TOTAL = re.compile(r"((grand |sub)?totals?|合计|总计):?", re.IGNORECASE)
_OPEN_QUOTE = 'a quote is not closed where its cell ends. Close it, and write a quote inside a cell as "".'
_RUNAWAY = f"a quote is not closed within {MAX_ROW_CHARS:,} characters. Close it, or shorten the row."


class _Record(NamedTuple):
    """A record is one row as the csv module reads it, which may be a title, a header or data."""

    line: int
    cells: list[str]
    problem: str = ""

    @property
    def width(self) -> int:
        """Return the number of cells, without the empty ones at the end."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)


def table_rows(path: str, lines: list[str], columns: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    """Yield each row under the header, with its values or its problem."""
    delimiter, header = _header(path, lines, {column_key(name) for name in (*columns, *optional)})
    try:
        positions = find_columns(header.cells, columns, optional)
    except InvalidValue as error:
        raise InvalidValue(f"{place_of(path, header.line)}: {error}") from None
    width = header.width
    # Some programs leave off the empty cells that end a row.
    least = 1 + max(positions[column] for column in columns) if columns else width
    for record in _records(path, lines, delimiter, header.line - 1):
        cells = record.cells
        if record.problem:
            yield bad_row(path, record.line, record.problem)
        elif record.width > width:
            cause = f"the row has {record.width} cells and the header {width}."
            yield bad_row(path, record.line, f"{cause} Put quotes round a cell that holds {delimiter!r}.")
        elif len(cells) < least:
            cause = f"the row ends after {len(cells)} of {width} cells. Add the missing ones, or remove it."
            yield bad_row(path, record.line, cause)
        elif _TOTAL.fullmatch(cells[0]) and "" in cells[:width]:
            yield bad_row(path, record.line, f"{cells[0]!r} starts a row of totals, not of data. Remove it.")
        elif cells[:width] != header.cells[:width]:  # Files that were joined repeat the header.
            values = {name: cells[index] if index < len(cells) else "" for name, index in positions.items()}
            yield Row(path, record.line, values, others=other_columns(header.cells, cells, positions))


def labelled_rows(path: str, lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yield each row's line number and its cells under the header's own names, as in "Item: tea; Price: 4".

    This is for reading as text, so nothing is dropped: a title, the header and a broken row come unlabelled.
    A file with no clear header raises InvalidValue.
    """
    delimiter, header = _header(path, lines, set())
    for record in _records(path, lines, delimiter, 0):
        names = header.cells if record.line > header.line and record.width <= header.width else []
        cells = [
            f"{name}: {cell}" if name else cell for name, cell in zip_longest(names, record.cells) if cell
        ]
        yield record.line, lines[record.line - 1].strip() if record.problem else "; ".join(cells)


def _header(path: str, lines: list[str], wanted: set[str]) -> tuple[str, _Record]:
    """Find the delimiter and the header, which a title may precede."""
    declared = re.fullmatch(r'"?sep=([^"\w\s]|\t)"?[,;\s]*', lines[0], re.IGNORECASE)
    start = 1 if declared else 0
    delimiters = declared[1] if declared else _NO_DELIMITER + _DELIMITERS
    samples = {d: list(islice(_records(path, lines, d, start), _HEADER_WITHIN)) for d in delimiters}
    named = [
        (d, r) for d, sample in samples.items() for r in sample if wanted & set(map(column_key, r.cells))
    ]
    if named:
        # A title may repeat a column's name, so the record with more cells wins a tie.
        return max(named, key=lambda n: (len(wanted & set(map(column_key, n[1].cells))), len(n[1].cells)))
    shaped = [(fit, d) for d, sample in samples.items() if (fit := _likely_header(sample))]
    if shaped:
        (_, header), delimiter = max(shaped, key=lambda s: (s[0][0], s[0][1].width))
        above = [record for record in samples[delimiter] if record.line < header.line]
        if above and above[-1].problem:
            raise InvalidValue(f"{place_of(path, above[-1].line)}: {above[-1].problem}")
        if above and not wanted and delimiter == "," and ", " in lines[header.line - 1]:
            raise InvalidValue(
                f"{place_of(path, header.line)}: this may be a header under a title, or text under a header. "
                "Remove the title, or put quotes round the text."
            )
        return delimiter, header
    # One column. It has a delimiter only if empty columns follow it.
    firsts = [(d, sample[0]) for d, sample in samples.items() if sample]
    if len(firsts) < len(samples):
        raise InvalidValue(f"{path} has only empty rows. It needs a header and rows.")
    delimiter, header = max(firsts, key=lambda f: len(f[1].cells) if f[1].width == 1 else 0)
    if header.problem:
        raise InvalidValue(f"{place_of(path, header.line)}: {header.problem}")
    return delimiter, header


def _likely_header(sample: list[_Record]) -> tuple[int, _Record] | None:
    """Find the first record as wide as most, and count those that agree with it. None means no table."""
    widths = Counter(record.width for record in sample if record.width > 1)
    if not widths:
        return None
    usual = widths.most_common(1)[0][0]
    at = next(index for index, record in enumerate(sample) if record.width >= usual)
    header = sample[at]
    agree = sum(record.width <= header.width <= len(record.cells) for record in sample[at:])
    return (agree, header) if at == 0 or (agree > 1 and 2 * agree > len(sample) - at) else None


def _records(path: str, lines: list[str], delimiter: str, start: int) -> Iterator[_Record]:
    """Yield the records that are not empty. After a broken one, reading goes on at the very next line."""
    runaways = 0
    while start < len(lines):
        try:
            cells, length = _record(lines, start, delimiter)
        except InvalidValue as error:
            # Each of these reads far ahead, so many of them would take quadratic time.
            runaways += str(error) == _RUNAWAY
            if runaways > 100:
                raise InvalidValue(
                    f"{place_of(path, start + 1)}: over 100 rows leave a quote open."
                ) from None
            length = 1
            yield _Record(start + 1, [], str(error))
        else:
            if any(cells):
                yield _Record(start + 1, cells)
        start += length


def _record(lines: list[str], start: int, delimiter: str) -> tuple[list[str], int]:
    """Return the cells of the record at `start`, and how many lines it takes."""
    for padded in (False, True):
        source = _lines_of_row(lines, start)
        if padded:  # Strict parsing, which finds unclosed quotes, also refuses spaces after a closed one.
            source = (re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', line) for line in source)
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = [cell.replace("\u00a0", " ").rstrip("\0").strip() for cell in next(reader)]
        except csv.Error:
            continue
        if not _has_swallowed_rows(cells, lines[start + 1 : start + reader.line_num], delimiter):
            return cells, reader.line_num
    raise InvalidValue(_OPEN_QUOTE)


def _lines_of_row(lines: list[str], start: int) -> Iterator[str]:
    size = 0
    for index in range(start, len(lines)):
        size += len(lines[index])
        if size > MAX_ROW_CHARS:
            raise InvalidValue(TOO_LONG if index == start else _RUNAWAY)
        yield lines[index]


def _has_swallowed_rows(cells: list[str], later_lines: list[str], delimiter: str) -> bool:
    """Tell whether a cell's later lines are really rows. A stray quote, as in 12", can close an open one."""
    later_lines = [line for line in later_lines if line.strip()]
    if not later_lines or len(cells) < 2:
        return False
    first = re.sub(r"\d+", "0", cells[0])

    def is_row(line: str) -> bool:
        parts = line.split(delimiter)
        like_first = "0" in first and re.sub(r"\d+", "0", parts[0].strip()) == first
        unlike_prose = len(parts) > 3 and not any(part[:1].isspace() for part in parts[:-1])
        return len(parts) >= len(cells) and (like_first or unlike_prose)

    return all(map(is_row, later_lines))
