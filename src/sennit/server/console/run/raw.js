// A call's values as the JSON text that is stored. The text is never parsed, so nothing in it can change.

import { get, path, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { button, hint, later, section } from "../lib/ui.js";

const MOST_CHARACTERS = 100_000;
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\[\]|\{\}|[^\s"[\]{},:]+|\S/g;
const INVISIBLE = /(?! )[\p{Z}\p{Cc}\p{Cf}]/gu;

const escaped = (character) =>
  character.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** Put each item on a line of its own, and spell out the characters that cannot be seen. */
function indented(json) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(depth)}`;
  const laidOut = json.match(TOKEN).map((token) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if (["{", "[", ","].includes(token)) return token + line();
    if (["}", "]"].includes(token)) return line() + token;
    return token === ":" ? ": " : token.replace(INVISIBLE, escaped);
  });
  return laidOut.join("");
}

export function rawView(json) {
  const text = indented(json);
  const [block, said] = [h("pre", null, text.slice(0, MOST_CHARACTERS)), h("small", { role: "status" })];
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(json);
      fill(said, t("raw.copied"));
    } catch {
      // A page that is not served over HTTPS has no clipboard.
      getSelection().selectAllChildren(fill(block, text));
      fill(said, t("raw.selected"));
    }
  };
  const rest = text.length - MOST_CHARACTERS;
  return h(
    "div.about.raw",
    null,
    h("div.row", null, said, button(t("raw.copy"), copy, "quiet")),
    block,
    rest > 0 && hint(t("raw.more", { count: count(rest) })),
  );
}

export const rawEvent = (run, seq, signal) => get(path`runs/${run.id}/raw`, { seq }, signal);

function rawInput(run, call, signal) {
  const shown = (title, json, ...more) => section(title, later(json.then(rawView)), more);
  const partOf = (event, name) => rawEvent(run, event.seq, signal).then((raw) => raw[name]);
  const event = call.parent ? (call.find("intent") ?? call.find("asked")) : call.find("started");
  if (event) return shown(t("input"), partOf(event, "value"));
  if (call.kind === "node") {
    const given = get(path`runs/${run.id}/visit/raw`, { path: call.path }, signal);
    const view = ({ item, state }) =>
      section(t(item ? "call.item" : "call.stateRead"), rawView(item ?? state));
    return later(given.then(view));
  }
  const prompted = call.events.findLast((each) => each.details.prompt);
  if (prompted) {
    const request = send("GET", path`runs/${run.id}/prompt`, { query: { seq: prompted.seq }, signal });
    const json = request.then((response) => response.text());
    return shown(t("call.prompt"), json);
  }
  if (!call.input) return null;
  const json = rawEvent(run, call.input.seq, signal).then((raw) => raw.inputs[call.path]);
  return shown(t("input"), json, hint(t("call.shortInput")));
}

export function rawValues(run, call, signal) {
  const ending = call.parent ? call.outcome : !run.successor && call.find(run.status);
  const hasValue = ending && (call.parent || ["done", "failed"].includes(ending.kind));
  const title = t(["error", "failed"].includes(ending?.kind) ? "error" : "output");
  return [
    hasValue && section(title, later(rawEvent(run, ending.seq, signal).then((raw) => rawView(raw.value)))),
    rawInput(run, call, signal),
  ];
}
