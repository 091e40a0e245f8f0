"""The real git applies a workspace's diffs."""

import os
import random
import shutil
import subprocess

from sennit import Runtime
from sennit.journal.tree_changes import with_entry
from sennit.journal.tree_diff import file_changes, patch_of
from sennit.journal.trees import EMPTY, Trees
from sennit.workspace import Workspace
from tests.workspace.plain_shell import PlainShell
from tests.workspace.test_results import commands_on


def git_apply(folder, patch):
    alone = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": str(folder.parent)}
    subprocess.run(
        ["git", "apply", "--whitespace=nowarn"], input=patch.encode(), cwd=folder, env=alone, check=True
    )


def on_disk(folder):
    return {
        path.relative_to(folder): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), os.access(path, os.X_OK))
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


async def test_git_applies_the_diff_of_every_kind_of_change(tmp_path):
    before = r"""seq 40 > long; printf 'a\r\nb\r\n' > crlf; printf 'no end' > open; printf '\0\1' > bin
        echo x | tee gone run to_link to_folder 'with space' > /dev/null; mkdir d; echo y > d/f
        printf '\0' > gone.bin; seq 30000 > huge; touch empty; ln -s long link"""
    after = r"""sed -i.bak -e s/^3$/three/ -e /^30$/d long; printf 'a\r\nc\r\n' > crlf; seq 0 30001 > huge
        printf '\0\2' > bin; printf 'caf\351' > latin; rm -r gone gone.bin empty to_link to_folder d link
        chmod +x run; ln -s run to_link; ln -s crlf link; mkdir to_folder; touch to_folder/new d
        printf 'no end\f\n' > open; echo z | tee 'with space' 'a "q"' "$(printf 'line\nbreak')" 'end ' 退款"""
    (source := tmp_path / "source").mkdir()
    subprocess.run(before, shell=True, cwd=source, check=True)
    expected = shutil.copytree(source, tmp_path / "expected", symlinks=True)
    subprocess.run(after, shell=True, cwd=expected, check=True)
    edit = commands_on(Workspace(source, sandbox=PlainShell()))
    async with Runtime(":memory:", [edit]) as rt:
        git_apply(
            source, await rt.diff_files((await rt.run(edit, [after, "mkdir .git; touch .git/index"])).id)
        )
    assert on_disk(source) == on_disk(expected)


def test_git_applies_the_diffs_of_random_texts(tmp_path):
    chance, trees, versions = random.Random(1), Trees(lambda chunks: [None] * len(chunks)), [EMPTY, EMPTY]
    expected = {}
    for name in map(str, range(200)):
        old = chance.choices(["a\n", "b\n", "\n", "-- c\n"], k=chance.randrange(30))
        new = [chance.choice(["", "d\n", "e", line * 2]) if chance.random() < 0.1 else line for line in old]
        (tmp_path / name).write_text("".join(old))
        expected[name] = "".join(new)
        for side, lines in enumerate((old, new)):
            versions[side] = with_entry(
                trees, versions[side], [name], trees.add_bytes("".join(lines).encode())
            )
    git_apply(tmp_path, patch_of(trees, file_changes(trees, *versions)))
    assert {name: (tmp_path / name).read_text() for name in expected} == expected
