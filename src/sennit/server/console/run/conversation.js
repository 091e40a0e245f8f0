// What agents and people said, in order, with a reply's tokens shown as they arrive.

import { fill, h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { fromJson, toJson } from "../lib/json.js";
import { button, hint } from "../lib/ui.js";
import { valueView } from "../lib/value.js";
import { SENT_KINDS } from "./calls.js";
import { markOf } from "./timeline.js";

const PAGE = 60;
const STRING_OR_SPACE = /("[^"\\]*(?:\\.[^"\\]*)*")|\s+/g;

/** Spacing and the choice of escapes mean nothing in JSON, so both are made as `toJson` makes them. */
const compact = (json) =>
  json.replace(STRING_OR_SPACE, (_, string) => (string ? toJson(fromJson(string)) : ""));

/** A typed reply reads better as fields. It stays text if parsing would alter a number or the keys. */
function contentView(content) {
  try {
    const fields = content.startsWith("{") && fromJson(content);
    return valueView(fields && toJson(fields) === compact(content) ? fields : content);
  } catch {
    return valueView(content);
  }
}

export const messageView = (message) =>
  typeof message === "string"
    ? valueView(message)
    : [
        message.reasoning &&
          h("details", null, h("summary", null, t("call.reasoning")), valueView(message.reasoning)),
        message.content && contentView(message.content),
        message.files?.length > 0 && hint(t("call.files", { count: message.files.length })),
        message.calls?.map((call) =>
          h("div.about", null, h("code", null, `${call.name}()`), contentView(call.arguments)),
        ),
      ];

/** The text of a model call that has not ended. Only one that is still at work has a cursor. */
export function replySoFar(calls, call) {
  if (calls.statusOf(call) === "running") return h("span.text.live", null, call.text);
  const text = call.find("partial")?.value;
  return [text && h("span.text", null, text), hint(t(text ? "call.cutOff" : "call.noReply"))];
}

function words(calls, call) {
  const { outcome } = call;
  if (outcome?.kind === "error") return h("p.problem", null, outcome.value?.message ?? outcome.value);
  if (call.kind === "model")
    return outcome ? messageView(outcome.value?.message ?? outcome.value) : replySoFar(calls, call);
  if (call.kind === "agent" && outcome?.value?.$handoff) {
    const { said, $handoff: name } = outcome.value;
    return [said && valueView(said), hint(t("conversation.handoff", { name }))];
  }
  const answer = typeof outcome?.value === "boolean" ? t(outcome.value ? "yes" : "no") : outcome?.value;
  const expired = outcome?.details.state === "expired" && hint(t("call.expired"));
  return [
    call.kind === "answer" && hint(call.find("asked")?.value?.prompt),
    outcome && valueView(answer),
    expired,
  ];
}

const isSent = (call) => SENT_KINDS.includes(call.kind);
const isSilent = (call) => isSent(call) && !call.outcome?.value?.length;

/** The turn of a `Person` is shown by its question, which therefore goes under that member's name. */
function speakerOf(call) {
  if (call.kind !== "answer") return call.name;
  return call.parent.kind === "person" ? call.parent.name : call.outcome?.details.by;
}

function speechView(calls, call, choose) {
  const isPerson = isSent(call) || ["person", "answer"].includes(call.kind);
  const team = call.lineage.find((outer) => ["chat", "crew"].includes(outer.kind));
  const bubble = (speaker, content) =>
    h(
      isPerson ? "div.bubble.mine" : "div.bubble",
      null,
      h(
        "div.row",
        null,
        button(speaker ?? t("kind.person"), () => choose(call), "speaker"),
        team && h("small", null, team.name),
        markOf(call),
      ),
      content,
    );
  if (!isSent(call)) return bubble(speakerOf(call), words(calls, call));
  // One record holds all the messages that had come, unless it has failed or is hidden as a whole.
  const sent = call.outcome.value;
  if (!Array.isArray(sent)) return bubble(null, words(calls, call));
  return h(
    "div.stack",
    null,
    sent.map(({ by, value }) => bubble(by, valueView(value))),
  );
}

export function conversation(calls, choose) {
  const [top, list] = [h("div"), h("div.stack")];
  const opening = h("div.bubble.mine", null, h("strong", null, t("input")), valueView(calls.run.input));
  const element = h(
    "div.conversation.stack",
    { role: "log", tabindex: 0, "aria-label": t("conversation") },
    opening,
    top,
    list,
  );
  const drawn = new Map();
  let most = PAGE;

  const viewOf = (call) => {
    const version = `${call.lastSeq} ${call.text.length} ${calls.statusOf(call)} ${speakerOf(call)}`;
    if (drawn.get(call)?.version !== version)
      drawn.set(call, { version, view: speechView(calls, call, choose) });
    return drawn.get(call).view;
  };
  const showEarlier = () => {
    most += PAGE;
    draw();
  };
  const draw = () => {
    const isAtEnd =
      list.childElementCount && element.scrollHeight - element.scrollTop - element.clientHeight < 40;
    const all = [...calls.speech].filter((call) => !isSilent(call)).sort((a, b) => a.spokeAt - b.spokeAt);
    const views = all.slice(-most).map(viewOf);
    fill(
      top,
      all.length > most && button(t("conversation.earlier"), showEarlier),
      !all.length && hint(t("conversation.none")),
    );
    // Only what has changed is replaced, so that a selection or the focus survives the next token.
    for (const stale of [...list.children].filter((view) => !views.includes(view))) stale.remove();
    views.forEach(
      (view, index) => list.children[index] === view || list.insertBefore(view, list.children[index] ?? null),
    );
    if (isAtEnd) element.scrollTop = element.scrollHeight;
  };
  return { element, draw };
}
