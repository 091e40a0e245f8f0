// What became of a question: who answered it, when and how.

import { h } from "./dom.js";
import { HIDDEN, isRecord, same, time } from "./format.js";
import { t } from "./i18n.js";
import { kindOf } from "./question.js";
import { fieldsView, labelOf, personName } from "./subject.js";
import { valueView } from "./value.js";

const VERDICTS = {
  approval: ["outcome.rejected", "outcome.approved"],
  in_doubt: ["outcome.didNotHappen", "outcome.happened"],
  for_real: ["outcome.refused", "outcome.fired"],
  ask: ["outcome.no", "outcome.yes"],
};

/** The yes or no of an approval or of a doubt. Any other answer is given as it is. */
export const verdictIn = (value) => value?.approved ?? value?.happened ?? value;

/** All that is known of how a question has ended, in one object. */
export const outcomeOf = ({ outcome, answer }) => ({
  ...outcome,
  name: answer?.by_name,
  at: answer?.at,
  answer: answer?.value,
});

/** Rows of [path, before, after] for the fields that an edit has changed, as far as the reader can tell. */
function editsOf(before, after, path = []) {
  if (isRecord(before) && isRecord(after))
    return Object.entries(after).flatMap(([name, part]) => editsOf(before[name], part, [...path, name]));
  return same(before, after) || after === HIDDEN ? [] : [[path, before, after]];
}

function editView(question, [path, before, after]) {
  return h(
    "div.edit",
    null,
    h("span.hint", null, labelOf(question, path).title),
    before !== undefined && h("del", null, fieldsView(question, before, path)),
    h("span", { "aria-hidden": "true" }, "→"),
    h("ins", null, fieldsView(question, after, path)),
  );
}

/** The edits, the reason or the words of an answer. A plain yes or no has none. */
export function answerView(question, { answer }) {
  if (answer == null || typeof answer === "boolean") return null;
  // A result of 0 or false is still a result.
  const said = (label, value) =>
    value != null && value !== "" && h("div.said", null, h("span.hint", null, label), valueView(value));
  if (question.kind === "ask") return h("div.said", null, fieldsView(question, answer));
  const edits = isRecord(answer.arguments) ? editsOf(question.about, answer.arguments) : [];
  return [
    edits.map((edit) => editView(question, edit)),
    Object.keys(answer.arguments ?? {}).length > 0 && !edits.length && said(t("outcome.edits"), HIDDEN),
    said(t("question.fixed"), answer.value),
    said(t("question.reason"), answer.reason),
    said(t("question.result"), answer.result),
  ];
}

/** One line: the verdict, who gave it and when. `wasLate` says that the reader's own answer was not taken. */
export function outcomeView(question, { state, by, name, at, value }, wasLate = false) {
  const kind = kindOf(question);
  const verdict = verdictIn(value);
  let key = `outcome.${state}`;
  if (kind === "for_real" && value?.happened) key = "outcome.pretended";
  else if (typeof verdict === "boolean") key = VERDICTS[kind][Number(verdict)];
  const line = h(
    "p.outcome",
    { role: "status", tabindex: -1 },
    h(verdict === false ? "strong.refused" : "strong", null, t(key)),
    by && h("span", { title: by }, t("outcome.by", { who: name ?? personName(by) })),
    wasLate && h("span.hint", null, t("outcome.late")),
  );
  return h("div.row.verdict", null, line, at && h("span.hint", null, time(at)));
}
