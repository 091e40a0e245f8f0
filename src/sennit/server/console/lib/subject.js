// What a question says: its wording, why and for whom it is asked, and what it is about.

import { session } from "./api.js";
import { h } from "./dom.js";
import { isRecord, time } from "./format.js";
import { t } from "./i18n.js";
import { translated } from "./translations.js";
import { facts, hint, runLink, threadLink } from "./ui.js";
import { valueView } from "./value.js";

const MOST_ROWS = 40;
/** On a phone, a longer value than this stands under its label, and not beside it. */
const LONG_TEXT = 60;

export const titleOf = (question) => translated(question, question.prompt);

/** The label of the field at a path such as ["claim", "amount"]. `fallback` is the field's schema. */
export function labelOf(question, path, fallback = {}) {
  const { title = path.at(-1), description, required } = question.labels?.[path.join(".")] ?? fallback;
  return {
    title: translated(question, title),
    description: description && translated(question, description),
    required: required === true,
  };
}

/** A part of what the question is about, with its fields under their labels. */
export function fieldsView(question, value, path = []) {
  // The keys of a plain dict have no labels, but they may have translations.
  const hasLabel = (name) =>
    question.labels?.[[...path, name].join(".")] || translated(question, name) !== name;
  const isLabelled = (record) => isRecord(record) && Object.keys(record).some(hasLabel);
  const row = (title, note, content) =>
    h(
      content.textContent?.length > LONG_TEXT ? "div.long" : "div",
      null,
      h("dt", null, title),
      h("dd", null, content, note && h("small", null, note)),
    );
  const list = (rows) => h("div", null, h("dl.value", null, rows));
  if (Array.isArray(value) && value.length <= MOST_ROWS && isLabelled(value[0]))
    return list(value.map((item, index) => row(index + 1, null, fieldsView(question, item, path))));
  if (isLabelled(value))
    return list(
      Object.entries(value).map(([name, part]) => {
        const { title, description } = labelOf(question, [...path, name]);
        return row(title, description, fieldsView(question, part, [...path, name]));
      }),
    );
  if (path.length && (value === "" || value === null)) return h("span.literal", null, "–");
  if (path.length && typeof value === "boolean") return t(value ? "yes" : "no");
  return valueView(typeof value === "string" ? translated(question, value) : value, Math.min(path.length, 1));
}

/** What to call a caller. The id of a key that has no user is all that there is to know of its holder. */
export function personName(id) {
  if (id === "local") return t("question.localUser");
  return /^key_[0-9a-f]{12}$/.test(id) ? t("question.keyHolder", { id }) : id;
}

function whyView(question) {
  const { reason, rule, effect } = question;
  const why = reason ? translated(question, reason) : rule && t(`question.rule.${rule}`, { effect });
  return why && h("p.text", null, h("span.hint", null, t("question.why")), why);
}

/** An operator can read the whole conversation before answering. */
const threadView = ({ thread, tenant }) =>
  session.may("operator") ? h("a", { href: threadLink(thread, tenant) }, thread) : thread;

/** Whom it is for, and since and until when. A closed question has no deadline. */
function originView(question, isOpen) {
  const until = question.expires_at ? time(question.expires_at) : t("question.noDeadline");
  return [
    facts([
      question.caller && [t("question.caller"), personName(question.caller)],
      question.thread && [t("thread"), threadView(question)],
      question.asked_at && [t("question.since"), time(question.asked_at)],
      isOpen && [t("question.until"), until],
    ]),
    question.message &&
      h("blockquote.text", { tabindex: 0, "aria-label": t("question.message") }, question.message),
  ];
}

export const linkToRun = (question) =>
  session.may("operator") &&
  h(
    "a.push.to-run",
    { href: runLink(question.run_id, { tenant: question.tenant }) },
    t("question.openRun"),
    h("span.code.minor", null, question.run_id),
  );

/** The `head` and `body` of a card, above its buttons. Without `isAlone`, what it is about can be folded. */
export function subjectView(question, kind, { isAlone, hasOrigin, isOpen }) {
  const about =
    question.about !== null && h("div.about", { tabindex: 0 }, fieldsView(question, question.about));
  const deadline = !hasOrigin && isOpen && question.expires_at;
  const head = [
    h(
      "div.row.hint",
      null,
      h(`span.badge.${kind === "in_doubt" ? "failed" : "waiting"}`, null, t(`question.${kind}`)),
      question.to && h("span", null, t("question.to", { role: translated(question, question.to) })),
      deadline && h("span", null, t("question.until"), " ", time(deadline)),
      isAlone && linkToRun(question),
    ),
    h("h2.text", null, titleOf(question)),
  ];
  const body = [
    whyView(question),
    hasOrigin && originView(question, isOpen),
    kind === "in_doubt" && hint(t("question.doubtHint")),
    question.problem && h("p.problem", null, t("question.problem", { why: question.problem })),
    about &&
      (isAlone
        ? about
        : h("details", { open: kind !== "ask" }, h("summary", null, t("question.about")), about)),
  ];
  return { head, body };
}
