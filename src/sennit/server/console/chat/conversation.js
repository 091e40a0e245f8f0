// The state of one conversation: what the server has of it, and the messages that are on their way there.

import { path, post, session } from "../lib/api.js";
import { draft } from "../lib/drafts.js";
import { randomId } from "../lib/ids.js";
import { storage } from "../lib/storage.js";
import { Feed } from "./feed.js";
import { outbox, sendMessage, unsent } from "./outbox.js";

const LAST_RECIPIENT = "sennit recipient";

/** Tell whether a run or a thread is the signed-in person's. The local link's have no owner. */
export const isMine = (owner) => owner === (session.me.tenant === null ? null : session.me.id);

export class Conversation {
  /** Whether the address names a thread that has been deleted, is someone else's, or never was. */
  isMissing = false;
  /** The server has taken these messages, and the feed has yet to show them. */
  #accepted = [];
  /** The name of the runnable that a new conversation is with. Another tab's choice must not change it. */
  #chosen;

  /** With no `thread`, it is a new conversation, which starts with its first message. */
  constructor({ thread, tenant, runnables, preferred, onChange, signal }) {
    Object.assign(this, { tenant, runnables, onChange });
    this.#chosen = preferred ?? storage.get(LAST_RECIPIENT);
    this.hasStarted = Boolean(thread);
    this.thread = thread ?? randomId("chat-");
    this.feed = new Feed(this.thread, tenant, onChange, signal);
    outbox.addEventListener("change", ({ detail }) => this.#onOutboxChange(detail), { signal });
  }

  /** Give a draft of this conversation. All new conversations share theirs, since none has an address yet. */
  draft(kind, ...name) {
    return draft(kind, this.tenant, this.hasStarted ? this.thread : null, ...name);
  }

  /** The messages that have been sent from this browser, and are not in the feed yet. */
  get pending() {
    const messages = [...this.#accepted, ...unsent().filter((message) => this.#isHere(message))];
    return messages.filter(({ id }) => !this.feed.runs.has(id));
  }

  /** The { run, runnable, input } of the message that is being edited, if one is. */
  get editing() {
    return this.draft("editing").value;
  }

  set editing(value) {
    this.draft("editing").value = value;
    this.onChange();
  }

  /** Tell whether a run can be edited or regenerated. Only one such change may be under way. */
  mayReplace(run) {
    const isReplacing = this.pending.some((message) => message.replacing);
    return isMine(run.owner) && Boolean(this.runnable(run.runnable)) && !isReplacing;
  }

  runnable(name) {
    return this.runnables.find((each) => each.name === name);
  }

  /** The runnable that the next message goes to, which on a thread is the one that had the last. */
  get recipient() {
    const chosen = this.runnable(this.#chosen) ?? this.runnables[0];
    if (!this.hasStarted) return chosen;
    const { items, runs, view } = this.feed;
    const last = this.feed.lastInput ?? items.at(-1);
    const name = runs.get(last?.run_id)?.runnable ?? this.pending.at(-1)?.runnable;
    // A first message that was refused and taken back leaves no trace of whom it was for.
    if (!name && !view) return chosen;
    return this.runnable(name);
  }

  choose(name) {
    this.#chosen = name;
    storage.set(LAST_RECIPIENT, name);
    this.onChange();
  }

  async update() {
    if (!this.hasStarted) return;
    // These are noted first, because the server's answer says nothing of a message that arrives meanwhile.
    const accepted = this.#accepted;
    const hadPending = this.pending.length > 0;
    try {
      await this.feed.refresh();
      this.#accepted = this.#accepted.filter((message) => !accepted.includes(message));
      this.isMissing = false;
      if (this.#awaitsFirstMessage.value) this.#awaitsFirstMessage.value = undefined;
    } catch (error) {
      if (error.status !== 404) throw error;
      this.isMissing = !this.#awaitsFirstMessage.value && !hadPending;
    }
    this.onChange();
  }

  send(message) {
    if (!this.hasStarted) {
      this.hasStarted = true;
      this.#awaitsFirstMessage.value = true;
      storage.set(LAST_RECIPIENT, message.runnable);
    }
    sendMessage({ ...message, tenant: this.tenant, thread: this.thread });
  }

  async stop(runIds) {
    // The last goes first, or it would begin as soon as the one before it has stopped.
    for (const id of runIds.toReversed()) await post(path`runs/${id}/cancel`, {}, { tenant: this.tenant });
    await this.feed.refresh();
  }

  /** This draft is true from the first message until the server has the thread, which is not missing. */
  get #awaitsFirstMessage() {
    return this.draft("awaits first message");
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
