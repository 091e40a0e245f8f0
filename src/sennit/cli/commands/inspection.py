"""Gives the commands that look inside one run: its timeline, graph, state, writes and prompts."""

import json
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any

import typer

from sennit import audit
from sennit.cli import options as opt
from sennit.cli import output, report
from sennit.cli.context import Context, with_context
from sennit.cli.output import ExitCode, counted, moment, one_line
from sennit.cli.timeline import timeline
from sennit.cli.user_code import UserCode, is_source, load
from sennit.core.caller import DEFAULT_TENANT
from sennit.errors import Forbidden, NotFound, UsageError
from sennit.graph.graph import Graph
from sennit.graph.records import INPUT
from sennit.graph.shape import Shape
from sennit.journal import kinds
from sennit.models.messages import Request
from sennit.runtime.views import Event

app = typer.Typer(rich_markup_mode=None)


@app.command()
@with_context(roles=opt.Roles, tenant=opt.TenantOfName)
async def show(
    ctx: Context,
    run_id: opt.RunId,
    traceback: Annotated[bool, typer.Option("--traceback", help="Print a failure's traceback.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Print whole values, and steps' arguments.")] = False,
) -> None:
    """Print a run's timeline: who wrote what, time and cost."""
    row = await ctx.find(run_id)
    run = await ctx.view(row)
    records = await ctx.store.records(row.id, 0, row.last.seq)
    as_event = partial(ctx.queries().event, row)
    if ctx.as_json:
        output.json_line(report.run_data(run) | {"events": [vars(as_event(record)) for record in records]})
        return
    width = None if full else 100
    facts = [f"started {moment(run.created_at)}"]
    facts += [f"tenant {run.tenant}"] if run.tenant != DEFAULT_TENANT else []
    facts += [f"thread {run.thread}"] if run.thread else []
    facts += [f"child of {run.parent}"] if run.parent else []
    facts += [counted(run.usage.steps, "step"), *report.spending(run.usage)]
    lines = [
        f"Run {run.id} of {run.name}: {run.status}",
        ", ".join(facts),
        "",
        *timeline(records, as_event, width),
        "",
    ]
    if run.successor:
        lines.append(report.outcome_line(run, None))
    elif run.status == "done":
        lines.append(f"Output: {one_line(run.output, width and 1000)}")
    if run.error:
        advice = report.failure_advice(ctx, run)
        lines += (
            [run.error.traceback.rstrip(), *advice[1:]] if traceback else [f"Error: {run.error}", *advice]
        )
    lines += report.doubt_lines(run)
    lines += await report.waiting_lines(ctx, run, width and 500)
    output.line("\n".join(lines).rstrip())


