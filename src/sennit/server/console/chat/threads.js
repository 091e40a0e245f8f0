// The list of conversations, the latest active first.

import { get, poll, session } from "../lib/api.js";
import { h, keyedList } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { attempt, badge, button, hint, threadLink } from "../lib/ui.js";
import { unsent } from "./outbox.js";

const PAGE_SIZE = 30;
const POLL_SECONDS = 3;

export const nameOf = (thread) => thread.title ?? (thread.preview || thread.id);
const keyOf = ({ tenant, id }) => `${tenant}\n${id}`;

function withoutRepeats(newer, older) {
  const keys = new Set(newer.map(keyOf));
  return [...newer, ...older.filter((thread) => !keys.has(keyOf(thread)))];
}

function threadRow(thread, isCurrent) {
  const isOthers = session.may("operator") && thread.owner !== session.me.id;
  const whose = [isOthers && thread.owner, session.me.tenant === null && thread.tenant].filter(Boolean);
  return h(
    "a.thread",
    {
      href: threadLink(thread.id, thread.tenant),
      "aria-current": isCurrent && "page",
      "data-key": keyOf(thread),
    },
    h("span.cut", null, nameOf(thread)),
    h(
      "span.meta",
      null,
      time(thread.updated_at),
      whose.length > 0 && h("span.cut", null, whose.join(" · ")),
      thread.deleted && h("span", null, t("chat.deleted")),
      thread.status !== "done" && thread.status !== "cancelled" && badge(thread.status),
    ),
  );
}

const unsentRow = ({ thread, tenant, text }) =>
  h(
    "a.thread",
    { href: threadLink(thread, tenant) },
    h("span.cut", null, text || thread),
    h("span.meta", null, t("chat.unsent")),
  );

/** A conversation whose first message has not arrived is known only to this browser. */
function unsentRows(threads) {
  const unlisted = unsent().filter((message) => !threads.some(({ id }) => id === message.thread));
  const byThread = Map.groupBy(unlisted, (message) => message.thread);
  return [...byThread].map(([id, [first]]) => [`unsent ${id}`, null, () => unsentRow(first)]);
}

/** `current()` gives the { id, tenant } of the conversation that is open. */
export async function threadList(current, signal) {
  const element = h("div.threads");
  const outlet = h("div");
  const show = keyedList(element);
  let threads = [];
  let nextPage = null;

  const draw = () => {
    const { id, tenant } = current();
    const rows = unsentRows(threads);
    for (const thread of threads) {
      const isCurrent = thread.id === id && (tenant === null || tenant === thread.tenant);
      rows.push([keyOf(thread), [thread, isCurrent], () => threadRow(thread, isCurrent)]);
    }
    if (!rows.length) rows.push(["none", null, () => hint(t("chat.none"))]);
    if (nextPage) {
      rows.push(["more", null, () => h("div.earlier", null, button(t("showMore"), showMore), outlet)]);
    }
    show(rows);
  };
  const showMore = attempt(outlet, async () => {
    const page = await get("threads", { limit: PAGE_SIZE, after: nextPage }, signal);
    threads = withoutRepeats(threads, page.items);
    nextPage = page.next;
    draw();
  });
  // Only the first page is read again, since any thread with news moves there.
  const refresh = async () => {
    const page = await get("threads", { limit: PAGE_SIZE }, signal);
    if (page.next && threads.length > PAGE_SIZE) {
      const endOfPage = Date.parse(page.items.at(-1).updated_at);
      const older = threads.filter((thread) => Date.parse(thread.updated_at) <= endOfPage);
      threads = withoutRepeats(page.items, older);
    } else {
      threads = page.items;
      nextPage = page.next;
    }
    draw();
  };
  await refresh();
  poll(refresh, POLL_SECONDS, signal);
  return { element, refresh };
}
