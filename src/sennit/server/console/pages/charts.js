import { get } from "../lib/api.js";
import { fill, h, svg } from "../lib/dom.js";
import { costOf, count, duration, isLowerBound, moment, money, percent, tokensOf } from "../lib/format.js";
import { language, t } from "../lib/i18n.js";
import { empty, heading, hint, refreshed, remember, switcher, table } from "../lib/ui.js";

/** The periods, by their hours. */
const PERIODS = {
  1: { buckets: 30, tickEvery: 6 },
  24: { buckets: 24, tickEvery: 6 },
  168: { buckets: 28, tickEvery: 8 },
  720: { buckets: 30, tickEvery: 7 },
};
const GROUPS = ["runnable", "node", "agent", "model", "variant"];
const COUNT_RUNS = ["runnable", "variant"];
const SUMS = ["runs", "failed", "cost", "unpriced_calls", "reserved_tokens"];
const PLOT = { width: 560, height: 170, left: 72, top: 10, bottom: 146 };

/** The top of an axis: round, and with a round half. */
function ceiling(most, least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, least)));
  return [1, 2, 4, 6, 8, 10].map((factor) => factor * power).find((top) => top >= Math.max(most, least));
}

function meanCostOf(spent) {
  const cost = spent.mean_cost;
  if (cost === null) return "–";
  return cost && isLowerBound(spent) ? t("call.atLeast", { cost: money(cost) }) : costOf({ ...spent, cost });
}

function tickText(start, hours) {
  const parts =
    hours > 24
      ? { month: "short", day: "numeric" }
      : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return new Date(start).toLocaleString(language, parts);
}

