// The box in which a message is written, with its files and the input's other fields.

import { fill, h } from "../lib/dom.js";
import { size, upload } from "../lib/files.js";
import { editorFor, keepTyped } from "../lib/form.js";
import { t } from "../lib/i18n.js";
import { attempt, button, problem } from "../lib/ui.js";
import { filesIn, inputOf } from "./input.js";

/** The input's other fields. They are folded once they have been filled in, and open if one is wrong. */
function otherFields(shape, root, input, draft) {
  if (!shape.others) return { read: () => ({}) };
  const editor = editorFor(shape.others, root, shape.othersOf(input), { required: true });
  keepTyped(editor.element, draft).classList.add("across");
  const open = editor.element.querySelector(":invalid") !== null;
  const element = h("details", { open }, h("summary", null, t("chat.fields")), editor.element);
  element.addEventListener("invalid", () => (element.open = true), { capture: true });
  return { element, read: editor.read };
}

/** The files of a message, which are uploaded as soon as they are chosen. */
function attachments(most, tenant, outlet, onChange) {
  const element = h("div.row.attached");
  const self = { element, files: [], uploading: [] };
  const chip = (file) =>
    h(
      "span.chip",
      null,
      h("span.cut", null, file.name || file.media_type),
      h("small", null, size(file.size)),
      h(
        "button.quiet",
        {
          type: "button",
          "aria-label": t("chat.removeFile", { name: file.name }),
          onclick: () => self.set(self.files.filter((each) => each !== file)),
        },
        "×",
      ),
    );
  self.set = (files = self.files) => {
    self.files = files.slice(-most);
    const busy = self.uploading.map(({ name }) => h("span.chip.hint", null, t("chat.uploading", { name })));
    fill(element, self.files.map(chip), busy);
    onChange();
  };
  self.add = async (chosen) => {
    fill(outlet);
    self.uploading.push(...chosen);
    self.set();
    for (const file of chosen) {
      const stored = await upload(file, { tenant }).catch((error) => {
        outlet.append(problem({ message: `${file.name}: ${error.message}` }));
      });
      self.uploading.splice(self.uploading.indexOf(file), 1);
      self.set(stored ? [...self.files, stored] : self.files);
    }
  };
  return self;
}

/** Let files be chosen, pasted and dropped. Gives the button. */
function takeFiles(form, files, multiple) {
  const add = (event, list) => {
    if (!list.length) return;
    event.preventDefault();
    files.add([...list]);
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
  form.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  form.addEventListener("drop", (event) => add(event, event.dataTransfer.files));
  return [chooser, button(t("chat.attach"), () => chooser.click(), "quiet")];
}

/**
 * `drafts()` gives the drafts of the `message` and of the other `fields`, and `input` is an earlier input to
 * take those fields from. `onSend` gets { runnable, input, text, files }. `actions` stand beside the button.
 */
export function composer({ runnable, tenant, input, drafts, label, actions, onSend }) {
  const shape = inputOf(runnable);
  const fieldsDraft = {
    get value() {
      return drafts().fields.value;
    },
    set value(value) {
      drafts().fields.value = value;
    },
  };
  const fields = otherFields(shape, runnable.input_schema, input, fieldsDraft);
  const outlet = h("div.stack");
  const save = () => {
    const isEmpty = !text.value && !files.files.length;
    drafts().message.value = isEmpty ? undefined : { text: text.value, files: files.files };
  };
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    element.requestSubmit();
  };
  const attributes = { rows: 1, "aria-label": t("chat.message"), placeholder: t("chat.keys") };
  const text = h("textarea", { ...attributes, "data-key": "message", onkeydown, oninput: save });
  const files = attachments(shape.mostFiles, tenant, outlet, save);
  const send = () => {
    if (files.uploading.length) throw new Error(t("chat.stillUploading"));
    if (!text.value.trim() && !files.files.length) return text.focus();
    const message = { text: text.value, files: files.files };
    const input = shape.build({ ...message, others: fields.read() });
    text.value = "";
    files.set([]);
    fields.element?.removeAttribute("open");
    onSend({ runnable: runnable.name, input, ...message });
    return text.focus();
  };
  const element = h("form.composer", { onsubmit: attempt(outlet, send) });
  const attach = shape.mostFiles > 0 && takeFiles(element, files, shape.mostFiles > 1);
  const submit = h("button.primary", { type: "submit" }, label);
  const buttons = h("div.row", null, attach, h("span.push"), actions, submit);
  fill(element, fields.element, outlet, h("div.box", null, files.element, text, buttons));

  /** Put words and files into the box, before whatever it holds. */
  const put = (message) => {
    text.value = [message.text, text.value].filter(Boolean).join("\n\n");
    files.set(shape.mostFiles ? [...message.files, ...files.files] : []);
  };
  put(drafts().message.value ?? { text: "", files: [] });
  const putInput = (earlier) => put({ text: shape.wordsOf(earlier), files: filesIn(earlier) });
  return { element, put, putInput, focus: () => text.focus() };
}
