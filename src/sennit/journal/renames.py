"""Lets a field be renamed, though stored data still has it under its old name."""

import dataclasses
from functools import lru_cache
from typing import Any

from sennit.journal.annotations import attribute_types

WAS_KEY = "sennit_was"


class Was:
    """This gives a field's old name: `total: Annotated[float, Was("amount")]` reads a stored `amount`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"Was({self.name!r})"

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(
            lambda value: value, handler(source), metadata={WAS_KEY: self.name}
        )


def old_name_in(schema: Any) -> str | None:
    """Return the old name of the field that has this core schema, if it was renamed."""
    while isinstance(schema := schema.get("schema"), dict) and schema["type"] not in ("model", "dataclass"):
        if name := schema.get("metadata", {}).get(WAS_KEY):
            return name  # type: ignore[no-any-return]
    return None


@lru_cache(maxsize=4096)
def new_names(cls: Any) -> dict[str, str]:
    """Return the present name of each renamed field of a model or dataclass, by its old name."""
    has_fields = hasattr(cls, "__pydantic_fields__") or dataclasses.is_dataclass(cls)
    hints = attribute_types(cls) if has_fields else {}
    extras = {name: getattr(hint, "__metadata__", ()) for name, hint in hints.items()}
    return {extra.name: name for name, its in extras.items() for extra in its if isinstance(extra, Was)}
