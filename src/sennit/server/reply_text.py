"""Joins what a run's speakers say into one text, for a protocol that can only append to it."""

from sennit.core.deltas import Delta


class ReplyText:
    """Each reply is a paragraph, and so is one that starts again, since no text can be taken back.

    One speaker has the floor until it has answered. What others say meanwhile is held back, or their tokens
    would be mixed. Each method returns the text to append.
    """

    def __init__(self) -> None:
        self._speaker: str | None = None
        self._held: dict[str, list[Delta | str]] = {}
        """For each other speaker, these are its deltas, and then its answer if it has ended."""
        self._answers: set[str] = set()
        self._path = ""
        self._sent = ""
        """This much of the reply at `_path` has been sent."""
        self._gap = ""

    @property
    def has_answer(self) -> bool:
        return bool(self._answers)

    def add(self, delta: Delta) -> str:
        """Take a piece of a speaker's reply."""
        speaker = delta.path.rpartition("/")[0]
        if self._speaker not in (None, speaker):
            self._held.setdefault(speaker, []).append(delta)
            return ""
        self._speaker = speaker
        if delta.reset or delta.path != self._path:
            self._begin(delta.path)
        return self._append(delta.text)

    def end_speaker(self, speaker: str, answer: str) -> str:
        """Take a speaker's whole answer, of which a late listener has had no tokens."""
        if self._speaker not in (None, speaker):
            self._held.setdefault(speaker, []).append(answer)
            return ""
        if self._speaker is None:
            self._begin(speaker)
        self._speaker = None
        self._answers.add(answer)
        return self._complete(answer) + self._release()

    def end(self, reply: str) -> str:
        """Take the run's reply, which is not repeated if a speaker has given it."""
        text = ""
        while self._held:
            self._speaker = None
            text += self._release()
        return text if reply in self._answers else text + self._complete(reply)

    def _release(self) -> str:
        held, self._held = self._held, {}
        return "".join(
            self.add(item) if isinstance(item, Delta) else self.end_speaker(speaker, item)
            for speaker, items in held.items()
            for item in items
        )

    def _complete(self, whole: str) -> str:
        if whole and not whole.startswith(self._sent):
            self._begin("")
        return self._append(whole.removeprefix(self._sent))

    def _begin(self, path: str) -> None:
        self._path, self._sent, self._gap = path, "", "\n\n" if self._sent else self._gap

    def _append(self, text: str) -> str:
        if not text:
            return ""
        gap, self._gap = self._gap, ""
        self._sent += text
        return gap + text
