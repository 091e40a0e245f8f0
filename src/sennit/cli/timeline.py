"""Prints a run's journal as an outline: each call under its caller, with its time, cost and result."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from sennit.agents.kinds import GUARD, SUMMARY
from sennit.chat.kinds import CHAT, SPEAKER
from sennit.cli.output import counted, duration, moment, one_line
from sennit.cli.report import spending
from sennit.crew.kinds import CREW, TASK
from sennit.graph.records import EDIT, INPUT, NODE
from sennit.graph.shape import END
from sennit.graph.visits import visits_in
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.folds import REPLACE
from sennit.journal.records import Record
from sennit.journal.usage import Usage
from sennit.runtime.views import Event

_STATUS_AFTER: dict[str, str] = {
    kinds.ERROR: "failed",
    kinds.UNDOING: "failed",
    kinds.WITHDRAWN: "withdrawn",
    kinds.ABANDONED: "given up",
    kinds.INTERRUPTED: "interrupted",
}
"""This describes a call that has no result, by the kind of its last note."""
_GIVEN_RESULTS = {
    "pretended": "pretended, and never happened",
    "settled": "settled by a person",
    "replaced": "replaced",
}
"""This describes a result that someone gave, by the key in its record's details."""


class _Line(NamedTuple):
    at: int | None
    """This is the time in microseconds, if the line shows one."""
    depth: int
    text: str


def timeline(records: Sequence[Record], as_event: Callable[[Record], Event], width: int | None) -> list[str]:
    """Return the lines of a run's outline. `as_event` hides what the reader may not see.

    Values are cut at `width`. With no width they are whole, and each step's arguments are shown too.
    """
    root = CallTree.of(record for record in records if record.kind != kinds.KEPT).root
    lines = []
    for at, depth, text in _outline(root, 0, as_event, width):
        since = "" if at is None else f"+{duration(max(at - records[0].at, 0) / 1e6)}"
        lines.append(f"{since:>9}  {'  ' * depth}{text}")
    return lines


def _outline(
    call: CallEntry, depth: int, as_event: Callable[[Record], Event], width: int | None
) -> Iterator[_Line]:
    """Yield the notes about a call and the calls inside it, in the order in which they first appeared."""
    parts: dict[int, Record | CallEntry] = {note.seq: note for note in _notes_of(call)}
    parts |= {
        min(record.seq for record in inner.records()): inner for inner in (call.children or {}).values()
    }
    items = _items_sent(call, as_event) if width is None else {}
    for _, part in sorted(parts.items()):
        if isinstance(part, Record):
            yield _Line(part.at, depth, _note(event := as_event(part), width))
            yield from (_Line(None, depth + 1, text) for text in _cut_off(event, width))
            continue
        began = min(record.at - record.took for record in part.records())
        ending = as_event(part.outcome) if part.outcome else None
        result = ending if ending and ending.kind != kinds.ERROR else None
        yield _Line(began, depth, _heading(part, result, began))
        if part in items:
            yield _Line(None, depth + 1, f"was sent {one_line(items[part], None)}")
        # The arguments are the first thing to look at in a call that went wrong.
        last = ending or (as_event(part.notes[-1]) if part.notes else None)
        if last and "input" in last.details and (width is None or not result):
            yield _Line(None, depth + 1, f"called with {one_line(last.details['input'], width)}")
        yield from _outline(part, depth + 1, as_event, width)
        if result:
            yield from (_Line(None, depth + 1, text) for text in _result(result, width))


def _items_sent(graph: CallEntry, as_event: Callable[[Record], Event]) -> dict[CallEntry, Any]:
    """Return the item of each node that a Send has led to."""
    items, value_of = {}, cache(lambda record: as_event(record).value)
    for call, _, route in visits_in(graph):
        if route and route.send is not None:
            value = value_of(route.source)
            items[call] = value["next"][route.send]["item"] if isinstance(value, dict) else value
    return items


