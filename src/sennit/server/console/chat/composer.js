// The box in which a message is written, with its files and the input's other fields.

import { fill, h, onChange } from "../lib/dom.js";
import { watchDrafts } from "../lib/drafts.js";
import { size, upload } from "../lib/files.js";
import { editorFor, keepTyped } from "../lib/form.js";
import { t } from "../lib/i18n.js";
import { attempt, button, problem } from "../lib/ui.js";
import { filesIn, inputOf } from "./input.js";

/** The input's other fields. They are folded once they have been filled in, and open if one is wrong. */
function otherFields(shape, root, input, drafts) {
  if (!shape.others) return { read: () => ({}) };
  // The drafts of a new conversation get another name with its first message.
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
 * The message that is being written, as { text, files }. Its draft is the only copy, so that all tabs have the
 * same one, and an upload that ends after the page was drawn anew still joins it.
 */
function draftMessage(drafts) {
  const read = () => drafts().message.value ?? { text: "", files: [] };
  const change = (changes) => {
    const { text, files } = { ...read(), ...changes };
    drafts().message.value = text || files.length ? { text, files } : undefined;
  };
  return { read, change };
}

function fileChip(file, onclick) {
  const label = t("chat.removeFile", { name: file.name });
  return h(
    "span.chip",
    null,
    h("span.cut", null, file.name || file.media_type),
    h("small", null, size(file.size)),
    h("button.quiet", { type: "button", "aria-label": label, onclick }, "×"),
  );
}

/** The files of a message, which are uploaded as soon as they are chosen. */
function attachments(message, mostFiles, tenant, outlet) {
  const [element, uploading] = [h("div.row.attached"), []];
  // The draft may have been written for another runnable, which takes more files.
  const read = () => (mostFiles ? message.read().files.slice(-mostFiles) : []);
  const show = onChange(([files, names]) => {
    const chips = files.map((file, at) =>
      fileChip(file, () => message.change({ files: files.toSpliced(at, 1) })),
    );
    const busy = names.map((name) => h("span.chip.hint", null, t("chat.uploading", { name })));
    fill(element, chips, busy);
  });
  const draw = () => show([read(), uploading.map(({ name }) => name)]);
  const add = async (chosen) => {
    fill(outlet);
    uploading.push(...chosen);
    draw();
    for (const file of chosen) {
      const stored = await upload(file, { tenant }).catch((error) => {
        outlet.append(problem({ message: `${file.name}: ${error.message}` }));
      });
      uploading.splice(uploading.indexOf(file), 1);
      if (stored) message.change({ files: [...read(), stored] });
      draw();
    }
  };
  return { element, read, draw, add, isUploading: () => uploading.length > 0 };
}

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

/** Let files be chosen, pasted and dropped. Gives the button. */
function takeFiles(form, onChosen, multiple) {
  const add = (event, list) => {
    if (!list.length) return;
    event.preventDefault();
    onChosen([...list]);
  };
  const onchange = (event) => {
    add(event, chooser.files);
    chooser.value = "";
  };
  const chooser = h("input", { type: "file", multiple, hidden: true, onchange });
  form.addEventListener("paste", (event) => {
    // A spreadsheet's cells come as text and as a picture, and the text is what is meant.
    if (!event.clipboardData.getData("text/plain")) add(event, event.clipboardData.files);
  });
  form.addEventListener(
    "dragover",
    (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
  );
  form.addEventListener("drop", (event) => add(event, event.dataTransfer.files));
  return [chooser, button(t("chat.attach"), () => chooser.click(), "quiet")];
}

/**
 * `drafts()` gives the drafts of the `message` and of the other `fields`, and `input` is an earlier input to
 * take those fields from. `onSend` gets { runnable, input, text, files }. `actions` stand beside the button.
 */
export function composer({ runnable, tenant, input, drafts, label, actions, onSend, signal }) {
  const shape = inputOf(runnable);
  const message = draftMessage(drafts);
  const fields = otherFields(shape, runnable.input_schema, input, drafts);
  const outlet = h("div.stack");
  const files = attachments(message, shape.mostFiles, tenant, outlet);
  const attributes = {
    rows: 1,
    "aria-label": t("chat.message"),
    placeholder: t("chat.keys"),
    "data-key": "message",
  };
  const oninput = () => message.change({ text: text.value });
  const text = h("textarea", { ...attributes, onkeydown: sendOnEnter, oninput });
  const send = () => {
    if (files.isUploading()) throw new Error(t("chat.stillUploading"));
    const written = { text: text.value, files: files.read() };
    if (!written.text.trim() && !written.files.length) return text.focus();
    const input = shape.build({ ...written, others: fields.read() });
    message.change({ text: "", files: [] });
    fields.element?.removeAttribute("open");
    onSend({ runnable: runnable.name, input, ...written });
    return text.focus();
  };
  const element = h("form.composer", { onsubmit: attempt(outlet, send) });
  element.addEventListener("click", ignoreSecondClick, { capture: true });
  const attach = shape.mostFiles > 0 && takeFiles(element, files.add, shape.mostFiles > 1);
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
  const putInput = (earlier) => put({ text: shape.wordsOf(earlier), files: filesIn(earlier) });
  return { element, put, putInput, focus: () => text.focus() };
}
