// The heading of a conversation: its title and what can be done with it, or whom a new one is with.

import { del, path, put, session } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { keepTyped } from "../lib/form.js";
import { t } from "../lib/i18n.js";
import { button, dialog, hint, labelled, remember, select } from "../lib/ui.js";
import { nameOf } from "./threads.js";

function recipientPicker(conversation) {
  if (!conversation.runnables.length) return null;
  const onchange = ({ target }) => {
    remember({ runnable: target.value });
    conversation.choose(target.value);
  };
  const names = conversation.runnables.map(({ name }) => [name, name]);
  return labelled(t("chat.with"), select(names, conversation.recipient.name, { onchange }));
}

function rename(conversation) {
  const { feed, thread, tenant } = conversation;
  const typed = conversation.draft("title");
  const title = h("input", { name: "title", maxlength: 256, value: feed.view.thread.title ?? "" });
  title.placeholder = feed.view.thread.preview ?? "";
  keepTyped(title, typed);
  dialog(t("chat.rename"), labelled(t("chat.title"), title), t("settings.save"), async () => {
    await put(path`threads/${thread}/title`, { title: title.value.trim() || null }, { tenant });
    typed.value = undefined;
    await feed.refresh();
  });
}

function confirmDelete(conversation, onDeleted) {
  const why = t(session.may("operator") ? "chat.deleteHintOperator" : "chat.deleteHint");
  const submit = async () => {
    await del(path`threads/${conversation.thread}`, { tenant: conversation.tenant });
    conversation.draft("message").value = undefined;
    onDeleted();
  };
  dialog(t("chat.deleteTitle"), hint(why), t("chat.delete"), submit, { isDestructive: true });
}

function threadTools(conversation, thread, page) {
  const renameButton = button(t("chat.rename"), () => rename(conversation), "quiet");
  if (thread.deleted) return [h("span.badge.cancelled", null, t("chat.deleted")), renameButton];
  return [renameButton, button(t("chat.delete"), () => confirmDelete(conversation, page.onDeleted), "quiet")];
}

/** `page` is told when the thread has changed, and when it has been deleted. */
export function header(conversation, page) {
  const element = h("header");
  const show = onChange(([thread, hasStarted]) => {
    const title = thread ? nameOf(thread) : t(hasStarted ? "conversation" : "chat.new");
    const tools = thread && threadTools(conversation, thread, page);
    fill(
      element,
      h("a.back", { href: "#/conversations" }, t("chat.all")),
      h("h1.cut", { title }, title),
      h("div.row.push", null, hasStarted ? tools : recipientPicker(conversation)),
    );
    if (thread) page.onChanged();
  });
  const draw = () => {
    const { feed, hasStarted, isMissing } = conversation;
    show([!isMissing && feed.view?.thread, hasStarted]);
  };
  return { element, draw };
}
