// All JSON is read and written here. A whole number above 2^53 is a BigInt, so that it keeps its digits.

import { t } from "./i18n.js";

const WHOLE = /^-?\d+$/;

/** The number that `text` spells, exactly if it is a whole one. */
export function numberFrom(text) {
  const number = Number(text);
  return WHOLE.test(text) && !Number.isSafeInteger(number) ? BigInt(text) : number;
}

/** An older browser gives a reviver no source text, and has no JSON.rawJSON. It must not round instead. */
function requireExactNumbers() {
  if (!JSON.rawJSON) throw new Error(t("error.largeNumber"));
}

function exactly(_, value, context) {
  if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
  requireExactNumbers();
  return numberFrom(context.source);
}

/** A reviver is slow, so it is used only if a number may end with 16 digits. Those inside an id do not. */
const LONG_NUMBER = /\d{16}\s*([,\]}]|$)/;
export const fromJson = (text) => (LONG_NUMBER.test(text) ? JSON.parse(text, exactly) : JSON.parse(text));

function withDigits(_, value) {
  if (typeof value !== "bigint") return value;
  requireExactNumbers();
  return JSON.rawJSON(String(value));
}

export const toJson = (value, indent) => JSON.stringify(value, withDigits, indent);
