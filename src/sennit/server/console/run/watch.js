// Keeps a run and its calls up to date, and says in one line where the run stands.

import { follow, get, hasEnded, path, poll, readRecords } from "../lib/api.js";
import { batched, h } from "../lib/dom.js";
import { clip, moment, same } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { Calls } from "./calls.js";
import { openWaits } from "./events.js";

/** Gives the calls so far. `onUpdate` is called, not too often, whenever they or `calls.run` have changed. */
export async function watchRun(id, onUpdate, signal) {
  const read = () => get(path`runs/${id}`, null, signal);
  const calls = new Calls(...(await Promise.all([read(), get("kinds", null, signal)])));
  await readRecords(id, 0, (events) => events.forEach((event) => calls.add(event)), signal);
  let latest = 0;
  const redraw = batched(() => signal.aborted || onUpdate());
  const refresh = async () => {
    const request = ++latest;
    const run = await read();
    if (request !== latest || same(run, calls.run)) return;
    calls.run = run;
    redraw();
    listen();
  };
  // A failure here is the connection's, which the stream reports.
  const refreshSoon = batched(() => refresh().catch(() => {}), 150);
  const take = (item) => {
    calls.add(item);
    redraw();
    // Reading a run adds up all its children, so thousands of them are left to the poll below.
    const isOneMoreChild = ["spawn", "child"].includes(item.kind) && calls.run.usage.children;
    if (item.seq && !isOneMoreChild) refreshSoon();
  };
  const onOpen = () => {
    // Each connection begins with the whole of a reply that is under way.
    for (const call of calls.speech) call.text = "";
    // The run was read before its events, and may have come to wait in between.
    refreshSoon();
  };
  // The stream ends when the run fails, and is needed again if someone resumes it.
  let isListening = false;
  const listen = async () => {
    if (isListening || (hasEnded(calls.run) && calls.last?.at === calls.run.updated_at)) return;
    isListening = true;
    await follow(id, { after: calls.seq, throughWaits: true, take, onOpen, signal });
    isListening = false;
    refreshSoon();
  };
  listen();
  // A run can be queued or resumed, and its children can spend more, with no event to say so.
  const isFinal = ({ status, usage }) => ["done", "cancelled"].includes(status) && !usage.children;
  poll(() => isFinal(calls.run) || refresh().then(() => void listen()), 3, signal);
  return { calls, refresh };
}

function waitingFor(calls) {
  const { run, byPath, last } = calls;
  const [question, ...others] = run.questions;
  if (question) {
    const key = question.kind === "in_doubt" ? "why.doubt" : question.to ? "why.askedRole" : "why.asked";
    return t(key, { role: question.to }) + (others.length ? t("why.others", { count: others.length }) : "");
  }
  const held = [...byPath.values()].find((call) => !call.outcome && call.events.at(-1)?.kind === "held");
  if (held) return t("why.held", { name: held.find("held").value });
  const listening = openWaits(calls)[0];
  if (listening) return t("why.event", { name: listening.name });
  if (run.at_work ? run.usage.children : last?.value?.awaits_children) return t("why.children");
  return run.wakes_at ? t("why.timer", { at: moment(run.wakes_at) }) : t("why.someone");
}

/** The innermost call that raised the run's error. One whose error was caught or reworded is not to blame. */
export function culprit(calls) {
  const { type, message } = calls.run.error ?? {};
  const isAtFault = ({ outcome }) =>
    outcome?.kind === "error" && outcome.value?.type === type && outcome.value?.message === message;
  let call = calls.root;
  for (let inner; (inner = call.children.findLast(isAtFault));) call = inner;
  return call;
}

function cancellation({ run }) {
  const names = [...new Set(run.in_doubt.map(({ name }) => name))].join(", ");
  return t("why.cancelled") + (names && t("why.leftInDoubt", { names }));
}

function failure(calls) {
  const { type, message } = calls.run.error;
  const call = culprit(calls);
  return t(call.parent ? "why.failedIn" : "why.failed", {
    name: call.name,
    error: `${type}: ${clip(message, 240)}`,
  });
}

export function whyLine(calls) {
  const { status } = calls.run;
  const why = {
    waiting: waitingFor,
    failed: failure,
    queued: () => t("why.queued"),
    cancelled: cancellation,
  }[status];
  return why && h(`p.why.${status}`, { role: "status" }, why(calls));
}
