// Any JSON value, laid out to be read. What is long or deep is drawn only when it is opened.

import { fill, h } from "./dom.js";
import { count, isRecord } from "./format.js";
import { t } from "./i18n.js";
import { toJson } from "./json.js";

const MOST_ITEMS = 40;
const MOST_IN_LINE = 10;
const MOST_CHARACTERS = 3000;
const MOST_IN_GLIMPSE = 3;
/** This is more than fits on a line, so a text that is cut always ends in the style's ellipsis. */
const GLIMPSE_CHARACTERS = 300;

function folded(label, content) {
  const summary = h("summary", null, label);
  const element = h("details", null, summary);
  element.addEventListener("toggle", () => element.append(content()), { once: true });
  return element;
}

function text(value) {
  const element = h("span.text", null, value.slice(0, MOST_CHARACTERS));
  if (value.length > MOST_CHARACTERS) {
    const label = t("value.more", { count: count(value.length - MOST_CHARACTERS) });
    element.append(h("button.quiet", { type: "button", onclick: () => fill(element, value) }, label));
  }
  return element;
}

function entries(pairs, depth) {
  const shown = pairs
    .slice(0, MOST_ITEMS)
    .map(([name, item]) => h("div", null, h("dt", null, name), h("dd", null, valueView(item, depth + 1))));
  const rest = pairs.slice(MOST_ITEMS);
  const more =
    rest.length > 0 && folded(t("value.more", { count: count(rest.length) }), () => entries(rest, depth));
  return h("div", null, h("dl.value", null, shown), more);
}

/** An index is in brackets, so that it is not taken for an item or a key. A few numbers fit on one line. */
function pairsOf(value) {
  if (!Array.isArray(value)) return isRecord(value) ? Object.entries(value) : [];
  const isLine = value.length <= MOST_IN_LINE && value.every((item) => typeof item === "number");
  return isLine ? [] : value.map((item, index) => [`[${index}]`, item]);
}

/** The first texts of a folded value tell it from its neighbours. */
function glimpseOf(pairs) {
  const texts = pairs.map(([, item]) => item).filter((item) => typeof item === "string" && item.trim());
  const glimpse = texts.slice(0, MOST_IN_GLIMPSE).map((each) => each.slice(0, GLIMPSE_CHARACTERS));
  return glimpse.length > 0 && ` · ${glimpse.join(" · ")}`;
}

export function valueView(value, depth = 0) {
  if (typeof value === "string" && value.trim()) return text(value);
  const pairs = pairsOf(value);
  if (!pairs.length) return h("code.literal", null, toJson(value ?? null));
  if (depth < 2) return entries(pairs, depth);
  const label = [t("value.items", { count: count(pairs.length) }), h("span.glimpse", null, glimpseOf(pairs))];
  return folded(label, () => entries(pairs, 1));
}

/** Rows of [name, before, after]. */
export const changesView = (rows) =>
  h(
    "div.stack",
    null,
    rows.map(([name, before, after]) =>
      h(
        "div.change",
        null,
        name && h("code", null, name),
        before !== undefined && h("del", null, valueView(before, 1)),
        h("ins", null, valueView(after, 1)),
      ),
    ),
  );
