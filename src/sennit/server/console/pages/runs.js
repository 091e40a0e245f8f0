import { get, poll } from "../lib/api.js";
import { batched, fill, h, onChange } from "../lib/dom.js";
import { costOfRun, time, tokensOf } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { fromJson } from "../lib/json.js";
import {
  badge,
  button,
  empty,
  heading,
  linkInTenant,
  problem,
  remember,
  runLink,
  select,
  switcher,
  table,
} from "../lib/ui.js";

const STATUSES = ["running", "waiting", "queued", "done", "failed", "cancelled"];
const FILTERS = ["status", "runnable", "thread", "parent", "search"];
const PAGE = 50;
const LONG_ID = 24;

/** This finds a key with its colon, a string that may have been cut off, or another value. */
const JSON_TOKEN = /"((?:[^"\\]|\\u\w{4}|\\[^u])*)(?:"(:)?|(?:\\u?\w*)?$)|[^\s"{}[\],]+/g;

/** An object's values say more in one line than its JSON does. A long one comes cut, so it cannot be parsed. */
function previewText(preview) {
  if (!preview.startsWith('{"')) return preview === "{}" ? "" : preview;
  try {
    const values = [...preview.matchAll(JSON_TOKEN)].map(([token, text, colon]) =>
      colon ? "" : text === undefined ? token : fromJson(`"${text}"`),
    );
    return values.filter((value) => value && value !== "null").join(" · ");
  } catch {
    return preview; // it is text that only begins like JSON
  }
}

/** A run's id and, under it, where a child or a copy came from. */
function runCell({ id, tenant, parent, forked_from }) {
  const origin = (other, text) =>
    h(
      "a.plain.origin",
      { href: runLink(other, { tenant }), "data-key": `${id} origin` },
      t(text, { id: other }),
    );
  // Long ids often differ only at their ends, so it is the middle that is cut.
  const parts = id.length > LONG_ID ? [[...id].slice(0, -8).join(""), [...id].slice(-8).join("")] : [id];
  return [
    h(
      "a.code.run-id",
      { href: runLink(id, { tenant }), title: id, "aria-label": id, "data-key": id },
      parts.map((part) => h("span", null, part)),
    ),
    parent && origin(parent, "runs.childOf"),
    forked_from && origin(forked_from, "runs.copyOf"),
  ];
}

function runsTable(runs, query) {
  const thread = ({ id, thread }) => {
    const href = linkInTenant("#/runs", { ...query, thread, after: null });
    // A phone has no column headings, so there the style shows the label.
    const attributes = { href, title: thread, "data-key": `${id} thread`, "data-label": t("thread") };
    return thread && h("a.plain", attributes, thread);
  };
  const titled = (text) => text && h("span", { title: text }, text);
  return table(
    [
      [t("runs.status"), (run) => badge(run.status), "status"],
      [t("runs.run"), runCell, "cut id"],
      [t("runnable"), (run) => titled(run.runnable), "cut runnable"],
      [t("input"), (run) => titled(previewText(run.preview)), "cut wide input"],
      [t("thread"), thread, "cut on-thread"],
      [t("tokens"), (run) => tokensOf(run.usage), "number tokens"],
      [t("cost"), costOfRun, "number cost"],
      [t("started"), (run) => time(run.created_at), "number started"],
    ],
    runs,
  );
}

const clearLink = () => h("a.button", { href: "#/runs" }, t("runs.clear"));
const startLink = () => h("a.button.primary", { href: "#/start" }, t("start.title"));

function noRuns(query) {
  return [...FILTERS, "after"].some((name) => query[name]?.trim())
    ? empty(t("runs.noMatch"), t("runs.noMatchHint"), clearLink())
    : empty(t("runs.none"), t("runs.noneHint"), startLink());
}

function searchBox(text, change) {
  const send = batched(() => change({ search: box.value.trim() }), 250);
  const box = h("input.search", {
    type: "search",
    value: text,
    maxlength: 256,
    placeholder: t("runs.search"),
    "aria-label": t("runs.search"),
    // While Chinese is being typed, the box holds pinyin that nobody means to search for.
    oninput: (event) => event.isComposing || send(),
    oncompositionend: send,
  });
  return box;
}

/** The controls are drawn once, so that a refresh of the list never takes their text or focus. */
function filterControls(query, runnables, change) {
  const search = searchBox(query.search, change);
  const statuses = [["", t("runs.all")], ...STATUSES.map((status) => [status, t(`status.${status}`)])];
  // The address may name a runnable that this server does not offer, such as a child's.
  const names = new Set([...runnables.map(({ name }) => name), query.runnable].filter(Boolean));
  const removable = (name, title) => {
    const filter = t("runs.filter", { name: title, value: query[name] });
    const onclick = ({ currentTarget }) => {
      currentTarget.remove();
      search.focus();
      change({ [name]: null });
    };
    const attributes = { type: "button", "aria-label": t("runs.remove", { filter }), onclick };
    return query[name] && h("button", attributes, h("span", null, filter), h("span", null, "×"));
  };
  return [
    h(
      "div.row.controls",
      null,
      switcher(statuses, query.status ?? "", (status) => change({ status })),
      (names.size > 1 || query.runnable) &&
        select([["", t("runs.anyRunnable")], ...[...names].map((name) => [name, name])], query.runnable, {
          class: "runnables",
          "aria-label": t("runnable"),
          onchange: (event) => change({ runnable: event.target.value }),
        }),
      search,
    ),
    h("div.row.filters", null, removable("thread", t("thread")), removable("parent", t("runs.parent"))),
  ];
}

export async function runsPage({ query, signal }) {
  const [list, pager, outlet] = [h("div.card.flush.runs"), h("div.row.end"), h("div")];
  const earlier = [];
  let latest = 0;

  const draw = onChange(([{ items, next, refusal }, shown]) => {
    if (refusal) fill(list, empty(t("runs.badFilter"), refusal, clearLink()));
    else fill(list, items.length ? runsTable(items, shown) : noRuns(shown));
    fill(
      pager,
      shown.after && button(t("runs.newer"), () => change({ after: earlier.pop() })),
      next &&
        button(t("runs.older"), () => {
          if (query.after === next) return; // a second click, before the page has come
          earlier.push(shown.after);
          change({ after: next });
        }),
    );
  });
  const load = async () => {
    const request = ++latest;
    const page = await get("runs", { ...query, limit: PAGE }, signal).catch((error) => {
      // The controls stay, so that the filter which the server refuses can be removed.
      if ([404, 409, 422].includes(error.status)) return { refusal: error.message };
      throw error;
    });
    if (request !== latest) return;
    fill(outlet);
    draw([page, { ...query }]);
  };
  const change = (changes) => {
    if (signal.aborted) return;
    if (!("after" in changes)) earlier.length = 0;
    remember(Object.assign(query, { after: null }, changes));
    load().catch((error) => fill(outlet, problem(error)));
  };

  const [runnables] = await Promise.all([get("runnables", null, signal), load()]);
  poll(load, 2, signal);
  return [
    heading(t("page.runs"), t("runs.hint"), startLink()),
    filterControls(query, runnables, change),
    outlet,
    list,
    pager,
  ];
}
