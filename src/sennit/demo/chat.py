"""Lets one customer talk to the desk, a line at a time."""

from contextlib import suppress
from uuid import uuid4

from sennit import AlreadyAnswered, Caller, Question, Runtime
from sennit.demo.files import IncomingTicket
from sennit.demo.keywords import yes_or_no
from sennit.demo.runner import Outcome, outcome_of, submit


class Conversation:
    """A conversation is one customer's exchange with the desk.

    A plain yes or no answers the confirmation that was shown last, and never one that was not shown.
    """

    def __init__(self, customer_id: str) -> None:
        self.customer = Caller(customer_id)
        self._shown: Question | None = None
        self._waiting: dict[str, Outcome] = {}

    async def turn(self, rt: Runtime, text: str = "") -> list[Outcome]:
        """Return what to show, in order. With no text, that is only what is new or still open."""
        said = await self._news(rt)
        if self._shown and (answer := yes_or_no(text)) is not None:
            with suppress(AlreadyAnswered):
                await rt.answer(self._shown.id, answer, by=self.customer)
            run = await rt.wait(self._shown.run_id)
            said = [*(o for o in said if o.run_id != run.id), await outcome_of(rt, run)]
        elif text:
            ticket = IncomingTicket(f"chat-{uuid4().hex[:12]}", self.customer.id, text)
            said.append(await outcome_of(rt, await submit(rt, ticket)))
        said += await self._remind(rt, said[-1].reply if said else "")
        for outcome in said:
            self._waiting.pop(outcome.run_id, None)
            self._waiting |= {outcome.run_id: outcome} if outcome.status == "waiting" else {}
        return said

    async def _news(self, rt: Runtime) -> list[Outcome]:
        """Return the runs that have moved since they were shown, as when staff answer elsewhere."""
        now = [await outcome_of(rt, await rt.wait(run_id)) for run_id in self._waiting]
        return [outcome for outcome in now if outcome != self._waiting[outcome.run_id]]

    async def _remind(self, rt: Runtime, last_reply: str) -> list[Outcome]:
        """Choose the confirmation that a yes would answer, and repeat it unless the reply ends with it."""
        asked = await rt.questions(self.customer.id, caller=self.customer, limit=10_000)
        self._shown = next((question for question in asked if last_reply.endswith(question.prompt)), None)
        if self._shown or not asked:
            return []
        self._shown = asked[-1]
        return [await outcome_of(rt, await rt.get(self._shown.run_id))]