/** Draw the axes and the bars. `tell` gets the words for the bucket that is pointed at or tapped. */
function plot({ title, series, format, least, describe, isPartial }, buckets, hours, tell) {
  const highest = (bucket) => bucket[series[0][0]] ?? 0;
  const top = ceiling(Math.max(...buckets.map(highest)), least);
  const step = (PLOT.width - PLOT.left) / buckets.length;
  const y = (value) => PLOT.bottom - (value / top) * (PLOT.bottom - PLOT.top);
  const grid = [0, top / 2, top].map((value) => [
    svg("line", { x1: PLOT.left, x2: PLOT.width, y1: y(value), y2: y(value) }),
    svg("text", { x: PLOT.left - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const columns = buckets.map((bucket, index) => {
    const x = PLOT.left + index * step;
    const told =
      describe?.(bucket) ??
      series.map(([field, , label]) => `${label ?? title} ${format(bucket[field])}`).join(" · ");
    return svg(
      "g",
      { onpointerenter: () => tell(`${moment(bucket.start)} · ${told}`) },
      svg("rect.slot", { x, y: PLOT.top, width: step, height: PLOT.bottom - PLOT.top }),
      series.map(([field, look]) => {
        const height = bucket[field] ? Math.max(2, PLOT.bottom - y(bucket[field])) : 0;
        return svg(`rect.${look}`, { x: x + 2, y: PLOT.bottom - height, width: step - 4, height, rx: 2 });
      }),
      isPartial?.(bucket) && svg("text.partial", { x: x + step / 2, y: y(highest(bucket)) - 5 }, "?"),
      index % PERIODS[hours].tickEvery === 0 &&
        svg("text", { x, y: PLOT.height - 3 }, tickText(bucket.start, hours)),
    );
  });
  return [grid, columns];
}

/**
 * `series` are [field, class, label], each drawn in front of the one before. `describe` words a bucket.
 * A bucket that `isPartial` gets a question mark, since its bar is too low or is missing.
 */
function barChart(chart, buckets, hours) {
  const { title, figure, series, isPartial } = chart;
  const legend = [
    series.map(([, look, label]) => label && h(`span.legend.${look}`, null, label)),
    isPartial && buckets.some(isPartial) && h("span.legend.partial", null, t("charts.incomplete")),
  ];
  const readout = h("p.hint.readout");
  return h(
    "section.card",
    null,
    h(
      "div",
      null,
      h("div.row", null, h("h3", null, title), h("div.row.push", null, legend)),
      h("p.figure", null, figure),
    ),
    svg(
      "svg.chart",
      { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": `${title}: ${figure}` },
      plot(chart, buckets, hours, (text) => fill(readout, text)),
    ),
    readout,
  );
}

async function charts(hours, signal) {
  const { buckets } = await get("series", { hours, buckets: PERIODS[hours].buckets }, signal);
  const total = Object.fromEntries(
    SUMS.map((field) => [field, buckets.reduce((sum, each) => sum + each[field], 0)]),
  );
  const { runs, failed, cost, unpriced_calls } = total;
  if (!runs) return h("div.card", null, empty(t("charts.none"), t("charts.noneHint")));
  const latest = buckets.findLast((bucket) => bucket.seconds_p50 !== null)?.seconds_p50;
  const all = [
    { title: t("charts.volume"), figure: count(runs), series: [["runs", "strong"]], format: count, least: 2 },
    {
      title: t("charts.failures"),
      figure: `${count(failed)} · ${percent(failed / runs)}`,
      series: [["failed", "bad"]],
      format: count,
      least: 2,
    },
    {
      title: t("charts.latency"),
      figure: latest === undefined ? "–" : t("charts.latest", { time: duration(latest) }),
      format: duration,
      least: 0.01,
      series: [
        ["seconds_p95", "soft", "p95"],
        ["seconds_p50", "strong", "p50"],
      ],
    },
    {
      title: t("cost"),
      figure: costOf(total),
      series: [["cost", "strong"]],
      format: money,
      describe: costOf,
      isPartial: isLowerBound,
      least: 0.0002,
    },
    {
      title: t("charts.costPerRun"),
      figure: meanCostOf({ ...total, mean_cost: cost / runs }),
      series: [["mean_cost", "strong"]],
      format: money,
      describe: meanCostOf,
      isPartial: isLowerBound,
      least: 0.0002,
    },
    unpriced_calls > 0 && {
      title: t("charts.unpricedCalls"),
      figure: count(unpriced_calls),
      series: [["unpriced_calls", "soft"]],
      format: count,
      least: 2,
    },
  ];
  return [
    h(
      "div.pair",
      null,
      all.map((chart) => chart && barChart(chart, buckets, hours)),
    ),
  ];
}

async function statsTable(by, hours, signal) {
  const rows = await get("stats", { by, hours }, signal);
  if (!rows.length) return empty(t("charts.noRows"));
  return table(
    [
      // A name wraps and is never cut, since two variants may differ only at their ends.
      [t(`by.${by}`), (row) => h("p.text.row-name", null, row.name), "wide"],
      [t("charts.count"), (row) => count(row.count), "number"],
      [t("status.failed"), (row) => count(row.failed), "number"],
      [t("charts.rate"), (row) => percent(row.failure_rate), "number"],
      ...["p50", "p95", "p99"].map((name) => [name, (row) => duration(row[name]), "number"]),
      [t("tokens"), tokensOf, "number"],
      [t("cost"), costOf, "number"],
      [t(COUNT_RUNS.includes(by) ? "charts.costPerRun" : "charts.costPerCall"), meanCostOf, "number"],
    ],
    rows,
  );
}

export function chartsPage({ query, signal }) {
  const chosen = {
    hours: Object.hasOwn(PERIODS, query.hours) ? query.hours : "24",
    by: GROUPS.includes(query.by) ? query.by : GROUPS[0],
  };
  const [figures, breakdown] = [h("div"), h("div.card.flush.statistics")];
  const showing = new Map();
  // What is no longer wanted stops, and gives its connection back.
  const show = (place, load, seconds) => {
    showing.get(place)?.abort();
    showing.set(place, new AbortController());
    const until = AbortSignal.any([signal, showing.get(place).signal]);
    fill(
      place,
      refreshed(() => load(until), seconds, until),
    );
  };
  const draw = (changes) => {
    remember(Object.assign(chosen, changes));
    if (changes.hours) show(figures, (until) => charts(chosen.hours, until), 10);
    // A table may read every journal of its period, so it is counted less often.
    show(breakdown, (until) => statsTable(chosen.by, chosen.hours, until), 60);
  };
  draw(chosen);
  const periods = Object.keys(PERIODS).map((hours) => [hours, t(`hours.${hours}`)]);
  return [
    heading(
      t("page.charts"),
      t("charts.hint"),
      switcher(periods, chosen.hours, (hours) => draw({ hours })),
    ),
    figures,
    h(
      "div.row",
      null,
      switcher(
        GROUPS.map((by) => [by, t(`by.${by}`)]),
        chosen.by,
        (by) => draw({ by }),
      ),
      hint(t("charts.tableHint")),
    ),
    breakdown,
  ];
}
