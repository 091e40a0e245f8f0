"""Cuts a document's text into passages, each with its file, line and headings."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

MAX_PASSAGE_CHARS = 800

_MAX_HEADING_CHARS = 200
# Not splitlines(), which also breaks at characters where an editor does not.
NEWLINE = re.compile(r"\r\n|\r|\n")
_RULE = re.compile(r"""([-=~^*+#"'`_])\1{2,}""")
_PIECE = re.compile(
    rf".{{1,{MAX_PASSAGE_CHARS}}}$|.{{{MAX_PASSAGE_CHARS // 2},{MAX_PASSAGE_CHARS - 1}}}[\s。！？；]"
    rf"|.{{{MAX_PASSAGE_CHARS}}}"
)


@dataclass(frozen=True, slots=True)
class Passage:
    """A passage is a piece of a document that is small enough to be found and cited by itself."""

    file: str
    """This is its path inside the folder, with forward slashes."""
    line: int
    """In a PDF this counts within the page, and in Word, HTML and JSON within the text that was extracted."""
    heading: str
    """These are the headings above it, as in "Returns > Damaged goods"."""
    text: str
    page: int | None = None
    """This is the page of a PDF, counted from 1."""

    @property
    def citation(self) -> str:
        """Return the mark by which a reply cites this passage: [returns.md:3], or [manual.pdf:p.12]."""
        return f"[{self.file}:{self.line}]" if self.page is None else f"[{self.file}:p.{self.page}]"


def cut(file: str, text: str) -> list[Passage]:
    """Split Markdown, plain text or reStructuredText into passages, none of which crosses a heading."""
    sections = _sections(text, file.lower().endswith(".rst"))
    return [passage for heading, lines in sections for passage in cut_lines(file, heading, lines)]


def cut_lines(
    file: str, heading: str, lines: Iterable[tuple[int, str]], page: int | None = None
) -> Iterator[Passage]:
    """Split numbered lines into passages. Paragraphs are joined while they fit in one."""
    first, last, held = 0, 0, ""
    for start, end, part in _parts(lines):
        gap = "\n" * min(start - last, 2)
        if held and len(held) + len(gap) + len(part) > MAX_PASSAGE_CHARS:
            yield Passage(file, first, heading, held.strip(), page)
            held = ""
        first, last, held = (first, end, held + gap + part) if held else (start, end, part)
    if held:
        yield Passage(file, first, heading, held.strip(), page)


def _parts(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, int, str]]:
    """Yield paragraphs with their first and last line. A long one is split at lines, or else within them."""
    for filled, group in groupby(lines, key=lambda line: bool(line[1])):
        paragraph = list(group)
        if filled and len(text := "\n".join(line for _, line in paragraph)) <= MAX_PASSAGE_CHARS:
            yield paragraph[0][0], paragraph[-1][0], text
        elif filled:
            yield from (
                (n, n, piece) for n, line in paragraph for piece in _PIECE.findall(line) if piece.strip()
            )


def _sections(text: str, is_rst: bool) -> Iterator[tuple[str, list[tuple[int, str]]]]:
    """Yield the numbered lines under each heading. A heading with nothing beneath it is its own text."""
    above: dict[int, str] = {}
    lines: list[tuple[int, str]] = []
    bare: list[tuple[int, str]] = []
    for number, line, level in _marked_lines(text, is_rst):
        if not level:
            lines.append((number, line))
            continue
        has_text = any(line for _, line in lines)
        if has_text or level <= max(above, default=0):
            yield " > ".join(above.values()), lines if has_text else bare
        above = {depth: title for depth, title in above.items() if depth < level} | {level: line}
        lines, bare = [], [(number, line)]
    yield " > ".join(above.values()), lines if any(line for _, line in lines) else bare


def _marked_lines(text: str, is_rst: bool) -> Iterator[tuple[int, str, int]]:
    """Yield each line's number and text, and its level if it is a heading. Rules and underlines are blank."""
    lines = [line.rstrip() for line in NEWLINE.split(text)]
    marked = _rst_markup(lines) if is_rst else _markdown_markup(lines)
    for index, line in enumerate(lines):
        yield index + 1, *marked.get(index, ("" if _RULE.fullmatch(line) else line, 0))


def _markdown_markup(lines: list[str]) -> dict[int, tuple[str, int]]:
    """Return the text and heading level of each line that is a heading, an underline or fenced code."""
    from markdown_it import MarkdownIt

    # A heading may stand right under a tag, as in MDX, and may be typed with a full-width space.
    parser = MarkdownIt("commonmark", {"html": False}).disable("inline")
    tokens = parser.parse("\n".join(re.sub(r"^(#+)\s", r"\1 ", line) for line in lines))
    marked: dict[int, tuple[str, int]] = {}
    for at, token in enumerate(tokens):
        start, end = token.map or (0, 0)
        if token.type == "fence":
            marked |= {index: (lines[index], 0) for index in range(start, end)}
        elif token.type == "heading_open" and token.level == 0 and _is_title(title := tokens[at + 1].content):
            marked |= {end - 1: ("", 0), start: (title, int(token.tag[1]))}
    return marked


def _rst_markup(lines: list[str]) -> dict[int, tuple[str, int]]:
    """Return the text and level of each heading. An underline's first use decides the level that it means."""
    marked: dict[int, tuple[str, int]] = {}
    levels: dict[str, int] = {}
    for index, (before, line, after) in enumerate(zip(["", *lines], lines, lines[1:], strict=False)):
        starts_block = not before or _RULE.fullmatch(before)
        if starts_block and _is_title(line) and _RULE.fullmatch(after) and not _RULE.fullmatch(line):
            marked[index] = line.strip(), levels.setdefault(after[0], len(levels) + 1)
    return marked


def _is_title(text: str) -> bool:
    """Tell a heading from a paragraph that only happens to have a rule beneath it."""
    return 0 < len(text) <= _MAX_HEADING_CHARS and "\n" not in text
