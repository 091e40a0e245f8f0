// What each row of a conversation looks like.

import { hasEnded, path, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { download, imagePreview, size } from "../lib/files.js";
import { moment, time } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { markdown } from "../lib/markdown.js";
import { answerView } from "../lib/outcome.js";
import { titleOf } from "../lib/subject.js";
import { attempt, button, empty, problem, runLink } from "../lib/ui.js";
import { valueView } from "../lib/value.js";
import { filesIn, isFile } from "./input.js";
import { sendAgain } from "./outbox.js";

const LARGEST_PREVIEW_BYTES = 10_000_000;

const nameOf = (file) => file.name || file.media_type;
const plainText = (text) => text && h("span.text", null, text);

function fileView(file, run, tenant) {
  const route = path`runs/${run}/files/${file.$file}`;
  const name = nameOf(file);
  const outlet = h("div");
  const save = attempt(outlet, () => download(route, { tenant }, file.name));
  return h(
    "div.file",
    null,
    file.size <= LARGEST_PREVIEW_BYTES && imagePreview(route, { tenant }, file.media_type, name),
    h(
      "button.chip",
      { type: "button", onclick: save, "aria-label": t("chat.download", { name }) },
      h("span.cut", null, name),
      h("small", null, size(file.size)),
    ),
    outlet,
  );
}

export const filesRow = (files, run, tenant) =>
  h(
    "div.message.theirs",
    null,
    files.map((file) => fileView(file, run, tenant)),
  );

export const welcomeRow = ({ name, description }) =>
  empty(t("chat.welcome", { name }), description.split("\n\n")[0] || t("chat.welcomeHint"));

export const streamedRow = (reply) => h("div.message.theirs", null, h("div.bubble", null, reply));

/** The line under a message has its writer, its time, its buttons, and for operators a link to its run. */
function metaLine(item, tenant, actions) {
  const link = h("a", { href: runLink(item.run_id, { tenant }) }, t("chat.openRun"));
  const name = item.name && item.name !== session.me.id && h("span.cut", { title: item.name }, item.name);
  return h("div.meta", null, name, time(item.at), actions, session.may("operator") && link);
}

export function messageRow(item, tenant, actions) {
  const files = filesIn(item.data);
  // The transcript's text names each file in brackets, and here they are shown as files.
  const names = new Set(files.map((file) => `[${nameOf(file)}]`));
  const text = item.text.split("\n\n").filter((part) => !names.has(part));
  return h(
    "div.message.mine",
    null,
    files.map((file) => fileView(file, item.run_id, tenant)),
    text.join("") && h("div.bubble", null, plainText(text.join("\n\n"))),
    metaLine(item, tenant, actions),
  );
}

export function replyRow(item, tenant, actions) {
  const isOnlyFiles = [item.data].flat().every(isFile) && filesIn(item.data).length > 0;
  return h(
    "div.message.theirs",
    null,
    !isOnlyFiles && h("div.bubble", null, item.elements ? markdown(item.elements) : valueView(item.data)),
    filesIn(item.data).map((file) => fileView(file, item.run_id, tenant)),
    metaLine(item, tenant, actions),
  );
}

/** `state` is "running", "waiting", "done", "rejected" or "cancelled". A tool that has failed is "done" too. */
export const toolRow = (item, state) =>
  h(`div.tool.${state}`, null, t(`chat.tool.${state}`), h("code", null, item.text));

/** Show a question that is closed, or has gone on to someone else. */
export const closedQuestionRow = ({ question, at }) =>
  h(
    "div.message.theirs.asked",
    null,
    h("div.bubble", null, plainText(titleOf(question))),
    h(
      "div.meta",
      null,
      time(at),
      question.state !== "open" && h("span", null, t(`outcome.${question.state}`)),
    ),
  );

function answerContent(answer, question) {
  const verdict = answer?.approved ?? answer;
  if (question?.kind === "approval" && typeof verdict === "boolean") {
    const said = plainText(t(verdict ? "outcome.approved" : "outcome.rejected"));
    return [said, answerView(question, { answer })];
  }
  return typeof answer === "boolean" ? plainText(t(answer ? "yes" : "no")) : valueView(answer);
}

/** An answer quotes its question, unless that is right above. `asked` is the question's item, if shown. */
export function answerRow(item, tenant, asked, isRightAbove) {
  const quote = asked && !isRightAbove && h("q", null, titleOf(asked.question));
  const bubble = h("div.bubble", null, quote, answerContent(item.data, asked?.question));
  return h("div.message.mine", null, bubble, metaLine(item, tenant));
}

export function unsentRow(message, takeBack) {
  const refusal = [
    problem({ message: t("chat.refused", { why: message.problem }) }),
    h(
      "div.meta",
      null,
      button(t("chat.sendAgain"), () => sendAgain(message.id), "quiet"),
      button(t("chat.takeBack"), () => takeBack(message), "quiet"),
    ),
  ];
  const state = h("div.meta", null, t(message.problem ? "chat.retrying" : "chat.sending"));
  return h(
    "div.message.mine.unsent",
    null,
    message.files.map((file) => h("span.chip", null, h("span.cut", null, file.name))),
    message.text && h("div.bubble", null, plainText(message.text)),
    message.isRefused ? refusal : state,
  );
}

/** Give the key of the text that says how a run stands. */
function statusKey(run) {
  if (hasEnded(run)) return `chat.${run.status}`;
  if (run.waits_for === "staff") return "chat.waitsForStaff";
  if (run.at_work) return run.status === "queued" ? "chat.queued" : "chat.working";
  return run.wakes_at ? "chat.waitsUntil" : "chat.waits";
}

export function statusRow(id, run, tenant, actions) {
  const isStaffsTurn = run.waits_for === "staff" || run.status === "failed";
  const link = h("a", { href: runLink(id, { tenant }) }, t("chat.openRun"));
  return h(
    `div.standing.${run.at_work ? "running" : run.status}`,
    null,
    h("span", null, t(statusKey(run), { at: run.wakes_at && moment(run.wakes_at) })),
    run.error && h("span.hint.text", null, run.error),
    actions,
    isStaffsTurn && session.may("operator") && link,
  );
}
