"""`RemoteAgent` calls an A2A agent as a flow, whose messages are effects and whose waits are steps."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from typing_extensions import TypeVar

from sennit import Duration, Runnable
from sennit.agents.prompts import AnyInput
from sennit.core.breakers import Breaker
from sennit.core.effects.decorator import Effect
from sennit.core.effects.sagas import undone_on_cancel
from sennit.core.functions import step
from sennit.core.questions import Escalation, ask
from sennit.core.scope import current_scope
from sennit.errors import InvalidValue
from sennit.extend import Codec, Encoded, Marked, RetryPolicy, codec
from sennit.extend.values import dumps
from sennit.interop.a2a import requests
from sennit.interop.a2a.link import Link, Refused, RemoteFailed, Unreachable
from sennit.interop.a2a.requests import Endpoint, Progress
from sennit.journal.codec import TypeCodec

Out = TypeVar("Out", default=str)


class RemoteAgent(Runnable[Any, Out]):
    """This is the A2A agent whose card is at `url`/.well-known/agent-card.json. Each call is one task.

    `key`, or what it returns, is sent as a bearer token, or bare in `key_header`. The agent's questions
    are put `to` that role. An attempt goes on with the task of the one before, for `timeout` more.
    """

    kind = "flow"

    def __init__(
        self,
        name: str,
        url: str,
        *,
        description: str = "",
        key: str | Callable[[], str | Awaitable[str]] | None = None,
        key_header: str | None = None,
        allow_origins: Collection[str] = (),
        input: Any = None,
        output: type[Out] | Any = str,
        to: str | Escalation | None = None,
        attempts: int = 3,
        timeout: Duration | None = 600,
        backoff: Duration = 1,
        breaker: Breaker | None = None,
        per_minute: int | None = None,
        concurrency: int | None = None,
    ) -> None:
        super().__init__(name)
        self.description = description
        self.output_type = output
        self._policy = RetryPolicy.of(
            name, attempts, timeout, backoff, breaker, per_minute=per_minute, concurrency=concurrency
        )
        self._input_type, self._to = input, to
        self._link = Link(name, url, key, key_header, allow_origins)
        self._card = step(name=f"{name}: card")(self._read_card)
        self._follow = step(name=f"{name}: wait")(self._wait)
        cancel, unsent = step(name=f"{name}: cancel")(self._cancel), (Refused, Unreachable)
        self._starts: dict[bool, Effect[Progress]] = {}
        self._answers: dict[bool, Effect[Progress]] = {}
        for repeats_safely, send in ((False, self._send), (True, self._send_with_key)):
            self._starts[repeats_safely] = Effect(send, f"{name}: send", fails=unsent, undo=cancel)
            self._answers[repeats_safely] = Effect(send, f"{name}: answer", fails=unsent)

    @property
    def input_type(self) -> Any:
        return self._input_type or str

    @property
    def input_codec(self) -> Codec:
        return codec(self._input_type) if self._input_type else AnyInput()

    @property
    def output_codec(self) -> TypeCodec:
        return codec(self.output_type)

    async def perform(self, input: Any) -> Out:
        # The agent has no clearance.
        content = Marked.of(input, f"the input of {self.name!r}", self._input_type or Any).visible_to(())
        endpoint = await self._card()
        async with undone_on_cancel():
            sent = await self._starts[endpoint.repeats_safely](endpoint, content)
            progress = await self._settled(endpoint, sent)
            while progress.state == "input_required":
                progress = await self._answer(endpoint, progress)
        return self._result(progress)

    async def run_as_root(self, input: Any) -> Encoded:
        """Run through a call of its own, so that its attempts, timeout and breaker apply."""
        return self.output_codec.encode(await self.at("call", input), f"the result of {self.name!r}")

    async def _settled(
        self, endpoint: Endpoint, sent: Progress, answered: Progress | None = None
    ) -> Progress:
        if sent.state in ("working", "auth_required"):
            return await self._follow(endpoint, sent.task, answered)
        return sent

    async def _answer(self, endpoint: Endpoint, asked: Progress) -> Progress:
        about = {"task": asked.task} | ({} if asked.data is None else {"data": asked.data})
        prompt = f"{self.name} asks: {asked.text or 'How to go on?'}"
        type = str if asked.data is None else Any
        while True:
            answer = await ask(prompt, type, about=about, to=self._to)
            try:
                sent = await self._answers[endpoint.repeats_safely](endpoint, answer, asked)
            except Refused as refusal:
                # Either the answer was wrong, or the question has been closed in the meantime.
                if (now := await self._follow(endpoint, asked.task, None)) != asked:
                    return now
                about = about | {"problem": str(refusal)}
            else:
                return await self._settled(endpoint, sent, asked)

    def _result(self, ended: Progress) -> Out:
        who, text, data = self._link.who, ended.text, ended.data
        if ended.state != "completed":
            raise RemoteFailed(f"{who} has its task {ended.task!r:.100} as {ended.state}: {text[:1000]!r}")
        if data is None:
            json = dumps(text) if self.output_type in (str, Any) else text
        else:
            json = dumps(text or dumps(data)) if self.output_type is str else dumps(data)
        try:
            result: Out = self.output_codec.parse(json, "its result")
        except InvalidValue as error:  # no mistake of this program's, so `on_error=` may handle it
            raise RemoteFailed(f"{who} gave something else than its `output`. {error}") from None
        return result

    async def _read_card(self) -> Endpoint:
        return await requests.read_card(self._link)

    async def _wait(self, endpoint: Endpoint, task: str, answered: Progress | None) -> Progress:
        return await requests.follow(self._link, endpoint, task, answered)

    async def _cancel(self, endpoint: Endpoint, sent: Progress) -> str:
        return await requests.cancel(self._link, endpoint, sent.task) if sent.task else "There is no task."

    async def _send(self, endpoint: Endpoint, content: Any, asked: Progress | None = None) -> Progress:
        """Send a message to an agent that may not notice a repeat, so that a doubt goes to a person."""
        intent = current_scope("A message").entry.last_note("intent")
        assert intent is not None
        return await requests.send(self._link, endpoint, content, asked, intent.details()["key"])

    async def _send_with_key(
        self, endpoint: Endpoint, content: Any, asked: Progress | None = None, *, idempotency_key: str
    ) -> Progress:
        return await requests.send(self._link, endpoint, content, asked, idempotency_key)
