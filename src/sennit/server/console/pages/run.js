import { hasEnded, path, post, queryOf, session } from "../lib/api.js";
import { questionList } from "../lib/cards.js";
import { fill, h, onChange } from "../lib/dom.js";
import { costOf, count, time, tokens } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import {
  attempt,
  badge,
  button,
  dialog,
  facts,
  hint,
  linkInTenant,
  remember,
  runLink,
  section,
  switcher,
} from "../lib/ui.js";
import { valueView } from "../lib/value.js";
import { conversation } from "../run/conversation.js";
import { replayDialog, resumeDialog } from "../run/copies.js";
import { detailPanel } from "../run/detail.js";
import { graphPanel } from "../run/graph.js";
import { timeline } from "../run/timeline.js";
import { culprit, watchRun, whyLine } from "../run/watch.js";

const reload = () => dispatchEvent(new Event("hashchange"));
const isChat = ({ root }) => root.children.some((call) => call.kind === "speaker");

/** For operators: the graph, the calls and the chosen call, side by side. */
function inside(calls, query, signal) {
  let chosen = calls.byPath.get(query.at) ?? (calls.run.status === "failed" ? culprit(calls) : calls.root);
  let view = (query.view ? query.view === "conversation" : isChat(calls)) ? "conversation" : "timeline";
  const change = (call, name) => {
    [chosen, view] = [call, name];
    remember({ at: chosen.path, view });
    draw();
  };
  const choose = (call) => change(call, view);
  const [graph, detail] = [graphPanel(calls, choose), detailPanel(calls, signal)];
  const views = { timeline: timeline(calls, choose), conversation: conversation(calls, choose) };
  const total = h("span.hint.push");
  const draw = () => {
    for (const [name, { element }] of Object.entries(views)) element.hidden = name !== view;
    for (const part of [graph, views[view], detail]) part.draw(chosen);
    fill(total, t("run.events", { count: count(calls.seq) }));
  };
  const tabs = switcher(
    Object.keys(views).map((name) => [name, t(name)]),
    view,
    (name) => change(chosen, name),
  );
  const middle = h(
    "section.card.panel",
    null,
    h("header", null, tabs, total),
    Object.values(views).map(({ element }) => element),
  );
  return {
    element: h("div.inside", null, graph.element, middle, detail.element),
    draw,
    replay: () => replayDialog(calls, chosen),
  };
}

/** For everyone else: what went in, and what came out. */
function outside(calls) {
  const element = h("div.card");
  const drawOutput = onChange((output) =>
    fill(
      element,
      section(t("input"), valueView(calls.run.input)),
      output.map((value) => section(t("output"), valueView(value))),
    ),
  );
  const draw = () => {
    const live = [...calls.speech].at(-1)?.text;
    drawOutput(calls.run.status === "done" && !calls.run.successor ? [calls.run.output] : live ? [live] : []);
  };
  return { element, draw };
}

function actions(run, body, outlet) {
  const cancel = () =>
    dialog(t("cancel"), hint(t("cancel.hint")), t("cancel"), () =>
      post(path`runs/${run.id}/cancel`).then(reload),
    );
  const resume = session.may("operator")
    ? () => resumeDialog(run, reload)
    : attempt(outlet, () => post(path`runs/${run.id}/resume`).then(reload));
  return [
    run.status === "failed" && button(t("resume"), resume, "primary"),
    body.replay && button(t("replay.title"), body.replay),
    (!hasEnded(run) || run.status === "failed") && button(t("cancel"), cancel, "danger"),
  ];
}

function summary({ run, root }) {
  const forked = root.find("forked");
  const source = forked?.details.from;
  return facts([
    [t("started"), time(forked?.at ?? run.created_at)],
    run.thread && [t("thread"), h("a", { href: `#/runs?${queryOf({ thread: run.thread })}` }, run.thread)],
    source && [t("run.copyOf"), h("a", { href: linkInTenant(path`#/compare/${source}/${run.id}`) }, source)],
    run.parent && [t("run.parent"), h("a", { href: runLink(run.parent) }, run.parent)],
    run.successor && [t("run.successor"), h("a", { href: runLink(run.successor) }, run.successor)],
    [t("limit.model_calls"), count(run.usage.model_calls)],
    [t("tokens"), count(tokens(run.usage))],
    [t("cost"), costOf(run.usage)],
  ]);
}

export async function runPage({ parts: [id], query, signal }) {
  const { calls, refresh } = await watchRun(id, () => draw(), signal);
  const body = session.may("operator") ? inside(calls, query, signal) : outside(calls);
  const [head, outlet, questions] = [h("div.stack"), h("div"), questionList(refresh)];
  const drawHead = onChange((run) =>
    fill(
      head,
      h(
        "header.heading",
        null,
        h(
          "div",
          null,
          h("div.row", null, h("h1", null, run.runnable), badge(run.status)),
          h("code.hint", null, run.id),
        ),
        summary(calls),
        h("div.row", null, actions(run, body, outlet)),
      ),
      whyLine(calls),
    ),
  );
  const draw = () => {
    drawHead(calls.run);
    questions.show(calls.run.questions);
    body.draw();
  };
  // The timeline measures itself, so it is drawn once it is on the page.
  requestAnimationFrame(draw);
  return [head, outlet, questions.element, body.element];
}
