// The editor of what a question is about. It gives only the changes, so a field that is missing must be an
// error: it would otherwise keep its old value, which the person has just taken out.

import { editorFor, schemaForm } from "./form.js";
import { changedFields, isRecord, same } from "./format.js";
import { t } from "./i18n.js";
import { check, mistake, placeOf } from "./mistakes.js";
import { choicesOf } from "./schemas.js";
import { labelOf } from "./subject.js";
import { answerSchema } from "./translations.js";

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
    properties[name] = { anyOf, alias: property.alias, title: label.title, description: label.description };
    const mayBeEmpty = given.length < choices.length || (isText(given) && !label.required);
    if (part != null && !mayBeEmpty) required.add(name);
  }
  return { ...schema, properties, required: [...required] };
}

const isText = (choices) => choices.length === 1 && choices[0].type === "string" && !choices[0].format;

/** Throw the first mistake among the changes. What nobody has touched is not this person's to correct. */
function checkChanges(schema, root, before, after, parent) {
  for (const [name, was] of Object.entries(before)) {
    if (schema.properties && !schema.properties[name]) continue; // the server says whether it may change
    const property = schema.properties?.[name] ?? {};
    const value = after?.[name];
    const choices = choicesOf(property, root).filter((choice) => choice.type !== "null");
    const place = placeOf(name, property, root, parent);
    if (value === undefined || (value === "" && was !== "" && schema.required?.includes(name)))
      throw mistake("missing", place);
    // A union's value may have become one of another type, with other fields.
    if (isRecord(was) && isRecord(value) && choices.length === 1 && choices[0].properties)
      checkChanges(choices[0], root, was, value, place);
    else if (!same(value, was)) check(property, root, value, place);
  }
}

/** An editor of `question.about` by an object's schema, which gives only the fields that were changed. */
export function changesEditor(question, given, draft) {
  const [root, { about }, label] = [answerSchema(question), question, t("outcome.edits")];
  const schema = given.properties ? labelled(question, given, about, []) : given;
  const isEditable = ([name]) => !schema.properties || name in schema.properties;
  const value = Object.fromEntries(Object.entries(about ?? {}).filter(isEditable));
  const before = editorFor(schema, root, value, { required: true }).read() ?? {};
  const editor = schemaForm(schema, { root, value, label, draft });
  const read = () => {
    const edited = editor.read();
    checkChanges(schema, root, before, edited, { label, name: "" });
    return changedFields(before, edited ?? {});
  };
  return { ...editor, read };
}
