// The messages that the server has not confirmed. Each has its run's id from the start, and the same id twice
// is one run. So a message can be sent again after a lost reply, a reload or a restart, and arrives once.

import { post } from "../lib/api.js";
import { draft } from "../lib/drafts.js";

export const randomId = (prefix) => prefix + crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);

/** Sending the same request again would get the same reply. */
const isRefusal = ({ status }) => status >= 400 && status < 500 && ![401, 408].includes(status);

export class Outbox {
  #isSending = false;

  /** `feed` is the conversation, in which a message that has arrived shows up. */
  constructor(feed) {
    this.feed = feed;
    this.draft = draft("outbox", feed.tenant, feed.thread);
  }

  /** Each is { id, runnable, input, replacing, text, files }, and after a failure has a `problem`. */
  get messages() {
    return (this.draft.value ?? []).filter(({ id }) => !this.feed.runs.has(id));
  }

  add(message) {
    this.#change((messages) => [...messages, { id: randomId("r_"), ...message }]);
    this.send();
  }

  /** Send what is waiting, in order. After an outage, the next call goes on. */
  async send() {
    if (this.#isSending) return;
    this.#isSending = true;
    for (let next; (next = this.draft.value?.find((message) => !message.isRefused)); ) {
      if (!(await this.#sendOne(next))) break;
    }
    this.#isSending = false;
  }

  async #sendOne({ id, runnable, input, replacing }) {
    const { feed } = this;
    try {
      if (!feed.runs.has(id)) {
        await post("runs", { id, runnable, input, replacing, thread: feed.thread }, { tenant: feed.tenant });
        await feed.refresh();
      }
      this.remove(id);
      return true;
    } catch (error) {
      if (!feed.signal.aborted) this.#update(id, { problem: error.message, isRefused: isRefusal(error) });
      return isRefusal(error) && !feed.signal.aborted;
    }
  }

  sendAgain(id) {
    this.#update(id, { problem: null, isRefused: false });
    this.send();
  }

  #update(id, changes) {
    this.#change((messages) => messages.map((each) => (each.id === id ? { ...each, ...changes } : each)));
  }

  remove(id) {
    this.#change((messages) => messages.filter((each) => each.id !== id));
  }

  #change(change) {
    const messages = change(this.draft.value ?? []);
    this.draft.value = messages.length ? messages : undefined;
    this.feed.onChange();
  }
}
