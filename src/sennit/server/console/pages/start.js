import { inputOf } from "../chat/input.js";
import { get, queryOf } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { resolve } from "../lib/schemas.js";
import { translated } from "../lib/translations.js";
import { empty, heading, hint, labelled, remember, select } from "../lib/ui.js";
import { startForm } from "./start_form.js";

/** An agent, a chat or a crew takes anything, and is nearly always given text. Others may be given nothing. */
function inputSchema({ kind, input_schema: schema }) {
  const isOpen = !resolve(schema, schema).type && !schema.anyOf;
  if (!isOpen || schema.oneOf) return schema;
  if (["agent", "chat", "crew"].includes(kind)) return { type: "string" };
  return { $defs: schema.$defs, anyOf: [schema, { type: "null" }] };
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
    const description = translated(runnable.input_schema, runnable.description);
    fill(body, description && hint(description), startForm(runnable, schema, until));
  };
  draw({});
  const onchange = (event) => draw({ runnable: event.target.value });
  const picker = select(
    runnables.map(({ name }) => [name, name]),
    query.runnable,
    { onchange },
  );
  return h(
    "div.narrow",
    null,
    title,
    h("div.row.bottom.picker", null, labelled(t("runnable"), picker), talk),
    body,
  );
}
