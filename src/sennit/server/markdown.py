"""Parses a model's Markdown into a tree of elements, which a page can draw without ever reading markup."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode
from pydantic import BaseModel, Field

MAX_CHARACTERS = 50_000
"""A longer text stays as it is, since parsing it would hold up the server."""

_PARSER = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
_MAX_DEPTH = 24
_SCHEMES = ("http", "https", "mailto")


class Element(BaseModel):
    """An element has the tag that HTML would give it. Each string among its children is plain text."""

    tag: str
    children: list["Element | str"] = []
    href: str | None = Field(default=None, description="A link's address, which is on the web or for mail.")
    start: int | None = Field(default=None, description="The first number of an ordered list.")
    align: str | None = Field(default=None, description="A cell's alignment: left, center or right.")


@lru_cache(maxsize=512)  # a conversation is read again whenever it changes
def _parsed(text: str) -> tuple[Element | str, ...]:
    tokens = _PARSER.parse(text)
    if any(depth > _MAX_DEPTH for depth in accumulate(token.nesting for token in _in_order(tokens))):
        return (text,)
    return tuple(_children_of(SyntaxTreeNode(tokens)))


def elements_of(text: str) -> list[Element | str]:
    """Return the elements of a text. HTML in it stays text, and an image becomes a link."""
    return list(_parsed(text)) if len(text) <= MAX_CHARACTERS else [text]


def _in_order(tokens: Iterable[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from _in_order(token.children or ())


def _children_of(node: SyntaxTreeNode) -> list[Element | str]:
    return [part for child in node.children for part in _parts_of(child)]


def _parts_of(node: SyntaxTreeNode) -> list[Element | str]:
    match node.type:
        case "text":
            return [node.content] if node.content else []
        case "code_inline":
            return [Element(tag="code", children=[node.content])]
        case "fence" | "code_block":
            return [Element(tag="pre", children=[node.content.removesuffix("\n")])]
        case "link" | "image":
            # An image is never loaded, since its address could carry the conversation to another site.
            address = str(node.attrs.get("href") or node.attrs.get("src") or "")
            label = _children_of(node) or [address]
            return [Element(tag="a", children=label, href=address)] if _is_safe(address) else label
        case "inline":
            return _children_of(node)
    if node.hidden:  # a paragraph of a tight list
        return _children_of(node)
    start = int(node.attrs["start"]) if "start" in node.attrs else None
    align = str(node.attrs["style"]).removeprefix("text-align:") if "style" in node.attrs else None
    return [Element(tag=node.tag, children=_children_of(node), start=start, align=align)]


def _is_safe(address: str) -> bool:
    return address.partition(":")[0].lower() in _SCHEMES and ":" in address
