"""Passes values among the members of a team, who may be of any style and take any type.

A function wants its declared type, an agent wants something to read, and a chat or a crew gives a result of
which only one field matters. A `Participant` hides those differences, and a `Contribution` keeps the labels
of a value on its way from one member to the next.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sennit.core.functions import step
from sennit.core.runnable import Runnable
from sennit.core.scope import current_scope
from sennit.errors import UsageError
from sennit.journal.codec import ATOMS, Codec, Marked, declared_marks, shown, type_name
from sennit.journal.exact import notes_on, with_notes
from sennit.journal.labels import declassify, labelled
from sennit.journal.paths import key_of
from sennit.journal.private import Mark, not_covered, redact
from sennit.journal.records import dumps
from sennit.journal.stored import converted

_PLACE = "a team's value"


@dataclass(frozen=True, slots=True)
class Contribution:
    """A contribution is a value that one member of a team passes to the others, with its private paths.

    Put it, or its `value`, in a list or a dict to offer it to the next member.
    """

    unlabelled: Any
    """This is the value without its labels. Whatever stores or shows it must apply `marks` too."""
    marks: list[Mark] = field(default_factory=list)

    @classmethod
    def of(cls, value: Any) -> "Contribution":
        """Wrap any value, such as a style's input, with the labels that it has."""
        if isinstance(value, Contribution):
            return value
        if isinstance(value, Marked):
            return cls(value.data, value.marks)
        return cls(declassify(value), shown(value, "an input")[1])

    def __sennit_shown__(self) -> Marked:
        return Marked(shown(self.unlabelled, _PLACE)[0], self.marks)

    @property
    def value(self) -> Any:
        """Return the whole value, which keeps its labels wherever it is stored or shown."""
        return labelled(self.unlabelled, self.marks)

    def for_code(self) -> Any:
        """Return the value for a member's code, which gets only the private parts that a class marks."""
        if not self.marks:
            return self.unlabelled
        return redact(self.unlabelled, not_covered(self.marks, declared_marks(self.unlabelled)), ())

    def as_text(self, clearance: Collection[str] = ()) -> str:
        """Return the value as text or JSON, without the private parts that `clearance` does not open."""
        is_public_text = type(self.unlabelled) is str and not self.marks
        data = declassify(self.unlabelled) if is_public_text else redact(*shown(self, _PLACE), clearance)
        if not isinstance(data, str):
            return dumps(data)
        return data if data.isascii() else data.encode(errors="replace").decode()

    def to_data(self) -> tuple[Any, str]:
        """Return the value as JSON data and the name of its class, for a codec to store beside `marks`."""
        return shown(self.unlabelled, _PLACE)[0], type(self.unlabelled).__name__

    @staticmethod
    def read_data(data: Any, class_name: str, codecs: Iterable[Codec]) -> Any:
        """Return the value that `to_data` described, or the data itself if no codec gives that class."""
        if class_name != "str":
            for codec in codecs:
                with suppress(UsageError):
                    if type(value := codec.decode(dumps(data), "a stored value")).__name__ == class_name:
                        return value
        return data


class Participant:
    """A participant is a function, agent, graph, chat or crew that a style calls as one of its members.

    A plain function counts as a step, as it does in a graph.
    """

    __slots__ = ("name", "runnable")

    def __init__(self, action: Callable[..., Any]) -> None:
        if not callable(action):
            raise UsageError(
                f"A member, worker or reviewer is {action!r:.80}. Give the agent or function itself."
            )
        self.runnable: Runnable[Any, Any] = action if isinstance(action, Runnable) else step(action)
        self.name = self.runnable.name

    def __repr__(self) -> str:
        return f"<participant {self.name!r}>"

    async def take_turn(self, turn: int | str, *offered: Any) -> Contribution:
        """Call the member with the first offered value that it can take, and return its result's main part.

        A resumed run finds the call by the member's name and `turn`, so what is offered may be reworded.
        """
        position = self.position(turn)
        return self.contribution(position, await self.runnable.at(position, self.input_from(offered)))

    # The parts of `take_turn`, for a style that makes the call itself.

    def position(self, turn: int | str) -> str:
        """Return the position at which one turn of this member is recorded."""
        return f"{key_of(self.name)}#{key_of(str(turn))}"

    def input_from(self, offered: Iterable[Any], fix: str = "Change the type that it takes.") -> Any:
        """Convert the first offered value that fits to the type which the member takes.

        Any value fits a member that takes text. If none fits, the error ends with `fix`.
        """
        problem = ""
        for each in map(Contribution.of, offered):
            try:
                if self._may_take(each.unlabelled):
                    return self._converted(each)
            except UsageError as error:
                problem = problem or f" {error}"
        wanted = type_name(self.runnable.input_type)
        raise UsageError(f"{self.name!r} takes a {wanted}, and nothing so far is one.{problem} {fix}")

    def contribution(self, position: str, result: Any) -> Contribution:
        """Return the main part of the result that the member has just given at `position`."""
        runnable, entry = self.runnable, current_scope("A team").entry.child(position)
        marks = runnable.main_part(entry.result()).marks if entry.outcome and entry.outcome.meta else []
        main = getattr(result, runnable.main_field) if runnable.main_field else result
        return Contribution(declassify(main), marks)

    @property
    def _takes_any_value(self) -> bool:
        """Tell whether the member's codec stores any input as data with its marks, as an agent's does."""
        return getattr(self.runnable.input_codec, "takes_any_value", False)

    def _may_take(self, value: Any) -> bool:
        wanted = self.runnable.input_type
        if self._takes_any_value or wanted in (str, Any) or not isinstance(wanted, type):
            return True
        # A value of another class is not this one, however alike their fields are.
        return type(value) in ATOMS or isinstance(value, dict | list | tuple) or wanted in type(value).__mro__

    def _converted(self, offer: Contribution) -> Any:
        codec = self.runnable.input_codec
        if self._takes_any_value:
            return codec.encode(offer, f"the input of {self.name!r}").value
        if self.runnable.input_type in (str, Any):
            return offer.as_text()
        value = converted(offer, codec, "the value")
        value = codec.encode(with_notes(value, notes_on(offer.unlabelled)), "the value").value
        return Contribution(value, offer.marks).for_code()
