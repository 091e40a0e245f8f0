// All that is known of one call: input, output, changes of state, prompt, time and cost.

import { get, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, duration, isRecord, money, pretty, same, time } from "../lib/format.js";
import { t, term } from "../lib/i18n.js";
import { badge, button, facts, hint, later, section } from "../lib/ui.js";
import { changesView, valueView } from "../lib/value.js";
import { END } from "./calls.js";
import { messageView } from "./conversation.js";
import { forkDialog } from "./copies.js";
import { titleOf } from "./timeline.js";

const MOST_EVENTS = 50;
const changesState = (call) => ["node", "edit", "input"].includes(call.kind);

export const failureView = (failure) => [
  h("p.problem", null, isRecord(failure) ? `${failure.type}: ${failure.message}` : String(failure)),
  failure?.traceback &&
    h("details", null, h("summary", null, t("call.traceback")), h("pre", null, failure.traceback)),
];

async function promptView(run, event, signal) {
  const { messages, tools } = await get(path`runs/${run.id}/prompt`, { seq: event.seq }, signal);
  return [
    messages.map((message) =>
      h(
        "div.about",
        null,
        h(
          "div.row",
          null,
          h("strong", null, term(`role.${message.role}`), message.name && ` · ${message.name}`),
          message.source && h("small.push", null, t("call.source", { source: message.source })),
        ),
        messageView(message),
      ),
    ),
    tools.length > 0 && hint(t("call.tools", { names: tools.map((tool) => tool.name).join(", ") })),
  ];
}

/** The state of the graph that holds a call, before the call and after it. */
function stateReader(run, call, signal) {
  const read = async (at) =>
    (await get(path`runs/${run.id}/state`, { at }, signal)).find((scope) => scope.path === call.parent.path)
      ?.fields;
  let before;
  return { before: () => (before ??= read(Math.max(1, call.firstSeq - 1))), after: () => read(call.lastSeq) };
}

async function diffView(call, state) {
  const { changes } = call.outcome.value;
  const written = Array.isArray(changes) ? Object.assign({}, ...changes.filter(isRecord)) : {};
  const [before, after] = await Promise.all([state.before(), state.after()]);
  const rows = Object.entries({ ...written, ...after })
    .filter(([name, value]) => Object.hasOwn(written, name) && !same(before?.[name], value))
    .map(([name, value]) => [name, before?.[name], value]);
  return rows.length ? changesView(rows) : hint(t("call.noChange"));
}

function inputView(run, call, state, signal) {
  if (!call.parent) return section(t("input"), valueView(run.input));
  if (call.kind === "node")
    return section(t("call.stateBefore"), later(state.before().then((fields) => valueView(fields))));
  const [intent, asked] = [call.find("intent"), call.find("asked")];
  if (intent)
    return section(
      t("input"),
      valueView(intent.value),
      intent.details.key && hint(t("call.key", intent.details)),
    );
  if (asked)
    return section(
      t("question.ask"),
      valueView(asked.value?.prompt),
      asked.value?.about != null && valueView(asked.value.about),
    );
  const prompted = [call, ...call.children]
    .flatMap(({ events }) => events)
    .findLast((event) => event.details.prompt);
  if (prompted) return section(t("call.prompt"), later(promptView(run, prompted, signal)));
  const given = call.events.findLast((event) => event.details.input !== undefined);
  if (given) return section(t("input"), valueView(given.details.input), hint(t("call.shortInput")));
  return ["step", "flow"].includes(call.kind) && section(t("input"), hint(t("call.noInput")));
}

function outputView(run, call, state) {
  const { outcome } = call;
  if (!call.parent)
    return run.error
      ? section(t("error"), failureView(run.error))
      : run.status === "done" && !run.successor && section(t("output"), valueView(run.output));
  if (!outcome)
    return (
      call.kind === "model" &&
      section(t("output"), h("span.text.live", null, call.text || call.find("partial")?.value))
    );
  if (outcome.kind === "error") return section(t("error"), failureView(outcome.value));
  if (call.kind === "model")
    return section(t("output"), messageView(outcome.value?.message ?? outcome.value));
  if (!changesState(call) || !isRecord(outcome.value)) return section(t("output"), valueView(outcome.value));
  const next = [outcome.value.next ?? []].flat().map((target) => target.node ?? target);
  const names = [...new Set(next)].map((name) => (name === END ? t("graph.end") : name));
  return section(
    t("call.changes"),
    later(diffView(call, state)),
    names.length > 0 && hint(t("call.next", { names: names.join(", ") })),
  );
}

function eventsView(events) {
  const rows = events.slice(-MOST_EVENTS).map((event) => {
    const ontoggle = ({ target }) =>
      target.children.length === 1 && target.append(h("pre", null, pretty({ ...event, time: undefined })));
    return h(
      "details",
      { ontoggle },
      h(
        "summary",
        null,
        h("code", null, `${event.seq} ${event.kind}`),
        " · ",
        h("small", null, time(event.at)),
      ),
    );
  });
  return rows.length > 0 && section(t("call.events"), rows);
}

export function detailPanel(calls, pageSignal) {
  const element = h("section.card.panel.detail", { "aria-label": t("call") });
  let drawn;
  let reading = new AbortController();
  const draw = (call) => {
    const { run } = calls;
    const status = calls.statusOf(call);
    const version = [
      call.path,
      status,
      call.events.length,
      call.parent ? call.outcome?.seq : run.updated_at,
    ].join();
    if (version === drawn) {
      if (call.text) element.querySelector(".live")?.replaceChildren(call.text);
      return;
    }
    drawn = version;
    reading.abort();
    reading = new AbortController();
    const signal = AbortSignal.any([pageSignal, reading.signal]);
    const state = stateReader(run, call, signal);
    const details = call.outcome?.details ?? {};
    const retries = call.events.filter((event) => event.kind === "retry");
    fill(
      element,
      h(
        "header",
        null,
        h("h2", { title: call.path }, titleOf(call)),
        badge(status),
        h(
          "span.push",
          null,
          button(t("fork.here"), () => forkDialog(calls, call)),
        ),
      ),
      h(
        "div.body.stack",
        { tabindex: 0 },
        facts([
          call.kind && [t("call.kind"), term(`kind.${call.kind}`)],
          [t("time"), duration(call.end - call.start)],
          [t("tokens"), count(call.tokens)],
          [t("cost"), money(call.cost)],
          details.by && [t("by"), details.by],
          details.variant && [t("by.variant"), details.variant],
        ]),
        (details.reused || details.replaced) && hint(t(details.replaced ? "call.replaced" : "call.reused")),
        outputView(run, call, state),
        inputView(run, call, state, signal),
        retries.length > 0 &&
          section(
            t("call.retries"),
            retries.slice(-MOST_EVENTS).map((event) => failureView(event.value)),
          ),
        eventsView(call.events),
      ),
    );
  };
  return { element, draw };
}
