// The ways in which each kind of question can be answered.

import { session } from "./api.js";
import { fill, h } from "./dom.js";
import { changesEditor } from "./edits.js";
import { keepTyped, schemaForm } from "./form.js";
import { t } from "./i18n.js";
import { choicesOf } from "./schemas.js";
import { answerSchema, translated } from "./translations.js";
import { attempt, button, form, hint, labelled } from "./ui.js";

const choiceWith = ({ schema }, property) =>
  choicesOf(schema, schema).find((choice) => choice.properties?.[property]);

/** A copy asks for approval before an effect that its source never made, and may be told to pretend. */
export const kindOf = (question) =>
  question.kind === "approval" && choiceWith(question, "happened") ? "for_real" : question.kind;

/** An editor of a part of the answer, under a caption. `wrap` makes the answer from what was filled in. */
function valueEditor(question, schema, options, wrap = (value) => value) {
  const editor = schemaForm(schema, { root: answerSchema(question), ...options });
  const element = h("div.part", null, h("span.caption", null, options.label), editor.element);
  return { ...editor, element, read: () => wrap(editor.read()) };
}

function resultEditor(question, draft) {
  const schema = choiceWith(question, "result")?.properties.result ?? { type: "null" };
  if (schema.type === "null") return { element: null, read: () => ({ happened: true }) };
  const options = { label: t("question.result"), draft };
  // An effect that does not declare its result may well have none.
  const isUntyped = !(schema.type || schema.anyOf || schema.oneOf || schema.$ref);
  const given = isUntyped ? { anyOf: [schema, { type: "null" }] } : schema;
  return valueEditor(question, given, options, (result) => ({ happened: true, result }));
}

/** A guard's question is about an agent's input or output, which a person may replace. */
function fixedEditor(question, schema, draft) {
  const options = {
    label: t("question.fixed"),
    value: question.about?.output ?? question.about?.input,
    draft,
  };
  return valueEditor(question, schema, options, (value) => ({ value }));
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

/** Only an answer with `approved` has room for a reason, and only some take edits. */
function waysToApprove(question) {
  const edits = choiceWith(question, "arguments")?.properties.arguments;
  const editable = edits && choicesOf(edits, question.schema).find((choice) => choice.type === "object");
  const fixed = choiceWith(question, "value")?.properties.value;
  const refusal = choiceWith(question, "approved") ? { editor: reasonEditor } : { value: false };
  return [
    { name: "question.approve", value: true, look: "primary" },
    editable && { name: "question.edit", editor: (draft) => argumentsEditor(question, editable, draft) },
    fixed && { name: "question.edit", editor: (draft) => fixedEditor(question, fixed, draft) },
    { name: "question.reject", look: "danger", ...refusal },
  ].filter(Boolean);
}

function answerForm({ element, read, submit = (send) => send() }, label, answer, ...others) {
  const body = form(element, label, () => submit(() => answer(read())), ...others);
  return Object.assign(body, { noValidate: true });
}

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
    case "approval":
      return waysToApprove(question);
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
    return hint(t("question.notYours", { role: translated(question, question.to) }));
  const ways = waysOf(question);
  if (!ways.length) {
    const editor = valueEditor(question, question.schema, { label: t("question.answer"), draft });
    return answerForm(editor, t("question.send"), answer);
  }
  const [element, outlet, opened] = [h("div.stack"), h("div"), partOf(draft, "opened")];
  const open = (way) => {
    const editor = way.editor(partOf(draft, way.name));
    const back = button(t("back"), () => {
      opened.value = undefined;
      offer().querySelector("button").focus();
    });
    opened.value = way.name;
    return fill(element, answerForm(editor, t(way.name), answer, back));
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
