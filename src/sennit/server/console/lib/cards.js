// The cards of questions. None moves or goes away, or a click meant for it could land on another.

import { get, path, post, session } from "./api.js";
import { fill, h, onChange } from "./dom.js";
import { draft } from "./drafts.js";
import { same } from "./format.js";
import { t } from "./i18n.js";
import { answerView, outcomeOf, outcomeView, verdictIn } from "./outcome.js";
import { controls, kindOf } from "./question.js";
import { linkToRun, subjectView, titleOf } from "./subject.js";

/** Longer than the time between the two clicks of a double click. */
const DOUBLE_CLICK_MS = 600;
let pause;

/**
 * The page around the cards can still move: a chat scrolls to its newest card, and a form opens or closes.
 * So for a moment after a click on one card's button, no card's button takes the pointer.
 */
function takeOneClick(event) {
  if (!event.detail || !event.target.closest("button")) return;
  if (event.detail > 1) {
    event.preventDefault();
    event.stopPropagation();
  }
  document.body.classList.add("clicked");
  clearTimeout(pause);
  pause = setTimeout(() => document.body.classList.remove("clicked"), DOUBLE_CLICK_MS);
}

/** Turn a form into a record of what was filled in. */
function frozen(form) {
  for (const button of form.querySelectorAll("button")) button.closest(".row, .end").remove();
  for (const problem of form.querySelectorAll(".problem")) problem.remove();
  for (const field of form.elements) field.disabled = true;
  return form;
}

class Card {
  element = h("article.card.question");
  isOpen = true;
  #isSending = false;
  #answersSent = 0;
  /** The first answer whose reply was lost, which the server may have taken. */
  #unconfirmed;
  /** The draft as it was when the card closed, in case the run turns the answer down. */
  #lastDraft;
  #wasTypedIn = false;
  #drawOutcome;
  #updates = Promise.resolve();
  #queuedUpdates = 0;

