// The messages that the server has not confirmed. Each has its run's id from the start, and the same id twice
// is one run. So a message can be sent again after a lost reply, a reload or a restart, and arrives once.

import { post } from "../lib/api.js";
import { draft } from "../lib/drafts.js";
import { randomId } from "../lib/ids.js";

/** It has the event "change", whose `detail` is the message if the server has just taken it. */
export const outbox = new EventTarget();
let isSending = false;

/** Each is { id, tenant, thread, runnable, input, replacing, text, files }, and may have a `problem`. */
export const unsent = () => draft("outbox").value ?? [];

function store(messages, accepted = null) {
  draft("outbox").value = messages.length ? messages : undefined;
  outbox.dispatchEvent(new CustomEvent("change", { detail: accepted }));
}

const without = (id) => unsent().filter((message) => message.id !== id);
const update = (id, changes) =>
  store(unsent().map((each) => (each.id === id ? { ...each, ...changes } : each)));

export function sendMessage(message) {
  store([...unsent(), { id: randomId("r_"), ...message }]);
  sendUnsent();
}

export function sendAgain(id) {
  update(id, { problem: null, isRefused: false });
  sendUnsent();
}

/** Drop a message that the server has refused. Any other may have arrived. */
export const withdraw = (id) => store(without(id));

/** Send what is waiting, in order. It stops at an outage, and the next call goes on from there. */
export async function sendUnsent() {
  if (isSending) return;
  isSending = true;
  for (let message; (message = unsent().find(({ isRefused }) => !isRefused));) {
    const { id, runnable, input, replacing, thread, tenant } = message;
    try {
      await post("runs", { id, runnable, input, replacing, thread }, { tenant });
      store(without(id), message);
    } catch (error) {
      const isRefused = !error.isOutage && ![401, 408].includes(error.status);
      update(id, { problem: error.message, isRefused });
      if (!isRefused) break;
    }
  }
  isSending = false;
}
