// Where a message's words and files go in a runnable's input.

import { hasHiddenParts, HIDDEN, isRecord, partsOf } from "../lib/format.js";
import { choicesOf, resolve } from "../lib/schemas.js";

const MESSAGE_FIELDS = ["message", "text", "question", "query", "prompt", "input", "content", "topic"];
const CONVERSATION_FIELDS = ["messages", "conversation"];
const PROMPTED_KINDS = ["agent", "chat", "crew"];

export const isFile = (value) => isRecord(value) && typeof value.$file === "string";
export const filesIn = (value) => (isFile(value) ? [value] : partsOf(value).flatMap(filesIn));

/** Describe an input that is text, or a list of text and files. */
function textInput(mostFiles) {
  return {
    mostFiles,
    build: ({ text, files }) => (files.length ? [...(text ? [text] : []), ...files] : text),
    textOf: (input) =>
      [input]
        .flat()
        .filter((part) => typeof part === "string" && part !== HIDDEN)
        .join("\n\n"),
  };
}

const isFileSchema = (schema) => Boolean(schema.properties?.$file);
const isTextSchema = (schema) => schema.type === "string";
/** Give the types that the items may have, of those `choices` that are lists. */
const itemTypes = (choices, root) => choices.flatMap(({ items }) => (items ? choicesOf(items, root) : []));

/** Find the fields of an object's schema that take the message and its files, and how they take them. */
function findFields(schema, root) {
  const names = Object.keys(schema.properties);
  const types = (name) =>
    names.includes(name) ? choicesOf(resolve(schema.properties[name], root), root) : [];
  const items = (name) => itemTypes(types(name), root);
  const isText = (name) => types(name).some(isTextSchema);
  const listField = CONVERSATION_FIELDS.find((name) => items(name).length > 0);
  const endsAsOne = (name) => MESSAGE_FIELDS.includes(name.split("_").at(-1));
  const named = MESSAGE_FIELDS.find(isText) ?? listField ?? names.filter(endsAsOne).find(isText);
  const field = named ?? schema.required?.find(isText);
  const toValue = (text) => {
    if (field !== listField) return text;
    return items(field).some(isTextSchema) ? [text] : [{ role: "user", content: text }];
  };
  const fileList = names.find((name) => items(name).some(isFileSchema));
  if (fileList) return { field, toValue, fileField: fileList, mostFiles: Infinity };
  const fileField = names.find((name) => types(name).some(isFileSchema));
  return { field, toValue, fileField, mostFiles: fileField ? 1 : 0 };
}

/** Leave out the ids and times that were made for one value, at any depth. */
function withoutGenerated(schema, root, value) {
  const { properties } = choicesOf(resolve(schema, root), root).find((choice) => choice.properties) ?? {};
  if (!properties || !isRecord(value)) return value;
  const isGenerated = (name) => properties[name]?.["x-generated"] && typeof value[name] !== "object";
  const kept = Object.keys(value).filter((name) => !isGenerated(name));
  return Object.fromEntries(
    kept.map((name) => [name, withoutGenerated(properties[name], root, value[name])]),
  );
}

/** Describe an input that is an object. */
function fieldsInput(schema, root) {
  const { field, toValue, fileField, mostFiles } = findFields(schema, root);
  if (!field) return null;
  const others = Object.entries(schema.properties).filter(([name]) => name !== field && name !== fileField);
  const isOther = (name) => others.some(([other]) => other === name);
  return {
    mostFiles,
    others: others.length > 0 && { ...schema, properties: Object.fromEntries(others) },
    othersOf: (input) =>
      isRecord(input)
        ? Object.fromEntries(
            Object.entries(input).filter(([name, part]) => isOther(name) && !hasHiddenParts(part)),
          )
        : {},
    withoutGenerated: (input) => withoutGenerated(schema, root, input),
    build: ({ text, files, others }) => ({
      ...others,
      [field]: toValue(text),
      ...(files.length && { [fileField]: mostFiles > 1 ? files : files[0] }),
    }),
    textOf(input) {
      const said = [input?.[field]].flat().at(-1);
      const words = isRecord(said) ? said.content : said;
      return typeof words === "string" && words !== HIDDEN ? words : "";
    },
  };
}

/**
 * Say how to talk to a runnable, or give null if its input has no place for a message. The result has:
 * - `build({ text, files, others })`, which makes an input, and `textOf(input)`, which finds its text again;
 * - `mostFiles`, the number of files that a message may have;
 * - for an object, `others`, the schema of its other fields, and `othersOf(input)`, which gives their values;
 * - for an object too, `withoutGenerated(input)`, which leaves out defaults such as an id made for that input.
 */
export function inputOf({ kind, input_schema: root }) {
  const schema = resolve(root, root);
  const choices = choicesOf(schema, root);
  if (choices.some((each) => isTextSchema(each) || !each.type)) {
    const takesFiles = PROMPTED_KINDS.includes(kind) || itemTypes(choices, root).some(isFileSchema);
    return textInput(takesFiles ? Infinity : 0);
  }
  return schema.properties ? fieldsInput(schema, root) : null;
}
