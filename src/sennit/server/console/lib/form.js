// Editors made from JSON schemas. Each is { element, read }, and `read` gives undefined for "left blank".

import { fill, h } from "./dom.js";
import { isRecord, parseJson, pretty } from "./format.js";
import { t } from "./i18n.js";
import { numberFrom, toJson } from "./json.js";
import { attempt, button, select } from "./ui.js";

const DEEPEST = 4;

export function resolve(schema, root) {
  if (!isRecord(schema)) return {};
  const { $ref, ...rest } = schema;
  return $ref ? { ...root.$defs?.[$ref.split("/").pop()], ...rest } : schema;
}

export const choicesOf = (schema, root) =>
  (schema.anyOf ?? schema.oneOf ?? [schema]).map((each) => resolve(each, root));

/** Take "or null" off a schema. A number that may be text, as a Decimal may, is edited as text. */
function simplified(given, root) {
  const schema = resolve(given, root);
  const all = choicesOf(schema, root);
  let choices = all.filter((choice) => choice.type !== "null");
  const isNullable = choices.length < all.length;
  if (choices.map((choice) => choice.type).join() === "number,string")
    choices = [{ type: "string", isShort: true }];
  return { ...(choices.length === 1 && choices[0]), ...schema, isNullable };
}

export function jsonEditor(value, attributes) {
  const rows = Math.min(14, Math.max(2, pretty(value).split("\n").length));
  const element = h("textarea.code", {
    rows,
    spellcheck: "false",
    placeholder: "JSON",
    value: pretty(value),
    ...attributes,
  });
  return { element, read: () => (element.value.trim() ? parseJson(element.value) : undefined) };
}

function choiceEditor(values, value, attributes) {
  const label = (each) => (typeof each === "boolean" ? t(each ? "yes" : "no") : String(each));
  const options = [["", ""], ...values.map((each) => [toJson(each), label(each)])];
  const element = select(options, toJson(value), attributes);
  return { element, read: () => values[element.selectedIndex - 1] };
}

function numberEditor(schema, value, attributes) {
  const bounds = { min: schema.minimum, max: schema.maximum, step: schema.type === "integer" ? 1 : "any" };
  const element = h("input", { type: "number", value, ...bounds, ...attributes });
  const read = () => (element.value === "" ? undefined : numberFrom(element.value));
  // Stepping up or down would round a large number, so the style hides its arrows, and the keys do nothing.
  const mark = () => element.classList.toggle("large", typeof read() === "bigint");
  element.addEventListener("input", mark);
  element.addEventListener("keydown", (event) => {
    if (["ArrowUp", "ArrowDown"].includes(event.key) && mark()) event.preventDefault();
  });
  mark();
  return { element, read };
}

function textEditor(schema, value, attributes) {
  const element =
    schema.format || schema.isShort
      ? h("input", { type: schema.format === "date" ? "date" : "text", value, ...attributes })
      : h("textarea", { rows: 1, value, ...attributes });
  // Text that was there and has been cleared is a change, and not a blank.
  const mayBeEmpty = typeof value === "string" && element.type === "textarea";
  return { element, read: () => element.value || (mayBeEmpty ? "" : undefined) };
}

function objectEditor(schema, root, value, { required: isRequired, name: parent }, depth) {
  const fields = Object.entries(schema.properties).map(([name, property]) => {
    const required = schema.required?.includes(name) ?? false;
    const { title, description } = property;
    const attributes = { required: required && isRequired, name: `${parent ?? ""}/${name}` };
    const editor = editorFor(property, root, value?.[name], attributes, depth + 1);
    const caption = [title ?? name, !required && h("small", null, t("form.optional"))];
    const element = editor.isGroup
      ? h("fieldset", null, h("legend", null, caption), editor.element)
      : h(
          "label.field",
          null,
          h("span", null, caption),
          editor.element,
          description && h("small", null, description),
        );
    return { name, element, read: editor.read };
  });
  const read = () => {
    const given = fields.map((field) => [field.name, field.read()]).filter(([, each]) => each !== undefined);
    return given.length || isRequired ? Object.fromEntries(given) : undefined;
  };
  return {
    element: h(
      "div.stack",
      null,
      fields.map((field) => field.element),
    ),
    read,
    isGroup: true,
  };
}

function plainEditor(schema, root, value, attributes, depth) {
  const values =
    schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" && [true, false]);
  if (values) return choiceEditor(values, value, attributes);
  const hinted = { placeholder: schema.default == null ? null : String(schema.default), ...attributes };
  if (schema.type === "string") return textEditor(schema, value, hinted);
  if (schema.type === "number" || schema.type === "integer") return numberEditor(schema, value, hinted);
  if (schema.properties && depth < DEEPEST) return objectEditor(schema, root, value, attributes, depth);
  return jsonEditor(value, attributes);
}

export function editorFor(given, root, value, attributes = {}, depth = 0) {
  const schema = simplified(given, root);
  const required = attributes.required && !schema.isNullable;
  const editor = plainEditor(schema, root, value, { ...attributes, required }, depth);
  const blank = schema.isNullable && (attributes.required || value !== undefined) ? null : undefined;
  return { ...editor, read: () => editor.read() ?? blank };
}

/**
 * Keep what is typed inside `element` in a draft of lib/drafts.js, and put back what the draft holds.
 * Controls are told apart by `name`. The text is kept as typed, so a half-written value survives too.
 */
export function keepTyped(element, draft) {
  const property = (control) => (control.type === "checkbox" ? "checked" : "value");
  const controls = [element, ...element.querySelectorAll("*")].filter((each) =>
    each.matches("input, textarea, select"),
  );
  const typed = draft.value?.typed ?? {};
  for (const control of controls) {
    if (Object.hasOwn(typed, control.name)) control[property(control)] = typed[control.name];
    control.addEventListener("input", () => {
      const kept = draft.value;
      draft.value = { ...kept, typed: { ...kept?.typed, [control.name]: control[property(control)] } };
    });
  }
  return element;
}

/**
 * An editor for a whole value, which can be switched to raw JSON and back.
 * With a `draft`, it keeps what is typed. Set the draft's value to undefined once that has been sent.
 */
export function schemaForm(schema, { root = schema, value, label, draft = {} }) {
  const element = h("div.stack");
  let editor;
  const draw = (isRaw, current) => {
    const attributes = { required: true, "aria-label": label };
    editor = isRaw ? jsonEditor(current, attributes) : editorFor(schema, root, current, attributes);
    const outlet = h("div");
    // Text that is not JSON has no form to be shown in, so it stays as it is, with the reason.
    const switchView = attempt(outlet, () => {
      draft.value = { isRaw: !isRaw, start: editor.read() ?? null };
      draw(!isRaw, editor.read());
    });
    const toggle = button(t(isRaw ? "form.asForm" : "form.asJson"), switchView, "quiet");
    toggle.dataset.key = "toggle";
    fill(element, editor.element, outlet, h("div.end", null, toggle));
    keepTyped(element, draft);
  };
  const { isRaw = false, start = value } = draft.value ?? {};
  draw(isRaw, start ?? undefined);
  return { element, read: () => editor.read() ?? null };
}
