"""Whatever pydantic takes as a function is a tool with the right schema and values."""

import functools
import itertools
import sqlite3
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial, update_wrapper, wraps
from typing import Annotated, NotRequired, Unpack

import pytest
from pydantic import AfterValidator, BaseModel, Field, field_validator, validate_call
from typing_extensions import TypedDict

from sennit import Agent, Approval, Private, effect, flow, saga, step
from sennit.errors import InvalidValue, UsageError
from sennit.models import ToolCall, tool_spec
from sennit.testing import Script
from tests.agents.tool_kit import caller_of, properties, told
from tests.kit import answer, events, run

kinds = pytest.mark.parametrize(
    "kind", [lambda function: function, step, effect, flow], ids=["plain", "step", "effect", "flow"]
)


@kinds
async def test_a_field_gives_a_default_a_constraint_and_an_alias(kind):
    @kind
    async def book(
        rows: Annotated[int, Field(default=4)],
        seats: int = Field(gt=0, description="How many."),
        start: str = Field("A", alias="from"),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
    ):
        return [rows, seats, start, tags]

    assert tool_spec(book).parameters["required"] == ["seats"]
    assert properties(book)["seats"] == {"description": "How many.", "exclusiveMinimum": 0, "type": "integer"}
    assert properties(book)["from"]["default"] == "A"
    assert await told(book, {"seats": 2}) == '[4,2,"A",[]]'
    assert await told(book, {"seats": 2, "from": "B"}) == '[4,2,"B",[]]'
    assert (await told(book, {"seats": 0})).startswith("Not run.")


async def test_a_default_factory_does_not_undo_an_approval(db):
    numbers = itertools.count(1)

    @effect(approve=True)
    def ship(order: str, number: int = Field(default_factory=lambda: next(numbers))):
        return number

    agent, _ = caller_of(ship, {"order": "7"})
    [question] = (await run(db, agent, "go")).questions
    assert (await answer(db, agent, question, True)).output == "1"


@kinds
async def test_variadic_and_positional_only_parameters(kind):
    @kind
    async def mixed(a: int, b: int = 2, c: int = 3, /, *rest: int, flag: bool = False, **more: float):
        return [a, b, c, rest, flag, more]

    assert properties(mixed)["rest"]["items"] == {"type": "integer"}
    assert tool_spec(mixed).parameters["additionalProperties"] == {"type": "number"}
    assert await told(mixed, {"a": 1, "c": 9}) == "[1,2,9,[],false,{}]"
    assert await told(mixed, {"a": 1, "rest": [7], "more": "0.5"}) == '[1,2,3,[7],false,{"more":0.5}]'
    assert (await told(mixed, {"a": 1, "x": "many"})).startswith("Not run.")


async def test_an_edit_keeps_the_variadic_arguments(db):
    @effect(approve=lambda to, *lines, **more: len(lines) > 1)
    def send(to: str, *lines: str, **more: str):
        return [to, lines, more]

    agent, _ = caller_of(send, {"to": "ann", "lines": ["a", "b"], "cc": "li"})
    [question] = (await run(db, agent, "go")).questions
    done = await answer(db, agent, question, Approval(True, arguments={"to": "bo"}))
    assert done.output.startswith('["bo",["a","b"],{"cc":"li"}]')


class Options(TypedDict):
    size: int
    colour: NotRequired[str]


async def test_unpacked_keywords_are_parameters():
    def paint(**options: Unpack[Options]):
        return options

    assert (list(properties(paint)), tool_spec(paint).parameters["required"]) == (
        ["size", "colour"],
        ["size"],
    )
    assert await told(paint, {"size": "3"}) == '{"size":3}'


@pytest.mark.parametrize("kind", [lambda function: function, step, effect])
async def test_a_generator_gives_its_items_and_keeps_their_marks(kind):
    def words(text: str) -> Iterator[str]:
        yield from text.split()

    async def secrets(text: str) -> AsyncIterator[Annotated[str, Private("staff")]]:
        yield text

    assert await told(kind(words), {"text": "a b"}) == '["a","b"]'
    assert await told(kind(secrets), {"text": "a"}) == '["[private]"]'


