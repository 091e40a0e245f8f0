// The editor of what a question is about. It gives only the changes, so a field that is missing must be an
// error: it would otherwise keep its old value, which the person has just taken out.

import { choicesOf, editorFor, schemaForm } from "./form.js";
import { changedFields, isRecord } from "./format.js";
import { t } from "./i18n.js";
import { labelOf } from "./subject.js";

const BOUNDS = {
  minimum: (number, bound) => number >= bound,
  maximum: (number, bound) => number <= bound,
  exclusiveMinimum: (number, bound) => number > bound,
  exclusiveMaximum: (number, bound) => number < bound,
};
const DECIMAL = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i;

/** An object's schema with the question's labels, in which a field that must keep a value is required. */
function labelled(question, schema, value, path) {
  const [properties, required] = [{}, new Set(schema.required)];
  for (const [name, property] of Object.entries(schema.properties)) {
    const choices = choicesOf(property, question.schema);
    const given = choices.filter((choice) => choice.type !== "null");
    const label = labelOf(question, [...path, name], property);
    const part = value?.[name];
    const isObject = given.length === 1 && given[0].properties && isRecord(part);
    const inner = isObject ? [labelled(question, given[0], part, [...path, name])] : given;
    const anyOf = [...inner, ...choices.filter((choice) => choice.type === "null")];
    properties[name] = { anyOf, title: label.title, description: label.description };
    const mayBeEmpty = given.length < choices.length || (isText(given) && !label.required);
    if (part !== undefined && !mayBeEmpty) required.add(name);
  }
  return { ...schema, properties, required: [...required] };
}

const isText = (choices) => choices.length === 1 && choices[0].type === "string" && !choices[0].format;

function checkNumber(choices, value, field) {
  const types = choices.map((choice) => choice.type).filter((type) => type !== "null");
  const isDecimal = types.join() === "number,string";
  if (value === null || !(isDecimal || ["number", "integer"].includes(types.join()))) return;
  const isNumber = ["number", "bigint"].includes(typeof value);
  if (!isNumber && !(isDecimal && DECIMAL.test(value))) throw new Error(t("edit.notNumber", { field }));
  for (const [keyword, holds] of Object.entries(BOUNDS)) {
    const bound = choices[0][keyword];
    if (bound !== undefined && !holds(isNumber ? value : Number(value), bound))
      throw new Error(t(`edit.${keyword}`, { field, bound: String(bound) }));
  }
}

/** Throw the first mistake in an edited object. The server checks again, and knows more rules. */
function check(schema, root, before, after) {
  for (const [name, was] of Object.entries(before)) {
    const property = schema.properties?.[name] ?? {};
    const [field, value, choices] = [property.title ?? name, after?.[name], choicesOf(property, root)];
    const isEmpty = value === "" || (value === null && !choices.some((choice) => choice.type === "null"));
    if (value === undefined || (isEmpty && value !== was && schema.required?.includes(name)))
      throw new Error(t("edit.missing", { field }));
    if (isRecord(was) && isRecord(value) && choices[0].properties) check(choices[0], root, was, value);
    else if (value !== was) checkNumber(choices, value, field);
  }
}

/** An editor of `question.about` by an object's schema, which gives only the fields that were changed. */
export function changesEditor(question, given, draft) {
  const { schema: root, about } = question;
  const schema = given.properties ? labelled(question, given, about, []) : given;
  const before = editorFor(schema, root, about, { required: true }).read() ?? {};
  const editor = schemaForm(schema, { root, value: about, label: t("question.edit"), draft });
  const read = () => {
    // The browser reads text that is no number or date as a blank.
    const unread = [...editor.element.querySelectorAll("input")].find((input) => input.validity.badInput);
    if (unread) throw new Error(t("edit.unreadable", { field: unread.labels[0].firstChild.firstChild.data }));
    const edited = editor.read();
    check(schema, root, before, edited);
    return changedFields(before, edited ?? {});
  };
  return { element: editor.element, read, checksItself: true };
}
