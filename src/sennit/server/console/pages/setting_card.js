// One setting, with its variants open to edit. It follows the server until someone begins to edit it.

import { path, put } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { draft } from "../lib/drafts.js";
import { editorFor, keepTyped } from "../lib/form.js";
import { clip, isRecord, same, time } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { toJson } from "../lib/json.js";
import { attempt, button, form, labelled } from "../lib/ui.js";
import { valueView } from "../lib/value.js";

function asText(value) {
  if (typeof value === "boolean") return t(value ? "yes" : "no");
  if (isRecord(value) && Object.keys(value).length) return Object.values(value).map(asText).join(" · ");
  return value && typeof value === "string" ? value : toJson(value);
}

/** `state` is the variant that the row began as, with what has been `typed` over it. */
function variantRow(schema, state, { onEdit, remove }) {
  const editor = editorFor(schema, schema, state.variant.value, { required: true, name: "value" });
  const label = h("input", { name: "label", value: state.variant.label, placeholder: t("form.optional") });
  const weight = h("input", {
    name: "weight",
    type: "number",
    min: 0,
    step: "any",
    required: true,
    value: state.variant.weight,
  });
  const read = () => ({
    label: label.value.trim() || null,
    value: editor.read() ?? null,
    weight: weight.valueAsNumber,
  });
  const row = { read, value: state };
  row.element = h(
    "div.variant",
    { oninput: onEdit },
    editor.isGroup ? editor.element : labelled(t("settings.value"), editor.element),
    labelled(t("settings.label"), label),
    labelled(t("settings.weight"), weight),
    // The second click of a double click lands on the row that has moved up.
    button(t("settings.remove"), (event) => event.detail < 2 && remove(row), "quiet"),
  );
  keepTyped(row.element, row);
  return row;
}

function historyView(changes) {
  const variantView = ({ value, weight }, _, all) => [
    all.length > 1 && h("small", null, t("settings.share", { weight })),
    typeof value === "boolean" ? asText(value) : valueView(value),
  ];
  const changeView = ({ at, by, variants }) =>
    h(
      "div.part.setting-change",
      null,
      h("p.hint", null, time(at), by && ` · ${by}`),
      variants.length ? variants.map(variantView) : t("settings.default"),
    );
  return h(
    "details",
    null,
    h("summary", null, t("settings.history", { count: changes.length })),
    changes.toReversed().map(changeView),
  );
}

export class SettingCard {
  #rows = new Set();
  #list = h("div.stack");
  #head = h("div.row");
  #notice = h("div");
  #history = h("div");
  /** The variants that an unsaved edit began from, or null if there is no such edit. */
  #editOf = null;
  #isSaving = false;
  #isSaved = false;

  /** `reload` reads the settings again, and hands this one to `update`. */
  constructor(setting, reload) {
    Object.assign(this, { setting, reload, draft: draft("setting", setting.name) });
    const outlet = h("div");
    const add = () => {
      this.#add({ variant: { label: "", value: this.setting.default, weight: 1 } });
      this.#keep();
    };
    const editor = form(
      [this.#list, this.#notice, outlet],
      t("settings.save"),
      () => this.#save([...this.#rows].map((row) => row.read())),
      button(t("settings.add"), add),
      button(
        t("settings.reset"),
        attempt(outlet, () => this.#save([])),
      ),
    );
    this.element = h("section.card", { "aria-label": setting.name }, this.#head, editor, this.#history);
    const kept = this.draft.value;
    this.#editOf = kept?.editOf ?? null;
    this.#drawRows(kept?.rows);
    this.update(setting);
  }

  update(setting) {
    const hasChanged = !same(setting.variants, this.setting.variants);
    this.setting = setting;
    if (hasChanged && !this.#editOf) {
      this.#isSaved = false;
      this.#drawRows();
    }
    this.#drawHistory(setting.history);
    this.#drawState();
  }

  #drawHistory = onChange((changes) => fill(this.#history, changes.length > 0 && historyView(changes)));

  #drawState() {
    const isOvertaken = this.#editOf && !this.#isSaving && !same(this.#editOf, this.setting.variants);
    this.#drawHead([Boolean(this.#editOf), this.#isSaved, isOvertaken]);
  }

  #drawHead = onChange(([isEdited, isSaved, isOvertaken]) => {
    const value = asText(this.setting.default);
    fill(
      this.#head,
      h("h2", null, this.setting.name),
      isEdited && h("span.badge.waiting", null, t("settings.unsaved")),
      isEdited && button(t("settings.discard"), () => this.#drop(), "quiet"),
      isSaved && h("span.badge.done", { role: "status" }, t("settings.saved")),
      h("span.hint.push", { title: value }, t("settings.defaultIs", { value: clip(value, 40) })),
    );
    fill(this.#notice, isOvertaken && h("p.why.waiting", { role: "status" }, t("settings.overtaken")));
  });

  #drawRows(states) {
    const { variants, chosen_labels } = this.setting;
    // The server makes a label from the value, so one that nobody chose is left for it to make again.
    const stateOf = ({ label, ...rest }) => ({
      variant: { ...rest, label: chosen_labels.includes(label) ? label : "" },
    });
    this.#rows.clear();
    fill(this.#list);
    for (const state of states ?? variants.map(stateOf)) this.#add(state);
  }

  #add(state) {
    const remove = (row) => {
      this.#rows.delete(row);
      row.element.remove();
      this.#keep();
    };
    const row = variantRow(this.setting.schema, state, { onEdit: () => this.#keep(), remove });
    this.#rows.add(row);
    this.#list.append(row.element);
  }

  #states = () => [...this.#rows].map((row) => row.value);

  #keep() {
    this.#editOf ??= this.setting.variants;
    this.#isSaved = false;
    this.draft.value = { editOf: this.#editOf, rows: this.#states() };
    this.#drawState();
  }

  #drop(isSaved = false) {
    // Another tab, or this page after a change of language, may have gone on with the draft.
    if (same(this.draft.value?.rows, this.#states())) this.draft.value = undefined;
    [this.#editOf, this.#isSaved] = [null, isSaved];
    this.#drawRows();
    this.#drawState();
    this.element.querySelector("[type=submit]").focus();
  }

  async #save(variants) {
    this.#keep();
    const sent = this.#states();
    this.#isSaving = true;
    try {
      await put(path`settings/${this.setting.name}`, { variants });
      await this.reload();
    } finally {
      this.#isSaving = false;
    }
    if (same(sent, this.#states())) return this.#drop(true);
    // What was typed in the meantime is an edit of what has just been saved.
    this.#editOf = null;
    this.#keep();
  }
}