def _cut_off(event: Event, width: int | None) -> Iterator[str]:
    """Describe the calls that a cancel has stopped."""
    for call in event.details.get("cut_off", ()):
        given = f", called with {one_line(call['input'], width)}" if "input" in call else ""
        yield one_line(
            f"stopped {call['call']} {call['name']} after {duration(call['seconds'])}{given}", None
        )


def _notes_of(call: CallEntry) -> list[Record]:
    """Return the notes that get a line of their own."""
    return [note for note in call.notes if note.kind not in (kinds.RESERVED, kinds.UNMATCHED)]


def _heading(call: CallEntry, result: Event | None, began: int) -> str:
    usage = Usage()
    for record in call.records():
        usage.add(record.details().get("usage", {}))
    title, facts = call.name, spending(usage)
    if result and call.outcome:
        details = result.details
        title = title if result.kind in (kinds.ANSWER, title) else f"{result.kind} {title}"
        facts.insert(0, duration((call.outcome.at - began) / 1e6))
        facts += ["estimated"] if usage.cost and details.get("estimated") else []
        facts += [details["model"]] if "model" in details else []
        facts += [f"done before, by run {details['once']}"] if "once" in details else []
        facts += [f"id {details['event']}"] if "event" in details else []
        facts += [f"changed files at event {result.seq}"] if len(set(details.get("files", ()))) > 1 else []
        facts += [words for key, words in _GIVEN_RESULTS.items() if details.get(key)]
        facts += [f"done before, at event {details['same_as']}"] if "same_as" in details else []
        facts += ["done before, by a replaced run"] if "taken_from" in details else []
        if reused := details.get("reused"):
            facts.append(f"reused from event {reused['seq']} of {reused['run']}")
    else:
        notes = _notes_of(call)
        facts.insert(0, _STATUS_AFTER.get(notes[-1].kind if notes else "", "not finished"))
    return one_line(f"{title} ({', '.join(facts)})", None)


def _note(event: Event, width: int | None) -> str:
    value, details = event.value, event.details
    by = f" by {details['by']}" if details.get("by") else ""
    match event.kind:
        case kinds.STARTED:
            return f"started with {one_line(value, width)}"
        case kinds.ERROR | kinds.RETRY if isinstance(value, dict):
            verb = "raised" if event.kind == kinds.ERROR else "will retry after"
            return f"{verb} {value['type']}: {one_line(value['message'], width)}"
        case kinds.ASKED:
            return f"asked {details['question']}: {one_line(value['prompt'], width)}"
        case kinds.INTENT:
            return f"called with {one_line(value, width)}"
        case kinds.TIMER:
            return f"due at {moment(datetime.fromtimestamp(value))}"
        case kinds.AWAITING:
            until = value["until"] if isinstance(value, dict) else None
            return f"waits for the event{f' until {moment(datetime.fromtimestamp(until))}' if until else ''}"
        case kinds.PASSED_OVER:
            return one_line(f"passed over the event {details['event']}: {details.get('problem', '')}", width)
        case kinds.DONE if "successor" in details:
            return f"continued as {details['successor']}"
        case kinds.PARTIAL:
            return f"cut off after {one_line(value, width)}"
        case kinds.HELD:
            return f"held, as the breaker {one_line(value, width)} is open"
        case kinds.THROTTLED if isinstance(value, dict):
            return f"waits for its turn, until about {moment(datetime.fromtimestamp(value['due']))}"
        case kinds.DETAIL:
            return f"the reason: {one_line(value, width)}"
        case kinds.UNDOING if isinstance(value, dict):
            doubts = ", ".join(value["not_known_to_have_happened"])
            return one_line(f"undoing its effects{doubts and ', but not those in doubt: '}{doubts}", None)
        case kinds.UNDOING:
            return "undoing its effects"
        case kinds.CANCELLING:
            return one_line(f"cancelled{by}, so its sagas are being undone", None)
        case kinds.FORKED:
            return _forked(event, by, width)
        case kinds.RESUMED if details.get("limits"):
            return one_line(f"resumed{by} with the limits {one_line(details['limits'], None)}", None)
    return one_line(f"{event.kind}{by}", None)