  constructor(question, onAnswer, look) {
    Object.assign(this, { onAnswer, look, draft: draft("question", question.id) });
    this.element.addEventListener("click", takeOneClick, { capture: true });
    this.element.addEventListener("input", () => (this.#wasTypedIn = true));
    const isOpen = (question.outcome?.state ?? "open") === "open";
    this.#open(question, isOpen);
    if (!isOpen) this.#close(outcomeOf(question));
  }

  /** Whether the card is up to date, given the question as a list of open ones has it, or undefined. */
  agreesWith(listed) {
    if (!listed) return !this.isOpen;
    return this.isOpen && listed.problem === this.question.problem && listed.to === this.question.to;
  }

  /** Ask the server how the question stands. A list cannot tell, since it may be older than an answer. */
  update() {
    if (this.#queuedUpdates > 1 || this.#isSending) return;
    this.#queuedUpdates++;
    // A failure here is the connection's, which the page reports. The next list tries again.
    this.#updates = this.#updates
      .then(() => this.#read())
      .catch(() => {})
      .finally(() => this.#queuedUpdates--);
  }

  /** Show more of a closed card's outcome. An answer's details are known once its run has read it. */
  showOutcome(outcome) {
    if (!this.isOpen) this.#drawOutcome(outcome);
  }

  /** `sent` is an answer that has just been refused or left with no reply. */
  async #read(sent = this.#unconfirmed) {
    const answersSent = this.#answersSent;
    const question = await get(path`questions/${this.question.id}`).catch((error) => {
      if ([403, 404].includes(error.status)) return { outcome: { state: "gone" } };
      throw error;
    });
    if (answersSent !== this.#answersSent) return; // this reply may be from before the answer
    const outcome = outcomeOf(question);
    if (outcome.state === "open") return void (this.agreesWith(question) || this.#open(question));
    const mayBeTaken = sent !== undefined && same(sent, this.#unconfirmed) && outcome.by === session.me.id;
    const isOwn = mayBeTaken && (outcome.value === null || verdictIn(outcome.value) === verdictIn(sent));
    this.#close(outcome, { wasLate: sent !== undefined && !isOwn, wasSent: isOwn });
  }

  #open(question, isOpen = true) {
    Object.assign(this, { question, isOpen: true });
    this.#unconfirmed = undefined;
    if (this.#lastDraft) this.draft.value ??= this.#lastDraft;
    const answer = (value) => this.#answer(value);
    this.controls = h("div.stack", null, isOpen && controls(question, answer, this.draft));
    this.element.ariaLabel = titleOf(question);
    this.element.classList.remove("closed");
    this.element.style.height = "";
    const { head, body } = subjectView(question, kindOf(question), { ...this.look, isOpen });
    fill(this.element, head, body, this.controls);
  }

  async #answer(value) {
    if (this.#isSending) return;
    this.#isSending = true;
    try {
      const outcome = outcomeOf(await post(path`questions/${this.question.id}/answer`, { value }));
      this.#answersSent++;
      // The run may have turned the answer down already. The next list then opens the card again.
      const own = { state: "answered", by: session.me.id, value };
      this.#close(outcome.state === "answered" ? outcome : own, { keepsForm: true });
    } catch (error) {
      const isLost = !error.isRefusal;
      if (isLost) this.#unconfirmed ??= value;
      if (isLost || [403, 404, 409].includes(error.status)) await this.#read(value).catch(() => {});
      if (this.isOpen) throw isLost ? new Error(t("question.unconfirmed")) : error;
    } finally {
      this.#isSending = false;
    }
    dispatchEvent(new Event("answered"));
    await this.onAnswer();
  }

  #close(outcome, { keepsForm = false, wasSent = keepsForm, wasLate = false } = {}) {
    if (!this.isOpen) return this.#drawOutcome(outcome);
    this.isOpen = false;
    const { controls, element, question } = this;
    const hadFocus = controls.contains(document.activeElement);
    if (element.isConnected) element.style.height = `${element.getBoundingClientRect().height}px`;
    // What the user sent stays in view, and what they did not get to send can still be copied.
    const form = this.#wasTypedIn || this.draft.value || keepsForm ? controls.querySelector("form") : null;
    const sent = keepsForm && form && frozen(form);
    const unsent =
      !wasSent && form && h("details", null, h("summary", null, t("outcome.unsent")), frozen(form));
    [this.#lastDraft, this.draft.value] = [this.draft.value, undefined];
    this.#drawOutcome = onChange((latest) => {
      const how = !sent && answerView(question, latest);
      fill(controls, sent, outcomeView(question, latest, wasLate), how, unsent);
    });
    this.#drawOutcome(outcome);
    element.classList.add("closed");
    if (hadFocus) controls.querySelector(".outcome").focus({ preventScroll: true });
  }
}

/**
 * The card of one question, which is open or has an `outcome`. It has an `element`, and `update()` asks the
 * server how the question stands. `isAlone` is for a card with no run or conversation around it.
 */
export const questionCard = (question, onAnswer, { isAlone = false } = {}) =>
  new Card(question, onAnswer, { isAlone, hasOrigin: isAlone });

function answeredView(question, isAlone) {
  const subject = h("div.stack");
  const drawSubject = () =>
    fill(subject, subjectView(question, kindOf(question), { isAlone: true, hasOrigin: true }).body);
  return h(
    "li",
    null,
    h(
      "div.row",
      null,
      h("details", { ontoggle: drawSubject }, h("summary.text", null, titleOf(question)), subject),
      isAlone && linkToRun(question),
    ),
    outcomeView(question, outcomeOf(question)),
    answerView(question, outcomeOf(question)),
  );
}

/**
 * `show` takes the open questions. An open card is left alone, so nothing typed is lost.
 * `showAnswered` takes those that have been answered, and lists the ones that have no card in `answered`.
 */
export function questionList(onAnswer, { isAlone = false } = {}) {
  const [element, answered] = [h("div.stack"), h("div")];
  const [cards, rows] = [new Map(), new Map()];
  const show = (questions) => {
    const listed = new Map(questions.map((question) => [question.id, question]));
    for (const [id, card] of cards) if (!card.agreesWith(listed.get(id))) card.update();
    for (const question of questions.filter(({ id }) => !cards.has(id))) {
      cards.set(question.id, new Card(question, onAnswer, { isAlone, hasOrigin: true }));
      element.append(cards.get(question.id).element);
    }
  };
  // A row is kept while its outcome stays the same, so one that the reader has unfolded stays so.
  const rowOf = (question) => {
    const outcome = outcomeOf(question);
    if (!same(rows.get(question.id)?.outcome, outcome))
      rows.set(question.id, { outcome, view: answeredView(question, isAlone) });
    return rows.get(question.id).view;
  };
  const drawAnswered = onChange((questions) => {
    const title = t(isAlone ? "inbox.answered" : "question.answered");
    const list = h("ul.card.answered", null, questions.map(rowOf));
    const section = h("section.part", { "aria-label": title }, h("h3", null, title), list);
    fill(answered, questions.length > 0 && section);
  });
  const showAnswered = (questions) => {
    for (const question of questions) cards.get(question.id)?.showOutcome(outcomeOf(question));
    drawAnswered(questions.filter(({ id }) => !cards.has(id)));
  };
  return { element, answered, show, showAnswered };
}

/** The questions of one run. `show` takes the run, and reads its answered questions when they may differ. */
export function runQuestions(onAnswer, signal) {
  const list = questionList(onAnswer);
  let last;
  const show = (run) => {
    list.show(run.questions);
    const state = [run.status, run.questions.map(({ id }) => id), run.status !== "running" && run.updated_at];
    if (same(last, state)) return;
    last = state;
    get(path`runs/${run.id}/outcomes`, { tenant: run.tenant }, signal).then(
      (questions) => last === state && list.showAnswered(questions),
      () => (last = undefined), // the page reports the connection, and its next update tries again
    );
  };
  return { element: h("div.stack", null, list.element, list.answered), show };
}
