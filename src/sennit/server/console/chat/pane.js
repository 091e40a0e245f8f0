// One conversation: its heading, its transcript and the box to write in.

import { del, path, poll, post, put, send, session } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { draft } from "../lib/drafts.js";
import { upload } from "../lib/files.js";
import { keepTyped } from "../lib/form.js";
import { t } from "../lib/i18n.js";
import { attempt, button, dialog, empty, hint, labelled, select } from "../lib/ui.js";
import { composer } from "./composer.js";
import { Feed } from "./feed.js";
import { filesIn, hasHiddenParts, inputOf } from "./input.js";
import { outbox, randomId, sendMessage, unsent, withdraw } from "./outbox.js";
import { nameOf } from "./threads.js";
import { isMine, Transcript } from "./transcript.js";

const POLL_SECONDS = 1.5;

/** A reference works only for whoever has uploaded the file lately, so an earlier message's are sent anew. */
async function uploadAgain({ data, run_id: run }, tenant) {
  for (const { $file: hash, name, media_type: type } of filesIn(data)) {
    const response = await send("GET", path`runs/${run}/files/${hash}`, { query: { tenant } });
    await upload(new File([await response.blob()], name ?? "", { type }), { tenant });
  }
}

export class Pane {
  #head = h("header");
  #foot = h("footer");
  #outlet = h("div");
  #stop = h("span");
  #box = null;
  #hasStarted;
  /** The server has taken these messages, and the feed has yet to show them. */
  #accepted = [];

