// The state of one conversation: what the server has of it, and the messages that are on their way there.

import { path, post } from "../lib/api.js";
import { draft } from "../lib/drafts.js";
import { randomId } from "../lib/ids.js";
import { Feed } from "./feed.js";
import { outbox, sendMessage, unsent } from "./outbox.js";

export class Conversation {
  /** Whether the address names a thread that has been deleted, is someone else's, or never was. */
  isMissing = false;
  /** The server has taken these messages, and the feed has yet to show them. */
  #accepted = [];
  /** Whether its user has written to the thread, which the server knows only once a message has arrived. */
  #isWrittenTo;
  #chosen = draft("chosen runnable");

  /** With no `thread`, it is a new conversation, which starts with its first message. */
  constructor({ thread, tenant, runnables, onChange, signal }) {
    Object.assign(this, { tenant, runnables, onChange });
    this.hasStarted = Boolean(thread);
    this.thread = thread ?? randomId("chat-");
    this.feed = new Feed(this.thread, tenant, onChange, signal);
    this.#isWrittenTo = this.pending.length > 0 || this.draft("message").value !== undefined;
    outbox.addEventListener("change", ({ detail }) => this.#onOutboxChange(detail), { signal });
  }

  /** A draft of this conversation. All new conversations share theirs, since none has an address yet. */
  draft(kind, ...name) {
    return draft(kind, this.tenant, this.hasStarted ? this.thread : null, ...name);
  }

  /** The messages that have been sent from this browser, and are not in the feed yet. */
  get pending() {
    const messages = [...this.#accepted, ...unsent().filter((message) => this.#isHere(message))];
    return messages.filter(({ id }) => !this.feed.runs.has(id));
  }

  runnable(name) {
    return this.runnables.find((each) => each.name === name);
  }

  /** The runnable that the next message goes to, which on a thread is the one that had the last. */
  get recipient() {
    const chosen = this.runnable(this.#chosen.value) ?? this.runnables[0];
    if (!this.hasStarted) return chosen;
    const { items, runs, view } = this.feed;
    const last = this.feed.lastInput ?? items.at(-1);
    const name = runs.get(last?.run_id)?.runnable ?? this.pending.at(-1)?.runnable;
    return name || view ? this.runnable(name) : chosen;
  }

  choose(name) {
    this.#chosen.value = name;
  }

  async update() {
    if (!this.hasStarted) return;
    const [accepted, hadPending] = [this.#accepted, this.pending.length > 0];
    try {
      await this.feed.refresh();
      this.#accepted = this.#accepted.filter((message) => !accepted.includes(message));
      this.isMissing = false;
    } catch (error) {
      if (error.status !== 404) throw error;
      const awaitsFirstMessage = this.#isWrittenTo && !this.feed.view;
      this.isMissing = !awaitsFirstMessage && !hadPending;
    }
    this.onChange();
  }

  send(message) {
    this.hasStarted = this.#isWrittenTo = true;
    sendMessage({ ...message, tenant: this.tenant, thread: this.thread });
  }

  async stop(runIds) {
    // The last goes first, or it would begin as soon as the one before it has stopped.
    for (const id of runIds.toReversed()) await post(path`runs/${id}/cancel`, {}, { tenant: this.tenant });
    await this.feed.refresh();
  }

  #isHere({ thread, tenant }) {
    return thread === this.thread && tenant === this.tenant;
  }

  #onOutboxChange(accepted) {
    if (accepted && this.#isHere(accepted)) {
      this.#accepted = [...this.#accepted, accepted];
      // A failure here is the connection's, which the page's polling reports.
      this.update().catch(() => {});
    }
    this.onChange();
  }
}
