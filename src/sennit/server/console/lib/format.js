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
  const known = unpriced ? t("cost.partly", { cost: money(cost), count: count(unpriced) }) : money(cost);
  return reserved > 0 ? t("call.atLeast", { cost: known }) : known;
}

export const costOfRun = (run) => costOf(run.usage);

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 0.001) return seconds ? "<1 ms" : "0 ms";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${+seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${+(seconds / 3600).toFixed(1)} h`;
}

const formats = {};

export function moment(at) {
  const time = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  formats[language] ??= new Intl.DateTimeFormat(language, { month: "short", day: "numeric", ...time });
  return formats[language].format(new Date(at));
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
