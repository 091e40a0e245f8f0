// Editors made from JSON schemas. Each is { element, read }, and `read` gives undefined for "left blank".

import { fill, h } from "./dom.js";
import { HIDDEN, parseJson, pretty, same } from "./format.js";
import { t } from "./i18n.js";
import { numberFrom, toJson } from "./json.js";
import { check, mistake } from "./mistakes.js";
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
import { translated } from "./translations.js";
import { attempt, button, problem, select } from "./ui.js";

const DEEPEST = 4;

/** Take "or null" off a schema. A number that may be text, as a Decimal may, is edited as text. */
function simplified(given, root) {
  const schema = resolve(given, root);
  const all = choicesOf(schema, root);
  let choices = all.filter((choice) => choice.type !== "null");
  const isNullable = choices.length < all.length;
  if (isDecimal(choices)) choices = [{ type: "string", isShort: true }];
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
  const read = () => {
    try {
      return element.value.trim() ? parseJson(element.value) : undefined;
    } catch (error) {
      throw Object.assign(error, { at: element.name });
    }
  };
  return { element, read, isJson: true };
}

function choiceEditor(values, schema, root, value, attributes) {
  const blank =
    schema.default == null
      ? t(schema.isNullable ? "form.none" : "form.choose")
      : t("form.default", { value: choiceTitle(schema.default, root) });
  const options = [["", blank], ...values.map((each) => [toJson(each), choiceTitle(each, root)])];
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
    const description = property.description && translated(root, property.description);
    const attributes = { required: required && isRequired, name: `${parent ?? ""}/${name}` };
    const editor = editorFor(property, root, fieldOf(value, name, property), attributes, depth + 1);
    const caption = [fieldTitle(name, property, root), !required && h("small", null, t("form.optional"))];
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
  // What has no control stays as it is, or a default would silently take its place.
  const unlisted = unlistedKeys(value, schema.properties).map((name) => [name, value[name]]);
  const read = () => {
    const entries = [...fields.map((field) => [field.name, field.read()]), ...unlisted];
    const given = entries.filter(([, each]) => each !== undefined);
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

/** What a blank field stands for, or else how to write its value. */
function placeholderOf(schema) {
  if (schema.default != null) return String(schema.default);
  return ["date-time", "time"].includes(schema.format) ? t(`example.${schema.format}`) : null;
}

function plainEditor(schema, root, value, attributes, depth) {
  // Most editors would read this as a blank, and the field's default would silently replace the real value.
  if (value === HIDDEN) return jsonEditor(value, attributes);
  const values = valuesOf(schema) ?? (schema.type === "boolean" && [true, false]);
  if (values) return choiceEditor(values, schema, root, value, attributes);
  const hinted = { placeholder: placeholderOf(schema), ...attributes };
  if (schema.type === "string") return textEditor(schema, value, hinted);
  if (schema.type === "number" || schema.type === "integer") return numberEditor(schema, value, hinted);
  // An object's own default is filled in, since its blank fields would each take the default of their class.
  if (schema.properties && depth < DEEPEST)
    return objectEditor(schema, root, value === undefined ? schema.default : value, attributes, depth);
  const example = schema.items?.type === "string" ? t("example.texts") : "JSON";
  return jsonEditor(value, { placeholder: example, ...attributes });
}

export function editorFor(given, root, value, attributes = {}, depth = 0) {
  const schema = simplified(given, root);
  const required = attributes.required && !schema.isNullable;
  const blank = schema.isNullable && (attributes.required || value !== undefined) ? null : undefined;
  // Where a blank is sent as null, it must not be offered as the default.
  const offered = blank === null ? { ...schema, default: undefined } : schema;
  const editor = plainEditor(offered, root, value, { ...attributes, required }, depth);
  // A control may change a value just by holding it, as a text box does to line ends. And an object that
  // was absent would read as present, if its fields have defaults filled in.
  const isKept = editor.isGroup ? value == null && !required : value !== undefined;
  const first = editor.read();
  const read = () => {
    const now = editor.read();
    const given = isKept && same(now, first) ? value : now;
    return given === undefined ? blank : given;
  };
  return { ...editor, read };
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

/** The browser reads text that is no number or date as a blank, which must not be sent as one. */
function refuseUnreadable(element, label) {
  const input = [...element.querySelectorAll("input")].find((each) => each.validity.badInput);
  if (!input) return;
  const caption = input.labels[0]?.firstChild.firstChild.data;
  throw mistake("unreadable", { label: caption ?? label, name: input.name });
}

/** Show an error at the control that has to be corrected, or the first of its group. Throw any other. */
function showAtControl(element, error) {
  const controls = error.at === undefined ? [] : [...element.querySelectorAll("input, textarea, select")];
  const isMeant = ({ name }) => name === error.at || name.startsWith(`${error.at}/`);
  const control = controls.length === 1 ? controls[0] : controls.find(isMeant);
  if (!control) throw error;
  const note = problem(error);
  (control.closest("label") ?? control).after(note);
  control.ariaInvalid = true;
  control.focus();
  note.scrollIntoView({ block: "nearest" });
}

/** The server's refusal of a value in the reader's language, as far as the schema can tell its reason. */
function explained(refusal, findMistake) {
  try {
    findMistake();
  } catch (error) {
    return error;
  }
  return new Error(t("mistake.other", { why: refusal.message }));
}

/**
 * An editor for a whole value, which can be switched to raw JSON and back.
 * With a `draft`, it keeps what is typed. Set the draft's value to undefined once that has been sent.
 *
 * `submit(send)` calls `send`, and words any mistake in the reader's language. The server decides what is
 * valid, since a type's validators may take more than its schema says. Its form needs `noValidate`.
 */
export function schemaForm(schema, { root = schema, value, label, draft = {} }) {
  const [element, whole] = [h("div.stack"), { label, name: "" }];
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
    fill(element, editor.element, outlet, (isRaw || !editor.isJson) && h("div.end", null, toggle));
    keepTyped(element, draft);
  };
  const submit = async (send) => {
    for (const marked of element.querySelectorAll("[aria-invalid]")) marked.ariaInvalid = null;
    for (const note of element.querySelectorAll(".problem")) note.remove();
    let sent;
    try {
      refuseUnreadable(element, label);
      if ((sent = editor.read()) === undefined) throw mistake("missing", whole);
      await send();
    } catch (error) {
      const findMistake = () => check(schema, root, sent, whole);
      showAtControl(element, error.status === 422 ? explained(error, findMistake) : error);
    }
  };
  const { isRaw = false, start = value } = draft.value ?? {};
  draw(isRaw, start ?? undefined);
  return { element, read: () => editor.read() ?? null, submit };
}
