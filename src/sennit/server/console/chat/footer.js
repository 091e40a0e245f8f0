// The foot of a conversation, where the next message is written or an earlier one is edited.

import { path, send } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { upload } from "../lib/files.js";
import { hasHiddenParts } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { button, empty, hint, section } from "../lib/ui.js";
import { composer } from "./composer.js";
import { isMine } from "./conversation.js";
import { filesIn, inputOf } from "./input.js";
import { withdraw } from "./outbox.js";

/** Upload an earlier message's files again, since a reference works only for whoever uploaded it lately. */
async function uploadAgain({ data, run_id: run }, tenant) {
  for (const { $file: hash, name, media_type: type } of filesIn(data)) {
    const response = await send("GET", path`runs/${run}/files/${hash}`, { query: { tenant } });
    await upload(new File([await response.blob()], name ?? "", { type }), { tenant });
  }
}

export class Footer {
  element = h("footer");
  #box = null;

  /** `onSend` gets each message, and `stop` is an element that stands beside the button for sending. */
  constructor(conversation, { onSend, stop, signal }) {
    Object.assign(this, { conversation, onSend, stop, signal });
  }

  draw() {
    const { conversation } = this;
    const { editing, isMissing } = conversation;
    const runnable = conversation.runnable(editing?.runnable) ?? conversation.recipient;
    this.#show([isMissing, runnable?.name, editing]);
  }

  focus() {
    this.#box?.focus();
  }

  /** Begin to edit a message, or go back to an edit of it that was left for another. */
  async edit({ run_id: run, data: input }) {
    const { feed, tenant } = this.conversation;
    const isBegun = this.#editDrafts(run).message.value !== undefined;
    if (!isBegun) await uploadAgain({ run_id: run, data: input }, tenant);
    this.#setEditing({ run, runnable: feed.runs.get(run).runnable, input });
    if (!isBegun) this.#box.putInput(input);
  }

  async regenerate(item) {
    // What this reader cannot see of the message has to be given again.
    if (hasHiddenParts(item.data)) return this.edit(item);
    const { conversation } = this;
    await uploadAgain(item, conversation.tenant);
    const { runnable } = conversation.feed.runs.get(item.run_id);
    const text = inputOf(conversation.runnable(runnable)).textOf(item.data);
    return this.onSend({
      runnable,
      input: item.data,
      replacing: item.run_id,
      text,
      files: filesIn(item.data),
    });
  }

  /** Put a message that the server has refused back into the box. */
  takeBack(message) {
    const { id, replacing: run, runnable, input } = message;
    this.#setEditing(run && { run, runnable, input });
    if (!this.#box) return; // it has nowhere to go, and stays where it can be copied
    this.#box.put(message);
    withdraw(id);
  }

  #show = onChange(([isMissing, name, editing]) => {
    const runnable = this.conversation.runnable(name);
    this.#box = null;
    if (isMissing)
      return fill(this.element, empty(t("chat.gone"), t("chat.goneHint")), this.#strandedDraft());
    if (!runnable) return fill(this.element, hint(t("chat.readOnly")), this.#strandedDraft());
    this.#box = editing ? this.#editBox(runnable, editing) : this.#newMessageBox(runnable);
    return fill(this.element, editing ? hint(t("chat.editHint")) : this.#ownerNote(), this.#box.element);
  });

  /** A draft that can no longer be sent stays in view, so that it can be copied. */
  #strandedDraft() {
    const text = this.conversation.draft("message").value?.text;
    return text && section(t("outcome.unsent"), h("p.about.text", null, text));
  }

  #ownerNote() {
    const owner = this.conversation.feed.view?.thread.owner;
    return owner && !isMine(owner) && hint(t("chat.notYours", { owner }));
  }

  #composer(options) {
    return composer({ ...options, tenant: this.conversation.tenant, signal: this.signal });
  }

  #newMessageBox(runnable) {
    const { conversation } = this;
    const drafts = () => ({
      message: conversation.draft("message"),
      fields: conversation.draft("message fields", runnable.name),
    });
    const stored = inputOf(runnable).withoutGenerated?.(conversation.feed.lastInput?.data);
    const input = conversation.pending.at(-1)?.input ?? stored;
    const { onSend, stop } = this;
    return this.#composer({ runnable, input, drafts, onSend, label: t("chat.send"), actions: stop });
  }

  #editBox(runnable, { run, input }) {
    const drafts = () => this.#editDrafts(run);
    const end = () => {
      for (const each of Object.values(drafts())) each.value = undefined;
      this.#setEditing(undefined);
    };
    const onSend = (message) => {
      this.onSend({ ...message, replacing: run });
      end();
    };
    const actions = button(t("chat.cancelEdit"), end);
    return this.#composer({ runnable, input, drafts, onSend, label: t("chat.sendEdit"), actions });
  }

  #editDrafts(run) {
    return {
      message: this.conversation.draft("edit", run),
      fields: this.conversation.draft("edit fields", run),
    };
  }

  #setEditing(editing) {
    this.conversation.editing = editing;
    this.focus();
  }
}
