import { get, poll, queryOf } from "../lib/api.js";
import { batched, fill, h, onChange } from "../lib/dom.js";
import { costOf, count, isRecord, time, tokens } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { fromJson, toJson } from "../lib/json.js";
import {
  badge,
  button,
  empty,
  heading,
  problem,
  remember,
  runLink,
  select,
  switcher,
  table,
} from "../lib/ui.js";

const STATUSES = ["running", "waiting", "queued", "done", "failed", "cancelled"];
const PAGE = 50;

/** An object's values say more in one line than its JSON does. A long input comes cut, and stays as it is. */
function previewText(preview) {
  try {
    const input = fromJson(preview);
    const values = isRecord(input) ? Object.values(input).filter((value) => value !== "") : [preview];
    return values.map((value) => (typeof value === "string" ? value : toJson(value))).join(" · ");
  } catch {
    return preview;
  }
}

function runsTable(runs) {
  const thread = (run) =>
    run.thread && h("a.plain", { href: `#/runs?${queryOf({ thread: run.thread })}` }, run.thread);
  const link = ({ id, tenant }) => h("a.code", { href: runLink(id, { tenant }), "data-key": id }, id);
  return table(
    [
      [t("runs.status"), (run) => badge(run.status)],
      [t("runs.run"), link, "cut"],
      [t("runnable"), (run) => run.runnable, "cut minor"],
      [t("input"), (run) => previewText(run.preview), "cut wide"],
      [t("thread"), thread, "cut minor"],
      [t("tokens"), (run) => count(tokens(run.usage)), "number minor"],
      [t("cost"), (run) => costOf(run.usage), "number"],
      [t("started"), (run) => time(run.created_at), "number"],
    ],
    runs,
  );
}

export async function runsPage({ query, signal }) {
  const list = h("div.card.flush");
  const pager = h("div.row.end");
  const earlier = [];
  let latest = 0;

  const draw = onChange(([page, { after }, isFiltered]) => {
    const nothing = isFiltered
      ? empty(t("runs.noMatch"), t("runs.noMatchHint"), h("a.button", { href: "#/runs" }, t("runs.clear")))
      : empty(
          t("runs.none"),
          t("runs.noneHint"),
          h("a.button.primary", { href: "#/start" }, t("start.title")),
        );
    fill(list, page.items.length ? runsTable(page.items) : nothing);
    fill(
      pager,
      after && button(t("runs.newer"), () => change({ after: earlier.pop() })),
      page.next &&
        button(t("runs.older"), () => {
          earlier.push(after);
          change({ after: page.next });
        }),
    );
  });
  const load = async () => {
    const request = ++latest;
    const page = await get("runs", { ...query, limit: PAGE }, signal);
    if (request === latest) draw([page, query, Object.values(query).some(Boolean)]);
  };
  const change = (changes) => {
    if (signal.aborted) return;
    if (!("after" in changes)) earlier.length = 0;
    remember(Object.assign(query, { after: null }, changes));
    load().catch((error) => fill(pager, problem(error)));
  };

  const [runnables] = await Promise.all([get("runnables", null, signal), load()]);
  poll(load, 2, signal);
  const names = [["", t("runs.anyRunnable")], ...runnables.map(({ name }) => [name, name])];
  const search = h("input.search", {
    type: "search",
    value: query.search,
    maxlength: 256,
    placeholder: t("runs.search"),
    "aria-label": t("runs.search"),
    oninput: batched(() => change({ search: search.value }), 250),
  });
  const statuses = [["", t("runs.all")], ...STATUSES.map((status) => [status, t(`status.${status}`)])];
  return [
    heading(t("page.runs"), t("runs.hint"), h("a.button.primary", { href: "#/start" }, t("start.title"))),
    h(
      "div.row",
      null,
      switcher(statuses, query.status ?? "", (status) => change({ status })),
      runnables.length > 1 &&
        select(names, query.runnable, {
          "aria-label": t("runnable"),
          onchange: (event) => change({ runnable: event.target.value }),
        }),
      query.thread &&
        h("a.button", { href: "#/runs", title: t("runs.clear") }, `${t("thread")}: ${query.thread} ×`),
      search,
    ),
    list,
    pager,
  ];
}