@app.command()
def draw(
    what: Annotated[str, typer.Argument(metavar="FILE:NAME|RUN", help="A graph, or the id of a run of one.")],
    runnable: opt.RunnableName = None,
    tenant: opt.TenantOfName = None,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Print a graph as Mermaid."""
    if is_source(what, surely=True):
        graph = _graph_in(load(what), runnable)
        _print_graph(graph.name, graph.mermaid(), json)
        return
    ctx = Context(store, json, tenant=tenant)

    async def work() -> None:
        row = await ctx.find(what)
        async for event in ctx.rt.events(what, tenant=row.tenant):
            if event.kind == INPUT and "shape" in event.details:
                return _print_graph(event.name, Shape(**event.details["shape"]).mermaid(), ctx.as_json)
        raise UsageError(
            f"Run {what} of {row.name!r} has entered no graph. `sennit show` prints its timeline."
        )

    ctx.exit_after(work)


def _graph_in(code: UserCode, name: str | None) -> Graph[Any]:
    graphs = [runnable for runnable in code.runnables.values() if isinstance(runnable, Graph)]
    chosen = graphs[0] if name is None and len(graphs) == 1 else code.pick(name)
    if not isinstance(chosen, Graph):
        raise UsageError(
            f"{chosen.name!r} is no graph, so it has no fixed shape. `sennit show` prints a run."
        )
    return chosen


def _print_graph(name: str, mermaid: str, as_json: bool) -> None:
    if as_json:
        output.json_line({"name": name, "mermaid": mermaid})
    else:
        output.line(mermaid)


@app.command()
@with_context(roles=opt.Roles, tenant=opt.TenantOfName)
async def state(
    ctx: Context,
    run_id: opt.RunId,
    at: Annotated[
        int | None, typer.Option(metavar="SEQ", help="Just after this event. Default: now.")
    ] = None,
) -> None:
    """Print a run's state at any event."""
    for scope in await audit.state(ctx.rt, run_id, at, await ctx.inspector(run_id)):
        if ctx.as_json:
            output.json_line(scope)
            continue
        output.line(one_line(f"{scope.name} at {scope.path}" if scope.path else scope.name, None))
        for name, value in (scope.fields or {}).items():
            parts = f", from {_json(scope.needs_code[name])}" if name in scope.needs_code else ""
            output.line(f"  {name}: {value if parts else _json(value)}{parts}")
        for call in scope.calls:
            output.line(f"  {_call(call)}")


@app.command()
@with_context(roles=opt.Roles, tenant=opt.TenantOfName)
async def writes(
    ctx: Context,
    run_id: opt.RunId,
    field: Annotated[str, typer.Argument(metavar="FIELD", help="A field of a graph's state.")],
) -> None:
    """List who wrote a field, when, and from what."""
    found = await audit.writes(ctx.rt, run_id, field, await ctx.inspector(run_id))
    for write in found:
        if ctx.as_json:
            output.json_line(write)
            continue
        who = {"kept": "an earlier run of the thread", "input": "the input", "edit": "an edit"}
        facts = [f"#{write.seq}", moment(write.at), who.get(write.kind, f"node {write.name}")]
        facts += [f"by {write.by}"] if write.by else []
        facts += [f"answering {write.question}"] if write.question else []
        facts += [f"in {write.scope}"] if write.scope else []
        lines = [
            one_line(" ".join(facts), None),
            f"  {'gave' if write.reducer else 'set'}: {_json(write.change)}",
        ]
        lines += [] if write.replaced is None else [f"  before: {_json(write.replaced)}"]
        output.line("\n".join(lines + [f"  from: {_call(call)}" for call in write.sources]))
    if not found:
        output.note(f"Nothing has written {field!r}.")


@app.command()
@with_context(roles=opt.Roles, tenant=opt.TenantOfName)
async def prompt(
    ctx: Context,
    run_id: opt.RunId,
    seq: Annotated[int | None, typer.Argument(metavar="SEQ", help="A model call. Default: each.")] = None,
) -> ExitCode:
    """Print what a model was sent, with each part's source."""
    caller = await ctx.inspector(run_id)
    calls = [seq] if seq is not None else await _requests(ctx.rt.events(run_id, caller=caller))
    if not calls:
        raise NotFound(f"Run {run_id} has called no model.")
    code = ExitCode.OK
    for number in calls:
        try:
            request = await ctx.rt.prompt(run_id, number, caller=caller)
        except Forbidden as error:
            output.note(f"{error} Give it with --role.")
            code = ExitCode.REFUSED
            continue
        if ctx.as_json:
            parts = {"messages": request.messages, "tools": request.tools, "output": request.output}
            output.json_line({"seq": number} | parts)
        else:
            output.line("\n".join([f"=== Event {number}", *_prompt_lines(request), ""]))
    return code


async def _requests(events: AsyncIterator[Event]) -> list[int]:
    """Return the event that ended each request to a model, or its reservation if none has."""
    ended, under_way = [], {}
    async for event in events:
        if event.kind == kinds.RESERVED and "prompt" in event.details:
            under_way[event.path] = event.seq
        elif "prompt" in event.details:
            under_way.pop(event.path, None)
            ended.append(event.seq)
    return sorted([*ended, *under_way.values()])


def _prompt_lines(request: Request) -> list[str]:
    lines = []
    for message in request.messages:
        who = f"{message.role} {message.name}".strip()
        lines.append(f"--- {who}, from {message.source}" if message.source else f"--- {who}")
        lines += [f"(reasoning) {message.reasoning}"] if message.reasoning else []
        lines += [message.content] if message.content else []
        lines += [f"(file) {f.media_type} {f.url or f'of {f.size:,} bytes'}" for f in message.files]
        lines += [f"(calls) {call.name}({call.arguments})" for call in message.calls]
    for tool in request.tools:
        lines += [f"--- the tool {tool.name}", tool.description, _json(tool.parameters)]
    return lines + (["--- the answer's schema", _json(request.output)] if request.output else [])


def _call(event: Event) -> str:
    value = event.value
    if event.kind == kinds.ERROR and isinstance(value, dict):
        value = f"{value['type']}: {value['message']}"
    elif event.kind == kinds.MODEL and isinstance(value, dict) and isinstance(value["message"], dict):
        value = value["message"].get("content") or value["message"].get("calls")
    return f"#{event.seq} {event.kind} {one_line(event.name, None)}: {one_line(value)}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
