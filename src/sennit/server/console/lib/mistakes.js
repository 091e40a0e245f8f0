// What is wrong with a value by its schema, in the reader's language. The server's errors are in English.
// A `place` is { label, name }: what a person calls a field, and the `name` of its control in a form.

import { HIDDEN, isRecord, same } from "./format.js";
import { t } from "./i18n.js";
import {
  choicesOf,
  choiceTitle,
  fieldOf,
  fieldTitle,
  isDecimal,
  resolve,
  unlistedKeys,
  valuesOf,
} from "./schemas.js";

const isNumber = (value) => ["number", "bigint"].includes(typeof value);
const TYPES = {
  string: (value) => typeof value === "string",
  number: isNumber,
  integer: (value) => typeof value === "bigint" || Number.isInteger(value),
  boolean: (value) => typeof value === "boolean",
  array: Array.isArray,
  object: isRecord,
  null: (value) => value === null,
};
const NUMBER_BOUNDS = {
  minimum: (number, bound) => number >= bound,
  maximum: (number, bound) => number <= bound,
  exclusiveMinimum: (number, bound) => number > bound,
  exclusiveMaximum: (number, bound) => number < bound,
};
const BOUNDS = {
  number: NUMBER_BOUNDS,
  integer: NUMBER_BOUNDS,
  string: {
    minLength: (text, bound) => [...text].length >= bound,
    maxLength: (text, bound) => [...text].length <= bound,
  },
  array: { minItems: (list, bound) => list.length >= bound, maxItems: (list, bound) => list.length <= bound },
};
const DECIMAL = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i;
const FORMATS = { date: /^\d{4}-\d\d-\d\d/, "date-time": /^\d{4}-\d\d-\d\d/, time: /^\d\d:\d\d/ };

/** An error about a field. Its `at` is the name of the control to correct. */
export const mistake = (kind, { label, name }, values) =>
  Object.assign(new Error(t(`mistake.${kind}`, { field: label, ...values })), { at: name });

export const placeOf = (name, property, root, parent) => ({
  label: fieldTitle(name, property, root),
  name: `${parent.name}/${name}`,
});

/** Throw the first mistake in a value. The server knows more rules, so it may refuse one that passes here. */
export function check(given, root, value, place) {
  if (value === HIDDEN) throw mistake("hidden", place);
  const all = choicesOf(resolve(given, root), root);
  const choices = all.filter((choice) => choice.type !== "null");
  if (isDecimal(choices) && typeof value === "string") {
    if (!DECIMAL.test(value)) throw mistake("number", place);
    return checkChoice(choices[0], root, Number(value), place);
  }
  const fitting = all.filter((choice) => TYPES[choice.type]?.(value) ?? true);
  // With several, there is no telling which of them was meant.
  if (fitting.length === 1) checkChoice(fitting[0], root, value, place);
  if (fitting.length || !choices.length) return;
  if (value === null) throw mistake("missing", place);
  throw mistake(choices.length === 1 || isDecimal(choices) ? choices[0].type : "type", place);
}

function checkChoice(schema, root, value, place) {
  const values = valuesOf(schema);
  if (values && !values.some((each) => same(each, value)))
    throw mistake("choice", place, { choices: values.map((each) => choiceTitle(each, root)).join(" / ") });
  if (FORMATS[schema.format]?.test(value) === false)
    throw mistake("format", place, { example: t(`example.${schema.format}`) });
  for (const [keyword, holds] of Object.entries(BOUNDS[schema.type] ?? {}))
    if (keyword in schema && !holds(value, schema[keyword]))
      throw mistake(keyword, place, { bound: String(schema[keyword]) });
  if (isRecord(value)) checkFields(schema, root, value, place);
  if (Array.isArray(value))
    for (const [index, item] of value.entries())
      check(schema.items, root, item, { ...place, label: `${place.label} #${index + 1}` });
}

function checkFields({ properties = {}, required = [], additionalProperties }, root, value, parent) {
  for (const [name, property] of Object.entries(properties)) {
    const place = placeOf(name, property, root, parent);
    const part = fieldOf(value, name, property);
    if (part !== undefined) check(property, root, part, place);
    else if (required.includes(name)) throw mistake("missing", place);
  }
  const [unknown] = unlistedKeys(value, properties);
  if (unknown && additionalProperties === false) throw mistake("unknown", { ...parent, label: unknown });
}
