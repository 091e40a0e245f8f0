// Draws the server's diff of two runs. What has changed comes first, and what is the same is folded.

import { hasEnded } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { costOf, count, hasHiddenParts } from "../lib/format.js";
import { language, t, term } from "../lib/i18n.js";
import { badge, button, facts, hint, runLink, section } from "../lib/ui.js";
import { valueView } from "../lib/value.js";
import { numbered } from "./numbering.js";

const MOST_ROWS = 30;
/** So many characters of unchanged text stay in view on each side of a change. */
const CONTEXT = 60;

/** Keys and indexes as they are written in code: order.items[2].price. */
export const placeOf = (keys) =>
  keys.map((key, index) => (typeof key === "number" ? `[${key}]` : index ? `.${key}` : key)).join("");

/** An element that shows `label` until it is pressed, and then `content()`. */
function onDemand(tag, label, content) {
  const reveal = () => fill(element, content()).focus();
  const element = h(tag, { tabindex: -1 }, button(label, reveal, "quiet"));
  return element;
}

function firstRows(items, view) {
  const rest = items.slice(MOST_ROWS);
  const more = t("value.more", { count: count(rest.length) });
  return [
    items.slice(0, MOST_ROWS).map(view),
    rest.length > 0 && onDemand("div.part.more", more, () => firstRows(rest, view)),
  ];
}

/** Unchanged text, folded but for some words next to the changes that come before and after it. */
function sameText(text, isFirst, isLast) {
  if (text.length < 3 * CONTEXT) return text;
  const wordAt = (index) =>
    new Intl.Segmenter(language, { granularity: "word" }).segment(text).containing(index);
  const start = isFirst ? 0 : wordAt(CONTEXT).index;
  const end = isLast ? text.length : wordAt(text.length - CONTEXT).index;
  if (end <= start) return text;
  const label = t("compare.sameText", { count: count(end - start) });
  return [text.slice(0, start), onDemand("span", label, () => text.slice(start, end)), text.slice(end)];
}

function wordsView(words) {
  const piece = ([kind, text], index) =>
    kind === "same"
      ? sameText(text, index === 0, index === words.length - 1)
      : h(kind === "added" ? "ins" : "del", null, text);
  return h("p.words.text", null, words.map(piece));
}

function fieldView({ path, a, b, only_in: onlyIn, words }) {
  const name = path.length > 0 && h("code", null, placeOf(path));
  if (words) return h("div.reworded", null, name, wordsView(words));
  // Text is drawn without quotes, so "5" beside 5 would look like no change.
  const looksSame =
    typeof a !== typeof b && [a, b].every((value) => typeof value !== "object") && `${a}` === `${b}`;
  const view = (value) => valueView(looksSame && typeof value === "string" ? `"${value}"` : value, 1);
  return h(
    "div.change",
    null,
    name,
    onlyIn !== "b" && h("del", null, view(a)),
    onlyIn !== "a" && h("ins", null, view(b)),
  );
}

/** The server compares only what the reader may see, so it can never call a hidden part the same. */
const fieldsView = (fields, isPartlyHidden, sameText) => [
  firstRows(fields, fieldView),
  isPartlyHidden ? hint(t("compare.hidden")) : fields.length === 0 && hint(sameText),
];

/** Add to each change what the copy's own calls tell of it. */
function described(changes, calls) {
  const places = changes.length ? numbered(calls) : new Map();
  return changes.map((change) => {
    const { call, number, total } = places.get(change.path) ?? {};
    return { ...change, number: total > 1 && number, isPartlyHidden: hasHiddenParts(call?.outcome?.value) };
  });
}

function changesView({ id, changes, isOver }) {
  const view = ({ action, name, path, fields, number, isPartlyHidden }) =>
    h(
      "div.part",
      null,
      h(
        "div.row",
        null,
        h(`span.mark.${action}`, null, t(`mark.${action}`)),
        path ? h("a", { href: runLink(id, { at: path }) }, name) : h("span", null, name),
        number && h("small", null, t("compare.number", { number })),
        !path && h(isOver ? "small.danger" : "small", null, t(isOver ? "compare.missed" : "compare.notYet")),
      ),
      (path || fields.length > 0) && fieldsView(fields, isPartlyHidden, t("compare.sameResult")),
    );
  return changes.length > 0 && section(t("compare.changes"), h("div.stack", null, firstRows(changes, view)));
}

function endingView(title, { status, output, error }) {
  const ending =
    status === "done"
      ? valueView(output)
      : error
        ? h("p.why.failed.text", null, error)
        : hint(t(status === "cancelled" ? "compare.noOutput" : "compare.noOutputYet"));
  return h("div.part.ending", null, h("div.row", null, h("strong", null, title), badge(status)), ending);
}

function outputView({ fields, sides: [a, b] }) {
  const both = () =>
    h("div.pair", null, endingView(t("compare.original"), a), endingView(t("compare.copy"), b));
  if (a.status !== "done" || b.status !== "done") return section(t("output"), both());
  const whole = h("details", null, h("summary", null, t("compare.whole")));
  whole.addEventListener("toggle", () => whole.append(both()), { once: true });
  const changed = fieldsView(fields, hasHiddenParts([a.output, b.output]), t("compare.same"));
  return section(t("output"), h("div.stack", null, changed), whole);
}

/** The server words a call in English, as in "node write > step fetch (failed)". */
const routeText = (call) =>
  call
    .replace(/(?<=^| > )[\w-]+(?= [^>(])/g, (kind) => term(`kind.${kind}`))
    .replace(/ \((failed|not finished)\)$/, (_, ending) => t(`route.${ending}`));

function routeView({ route, isUnderWay }) {
  const line = (text) => h(text.startsWith("+") ? "ins" : "del", null, routeText(text.slice(2)));
  return section(
    t("compare.route"),
    isUnderWay && hint(t("compare.running")),
    route.length ? h("div.change.code", null, firstRows(route, line)) : hint(t("compare.same")),
  );
}

const costView = ([a, b]) =>
  section(
    t("compare.cost"),
    facts([
      [t("compare.original"), costOf(a)],
      [t("compare.copy"), costOf(b)],
    ]),
  );

/** A part is drawn again only when its own data changes, so what a reader has unfolded elsewhere stays. */
function part(view) {
  const element = h("div");
  return { element, draw: onChange((data) => fill(element, view(data))) };
}

/** `calls` are those of the copy. */
export function differencesCard(calls) {
  const parts = [outputView, changesView, routeView, costView].map(part);
  const [output, changes, route, cost] = parts;
  const draw = ({ a, b, fields, route: lines }) => {
    output.draw({ fields, sides: [a, b].map(({ status, output, error }) => ({ status, output, error })) });
    changes.draw({ id: b.run_id, changes: described(b.changes, calls), isOver: hasEnded(b) });
    route.draw({ route: lines, isUnderWay: ![a, b].every(hasEnded) });
    cost.draw([a.cost, b.cost]);
  };
  const attributes = { "aria-label": t("compare.differences") };
  return {
    element: h(
      "section.card.comparison",
      attributes,
      parts.map(({ element }) => element),
    ),
    draw,
  };
}
