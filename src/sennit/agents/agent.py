"""Defines `Agent`: its options, and the ways in which a run, a flow or a style asks it for an answer."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, Unpack, overload

from typing_extensions import TypeForm, TypeVar

from sennit import Runnable
from sennit.agents.built_ins import BuiltIns
from sennit.agents.conversation import ThreadConversation, effects_note, given_messages, recall_messages
from sennit.agents.effects import EffectReport, describe_effects
from sennit.agents.guards import Guard, GuardRunner, Judgement
from sennit.agents.kinds import AGENT
from sennit.agents.options import AgentChanges, Folder
from sennit.agents.output import Output
from sennit.agents.plugins import Hook, Source
from sennit.agents.prompts import AnyInput, as_text
from sennit.agents.runner import AgentRunner, TurnOptions
from sennit.agents.sandbox import on_files
from sennit.agents.tool_search import MAX_TOOLS
from sennit.agents.tools import Tool, ToolSet, check_distinct
from sennit.agents.turns import AnswerOrHandoff, Handoff, TurnObserver, handoff_tool
from sennit.errors import UsageError
from sennit.extend import Codec, Encoded, RunContext, codec
from sennit.extend.checks import Option
from sennit.extend.labels import label_set
from sennit.models import Chooser, Message, Model, as_model
from sennit.workspace import Workspace

Out = TypeVar("Out", default=str)
NewOut = TypeVar("NewOut")

MAX_TURNS = 20
MAX_TURNS_WITH_WORKSPACE = 500


class Agent(Runnable[Any, Out]):
    """An agent is a model that calls tools until it can answer. Await it with text, a value or Files.

    Args:
        name: Its name in records and to other agents. Without one, `role` names it.
        model: The model to ask, or a function of the messages or a Setting that chooses one for each call.
        instructions: The system prompt, or a function that makes it from the input.
        tools: Functions, runnables, Tools and ToolSets. A plain function counts as an effect.
        input: The type that it takes, if not any value.
        output: The type of its answer. A reply that does not fit is sent back to the model.
        clearance: The labels of the `Private` fields that it may read. Its text then carries them too.
        role: Who it is. This, `backstory` and `goal` come before the instructions.
        goal: What it is to achieve.
        backstory: What it should know of itself.
        description: What other agents are told it is for. It defaults to the goal or the first instruction.
        guards: Checks on its input and its answer.
        hooks: Your code around its model calls and tool calls, outermost first.
        memory: Notes that it is reminded of, and can save.
        knowledge: Documents that it searches and cites.
        workspace: Files and a shell for it to work with. This also changes `max_turns` and `summarise`.
        skills: Folders of `SKILL.md`, which it reads when it needs them.
        subagents: Agents to which it can give tasks, several at once. Each task has a context of its own.
        plan: Whether it keeps a to-do list, which outlasts summaries and trimming.
        summarise: Whether to summarise what outgrows the context window, or the model that does so.
            By default only an agent with a workspace does, and others leave the oldest messages out.
        pinned: Whether its prompts may go to one model only, with no fallback and no other in a replay.
        max_tools: With more tools than this, the model searches for those that it needs. None offers all.
        max_turns: The most model calls for one answer: by default 20, or 500 with a workspace.
        max_corrections: How many faulty replies in a row are sent back before the agent gives up.
        max_result_chars: The length beyond which only the start and the end of a tool's result are shown.
    """

    kind = AGENT.name

    def __init__(
        self,
        name: str | None = None,
        *,
        model: Model | Chooser,
        instructions: str | Callable[..., Any] = "",
        tools: Iterable[Callable[..., Any] | Tool | ToolSet] = (),
        input: Any = None,
        output: TypeForm[Out] = str,  # type: ignore[assignment]
        clearance: Collection[str] = (),
        role: str = "",
        goal: str = "",
        backstory: str = "",
        description: str = "",
        guards: Iterable[Guard] = (),
        hooks: Iterable[Hook] = (),
        memory: Source | Iterable[Source] = (),
        knowledge: Source | Iterable[Source] = (),
        workspace: Workspace | None = None,
        skills: Folder | Iterable[Folder] = (),
        subagents: "Iterable[Agent[Any]]" = (),
        plan: bool = False,
        summarise: bool | Model | None = None,
        pinned: bool = False,
        max_tools: int | None = MAX_TOOLS,
        max_turns: int | None = None,
        max_corrections: int = 2,
        max_result_chars: int = 20_000,
    ) -> None:
        tools, guards, hooks, memory, knowledge = map(_listed, (tools, guards, hooks, memory, knowledge))
        skills, subagents = _listed(skills), _listed(subagents)
        # `replace` starts from these, as they were given.
        self._given_options: dict[str, Any] = {
            "model": model, "instructions": instructions, "tools": tools, "input": input, "output": output,
            "clearance": clearance, "role": role, "goal": goal, "backstory": backstory,
            "description": description, "guards": guards, "hooks": hooks, "memory": memory,
            "knowledge": knowledge, "summarise": summarise, "pinned": pinned, "max_turns": max_turns,
            "max_corrections": max_corrections, "max_result_chars": max_result_chars, "skills": skills,
            "subagents": subagents, "plan": plan, "max_tools": max_tools, "workspace": workspace,
        }  # fmt: skip
        self.clearance = label_set(clearance)
        # A flow may pass a cleared agent's text as any of these, and `strip` would lose its labels.
        name_from_role = " ".join(as_text(role, ()).split())
        public_goal = as_text(goal, ()).strip()
        role, goal, backstory = (as_text(text, self.clearance) for text in (role, goal, backstory))
        if not name and not role.strip():
            raise UsageError("An Agent needs a name or a role, as in Agent('writer', model=model).")
        super().__init__(name or name_from_role)
        self.role, self.goal, self.backstory = role.strip(), goal.strip(), backstory.strip()
        self.instructions = instructions
        first_line = (
            as_text(instructions, ()).strip().split("\n")[0][:300] if isinstance(instructions, str) else ""
        )
        self.description = as_text(description or "", ()) or public_goal or first_line
        self.pinned = pinned
        if not isinstance(workspace, Workspace | None):
            raise UsageError(
                f"`workspace` of {self.name!r} is {workspace!r:.80}. Give one such as Workspace('./repo')."
            )
        self.workspace = workspace
        self.model = self._checked_model(model)
        self.summariser = self._checked_summariser(summarise)
        self.output_type = output
        self._input_type = input
        self._output = Output(output, self.clearance)
        checked_guards: list[Guard] = self._each("guards", guards, Guard)
        self.input_guards = [guard for guard in checked_guards if guard.on == "input"]
        self.output_guards = [guard for guard in checked_guards if guard.on == "output"]
        self.hooks: list[Hook] = self._each("hooks", hooks, Hook)
        self.sources: list[Source] = self._each("memory or knowledge", [*memory, *knowledge], Source)
        self.tools = [tool if isinstance(tool, Tool) else Tool(tool) for tool in tools]
        if workspace:
            self.tools = [on_files(tool, workspace.access(self.clearance)) for tool in self.tools]
        self.subagents = [self._checked_subagent(each) for each in self._each("subagents", subagents, Agent)]
        built_in = BuiltIns(self, self.sources, self.subagents, workspace, skills, plan)
        self.tools += built_in.tools
        self.guidance, self.lasting = built_in.guidance, built_in.lasting
        self.max_tools = (
            None if max_tools is None else Option(max_tools, f"`max_tools` of {self.name!r}").whole_number()
        )
        if max_turns is None:
            max_turns = MAX_TURNS_WITH_WORKSPACE if workspace else MAX_TURNS
        self.max_turns = Option(max_turns, f"`max_turns` of {self.name!r}").whole_number()
        self.max_corrections = Option(max_corrections, f"`max_corrections` of {self.name!r}").whole_number(
            least=0
        )
        self.max_result_chars = Option(
            max_result_chars, f"`max_result_chars` of {self.name!r}"
        ).whole_number()
        check_distinct(self.tools, self.name)

    @overload
    def replace(self, **options: Unpack[AgentChanges]) -> "Agent[Out]": ...

    @overload
    def replace(self, *, output: TypeForm[NewOut], **options: Unpack[AgentChanges]) -> "Agent[NewOut]": ...

    def replace(
        self, *, more_tools: Iterable[Callable[..., Any] | Tool | ToolSet] = (), **options: Any
    ) -> "Agent[Any]":
        """Return a copy with other options, and with `more_tools` added to its tools."""
        options = self._given_options | {"name": self.name} | options
        options["tools"] = [*options["tools"], *more_tools]
        return Agent(**options)

    @property
    def input_type(self) -> Any:
        return self._input_type or str

    @property
    def input_codec(self) -> Codec:
        return codec(self._input_type) if self._input_type else AnyInput()

    @property
    def output_codec(self) -> Output:
        return self._output

    @cached_property
    def labels(self) -> frozenset[str]:
        """Return the labels that a reader needs for its raw replies, which may spell out anything private."""
        codecs = (self._output.codec, *(tool.arguments for tool in self.tools if not tool.set))
        return self.clearance.union(*(by.storable.labels for by in codecs if not by.plain))

    async def __call__(self, input: Any, *, history: Iterable[Any] | None = None) -> Out:
        """Answer an input. `history` is what was said before: Messages, or `await sennit.history()`.

        On a thread, the agent is also shown the tool calls that it made in those turns.
        """
        remembers = history is not None or _holds_messages(input)
        history = list(history or ())
        earlier = given_messages(history, self.clearance)

        async def body() -> Out:
            note = await effects_note(history, self) if remembers else []
            return await self._answer(input, TurnOptions([*earlier, *note], remembers=remembers))

        return await self.recorded(input, body)

    @overload
    async def respond(
        self,
        position: str,
        input: Any,
        *,
        earlier: Iterable[Message] = (),
        context: str = "",
        stream: bool = True,
        observer: TurnObserver | None = None,
        remembers: bool = False,
    ) -> Out: ...

    @overload
    async def respond(
        self,
        position: str,
        input: Any,
        *,
        earlier: Iterable[Message] = (),
        context: str = "",
        stream: bool = True,
        observer: TurnObserver | None = None,
        remembers: bool = False,
        handoffs: Mapping[str, str],
    ) -> Out | Handoff: ...

    async def respond(
        self,
        position: str,
        input: Any,
        *,
        earlier: Iterable[Message] = (),
        context: str = "",
        stream: bool = True,
        observer: TurnObserver | None = None,
        remembers: bool = False,
        handoffs: Mapping[str, str] | None = None,
    ) -> Any:
        """Take one turn in a style, as a call that a resumed run finds by its `position`.

        Args:
            position: It is unique in the current call, as for `at`.
            input: Any value, or a Message. A Message skips the input guards: see `check_input`.
            earlier: The messages that come before the input.
            context: Text to add to the instructions.
            stream: Whether listeners get the reply. Turn it off for a verdict that is part of no answer.
            observer: What keeps the turn's effects on the style's thread, and brings news from there.
            remembers: Whether to keep its tool calls on the thread, and show it those made for `earlier`.
            handoffs: By name, a description of each member that the agent may hand over to. If it does, the
                result is a Handoff. Pass it at every turn of a position or at none, even if it is empty.
        """
        tools = {name: handoff_tool(name, description) for name, description in (handoffs or {}).items()}
        options = TurnOptions(earlier, context, tools, stream, observer, remembers=remembers)
        body = partial(self._answer, input, options)
        results = self._output if handoffs is None else AnswerOrHandoff(self._output, self.labels)
        return await RunContext.current().call(AGENT, self.name, position, body, results)

    async def check_input(self, position: str, text: str) -> str:
        """Pass a text through the input guards, and return what stands for it. They may raise Blocked."""
        checked: str = await GuardRunner(self, self._judge).apply(self.input_guards, position, text, text)
        return checked

    @property
    def filters_tool_results(self) -> bool:
        """Tell whether a hook may keep part of a result from the model, which must not see the record."""
        return any(type(hook).tool is not Hook.tool for hook in self.hooks)

    def describe_effects(self, reports: Sequence[EffectReport]) -> str:
        """Write one line on each effect, with only the values that this agent may read."""
        return describe_effects(reports, self)

    async def perform(self, input: Any) -> Out:
        remembers = _holds_messages(input)
        note = await effects_note((), self) if remembers else []
        return await self._answer(input, TurnOptions(note, remembers=remembers))

    async def run_as_root(self, input: Any) -> Encoded:
        thread = None if RunContext.current().thread.name is None else ThreadConversation(self)
        options = TurnOptions(await recall_messages(self), thread=thread, is_steerable=True)
        return self._output.encode(await self._answer(input, options), f"the answer of {self.name!r}")

    async def _answer(self, input: Any, options: TurnOptions) -> Out:
        answer: Out = await AgentRunner(self, GuardRunner(self, self._judge), options).answer(input)
        return answer

    async def _judge(self, name: str, model: Model, rule: str, subject: Any) -> Judgement:
        """Have a guard's model judge something, with the labels of all that this agent may have written."""
        judge = Agent[Judgement](
            name, model=model, instructions=rule, output=Judgement, clearance=self.labels
        )
        return await judge.respond("judge", subject, stream=False)

    def _checked_model(self, model: Model | Chooser) -> Model | Chooser:
        is_chooser = callable(model) and not isinstance(model, Model)
        if is_chooser and self.pinned:
            raise UsageError(f"{self.name!r} is pinned, so its `model` cannot be a function. Give one model.")
        if is_chooser:
            return model
        model = as_model(model, f"The agent {self.name!r}")
        return as_model(model.candidates()[0], self.name) if self.pinned else model

    def _checked_summariser(self, summarise: bool | Model | None) -> Model | None:
        if summarise is None:
            return self.model if self.workspace and isinstance(self.model, Model) else None
        if summarise is False:
            return None
        if not isinstance(self.model, Model) or not self.model.candidates()[0].context_window:
            raise UsageError(f"To summarise, {self.name!r} needs one `model` with a `context_window`.")
        if self.pinned and summarise not in (True, self.model):
            raise UsageError(
                f"{self.name!r} is pinned, so no other model may summarise. Give `summarise=True`."
            )
        return self.model if summarise is True else as_model(summarise, f"`summarise` of {self.name!r}")

    def _checked_subagent(self, subagent: "Agent[Any]") -> "Agent[Any]":
        if lacking := sorted(self.clearance - subagent.clearance):
            raise UsageError(
                f"The sub-agent {subagent.name!r} lacks the clearance {lacking} of {self.name!r}, whose "
                f"tasks may repeat anything that it has read. Give {subagent.name!r} that clearance too."
            )
        if subagent.workspace or not self.workspace:
            return subagent
        # Unlike `replace`, this keeps a subclass. The agent that was given may serve other leads too.
        sharing = copy(subagent)
        options: dict[str, Any] = {**subagent._given_options, "workspace": self.workspace}
        Agent.__init__(sharing, subagent.name, **options)
        return sharing

    def _each(self, option: str, items: Iterable[Any], cls: type) -> list[Any]:
        for item in items:
            if not isinstance(item, cls):
                raise UsageError(
                    f"`{option}` of {self.name!r} holds {item!r:.80}. Give a {cls.__name__} object."
                )
        return list(items)


def _holds_messages(input: Any) -> bool:
    return isinstance(input, list | tuple) and any(isinstance(item, Message) for item in input)


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
