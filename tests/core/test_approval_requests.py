"""An effect words its own approval, and the engine holds an approver to the edits that it allows."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, model_validator

from sennit import Approval, ApprovalRequest, Caller, Private, Runtime, ask, effect, flow, saga, spawn
from sennit.errors import InvalidValue, UsageError
from tests.kit import answer, run

STAFF, ANN = Caller("li", roles=["staff"]), Caller("ann", roles=["user"])


class Claim(BaseModel):
    order: str = Field(title="Order number", description="As on the invoice.")
    amount: Decimal
    note: Annotated[str, Private("staff")] = ""

    @model_validator(mode="after")
    def is_not_unlucky(self):
        if self.amount == 13:
            raise ValueError("That is unlucky")
        return self


def request(path, claim):
    return ApprovalRequest(
        f"Refund {claim.amount}?",
        to="staff",
        reason="It is large.",
        editable={"claim.amount": Field(gt=0, le=claim.amount)},
        hidden=["path"],
        translations={"zh": {"It is large.": "金额较大。", claim.note: "常客", "Order number": "订单号"}},
    )


def refunding(approve=request):
    @effect(approve=approve)
    async def refund(path: str, claim: Claim) -> str:
        return f"{path} {claim.order} {claim.amount} {claim.note}"

    @flow
    async def desk(message: str) -> str:
        return await refund("shop.db", Claim(order="A1", amount=Decimal("600.10"), note="a regular"))

    return desk


def edit(**claim):
    return Approval(True, arguments={"claim": claim})


async def test_an_approval_has_its_own_words_labels_and_origin(store):
    await run(store, refunding(), "It broke.", caller=ANN, thread="c1")
    async with Runtime(store, worker=False) as rt:
        [asked] = await rt.questions(caller=STAFF)
    assert (asked.prompt, asked.reason, asked.effect) == ("Refund 600.10?", "It is large.", "refund")
    assert (asked.caller, asked.thread, asked.message) == ("ann", "c1", "It broke.")
    assert asked.asked_at is not None
    assert list(asked.about) == ["claim"]
    assert asked.labels["claim.order"] == {
        "title": "Order number",
        "description": "As on the invoice.",
        "required": True,
    }
    assert len(asked.translations["zh"]) == 3


async def test_wording_and_bounds_are_as_private_as_the_arguments(store):
    [asked] = (await run(store, refunding(), "It broke.", caller=ANN)).questions
    assert (asked.prompt, asked.reason) == ("Approve refund?", None)
    assert asked.translations == {"zh": {"Order number": "订单号", "Approve refund?": "是否批准 refund？"}}
    assert "600" not in str(asked.schema)
    async with Runtime(store, worker=False) as rt:
        told = str([event.value async for event in rt.events(asked.run_id, caller=ANN)])
    assert "It is large" not in told
    assert "shop.db" not in told


async def test_an_edit_of_a_field_keeps_the_others(store):
    [asked] = (await run(store, desk := refunding(), "go")).questions
    assert (await answer(store, desk, asked, edit(amount="600.1"))).output == "shop.db A1 600.1 a regular"


@pytest.mark.parametrize(
    "refused",
    [
        edit(amount="600.11"),
        edit(amount=601),
        edit(amount="0"),
        edit(amount=None),
        edit(order="B2"),
        Approval(True, arguments={"path": "other.db"}),
    ],
)
async def test_an_edit_is_checked_when_it_is_given_even_without_the_code(store, refused):
    [asked] = (await run(store, refunding(), "go")).questions
    async with Runtime(store, worker=False) as rt:
        with pytest.raises(InvalidValue):
            await rt.answer(asked.id, refused)
        assert [question.id for question in await rt.questions()] == [asked.id]


async def test_the_validator_of_an_edited_model_has_the_question_put_again(store):
    [asked] = (await run(store, desk := refunding(), "go")).questions
    [again] = (await answer(store, desk, asked, edit(amount=13))).questions
    assert "unlucky" in again.problem
    assert (again.id, again.asked_at) == (asked.id, asked.asked_at)


async def test_an_approval_from_before_the_request_stays_valid_but_gets_its_limits(store):
    [asked] = (await run(store, refunding(approve="staff"), "go")).questions
    moved = Approval(True, arguments={"path": "other.db"})
    [again] = (await answer(store, desk := refunding(), asked, moved)).questions
    assert again.problem
    assert (await answer(store, desk, again, True)).output == "shop.db A1 600.10 a regular"


async def test_a_request_allows_no_edit_unless_it_names_one(store):
    [asked] = (await run(store, desk := refunding(ApprovalRequest("Pay?")), "go")).questions
    assert asked.rule == "always"
    with pytest.raises(InvalidValue):
        await answer(store, desk, asked, edit(amount=1))


async def test_a_private_argument_beside_a_client_can_be_edited_within_bounds(store):
    class Client:
        pass

    @effect(key=lambda client, amount: amount, approve=ApprovalRequest(editable={"amount": Field(le=9)}))
    async def pay(client: Client, amount: Annotated[int, Private("staff")]) -> bool:
        return amount == 9

    @flow
    async def job() -> bool:
        return await pay(Client(), 5)

    [asked] = (await run(store, job)).questions
    with pytest.raises(InvalidValue):
        await answer(store, job, asked, Approval(True, arguments={"amount": 10}))
    assert (await answer(store, job, asked, Approval(True, arguments={"amount": 9}))).output is True


@pytest.mark.parametrize("mistake", [{"editable": ["claim.amout"]}, {"hidden": ["pth"]}])
async def test_a_misspelt_name_fails_the_run_with_the_right_one(store, mistake):
    failed = await run(store, refunding(ApprovalRequest(**mistake)), "go")
    assert "Did you mean" in failed.error.message


def test_translations_need_a_table_for_each_language():
    with pytest.raises(UsageError, match="for each language"):
        ApprovalRequest("Pay?", translations={"zh": "付款"})


@dataclass
class Parcel:
    weight_kg: float


@flow
async def weigh(parcel: Parcel) -> bool:
    return await ask("Right?", bool, about={"parcel": parcel}, to="user")


@flow
async def ship(message: str) -> bool:
    return await (await spawn(weigh, Parcel(2))).result()


def unsure(path: str, claim: Claim) -> str:
    raise ConnectionError("reset after sending")


CLAIM = Claim(order="A1", amount=Decimal(600), note="a regular")


async def doubt_after_approving(store, job, approval=True):
    """Approve a job's first question, and return the next as staff see it."""
    async with Runtime(store, [job]) as rt:
        waiting = await rt.run(job, caller=ANN)
        await rt.answer(waiting.questions[0].id, approval, by=STAFF)
        await rt.wait(waiting.id)
        [doubt] = await rt.questions(caller=STAFF)
    assert doubt.kind == "in_doubt"
    return doubt