def _forked(event: Event, by: str, width: int | None) -> str:
    value, details = event.value, event.details
    how = "replay of" if "replace" in value else f"fork at event {details['at']} of"
    changes = [f"{name} = {one_line(new, width)}" for _, name, new in value.get("replace", ())]
    if isinstance(state := value.get("state"), dict):
        changes += [f"{name} = {one_line(new, width)}" for name, new in state.items()]
    changes += [f"{name} on {spec or 'another model'}" for name, spec in value.get("models", {}).items()]
    changes += [f"{name} run again" for name in value.get("rerun", ())]
    changes += ["live effects"] if details.get("effects") == "live" else []
    return one_line(f"{how} {details['from']}{by}{', with ' if changes else ''}{', '.join(changes)}", None)


def _result(event: Event, width: int | None) -> Iterator[str]:
    value = event.value
    if event.kind in (INPUT, NODE, EDIT) and isinstance(value, dict):
        for name, written in (pair for change in value["changes"] for pair in change.items()):
            yield f"wrote {name.removeprefix(REPLACE)}: {one_line(written, width)}"
        if routes := Counter(map(_target, value["next"])):
            yield "next: " + ", ".join(name if n == 1 else f"{name} x{n}" for name, n in routes.items())
    elif event.kind == kinds.MODEL and isinstance(value, dict):
        said = value["message"] if isinstance(value["message"], dict) else {"content": value["message"]}
        if said["content"]:
            yield f"said {one_line(said['content'], width)}"
        for tool in said.get("calls", ()):
            yield one_line(f"chose {tool['name']}({tool['arguments']})", width)
    elif event.kind == kinds.ANSWER:
        by = event.details.get("by")
        how = f"{event.details.get('state', 'answered')}{f' by {by}' if by else ''}"
        yield f"{one_line(how, None)}: {one_line(value, width)}"
    elif event.kind == kinds.SETTING:
        variant = one_line(event.details.get("variant", ""), None)
        yield f"= {one_line(value, width)}{f' ({variant})' if variant not in ('', str(value)) else ''}"
    elif value is not None:
        described = _describe(event.kind, value) if isinstance(value, dict) else None
        yield from (
            (one_line(text, width) for text in described) if described else [f"= {one_line(value, width)}"]
        )


def _describe(kind: str, value: dict[str, Any]) -> list[str] | None:
    """Describe the result of a team or an agent in words, or return None for any other result."""
    match value:
        case {"stop_reason": reason, "output": output} if kind == CHAT:
            return [f"stopped: {reason}", f"= {one_line(output, None)}"]
        case {"output": output} if kind == CREW:
            return [f"= {one_line(output, None)}"]
        case {"speakers": list(speakers), "why": why} if kind == SPEAKER:
            return [f"next: {', '.join(speakers) or 'nobody'}{why and f' ({why})'}"]
        case {"status": status} if kind == TASK:
            facts = [f"{status} by {value['agent']}" if value.get("agent") else status]
            facts += [counted(value["revisions"], "revision")] if value.get("revisions") else []
            facts += [value["reason"]] if value.get("reason") else []
            outputs = [f"= {one_line(value.get('output'), None)}"] if status == "done" else []
            return [", ".join(facts), *outputs]
        case {"fixed": {"value": fixed}} if kind == GUARD:
            return [f"changed it to {one_line(fixed, None)}"]
        case {"problem": problem} if kind == GUARD:
            return [f"objected: {problem}" if problem else "passed"]
        case {"exit_code": int(code), "output": output} if kind == kinds.FILES:
            return [f"exit code {code}{output and f': {one_line(output, None)}'}"]
        case {"text": text, "covers": int(covers)} if kind == SUMMARY:
            return [f"in place of {counted(covers, 'message')}: {text}"]
    return None


def _target(route: Any) -> str:
    return "END" if route == END else route if isinstance(route, str) else str(route["node"])
