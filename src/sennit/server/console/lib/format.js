import { h } from "./dom.js";
import { language, t } from "./i18n.js";
import { fromJson, toJson } from "./json.js";

const NONE = "–";

export const count = (number) => number.toLocaleString(language);
export const percent = (share) => (share == null ? NONE : `${+(share * 100).toFixed(1)}%`);
export const tokens = (usage) => (usage.input_tokens ?? 0) + (usage.output_tokens ?? 0);
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const pretty = (value) => toJson(value, 2) ?? "";
export const same = (a, b) => toJson(a) === toJson(b);
export const isRecord = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
/** The server shows this in place of a value that the reader may not see. */
export const HIDDEN = "[private]";
export const partsOf = (value) => (isRecord(value) || Array.isArray(value) ? Object.values(value) : []);
export const hasHiddenParts = (value) => value === HIDDEN || partsOf(value).some(hasHiddenParts);

export const changedFields = (before, after) =>
  Object.fromEntries(Object.entries(after).filter(([name, value]) => !same(value, before?.[name])));

export function money(dollars) {
  const digits =
    dollars >= 0.1 ? { minimumFractionDigits: 2, maximumFractionDigits: 2 } : { maximumSignificantDigits: 2 };
  return `$${(dollars ?? 0).toLocaleString("en", digits)}`;
}

/** A cost leaves out calls that have no price, and requests whose bill has not come, as after a cancel. */
export const isLowerBound = (spent) => spent.unpriced_calls > 0 || spent.reserved_tokens > 0;

/** The cost of a usage, or of a row of statistics. What is not known is never shown as free. */
export function costOf(spent) {
  const { cost, unpriced_calls: unpriced, reserved_tokens: reserved } = spent;
  if (!cost && isLowerBound(spent)) return t(unpriced ? "cost.unpriced" : "call.unbilled");
  if (reserved > 0) return t("call.atLeast", { cost: money(cost) });
  return unpriced ? t("cost.partly", { cost: money(cost), count: count(unpriced) }) : money(cost);
}

/** The tokens of a usage, or of a row of statistics. A request whose bill has not come is not in them. */
export function tokensOf(spent) {
  const known = spent.tokens ?? tokens(spent);
  if (!(spent.reserved_tokens > 0)) return count(known);
  return known ? `≥ ${count(known)}` : NONE;
}

export const costOfRun = (run) => costOf(run.usage);

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 0.001) return t("unit.ms", { number: seconds ? "<1" : 0 });
  if (seconds < 1) return t("unit.ms", { number: Math.round(seconds * 1000) });
  if (seconds < 120) return t("unit.s", { number: +seconds.toFixed(1) });
  if (seconds < 7200) return t("unit.min", { number: Math.round(seconds / 60) });
  return t("unit.h", { number: +(seconds / 3600).toFixed(1) });
}

const formats = {};

/** A date and a time, with the year only if it is not this one. */
export function moment(at) {
  const date = new Date(at);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const time = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  const parts = { year, month: "short", day: "numeric", ...time };
  return (formats[`${language} ${year}`] ??= new Intl.DateTimeFormat(language, parts)).format(date);
}

export const time = (at) =>
  h("time", { datetime: at, title: new Date(at).toLocaleString(language) }, moment(at));

export function parseJson(text) {
  try {
    return fromJson(text);
  } catch (error) {
    throw error instanceof SyntaxError ? new Error(t("error.json", { why: error.message })) : error;
  }
}
