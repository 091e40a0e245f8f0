"""`skills=` shows names and descriptions, and reads the rest of a skill's folder only on demand."""

import pytest

from sennit import Agent, effect
from sennit.errors import UsageError
from sennit.models import ToolCall
from sennit.testing import Script
from tests.kit import answer, run

FORMS = "---\nname: forms\ndescription: Fill in forms.\nlicense: MIT\n---\nUse blue ink.\n"


def write_forms(tmp_path):
    (folder := tmp_path / "skills" / "forms" / "references").mkdir(parents=True)
    (folder / "tax.md").write_text("Box 7 is for tips.")
    (folder.parent / "SKILL.md").write_text(FORMS)
    return folder.parent


@pytest.fixture
def forms(tmp_path):
    return write_forms(tmp_path)


async def read(folder, **arguments):
    model = Script([ToolCall.of("read_skill", **{"name": "forms"} | arguments), "Done."])
    await Agent("a", model=model, skills=folder)("Go.")
    return model.requests[1].messages[-1]


async def system_prompt(skills):
    model = Script(["Done."])
    await Agent("a", model=model, skills=skills)("Go.")
    return model.requests[0].messages[0].content


async def test_only_the_name_and_description_are_shown_at_first(forms):
    for skills in (forms, str(forms.parent), [forms, forms.parent]):
        assert (await system_prompt(skills)).endswith(".\n- forms: Fill in forms.")


async def test_reading_a_skill_gives_its_instructions_and_names_its_other_files(forms):
    text = (await read(forms)).content
    assert "Use blue ink." in text
    assert "references/tax.md" in text
    assert "Box 7" not in text


async def test_another_file_is_read_in_parts(forms):
    first = await read(forms, path="references/tax.md", length=5)
    assert first.content == "Box 7\n[13 characters follow. Read on with start=5.]"
    assert (await read(forms, path="references/tax.md", start=5)).content == " is for tips."


async def test_an_image_is_shown_as_one(forms):
    (forms / "stamp.png").write_bytes(b"\x89PNG")
    assert [file.media_type for file in (await read(forms, path="stamp.png")).files] == ["image/png"]


@pytest.mark.parametrize(
    "path", ["../secret", "{outside}/secret", "link", "up/secret", "loop", "references", "\0"]
)
async def test_nothing_outside_the_folder_is_read(forms, path):
    (forms.parent / "secret").write_text("hunter2")
    (forms / "link").symlink_to(forms.parent / "secret")
    (forms / "up").symlink_to(forms.parent)
    (forms / "loop").symlink_to("loop")
    text = (await read(forms, path=path.format(outside=forms.parent))).content
    assert text.endswith("inside its folder. Give one of these: SKILL.md, references/tax.md.")


async def test_an_unknown_skill_is_corrected(forms):
    assert "Did you mean 'forms'?" in (await read(forms, name="form")).content


async def test_a_waiting_run_keeps_the_text_that_it_has_read(forms, db):
    model = Script([ToolCall.of("read_skill", name="forms"), ToolCall("pay"), "Done."])
    agent = Agent("a", model=model, skills=forms, tools=[effect(name="pay", approve=True)(lambda: "paid")])
    waiting = await run(db, agent, "Go.")
    (forms / "SKILL.md").write_text(FORMS.replace("blue", "red"))
    await answer(db, agent, waiting.questions[0], True)
    assert "blue ink" in model.requests[-1].messages[3].content


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FORMS.replace("\n", "\r\n"),
        "\n" + FORMS.replace("---\n", "--- \n"),
        "---\nname: 'forms'\ndescription: >\n  Fill in\n  forms.\nmetadata:\n  version: 1.0\n---",
    ],
)
async def test_other_ways_to_save_the_file_are_read_alike(forms, text):
    (forms / "SKILL.md").write_bytes(text.encode())
    assert (await system_prompt(forms)).endswith("- forms: Fill in forms.")


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"Use blue ink.", "has no front matter"),
        (b"---\nname: forms\n", "has no front matter"),
        (b"---\n---\n", "has no `name`"),
        (b"---\nname: forms\n---\n", "has no `description`"),
        (FORMS.replace("Fill in", "Use when: filling").encode(), "line 3, is not valid YAML"),
        (FORMS.replace("Fill in forms.", "[a, b]").encode(), "is not text"),
        (FORMS.replace("Fill", "x" * 1024).encode(), "Shorten it to 1,024"),
        (FORMS.replace(": forms", ": Forms").encode(), "Use lowercase"),
        (FORMS.replace(": forms", ": my--forms").encode(), "single hyphens"),
        (FORMS.replace(": forms", ": letters").encode(), "its folder is named 'forms'"),
        (FORMS.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_malformed_skill_is_refused_by_its_file(forms, data, problem):
    (forms / "SKILL.md").write_bytes(data)
    with pytest.raises(UsageError, match=problem) as refused:
        Agent("a", model=Script([]), skills=forms.parent)
    assert str(forms / "SKILL.md") in str(refused.value)


@pytest.mark.parametrize(("path", "problem"), [("missing", "not a folder"), ("references", "finds no skill")])
def test_a_path_without_skills_is_refused(forms, path, problem):
    with pytest.raises(UsageError, match=problem):
        Agent("a", model=Script([]), skills=forms / path)


def test_two_skills_cannot_share_a_name(forms, tmp_path):
    (other := tmp_path / "forms").mkdir()
    (other / "SKILL.md").write_text(FORMS)
    with pytest.raises(UsageError, match="two skills named 'forms'"):
        Agent("a", model=Script([]), skills=[forms, other])
