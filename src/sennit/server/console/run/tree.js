// The files of a workspace at one event. A folder or a file is read only when it is opened.

import { get } from "../lib/api.js";
import { batched, fill, h } from "../lib/dom.js";
import { size } from "../lib/files.js";
import { t } from "../lib/i18n.js";
import { hint, later, problem } from "../lib/ui.js";
import { filePreview, inParts, visibleName } from "./previews.js";

export const ROWS_AT_ONCE = 200;

/** A row that shows `content()` once it is opened. `opened` remembers that by `key`, for the next drawing. */
export function foldedRow(opened, key, label, content) {
  const element = h("details.entry", { open: opened.has(key) }, h("summary", { "data-key": key }, label));
  const load = () => element.open && element.children.length === 1 && element.append(later(content()));
  element.addEventListener("toggle", () => {
    opened[element.open ? "add" : "delete"](key);
    // What could not be read, as during an outage, is read again when the row is next opened.
    if (!element.open && element.querySelector(".stack > .problem")) element.lastChild.remove();
    load();
  });
  load();
  return element;
}

const nameView = (name) => h("code.path", null, visibleName(name));
const foldersFirst = (a, b) => (b.kind === "folder") - (a.kind === "folder");

/** `workspace` is the route of a run's workspace. What is open stays open from one event to the next. */
export function fileTree(workspace, signal) {
  const opened = new Set();
  const rows = h("div.entries");
  let [at, paths, latest] = [null, null, 0];

  const folderView = async (query) => {
    const entries = (await get(`${workspace}/folder`, query, signal)).sort(foldersFirst);
    const entryView = (entry) => {
      const inner = { ...query, path: query.path ? `${query.path}/${entry.name}` : entry.name };
      const isFolder = entry.kind === "folder";
      const about = entry.kind === "link" ? t("file.link") : size(entry.size);
      const label = [nameView(entry.name + (isFolder ? "/" : "")), h("small", null, about)];
      const content = () => (isFolder ? folderView(inner) : filePreview(workspace, inner, entry));
      return foldedRow(opened, inner.path, label, content);
    };
    if (!entries.length) return hint(t(query.path ? "files.emptyFolder" : "files.none"));
    return h("div.entries", null, inParts(entries, entryView, ROWS_AT_ONCE));
  };

  const foundView = async (query, words) => {
    paths ??= get(workspace, query, signal);
    const found = (await paths).filter((path) => words.every((word) => path.toLowerCase().includes(word)));
    const preview = async (path) => {
      const parts = path.split("/");
      const name = parts.pop();
      const entries = await get(`${workspace}/folder`, { ...query, path: parts.join("/") }, signal);
      const entry = entries.find((each) => each.name === name);
      return filePreview(workspace, { ...query, path }, entry);
    };
    const pathView = (path) => foldedRow(opened, path, nameView(path), () => preview(path));
    return found.length ? inParts(found, pathView, ROWS_AT_ONCE) : hint(t("files.noMatch"));
  };

  const load = async () => {
    const request = ++latest;
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    // Until the new rows have come, the old ones are dimmed and cannot be used.
    rows.ariaBusy = true;
    const content = await (words.length ? foundView({ at }, words) : folderView({ at })).catch((error) => {
      paths = null;
      return [problem(error), h("button.quiet.link", { type: "button", onclick: load }, t("error.retry"))];
    });
    if (request !== latest) return;
    fill(rows, content);
    rows.ariaBusy = false;
  };

  const label = t("files.find");
  const attributes = { type: "search", placeholder: label, "aria-label": label, oninput: batched(load, 120) };
  const search = h("input", attributes);
  const show = (seq) => {
    [at, paths] = [seq, null];
    load();
  };
  return { element: h("div.part.tree", null, search, rows), show };
}
