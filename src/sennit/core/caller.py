"""Defines `Caller`, which says who is asking, and checks the names that people choose."""

from collections.abc import Collection
from dataclasses import dataclass

from sennit.errors import UsageError

DEFAULT_TENANT = "default"
END_USER = "user"
OPERATOR = "operator"
OPERATOR_ROLES = (OPERATOR, "admin")


@dataclass(frozen=True)
class Caller:
    """A caller acts within one tenant. Its roles open `Private` fields and questions put `to` them."""

    id: str
    tenant: str = DEFAULT_TENANT
    roles: Collection[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "roles", label_set(self.roles))
        check_name(self.id, "A caller's id")
        check_name(self.tenant, "A caller's tenant")

    @property
    def is_operator(self) -> bool:
        return any(role in self.roles for role in OPERATOR_ROLES)


def label_set(labels: Collection[str]) -> frozenset[str]:
    """Return labels as a set. One may be given bare, and must not be taken for its letters."""
    return frozenset([labels] if isinstance(labels, str) else labels)


def check_name(name: str, place: str) -> str:
    """Return a name, or raise an error that names its place if it is empty, too long or not one line."""
    if not isinstance(name, str) or not 0 < len(name) <= 256 or any(_unfit(ord(char)) for char in name):
        raise UsageError(f"{place} is {name!r:.300}. Give text of 1 to 256 characters, on one line.")
    return name


def _unfit(code: int) -> bool:
    return code < 0x20 or 0xD800 <= code <= 0xDFFF
