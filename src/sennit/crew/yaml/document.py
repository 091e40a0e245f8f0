"""Reads YAML safely, so that every error can name its line. No object is built, and scalars stay text."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from sennit.errors import UsageError
from sennit.extend.checks import missing_extra, suggest

T = TypeVar("T")

MAX_BYTES = 250_000
MAX_VALUES = 20_000
MAX_CHARACTERS = 2_000_000
MAX_DEPTH = 20
"""These three count what aliases stand for."""

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + tag for tag in ("map", "seq", "str", "null", "bool", "int", "float", "timestamp")}
_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")
# Each fix is found by what stands near a syntax error. Text that was pasted from a chat has these.
_FIXES = {
    r"(?m)^```": "Remove the ``` lines around it.",
    r"(?m)^ *\t": "Indent with spaces.",
    r"(?m)(^ *|:)[\xa0\u3000]": "Replace the no-break or wide space with a plain one.",
    r"(?m)^ *\w+：": "Write a key's colon as ': '.",
}


@dataclass(frozen=True)
class Value:
    """A value is one node of a YAML file, with the place where it stands."""

    path: Path
    line: int
    key: str
    """These are the keys that lead to the value, joined by dots."""
    data: "str | list[Value] | dict[str, Value] | None"

    def refuse(self, problem: str) -> NoReturn:
        key = f", {self.key!r:.100}" if self.key else ""
        raise UsageError(f"{self.path}, line {self.line}{key}: {problem}") from None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Add this value's file, line and key to any UsageError that the block raises."""
        try:
            yield
        except UsageError as error:
            self.refuse(str(error))

    @property
    def is_off(self) -> bool:
        return not self.data or (isinstance(self.data, str) and self.data.strip().lower() in _FALSE)

    def text(self) -> str:
        if isinstance(self.data, dict):
            self.refuse("this must be text. Put it in quotes if it starts with { or holds a colon.")
        if not isinstance(self.data, str) or not self.data.strip():
            self.refuse("this must be text, and not a list or empty.")
        return self.data.strip()

    def flag(self) -> bool:
        if not isinstance(self.data, str) or self.data.strip().lower() not in _TRUE + _FALSE:
            self.refuse("this must be true or false.")
        return not self.is_off

    def count(self, least: int = 1) -> int:
        digits = self.data.strip().replace("_", "") if isinstance(self.data, str) else ""
        if not digits.isdecimal() or len(digits) > 9 or int(digits) < least:
            self.refuse(f"this must be a whole number from {least} up.")
        return int(digits)

    def items(self) -> list["Value"]:
        """Return the items of a list. One value alone counts as a list of it."""
        return self.data if isinstance(self.data, list) else [] if self.data is None else [self]

    def fields(self) -> dict[str, "Value"]:
        if not isinstance(self.data, dict):
            self.refuse("this must be lines of `key: value`. Check the indentation.")
        return self.data

    def among(self, known: Mapping[str, T], what: str, fix: str = "") -> T:
        if (name := self.text()) not in known:
            self.refuse(f"there is no {what} named {name!r:.80}. {suggest(name, known)} {fix}".strip())
        return known[name]


def read_entries(path: Path, needs: str, known: Collection[str]) -> dict[str, Value]:
    """Return the entries by name. One without the key `needs` is left out if aliases refer to it."""
    reader, entries = _Reader(path), {}
    root = reader.root()
    for name, entry in root.fields().items():
        fields = entry.data if isinstance(entry.data, dict) else {}
        if needs not in fields and name in reader.aliased():
            continue
        if name in known and not fields:
            entry.refuse("this key stands outside any entry. Indent it under a name.")
        for key in (key for key in entry.fields() if key not in known):
            fields[key].refuse(f"Sennit does not know this key. {suggest(key, known)}")
        if needs not in fields:
            entry.refuse(f"it has no {needs!r}. Add one.")
        entries[name] = entry
    if not entries:
        root.refuse(f"no entry has a {needs!r}. Add one.")
    return entries


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._values = self._characters = 0
        self._visits: Counter[Any] = Counter()
        self._top: dict[str, Any] = {}

    def root(self) -> Value:
        try:
            import yaml
        except ImportError as error:
            raise missing_extra("yaml", "Crew.from_yaml") from error
        text = self._text()
        try:
            node = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            start = f" {error.context} at line {error.context_mark.line + 1}," if error.context_mark else ""
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            near = "\n".join(text.split("\n")[max(line - 2, 0) : line])
            fix = next((f" {fix}" for found, fix in _FIXES.items() if re.search(found, near)), "")
            self._refuse(line, f"this is not valid YAML:{start} {error.problem}.{fix}")
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            self._refuse(line, "it holds a control character. Remove that, and save the file as UTF-8.")
        except RecursionError:
            self._refuse(1, f"the file is nested more than {MAX_DEPTH} deep.")
        except (ValueError, OverflowError):
            self._refuse(1, "the file has an escape or a version number that is out of range.")
        if node is None:
            self._refuse(1, "the file is empty.")
        return self._value(node, node.start_mark.line + 1, "", 0)

    def aliased(self) -> list[str]:
        return [name for name, node in self._top.items() if self._visits[node] > 1]

    def _text(self) -> str:
        try:
            with self._path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"Cannot read {self._path.absolute()}: {error.strerror}.") from None
        if len(data) > MAX_BYTES:
            raise UsageError(f"{self._path} is larger than {MAX_BYTES:,} bytes. Pass long texts as inputs.")
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            self._refuse(line, "this is not UTF-8. Save the file as UTF-8.")

    def _value(self, node: Any, line: int, key: str, depth: int) -> Value:
        place = Value(self._path, line, key, None)
        self._visits[node] += 1
        self._values += 1
        self._characters += len(key) + len(node.value)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS or depth > MAX_DEPTH:
            place.refuse(
                f"with its aliases written out, the file passes {MAX_VALUES:,} values, {MAX_CHARACTERS:,} "
                f"characters or {MAX_DEPTH} levels."
            )
        if node.tag not in _PLAIN_TAGS:
            place.refuse(f"the tag {node.tag.replace(_TAG, '!!')!r:.80} is not read. Write a plain value.")
        data: Any
        if node.id == "mapping":
            data = self._mapping(node, key, depth)
        elif node.id == "sequence":
            data = [self._value(item, item.start_mark.line + 1, key, depth + 1) for item in node.value]
        else:
            data = None if node.tag == _TAG + "null" else node.value
        return Value(self._path, line, key, data)

    def _mapping(self, node: Any, key: str, depth: int) -> dict[str, Value]:
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for name, inner in node.value:
            line = name.start_mark.line + 1
            if name.id != "scalar":
                Value(self._path, line, key, None).refuse("put text that starts with { or [ in quotes.")
            if name.tag == _TAG + "merge":
                for source in self._value(inner, line, key, depth + 1).items():
                    merged = source.fields() | merged
                continue
            value = self._value(inner, line, f"{key}.{name.value}" if key else name.value, depth + 1)
            if (first := own.setdefault(name.value, value)) is not value:
                value.refuse(f"this key is at line {first.line} too. Remove or rename one.")
            if not depth:
                self._top[name.value] = inner
        return merged | own

    def _refuse(self, line: int, problem: str) -> NoReturn:
        Value(self._path, line, "", None).refuse(problem)
