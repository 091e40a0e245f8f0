// The files of a message that is being written. Each is uploaded as soon as it is chosen, pasted or dropped.

import { fill, h, onChange } from "../lib/dom.js";
import { size, upload } from "../lib/files.js";
import { t } from "../lib/i18n.js";
import { button, problem } from "../lib/ui.js";

function fileChip(file, onRemove) {
  const label = t("chat.removeFile", { name: file.name });
  return h(
    "span.chip",
    null,
    h("span.cut", null, file.name || file.media_type),
    h("small", null, size(file.size)),
    h("button.quiet", { type: "button", "aria-label": label, onclick: onRemove }, "×"),
  );
}

const uploadingChip = (name) => h("span.chip.hint", null, h("span.cut", null, t("chat.uploading", { name })));

/** Show and add the files of `message`, which is a draft. An upload that fails is reported in `outlet`. */
export function attachments(message, mostFiles, tenant, outlet) {
  const element = h("div.row.attached");
  const uploading = new Set();
  // The draft may have been written for another runnable, which takes more files.
  const read = () => (mostFiles ? message.read().files.slice(-mostFiles) : []);
  const remove = (index) => message.change({ files: read().toSpliced(index, 1) });
  const show = onChange(([files, uploadingNames]) => {
    const chips = files.map((file, index) => fileChip(file, () => remove(index)));
    fill(element, chips, uploadingNames.map(uploadingChip));
  });
  const draw = () => show([read(), [...uploading].map(({ name }) => name)]);
  const add = async (chosen) => {
    fill(outlet);
    for (const file of chosen) uploading.add(file);
    draw();
    for (const file of chosen) {
      try {
        const stored = await upload(file, { tenant });
        message.change({ files: [...read(), stored] });
      } catch (error) {
        outlet.append(problem({ message: `${file.name}: ${error.message}` }));
      }
      uploading.delete(file);
      draw();
    }
  };
  return { element, read, draw, add, isUploading: () => uploading.size > 0 };
}

/** Let files be pasted and dropped into `form`, and give the button with which they can be chosen. */
export function attachButton(form, onChosen, multiple) {
  const add = (event, files) => {
    if (!files.length) return;
    event.preventDefault();
    onChosen([...files]);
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
  form.addEventListener("dragover", (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
  form.addEventListener("drop", (event) => add(event, event.dataTransfer.files));
  return [chooser, button(t("chat.attach"), () => chooser.click(), "quiet")];
}
