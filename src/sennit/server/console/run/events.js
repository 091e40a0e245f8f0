// The events that a run awaits and those that it got, and the dialog in which an operator publishes one.

import { post } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { draft } from "../lib/drafts.js";
import { schemaForm } from "../lib/form.js";
import { count, same, time } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { randomId } from "../lib/ids.js";
import { choicesOf } from "../lib/schemas.js";
import { button, dialog, facts, hint } from "../lib/ui.js";
import { valueView } from "../lib/value.js";
import { inParts } from "./previews.js";

const AT_ONCE = 20;
const VALUE_REFUSED = 422;

const waitsIn = (calls) => [...calls.byPath.values()].filter((call) => call.kind === "event");

/** The waits that are open. One that lost a race, or whose flow has ended, has no outcome either. */
export const openWaits = (calls) =>
  waitsIn(calls).filter(
    (call) => calls.statusOf(call) !== "cancelled" && call.lineage.every((outer) => !outer.outcome),
  );

function typeName(schema, root = schema) {
  const nameOf = (choice) =>
    choice.type === "array" && choice.items?.type
      ? `${choice.items.type}[]`
      : (choice.title ?? choice.type ?? t("event.anyType"));
  return choicesOf(schema, root).map(nameOf).join(" | ");
}

function describe(call) {
  const began = call.find("awaiting");
  const misfits = call.events.filter((event) => event.kind === "passed_over");
  const { until, schema } = began?.value ?? {};
  return { name: call.name, since: began?.at, until, schema, misfits: misfits.map(({ details }) => details) };
}

/**
 * Publish a value under an id that is kept until the server has answered, so that a retry is the same event.
 * `pending` has that id, and the values that may have arrived under it.
 */
async function publishOnce(pending, name, value, tenant) {
  const { id, sent } = pending.value ?? { id: randomId("e_", 12), sent: [] };
  pending.value = { id, sent: [...sent, value] };
  const { is_new: isNew } = await post("events", { name, value, id }, { tenant }).catch((error) => {
    if (error.status === VALUE_REFUSED) pending.value = { id, sent };
    throw error;
  });
  pending.value = undefined;
  if (!isNew && sent.some((earlier) => !same(earlier, value))) throw new Error(t("event.sentBefore"));
}

function publishDialog(calls, { name, schema }, onPublished) {
  const { id, tenant } = calls.run;
  const [typed, pending] = ["event", "event id"].map((what) => draft(what, tenant, id, name));
  // The run has had an event whose reply was lost, so what is published now is another one.
  if (pending.value && waitsIn(calls).some((call) => call.outcome?.details.event === pending.value.id)) {
    typed.value = pending.value = undefined;
  }
  const editor = schemaForm(schema ?? {}, { label: t("event.value"), draft: typed });
  const content = [hint(t("event.publishHint")), editor.element];
  dialog(t("event.publishTitle", { name }), content, t("event.publish"), async () => {
    await publishOnce(pending, name, editor.read(), tenant);
    typed.value = undefined;
    onPublished();
  });
}

function waitView(wait, publish) {
  const { name, since, until, schema, misfits } = wait;
  const open = button(t("event.publishOpen"), () => publish(wait));
  open.dataset.key = `publish ${name}`;
  const misfitView = ({ event, problem }) => hint(t("event.passedOver", { id: event, why: problem }));
  return h(
    "div.part.awaited",
    null,
    h(
      "div.row",
      null,
      facts([
        [t("event.awaited"), h("code", null, name)],
        since && [t("event.since"), time(since)],
        until !== undefined && [
          t("event.until"),
          until === null ? t("event.noLimit") : time(new Date(until * 1000).toISOString()),
        ],
        schema && [t("event.type"), h("code", null, typeName(schema))],
      ]),
      h("span.push", null, open),
    ),
    inParts(misfits, misfitView, 3),
  );
}

function receivedView({ name, at, value, details }) {
  const about = [h("code", null, name), h("small", null, details.event), h("small.push", null, time(at))];
  return h("div.part.received", null, h("div.row", null, about), valueView(value));
}

export function eventsPanel(calls, refresh) {
  const [awaited, summary, list] = [h("div.stack"), h("summary"), h("div.stack.list")];
  const received = h("details", null, summary, list);
  const element = h("section.card.events", { "aria-label": t("events"), hidden: true }, awaited, received);
  const publish = (wait) => publishDialog(calls, wait, () => refresh().catch(() => {}));
  const drawAwaited = onChange((waits) => {
    const views = inParts(waits, (wait) => waitView(wait, publish), AT_ONCE);
    fill(awaited, views);
  });
  let [drawn, events] = [null, []];
  const drawReceived = onChange(() => {
    fill(summary, t("events.received", { count: count(events.length) }));
    fill(list, inParts(events, receivedView, AT_ONCE));
  });
  const draw = () => {
    if (drawn === (drawn = `${calls.seq} ${calls.run.status}`)) return;
    const waits = openWaits(calls).map(describe);
    // A wait that ended with its default got no event, and one that was cancelled has put its event back.
    const outcomes = waitsIn(calls).map((call) => call.outcome);
    events = outcomes.filter((outcome) => outcome?.details.event).sort((a, b) => b.seq - a.seq);
    drawAwaited(waits);
    drawReceived(events.map(({ seq }) => seq));
    received.hidden = !events.length;
    element.hidden = !waits.length && !events.length;
  };
  return { element, draw };
}