class Search(BaseModel):
    """Search the shop."""

    query: str = Field(description="The words.", alias="for")
    limit: int = 5


@dataclass
class Note:
    text: str
    tags: list[str] = field(default_factory=list)


class Ticket:
    """Open a ticket."""

    def __init__(self, priority: int):
        """Priority is 1 to 3."""
        self.priority = priority


class Shop:
    """Count stock."""

    async def __call__(self, sku: int):
        return sku + 1

    def stock(self, sku: int):
        return sku + 2

    @step
    def price(self, sku: int):
        return sku + 3


@pytest.mark.parametrize(
    ("tool", "arguments", "result", "description"),
    [
        (Search, {"for": "tea"}, '{"query":"tea","limit":5}', "Search the shop."),
        (Note, {"text": "hi"}, '{"text":"hi","tags":[]}', ""),
        (Ticket, {"priority": "2"}, '{"priority":2}', "Open a ticket.\n\nPriority is 1 to 3."),
        (Shop(), {"sku": "1"}, "2", "Count stock."),
        (Shop().stock, {"sku": "1"}, "3", ""),
        (Shop().price, {"sku": "1"}, "4", ""),
    ],
)
async def test_classes_objects_and_methods(tool, arguments, result, description):
    assert (await told(tool, arguments), tool_spec(tool).description) == (result, description)


Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Charge(BaseModel):
    amount: Cents

    @field_validator("amount")
    @classmethod
    def is_positive(cls, amount):
        assert amount > 0
        return amount


@validate_call
def charge(amount: Cents):
    return {"amount": amount}


async def test_a_validator_runs_once_and_its_refusal_leaves_no_doubt():
    assert [await told(tool, {"amount": 2}) for tool in (Charge, charge)] == ['{"amount":200}'] * 2
    refusal = await told(Charge, {"amount": -1})
    assert ("NotDone: amount" in refusal, "taken effect" in refusal) == (True, False)


async def test_bytes_are_asked_for_in_the_form_in_which_they_are_read():
    def size(data: bytes):
        return len(data)

    assert (properties(size)["data"]["format"], await told(size, {"data": "_wA="})) == ("base64url", "2")


def takes_client(db: sqlite3.Connection): ...
def takes_callback(db: Callable[[], int]): ...


@pytest.mark.parametrize(
    ("tool", "fix"),
    [
        (takes_client, "'db'.*partial"),
        (takes_callback, "'db'.*partial"),
        (Shop, r"instance: Shop\(\)"),
        (dict, "your own"),
    ],
)
def test_what_cannot_be_a_tool_is_refused_as_the_agent_is_made(tool, fix):
    with pytest.raises(UsageError, match=fix):
        Agent("a", model=Script([]), tools=[tool])


async def orders(customer: str, status: str, db: "NotImported" = None, **more: str):  # noqa: F821
    """List orders.

    Args:
        customer: Whose.
        status: Which.
    """
    return f"{status} orders of {customer}"


async def typed_orders(customer: str, status: str, db: sqlite3.Connection, **more: str):
    return f"{status} orders of {customer}"


def logged(function):
    @wraps(function)
    async def wrapper(*args, **kwargs):
        return await function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize(
    "bind",
    [
        lambda db: partial(orders, customer="c1", db=db),
        lambda db: partial(partial(orders, "c1"), db=db),
        lambda db: update_wrapper(partial(orders, "c1", db=db), orders),
        lambda db: logged(partial(orders, customer="c1", db=db)),
        lambda db: step(partial(orders, customer="c1", db=db)),
        lambda db: partial(step(typed_orders), customer="c1", db=db),
        lambda db: partial(effect(typed_orders), "c1", db=db),
        lambda db: partial(flow(typed_orders), customer="c1", db=db),
    ],
)
async def test_what_a_partial_binds_is_hidden_and_cannot_be_replaced(bind):
    tool = bind(sqlite3.connect(":memory:"))
    assert list(properties(tool)) == ["status"]
    assert await told(tool, {"status": "open"}) == "open orders of c1"
    assert (await told(tool, {"status": "open", "customer": "c2"})).startswith("Not run.")


