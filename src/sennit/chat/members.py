"""Declares who takes part in a chat, and which messages each of them hears."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, get_args

from sennit import Duration, Runnable
from sennit.agents import Agent
from sennit.chat.kinds import PERSON
from sennit.chat.messages import ChatMessage, Post
from sennit.extend import Codec, Participant, RunContext, TypeCodec, codec
from sennit.extend.checks import Option
from sennit.extend.labels import label_set

_MESSAGES_SHOWN_TO_A_PERSON = 20
NO_DEFAULT: Any = object()


class Member:
    """A member is a runnable with its place in a chat.

    With `listens`, it sees only the input and the messages that have one of those tags or are addressed to
    it. `tags` go on what it says, and may be a function of that. `input` makes its input from the messages.
    """

    def __init__(
        self,
        action: Callable[..., Any],
        *,
        listens: Collection[str] | None = None,
        tags: Collection[str] | Callable[[Any], Collection[str]] = (),
        input: Callable[[Sequence[ChatMessage]], Any] | None = None,
    ) -> None:
        self.runnable = Participant(action).runnable
        self.name = self.runnable.name
        self.listens = None if listens is None else label_set(listens)
        self.tags = tags
        self.input = input

    def __repr__(self) -> str:
        return f"<member {self.name!r}>"


class Person(Runnable[Any, Any]):
    """A person is a member whose turn is a question. Such turns do not count, and an empty answer passes."""

    kind = PERSON.name
    input_type = Any

    def __init__(
        self,
        name: str,
        *,
        description: str = "A person.",
        output: Any = str,
        to: str | None = None,
        timeout: Duration | None = None,
        default: Any = NO_DEFAULT,
    ) -> None:
        super().__init__(name)
        self.description = description
        self.output_type = output
        limit = None if timeout is None else Option(timeout, f"The timeout of {name!r}").seconds()
        self._ask_options: dict[str, Any] = {"to": to, "timeout": limit}
        if default is not NO_DEFAULT:
            self._ask_options["default"] = default

    async def perform(self, input: Any) -> Any:
        about = input[-_MESSAGES_SHOWN_TO_A_PERSON:] if isinstance(input, tuple) else input
        prompt = f"What does {self.name} say?"
        translations = {"zh": {prompt: f"轮到 {self.name} 发言。"}}
        return await RunContext.current().ask(
            "ask", prompt, self.output_type, about=about, translations=translations, **self._ask_options
        )


class ChatParticipant(Participant):
    """A chat participant is a Member with what a running chat needs to know of it."""

    def __init__(self, member: Member) -> None:
        super().__init__(member.runnable)
        self.options = member
        self.is_person = isinstance(self.runnable, Person)
        self.agent = self.runnable if isinstance(self.runnable, Agent) else None
        self.reader = self.agent if self.agent and self.agent.input_type is str and not member.input else None
        """This is the agent, if it reads the whole conversation instead of taking one value."""

    def tags_for(self, value: Any) -> frozenset[str]:
        """Return the tags that go on a value which the member has given."""
        tags = self.options.tags
        return label_set((tags(value) if callable(tags) else tags) or ())

    def hears(self, to: Collection[str], tags: Collection[str]) -> bool:
        """Tell whether a message with these recipients and tags reaches the member."""
        if to:
            return self.name in to
        listens = self.options.listens
        return listens is None or not listens.isdisjoint(tags)

    def value_codecs(self) -> list[Codec]:
        """Return a codec for each type that the member may say, inside a Post or not."""
        codecs = self.runnable.main_codecs()
        declared = [each.annotation for each in codecs if isinstance(each, TypeCodec)]
        types = [option for annotation in declared for option in (annotation, *get_args(annotation))]
        return codecs + [codec(get_args(t)[0]) for t in types if getattr(t, "__origin__", None) is Post]


def name_of_member(member: Any) -> str:
    """Return the name of a member that an option gives by name or as the object itself."""
    if isinstance(member, str):
        return member
    return str(getattr(member, "name", None) or getattr(member, "__name__", ""))
