"""Answered questions are listed with who answered, when and how, for those who may know."""

from contextlib import AsyncExitStack
from typing import Annotated

from pydantic import BaseModel

from sennit import Caller, Private, Runtime, ask, effect, flow
from tests.server.test_end_users import Server


@effect(approve="staff")
async def pay(amount: int) -> None: ...


class Verdict(BaseModel):
    score: int
    remark: Annotated[str, Private("staff")]


@flow
async def review(to: str) -> None:
    await ask("How was it?", Verdict, to=to)


async def answered(http, route="outcomes"):
    return [(each["id"], each["answer"]["value"]) for each in (await http.get(route)).json()]


async def test_the_latest_answer_comes_first_for_its_role_and_its_tenant_alone(store):
    async with Runtime(store, [pay]) as rt, AsyncExitStack() as stack:
        server, ann = Server(rt, stack), Caller("ann", "shop", ["user"])
        staff = await server.client("staff", tenant="shop", user="li")
        first, second = [(await rt.run(pay, amount, caller=ann)).questions[0] for amount in (1, 2)]
        for question, value in ((second, False), (first, True)):
            await staff.post(f"questions/{question.id}/answer", json={"value": value})
            await rt.wait(question.run_id)
        assert await answered(staff) == [(first.id, True), (second.id, False)]
        owner = await server.client("user", tenant="shop", user="ann")
        assert await answered(owner) == await answered(owner, f"runs/{first.run_id}/outcomes") == []
        assert await answered(await server.client("staff", tenant="other")) == []


async def test_an_answers_private_part_needs_its_label_before_and_after_the_run_reads_it(store):
    async with Runtime(store, [review], worker="awaited") as rt, AsyncExitStack() as stack:
        operator = await Server(rt, stack).client("operator", tenant="default")
        [question] = (await rt.run(review, "staff")).questions
        await rt.answer(question.id, Verdict(score=1, remark="rude"), by="li")
        assert await answered(operator) == [(question.id, None)]
        await rt.wait(question.run_id)
        assert await answered(operator) == [(question.id, {"score": 1, "remark": "[private]"})]


async def test_an_end_user_does_not_read_anothers_answer(store):
    async with Runtime(store, [review]) as rt, AsyncExitStack() as stack:
        bob = await Server(rt, stack).client("user", tenant="default", user="bob")
        [question] = (await rt.run(review, "user", caller=(ann := Caller("ann", roles=["user"])))).questions
        await rt.answer(question.id, Verdict(score=1, remark=""), by=ann)
        await rt.wait(question.run_id)
        assert await answered(bob) == []
        assert (await bob.get(f"questions/{question.id}")).json()["answer"]["value"] is None
