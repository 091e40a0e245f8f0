"""Defines the options that several commands share, and the groups of options that make one value."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

import typer

from sennit.cli import output
from sennit.core.limits import Limits
from sennit.errors import UsageError
from sennit.runtime.temporal import Temporal


def _keep_stdout_for_json(wanted: bool) -> bool:
    if wanted:
        output.reserve_stdout()
    return wanted


Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="FILE|URL",
        help="A SQLite file or postgresql://… Default: the Runtime's own, SENNIT_STORE, or sennit.db.",
    ),
]
Json = Annotated[
    bool, typer.Option("--json", help="Print only JSON, one object a line.", callback=_keep_stdout_for_json)
]
Roles = Annotated[
    list[str] | None,
    typer.Option("--role", metavar="LABEL", help="Show the private fields with this label. May be repeated."),
]
Name = Annotated[str, typer.Argument(metavar="NAME")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
Source = Annotated[
    str, typer.Argument(metavar="FILE:NAME", help="A runnable or a Runtime, in a .py file or a module.")
]
Code = Annotated[
    str | None, typer.Option("--code", metavar="FILE:NAME", help="Carry the run on at once with this code.")
]
RunnableName = Annotated[
    str | None, typer.Option("--runnable", metavar="NAME", help="Which one, if the Runtime has several.")
]
By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="For the record. Default: your login.")]
Thread = Annotated[str | None, typer.Option("--thread", metavar="ID", help="The conversation.")]
Tenant = Annotated[str | None, typer.Option("--tenant", metavar="ID", help="The tenant.")]
TenantOfName = Annotated[
    str | None,
    typer.Option("--tenant", metavar="ID", help="Needed if several tenants have one of that name."),
]
Limit = Annotated[int | None, typer.Option("--limit", min=1, metavar="N", help="List no more than this.")]
Since = Annotated[
    str | None, typer.Option("--since", metavar="WHEN", help="Such as 30m, 2h, 7d or 2024-12-31T09:00.")
]

MaxRunning = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Take no run while so many are in progress on the store."),
]
MaxRunningPerTenant = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Take no run of a tenant that has so many in progress."),
]
Webhook = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="SENNIT_WEBHOOK",
        help="Post alerts here, signed with the secret in SENNIT_WEBHOOK_SECRET.",
    ),
]
WebhookFormat = Annotated[Literal["json", "slack", "wecom", "feishu"], typer.Option(help="Of --webhook.")]
Command = Callable[..., None]
MaxCost = Annotated[float | None, typer.Option(min=0, metavar="USD", help="Limit on cost.")]


def with_parameters(command: Command, parameters: list[inspect.Parameter]) -> Command:
    """Give a command the signature from which Typer builds its arguments and options."""
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _group(name: str, build: Callable[..., Any]) -> Callable[[Command], Command]:
    """Return a decorator that puts the parameters of `build` in the place of a command's parameter `name`.

    The command then gets what `build` returns. Typer has no groups of options, but it reads a signature.
    """
    options = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def grouped(**given: Any) -> None:
            value = build(**{option: given.pop(option) for option in options})
            command(**given, **{name: value})

        parameters = list(inspect.signature(command).parameters.values())
        at = [parameter.name for parameter in parameters].index(name)
        parameters[at : at + 1] = options.values()
        return with_parameters(grouped, parameters)

    return decorate


def _temporal(
    temporal: Annotated[
        str | None,
        typer.Option(
            "--temporal",
            metavar="HOST:PORT",
            envvar="SENNIT_TEMPORAL",
            help="Let Temporal schedule the runs.",
        ),
    ] = None,
    temporal_namespace: Annotated[str, typer.Option(metavar="NAME", envvar="TEMPORAL_NAMESPACE")] = "default",
    temporal_task_queue: Annotated[
        str, typer.Option(metavar="NAME", envvar="SENNIT_TEMPORAL_TASK_QUEUE")
    ] = "sennit",
    temporal_tls: Annotated[
        bool | None, typer.Option(envvar="SENNIT_TEMPORAL_TLS", help="Default: on if there is an API key.")
    ] = None,
    temporal_api_key: Annotated[str | None, typer.Option(metavar="KEY", envvar="TEMPORAL_API_KEY")] = None,
) -> Temporal | None:
    if not temporal:
        if temporal_tls or temporal_task_queue != "sennit":
            raise UsageError("--temporal-tls and --temporal-task-queue go with --temporal HOST:PORT.")
        return None
    return Temporal(temporal, temporal_namespace, temporal_task_queue, temporal_tls, temporal_api_key or None)


LIMIT_NAMES = ("steps", "model_calls", "tokens", "cost", "seconds")
"""Each of these limits has an option `--max-NAME`."""


def _limits(
    max_steps: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Limit on steps, effects and nodes.")
    ] = None,
    max_model_calls: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Limit on model calls.")
    ] = None,
    max_tokens: Annotated[int | None, typer.Option(min=0, metavar="N", help="Limit on tokens.")] = None,
    max_cost: MaxCost = None,
    max_seconds: Annotated[
        float | None, typer.Option(min=0, metavar="S", help="Limit on active time.")
    ] = None,
) -> Limits | None:
    bounds = zip(LIMIT_NAMES, (max_steps, max_model_calls, max_tokens, max_cost, max_seconds), strict=True)
    given: dict[str, Any] = {name: bound for name, bound in bounds if bound is not None}
    return Limits(**given) if given else None


def _cost_limit(max_cost: MaxCost = None) -> Limits | None:
    return _limits(max_cost=max_cost)


with_temporal = _group("temporal", _temporal)
with_limits = _group("limits", _limits)
with_cost_limit = _group("limits", _cost_limit)
