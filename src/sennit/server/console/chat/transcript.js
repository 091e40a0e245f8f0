// Lays a conversation out in time order. A row is [key, data, draw], as `keyedList` takes it.

import { hasEnded } from "../lib/api.js";
import { questionCard } from "../lib/cards.js";
import { h, keyedList } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { growingMarkdown } from "../lib/markdown.js";
import { attempt, button } from "../lib/ui.js";
import { isMine } from "./conversation.js";
import { filesIn } from "./input.js";
import * as rows from "./rows.js";
import { keepingPlace, stickToEnd } from "./scrolling.js";

function toolState(item, run) {
  if (item.data.rejected) return "rejected";
  if (item.data.ended || run.status === "done") return "done";
  if (run.at_work) return "running";
  return run.status === "waiting" ? "waiting" : "cancelled";
}

export class Transcript {
  #list = h("div.rows");
  #show = keyedList(this.#list);
  #outlet = h("div");
  /** The { card, problem } of each question that has been open on this page, by the question's id. */
  #cards = new Map();
  /** The growing Markdown of each reply that is being streamed, by its speaker. */
  #streamed = new Map();
  element = h(
    "div.log",
    { role: "log", tabindex: 0, "aria-label": t("conversation") },
    this.#list,
    this.#outlet,
  );

  /** `actions` has `edit(item)`, `regenerate(item)` and `takeBack(message)`. */
  constructor(conversation, actions, signal) {
    this.conversation = conversation;
    this.feed = conversation.feed;
    this.actions = actions;
    this.scrollToEnd = stickToEnd(this.element, signal);
  }

