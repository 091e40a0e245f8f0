// The box in which a message is written, with its files and the input's other fields.

import { fill, h } from "../lib/dom.js";
import { watchDrafts } from "../lib/drafts.js";
import { editorFor, keepTyped } from "../lib/form.js";
import { t } from "../lib/i18n.js";
import { attempt } from "../lib/ui.js";
import { attachButton, attachments } from "./attachments.js";
import { filesIn, inputOf } from "./input.js";

/** Make a form of the input's other fields. It is folded once they are filled in, and opens if one is wrong. */
function otherFields(shape, root, input, drafts) {
  if (!shape.others) return { read: () => ({}) };
  // The draft is looked up each time, because a new conversation's gets another name with its first message.
  const draft = {
    get value() {
      return drafts().fields.value;
    },
    set value(value) {
      drafts().fields.value = value;
    },
  };
  const editor = editorFor(shape.others, root, shape.othersOf(input), { required: true });
  keepTyped(editor.element, draft).classList.add("across");
  const open = editor.element.querySelector(":invalid") !== null;
  const element = h("details", { open }, h("summary", null, t("chat.fields")), editor.element);
  element.addEventListener("invalid", () => (element.open = true), { capture: true });
  return { element, read: editor.read };
}

/**
 * Read and change the message that is being written, as { text, files }. Its draft is the only copy, so that
 * all tabs have the same one, and an upload that ends after the page was drawn anew still joins it.
 */
function draftMessage(drafts) {
  const read = () => drafts().message.value ?? { text: "", files: [] };
  const change = (changes) => {
    const { text, files } = { ...read(), ...changes };
    drafts().message.value = text || files.length ? { text, files } : undefined;
  };
  return { read, change };
}

/** A phone's keyboard has no Shift + Enter, so there Enter makes a new line and only the button sends. */
const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/** Enter sends, unless it chooses a word in an input method. Safari tells that only by the key code. */
function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  if (!event.repeat) event.target.form.requestSubmit();
}

/** A click can put another button under the pointer, as when Send takes the place of Send the edit. */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}

function messageBox(message) {
  const element = h("textarea", {
    rows: 1,
    "aria-label": t("chat.message"),
    "data-key": "message",
    placeholder: t(isTouchScreen() ? "chat.write" : "chat.writeWithKeys"),
    oninput: () => message.change({ text: element.value }),
    onkeydown: !isTouchScreen() && sendOnEnter,
  });
  return element;
}

/**
 * Make the box for a message to `runnable`. `drafts()` gives the drafts of the `message` and of the other
 * `fields`, which begin as they were in the earlier `input`. `onSend` gets { runnable, input, text, files }.
 * The button that sends has the `label`, and `actions` stand beside it.
 */
export function composer({ runnable, tenant, input, drafts, label, actions, onSend, signal }) {
  const shape = inputOf(runnable);
  const message = draftMessage(drafts);
  const fields = otherFields(shape, runnable.input_schema, input, drafts);
  const outlet = h("div.stack");
  const files = attachments(message, shape.mostFiles, tenant, outlet);
  const text = messageBox(message);
  const send = () => {
    if (files.isUploading()) throw new Error(t("chat.stillUploading"));
    const written = { text: text.value, files: files.read() };
    if (!written.text.trim() && !written.files.length) return text.focus();
    const built = shape.build({ ...written, others: fields.read() });
    for (const each of Object.values(drafts())) each.value = undefined;
    fields.element?.removeAttribute("open");
    onSend({ runnable: runnable.name, input: built, ...written });
    return text.focus();
  };
  const element = h("form.composer", { onsubmit: attempt(outlet, send) });
  element.addEventListener("click", ignoreSecondClick, { capture: true });
  const attach = shape.mostFiles > 0 && attachButton(element, files.add, shape.mostFiles > 1);
  const submit = h("button.primary", { type: "submit" }, label);
  const buttons = h("div.row", null, attach, h("span.push"), actions, submit);
  fill(element, fields.element, outlet, h("div.box", null, files.element, text, buttons));

  const draw = () => {
    // Setting the same text again would move the caret, and end a word that an input method has begun.
    if (text.value !== message.read().text) text.value = message.read().text;
    files.draw();
  };
  draw();
  watchDrafts(draw, signal);

  /** Put words and files into the box, before whatever it holds. */
  const put = (more) => {
    const words = [more.text, text.value].filter(Boolean).join("\n\n");
    message.change({ text: words, files: [...more.files, ...files.read()] });
  };
  const putInput = (earlier) => put({ text: shape.textOf(earlier), files: filesIn(earlier) });
  return { element, put, putInput, focus: () => text.focus() };
}
