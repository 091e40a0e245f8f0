"""A model's Markdown becomes elements, and nothing in it can load or run anything."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sennit.server.markdown import MAX_CHARACTERS, Element, elements_of

TAGS = "p|br|hr|a|em|strong|s|code|pre|blockquote|ul|ol|li|table|thead|tbody|tr|th|td|h[1-6]"
PIECES = [*"*_`[]()<>!#|-~:\n 1.", "javascript:", "https://x", "<script>", "&lt;", "    ", "```"]


def flat(parts):
    for part in parts:
        yield part
        yield from flat(part.children) if isinstance(part, Element) else ()


def test_a_list_keeps_its_first_number_and_code_its_text():
    [ordered] = elements_of("3. `<b>`")
    assert (ordered.tag, ordered.start) == ("ol", 3)
    assert ordered.children == [Element(tag="li", children=[Element(tag="code", children=["<b>"])])]


@pytest.mark.parametrize(
    "address", ["#/settings", "//x", "../v1/keys", "data:image/png;base64,AA", "ftp://x"]
)
def test_a_link_that_is_not_to_the_web_or_for_mail_is_its_label(address):
    assert elements_of(f"[here]({address})") == [Element(tag="p", children=["here"])]


@pytest.mark.parametrize(
    "text", [">" * 5000, "[" * 5000, "*a " * 2000 + "b* " * 2000, "**" * 2000 + "a" + "**" * 2000]
)
@pytest.mark.parametrize("around", ["{}", "![{}](https://x)"])
def test_deep_nesting_still_gives_text(text, around):
    assert Element(tag="div", children=elements_of(around.format(text))).model_dump_json()


def test_a_very_long_text_is_not_parsed():
    assert elements_of(text := "*a* " * MAX_CHARACTERS) == [text]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_gives_only_harmless_elements(text):
    for part in flat(elements_of(text)):
        if isinstance(part, Element):
            assert re.fullmatch(TAGS, part.tag)
            assert part.href is None or part.href.startswith(("http:", "https:", "mailto:"))
