// Puts one conversation on the page: its heading, its transcript and the box to write in.

import { poll } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { attempt, button } from "../lib/ui.js";
import { Conversation } from "./conversation.js";
import { Footer } from "./footer.js";
import { header } from "./header.js";
import { Transcript } from "./transcript.js";

const POLL_SECONDS = 1.5;

/** This button cancels the runs at work, and is there only while there are some. */
function stopButton(conversation, outlet) {
  const element = h("span");
  const stop = attempt(outlet, () => conversation.stop(conversation.feed.working));
  const show = onChange((isWorking) => fill(element, isWorking && button(t("chat.stop"), stop)));
  return { element, draw: () => show(conversation.feed.working.length > 0) };
}

/** `page` has `onStarted(thread)`, `onChanged()` and `onDeleted()`. `preferred` names whom to talk to. */
export async function conversationPane({ thread, tenant, runnables, preferred, page, signal }) {
  const conversation = new Conversation({ thread, tenant, runnables, preferred, onChange: draw, signal });
  const outlet = h("div");
  const head = header(conversation, page);
  const stop = stopButton(conversation, outlet);
  const foot = new Footer(conversation, { onSend, stop: stop.element, signal });
  const actions = {
    edit: (item) => foot.edit(item),
    regenerate: (item) => foot.regenerate(item),
    takeBack: (message) => foot.takeBack(message),
  };
  const transcript = new Transcript(conversation, actions, signal);

  function onSend(message) {
    if (!conversation.hasStarted) page.onStarted(conversation.thread);
    conversation.send(message);
    transcript.scrollToEnd();
  }

  function draw() {
    if (signal.aborted) return;
    for (const part of [transcript, head, stop, foot]) part.draw();
  }

  await conversation.update();
  draw();
  poll(() => conversation.update(), POLL_SECONDS, signal);
  const element = h("section.pane", null, head.element, transcript.element, outlet, foot.element);
  return { element, focus: () => foot.focus() };
}
