// The list of conversations, the latest active first.

import { get, poll, session } from "../lib/api.js";
import { h, keyedList } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { attempt, badge, button, hint, threadLink } from "../lib/ui.js";
import { unsent } from "./outbox.js";

const PAGE = 30;
const POLL_SECONDS = 3;

export const nameOf = (thread) => thread.title ?? (thread.preview || thread.id);
const keyOf = ({ tenant, id }) => `${tenant}\n${id}`;
const joined = (newer, older) => [
  ...newer,
  ...older.filter((each) => !newer.map(keyOf).includes(keyOf(each))),
];

function row(thread, isCurrent) {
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

/** A conversation whose first message has not arrived is known only here. */
const unsentRow = ({ thread, tenant, text }) =>
  h(
    "a.thread",
    { href: threadLink(thread, tenant) },
    h("span.cut", null, text || thread),
    h("span.meta", null, t("chat.unsent")),
  );

/** `current()` gives the { id, tenant } of the conversation that is open. */
export async function threadList(current, signal) {
  const [element, outlet] = [h("div.threads"), h("div")];
  const show = keyedList(element);
  let [threads, next] = [[], null];
  const draw = () => {
    const { id, tenant } = current();
    const rows = threads.map((thread) => {
      const isCurrent = thread.id === id && (tenant ?? thread.tenant) === thread.tenant;
      return [keyOf(thread), [thread, isCurrent], () => row(thread, isCurrent)];
    });
    const isListed = (message) => threads.some((each) => each.id === message.thread);
    const begun = new Map(
      unsent()
        .filter((each) => !isListed(each))
        .map((each) => [each.thread, each]),
    );
    rows.unshift(...[...begun].map(([key, message]) => [`unsent ${key}`, null, () => unsentRow(message)]));
    const more = ["more", null, () => h("div.earlier", null, button(t("showMore"), showMore), outlet)];
    show(rows.length ? [...rows, ...(next ? [more] : [])] : [["none", null, () => hint(t("chat.none"))]]);
  };
  const showMore = attempt(outlet, async () => {
    const page = await get("threads", { limit: PAGE, after: next }, signal);
    [threads, next] = [joined(threads, page.items), page.next];
    draw();
  });
  // Only the first page is read again, since any thread with news moves there.
  const refresh = async () => {
    const page = await get("threads", { limit: PAGE }, signal);
    const isOlder = (thread) => Date.parse(thread.updated_at) <= Date.parse(page.items.at(-1).updated_at);
    if (page.next && threads.length > PAGE) threads = joined(page.items, threads.filter(isOlder));
    else [threads, next] = [page.items, page.next];
    draw();
  };
  await refresh();
  poll(refresh, POLL_SECONDS, signal);
  return { element, refresh };
}
