// A run's children, a page at a time, with their counts by status.

import { get, hasEnded, path, poll, post } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { costOfRun, count, time } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { badge, dialog, hint, loading, problem, runLink, table } from "../lib/ui.js";
import { resumeDialog } from "./copies.js";

const PAGE = 20;
const STATUSES = ["queued", "running", "waiting", "failed", "cancelled", "done"];

/** A link to the child that a call has started, awaited or cancelled, if it is such a call. */
export function childLink({ kind, outcome }) {
  if (!["spawn", "child", "cancel"].includes(kind) || !outcome) return null;
  const id = outcome.kind === "spawn" ? outcome.value : outcome.details.input?.child;
  // A reader who may not see the call gets a placeholder for the id.
  return /^r_/.test(id) && h("p", null, h("a", { href: runLink(id) }, t("child.open", { id })));
}

function actionsOf(child, refresh) {
  const cancel = () => {
    const about = [h("p", null, h("code", null, child.id), " ", child.preview), hint(t("child.cancelHint"))];
    const submit = () => post(path`runs/${child.id}/cancel`).then(refresh);
    dialog(t("child.cancel"), about, t("child.cancel"), submit, { isDestructive: true });
  };
  const action = (key, onclick) =>
    h("button.quiet.link", { type: "button", "data-key": `${key} ${child.id}`, onclick }, t(key));
  return [
    child.status === "failed" && action("child.resumeOne", () => resumeDialog(child, refresh)),
    (!hasEnded(child) || child.status === "failed") && action("child.cancelOne", cancel),
  ];
}

function childTable(children, refresh) {
  const link = (id, text) => h("a", { href: runLink(id), title: id, "data-key": `${text} ${id}` }, text);
  const status = ({ status, successor }) => [
    badge(status),
    " ",
    successor && link(successor, t("child.next")),
  ];
  const columns = [
    [t("runnable"), (child) => link(child.id, child.runnable)],
    [t("child.status"), status],
    [t("input"), (child) => child.preview, "cut wide"],
    [t("started"), (child) => time(child.created_at), "minor"],
    [t("cost"), costOfRun, "number minor"],
    [t("child.actions"), (child) => actionsOf(child, refresh), "number"],
  ];
  return children.length ? table(columns, children) : hint(t("children.none"));
}

function statusFilter(counts, chosen, choose) {
  const all = Object.values(counts).reduce((sum, each) => sum + each, 0);
  const choice = (status, label, number = 0) => {
    const pressed = { "aria-pressed": String(status === chosen), "data-key": `only ${status}` };
    const attributes = { type: "button", ...pressed, onclick: () => choose(status) };
    return h("button", attributes, `${label} ${count(number)}`);
  };
  const present = STATUSES.filter((status) => counts[status] || status === chosen);
  return h(
    "div.switcher",
    { role: "group", "aria-label": t("child.status") },
    choice("", t("children.all"), all),
    present.map((status) => choice(status, t(`status.${status}`), counts[status])),
  );
}

function pager(cursors, next, turn) {
  const step = (label, to) => {
    const attributes = { type: "button", "data-key": label, disabled: !to, onclick: () => turn(to) };
    return h("button.quiet.link", attributes, t(label));
  };
  if (!cursors.length && !next) return null;
  return h(
    "div.row.push",
    null,
    step("children.newer", cursors.length > 0 && cursors.slice(0, -1)),
    h("small", null, t("children.page", { number: count(cursors.length + 1) })),
    step("children.older", next && [...cursors, next]),
  );
}

/** It asks again every few seconds, since a child changes with no event of its parent's. */
export function childrenPanel(calls, signal) {
  const { id, tenant } = calls.run;
  const [tools, list] = [h("div.row"), h("div.list", null, loading())];
  const title = h("summary", null, h("h2", null, t("children")));
  const element = h("details.card.flush.children", { open: true, hidden: true }, title, tools, list);
  // `cursors` has the last child of each page before this one.
  let [status, cursors, latest] = ["", [], 0];

  const go = (toStatus, toCursors) => {
    [status, cursors] = [toStatus, toCursors];
    list.scrollTop = 0;
    refresh();
  };
  const drawTools = onChange(({ counts, next }) =>
    fill(
      tools,
      statusFilter(counts, status, (chosen) => go(chosen, [])),
      pager(cursors, next, (to) => go(status, to)),
    ),
  );
  const drawList = onChange((children) => fill(list, children ? childTable(children, refresh) : []));
  const read = async () => {
    const request = ++latest;
    // One more than a page tells whether there is another.
    const query = { parent: id, tenant, status, after: cursors.at(-1), limit: PAGE + 1 };
    const [family, { items }] = await Promise.all([
      get(path`runs/${id}/family`, null, signal),
      get("runs", query, signal),
    ]);
    if (request !== latest) return;
    drawTools({ counts: family.children, next: items[PAGE] && items[PAGE - 1].id, status, cursors });
    drawList(items.slice(0, PAGE));
  };
  const refresh = () =>
    read().catch((error) => {
      drawList(null);
      if (!signal.aborted) fill(list, problem(error));
    });
  const draw = () => {
    if (!element.hidden || !calls.run.usage.children) return;
    element.hidden = false;
    refresh();
    poll(() => element.open && read(), 2, signal);
  };
  return { element, draw };
}
