// What a call was given: its arguments, its question, its prompt, or a node's state or item.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t, term } from "../lib/i18n.js";
import { hint, later, section } from "../lib/ui.js";
import { valueView } from "../lib/value.js";
import { messageView } from "./conversation.js";

/** What a graph's node or edit read, and the state that it alone made of that. */
export const readVisit = (run, call, signal) => get(path`runs/${run.id}/visit`, { path: call.path }, signal);

/** A source in this run is the run's id and a path, which is shown as the names of the calls along it. */
function sourceView(run, source) {
  const isOwn = source.startsWith(`${run.id}/`);
  const keys = isOwn ? source.slice(run.id.length + 1).split("/") : [source];
  const names = keys.map((key) => key.replace(/:[0-9a-f]{16}#\d+$/, ""));
  const words = [...names.slice(0, -1), term(`source.${names.at(-1)}`)].join(" › ");
  return h("small.push.source", { title: source }, t("call.source", { source: words }));
}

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
          message.source && sourceView(run, message.source),
        ),
        messageView(message),
      ),
    ),
    tools.length > 0 && hint(t("call.tools", { names: tools.map((tool) => tool.name).join(", ") })),
  ];
}

const givenToNode = ({ is_sent: isSent, item, state, beside }) =>
  isSent
    ? section(t("call.item"), valueView(item))
    : section(t("call.stateRead"), valueView(state), beside > 0 && hint(t("call.beside")));

const lastPrompt = (calls) => calls.flatMap(({ events }) => events).findLast((event) => event.details.prompt);

/** A model asked for a tool's call with these arguments. Its position has the turn and the place in it. */
function toolCall(call) {
  const [, turn, place] = call.path.match(/#(\d+)\.(\d+)$/) ?? [];
  const reply = call.parent.children.find((each) => each.path.endsWith(`/model#${turn}`));
  const asked = reply?.outcome?.value?.message?.calls?.[place - 1];
  return asked?.name === call.name && asked;
}

function whyNoInput(call, status) {
  if (call.parent.kind === "node" && call.path.endsWith("/call")) return "call.nodesInput";
  if (call.origin === "replaced") return "call.notRunInput";
  return call.outcome || status === "cancelled" ? "call.noInput" : "call.inputLater";
}

/** `visit` gives the result of `readVisit`. */
export function inputView(calls, call, visit, signal) {
  const { run } = calls;
  if (!call.parent) return section(t("input"), valueView(run.input));
  if (call.kind === "node") return later(visit().then(givenToNode));
  const [intent, asked] = [call.find("intent"), call.find("asked")];
  if (intent) {
    const key = intent.details.key && hint(t("call.key", intent.details));
    return section(t("input"), valueView(intent.value), key);
  }
  if (asked) {
    const { prompt, about } = asked.value?.prompt === undefined ? { prompt: asked.value } : asked.value;
    return section(t("question.ask"), valueView(prompt), about != null && valueView(about));
  }
  if (call.input) return section(t("input"), valueView(call.input.value), hint(t("call.shortInput")));
  const [own, inner, tool] = [lastPrompt([call]), lastPrompt(call.children), toolCall(call)];
  if (own) return section(t("call.prompt"), later(promptView(run, own, signal)));
  const known = [
    tool && section(t("call.toolInput"), messageView({ calls: [tool] })),
    inner && section(t("call.lastPrompt"), later(promptView(run, inner, signal))),
  ];
  // A call that has not told its kind yet has arguments if its path has their digest.
  const hasArguments = call.kind
    ? ["step", "flow", "effect"].includes(call.kind)
    : /:\w{16}#\d+$/.test(call.path);
  if (tool || inner || !hasArguments) return known;
  return section(t("input"), hint(t(whyNoInput(call, calls.statusOf(call)))));
}
