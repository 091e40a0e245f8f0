"""Finds, walks, compares and changes the entries of a workspace's versions. No version is ever altered."""

import os
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sennit.errors import WorkspaceError
from sennit.journal.trees import EMPTY, FOLDER_MODE, Entry, Trees

MAX_DEPTH = 64
MAX_NAME_BYTES = 255
MOUNT = "/work"
"""A command sees the workspace here, so a model may well give paths that begin with it."""
RESULTS = ".tool-results"
"""This top folder holds the tool results that were too long for a prompt. They are not the user's files."""
CACHES = frozenset({"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".nox"})
"""Tools make these folders for themselves. They are neither copied into a workspace nor out of it."""


class Change(NamedTuple):
    """A change is one path whose entry differs between two versions. None stands for no entry."""

    path: str
    before: Entry | None
    after: Entry | None


def parts_of(path: str) -> list[str]:
    """Split a path in the workspace into names. The top folder has none."""
    if not isinstance(path, str) or "\0" in path:
        raise WorkspaceError(f"The path {path!r:.200} is not valid. Give text such as 'src/main.py'.")
    inside = path.removeprefix(MOUNT) if f"{path}/".startswith(f"{MOUNT}/") else None
    parts = [name for name in (path if inside is None else inside).split("/") if name not in ("", ".")]
    if ".." in parts or (inside is None and path.startswith("/")):
        raise WorkspaceError(
            f"The path {path!r:.200} may lead outside the workspace. Give it from the workspace's top, "
            "with no '..', as in 'src/main.py'."
        )
    try:
        is_too_long = len(parts) > MAX_DEPTH or any(len(os.fsencode(name)) > MAX_NAME_BYTES for name in parts)
    except UnicodeError:
        raise WorkspaceError(f"The path {path!a:.200} holds half a character. Give another name.") from None
    if is_too_long:
        raise WorkspaceError(
            f"The path {path!r:.200} is too long. It may have {MAX_DEPTH} names of {MAX_NAME_BYTES} bytes."
        )
    return parts


def path_as_text(path: str) -> str:
    """Return a path that JSON can hold. A command can put bytes that are no character in a name."""
    return path.encode(errors="replace").decode()


def entries_along(trees: Trees, version: str, parts: Sequence[str]) -> list[Entry]:
    """Return the entries of the top folder and of each name in a path, as far as they exist."""
    found = [trees.top(version)]
    for depth, name in enumerate(parts):
        if (outer := found[-1]).kind != "folder":
            fix = "Give the path that it points to." if outer.kind == "link" else "Give another path."
            raise WorkspaceError(f"{'/'.join(parts[:depth])!r} is a {outer.kind}, and not a folder. {fix}")
        if (entry := trees.folder(outer.sha256).get(name)) is None:
            break
        found.append(entry)
    return found


def entry_at(trees: Trees, version: str, parts: Sequence[str]) -> Entry | None:
    """Return the entry at a path, or None if there is none. A path through a link or a file is refused."""
    found = entries_along(trees, version, parts)
    return found[-1] if len(found) > len(parts) else None


def walk(trees: Trees, version: str, prefix: str = "") -> Iterator[tuple[str, Entry]]:
    """Yield the path of each entry under a folder, a folder before what is in it."""
    for name, entry in trees.folder(version).items():
        yield prefix + name, entry
        if entry.kind == "folder":
            yield from walk(trees, entry.sha256, f"{prefix}{name}/")


def changes(trees: Trees, before: str, after: str, prefix: str = "") -> Iterator[Change]:
    """Yield what differs between two versions. A folder that both have counts only if its mode differs."""
    old, new = ({}, {}) if before == after else (trees.folder(before), trees.folder(after))
    for name in sorted(old.keys() | new.keys()):
        was, now = old.get(name), new.get(name)
        if was != now:
            if not (was and now and was.kind == now.kind == "folder" and was.mode == now.mode):
                yield Change(prefix + name, was, now)
            yield from changes(trees, _inside(was), _inside(now), f"{prefix}{name}/")


def with_entry(trees: Trees, version: str, parts: Sequence[str], entry: Entry) -> str:
    """Return the version that has this entry at this path. Folders that it makes get the entry's labels."""
    outer = entries_along(trees, version, parts[:-1])
    for depth in reversed(range(len(parts))):
        folder = (
            outer[depth] if depth < len(outer) else Entry("folder", FOLDER_MODE, EMPTY, 0, 1, entry.labels)
        )
        if folder.kind != "folder":
            entries_along(trees, version, parts)  # which says why
        entry = trees.add_folder(
            {**trees.folder(folder.sha256), parts[depth]: entry}, folder.mode, folder.labels
        )
    return entry.sha256


def without_entry(trees: Trees, version: str, parts: Sequence[str]) -> str:
    """Return the version that lacks the entry at this path, which must exist."""
    folder = entries_along(trees, version, parts)[-2]
    entries = {name: entry for name, entry in trees.folder(folder.sha256).items() if name != parts[-1]}
    smaller = trees.add_folder(entries, folder.mode, folder.labels)
    return with_entry(trees, version, parts[:-1], smaller)


def visible_to(trees: Trees, version: str, clearance: Collection[str] | None, *, plain: bool = False) -> str:
    """Return a version without the entries that a reader may not see. If `plain`, the rest lose their labels.

    A clearance of None opens everything.
    """
    if not trees.top(version).labels_inside or (clearance is None and not plain):
        return version
    entries = {}
    for name, entry in trees.folder(version).items():
        if clearance is None or set(entry.labels) <= set(clearance):
            labels = () if plain else entry.labels
            if entry.labels_inside:
                inside = trees.folder(visible_to(trees, entry.sha256, clearance, plain=plain))
                entry = trees.add_folder(inside, entry.mode)
            entries[name] = entry._replace(labels=labels)
    return trees.add_folder(entries).sha256


def patched(trees: Trees, version: str, before: str, after: str, labels: Collection[str] = ()) -> str:
    """Lay the change from `before` to `after` on a version. Where both have changed a path, `after` wins.

    What changes gets `labels` on top of those that it had. An entry that `before` lacks is never removed.
    """
    if before == after or (version == before and not labels):
        return version if before == after else after
    entries, old, new = dict(trees.folder(version)), trees.folder(before), trees.folder(after)
    for name in old.keys() | new.keys():
        mine, was, now = entries.get(name), old.get(name), new.get(name)
        if was == now:
            continue
        if now is None or now.kind == "folder":
            inside = trees.folder(patched(trees, _inside(mine), _inside(was), _inside(now), labels))
            is_kept = mine is not None and mine.kind == "folder"
            if now is None and not inside:
                entries.pop(name, None)
            elif mine and is_kept:
                entries[name] = trees.add_folder(inside, (now or mine).mode, mine.labels)
            elif now:
                entries[name] = trees.add_folder(inside, now.mode, _union(now.labels, labels))
        else:
            entries[name] = now._replace(labels=_union(now.labels, labels, mine.labels if mine else ()))
    return trees.add_folder(entries).sha256


def _inside(entry: Entry | None) -> str:
    return entry.sha256 if entry and entry.kind == "folder" else EMPTY


def _union(*labels: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(set[str]().union(*labels)))
