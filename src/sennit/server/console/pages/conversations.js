// Conversations: the threads on one side, and one of them on the other. Each message is a run on its thread.

import { inputOf } from "../chat/input.js";
import { conversationPane } from "../chat/pane.js";
import { threadList } from "../chat/threads.js";
import { get, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { go, threadLink } from "../lib/ui.js";

const LIST = "#/conversations";

/** Where the list stood, so that choosing a conversation far down does not lose the place. */
let listTop = 0;

/** Only the local link, which sees every tenant, names one. It begins its own conversations in the default. */
function tenantToName(thread, query) {
  if (session.me.tenant !== null) return null;
  return query.tenant ?? (thread ? null : "default");
}

export async function conversationsPage({ parts, query, signal }) {
  // A thread's id means nothing to its reader, and its first words must not stay in the browser's history.
  document.title = `${t("page.conversations")} · Sennit`;
  let thread = parts.length ? parts.join("/") : null;
  const tenant = tenantToName(thread, query);
  const [runnables, list] = await Promise.all([
    get("runnables", null, signal),
    threadList(() => ({ id: thread, tenant }), signal),
  ]);
  const page = {
    // A failure here is the connection's, which the list's own polling reports.
    onChanged: () => list.refresh().catch(() => {}),
    onDeleted: () => go(LIST),
    onStarted(started) {
      thread = started;
      history.replaceState(null, "", threadLink(thread, tenant));
    },
  };
  const options = {
    thread,
    tenant,
    runnables: runnables.filter(inputOf),
    preferred: query.runnable,
    page,
    signal,
  };
  const pane = await conversationPane(options);
  const begin = h("a.button", { href: `${LIST}?new` }, t("chat.new"));
  const side = h("aside", { "aria-label": t("page.conversations") }, begin, list.element);
  const isChosen = thread !== null || "new" in query || "runnable" in query;
  const element = h(isChosen ? "div.conversations.chosen" : "div.conversations", null, side, pane.element);
  list.element.addEventListener("scroll", () => (listTop = list.element.scrollTop));
  requestAnimationFrame(() => {
    list.element.scrollTop = listTop;
    if (matchMedia("(pointer: fine)").matches) pane.focus();
  });
  return element;
}
