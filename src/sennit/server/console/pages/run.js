import { get, hasEnded, path, post, queryOf, session } from "../lib/api.js";
import { runQuestions } from "../lib/cards.js";
import { fill, h, onChange } from "../lib/dom.js";
import { costOfRun, count, time } from "../lib/format.js";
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
  threadLink,
} from "../lib/ui.js";
import { valueView } from "../lib/value.js";
import { childrenPanel } from "../run/children.js";
import { conversation } from "../run/conversation.js";
import { replayDialog, resumeDialog } from "../run/copies.js";
import { detailPanel, tokensOf } from "../run/detail.js";
import { eventsPanel } from "../run/events.js";
import { graphPanel } from "../run/graph.js";
import { planPanel } from "../run/plan.js";
import { timeline } from "../run/timeline.js";
import { underWayLine } from "../run/under_way.js";
import { culprit, watchRun, whyLine } from "../run/watch.js";
import { workspacePanel } from "../run/workspace.js";

const reload = () => dispatchEvent(new Event("hashchange"));
const isChat = ({ root }) => root.children.some((call) => call.kind === "speaker");

/** The chosen call's details or, in a run that has one, the workspace at that call. */
function closeUp(calls, first, choose, onSwitch, signal) {
  const [step, workspace] = [detailPanel(calls, signal), workspacePanel(calls, choose, signal)];
  const options = [
    ["step", t("workspace.step")],
    ["workspace", t("workspace")],
  ];
  const tabs = switcher(options, first, onSwitch);
  const draw = (chosen, side) => {
    tabs.hidden = !workspace.isUsed();
    const shown = side === "workspace" && !tabs.hidden ? workspace : step;
    for (const panel of [step, workspace]) panel.element.hidden = panel !== shown;
    shown.draw(chosen);
  };
  return { element: h("div.column", null, tabs, step.element, workspace.element), draw };
}

/** For operators: the graph and the plan, the calls, and the chosen call, side by side. */
function inside(calls, query, signal) {
  const place = {
    call: calls.byPath.get(query.at) ?? (calls.run.status === "failed" ? culprit(calls) : calls.root),
    view: (query.view ? query.view === "conversation" : isChat(calls)) ? "conversation" : "timeline",
    side: query.side === "workspace" ? "workspace" : "step",
  };
  const change = (changes) => {
    const { call, view, side } = Object.assign(place, changes);
    remember({ at: call.path, view, side: side === "workspace" ? side : null });
    draw();
  };
  const choose = (call) => change({ call });
  const [graph, plan] = [graphPanel(calls, choose), planPanel(calls)];
  const detail = closeUp(calls, place.side, choose, (side) => change({ side }), signal);
  const views = { timeline: timeline(calls, choose), conversation: conversation(calls, choose) };
  const total = h("span.hint.push");
  const draw = () => {
    for (const [name, { element }] of Object.entries(views)) element.hidden = name !== place.view;
    for (const part of [graph, plan, views[place.view]]) part.draw(place.call);
    detail.draw(place.call, place.side);
    fill(total, t("run.events", { count: count(calls.seq) }));
  };
  const tabs = switcher(
    Object.keys(views).map((name) => [name, t(name)]),
    place.view,
    (view) => change({ view }),
  );
  const middle = h(
    "section.card.panel",
    null,
    h("header", null, tabs, total),
    Object.values(views).map(({ element }) => element),
  );
  const outline = h("div.column.outline", null, graph.element, plan.element);
  return {
    element: h("div.inside", null, outline, middle, detail.element),
    draw,
    replay: () => replayDialog(calls, place.call),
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
    // What a model wrote before the run waited or failed is not the run's output.
    const live = calls.run.status === "running" && [...calls.speech].at(-1)?.text;
    drawOutput(calls.run.status === "done" && !calls.run.successor ? [calls.run.output] : live ? [live] : []);
  };
  return { element, draw };
}

function actions(run, body, outlet) {
  const end = () => post(path`runs/${run.id}/cancel`).then(reload);
  const cancel = () => dialog(t("cancel"), hint(t("cancel.hint")), t("cancel"), end, { isDestructive: true });
  const resume = session.may("operator")
    ? () => resumeDialog(run, reload)
    : attempt(outlet, () => post(path`runs/${run.id}/resume`).then(reload));
  return [
    run.status === "failed" && button(t("resume"), resume, "primary"),
    body.replay && button(t("replay.title"), body.replay),
    (!hasEnded(run) || run.status === "failed") && button(t("cancel"), cancel, "danger"),
  ];
}

function threadLinks({ thread, tenant }) {
  const runs = h("a", { href: `#/runs?${queryOf({ thread })}` }, t("run.onThread"));
  return [h("a", { href: threadLink(thread, tenant) }, thread), h("small", null, " · ", runs)];
}

function summary(calls, { predecessor }) {
  const { run, root } = calls;
  const forked = root.find("forked");
  const source = forked?.details.from;
  return facts([
    [t("started"), time(forked?.at ?? run.created_at)],
    run.thread && [t("thread"), threadLinks(run)],
    source && [t("run.copyOf"), h("a", { href: linkInTenant(path`#/compare/${source}/${run.id}`) }, source)],
    run.parent && [t("run.parent"), h("a", { href: runLink(run.parent) }, run.parent)],
    predecessor && [t("run.predecessor"), h("a", { href: runLink(predecessor) }, predecessor)],
    run.successor && [t("run.successor"), h("a", { href: runLink(run.successor) }, run.successor)],
    [t("limit.model_calls"), count(run.usage.model_calls)],
    [t("tokens"), tokensOf(run.usage)],
    [t("cost"), costOfRun(calls.run)],
  ]);
}

export async function runPage({ parts: [id], query, signal }) {
  const family = await get(path`runs/${id}/family`, null, signal);
  const { calls, refresh } = await watchRun(id, () => draw(), signal);
  const isOperator = session.may("operator");
  const body = isOperator ? inside(calls, query, signal) : outside(calls);
  const parts = isOperator
    ? [underWayLine(calls, signal), eventsPanel(calls, refresh), childrenPanel(calls, signal), body]
    : [body];
  const [head, outlet, questions] = [h("div.stack"), h("div"), runQuestions(refresh, signal)];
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
        summary(calls, family),
        h("div.row", null, actions(run, body, outlet)),
      ),
      whyLine(calls),
    ),
  );
  const draw = () => {
    drawHead(calls.run);
    questions.show(calls.run);
    for (const part of parts) part.draw();
  };
  // The timeline measures itself, so it is drawn once it is on the page.
  requestAnimationFrame(draw);
  return [head, outlet, questions.element, parts.map(({ element }) => element)];
}
