"""Checks an event and stores it, which wakes the runs that wait for it."""

import json
from typing import Any
from uuid import uuid4

from sennit.core.answers import codec_of_schema, fitting
from sennit.core.caller import Caller, check_name
from sennit.core.event_cursors import EVENT_LIFETIME
from sennit.errors import Conflict, InvalidValue
from sennit.journal.codec import Encoded, check_attributes, shown
from sennit.journal.file_storage import InlineFiles
from sennit.journal.records import dumps
from sennit.journal.store import EventRow, Store
from sennit.journal.stored import details_of, packed
from sennit.runtime import access
from sennit.runtime.files import uploads_of, with_uploads

MAX_EVENT_BYTES = 256_000


async def publish(
    store: Store, name: str, value: Any, id: str | None, now: float, caller: Caller | None, tenant: str | None
) -> bool:
    """Store an event, and return False if it was there already. `Runtime.publish` explains the arguments."""
    access.require_operator(caller, "publish an event")
    tenant = access.tenant_to_write(caller, tenant)
    check_name(name, "The name of an event")
    id = f"e_{uuid4().hex[:20]}" if id is None else check_name(id, "An event's id")
    with InlineFiles(store, [uploads_of(tenant, caller)], lambda: now).in_use():
        value = with_uploads(value)
        stored = _encoded(value, f"the event {name!r}")
        _check_against(await store.awaited_schemas(tenant, name), value, f"the event {name!r}")
    earlier = await store.publish(EventRow(tenant, id, name, stored, now, now + EVENT_LIFETIME))
    if earlier and earlier.name != name:
        raise Conflict(
            f"The id {id!r} belongs to an event named {earlier.name!r}, so {name!r} was not published. "
            "Give each event an id of its own."
        )
    return earlier is None


def _encoded(value: Any, place: str) -> str:
    data, marks = shown(value, place)
    if (size := len((text := dumps(data)).encode())) > MAX_EVENT_BYTES:
        raise InvalidValue(
            f"The value of {place} has {size:,} bytes of JSON, and the limit is {MAX_EVENT_BYTES:,}. "
            "Publish an id, and load the rest in a step."
        )
    check_attributes(value, place)
    return packed(text, details_of(Encoded(text, marks, value)))


def _check_against(schemas: set[str], value: Any, place: str) -> None:
    """Refuse a value that fits none of the waits for it, so that its sender learns of the mistake."""
    errors = []
    for schema in sorted(schemas):
        try:
            fitting(value, codec_of_schema(json.loads(schema)), place)
        except InvalidValue as error:
            errors.append(error)
    if errors and len(errors) == len(schemas):
        raise errors[0]
