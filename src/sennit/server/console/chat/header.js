// The heading of a conversation: its title and what can be done with it, or whom a new one is with.

import { del, path, put, session } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { keepTyped } from "../lib/form.js";
import { t } from "../lib/i18n.js";
import { button, dialog, hint, labelled, select } from "../lib/ui.js";
import { nameOf } from "./threads.js";

function recipientPicker(conversation) {
  const onchange = (event) => {
    conversation.choose(event.target.value);
    conversation.onChange();
  };
  const names = conversation.runnables.map(({ name }) => [name, name]);
  return (
    names.length > 0 && labelled(t("chat.with"), select(names, conversation.recipient.name, { onchange }))
  );
}

function rename(conversation) {
  const { feed, thread, tenant } = conversation;
  const typed = conversation.draft("title");
  const title = keepTyped(
    h("input", { name: "title", maxlength: 256, value: feed.view.thread.title ?? "" }),
    typed,
  );
  dialog(t("chat.rename"), labelled(t("chat.title"), title), t("settings.save"), async () => {
    await put(path`threads/${thread}/title`, { title: title.value.trim() || null }, { tenant });
    typed.value = undefined;
    await feed.refresh();
  });
}

function confirmDelete(conversation, onDeleted) {
  const why = t(session.may("operator") ? "chat.deleteHintOperator" : "chat.deleteHint");
  dialog(t("chat.deleteTitle"), hint(why), t("chat.delete"), async () => {
    await del(path`threads/${conversation.thread}`, { tenant: conversation.tenant });
    conversation.draft("message").value = undefined;
    onDeleted();
  });
}

/** `page` is told when the thread has changed, and when it has been deleted. */
export function header(conversation, page) {
  const element = h("header");
  const show = onChange(([thread, hasStarted]) => {
    const back = h("a.back", { href: "#/conversations" }, t("chat.all"));
    const title = h("h1.cut", null, thread ? nameOf(thread) : t(hasStarted ? "conversation" : "chat.new"));
    const tools = thread && [
      thread.deleted && h("span.badge.cancelled", null, t("chat.deleted")),
      button(t("chat.rename"), () => rename(conversation), "quiet"),
      !thread.deleted && button(t("chat.delete"), () => confirmDelete(conversation, page.onDeleted), "quiet"),
    ];
    fill(element, back, title, h("div.row.push", null, hasStarted ? tools : recipientPicker(conversation)));
    if (thread) page.onChanged();
  });
  const draw = () =>
    show([!conversation.isMissing && conversation.feed.view?.thread, conversation.hasStarted]);
  return { element, draw };
}
