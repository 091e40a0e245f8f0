// The messages that the server has not confirmed. Each has its run's id from the start, and the same id twice
// is one run. So a message can be sent again after a lost reply, a reload or a restart, and arrives once.

import { post } from "../lib/api.js";
import { allDrafts, draft } from "../lib/drafts.js";
import { randomId } from "../lib/ids.js";

/** The outbox has the event "change", whose `detail` is the message if the server has just accepted it. */
export const outbox = new EventTarget();
let isSending = false;

/** Each message is a draft of its own, so that two tabs never overwrite each other's messages. */
const draftOf = (id) => draft("outbox", id);
const announce = (accepted = null) => outbox.dispatchEvent(new CustomEvent("change", { detail: accepted }));

/**
 * List the messages in the order in which they were written. Each is
 * { id, order, tenant, thread, runnable, input, replacing, text, files }.
 * One that has failed also has a `problem`, and `isRefused` if another try would not help.
 */
export const unsent = () =>
  allDrafts("outbox")
    .map(({ value }) => value)
    .sort((a, b) => a.order - b.order);

/** Change a message, unless another tab has sent it or a sign-out has discarded it. */
function update(id, changes) {
  const kept = draftOf(id);
  if (kept.value) kept.value = { ...kept.value, ...changes };
  announce();
}

export function sendMessage(message) {
  const id = randomId("r_");
  const order = (unsent().at(-1)?.order ?? 0) + 1;
  draftOf(id).value = { id, order, ...message };
  announce();
  sendUnsent();
}

export function sendAgain(id) {
  update(id, { problem: null, isRefused: false });
  sendUnsent();
}

/** Drop a message that the server has refused. Any other may have arrived. */
export function withdraw(id) {
  draftOf(id).value = undefined;
  announce();
}

/** Send one message, and tell whether the server has answered, by accepting or refusing it. */
async function deliver(message) {
  const { id, runnable, input, replacing, thread, tenant } = message;
  try {
    await post("runs", { id, runnable, input, replacing, thread }, { tenant });
  } catch (error) {
    // After a 401 the message waits until its writer has signed in again.
    const isRefused = !error.isOutage && error.status !== 401;
    update(id, { problem: error.message, isRefused });
    return isRefused;
  }
  draftOf(id).value = undefined;
  announce(message);
  return true;
}

/** Send what is waiting, in order. It stops at an outage, and the next call goes on from there. */
export async function sendUnsent() {
  if (isSending) return;
  isSending = true;
  const next = () => unsent().find(({ isRefused }) => !isRefused);
  for (let message = next(); message; message = next()) {
    if (!(await deliver(message))) break;
  }
  isSending = false;
}