async def test_a_partial_of_an_effect_keeps_its_approval_and_its_key(db):
    @effect(approve=lambda order, customer: customer == "c1")
    def refund(order: str, customer: str, *, idempotency_key: str):
        return f"{order} of {customer}"

    agent, _ = caller_of(partial(refund, customer="c1"), {"order": "7"})
    assert list(agent.tools[0].spec.parameters["properties"]) == ["order"]
    [question] = (await run(db, agent, "go")).questions
    assert (await answer(db, agent, question, True)).output == "7 of c1"


async def test_what_a_partial_binds_is_not_recorded_and_still_reaches_an_undo(db):
    undone = []
    charge = effect(undo=lambda order, account: undone.append(account))(
        partial(lambda order, account: None, account="acct-4471")
    )

    @flow
    async def job():
        async with saga():
            await charge("7")
            raise ValueError

    failed = await run(db, job)
    assert undone == ["acct-4471"]
    assert (await events(db, failed, "intent"))[0].value == {"order": "7"}


async def test_partials_of_one_function_go_by_their_own_names():
    ours, theirs = partial(orders, "c1", db=None), partial(orders, "c2", db=None)
    theirs.__name__, theirs.__doc__ = "other_orders", "List theirs."
    model = Script([[ToolCall.of(name, status="open") for name in ("orders", "other_orders")], "ok"])
    await Agent("a", model=model, tools=[theirs, ours])("go")
    assert [m.content for m in model.requests[1].messages[-2:]] == ["open orders of c1", "open orders of c2"]
    assert model.requests[0].tools[0].description == "List theirs."


def test_a_default_that_may_be_secret_is_not_shown():
    def search(api_key: str = "sk-1", url: str = "pg://a:b@c", who: Annotated[str, Private("hr")] = "li"): ...

    assert not any("default" in schema for schema in properties(search).values())


@pytest.mark.parametrize(
    ("docstring", "description", "city"),
    [
        (
            "Look.\n\nArgs:\n    city (str): Where.\n\n        Note: no villages.\n"
            "    gone: Old.\n\nNever guess.\n\n"
            "Returns:\n    city: Its name.",
            "Look.\n\nArgs:\n    gone: Old.\n\nNever guess.\n\nReturns:\n    city: Its name.",
            "Where. Note: no villages.",
        ),
        (
            "Look.\n\nParameters\n----------\ncity, days : {'a', 'b'}\n    Where.\n\n"
            "Notes\n-----\nNever guess.",
            "Look.\n\nNotes\n-----\nNever guess.",
            "Where. ({'a', 'b'})",
        ),
        (
            "Look.\n\n:param str city: Where,\n    exactly.\n:type city: str\n"
            ":raises KeyError: If unknown.\n\nNever guess.",
            "Look.\n\n:raises KeyError: If unknown.\n\nNever guess.",
            "Where, exactly.",
        ),
        ("Args:\n    city: Where.\n    days: Long.\nNever guess.", "Never guess.", "Where."),
        ("Look.\n\nParameters:\n- `city` (str): Where.\n\nNever guess.", "Look.\n\nNever guess.", "Where."),
        ("Look.\ncity: Where.\nReturns\nthe sky.", "Look.\ncity: Where.\nReturns\nthe sky.", ""),
    ],
)
def test_no_sentence_of_a_docstring_is_lost(docstring, description, city):
    def weather(city: Annotated[str, "A name."], days: int): ...

    weather.__doc__ = docstring
    assert tool_spec(weather).description == description
    assert properties(weather)["city"]["description"] == f"A name. {city}".strip()


