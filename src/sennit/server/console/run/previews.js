// A workspace's file or diff, as text or a raster image. A model may have written it, so none of it is run.

import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { download, imagePreview, isImage, size } from "../lib/files.js";
import { count } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { attempt, button, hint } from "../lib/ui.js";

const MOST_TEXT_BYTES = 500_000;
const MOST_IMAGE_BYTES = 20_000_000;
const MOST_DIFF_BYTES = 2_000_000;
const DIFF_LINES_AT_ONCE = 1000;
const DIFF_LOOKS = { "+": "ins", "-": "del", "@": "span.place" };

/** Control characters, and those that change the direction of text. */
const UNSEEN = /[\p{Cc}\p{Bidi_Control}]/gu;

function symbolFor(character) {
  const code = character.codePointAt(0);
  if (code < 0x20) return String.fromCodePoint(0x2400 + code);
  return `\\u${code.toString(16).padStart(4, "0")}`;
}

/** A name, with a visible symbol for each character that could hide or reorder a part of it. */
export const visibleName = (name) => name.replace(UNSEEN, symbolFor);
const visibleText = (text) =>
  text.replace(UNSEEN, (character) => ("\n\t".includes(character) ? character : symbolFor(character)));
export const textBlock = (text) => h("pre.printed", { tabindex: 0 }, visibleText(text));

/** The views of the first `step` items, and a button for the next ones. */
export function inParts(items, view, step) {
  const rest = items.slice(step);
  const showRest = () => {
    const parent = more.parentElement;
    more.replaceWith(...inParts(rest, view, step));
    parent.querySelector(":scope > button")?.focus({ preventScroll: true });
  };
  const more = rest.length > 0 && button(t("value.more", { count: count(rest.length) }), showRest, "quiet");
  return [...items.slice(0, step).map((item) => view(item)), more].filter(Boolean);
}

export function downloadButton(label, route, query, name) {
  const outlet = h("span");
  const save = attempt(outlet, () => download(route, query, name));
  return h("div.row", null, button(label, save, "quiet.link"), outlet);
}

const bytesOf = async (route, query) => (await send("GET", route, { query })).arrayBuffer();

function asText(bytes) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    return text.includes("\0") ? null : text;
  } catch {
    return null;
  }
}

async function contentOf(route, query, entry) {
  const extension = entry.name.match(/\.(\w+)$/)?.[1].toLowerCase();
  const imageType = `image/${extension === "jpg" ? "jpeg" : extension}`;
  if (!entry.size) return hint(t("file.empty"));
  if (entry.size > (isImage(imageType) ? MOST_IMAGE_BYTES : MOST_TEXT_BYTES))
    return hint(t("file.large", { size: size(entry.size) }));
  if (isImage(imageType)) return imagePreview(route, query, imageType, entry.name);
  const text = asText(await bytesOf(route, query));
  return text === null ? hint(t("file.binary")) : textBlock(text);
}

/** `entry` is the file's, from the list of its folder. */
export async function filePreview(workspace, query, entry) {
  if (entry.kind === "link") return hint(t("file.linkHint"));
  const route = `${workspace}/file`;
  return [await contentOf(route, query, entry), downloadButton(t("file.download"), route, query, entry.name)];
}

/** The lines of a patch, without the headers that only name the file. */
function linesOf(patch) {
  let isInHeader;
  return patch.split("\n").filter((line) => {
    isInHeader = line.startsWith("diff --git ") || (isInHeader && !line.startsWith("@@"));
    return isInHeader ? /^(old|new) mode /.test(line) : line;
  });
}

export async function diffPreview(workspace, query) {
  let patch;
  try {
    patch = asText(await bytesOf(`${workspace}/diff`, { ...query, max_bytes: MOST_DIFF_BYTES }));
  } catch (error) {
    if (error.status === 413) return hint(t("diff.large"));
    throw error;
  }
  if (patch.includes("\nGIT binary patch\n")) return hint(t("diff.binary"));
  const lines = linesOf(patch);
  if (!lines.length) return hint(t("file.empty"));
  const lineView = (line) => h(DIFF_LOOKS[line[0]] ?? "span", null, visibleText(line));
  return h("pre.printed.patch", { tabindex: 0 }, inParts(lines, lineView, DIFF_LINES_AT_ONCE));
}