  /** With no `thread`, it is a new conversation, which gets one with its first message. */
  constructor({ thread, tenant, runnables, preferred, page, signal }) {
    Object.assign(this, { tenant, runnables, page, signal });
    this.#hasStarted = Boolean(thread);
    this.chosen = draft("chosen runnable");
    if (preferred) this.chosen.value = preferred;
    this.feed = new Feed(thread ?? randomId("chat-"), tenant, () => signal.aborted || this.#draw(), signal);
    outbox.addEventListener("change", ({ detail }) => this.#onOutboxChange(detail), { signal });
    this.editing = draft("editing", tenant, this.feed.thread);
    const actions = {
      canReplace: (run) => isMine(run.owner) && Boolean(this.#runnable(run.runnable)) && !this.#isReplacing(),
      edit: (item) => this.#edit(item),
      regenerate: (item) => this.#regenerate(item),
      takeBack: (message) => this.#takeBack(message),
    };
    this.transcript = new Transcript(actions, signal);
    this.element = h("section.pane", null, this.#head, this.transcript.element, this.#outlet, this.#foot);
  }

  async open() {
    await this.#update();
    this.#draw();
    poll(() => this.#update(), POLL_SECONDS, this.signal);
    return this.element;
  }

  focus() {
    this.#box?.focus();
  }

  async #update() {
    if (!this.#hasStarted) return;
    const [accepted, wasPending] = [this.#accepted, this.#pending().length > 0];
    try {
      await this.feed.refresh();
      this.#accepted = this.#accepted.filter((message) => !accepted.includes(message));
      this.isGone = false;
    } catch (error) {
      if (error.status !== 404) throw error;
      // A thread exists only once its first message has arrived, which may first have to be changed.
      if (wasPending) this.isGone = false;
      else this.isGone = this.feed.view !== null || this.isGone !== false;
    }
    if (!this.signal.aborted) this.#draw();
  }

  #isHere({ thread, tenant }) {
    return thread === this.feed.thread && tenant === this.tenant;
  }

  #pending() {
    const messages = [...this.#accepted, ...unsent().filter((message) => this.#isHere(message))];
    return messages.filter(({ id }) => !this.feed.runs.has(id));
  }

  #onOutboxChange(accepted) {
    if (accepted && this.#isHere(accepted)) {
      this.#accepted = [...this.#accepted, accepted];
      // A failure here is the connection's, which the polling reports.
      this.#update().catch(() => {});
    }
    this.#draw();
  }

  #send(message) {
    sendMessage({ ...message, tenant: this.tenant, thread: this.feed.thread });
    this.transcript.scrollToEnd();
  }

  #runnable(name) {
    return this.runnables.find((each) => each.name === name);
  }

  #isReplacing() {
    return this.#pending().some((message) => message.replacing);
  }

  #draw() {
    const { feed } = this;
    this.#drawHead([feed.view?.thread, this.#hasStarted]);
    this.transcript.element.hidden = this.isGone;
    this.transcript.draw(feed, this.#pending(), this.editing.value?.run);
    this.#drawStop(Object.keys(feed.view?.runs ?? {}).filter((id) => feed.runs.get(id).at_work));
    this.#drawFoot([this.isGone, this.editing.value, this.#speaker()?.name]);
  }

  #drawHead = onChange(([thread, hasStarted]) => {
    const back = h("a.back", { href: "#/conversations" }, t("chat.all"));
    const title = h("h1.cut", null, thread ? nameOf(thread) : t(hasStarted ? "conversation" : "chat.new"));
    const tools = thread && [
      thread.deleted && h("span.badge.cancelled", null, t("chat.deleted")),
      button(t("chat.rename"), () => this.#rename(thread), "quiet"),
      !thread.deleted && button(t("chat.delete"), () => this.#delete(), "quiet"),
    ];
    fill(this.#head, back, title, h("div.row.push", null, hasStarted ? tools : this.#picker()));
    if (thread) this.page.onChanged();
  });

  #picker() {
    const onchange = (event) => {
      this.chosen.value = event.target.value;
      this.#draw();
    };
    const names = this.runnables.map(({ name }) => [name, name]);
    return names.length > 0 && labelled(t("chat.with"), select(names, this.#speaker().name, { onchange }));
  }

  #drawStop = onChange((ids) => {
    const cancel = (id) => post(path`runs/${id}/cancel`, {}, { tenant: this.tenant });
    // The last goes first, or it would begin as soon as the one before it has stopped.
    const stop = attempt(this.#outlet, async () => {
      for (const id of ids.toReversed()) await cancel(id);
      await this.feed.refresh();
    });
    fill(this.#stop, ids.length > 0 && button(t("chat.stop"), stop));
  });

  /** The runnable that the next message goes to, which on a thread is the one that had the last. */
  #speaker() {
    if (!this.#hasStarted) return this.#runnable(this.chosen.value) ?? this.runnables[0];
    const { items, runs } = this.feed;
    const last = items.findLast((item) => item.is_input) ?? items.at(-1);
    const name = runs.get(last?.run_id)?.runnable ?? this.#pending().at(-1)?.runnable;
    return this.#runnable(name ?? this.#box?.runnable);
  }

  #drawFoot = onChange(([isGone, editing]) => {
    const runnable = this.#runnable(editing?.runnable) ?? this.#speaker();
    this.#box = !isGone && runnable ? (editing ? this.#editor(runnable, editing) : this.#writer(runnable)) : null;
    if (isGone) return fill(this.#foot, empty(t("chat.gone"), t("chat.goneHint")));
    const owner = this.feed.view?.thread.owner;
    const note = editing ? t("chat.editHint") : owner && !isMine(owner) && t("chat.notYours", { owner });
    return fill(this.#foot, this.#box ? [note && hint(note), this.#box.element] : hint(t("chat.readOnly")));
  });

  #writer(runnable) {
    const drafts = () => {
      const thread = this.#hasStarted ? this.feed.thread : null;
      return {
        message: draft("message", this.tenant, thread),
        fields: draft("message fields", this.tenant, thread, runnable.name),
      };
    };
    const onSend = (message) => {
      const isFirst = !this.#hasStarted;
      if (isFirst) drafts().fields.value = undefined;
      this.#hasStarted = true;
      if (isFirst) this.page.onStarted(this.feed.thread);
      this.#send(message);
    };
    const input = this.feed.items.findLast((item) => item.is_input)?.data ?? this.#pending().at(-1)?.input;
    const box = composer({ runnable, tenant: this.tenant, input, drafts, onSend, label: t("chat.send"), actions: this.#stop });
    return Object.assign(box, { runnable: runnable.name });
  }

  #editDrafts() {
    const names = [this.tenant, this.feed.thread];
    return { message: draft("edit", ...names), fields: draft("edit fields", ...names) };
  }

  #editor(runnable, { run, input }) {
    const onSend = (message) => {
      this.#send({ ...message, replacing: run });
      this.#endEdit();
    };
    const actions = button(t("chat.cancelEdit"), () => this.#endEdit());
    const drafts = () => this.#editDrafts();
    return composer({ runnable, tenant: this.tenant, input, drafts, onSend, label: t("chat.sendEdit"), actions });
  }

  #endEdit() {
    for (const each of [this.editing, ...Object.values(this.#editDrafts())]) each.value = undefined;
    this.#draw();
    this.focus();
  }

  #beginEdit(editing) {
    this.#endEdit();
    this.editing.value = editing;
    this.#draw();
    this.focus();
  }

  async #edit(item) {
    if (this.editing.value?.run === item.run_id) return this.focus();
    await uploadAgain(item, this.tenant);
    this.#beginEdit({ run: item.run_id, runnable: this.feed.runs.get(item.run_id).runnable, input: item.data });
    return this.#box.putInput(item.data);
  }

  async #regenerate(item) {
    // What this reader cannot see of the message has to be given again.
    if (hasHiddenParts(item.data)) return this.#edit(item);
    await uploadAgain(item, this.tenant);
    const { runnable } = this.feed.runs.get(item.run_id);
    const text = inputOf(this.#runnable(runnable)).wordsOf(item.data);
    return this.#send({ runnable, input: item.data, replacing: item.run_id, text, files: filesIn(item.data) });
  }

  /** Put a message that the server has refused back into the box. */
  #takeBack(message) {
    const { id, replacing: run, runnable, input } = message;
    if (run) this.#beginEdit({ run, runnable, input });
    this.#box?.put(message);
    withdraw(id);
    this.focus();
  }

  #rename(thread) {
    const typed = draft("title", this.tenant, thread.id);
    const title = keepTyped(h("input", { name: "title", maxlength: 256, value: thread.title ?? "" }), typed);
    dialog(t("chat.rename"), labelled(t("chat.title"), title), t("settings.save"), async () => {
      await put(path`threads/${thread.id}/title`, { title: title.value.trim() || null }, { tenant: this.tenant });
      typed.value = undefined;
      await this.feed.refresh();
    });
  }

  #delete() {
    const why = t(session.may("operator") ? "chat.deleteHintOperator" : "chat.deleteHint");
    dialog(t("chat.deleteTitle"), hint(why), t("chat.delete"), async () => {
      await del(path`threads/${this.feed.thread}`, { tenant: this.tenant });
      this.page.onDeleted();
    });
  }
}
