// A fork or a replay beside its original.

import { get, path, poll } from "../lib/api.js";
import { questionList } from "../lib/cards.js";
import { fill, h, onChange } from "../lib/dom.js";
import { costOfRun, duration, tokensOf } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { badge, facts, go, heading, runLink } from "../lib/ui.js";
import { differencesCard } from "../run/differences.js";
import { timeline } from "../run/timeline.js";
import { watchRun, whyLine } from "../run/watch.js";

const isChanged = (call) => ["replaced", "rerun", "edited"].includes(call.origin);

async function side(id, title, signal) {
  const { calls, refresh } = await watchRun(id, () => draw(), signal);
  // The first call that the copy has changed is chosen, which opens the calls around it.
  let chosen = [...calls.byPath.values()].find(isChanged) ?? calls.root;
  const tree = timeline(calls, (call) => tree.draw((chosen = call)));
  const open = () => go(runLink(id, { at: chosen.path }));
  tree.element.addEventListener("dblclick", open);
  tree.element.addEventListener("keydown", (event) => event.key === "Enter" && open());
  const [head, questions] = [h("div.stack"), questionList(refresh)];
  const drawHead = onChange((run) =>
    fill(
      head,
      h("div.row", null, h("h2", null, title), badge(run.status)),
      h("a.code.side-id", { href: runLink(id) }, id),
      facts([
        [t("time"), duration(calls.now)],
        [t("tokens"), tokensOf(run.usage)],
        [t("compare.spent"), costOfRun(calls.run)],
      ]),
      whyLine(calls),
    ),
  );
  const draw = () => {
    drawHead(calls.run);
    questions.show(calls.run.questions);
    tree.draw(chosen);
  };
  draw();
  return {
    calls,
    element: h("section.card", { "aria-label": title }, head, questions.element, tree.element),
  };
}

export async function comparePage({ parts: [a, b], signal }) {
  const sides = await Promise.all([
    side(a, t("compare.original"), signal),
    side(b, t("compare.copy"), signal),
  ]);
  const summary = differencesCard(sides[1].calls);
  let compared;
  const update = async () => {
    const progress = sides.map(({ calls }) => `${calls.run.status} ${calls.seq}`).join();
    if (progress === compared) return;
    summary.draw(await get(path`runs/${a}/diff`, { other: b }, signal));
    compared = progress;
  };
  await update();
  poll(update, 0.5, signal);
  return [
    heading(t("page.compare"), t("compare.hint")),
    summary.element,
    h(
      "div.pair.sides",
      null,
      sides.map(({ element }) => element),
    ),
  ];
}
