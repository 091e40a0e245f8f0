// Reading a JSON schema as pydantic writes it. `root` is the whole schema, which holds the models in `$defs`.

import { isRecord } from "./format.js";
import { t } from "./i18n.js";
import { translated } from "./translations.js";

/** A schema lists a field by its alias, but stored values go by its name, and the server takes either. */
function byFieldName(schema) {
  if (!schema.properties) return schema;
  const nameOf = (alias) => schema.properties[alias]?.["x-name"] ?? alias;
  const renamed = ([alias, property]) => [nameOf(alias), { alias, ...property }];
  const properties = Object.fromEntries(Object.entries(schema.properties).map(renamed));
  return { ...schema, properties, required: schema.required?.map(nameOf) };
}

export function resolve(schema, root) {
  if (!isRecord(schema)) return {};
  const { $ref, ...rest } = schema;
  return byFieldName($ref ? { ...root.$defs?.[$ref.split("/").pop()], ...rest } : schema);
}

/** A field of a value, which may go by its alias if it is a schema's default or a person has pasted it. */
export const fieldOf = (value, name, { alias }) => value?.[value[name] === undefined ? alias : name];

/** The keys of a value that its schema does not list, such as extra fields. */
export function unlistedKeys(value, properties) {
  const listed = Object.entries(properties).flatMap(([name, { alias }]) => [name, alias]);
  return isRecord(value) ? Object.keys(value).filter((name) => !listed.includes(name)) : [];
}

export const choicesOf = (schema, root) =>
  (schema.anyOf ?? schema.oneOf ?? [schema]).map((each) => resolve(each, root));

/** The only values that a schema allows, if it lists them. */
export const valuesOf = (schema) => schema.enum ?? ("const" in schema ? [schema.const] : undefined);

/** Whether these choices are "a number or text", which is how a Decimal is described. */
export const isDecimal = (choices) => choices.map((choice) => choice.type).join() === "number,string";

/** Pydantic gives no title to a field that holds a model, so one is made from the name as it would. */
export function fieldTitle(name, property, root) {
  const fromName = name.replaceAll("_", " ").replace(/\b[a-z]/g, (letter) => letter.toUpperCase());
  return translated(root, property.title ?? fromName);
}

export const choiceTitle = (value, root) =>
  typeof value === "boolean" ? t(value ? "yes" : "no") : translated(root, String(value));
