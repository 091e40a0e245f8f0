"""Reads JSON Lines files, which have one JSON object a line."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from sennit.errors import InvalidValue
from sennit.nesting import is_nested_deeper
from sennit.tables.rows import MAX_ROW_CHARS, TOO_LONG, Row, bad_row, find_columns, other_columns, place_of

MAX_NESTING = 32
_TOO_DEEP = f"the JSON is nested more than {MAX_NESTING} levels deep. Flatten it."


def json_rows(path: str, lines: list[str], columns: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    """Yield a row for each line that is not blank, with its values or its problem."""
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    if re.match(r"\[\s*(\{|$)|\{$", filled[0][1]):
        cause = "this is one JSON document. Write one object a line, with no list."
        raise InvalidValue(f"{place_of(path, filled[0][0])}: {cause}")
    for number, line in filled:
        try:
            values, others = _json_object(line), {}
            if columns or optional:
                cells, found = list(values.values()), find_columns(list(values), columns, optional)
                others = other_columns(values, cells, found)
                values = {name: cells[at] for name, at in found.items()}
        except InvalidValue as error:
            yield bad_row(path, number, error)
        else:
            yield Row(path, number, values, others=others, is_json=True)


def _json_object(line: str) -> dict[str, Any]:
    if len(line) > MAX_ROW_CHARS:
        raise InvalidValue(TOO_LONG)
    try:
        value = json.loads(line, object_pairs_hook=_unique)
        # Python reads NaN and half a surrogate pair, but they could not be stored or printed.
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise InvalidValue(f"this is not JSON: {error.msg} (character {error.pos + 1}).") from None
    except RecursionError:
        raise InvalidValue(_TOO_DEEP) from None
    except ValueError as error:
        raise InvalidValue(f"this is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InvalidValue(f'{line[:40]} is not a JSON object. Write it as {{"name": value}}.')
    if is_nested_deeper(value, MAX_NESTING):
        raise InvalidValue(_TOO_DEEP)
    return value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is repeated")
    return values
