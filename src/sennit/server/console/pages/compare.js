// A fork or a replay beside its original.

import { get, isActive, path } from "../lib/api.js";
import { questionList } from "../lib/cards.js";
import { fill, h, onChange } from "../lib/dom.js";
import { costOf, count, duration, tokens } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { badge, facts, go, heading, hint, later, runLink, section } from "../lib/ui.js";
import { changesView } from "../lib/value.js";
import { timeline } from "../run/timeline.js";
import { watchRun, whyLine } from "../run/watch.js";

const MOST_LINES = 200;

async function side(id, title, onUpdate, signal) {
  const { calls, refresh } = await watchRun(id, () => update(), signal);
  let chosen = calls.root;
  const tree = timeline(calls, (call) => tree.draw((chosen = call)));
  const open = () => go(runLink(id, { at: chosen.path }));
  tree.element.addEventListener("dblclick", open);
  tree.element.addEventListener("keydown", (event) => event.key === "Enter" && open());
  const [head, questions] = [h("div.stack"), questionList(refresh)];
  const drawHead = onChange((run) =>
    fill(
      head,
      h(
        "div.row",
        null,
        h("h2", null, title),
        badge(run.status),
        h("a.code.push", { href: runLink(id) }, id),
      ),
      facts([
        [t("time"), duration(calls.now)],
        [t("tokens"), count(tokens(run.usage))],
        [t("compare.spent"), costOf(run.usage)],
      ]),
      whyLine(calls),
    ),
  );
  const draw = () => {
    drawHead(calls.run);
    questions.show(calls.run.questions);
    tree.draw(chosen);
  };
  const update = () => {
    draw();
    onUpdate();
  };
  draw();
  return {
    calls,
    element: h("section.card", { "aria-label": title }, head, questions.element, tree.element),
  };
}

async function differences(a, b, signal) {
  const diff = await get(path`runs/${a}/diff`, { other: b }, signal);
  const lines = diff.route
    .slice(0, MOST_LINES)
    .map((line) => h(line.startsWith("+") ? "ins" : "del", null, line.slice(2)));
  const fields = Object.entries(diff.output).map(([name, values]) => [name, ...values]);
  const output =
    diff.a.status !== "done" || diff.b.status !== "done"
      ? hint(t("compare.notDone"))
      : fields.length > 0 && changesView(fields);
  return h(
    "div.pair",
    null,
    section(
      t("compare.route"),
      lines.length ? h("div.change.code", { tabindex: 0 }, lines) : hint(t("compare.same")),
    ),
    section(
      t("output"),
      output || hint(t("compare.same")),
      hint(t("compare.cost", { a: costOf(diff.a.cost), b: costOf(diff.b.cost) })),
    ),
  );
}

export async function comparePage({ parts: [a, b], signal }) {
  const summary = h("section.card.differences", { "aria-label": t("compare.differences") });
  let sides = [];
  const drawSummary = onChange((states) =>
    fill(summary, states.includes(null) ? hint(t("compare.running")) : later(differences(a, b, signal))),
  );
  const update = () =>
    sides.length && drawSummary(sides.map(({ calls: { run } }) => (isActive(run) ? null : run.updated_at)));
  sides = await Promise.all([
    side(a, t("compare.original"), update, signal),
    side(b, t("compare.copy"), update, signal),
  ]);
  update();
  return [
    heading(t("page.compare"), t("compare.hint")),
    summary,
    h(
      "div.pair.sides",
      null,
      sides.map(({ element }) => element),
    ),
  ];
}
