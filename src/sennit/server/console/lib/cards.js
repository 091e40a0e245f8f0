// The cards of questions. None moves or goes away, or a click meant for it could land on another.

import { get, path, post, session } from "./api.js";
import { fill, h } from "./dom.js";
import { moment } from "./format.js";
import { t } from "./i18n.js";
import { controls, kindOf } from "./question.js";
import { hint, runLink } from "./ui.js";
import { valueView } from "./value.js";

/** Longer than the time between the two clicks of a double click. */
const DOUBLE_CLICK_MS = 600;
const VERDICTS = {
  approval: ["outcome.rejected", "outcome.approved"],
  in_doubt: ["outcome.didNotHappen", "outcome.happened"],
  for_real: ["outcome.refused", "outcome.fired"],
  ask: ["outcome.no", "outcome.yes"],
};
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

function outcomeView(question, { state, by, value }, wasLate) {
  const kind = kindOf(question);
  const verdict = value?.approved ?? value?.happened ?? value;
  let key = `outcome.${state}`;
  if (kind === "for_real" && value?.happened) key = "outcome.pretended";
  else if (typeof verdict === "boolean") key = VERDICTS[kind][Number(verdict)];
  return h(
    "p.outcome",
    { role: "status", tabindex: -1 },
    h(verdict === false ? "strong.refused" : "strong", null, t(key)),
    state === "answered" && by && h("span", null, t("outcome.by", { who: by })),
    wasLate && h("span.hint", null, t("outcome.late")),
  );
}

function subjectView(question, isAlone) {
  const kind = kindOf(question);
  const about = question.about !== null && h("div.about", { tabindex: 0 }, valueView(question.about));
  const link = runLink(question.run_id, { tenant: question.tenant });
  return [
    h(
      "div.row.hint",
      null,
      h(`span.badge.${kind === "in_doubt" ? "failed" : "waiting"}`, null, t(`question.${kind}`)),
      question.to && h("span", null, t("question.to", { role: question.to })),
      question.expires_at && h("span", null, t("question.expires", { at: moment(question.expires_at) })),
      isAlone && session.may("operator") && h("a.push.code", { href: link }, question.run_id),
    ),
    h("h2.text", null, question.prompt),
    kind === "in_doubt" && hint(t("question.doubtHint")),
    question.problem && h("p.problem", null, question.problem),
    about &&
      (isAlone
        ? about
        : h("details", { open: kind !== "ask" }, h("summary", null, t("question.about")), about)),
  ];
}

class Card {
  element = h("article.card.question");
  isOpen = true;
  #isSending = false;
  #answersSent = 0;
  #updates = Promise.resolve();
  #queuedUpdates = 0;

  constructor(question, onAnswer, isAlone) {
    Object.assign(this, { onAnswer, isAlone });
    this.element.addEventListener("click", takeOneClick, { capture: true });
    this.#open(question);
    if (question.outcome && question.outcome.state !== "open") this.#close(question.outcome, {});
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

  async #read(wasLate = false) {
    const answersSent = this.#answersSent;
    const question = await get(path`questions/${this.question.id}`).catch((error) => {
      if ([403, 404].includes(error.status)) return { outcome: { state: "gone" } };
      throw error;
    });
    if (answersSent !== this.#answersSent) return; // this reply may be from before the answer
    if (question.outcome.state !== "open") this.#close(question.outcome, { wasLate });
    else if (!this.agreesWith(question)) this.#open(question);
  }

  #open(question) {
    Object.assign(this, { question, isOpen: true });
    this.controls = h("div.stack", null, controls(question, (value) => this.#answer(value)));
    this.element.ariaLabel = question.prompt;
    this.element.classList.remove("closed");
    fill(this.element, subjectView(question, this.isAlone), this.controls);
  }

  async #answer(value) {
    if (this.#isSending) return;
    this.#isSending = true;
    try {
      await post(path`questions/${this.question.id}/answer`, { value });
      this.#answersSent++;
      this.#close({ state: "answered", by: session.me.id, value }, { isOwn: true });
    } catch (error) {
      if (error.status === 409) await this.#read(true);
      if (this.isOpen) throw error;
    } finally {
      this.#isSending = false;
    }
    dispatchEvent(new Event("answered"));
    await this.onAnswer();
  }

  #close(outcome, { isOwn = false, wasLate = false }) {
    if (!this.isOpen) return;
    this.isOpen = false;
    const { controls } = this;
    const hadFocus = controls.contains(document.activeElement);
    const view = outcomeView(this.question, outcome, wasLate);
    controls.style.minHeight = `${controls.getBoundingClientRect().height}px`;
    // What the user filled in and sent stays in view.
    const sent = isOwn && controls.querySelector("form");
    if (sent) {
      for (const button of sent.querySelectorAll("button")) button.closest(".row, .end").remove();
      for (const field of sent.elements) field.disabled = true;
    }
    fill(controls, sent, view);
    this.element.classList.add("closed");
    if (hadFocus) view.focus({ preventScroll: true });
  }
}

/**
 * The card of one question, which is open or has an `outcome`. It has an `element`, and `update()` asks the
 * server how the question stands. `isAlone` adds whom it is for, which a run's page or a chat shows already.
 */
export const questionCard = (question, onAnswer, { isAlone = false } = {}) =>
  new Card(question, onAnswer, isAlone);

/** `show` takes the open questions. An open card is left alone, so nothing typed is lost. */
export function questionList(onAnswer, { isAlone = false } = {}) {
  const element = h("div.stack");
  const cards = new Map();
  const show = (questions) => {
    const listed = new Map(questions.map((question) => [question.id, question]));
    for (const [id, card] of cards) if (!card.agreesWith(listed.get(id))) card.update();
    for (const question of questions.filter(({ id }) => !cards.has(id))) {
      cards.set(question.id, new Card(question, onAnswer, isAlone));
      element.append(cards.get(question.id).element);
    }
  };
  return { element, show };
}
