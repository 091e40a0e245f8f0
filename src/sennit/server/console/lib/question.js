// The ways in which each kind of question can be answered.

import { session } from "./api.js";
import { fill, h } from "./dom.js";
import { changesEditor } from "./edits.js";
import { choicesOf, keepTyped, schemaForm } from "./form.js";
import { t } from "./i18n.js";
import { attempt, button, form, hint, labelled } from "./ui.js";

const choiceWith = ({ schema }, property) =>
  choicesOf(schema, schema).find((choice) => choice.properties?.[property]);

/** A copy asks for approval before an effect that its source never made, and may be told to pretend. */
export const kindOf = (question) =>
  question.kind === "approval" && choiceWith(question, "happened") ? "for_real" : question.kind;

function resultEditor(question, draft) {
  const result = choiceWith(question, "result")?.properties.result ?? { type: "null" };
  if (result.type === "null") return { element: null, read: () => ({ happened: true }) };
  const { element, read } = schemaForm(result, { root: question.schema, label: t("question.result"), draft });
  return { element: [hint(t("question.result")), element], read: () => ({ happened: true, result: read() }) };
}

function argumentsEditor(question, schema, draft) {
  const editor = changesEditor(question, schema, draft);
  return { ...editor, read: () => ({ approved: true, arguments: editor.read() }) };
}

function reasonEditor(draft) {
  const input = keepTyped(h("input"), draft);
  return {
    element: labelled(t("question.reason"), input),
    read: () => ({ approved: false, reason: input.value }),
  };
}

/** One field of a draft, as a draft of its own. */
const partOf = (draft, name) => ({
  get value() {
    return draft.value?.[name];
  },
  set value(value) {
    draft.value = { ...draft.value, [name]: value };
  },
});

/** Each way has a `value` that is sent at once, or an `editor` to fill in first. None means a plain form. */
function waysOf(question) {
  const { schema } = question;
  const choices = choicesOf(schema, schema);
  switch (kindOf(question)) {
    case "in_doubt":
      return [
        { name: "question.happened", editor: (draft) => resultEditor(question, draft) },
        { name: "question.didNotHappen", value: { happened: false } },
      ];
    case "for_real":
      return [
        { name: "question.pretend", editor: (draft) => resultEditor(question, draft), look: "primary" },
        { name: "question.refuse", value: false },
        { name: "question.fire", value: true, look: "danger" },
      ];
    case "approval": {
      const edits = choiceWith(question, "arguments")?.properties.arguments;
      const editable = edits && choicesOf(edits, schema).find((choice) => choice.type === "object");
      const edit = (draft) => argumentsEditor(question, editable, draft);
      return [
        { name: "question.approve", value: true, look: "primary" },
        editable && { name: "question.edit", editor: edit },
        { name: "question.reject", editor: reasonEditor, look: "danger" },
      ].filter(Boolean);
    }
  }
  if (schema.type === "boolean")
    return [
      { name: "yes", value: true, look: "primary" },
      { name: "no", value: false },
    ];
  const state = choices.find((choice) => choice.properties);
  if (!state || !choices.some((choice) => choice.const === true)) return [];
  return [
    { name: "question.goOn", value: true, look: "primary" },
    { name: "question.editState", editor: (draft) => changesEditor(question, state, draft) },
  ];
}

/** The buttons and forms of an open question. `draft` keeps which form is open, and what is typed in each. */
export function controls(question, answer, draft) {
  // The holder of the local link has no tenant, and may answer anything.
  const { tenant, roles } = session.me;
  const holdsRole = question.to === "operator" ? session.may("operator") : roles.includes(question.to);
  if (question.to && tenant !== null && !holdsRole)
    return hint(t("question.notYours", { role: question.to }));
  const ways = waysOf(question);
  if (!ways.length) {
    const editor = schemaForm(question.schema, { label: t("question.answer"), draft });
    return form(editor.element, t("question.send"), () => answer(editor.read()));
  }
  const [element, outlet, opened] = [h("div.stack"), h("div"), partOf(draft, "opened")];
  const open = (way) => {
    const editor = way.editor(partOf(draft, way.name));
    const back = button(t("back"), () => {
      opened.value = undefined;
      offer().querySelector("button").focus();
    });
    const body = form(editor.element, t(way.name), () => answer(editor.read()), back);
    body.noValidate = editor.checksItself ?? false;
    opened.value = way.name;
    return fill(element, body);
  };
  const choose = (way) =>
    attempt(outlet, () =>
      way.editor ? open(way).querySelector("input, textarea, select, button").focus() : answer(way.value),
    );
  const offer = () =>
    fill(
      element,
      outlet,
      h(
        "div.row",
        null,
        ways.map((way) => button(t(way.name), choose(way), way.look)),
      ),
    );
  const resumed = ways.find((way) => way.name === opened.value);
  return resumed ? open(resumed) : offer();
}
