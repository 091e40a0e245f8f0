import { inputOf } from "../chat/input.js";
import { get, queryOf } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { resolve } from "../lib/form.js";
import { t } from "../lib/i18n.js";
import { empty, heading, hint, labelled, remember, select } from "../lib/ui.js";
import { startForm } from "./start_form.js";

/** An agent, a chat or a crew takes anything, and is nearly always given text. */
function inputSchema({ kind, input_schema: schema }) {
  const isOpen = !resolve(schema, schema).type && !schema.anyOf;
  return isOpen && ["agent", "chat", "crew"].includes(kind) ? { type: "string" } : schema;
}

export async function startPage({ query, signal }) {
  const runnables = await get("runnables", null, signal);
  const title = heading(t("start.title"), t("start.hint"));
  if (!runnables.length)
    return h("div.narrow", null, title, h("div.card", null, empty(t("start.none"), t("start.noneHint"))));

  const [talk, body] = [h("div.push"), h("div.card")];
  let shown = new AbortController();
  const draw = (changes) => {
    remember(Object.assign(query, changes));
    shown.abort();
    shown = new AbortController();
    const until = AbortSignal.any([signal, shown.signal]);
    const runnable = runnables.find(({ name }) => name === query.runnable) ?? runnables[0];
    const schema = inputSchema(runnable);
    const chat = `#/conversations?${queryOf({ runnable: runnable.name })}`;
    fill(talk, inputOf(runnable) && h("a.button", { href: chat }, t("chat.open")));
    fill(body, runnable.description && hint(runnable.description), startForm(runnable, schema, until));
  };
  draw({});
  const onchange = (event) => draw({ runnable: event.target.value });
  const picker = select(
    runnables.map(({ name }) => [name, name]),
    query.runnable,
    { onchange },
  );
  return h("div.narrow", null, title, h("div.row.bottom", null, labelled(t("runnable"), picker), talk), body);
}
