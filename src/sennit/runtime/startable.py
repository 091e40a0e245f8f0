"""Lets type checkers match the input of a run with the parameter of its runnable, and know its output.

An input is either the one argument of the runnable, or a dict. That may stand for a model or a dataclass, or
hold the arguments of a function that takes several.
"""

from collections.abc import Coroutine, Mapping
from typing import Any, Protocol, overload

from typing_extensions import TypeVar

from sennit.core.caller import Caller
from sennit.core.clock import Moment
from sennit.core.limits import Limits
from sennit.core.runnable import Runnable
from sennit.runtime.commands import IfBusy
from sennit.runtime.views import Run

In = TypeVar("In", default=Any)
Out = TypeVar("Out", default=Any)
In_contra = TypeVar("In_contra", contravariant=True)
Out_co = TypeVar("Out_co", covariant=True)


class TakesOne(Protocol[In_contra, Out_co]):
    """This is a runnable that can be awaited with one argument. A function with no decorator is not one."""

    name: str
    kind: str

    def __call__(self, input: In_contra, /) -> Coroutine[Any, Any, Out_co]: ...


class BlockingStart(Protocol):
    """This is the type of `start` and `run` without the `await`, since a ParamSpec keeps no overloads."""

    @overload
    def __call__(
        self,
        runnable: TakesOne[In, Out] | str,
        input: In,
        thread: str | None = None,
        id: str | None = None,
        limits: Limits | None = None,
        caller: Caller | None = None,
        *,
        replacing: str | None = None,
        at: Moment | None = None,
        if_busy: IfBusy = "queue",
        priority: int = 0,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Run[Out]: ...
    @overload
    def __call__(
        self,
        runnable: Runnable[Any, Out] | str,
        input: Mapping[str, Any] | None = None,
        thread: str | None = None,
        id: str | None = None,
        limits: Limits | None = None,
        caller: Caller | None = None,
        *,
        replacing: str | None = None,
        at: Moment | None = None,
        if_busy: IfBusy = "queue",
        priority: int = 0,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Run[Out]: ...