@pytest.mark.parametrize("once", [None, lambda path, claim: claim.order])
async def test_a_doubt_hides_and_words_the_arguments_as_its_approval_did(store, once):
    refund = effect(approve=request, attempts=2, once=once)(unsure)

    @flow
    async def job():
        await refund("shop.db", CLAIM)

    doubt = await doubt_after_approving(store, job)
    assert doubt.about == {"claim": {"order": "A1", "amount": "600", "note": "a regular"}}
    assert doubt.translations["zh"][doubt.labels["claim.order"]["title"]] == "订单号"
    assert "是否已发生" in doubt.translations["zh"][doubt.prompt]


async def test_a_doubt_stays_hidden_from_an_equal_call_that_needed_no_approval(store):
    refund = effect(approve=lambda path, claim: claim.amount > 500 and request(path, claim))(unsure)

    @flow
    async def job():
        with suppress(ConnectionError):
            await refund("shop.db", CLAIM)
        await refund("shop.db", CLAIM.model_copy(update={"amount": Decimal(100)}))

    assert list((await doubt_after_approving(store, job, edit(amount=100))).about) == ["claim"]


async def test_a_sagas_doubt_hides_what_the_approval_hid(store):
    def take_back(path: str) -> None: ...

    refund = effect(approve=request, undo=take_back)(unsure)

    @flow
    async def job():
        async with saga():
            await refund("shop.db", CLAIM)

    assert list((await doubt_after_approving(store, job)).about) == ["claim"]


async def test_a_childs_question_has_its_roots_message_but_not_for_another_end_user(store):
    async with Runtime(store, [ship, weigh]) as rt:
        parent = await rt.run(ship, "Send it to my home.", caller=ANN, thread="c1")
        [child] = await rt.runs(parent=parent.id)
        await rt.wait(child.id)
        [own] = await rt.questions(caller=ANN)
        [other] = await rt.questions(caller=Caller("bob", roles=["user"]))
    assert (own.caller, own.thread, own.message) == ("ann", "c1", "Send it to my home.")
    assert own.labels["parcel.weight_kg"]["title"] == "Weight Kg"
    assert (other.caller, other.thread, other.message) == (None, None, None)