  draw() {
    const { conversation, feed } = this;
    this.element.hidden = conversation.isMissing;
    this.#show([
      ...this.#openingRows(),
      ...(feed.view ? [...this.#historyRows(), ...this.#progressRows()] : []),
      ...conversation.pending.map((message) => this.#unsentRow(message)),
    ]);
  }

  /** A new conversation opens with whom it is with, and a long one with a button for its earlier messages. */
  #openingRows() {
    const { hasStarted, recipient } = this.conversation;
    if (!hasStarted && recipient) return [["welcome", recipient.name, () => rows.welcomeRow(recipient)]];
    return this.feed.earlier ? [["earlier", null, () => this.#earlierButton()]] : [];
  }

  /** Give a row for each item, and after the last item of a run that is not at work, how the run stands. */
  #historyRows() {
    const { items, view, working } = this.feed;
    const open = new Map(view.questions.map((question) => [question.id, question]));
    for (const [id, { card }] of this.#cards) if (card.isOpen && !open.has(id)) card.update();

    // A later entry of a Map replaces an earlier one, so these hold the last item of each key.
    const lastOfRun = new Map(items.map((item) => [this.feed.latestRunOf(item), item]));
    const questionItems = items.filter(({ role }) => role === "question");
    const lastOfQuestion = new Map(questionItems.map((item) => [item.question_id, item]));

    const history = [];
    for (const [index, item] of items.entries()) {
      const runId = this.feed.latestRunOf(item);
      const isLastOfRun = lastOfRun.get(runId) === item;
      const mayBeCard = lastOfQuestion.get(item.question_id) === item;
      const card = mayBeCard && this.#cardRow(item.question_id, open.get(item.question_id));
      history.push(card || this.#itemRow(item, items[index - 1], isLastOfRun));
      if (isLastOfRun && !working.includes(runId)) history.push(...this.#closingRows(runId, item));
    }
    // An open question whose item is on an earlier page must still be answerable.
    const unplaced = view.questions.filter(({ id }) => !lastOfQuestion.has(id));
    return [...history, ...unplaced.map((question) => this.#cardRow(question.id, question))];
  }

  #itemRow(item, previous, isLastOfRun) {
    const { items, runs, tenant } = this.feed;
    const run = runs.get(item.run_id) ?? { status: "done" };
    switch (item.role) {
      case "user":
        return this.#messageRow(item, run);
      case "assistant": {
        const isFinal = isLastOfRun && run.status === "done";
        const mayRegenerate = isFinal && this.#mayRegenerate(this.feed.latestRunOf(item));
        const draw = () => rows.replyRow(item, tenant, mayRegenerate && this.#regenerateButton());
        return [item.id, mayRegenerate, draw];
      }
      case "tool": {
        const state = toolState(item, run);
        return [item.id, state, () => rows.toolRow(item, state)];
      }
      case "question":
        return [item.id, item.question.state, () => rows.closedQuestionRow(item)];
      default: {
        const asked = items.find((each) => each.role === "question" && each.question_id === item.question_id);
        return [item.id, null, () => rows.answerRow(item, tenant, asked, asked === previous)];
      }
    }
  }

  #messageRow(item, run) {
    const mayEdit = item.is_input && this.conversation.mayReplace(run);
    const isEdited = item.is_input && item.run_id === this.conversation.editing?.run;
    const draw = () => {
      const edit = mayEdit && this.#actionButton("edit", item, this.actions.edit);
      const row = rows.messageRow(item, this.feed.tenant, edit);
      row.classList.toggle("edited", isEdited);
      return row;
    };
    return [item.id, [mayEdit, isEdited], draw];
  }

  #unsentRow(message) {
    return [`unsent ${message.id}`, message, () => rows.unsentRow(message, this.actions.takeBack)];
  }

  /** A card that has been on the page stays once it is closed, so that nothing moves under the pointer. */
  #cardRow(id, openQuestion) {
    // A question that comes back with a new problem, because its answer was turned down, gets a new card.
    if (openQuestion && this.#cards.get(id)?.problem !== openQuestion.problem) {
      const card = questionCard(openQuestion, () => this.feed.refresh());
      this.#cards.set(id, { card, problem: openQuestion.problem });
    }
    const { card, problem } = this.#cards.get(id) ?? {};
    return card && [`card ${id}`, problem, () => card.element];
  }

  /** Show the files that a run has made, or else why it has not replied. */
  #closingRows(id, lastItem) {
    const { runs, tenant } = this.feed;
    const run = runs.get(id);
    if (!run) return [];
    const files = this.#newFiles(id, lastItem);
    if (files.length) return [[`files ${id}`, files, () => rows.filesRow(files, id, tenant)]];
    const hasReplied = run.status === "done" && !lastItem.is_input;
    if (hasReplied || run.waits_for === "user") return [];
    const mayRegenerate = hasEnded(run) && this.#mayRegenerate(id);
    const mayStop = run.waits_for === "other" && isMine(run.owner);
    const stop = (item) => this.conversation.stop([item.run_id]);
    const draw = () =>
      rows.statusRow(id, run, tenant, [
        mayRegenerate && this.#regenerateButton(),
        mayStop && this.#actionButton("stop", lastItem, stop),
      ]);
    return [[`status ${id}`, [run, mayRegenerate], draw]];
  }

  /** Give the files in a run's output that are not shown above. A graph's state may keep older ones. */
  #newFiles(id, lastItem) {
    const { items, runs } = this.feed;
    const { files } = runs.get(id);
    if (!files.length) return [];
    const above = items.slice(0, items.indexOf(lastItem) + 1);
    const ofOtherRuns = above.filter((item) => this.feed.latestRunOf(item) !== id);
    const shown = filesIn([
      above.map((item) => item.data),
      ofOtherRuns.map((item) => runs.get(item.run_id)?.files),
    ]);
    return files.filter((file) => !shown.some((other) => other.$file === file.$file));
  }

  /** Show the replies that are being streamed, or else one line that says that work goes on. */
  #progressRows() {
    const { runs, tenant, streamedReplies, working } = this.feed;
    const before = this.#streamed;
    this.#streamed = new Map();
    const replies = streamedReplies.map(([speaker, { text }]) => {
      const reply = before.get(speaker) ?? growingMarkdown();
      this.#streamed.set(speaker, reply);
      reply.show(text);
      return [`streamed ${speaker}`, null, () => rows.streamedRow(reply.element)];
    });
    if (replies.length) return replies;
    const id = working.find((each) => runs.get(each).status !== "queued") ?? working[0];
    const run = runs.get(id);
    if (!run || run.waits_for === "user") return [];
    return [["working", [id, run], () => rows.statusRow(id, run, tenant)]];
  }

  /** Only the reply to the last message can be regenerated. */
  #mayRegenerate(id) {
    const { lastInput, runs } = this.feed;
    if (!lastInput || this.feed.latestRunOf(lastInput) !== id) return false;
    return this.conversation.mayReplace(runs.get(id));
  }

  #regenerateButton() {
    return this.#actionButton("regenerate", this.feed.lastInput, this.actions.regenerate);
  }

  #actionButton(name, item, work) {
    const onclick = attempt(this.#outlet, () => work(item));
    const attributes = { type: "button", onclick, "data-key": `${name} ${item.id}` };
    return h("button.quiet", attributes, t(`chat.${name}`));
  }

  #earlierButton() {
    const outlet = h("div");
    const showEarlier = attempt(outlet, () => keepingPlace(this.element, () => this.feed.readEarlier()));
    return h("div.earlier", null, button(t("conversation.earlier"), showEarlier), outlet);
  }
}
