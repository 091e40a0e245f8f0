"""Turns what the user typed into the value that a runnable, a question, a setting or an option takes."""

import io
import json
import mimetypes
import os
import re
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from sennit.cli import output
from sennit.core import settings
from sennit.core.clock import moment
from sennit.core.questions import Question
from sennit.core.run_info import details_of_start
from sennit.core.runnable import Runnable
from sennit.errors import InvalidValue, UsageError
from sennit.journal.codec import MAX_VALUE_CHARS
from sennit.journal.file_storage import Files
from sennit.journal.files import File
from sennit.journal.json_schema import Schema
from sennit.journal.store import Store
from sennit.ops.forms import YES_OR_NO, example, input_schema, parse, wanted


def input_for(runnable: Runnable[Any, Any], argument: str | None, encoding: str | None) -> Any:
    """Parse and check a run's input before the store opens, so that a mistake leaves no store behind."""
    form = input_schema(runnable)
    if argument is None and not form.allows("null") and (form.required or not form.fields):
        raise InvalidValue(f"{runnable.name!r} needs an input. Give {wanted(form)}, or --each FILE.")
    value = None if argument is None else parse(text_of(argument, encoding), form, "The input")
    runnable.input_codec.encode(value, f"the input of {runnable.name!r}")
    return value


def input_with_files(
    runnable: Runnable[Any, Any], argument: str | None, paths: list[str], encoding: str
) -> Any:
    """Return a lone File if the input's type takes one, and else a list of the text and the files."""
    parts: list[str | File] = [] if argument is None else [text_of(argument, encoding)]
    for path in paths:
        try:
            media_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
            parts.append(File.read(os.path.expanduser(path), media_type))
        except OSError as error:
            raise InvalidValue(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    place = f"the input of {runnable.name!r}"
    with Files(None, ()).in_use():
        if len(parts) == 1:
            with suppress(InvalidValue):
                runnable.input_codec.encode(parts[0], place)
                return parts[0]
        runnable.input_codec.encode(parts, place)
    return parts


def context_of(argument: str, encoding: str) -> dict[str, Any]:
    """Parse and check a run's context before the store opens."""
    text, context = text_of(argument, encoding), None
    with suppress(ValueError):
        context = json.loads(text)
    if not isinstance(context, dict):
        raise InvalidValue(f"""--context is {text!r:.80}. Give a JSON object, as in '{{"plan": "pro"}}'.""")
    details_of_start(None, context)
    return context


def answer_for(question: Question, text: str) -> Any:
    form = Schema(question.schema)
    word, _, result = text.strip().partition(" ")
    is_verdict = question.kind == "in_doubt" or (_accepts_happened(question) and word.lower() == "happened")
    if not is_verdict or text.lstrip().startswith("{"):
        value = parse(text, form, "The answer")
        if value is False and _is_pause(form):
            raise InvalidValue(
                "A pause takes yes, or the fields to change. "
                f"To stop here, cancel its run: {output.hint('cancel', question.run_id)}"
            )
        return value
    happened = {"happened": True, "did-not-happen": False, **YES_OR_NO}.get(word.lower().replace("_", "-"))
    if happened is None or (result and not happened):
        raise InvalidValue(f"The answer is {text!r:.80}. Give `happened [RESULT]` or `did-not-happen`.")
    if result:
        return {"happened": True, "result": parse(result, form.fields["result"], "The result")}
    if happened and not form.fields["result"].allows("null"):
        raise InvalidValue(f"The run needs its result too. Give {wanted(form.fields['result'])} as RESULT.")
    return {"happened": happened}


def ways_to_answer(question: Question) -> list[list[str]]:
    """List the words that may follow the question's id. Capitals stand for what the user fills in."""
    form = Schema(question.schema)
    if question.kind == "in_doubt" or _accepts_happened(question):
        happened = ["happened"] if form.fields["result"].allows("null") else ["happened", "RESULT"]
        return [happened, ["did-not-happen"]] if question.kind == "in_doubt" else [happened, ["yes"], ["no"]]
    if "boolean" in form.types:
        return [["yes"]] if _is_pause(form) else [["yes"], ["no"]]
    if 0 < len(choices := form.options[0].keywords.get("enum", ())) <= 8:
        return [[choice if isinstance(choice, str) else json.dumps(choice)] for choice in choices]
    if form.fields:
        return [[example(form)]]
    return [["TEXT" if form.allows("string") else "NUMBER" if form.allows("integer", "number") else "JSON"]]


def _accepts_happened(question: Question) -> bool:
    """Return whether an approval also takes `happened`, as when a fork or a replay reaches a new effect."""
    return question.kind == "approval" and "happened" in Schema(question.schema).fields


def _is_pause(form: Schema) -> bool:
    return any(value is True for value in form.values_of("const"))


def text_of(argument: str, encoding: str | None) -> str:
    """Return the argument, or the text of @FILE or stdin. `encoding` is None if the command takes none."""
    if argument != "-" and not argument.startswith("@"):
        return argument
    name = "stdin" if argument == "-" else argument[1:]
    try:
        with sys.stdin.buffer if argument == "-" else open(os.path.expanduser(name), "rb") as file:
            data = file.read(MAX_VALUE_CHARS + 1)
    except OSError as error:
        fix = "Check the path. Text that starts with @ goes in double quotes, as JSON."
        raise InvalidValue(f"Cannot read {name}: {error.strerror}. {fix}") from None
    if len(data) > MAX_VALUE_CHARS:
        raise InvalidValue(f"{name} is larger than {MAX_VALUE_CHARS // 10**6} MB. Pass its address instead.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8").read()  # with any system's line ends
    except (ValueError, LookupError):
        fix = "Name its encoding with --encoding." if encoding else "Save it as UTF-8."
        raise InvalidValue(f"{name} is not {encoding or 'utf-8'} text. {fix}") from None
    if not (text := text.removeprefix("\ufeff").rstrip("\n")).strip():
        raise InvalidValue(f"{name} is empty. Check what wrote it, or give '' for an empty text.")
    return text


def _duration(text: str) -> float | None:
    if found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d|w)", text.strip()):
        return float(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}[found[2][0]]
    return None


