// The form that chooses one call of a run, and says what a replay is to do with it.

import { fill, h } from "../lib/dom.js";
import { keepTyped } from "../lib/form.js";
import { count, isRecord } from "../lib/format.js";
import { t, term } from "../lib/i18n.js";
import { toJson } from "../lib/json.js";
import { hint, labelled, section, select } from "../lib/ui.js";
import { valueView } from "../lib/value.js";
import { START } from "./calls.js";
import { checkbox, refuseStandIns, valueBox } from "./copy_form.js";
import { nameOf, numbered } from "./numbering.js";

const rankOf = (calls, call) => calls.kind(call.kind).replace_rank ?? Infinity;
/** A style keeps values for itself, such as how much of a thread it has read. The user's code made none. */
const isInternal = ({ kind, name, path }) => kind === "value" && (name === "recall" || !/#\d+$/.test(path));

/** The calls that can be replaced, by path. Each is numbered among those of its name and kind. */
function replaceable(calls) {
  const found = [...numbered(calls).values()].filter(
    ({ call }) => !isInternal(call) && (call.kind === "model" || rankOf(calls, call) < Infinity),
  );
  const targets = new Map();
  for (const [name, named] of Map.groupBy(found, ({ call }) => nameOf(call))) {
    const first = named.reduce((lowest, { call }) => Math.min(lowest, rankOf(calls, call)), Infinity);
    for (const target of named) {
      // A name that several kinds of call have means only one of those kinds.
      const ownsName = first < Infinity && rankOf(calls, target.call) === first;
      targets.set(target.call.path, { ...target, name, ownsName });
    }
  }
  return targets;
}

function callSelect(targets, onchange) {
  const option = ({ call, name, number, total }) =>
    h("option", { value: call.path }, total > 1 ? t("replay.oneOf", { name, number, total }) : name);
  const groups = [...Map.groupBy(targets.values(), ({ call }) => call.kind)].map(([kind, its]) =>
    h("optgroup", { label: term(`kind.${kind}`) }, its.map(option)),
  );
  return h("select", { name: "call", onchange }, h("option", { value: "" }, t("replay.nothing")), groups);
}

/** The field that a node's `output=` names, whose value then stands for the node's changes. */
function outputOf(node) {
  const outputs = node.parent.children.find(({ path }) => path.endsWith(`/${START}`))?.outcome?.details
    .outputs;
  return outputs && Object.hasOwn(outputs, node.name) ? outputs[node.name] : null;
}

/** A call's result, in the form in which `replace` takes it. */
function resultOf(call) {
  const { kind, outcome } = call;
  if (!outcome || outcome.kind === "error") return undefined;
  const { value } = outcome;
  if (!isRecord(value)) return value;
  if (kind === "model") {
    const { content = "", calls = [] } = isRecord(value.message) ? value.message : { content: value.message };
    return calls.length ? { content, calls } : content;
  }
  if (kind !== "node" || !Array.isArray(value.changes)) return value;
  const [first = {}, ...others] = value.changes;
  if (outputOf(call)) return isRecord(first) ? first[outputOf(call)] : first;
  return others.length ? value.changes : first;
}

function jumpsNote(call) {
  const edges = call.kind === "node" ? call.parent.graph.shape.edges : [];
  const jump = edges.find(([source, , kind]) => source === call.name && kind === "jump");
  return jump && hint(t("replay.jumps", { example: `{"update": {…}, "goto": ${toJson(jump[1])}}` }));
}

const doesWork = (call) => ["step", "model", "files"].includes(call.kind) || call.children.some(doesWork);

function changeForm({ call, name, number, total, ownsName }, kept) {
  const recorded = resultOf(call);
  const box = valueBox(t("replay.value"), recorded, `value ${call.path}`, kept);
  const again = checkbox(t("replay.rerun"), { name: `rerun ${call.path}` });
  const choices = [
    ["one", t("replay.one", { number, total })],
    ["all", t("replay.all", { name, total: count(total) })],
  ];
  const scope = select(choices, "one", { name: `scope ${call.path}` });
  const canRerun = call.kind !== "effect" && doesWork(call);
  const canMeanAll = () => total > 1 && ownsName && (call.kind === "step" || !again.read());
  const meansAll = () => canMeanAll() && scope.value === "all";
  const [which, effect] = [labelled(t("replay.which"), scope), h("p.hint", { role: "status" })];
  const isNode = call.kind === "node" && !outputOf(call);
  const note = recorded === undefined ? "replay.noResult" : isNode && "replay.changes";
  const value = h("div.part", null, box.element, note && hint(t(note)), jumpsNote(call));
  const update = () => {
    [value.hidden, which.hidden] = [again.read(), !canMeanAll()];
    const says = again.read()
      ? ["replay.rerunsOne", "replay.rerunsAll"]
      : ["replay.setsOne", "replay.setsAll"];
    fill(effect, t(says[Number(meansAll())], { name }));
  };
  const options = h("div.stack", { onchange: update }, canRerun && again.element, which);
  keepTyped(options, kept);
  update();
  const read = () => {
    const key = meansAll() ? name : call.path;
    if (again.read()) return { rerun: [key] };
    const typed = box.read();
    if (typed === undefined) throw new Error(t("replay.blank", { name }));
    refuseStandIns(typed);
    return { replace: { [key]: typed } };
  };
  const input = total > 1 && call.input && section(t("input"), valueView(call.input.value));
  return { element: [input, value, options, effect], read };
}

/** `read` gives the `replace` or the `rerun` of the request. */
export function replayForm(calls, chosen, kept) {
  const targets = replaceable(calls);
  const place = h("div.stack");
  let form;
  const draw = () => {
    form = targets.has(choice.value) ? changeForm(targets.get(choice.value), kept) : null;
    fill(place, form?.element);
  };
  const choice = keepTyped(callSelect(targets, draw), kept);
  if (targets.has(chosen.path)) choice.value = chosen.path;
  draw();
  return { element: [labelled(t("replay.change"), choice), place], read: () => form?.read() ?? {} };
}
