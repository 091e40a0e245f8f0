// Signing out on purpose. It leaves nothing for the next person, so it first shows what would be lost.

import { request, session } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { allDrafts, clearDrafts, watchDrafts } from "../lib/drafts.js";
import { t, term } from "../lib/i18n.js";
import { dialog, hint } from "../lib/ui.js";

/** A form that has been emptied again leaves a draft with no text in it. */
function holdsText(value) {
  if (typeof value === "string") return value.trim() !== "";
  if (["number", "bigint"].includes(typeof value)) return true;
  return Object.values(value ?? {}).some(holdsText);
}

/** Describe a draft as { address, label, text }. Only a chat message has a text that can be quoted. */
function describe({ name, address, value }) {
  const page = address.match(/^#\/(\w+)/)?.[1];
  const text = value.text || value.files?.map((file) => file.name).join(", ");
  if (name[0] === "outbox") {
    return { address, text, label: t(value.isRefused ? "signOut.refused" : "signOut.unconfirmed") };
  }
  const label = page ? t("signOut.draftOn", { page: term(`page.${page}`) }) : t("signOut.draft");
  return { address, text, label };
}

/** The outbox comes first, in its own order. */
const rank = ({ name, value }) => (name[0] === "outbox" ? value.order : Number.MAX_SAFE_INTEGER);

/** List each message that has not been sent, and once each other page that has drafts. */
function unsentWork() {
  const all = allDrafts()
    .filter(({ value }) => holdsText(value))
    .sort((a, b) => rank(a) - rank(b))
    .map(describe);
  const messages = all.filter(({ text }) => text);
  const others = all.filter(({ address }) => !messages.some((message) => message.address === address));
  return [...messages, ...new Map(others.map((each) => [each.address, each])).values()];
}

async function signOutNow() {
  const { token, me } = session;
  clearDrafts();
  session.close("SignedOut");
  // Only the link's session, which has no tenant, is the server's to end. A key or a JWT goes on working.
  if (me?.tenant !== null) return;
  await request("DELETE", "session", { token }).catch((error) => {
    if (error.isOutage && !session.token) session.close("ServerNotTold");
  });
}

function confirmSignOut() {
  const content = h("div.stack");
  // The dialog is outside the page, which is drawn anew every second while it cannot be loaded.
  const options = { isDestructive: true, within: document.body };
  const element = dialog(t("signOut.title"), content, t("signOut"), signOutNow, options);
  const close = () => element.close();
  const row = ({ address, label, text }) =>
    h("li", null, h("a", { href: address || "#/", onclick: close }, label), text && h("p.text", null, text));
  const show = onChange((work) => {
    if (work.length) fill(content, hint(t("signOut.discards")), h("ul.unsent-work", null, work.map(row)));
    else fill(content, hint(t("signOut.allSent")));
  });
  const closed = new AbortController();
  element.addEventListener("close", () => closed.abort());
  addEventListener("session", close, { signal: closed.signal });
  // Messages go on being sent while the dialog is open.
  watchDrafts(() => show(unsentWork()), closed.signal);
  show(unsentWork());
}

export const signOut = () => (unsentWork().length ? confirmSignOut() : signOutNow());