async def test_a_tool_may_name_a_class_that_is_defined_after_its_agent():
    hint = "Order" if sys.version_info >= (3, 14) else "'Order'"
    module = {"step": step, "Agent": Agent, "BaseModel": BaseModel}
    module["model"] = model = Script([ToolCall.of("count", order={"n": "3"}), "ok"])
    exec(
        f"@step\ndef count(order: {hint}) -> int: return order.n\n"
        "agent = Agent('a', model=model, tools=[count])\n"
        "class Order(BaseModel): n: int",
        module,
    )
    await module["agent"]("go")
    assert model.requests[1].messages[-1].content == "3"


@pytest.mark.parametrize("decorate", [lambda function: function, step, effect])
async def test_a_partial_may_leave_an_earlier_argument_open(decorate):
    def pay(amount: int, customer: str) -> str:
        return f"{amount} to {customer}"

    if sys.version_info >= (3, 14):
        tool = partial(decorate(pay), functools.Placeholder, "c1")
    else:
        tool = partial(decorate(pay), customer="c1")
    model = Script([ToolCall.of("pay", amount=3), "ok"])
    await Agent("a", model=model, tools=[tool])("go")
    assert (list(properties(tool)), model.requests[1].messages[-1].content) == (["amount"], "3 to c1")


async def test_partials_of_one_effect_go_by_their_own_names_and_share_its_once_keys(db):
    sent = []

    @effect(once=lambda order, by: order)
    def notify(order: str, by: str):
        sent.append((order, by))

    mail, sms = partial(notify, by="mail"), partial(notify, by="sms")
    mail.__name__, sms.__name__ = "mail", "sms"
    calls = [ToolCall.of("mail", order="1"), ToolCall.of("sms", order="2"), ToolCall.of("sms", order="1")]
    await run(db, Agent("a", model=Script([*calls, "ok"]), tools=[mail, sms]), "go")
    assert sent == [("1", "mail"), ("2", "sms")]


async def test_an_approver_edits_only_what_the_model_gave_and_sees_no_bound_credential(db):
    @effect(approve=True)
    def refund(order: str, customer: str, api_key: str, db: sqlite3.Connection):
        return f"{order} of {customer}, {len(api_key)}"

    tool = partial(refund, customer="c1", api_key="sk-123", db=sqlite3.connect(":memory:"))
    agent, _ = caller_of(tool, {"order": "7"})
    [question] = (await run(db, agent, "go")).questions
    assert question.about == {"order": "7", "customer": "c1", "api_key": "<str>", "db": "<Connection>"}
    with pytest.raises(InvalidValue, match="customer"):
        await answer(db, agent, question, Approval(True, arguments={"customer": "c2"}))
    done = await answer(db, agent, question, Approval(True, arguments={"order": "8"}))
    assert done.output.startswith("8 of c1, 6")
    assert "sk-123" not in repr(await events(db, done))


@pytest.mark.parametrize("kind", [lambda function: function, step, effect])
async def test_a_tool_changes_the_very_object_that_a_partial_binds(kind):
    outbox = []
    await told(partial(kind(lambda text, box: box.append(text)), box=outbox), {"text": "hi"})
    assert outbox == ["hi"]


@pytest.mark.parametrize("kind", [lambda function: function, effect])
async def test_a_doubt_belongs_to_whom_a_partial_binds_whatever_its_token_or_its_lists(db, kind):
    def pay(account: str, token: str, keys: list, amount: int, idempotency_key: str):
        keys.append(idempotency_key)
        if len(keys) == 1:
            raise OSError("The line went dead.")

    keys = []
    for number, account in enumerate(["ann", "bob", "ann"]):
        agent, _ = caller_of(partial(kind(pay), account, token=f"t{number}", keys=keys), {"amount": 5})
        await run(db, agent, "go", thread="t")
    assert keys[0] == keys[2] != keys[1]


async def test_a_decorator_that_takes_only_keywords_gets_them():
    def search(text: str, limit: int = 3):
        return text * limit

    assert await told(wraps(search)(lambda **kwargs: search(**kwargs)), {"text": "a"}) == "aaa"


async def test_null_is_taken_for_a_parameter_whose_default_is_none():
    def search(limit: int = None):  # noqa: RUF013
        return f"limit {limit}"

    assert await told(search, {"limit": None}) == "limit None"
