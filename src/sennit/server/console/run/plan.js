// The plans of a run's agents, as they stood at the chosen call or as they stand now.

import { fill, h, onChange } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { hint, switcher } from "../lib/ui.js";

/** Each version of a plan, in order. Its agent is the call that made the update. */
const versionsIn = (calls) =>
  [...calls.byPath.values()]
    .filter((call) => call.outcome?.kind === "plan")
    .map(({ parent, outcome }) => ({ agent: parent, seq: outcome.seq, steps: outcome.value }))
    .sort((a, b) => a.seq - b.seq);

/** The last plan of each agent that the call is a part of, outermost first, or else the last plan of all. */
function plansFor(call, versions) {
  const own = call.lineage.map((outer) => versions.findLast(({ agent }) => agent === outer)).filter(Boolean);
  return own.length ? own.reverse() : versions.slice(-1);
}

function planView({ name, steps }) {
  // A plan that the reader may not see is a placeholder.
  if (!Array.isArray(steps)) return h("section.part", null, h("h3", null, name), hint(String(steps)));
  const done = steps.filter((step) => step.status === "done").length;
  const progress = t("plan.progress", { done, all: steps.length });
  const stepView = ({ text, status }) => {
    const label = t(`plan.${status}`);
    const mark = h("span.mark", { role: "img", "aria-label": label, title: label });
    return h("li", { "data-status": status }, mark, h("span", null, text));
  };
  return h(
    "section.part",
    null,
    h("div.row", null, h("h3", null, name), h("small.push", null, progress)),
    h("ol.steps", null, steps.map(stepView)),
  );
}

export function planPanel(calls) {
  let [versions, readUpTo, chosen, when] = [[], 0, null, "step"];
  const body = h("div.body.stack", { tabindex: 0 });
  const drawPlans = onChange((plans) =>
    fill(body, plans.length ? plans.map(planView) : hint(t("plan.none"))),
  );
  const draw = (call) => {
    chosen = call;
    if (readUpTo !== calls.seq) [versions, readUpTo] = [versionsIn(calls), calls.seq];
    element.hidden = !versions.length;
    choice.hidden = !call.parent;
    const known = when === "latest" ? versions : versions.filter(({ seq }) => seq <= call.lastSeq);
    drawPlans(plansFor(call, known).map(({ agent, steps }) => ({ name: agent.name, steps })));
  };
  const options = ["step", "latest"].map((name) => [name, t(`plan.${name}`)]);
  const choice = switcher(options, when, (name) => {
    when = name;
    draw(chosen);
  });
  const element = h(
    "section.card.panel.plan",
    { "aria-label": t("plan") },
    h("header", null, h("h3", null, t("plan")), h("div.row", null, choice)),
    body,
  );
  return { element, draw };
}