def age(text: str) -> float:
    """Parse an age as seconds. A bare number is refused: taking days for seconds would remove everything."""
    if (seconds := _duration(text)) is None:
        raise InvalidValue(f"--older-than is {text!r:.80}. Give a number and a unit: 90d, 12h, 30m or 10s.")
    return seconds


def since(text: str | None) -> datetime | float | None:
    """Parse `--since` as seconds back from now, or as a point in time, which is local by default."""
    return None if text is None else _duration_or_time(text, "--since")


def start_time(text: str | None) -> datetime | None:
    """Parse `--at` as a duration from now, or as a point in time, which is local by default."""
    if text is None:
        return None
    when, now = _duration_or_time(text, "--at"), time.time()
    try:
        at = moment(when if isinstance(when, datetime) else now + when, now, "--at")
    except UsageError:
        raise InvalidValue(f"--at is {text!r:.80}, which is too far from today. Check the year.") from None
    return datetime.fromtimestamp(at, UTC)


def _duration_or_time(text: str, option: str) -> datetime | float:
    if (seconds := _duration(text)) is not None:
        return seconds
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError, OSError):
        raise InvalidValue(
            f"{option} is {text!r:.80}. Write it like 30m, 2h, 7d or 2024-12-31T09:00."
        ) from None


async def setting_value(store: Store, name: str, text: str) -> Any:
    """Parse a value by its setting's type, which the code or the store may know."""
    setting = settings.in_this_process.get(name)
    stored = settings.DECLARATIONS.on(store)
    declared = settings.declaration_of(setting) if setting else await stored.get(output.safe(name))
    form = Schema(declared.schema if declared else {})
    return parse(text_of(text, None), form, f"The value for {name!r}")
