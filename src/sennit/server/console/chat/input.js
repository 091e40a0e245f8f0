// Where a message's words and files go in a runnable's input.

import { choicesOf, resolve } from "../lib/form.js";
import { isRecord } from "../lib/format.js";

const MESSAGE_FIELDS = ["message", "text", "question", "query", "prompt", "input", "content", "topic"];
const CONVERSATION_FIELDS = ["messages", "conversation"];
const PROMPTED_KINDS = ["agent", "chat", "crew"];
const HIDDEN = "[private]";

export const isFile = (value) => isRecord(value) && typeof value.$file === "string";
const partsOf = (value) => (isRecord(value) || Array.isArray(value) ? Object.values(value) : []);
export const filesIn = (value) => (isFile(value) ? [value] : partsOf(value).flatMap(filesIn));
export const hasHiddenParts = (value) => value === HIDDEN || partsOf(value).some(hasHiddenParts);

/** A runnable that takes text, or a list of text and files. */
function wholeInput(mostFiles) {
  return {
    mostFiles,
    build: ({ text, files }) => (files.length ? [...(text ? [text] : []), ...files] : text),
    wordsOf: (input) =>
      [input]
        .flat()
        .filter((part) => typeof part === "string" && part !== HIDDEN)
        .join("\n\n"),
  };
}

/** A runnable that takes an object. Its fields other than the message and the files are `others`. */
function fieldsInput(schema, root) {
  const names = Object.keys(schema.properties);
  const choices = (name) => choicesOf(resolve(schema.properties[name], root), root);
  const itemsOf = (name) => choices(name).flatMap((each) => (each.items ? choicesOf(each.items, root) : []));
  const isText = (name) => names.includes(name) && choices(name).some((each) => each.type === "string");
  const isFileSchema = (each) => each.properties?.$file;
  const turns = CONVERSATION_FIELDS.find((name) => names.includes(name) && itemsOf(name).length);
  const field = MESSAGE_FIELDS.find(isText) ?? turns ?? schema.required?.find(isText);
  if (!field) return null;
  const manyFiles = names.find((name) => itemsOf(name).some(isFileSchema));
  const fileField = manyFiles ?? names.find((name) => choices(name).some(isFileSchema));
  const asValue = (text) => {
    if (field !== turns) return text;
    return [itemsOf(turns).some((each) => each.type === "string") ? text : { role: "user", content: text }];
  };
  const others = Object.entries(schema.properties).filter(([name]) => name !== field && name !== fileField);
  return {
    mostFiles: manyFiles ? Infinity : fileField ? 1 : 0,
    others: others.length > 0 && { ...schema, properties: Object.fromEntries(others) },
    othersOf: (input) =>
      isRecord(input)
        ? Object.fromEntries(Object.entries(input).filter(([, part]) => !hasHiddenParts(part)))
        : {},
    build: ({ text, files, others }) => ({
      ...others,
      [field]: asValue(text),
      ...(files.length && { [fileField]: manyFiles ? files : files[0] }),
    }),
    wordsOf(input) {
      const said = [input?.[field]].flat().at(-1);
      const words = isRecord(said) ? said.content : said;
      return typeof words === "string" && words !== HIDDEN ? words : "";
    },
  };
}

/** How to talk to a runnable, or null if its input has no place for a message. */
export function inputOf({ kind, input_schema: root }) {
  const schema = resolve(root, root);
  const choices = choicesOf(schema, root);
  if (choices.some((each) => each.type === "string" || !each.type)) {
    const parts = choices.flatMap((each) => (each.items ? choicesOf(each.items, root) : []));
    const takesFiles = PROMPTED_KINDS.includes(kind) || parts.some((each) => each.properties?.$file);
    return wholeInput(takesFiles ? Infinity : 0);
  }
  return schema.properties ? fieldsInput(schema, root) : null;
}
