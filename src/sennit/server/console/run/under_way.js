// What a running run is at work on. A step has no event until it ends, so the timeline cannot tell.

import { get, path, poll } from "../lib/api.js";
import { fill, h, keyedList } from "../lib/dom.js";
import { count, duration, moment } from "../lib/format.js";
import { t, term } from "../lib/i18n.js";
import { hint } from "../lib/ui.js";
import { valueView } from "../lib/value.js";

function headline(run, { calls, total }) {
  const at = moment(run.updated_at);
  if (!calls) return t("underWay.elsewhere", { at });
  if (!calls.length) return t("underWay.none", { at });
  const [{ names, seconds, waits_to_retry: waits }] = calls;
  const others = total > 1 ? t("underWay.others", { count: count(total - 1) }) : "";
  return (
    t(waits ? "underWay.retry" : "underWay.call", { name: names.at(-1), time: duration(seconds) }) + others
  );
}

const callView = ({ names, kind, input }) =>
  h(
    "div.about.part",
    null,
    h("p", null, h("strong", null, names.join(" › ")), " ", h("small", null, term(`kind.${kind}`))),
    input !== null && [valueView(input), hint(t("call.shortInput"))],
  );

export function underWayLine(calls, signal) {
  const [summary, list] = [h("summary"), h("div.stack")];
  const element = h("details.under-way", { hidden: true }, summary, list);
  const showRows = keyedList(list);
  const read = async () => {
    if (element.hidden) return;
    const work = await get(path`runs/${calls.run.id}/under_way`, null, signal);
    fill(summary, headline(calls.run, work));
    showRows((work.calls ?? []).map((call, index) => [index, { ...call, seconds: 0 }, () => callView(call)]));
  };
  const draw = () => {
    if (element.hidden === (calls.run.status !== "running")) return;
    element.hidden = !element.hidden;
    fill(summary, t("loading"));
    showRows([]);
    // The poll tries again, and reports an outage.
    read().catch(() => {});
  };
  poll(read, 1, signal);
  return { element, draw };
}
