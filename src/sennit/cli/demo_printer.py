"""Prints for `sennit demo` the sample's story on one screen, a table of tickets, or a chat's replies."""

import textwrap
from collections import Counter
from pathlib import Path

from rich import box
from rich.table import Column, Table
from rich.text import Text

from sennit.cli import output
from sennit.cli.context import default_store
from sennit.demo import sample, triage
from sennit.demo.runner import Outcome
from sennit.errors import missing_extra

CODE = "sennit.demo:desk"
MAX_COMMANDS = 5
WIDTH = 80


class Printer:
    """A printer tells what became of the tickets, and remembers whether any of them failed."""

    def __init__(self, store: str, as_json: bool, *, lists: bool) -> None:
        self.store, self.as_json, self._lists = store, as_json, lists
        self.failed = False
        self._outcomes: list[Outcome] = []
        self._noted: set[str] = set()

    def problem(self, text: str) -> None:
        self.failed = True
        output.note(text)

    def add(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        if outcome.error:
            self.failed = True
            self._note_once(f"error: {outcome.error}")
        for warning in outcome.warnings:
            if warning not in outcome.expected_warnings:
                self._note_once(f"warning: {warning}")
        if self.as_json and self._lists:
            output.json_line(outcome)

    def say(self, outcome: Outcome) -> None:
        self.add(outcome)
        if not self.as_json:
            output.line(f"desk> {output.one_line(outcome.reply, None)}")
            models = _listed(outcome.triage_model, outcome.reply_model)
            output.note(f"      ({outcome.intent}, {_status(outcome)}; {models})")
        if outcome.waiting_for == "staff" and self.store != ":memory:":
            output.note(f"      Staff answer with: {self._answer(outcome)}")

    def story(self) -> None:
        """Tell what became of the sample in 80 columns and 22 lines, and end with what to try next."""
        if self.as_json or not self._lists:
            return
        outcomes = {o.ticket_id: o for o in self._outcomes}
        counts = output.tally(Counter(map(_status, self._outcomes)), "sample ticket")
        _wrapped(f"The after-sales desk ran {counts}")
        triaged = _listed(*(_short(o.triage_model or "") for o in self._outcomes))
        replied = _listed(*(_short(o.reply_model or "") for o in self._outcomes))
        if self._lacks_embeddings():
            output.line(f"Triage by: {triaged}. Triage by meaning needs the 'embeddings' extra.")
        else:
            _wrapped(f"Triage by: {triaged}. Replies by: {replied}.")
        for rule, ticket_ids in sample.SCENES.items():
            output.line(f"\n{rule}")
            for o in (outcomes[ticket_id] for ticket_id in ticket_ids):
                _wrapped(o.message, f"  {o.ticket_id}>  ")
                _wrapped(o.reply, "  desk> ")
        output.line()
        self._next_steps()

    def _next_steps(self) -> None:
        store = [] if self.store == default_store() else ["--store", self.store]
        approval = next((o for o in self._waiting() if o.waiting_for == "staff" and not o.handed_over), None)
        if approval:
            answer = ("answer", approval.question_id or "", "yes", "--code", CODE, *store)
            output.line(f"{approval.ticket_id} is waiting for staff. To approve it:")
            output.line(f"  {output.hint(*answer, from_here=True)}")
        output.line("Try next:")
        width = len(output.hint("demo", "--serve", *store, from_here=True))
        for words, purpose in [
            (["demo", "--serve", *store], "see each run in the console, in a browser"),
            (["demo", "--chat", *store], "be the customer"),
            (["demo", "--full", *store], "list every ticket; nothing is paid again"),
            (["new", "my-app"], "start a project of your own"),
        ]:
            output.line(f"  {output.hint(*words, from_here=True):{width}}  # {purpose}")

    def table(self, *captions: str) -> None:
        if self.as_json or not self._lists:
            return
        outcomes = self._outcomes
        output.console().print(_table(outcomes))
        for caption in captions:
            output.line(caption)
        output.line(f"Triage by: {_listed(*(o.triage_model for o in outcomes))}")
        output.line(f"Replies by: {_listed(*(o.reply_model for o in outcomes))}")
        if self._lacks_embeddings():
            output.line(str(missing_extra("embeddings", "Triage by meaning")))
        if any(o.status == "failed" for o in outcomes):
            output.line("\nRun this command again to retry the tickets that failed.")
        waiting = self._waiting()
        for o in waiting[:MAX_COMMANDS]:
            output.line(f"\n{o.ticket_id} is {_status(o)}. Answer it with:\n  {self._answer(o)}")
        if more := waiting[MAX_COMMANDS:]:
            output.line(f"\n{len(more)} more are waiting. List them with:")
        elif waiting:
            output.line("\nRead what staff are shown, such as the advisers' note, with:")
        if waiting:
            output.line(f"  {self._command('questions', '--role', 'staff')}")

    def _waiting(self) -> list[Outcome]:
        """Return the tickets that a later command can answer."""
        return [o for o in self._outcomes if o.question_id and self.store != ":memory:"]

    def _lacks_embeddings(self) -> bool:
        models = {o.triage_model for o in self._outcomes}
        return models == {triage.KEYWORDS.name} and not triage.has_embeddings()

    def _answer(self, outcome: Outcome) -> str:
        value = "YOUR REPLY" if outcome.handed_over else "yes"
        return self._command("answer", outcome.question_id or "", value, "--code", CODE)

    def _command(self, *words: str) -> str:
        """Return a command with the store's absolute path, so that it works from any folder."""
        store = self.store if "://" in self.store else str(Path(self.store).expanduser().absolute())
        return output.hint(*words, "--store", store)

    def _note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            output.note(text)


def _wrapped(text: str, label: str = "") -> None:
    """Print a text on two lines at most, since a model's reply can have any length."""
    wrapper = textwrap.TextWrapper(WIDTH, label, " " * len(label), max_lines=2)
    output.line(wrapper.fill(output.one_line(text, None)))


def _table(outcomes: list[Outcome]) -> Table:
    names = ("Ticket", "Message and reply", "Intent", "Triage by", "Status")
    columns = (Column(name, overflow="fold", max_width=11 if name == "Status" else 80) for name in names)
    table = Table(*columns, box=box.HORIZONTALS, show_lines=True, pad_edge=False, collapse_padding=True)
    for o in outcomes:
        said = Text.assemble(
            (f"> {output.one_line(o.message, 200)}\n", "dim"), output.one_line(o.reply, None)
        )
        cells = (o.intent or "", _short(o.triage_model or ""), _status(o))
        table.add_row(Text(output.safe(o.ticket_id)), said, *(Text(output.safe(cell)) for cell in cells))
    return table


def _status(outcome: Outcome) -> str:
    return f"waiting for {outcome.waiting_for}" if outcome.waiting_for else outcome.status


def _short(model: str) -> str:
    return "embeddings" if model.startswith("local-embedding") else model.removeprefix("rules:")


def _listed(*models: str | None) -> str:
    return ", ".join(dict.fromkeys(filter(None, models))) or "none"
