import { get, path, poll, post, put, session } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { editorFor } from "../lib/form.js";
import { clip, moment, time } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { toJson } from "../lib/json.js";
import { attempt, button, empty, form, heading, hint, labelled, table } from "../lib/ui.js";

const asText = (value) => (value && typeof value === "string" ? value : toJson(value));
const brief = (value) => clip(asText(value), 40);

function variantRow({ schema, chosen_labels }, variant, remove) {
  const editor = editorFor(schema, schema, variant.value, { required: true });
  const label = h("input", {
    // The server makes a label from the value, so one that nobody chose is left for it to make again.
    value: chosen_labels.includes(variant.label) ? variant.label : "",
    placeholder: t("form.optional"),
  });
  const weight = h("input", { type: "number", min: 0, step: "any", required: true, value: variant.weight });
  const read = () => {
    const value = editor.read() ?? null;
    return { label: label.value.trim() || null, value, weight: weight.valueAsNumber };
  };
  const row = { read };
  row.element = h(
    "div.variant",
    null,
    editor.isGroup ? editor.element : labelled(t("settings.value"), editor.element),
    labelled(t("settings.label"), label),
    labelled(t("settings.weight"), weight),
    button(t("settings.remove"), () => remove(row), "quiet"),
  );
  return row;
}

function historyView(changes) {
  const told = ({ variants }) =>
    variants.map(({ value, weight }) =>
      h("p.text.row-name", null, asText(value), variants.length > 1 && ` ×${weight}`),
    );
  return h(
    "details",
    null,
    h("summary", null, t("settings.history", { count: changes.length })),
    table(
      [
        [t("settings.value"), (change) => (change.variants.length ? told(change) : t("settings.default")), "wide"],
        [t("by"), (change) => change.by],
        [t("when"), (change) => time(change.at), "number"],
      ],
      changes.toReversed(),
    ),
  );
}

function drawSetting(card, setting, isSaved = false) {
  const [list, outlet] = [h("div.stack"), h("div")];
  const rows = new Set();
  const remove = (row) => rows.delete(row) && row.element.remove();
  const add = (variant) => {
    const row = variantRow(setting, variant, remove);
    rows.add(row);
    list.append(row.element);
  };
  const save = async (variants) => {
    await put(path`settings/${setting.name}`, { variants });
    drawSetting(
      card,
      (await get("settings")).find(({ name }) => name === setting.name),
      true,
    );
    card.querySelector("[type=submit]").focus();
  };
  setting.variants.forEach(add);
  return fill(
    card,
    h(
      "div.row",
      null,
      h("h2", null, setting.name),
      isSaved && h("span.badge.done", { role: "status" }, t("settings.saved")),
      h("span.hint.push", null, `${t("settings.default")}: ${brief(setting.default)}`),
    ),
    form(
      [list, outlet],
      t("settings.save"),
      () => save([...rows].map((row) => row.read())),
      button(t("settings.add"), () => add({ label: "", value: setting.default, weight: 1 })),
      button(
        t("settings.reset"),
        attempt(outlet, () => save([])),
      ),
    ),
    setting.history.length > 0 && historyView(setting.history),
  );
}

async function breakersCard(signal) {
  const [card, outlet] = [h("div.card.flush"), h("div")];
  const close = ({ name }) => attempt(outlet, () => post(path`breakers/${name}/close`).then(load));
  const state = ({ next_probe }) =>
    h(
      `span.badge.${next_probe ? "failed" : "done"}`,
      null,
      t(next_probe ? "breakers.open" : "breakers.closed"),
    );
  const draw = onChange((breakers) =>
    fill(
      card,
      !breakers.length
        ? empty(t("breakers.none"), t("breakers.noneHint"))
        : table(
            [
              [t("breakers.name"), (breaker) => breaker.name, "wide"],
              [t("runs.status"), state],
              [
                t("breakers.probe"),
                (breaker) => breaker.next_probe && moment(breaker.next_probe),
                "number minor",
              ],
              [
                "",
                (breaker) =>
                  breaker.next_probe && session.may("admin") && button(t("breakers.close"), close(breaker)),
                "number",
              ],
            ],
            breakers,
          ),
    ),
  );
  const load = async () => draw(await get("breakers", null, signal));
  await load();
  poll(load, 5, signal);
  return [card, outlet];
}

export async function settingsPage({ signal }) {
  const [settings, breakers] = await Promise.all([get("settings", null, signal), breakersCard(signal)]);
  return h(
    "div.narrow",
    null,
    heading(t("page.settings"), t("settings.hint")),
    settings.map((setting) => drawSetting(h("section.card", { "aria-label": setting.name }), setting)),
    !settings.length && h("div.card", null, empty(t("settings.none"), t("settings.noneHint"))),
    h("div", null, h("h2", null, t("breakers")), hint(t("breakers.hint"))),
    breakers,
  );
}
