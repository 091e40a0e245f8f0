"""Lets one call work on a workspace's files, as far as its clearance goes. Nothing here is recorded."""

import mimetypes
from collections.abc import Collection, Iterator
from itertools import islice

from sennit.errors import WorkspaceError
from sennit.extend.trees import (
    FILE_MODE,
    RESULTS,
    Change,
    Entry,
    FilesAtHand,
    changes,
    entries_along,
    entry_at,
    file_changes,
    parts_of,
    patch_of,
    patched,
    visible_to,
    walk,
    with_entry,
    without_entry,
)
from sennit.models import File
from sennit.workspace.commands import run_command
from sennit.workspace.patterns import Pattern
from sennit.workspace.sandbox import Completed, Sandbox
from sennit.workspace.sizes import MaxSize, check_size

MAX_READ_BYTES = 64_000_000
SMALL_FILE = 64_000
FILES_AT_ONCE = 200


class View:
    """A view begins at one version, and `version` follows its changes. Its methods block.

    Entries with labels that `clearance` lacks are not there for it, and None opens them all. What it writes
    gets `labels`, and `seen` collects the labels of what it has read.
    """

    def __init__(
        self,
        files: FilesAtHand,
        clearance: Collection[str] | None,
        labels: Collection[str],
        max_size: MaxSize,
    ) -> None:
        self.trees, self.version, self.stop, self.store_paths, self._first = files
        self.seen: set[str] = set()
        self._clearance, self._labels, self._max_size = clearance, tuple(sorted(labels)), max_size

    def entry(self, path: str) -> Entry | None:
        """Return what is at a path, or None if the view has nothing there."""
        return entry_at(self.trees, self._visible(), parts_of(path)) and self._existing(path)

    def read(self, path: str) -> bytes:
        entry = self._existing(path)
        if entry.kind == "folder":
            raise WorkspaceError(f"{path!r} is a folder. List it.")
        if entry.kind == "link":
            target = repr(self.trees.read(entry).decode(errors="replace"))
            shown = target if self._errors_may_quote else "a private path"
            raise WorkspaceError(f"{path!r} is a link to {shown}. Give the path that it points to.")
        if entry.size > MAX_READ_BYTES:
            raise WorkspaceError(
                f"{path!r} has {entry.size:,} bytes, and the limit is {MAX_READ_BYTES:,}. Use the shell."
            )
        return self.trees.read(entry)

    def read_text(self, path: str) -> str:
        try:
            return self.read(path).decode()
        except UnicodeDecodeError as error:
            raise WorkspaceError(
                f"{path!r} is not UTF-8 text, at byte {error.start:,}. Read it as a File, or convert it."
            ) from None

    def file(self, path: str) -> File:
        return File(media_type_of(path), self.read(path), name=printable(parts_of(path)[-1]))

    def write(self, path: str, data: bytes, *, keeps_labels: bool = False) -> None:
        """Make or replace a file, with any folders above it. One that exists keeps its mode."""
        self._refuse_if_taken(path)
        old = entry_at(self.trees, self.version, parts := parts_of(path))
        if old and old.kind != "file":
            raise WorkspaceError(f"{path!r} is a {old.kind}, so it was not written. Give the path of a file.")
        labels = tuple(sorted({*self._labels, *(old.labels if old and keeps_labels else ())}))
        entry = self.trees.add_bytes(data, old.mode if old else FILE_MODE)._replace(labels=labels)
        self._move_to(with_entry(self.trees, self.version, parts, entry))

    def edit(self, path: str, old: str, new: str, *, replace_all: bool) -> int:
        """Replace text in a file, and return how often it was there."""
        text = self.read_text(path)
        if old not in text and "\r\n" in text:  # a model writes plain newlines
            old, new = (part.replace("\r\n", "\n").replace("\n", "\r\n") for part in (old, new))
        count = text.count(old) if old else 0
        if count == 0:
            raise WorkspaceError(
                f"The text to replace is not in {path!r}. Read the file, and copy it exactly."
            )
        if count > 1 and not replace_all:
            raise WorkspaceError(
                f"The text to replace is in {path!r} {count} times. Give more of the text around it, or set "
                "`replace_all`."
            )
        self.write(path, as_bytes(text.replace(old, new)), keeps_labels=True)
        return count

    def delete(self, path: str) -> None:
        """Remove a file, a link, or a folder with all that the view has in it."""
        self._existing(path)
        if not (parts := parts_of(path)):
            raise WorkspaceError("The workspace's top folder cannot be deleted. Give a path inside it.")
        visible = self._visible()
        self._move_to(patched(self.trees, self.version, visible, without_entry(self.trees, visible, parts)))

    def make_folder(self, path: str) -> None:
        """Make a folder, with any above it, where the view has nothing."""
        self._refuse_if_taken(path)
        folder = self.trees.add_folder({}, labels=self._labels)
        self._move_to(with_entry(self.trees, self.version, parts_of(path), folder))

    def move(self, path: str, target: str) -> None:
        """Rename a file, a link, or all that the view has of a folder. Only a file can be replaced."""
        entry, old, parts, to = self._existing(path), self.entry(target), parts_of(path), parts_of(target)
        if parts == to:
            return
        if to[: len(parts)] == parts or (old and "folder" in (old.kind, entry.kind)):
            raise WorkspaceError(f"{path!r} cannot be moved to {target!r}. Give a new path outside it.")
        self._refuse_if_taken(target)
        trees, visible = self.trees, self._visible()
        moved = with_entry(trees, without_entry(trees, visible, parts), to, entry)
        self._move_to(patched(trees, self.version, visible, moved, self._labels))

    def save_result(self, name: str, data: bytes) -> str:
        """Keep a tool's result where git does not see it, and return its path."""
        # The folder gets no labels, since agents of every clearance save their results in it.
        ignore_all = self.trees.add_bytes(b"*\n")
        self.version = with_entry(self.trees, self.version, [RESULTS, ".gitignore"], ignore_all)
        self.write(path := f"{RESULTS}/{name}", data)
        return path

    def list(self, path: str) -> dict[str, Entry]:
        """Return the entries of a folder by their names, or of the file itself."""
        entry = self._existing(path)
        entries = (
            dict(self.trees.folder(entry.sha256)) if entry.kind == "folder" else {parts_of(path)[-1]: entry}
        )
        self.seen.update(label for inner in entries.values() for label in inner.labels)
        return entries

    def glob(self, pattern: str, path: str = ".") -> Iterator[tuple[str, Entry]]:
        """Yield the files and links under `path` whose paths from the top match.

        `.git` and the folder of long tool results are searched only if they are named.
        """
        matcher, top, parts = Pattern.of_glob(pattern), self._existing(path), parts_of(path)
        prefix = "".join(f"{name}/" for name in parts)
        self.seen.update(top.labels_inside)  # even that nothing matches tells something about them
        found = walk(self.trees, top.sha256, prefix) if top.kind == "folder" else [("/".join(parts), top)]
        skipped = {".git", RESULTS}.difference(parts, pattern.split("/"))
        for name, entry in found:
            if entry.kind != "folder" and skipped.isdisjoint(name.split("/")) and matcher.is_in(name):
                yield name, entry

    def grep(self, pattern: str, path: str, glob: str) -> Iterator[tuple[str, int, str]]:
        """Yield the path, number and text of each line that matches, in the files that are text."""
        matcher = Pattern(pattern)
        files = (
            (name, entry)
            for name, entry in self.glob(glob if "/" in glob else f"**/{glob}", path)
            if entry.kind == "file" and entry.size <= MAX_READ_BYTES
        )
        while (group := [*islice(files, FILES_AT_ONCE)]) and not self.stop.is_set():
            small = iter(self.trees.read_small([entry for _, entry in group if entry.size <= SMALL_FILE]))
            for name, entry in group:
                data = next(small) if entry.size <= SMALL_FILE else self.trees.read(entry)
                if b"\0" not in data and matcher.is_in(
                    text := data.decode(errors="replace").replace("\r\n", "\n")
                ):
                    lines = enumerate(text.removesuffix("\n").split("\n"), 1)
                    yield from ((name, number, line) for number, line in lines if matcher.is_in(line))

    def diff(self) -> str:
        """Return a patch from the version at which the run began to this one."""
        versions = (visible_to(self.trees, self._first, self._clearance), self._visible())
        changed = file_changes(self.trees, *versions)
        for path, *entries in changed:
            for version, entry in zip(versions, entries, strict=True):
                along = entries_along(self.trees, version, parts_of(path)) if entry else ()
                self.seen.update(label for each in along for label in each.labels)
        return patch_of(self.trees, changed)

    def shell(self, command: str, sandbox: Sandbox, tenant: str, timeout: float) -> Completed:
        """Run a command on the view's files. It may read any of them, and copy it into any other."""
        trees, visible = self.trees, self._visible()
        self.seen.update(trees.top(visible).labels_inside)
        before = visible_to(trees, visible, None, plain=True)
        try:
            completed, after = run_command(
                trees,
                before,
                command,
                sandbox,
                tenant=tenant,
                max_size=self._max_size,
                timeout=timeout,
                stop=self.stop,
            )
        except WorkspaceError as error:
            if self._errors_may_quote:
                raise
            raise WorkspaceError(f"{str(error).splitlines()[0]} Its output may be private.") from None
        for change in changes(trees, before, after) if visible != self.version else ():
            self._refuse_if_taken(change.path)
            if change.after and change.after.kind != "folder" and self._hides_some_of(change):
                raise _taken(change.path)
        self._move_to(patched(trees, self.version, before, after, {*self._labels, *self.seen}))
        return completed

    @property
    def _errors_may_quote(self) -> bool:
        """Tell whether an error may quote what was read. No label hides it from the callers that it fails."""
        return self.seen <= set(self._labels)

    def _visible(self) -> str:
        return visible_to(self.trees, self.version, self._clearance)

    def _existing(self, path: str) -> Entry:
        parts = parts_of(path)
        along = entries_along(self.trees, self._visible(), parts)
        self.seen.update(label for entry in along for label in entry.labels)
        if len(along) <= len(parts):
            raise WorkspaceError(
                f"There is no {path!r:.200} in the workspace. List a folder to see what is in it."
            )
        return along[-1]

    def _refuse_if_taken(self, path: str) -> None:
        """Refuse to change a path that an entry outside the view has."""
        entries = self.trees.folder(self.version)
        for name in parts_of(path) if self._clearance is not None else ():
            if (entry := entries.get(name)) and not set(entry.labels) <= set(self._clearance or ()):
                raise _taken(path)
            entries = self.trees.folder(entry.sha256) if entry and entry.kind == "folder" else {}

    def _hides_some_of(self, change: Change) -> bool:
        """Tell whether a folder that a command has replaced holds entries that are outside the view."""
        if change.before is None or change.before.kind != "folder":
            return False
        whole = entry_at(self.trees, self.version, parts_of(change.path))
        return whole is not None and whole.total != change.before.total

    def _move_to(self, version: str) -> None:
        if version != self.version:
            check_size(self.trees, version, self._max_size)
        self.version = version


def _taken(path: str) -> WorkspaceError:
    return WorkspaceError(
        f"The path {path!r} is taken by something private, so nothing was changed. Give another name."
    )


def media_type_of(path: str) -> str:
    return mimetypes.guess_type(path)[0] or "application/octet-stream"


def printable(name: str) -> str:
    """Return a path as text that can be stored. A byte that is no character becomes a question mark."""
    return as_bytes(name).decode()


def as_bytes(text: str) -> bytes:
    """Encode text as UTF-8. Half an emoji, as a model may write, becomes a question mark."""
    return text.encode(errors="replace")
