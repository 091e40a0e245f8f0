// A conversation with a runnable. Each message is a run on one thread.

import { follow, get, isActive, path, poll, post } from "../lib/api.js";
import { questionList } from "../lib/cards.js";
import { fill, h, onChange } from "../lib/dom.js";
import { editorFor, resolve } from "../lib/form.js";
import { isRecord } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { badge, button, form, hint, labelled, problem, runLink } from "../lib/ui.js";
import { valueView } from "../lib/value.js";

const EARLIER_TURNS = 20;
const MESSAGES = ["message", "text", "question", "prompt", "query", "topic"];
const REPLIES = ["reply", "answer", "output", "response"];

/** Where a message goes in an input: "" for the whole of it, a field's name, or null if text has no place. */
export function messageSlot(given) {
  const schema = resolve(given, given);
  if ([schema, ...(schema.anyOf ?? [])].some((choice) => choice.type === "string")) return "";
  const texts = Object.keys(schema.properties ?? {}).filter(
    (name) => schema.properties[name].type === "string",
  );
  return (
    MESSAGES.find((name) => texts.includes(name)) ??
    texts.find((name) => schema.required?.includes(name)) ??
    null
  );
}

const replyOf = (output) =>
  isRecord(output) ? (output[REPLIES.find((name) => output[name])] ?? output) : output;

const readRun = ({ id, tenant }, signal) => get(path`runs/${id}`, { tenant }, signal);

function turnView(first, slot, onAnswer, signal) {
  const [reply, live, state] = [h("div"), h("span.text.live"), h("div.row")];
  const turn = { run: first };
  const draw = onChange((run) => {
    fill(
      reply,
      run.status === "done" && !run.successor && valueView(replyOf(run.output)),
      run.error && problem(run.error),
      isActive(run) && live,
    );
    fill(state, badge(run.status), h("a.code", { href: runLink(run.id, { tenant: run.tenant }) }, run.id));
    questions.show(run.questions);
  });
  turn.refresh = async () => {
    let run = await readRun(turn.run, signal);
    while (run.successor) run = await readRun({ id: run.successor, tenant: run.tenant }, signal);
    draw((turn.run = run));
  };
  turn.follow = async () => {
    let speaking = null;
    const take = (item) => {
      if (item.kind !== "delta") return;
      if (item.reset || item.path !== speaking) fill(live);
      speaking = item.path;
      live.append(item.text);
    };
    await follow(turn.run.id, { tenant: first.tenant, take, onOpen: () => fill(live), signal });
    await turn.refresh();
  };
  const questions = questionList(() => turn.refresh().then(onAnswer));
  draw(first);
  turn.element = h(
    "div.stack",
    null,
    h("div.bubble.mine", null, valueView(slot ? (first.input?.[slot] ?? first.input) : first.input)),
    h("div.bubble", null, reply, state),
    questions.element,
  );
  return turn;
}

/** An editor for the fields of the input that are not the message. */
function restEditor(root, slot, value) {
  const schema = resolve(root, root);
  const properties = Object.fromEntries(Object.entries(schema.properties).filter(([name]) => name !== slot));
  return editorFor({ ...schema, properties }, root, value, { required: true });
}

export async function chatPanel(runnable, schema, thread, openThread, signal) {
  const slot = messageSlot(schema);
  const log = h(
    "div.stack.log",
    { role: "log", tabindex: 0, "aria-label": t("conversation") },
    hint(t("chat.none")),
  );
  const turns = [];
  // Stay at the newest message while the log grows, unless the reader has scrolled up.
  let isAtEnd = true;
  const growth = new ResizeObserver(() => isAtEnd && (log.scrollTop = log.scrollHeight));
  log.addEventListener("scroll", () => (isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40));
  signal.addEventListener("abort", () => growth.disconnect());
  let isFollowing = false;

  // A thread's runs advance one at a time, so one stream is enough.
  const followActive = async () => {
    if (isFollowing) return;
    isFollowing = true;
    try {
      for (const turn of turns) if (isActive(turn.run)) await turn.follow();
    } catch {
      // The next poll follows it again.
    }
    isFollowing = false;
  };
  const add = (run) => {
    if (!turns.length) fill(log);
    const turn = turnView(run, slot, followActive, signal);
    turns.push(turn);
    growth.observe(log.appendChild(turn.element));
    isAtEnd = true;
    followActive();
  };

  const { items } = await get("runs", { thread, runnable: runnable.name, limit: EARLIER_TURNS }, signal);
  (await Promise.all(items.reverse().map((run) => readRun(run, signal)))).forEach(add);
  poll(
    async () => {
      await Promise.all(turns.filter(({ run }) => run.status === "waiting").map((turn) => turn.refresh()));
      followActive();
    },
    2,
    signal,
  );

  const rest = slot ? restEditor(schema, slot, turns.at(-1)?.run.input) : null;
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    message.form.requestSubmit();
  };
  const message = h("textarea", { rows: 2, required: true, placeholder: t("chat.keys"), onkeydown });
  const send = async () => {
    const input = slot ? { ...rest.read(), [slot]: message.value } : message.value;
    add(await post("runs", { runnable: runnable.name, input, thread }));
    message.value = "";
  };
  rest?.element.classList.add("across");
  const threadInput = h("input", {
    value: thread,
    maxlength: 256,
    onchange: () => openThread(threadInput.value),
  });
  return [
    h(
      "div.row.bottom",
      null,
      labelled(t("thread"), threadInput),
      button(t("chat.new"), () => openThread(null)),
    ),
    log,
    form([rest?.element, labelled(t("chat.message"), message)], t("chat.send"), send),
  ];
}
