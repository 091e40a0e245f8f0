import enum
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr, ValidationError
from typing_extensions import TypedDict

from sennit import Private, Runtime, ask, flow, step
from sennit.errors import InvalidValue, UsageError
from sennit.journal.codec import ANY, codec, shown
from sennit.journal.digest import digest
from sennit.journal.private import redact
from tests.kit import answer, run


class Colour(enum.Enum):
    RED = 1
    GREEN = "green"


class Rich(BaseModel):
    colour: Colour
    when: datetime
    day: date
    span: timedelta
    id: UUID
    tags: set[str]
    amount: Decimal
    path: Path
    blob: bytes
    pair: tuple[int, str]
    by_number: dict[int, float]
    hidden: str = Field(alias="Hidden", exclude=True)


RICH = Rich(
    colour=Colour.GREEN,
    when=datetime(2030, 1, 2, 3, 4, 5, 6, tzinfo=UTC),
    day=date(2030, 1, 2),
    span=timedelta(days=1, microseconds=1),
    id=UUID(int=7),
    tags={"茶", "tea"},
    amount=Decimal("0.10"),
    path=Path("a/b"),
    blob=bytes(range(256)),
    pair=(1, "a"),
    by_number={1: float("inf")},
    Hidden="x",
)


async def test_rich_values_come_back_with_type_and_value(db):
    seen = []

    @step
    async def load() -> Rich:
        return RICH

    @flow
    async def job() -> Rich:
        seen.append(await load())
        await ask("Go?", bool)
        return seen[-1]

    done = await answer(db, job, (await run(db, job)).questions[0], True)
    assert seen == [RICH, RICH]
    assert done.output == RICH


@pytest.mark.parametrize(
    ("declared", "value"),
    [(Counter[str], Counter("aab")), (defaultdict[str, list[int]], defaultdict(list, a=[1]))],
)
def test_a_declared_collection_keeps_its_type(declared, value):
    back = codec(declared).decode(codec(declared).encode(value, "it").json, "it")
    assert (type(back), back) == (type(value), value)


def test_a_whole_number_may_stand_where_a_float_is_declared():
    class Sum(BaseModel):
        total: float = 0

    assert codec(Sum).encode(Sum(), "it").value == Sum(total=0.0)
    assert codec(Line).encode(Line(1), "it").value == Line(1.0)


class Base(BaseModel):
    name: str = "a"


class Child(Base):
    extra: int = 1


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (Any, Counter("ab")),
        (Any, defaultdict(list)),
        (Any, {1: "a"}),
        (Any, [Colour.RED]),
        (Any, {"at": date(2030, 1, 1)}),
        (Any, threading.Lock()),
        (Any, Base()),
        (Base, Child()),
        (SecretStr, SecretStr("key")),
        (int, "many"),
    ],
)
def test_what_would_not_come_back_is_refused(declared, value):
    with pytest.raises(InvalidValue, match="he result"):
        codec(declared).encode(value, "the result")


def test_a_type_with_no_json_form_is_named():
    with pytest.raises(UsageError, match="Thread cannot be stored"):
        codec(threading.Thread).encode(threading.Thread(), "it")


async def test_half_an_emoji_fails_its_step_and_nothing_else(store):
    @step
    async def broken() -> str:
        return "smile \ud83d"

    @step
    async def complain() -> str:
        raise ValueError("smile \ud83d")

    @flow
    async def job():
        errors = []
        for call in (broken, complain):
            try:
                await call()
            except Exception as error:
                errors.append(str(error))
        return errors

    async with Runtime(store, [job]) as rt:
        done = await rt.run(job)
        assert [event.kind async for event in rt.stream(done.id)] == ["started", "error", "error", "done"]
    assert "surrogate" in done.output[0]
    assert "smile" in done.output[1]


def test_size_and_nesting_have_stated_limits():
    deep = []
    for _ in range(200):
        deep = [deep]
    with pytest.raises(InvalidValue, match="nested more than 100 deep"):
        ANY.encode(deep, "it")
    with pytest.raises(InvalidValue, match="the limit is 16,000,000"):
        ANY.encode("x" * 16_000_001, "it")


plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.slow
@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(plain)
def test_plain_data_comes_back_and_keeps_its_digest(value):
    back = ANY.decode(ANY.encode(value, "it").json, "it")
    assert (back, digest(back, "f")) == (value, digest(value, "f"))


def test_digests_are_canonical_and_tell_values_apart():
    assert digest({"a": {1, 2}, "b": 1}, "f") == digest({"b": 1, "a": {2, 1}}, "f")
    values = [1, "1", 1.0, True, [1], {1}, SecretStr("a"), SecretStr("b"), ["a,b"], ["a", "b"]]
    assert len({digest(value, "f") for value in values}) == len(values)


@dataclass
class Line:
    margin: Annotated[float, Private("finance")]


class Note(TypedDict):
    text: Annotated[str, Private("finance", "legal")]


class Order(BaseModel):
    id: str
    lines: list[Line]
    notes: dict[str, Note]
    risk: Annotated[int | None, Private("risk")] = None


def test_private_fields_are_found_at_any_depth():
    order = Order(id="1", lines=[Line(0.4)], notes={"a": {"text": "fraud"}}, risk=9)
    data, marks = shown({"orders": [order]}, "it")
    assert redact(data, marks, {"legal"})["orders"] == [
        {
            "id": "1",
            "lines": [{"margin": "[private]"}],
            "notes": {"a": {"text": "fraud"}},
            "risk": "[private]",
        }
    ]


def test_an_error_does_not_quote_a_private_value():
    with pytest.raises(InvalidValue) as raised:
        codec(Order).encode({"id": "1", "lines": [], "notes": {}, "risk": "fraud"}, "it")
    assert "risk" in str(raised.value)
    assert "fraud" not in str(raised.value)


class Loose(BaseModel):
    extra: dict[str, Any]


def test_a_private_field_stays_marked_where_any_type_is_declared():
    assert redact(*shown(Loose(extra={"lines": [Line(0.4)]}), "it"), ()) == {
        "extra": {"lines": [{"margin": "[private]"}]}
    }


async def test_pydantics_own_errors_keep_their_type_and_quote_no_input(db):
    @step
    async def load() -> Order:
        return Order.model_validate({"id": "1", "lines": [], "notes": {}, "risk": "fraud"[::-1]})

    failed = await run(db, load)
    assert isinstance(failed.error.rebuild(), ValidationError)
    assert b"duarf" not in db.read_bytes()


def test_an_undeclared_key_is_refused_and_not_dropped():
    with pytest.raises(InvalidValue, match="Note has no key 'txet'"):
        codec(Note).encode({"text": "a", "txet": "b"}, "it")
