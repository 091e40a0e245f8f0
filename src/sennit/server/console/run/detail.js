// All that is known of one call: input, output, changes of state, prompt, time and cost.

import { fill, h } from "../lib/dom.js";
import { costOf, count, duration, isRecord, money, same, time, tokens } from "../lib/format.js";
import { t, term } from "../lib/i18n.js";
import { toJson } from "../lib/json.js";
import { badge, button, facts, hint, later, section, switcher } from "../lib/ui.js";
import { changesView, valueView } from "../lib/value.js";
import { END } from "./calls.js";
import { childLink } from "./children.js";
import { messageView, replySoFar } from "./conversation.js";
import { forkDialog } from "./copies.js";
import { inputView, readVisit } from "./inputs.js";
import { rawEvent, rawValues, rawView } from "./raw.js";
import { titleOf } from "./timeline.js";

const MOST_EVENTS = 50;
const UNKNOWN_PART = /"\[(private|needs the code)\]"/;
const changesState = (call) => ["node", "edit", "input"].includes(call.kind);

const failureView = (failure) => [
  h("p.problem", null, isRecord(failure) ? `${failure.type}: ${failure.message}` : String(failure)),
  failure?.traceback &&
    h("details", null, h("summary", null, t("call.traceback")), h("pre", null, failure.traceback)),
];

/** Rows for the innermost fields that differ. A hidden part that was written may only look the same. */
function changedRows(name, before, after, isWritten) {
  if (same(before, after) && !(isWritten && UNKNOWN_PART.test(toJson(after)))) return [];
  const hasSameKeys = isRecord(before) && isRecord(after) && same(Object.keys(before), Object.keys(after));
  if (!hasSameKeys) return [[name, before, after]];
  const rowsOf = (key) => changedRows(`${name}.${key}`, before[key], after[key], isWritten);
  return Object.keys(after).flatMap(rowsOf);
}

function diffView(call, { state, after }) {
  const keys = [call.outcome.value.changes].flat().filter(isRecord).flatMap(Object.keys);
  const written = new Set(keys.map((key) => key.replace(/^=/, "")));
  // Validators can change a field that was not written.
  const rows = Object.keys(after).flatMap((name) =>
    changedRows(name, state[name], after[name], written.has(name)),
  );
  return rows.length ? changesView(rows) : hint(t("call.noChange"));
}

function outputView(calls, call, visit) {
  const [{ run }, { outcome }] = [calls, call];
  if (!call.parent)
    return run.error
      ? section(t("error"), failureView(run.error))
      : run.status === "done" && !run.successor && section(t("output"), valueView(run.output));
  if (!outcome) return call.kind === "model" && section(t("output"), replySoFar(calls, call));
  if (outcome.kind === "error") return section(t("error"), failureView(outcome.value));
  if (call.kind === "model")
    return section(t("output"), messageView(outcome.value?.message ?? outcome.value));
  if (!changesState(call) || !isRecord(outcome.value)) return section(t("output"), valueView(outcome.value));
  const next = [outcome.value.next ?? []].flat().map((target) => target.node ?? target);
  const names = [...new Set(next)].map((name) => (name === END ? t("graph.end") : name));
  return section(
    t("call.changes"),
    later(visit().then((states) => diffView(call, states))),
    names.length > 0 && hint(t("call.next", { names: names.join(", ") })),
  );
}

function eventsView(run, events, signal) {
  const rows = events.slice(-MOST_EVENTS).map((event) => {
    const whole = ({ value, details }) => rawView(`{"value":${value},"details":${details}}`);
    const ontoggle = ({ target }) =>
      target.children.length === 1 && target.append(later(rawEvent(run, event.seq, signal).then(whole)));
    const title = [h("code", null, `${event.seq} ${event.kind}`), " · ", h("small", null, time(event.at))];
    return h("details", { ontoggle }, h("summary", null, title));
  });
  return rows.length > 0 && section(t("call.events"), rows);
}

/** The tokens of a request that has not been billed are not known, and so are not shown as none. */
export function tokensOf(usage) {
  if (!(usage.reserved_tokens > 0)) return count(tokens(usage));
  return tokens(usage) ? t("call.atLeast", { cost: count(tokens(usage)) }) : t("call.unbilled");
}

/** A fork has not paid for the calls that it inherited, and a parent pays for its children. */
const usageOf = (calls, call) => (call.parent ? call.usage : calls.run.usage);

