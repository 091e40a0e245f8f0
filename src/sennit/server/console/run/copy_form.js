// What the fork and the replay dialogs share: a box of JSON, and a request that makes only one copy.

import { pageTenant, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { draft } from "../lib/drafts.js";
import { jsonEditor, keepTyped } from "../lib/form.js";
import { HIDDEN, isRecord, pretty, same } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { randomId } from "../lib/ids.js";
import { button, dialog, go, labelled, linkInTenant } from "../lib/ui.js";
import { placeOf } from "./differences.js";

/** The server shows these in place of a value that it cannot give. */
const STAND_INS = [HIDDEN, "[needs the code]"];

export const copyDraft = (verb, run) => draft(verb, pageTenant(), run.id);

export function checkbox(label, attributes) {
  const input = h("input", { type: "checkbox", ...attributes });
  return { element: h("label.check", null, input, label), read: () => input.checked };
}

/** A box that starts with a recorded value, or with what was typed under `name` and not sent. */
export function valueBox(label, recorded, name, kept) {
  const editor = jsonEditor(recorded, { name });
  const box = keepTyped(editor.element, kept);
  const restore = () => {
    box.value = pretty(recorded);
    box.dispatchEvent(new Event("input"));
    box.focus();
  };
  const edited = h("div.row", null, button(t("copy.restore"), restore, "quiet.restore"));
  const update = () => (edited.hidden = recorded === undefined || box.value === pretty(recorded));
  box.addEventListener("input", update);
  update();
  return { element: h("div.part", null, labelled(label, box), edited), read: editor.read };
}

/** Throw if a value still holds a stand-in, which the copy would take for the real thing. */
export function refuseStandIns(value, keys = []) {
  if (STAND_INS.includes(value)) {
    throw new Error(t("copy.standIn", { field: placeOf(keys) || t("copy.theValue"), text: value }));
  }
  const parts = Array.isArray(value) ? value.entries() : isRecord(value) ? Object.entries(value) : [];
  for (const [key, part] of parts) refuseStandIns(part, [...keys, key]);
}

/** Open the dialog of `verb`, which is "fork" or "replay". `changes` gives the body of the request. */
export function copyDialog(verb, run, content, changes) {
  const kept = copyDraft(verb, run);
  const live = checkbox(t("fork.live"), { name: "live" });
  return dialog(t(`${verb}.title`), [content, keepTyped(live.element, kept)], t(verb), async () => {
    const body = { ...(await changes()), effects: live.read() ? "live" : "reuse" };
    // An equal request keeps its id, so a retry after a lost reply finds the copy that was made.
    const id = same(body, kept.value?.sent?.body) ? kept.value.sent.id : randomId("", 6);
    kept.value = { ...kept.value, sent: { body, id } };
    const made = await post(`${path`runs/${run.id}`}/${verb}`, { ...body, id });
    kept.value = undefined;
    go(linkInTenant(path`#/compare/${run.id}/${made.id}`));
  });
}
