"""Reads rows from CSV, TSV and JSON Lines files, as people and spreadsheets save them.

A problem with one row is reported on that row. A problem with the whole file raises InvalidValue.
"""

from sennit.tables.cells import DecimalMark, decimal_mark, identifier, number
from sennit.tables.dates import DateOrder, date_order, parse_date
from sennit.tables.delimited import labelled_rows
from sennit.tables.files import MAX_FILE_BYTES, read_rows
from sennit.tables.json_lines import MAX_NESTING
from sennit.tables.rows import MAX_ROW_CHARS, Row

__all__ = [
    "MAX_FILE_BYTES",
    "MAX_NESTING",
    "MAX_ROW_CHARS",
    "DateOrder",
    "DecimalMark",
    "Row",
    "date_order",
    "decimal_mark",
    "identifier",
    "labelled_rows",
    "number",
    "parse_date",
    "read_rows",
]