function factsOf(calls, call, status) {
  const details = call.outcome?.details ?? {};
  const usage = usageOf(calls, call);
  const hasEnded = !["queued", "running", "waiting"].includes(status);
  const hasTime = hasEnded && status !== "unfinished" && call.seconds !== null;
  // The time until someone made a fork is no wait of the fork's.
  const spansFork = call.firstSeq < calls.forkedAt && calls.forkedAt <= call.lastSeq;
  // A call's usage leaves out child runs, so only a call that has used a model is said to have a cost.
  const hasCost = call.kind === "model" || tokens(usage) > 0 || usage.cost > 0 || usage.reserved_tokens > 0;
  const most = call.parent && hasEnded && usage.reserved_tokens > 0 && usage.reserved_cost > 0;
  return facts([
    call.kind && [t("call.kind"), term(`kind.${call.kind}`)],
    hasTime && [t(call.isWait ? "call.waited" : "time"), duration(call.seconds)],
    hasTime && !spansFork && call.elapsed - call.seconds > 0.5 && [t("call.elapsed"), duration(call.elapsed)],
    hasCost && [t("tokens"), `${details.estimated ? "≈ " : ""}${tokensOf(usage)}`],
    hasCost && [t("cost"), costOf(usage)],
    most && [t("call.mostUnbilled"), money(usage.reserved_cost)],
    details.by && [t("by"), details.by],
    details.variant && [t("by.variant"), details.variant],
  ]);
}

function notesOn(calls, call) {
  const { origin, outcome } = call;
  const verdict = call.children.findLast((inner) => inner.kind === "answer")?.outcome?.details;
  const by = ["pretended", "settled"].includes(origin) && verdict?.by;
  return [
    origin && h(`p.why.caveat.${origin}`, null, t(`call.${origin}`), by && t("call.givenBy", { by })),
    calls.statusOf(call) === "doubt" && h("p.why.caveat.doubt", null, t("call.doubt")),
    call.isUndone && h("p.why.caveat", null, t("call.undone")),
    outcome?.details.state === "expired" && h("p.why.caveat", null, t("call.expired")),
    outcome?.seq < calls.forkedAt && hint(t("call.inherited")),
  ];
}

function bodyOf(calls, call, isRaw, signal) {
  let reading;
  const visit = () => (reading ??= readVisit(calls.run, call, signal));
  const failures = call.events.filter(
    (event) => ["retry", "error"].includes(event.kind) && event !== call.outcome,
  );
  return [
    isRaw
      ? rawValues(calls.run, call, signal)
      : [childLink(call), outputView(calls, call, visit), inputView(calls, call, visit, signal)],
    failures.length > 0 &&
      section(
        t("call.retries"),
        failures.slice(-MOST_EVENTS).map((event) => failureView(event.value)),
      ),
    eventsView(calls.run, call.events, signal),
  ];
}

export function detailPanel(calls, pageSignal) {
  const element = h("section.card.panel.detail", { "aria-label": t("call") });
  let [chosen, drawn, look] = [null, null, "readable"];
  let reading = new AbortController();
  const changeLook = (name) => {
    look = name;
    draw(chosen);
  };
  const draw = (call) => {
    chosen = call;
    const status = calls.statusOf(call);
    // The usage changes with each prompt that is sent inside it, and with what a run's children spend.
    const progress = [call.outcome?.seq, call.isUndone, toJson(usageOf(calls, call))];
    if (!call.parent) progress.push(calls.run.updated_at);
    const version = [call.path, look, status, call.events.length, progress].join();
    if (version === drawn) {
      if (call.text) element.querySelector(".live")?.replaceChildren(call.text);
      return;
    }
    drawn = version;
    reading.abort();
    reading = new AbortController();
    const looks = ["readable", "raw"].map((name) => [name, t(`raw.${name}`)]);
    const fork = button(t("fork.here"), () => forkDialog(calls, call));
    const title = h("h2", { title: call.path }, titleOf(call));
    fill(
      element,
      h("header", null, title, badge(status), h("span.push", null, fork)),
      h(
        "div.body.stack",
        { tabindex: 0 },
        h("div.row.summary", null, factsOf(calls, call, status), switcher(looks, look, changeLook)),
        notesOn(calls, call),
        bodyOf(calls, call, look === "raw", AbortSignal.any([pageSignal, reading.signal])),
      ),
    );
  };
  return { element, draw };
}
