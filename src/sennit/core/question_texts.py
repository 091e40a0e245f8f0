"""Finds the words that help a person to read a question: the labels of its fields, and translations."""

from collections.abc import Iterator, Mapping
from typing import Any

from sennit.errors import UsageError
from sennit.journal.codec import codec
from sennit.journal.json_schema import FIELD_NAME, Schema
from sennit.journal.parts import fields_of

Labels = dict[str, dict[str, Any]]
"""For a path such as "claim.amount", this has the field's `title`, any `description`, and `required`."""
Translations = Mapping[str, Mapping[str, str]]
"""For a language such as "zh", this has the translation of each text."""


def schema_if_any(annotation: Any) -> dict[str, Any]:
    """Return a type's JSON Schema, or an empty one. A question is still asked if it can have no labels."""
    try:
        return codec(annotation).public_schema
    except (UsageError, TypeError, RuntimeError, ValueError):  # pydantic's errors derive from these
        return {}


def labels_in(schema: Schema, data: Any, prefix: str = "") -> Labels:
    """Return the labels of the fields that `data` has. The items of a list share the path of the list."""
    labels: Labels = {}
    for option in schema.options:
        if isinstance(data, list) and data:
            labels |= labels_in(option.part(option.keywords.get("items")), data[0], prefix)
        for alias, field in option.keywords.get("properties", {}).items():
            if not (isinstance(data, dict) and isinstance(field, dict)):
                continue
            if (name := field.get(FIELD_NAME, alias)) in data:
                words = {key: str(field[key]) for key in ("title", "description") if key in field}
                is_required = alias in option.keywords.get("required", ())
                labels[prefix + name] = {"title": _title(name), **words, "required": is_required}
                labels |= labels_in(option.part(field), data[name], f"{prefix}{name}.")
    return labels


def labels_of(value: Any, data: Any) -> Labels:
    """Return the labels of a model or a dataclass, or of those in a dict. `data` is the value as JSON."""
    if fields_of(value) is not None:
        return labels_in(Schema(schema_if_any(type(value))), data)
    labels: Labels = {}
    for name, part in value.items() if isinstance(value, dict) and isinstance(data, dict) else ():
        if isinstance(name, str) and fields_of(part) is not None:
            labels[name] = {"title": _title(name), "required": True}
            labels |= labels_in(Schema(schema_if_any(type(part))), data.get(name), f"{name}.")
    return labels


def _title(name: str) -> str:
    """Make a title from a name, as pydantic does for a field that has none."""
    return name.replace("_", " ").title()


def labels_for(visible: Any, labels: Labels) -> Labels:
    """Keep the labels of what a reader sees, since the keys of a private dict are private too."""
    paths = set(_paths_in(visible))
    return {path: label for path, label in labels.items() if path in paths}


def checked_translations(given: Translations | None, place: str) -> dict[str, dict[str, str]]:
    """Return translations as plain dicts, or refuse them if they have another shape."""
    tables = {} if given is None else given
    if not isinstance(tables, Mapping) or not all(
        isinstance(table, Mapping) and all(isinstance(text, str) for text in (*table, *table.values()))
        for table in tables.values()
    ):
        raise UsageError(
            f"`translations` of {place} is not a dict of texts for each language. "
            "Write it as {'de': {'Refund it?': 'Erstatten?'}}."
        )
    return {language: dict(table) for language, table in tables.items()}


def with_chinese(translations: Translations, prompt: str, chinese: str) -> dict[str, dict[str, str]]:
    """Add the Chinese of a prompt that Sennit has worded itself, unless the user's code translates it."""
    tables = {language: dict(table) for language, table in translations.items()}
    tables.setdefault("zh", {}).setdefault(prompt, chinese)
    return tables


def translations_for(visible: Any, translations: Translations) -> dict[str, dict[str, str]]:
    """Keep the translations of the texts that a reader sees. That of a private text would give it away."""
    texts = set(_texts_in(visible)) if translations else set()
    return {
        language: {text: translated for text, translated in table.items() if text in texts}
        for language, table in translations.items()
    }


def _paths_in(data: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(data, list) and data:
        yield from _paths_in(data[0], prefix)
    for name, part in data.items() if isinstance(data, dict) else ():
        yield prefix + name
        yield from _paths_in(part, f"{prefix}{name}.")


def _texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for part in (*data, *data.values()) if isinstance(data, dict) else data:
            yield from _texts_in(part)
