// Where a fork starts if it is to go on just before or after a call, and the state that it finds there.

import { get, path } from "../lib/api.js";
import { readVisit } from "./inputs.js";

/** The node that a call is, or is a part of. A graph's input belongs to the call around that graph. */
function nodeAround(call) {
  const inGraph = call.lineage.find((outer) => outer.parent?.graph && outer.kind !== "input");
  return inGraph?.kind === "node" ? inGraph : null;
}

const lastEventBefore = (call, seq) =>
  call.children.reduce(
    (last, inner) => Math.max(last, lastEventBefore(inner, seq)),
    call.events.findLast((event) => event.seq < seq)?.seq ?? 0,
  );

async function stateAt(run, call, at) {
  const scopes = await get(path`runs/${run.id}/state`, { at });
  return call.lineage.map((outer) => scopes.find((scope) => scope.path === outer.path)?.fields).find(Boolean);
}

/** `when` is "before" or "after". Gives { at, fields, isShared }: other nodes start again if `isShared`. */
export async function forkPoint(run, call, when) {
  const node = nodeAround(call);
  if (node && (when === "before" || node !== call)) {
    const { state: fields, fork_at: start, beside } = await readVisit(run, node);
    // The event just before it may be another branch's, in another graph, which would then get the edit.
    const at = Math.max(start, when === "before" ? lastEventBefore(node, call.firstSeq) : call.lastSeq);
    return { at, fields, isShared: beside > 0 && at === start };
  }
  const at = when === "before" ? Math.max(1, call.firstSeq - 1) : call.lastSeq;
  // A fork of a run that has ended starts before the event that says so.
  const hasEnded = !call.parent && ["done", "cancelled"].includes(run.status);
  return { at, fields: await stateAt(run, call, at - hasEnded) };
}
