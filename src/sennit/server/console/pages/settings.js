import { get, path, poll, post, session } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { HIDDEN, moment } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { attempt, button, empty, heading, hint, table } from "../lib/ui.js";
import { SettingCard } from "./setting_card.js";

/** The server gives nothing of a setting whose private parts the reader may not see. */
const hiddenCard = ({ name }) => ({
  element: h("section.card", { "aria-label": name }, h("h2", null, name), hint(t("settings.hidden"))),
  update() {},
});

async function settingCards(signal) {
  const [element, cards] = [h("div.narrow"), new Map()];
  const none = h("div.card", null, empty(t("settings.none"), t("settings.noneHint")));
  const cardFor = (setting) =>
    setting.default === HIDDEN ? hiddenCard(setting) : new SettingCard(setting, load);
  let [asked, shown] = [0, 0];
  const load = async () => {
    const request = ++asked;
    const settings = await get("settings");
    // An answer from before a save must not undo it on the page.
    if (request < shown) return;
    shown = request;
    for (const setting of settings) {
      const card = cards.get(setting.name) ?? cardFor(setting);
      if (!cards.has(setting.name)) element.append(card.element);
      cards.set(setting.name, card);
      card.update(setting);
    }
    none.hidden = cards.size > 0;
  };
  await load();
  poll(load, 5, signal);
  return [element, none];
}

async function breakersCard(signal) {
  const [card, outlet] = [h("div.card.flush.breakers"), h("div")];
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
              [t("breakers.name"), (breaker) => h("p.text.row-name", null, breaker.name), "wide"],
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
  const [settings, breakers] = await Promise.all([settingCards(signal), breakersCard(signal)]);
  return h(
    "div.narrow",
    null,
    heading(t("page.settings"), t("settings.hint")),
    settings,
    h("div", null, h("h2", null, t("breakers")), hint(t("breakers.hint"))),
    breakers,
  );
}
