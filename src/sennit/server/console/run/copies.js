// The dialogs that fork, replay and resume a run.

import { path, persist, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { editorFor, keepTyped } from "../lib/form.js";
import { changedFields, isRecord } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { dialog, hint, labelled, later, select } from "../lib/ui.js";
import { checkbox, copyDialog, copyDraft, refuseStandIns, valueBox } from "./copy_form.js";
import { forkPoint } from "./fork_points.js";
import { replayForm } from "./replay_form.js";

const LIMITS = ["steps", "model_calls", "tokens", "cost", "seconds"];

/** The fields that differ in an edited state. A fork can give a field another value, but not remove it. */
function editsOf(fields, edited) {
  if (!isRecord(edited)) throw new Error(t("fork.notFields"));
  const field = Object.keys(fields).find((name) => !Object.hasOwn(edited, name));
  if (field !== undefined) throw new Error(t("fork.deleted", { field }));
  const edits = changedFields(fields, edited);
  refuseStandIns(edits);
  return edits;
}

export function forkDialog({ run }, call) {
  const points = [
    call.parent && ["before", t("fork.before", { name: call.name })],
    ["after", call.parent ? t("fork.after", { name: call.name }) : t("fork.end")],
  ];
  const kept = copyDraft("fork", run);
  const when = select(points.filter(Boolean), null, { name: `at ${call.path}`, onchange: () => load() });
  keepTyped(when, kept);
  const state = h("div");
  const closed = new AbortController();
  let loaded;
  const load = () => {
    const point = when.value;
    loaded = persist(() => forkPoint(run, call, point), closed.signal).then(({ at, fields, isShared }) => {
      const box = fields && valueBox(t("fork.state"), fields, `state ${at}`, kept);
      const view = [isShared && hint(t("fork.wholeRound")), box ? box.element : hint(t("fork.noState"))];
      return { view, read: () => ({ at, state: box && editsOf(fields, box.read()) }) };
    });
    fill(state, later(loaded.then(({ view }) => view)));
  };
  load();
  const content = [hint(t("fork.hint")), labelled(t("fork.from"), when), state];
  const element = copyDialog("fork", run, content, async () => (await loaded).read());
  element.addEventListener("close", () => closed.abort());
}

export function replayDialog(calls, chosen) {
  const form = replayForm(calls, chosen, copyDraft("replay", calls.run));
  copyDialog("replay", calls.run, [hint(t("replay.hint")), form.element], form.read);
}

export function resumeDialog(run, onResumed) {
  const properties = Object.fromEntries(
    LIMITS.map((name) => [
      name,
      {
        title: t(`limit.${name}`),
        minimum: 0,
        type: ["cost", "seconds"].includes(name) ? "number" : "integer",
      },
    ]),
  );
  const [limits, accept] = [editorFor({ properties }, {}), checkbox(t("resume.accept"), { name: "accept" })];
  limits.element.classList.add("across");
  const kept = copyDraft("resume", run);
  const fields = keepTyped(h("div.stack", null, limits.element, accept.element), kept);
  dialog(t("resume"), [hint(t("resume.hint")), fields], t("resume"), async () => {
    await post(path`runs/${run.id}/resume`, { limits: limits.read(), accept_changes: accept.read() });
    kept.value = undefined;
    onResumed();
  });
}
