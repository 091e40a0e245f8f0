// Lays a conversation out in time order. A row is drawn again only if it has changed.

import { hasEnded, session } from "../lib/api.js";
import { questionCard } from "../lib/cards.js";
import { h, keyedList } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { growingMarkdown } from "../lib/markdown.js";
import { attempt, button } from "../lib/ui.js";
import { filesIn } from "./input.js";
import * as rows from "./rows.js";

const NEAR_THE_END = 60;

/** The local link has no caller, and so neither have its runs. */
export const isMine = (owner) => owner === (session.me.tenant === null ? null : session.me.id);

function toolState(item, run) {
  if (item.data.rejected) return "rejected";
  if (item.data.ended || run.status === "done") return "done";
  return run.at_work ? "running" : run.status === "waiting" ? "waiting" : "cancelled";
}

export class Transcript {
  #list = h("div.rows");
  #show = keyedList(this.#list);
  #outlet = h("div");
  #cards = new Map();
  #replies = new Map();
  #isAtEnd = true;
  element = h(
    "div.log",
    { role: "log", tabindex: 0, "aria-label": t("conversation") },
    this.#list,
    this.#outlet,
  );

  /** `actions` has `canReplace(run)`, `edit(item)`, `regenerate(item)`, `stop(item)` and `takeBack(message)`. */
  constructor(actions, signal) {
    this.actions = actions;
    const { element } = this;
    // Stay at the newest message while the log grows, unless the reader has scrolled up.
    let top = 0;
    element.addEventListener("scroll", () => {
      const isNearEnd = element.scrollHeight - element.scrollTop - element.clientHeight < NEAR_THE_END;
      this.#isAtEnd = isNearEnd || (this.#isAtEnd && element.scrollTop >= top);
      top = element.scrollTop;
    });
    const growth = new ResizeObserver(() => this.#isAtEnd && this.scrollToEnd());
    for (const each of [element, this.#list, this.#outlet]) growth.observe(each);
    signal.addEventListener("abort", () => growth.disconnect());
  }

  scrollToEnd() {
    this.#isAtEnd = true;
    this.element.scrollTop = this.element.scrollHeight;
  }

  /** The `pending` messages are not in the feed yet, and the message of the run `editing` is being edited. */
  draw(feed, pending, editing) {
    Object.assign(this, { feed, editing });
    const unsent = pending.map((message) => [
      `unsent ${message.id}`,
      message,
      () => rows.unsentRow(message, this.actions.takeBack),
    ]);
    const earlier = feed.earlier ? [["earlier", null, () => this.#earlierButton()]] : [];
    this.#show([...earlier, ...(feed.view ? this.#rows() : []), ...unsent]);
  }

  /** Each row is [key, data, draw]. What a run is doing now stands after its last item, or else at the end. */
  #rows() {
    const { items, view, working } = this.feed;
    const lastOfRun = new Map(items.map((item) => [this.#latestOf(item), item]));
    const asked = new Map(
      items.filter(({ role }) => role === "question").map((item) => [item.question_id, item]),
    );
    const open = new Map(view.questions.map((question) => [question.id, question]));
    for (const [id, { card }] of this.#cards) if (card.isOpen && !open.has(id)) card.update();
    const placed = items.flatMap((item, index) => {
      const run = this.#latestOf(item);
      const isLast = lastOfRun.get(run) === item;
      const isCard = item.role === "question" && asked.get(item.question_id) === item;
      const card = isCard && this.#cardRow(item.question_id, open.get(item.question_id));
      const ending = isLast && !working.includes(run) ? this.#ending(run, item) : [];
      return [card || this.#itemRow(item, index, isLast), ...ending];
    });
    const elsewhere = view.questions.filter(({ id }) => !asked.has(id));
    return [...placed, ...elsewhere.map((each) => this.#cardRow(each.id, each)), ...this.#work(working)];
  }

  /** The id of the item's run, or of the latest that has continued it. */
  #latestOf(item) {
    return this.feed.runs.get(item.run_id)?.latest ?? item.run_id;
  }

  #itemRow(item, index, isLast) {
    const { items, runs, tenant } = this.feed;
    const run = runs.get(item.run_id) ?? { status: "done" };
    switch (item.role) {
      case "user": {
        const mayEdit = item.is_input && this.actions.canReplace(run);
        const isEdited = item.is_input && item.run_id === this.editing;
        const draw = () => {
          const row = rows.messageRow(item, tenant, mayEdit && this.#action("chat.edit", "edit", item));
          row.classList.toggle("edited", isEdited);
          return row;
        };
        return [item.id, [mayEdit, isEdited], draw];
      }
      case "assistant": {
        const isOffered = isLast && run.status === "done" && this.#mayRegenerate(this.#latestOf(item));
        return [item.id, isOffered, () => rows.replyRow(item, tenant, isOffered && this.#regenerateButton())];
      }
      case "tool":
        return [item.id, toolState(item, run), () => rows.toolRow(item, toolState(item, run))];
      case "question":
        return [item.id, item.question.state, () => rows.closedQuestionRow(item)];
      default: {
        const question = items.find(
          (each) => each.role === "question" && each.question_id === item.question_id,
        );
        return [item.id, null, () => rows.answerRow(item, tenant, question, question === items[index - 1])];
      }
    }
  }

  /** A card that has been on the page stays once it is closed, so that nothing moves under the pointer. */
  #cardRow(id, question) {
    if (question && this.#cards.get(id)?.problem !== question.problem) {
      const card = questionCard(question, () => this.feed.refresh());
      this.#cards.set(id, { card, problem: question.problem });
    }
    const { card, problem } = this.#cards.get(id) ?? {};
    return card && [`card ${id}`, problem, () => card.element];
  }

  /** The files that a run has made, and why it has not replied. */
  #ending(id, lastItem) {
    const { runs, tenant } = this.feed;
    const run = runs.get(id);
    if (!run) return [];
    const files = this.#newFiles(id, lastItem);
    if (files.length) return [[`files ${id}`, files, () => rows.filesRow(files, id, tenant)]];
    const hasSaidAll = run.status === "done" ? !lastItem.is_input : run.waits_for === "user";
    if (hasSaidAll) return [];
    const mayRegenerate = hasEnded(run) && this.#mayRegenerate(id);
    const mayStop = run.waits_for === "other" && isMine(run.owner);
    const actions = () => [
      mayRegenerate && this.#regenerateButton(),
      mayStop && this.#action("chat.stop", "stop", lastItem),
    ];
    return [[`standing ${id}`, [run, mayRegenerate], () => rows.standingRow(id, run, tenant, actions())]];
  }

  /** The files in a run's output that are not shown above. A graph's state may keep those of earlier turns. */
  #newFiles(id, lastItem) {
    const { items, runs } = this.feed;
    const { files } = runs.get(id);
    if (!files.length) return [];
    const outputOf = (item) => this.#latestOf(item) !== id && runs.get(item.run_id)?.files;
    const shown = items
      .slice(0, items.indexOf(lastItem) + 1)
      .flatMap((item) => filesIn([item.data, outputOf(item)]));
    return files.filter((file) => !shown.some((other) => other.$file === file.$file));
  }

  /** The replies that are being written, or else one line that says that work goes on. */
  #work(working) {
    const { runs, tenant, writing } = this.feed;
    this.#replies = new Map(writing.map(([key]) => [key, this.#replies.get(key) ?? growingMarkdown()]));
    const replies = writing.map(([key, { text }]) => {
      const reply = this.#replies.get(key);
      reply.show(text);
      return [`live ${key}`, null, () => h("div.message.theirs", null, h("div.bubble", null, reply.element))];
    });
    const id = working.find((each) => runs.get(each).status !== "queued") ?? working[0];
    if (replies.length || !id || runs.get(id).waits_for === "user") return replies;
    return [["working", [id, runs.get(id)], () => rows.standingRow(id, runs.get(id), tenant)]];
  }

  #mayRegenerate(id) {
    const { lastInput, runs } = this.feed;
    return Boolean(lastInput) && this.#latestOf(lastInput) === id && this.actions.canReplace(runs.get(id));
  }

  #regenerateButton() {
    return this.#action("chat.regenerate", "regenerate", this.feed.lastInput);
  }

  #action(label, name, item) {
    const onclick = attempt(this.#outlet, () => this.actions[name](item));
    return h("button.quiet", { type: "button", onclick, "data-key": `${name} ${item.id}` }, t(label));
  }

  /** What the reader was looking at stays where it is. */
  #earlierButton() {
    const { element } = this;
    const outlet = h("div");
    const showEarlier = async () => {
      const fromEnd = element.scrollHeight - element.scrollTop;
      await this.feed.readEarlier();
      element.scrollTop = element.scrollHeight - fromEnd;
    };
    return h("div.earlier", null, button(t("conversation.earlier"), attempt(outlet, showEarlier)), outlet);
  }
}
