// The frame around the pages, and the choice of a page by the address.

import { sendUnsent } from "./chat/outbox.js";
import { get, persist, poll, session } from "./lib/api.js";
import { trouble } from "./lib/connection.js";
import { fill, h, onChange } from "./lib/dom.js";
import { language, switchLanguage, t } from "./lib/i18n.js";
import { notePlace } from "./lib/place.js";
import { drawNotices, notices, watchServer } from "./lib/status.js";
import { storage } from "./lib/storage.js";
import { button, empty, loading } from "./lib/ui.js";
import { chartsPage } from "./pages/charts.js";
import { comparePage } from "./pages/compare.js";
import { conversationsPage } from "./pages/conversations.js";
import { inboxPage } from "./pages/inbox.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { settingsPage } from "./pages/settings.js";
import { redeem, signInPage } from "./pages/signin.js";
import { signOut } from "./pages/signout.js";
import { startPage } from "./pages/start.js";

/** A page takes { parts, query, signal }, and gives its content. The signal is aborted when it is left. */
const PAGES = {
  runs: { role: "user", open: (place) => (place.parts.length ? runPage : runsPage)(place) },
  conversations: { role: "user", open: conversationsPage },
  inbox: { open: inboxPage },
  start: { role: "user", open: startPage },
  charts: { role: "operator", open: chartsPage },
  settings: { role: "operator", open: settingsPage },
  compare: { role: "operator", open: comparePage, under: "runs" },
};
const MOST_COUNTED = 100;

const root = document.documentElement;
const bar = h("header.bar");
const brand = h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "Sennit");
const main = h("main", { tabindex: -1 });
const waiting = h("span.count");
let visit = new AbortController();
/** Whose sign-in last ended in this tab, and where they were. */
let last = {};
/** The token of the printed link, until it has been swapped for a session. */
let link = null;
/** The name of the tab that the bar marks, if there is one. */
let currentTab;

const allowed = () => Object.keys(PAGES).filter((name) => !PAGES[name].role || session.may(PAGES[name].role));
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : systemIsDark.matches);

function switchTheme() {
  storage.set("sennit theme", (root.dataset.theme = isDark() ? "light" : "dark"));
}

function whoView({ id, tenant, roles }) {
  const name = [id, tenant].filter(Boolean).join(" · ");
  return h("span.who", { title: `${name}\n${roles.join(", ")}` }, name);
}

function fillBar() {
  const tab = (name) =>
    h(
      "a",
      { href: `#/${name}`, "aria-current": name === currentTab && "page" },
      t(`page.${name}`),
      name === "inbox" && waiting,
    );
  const tool = (key, label, onclick) =>
    h("button.quiet", { type: "button", "data-key": key, onclick }, label);
  const { me } = session;
  root.lang = language === "zh" ? "zh-Hans" : "en";
  fill(
    bar,
    button(t("skip"), () => main.focus(), "skip"),
    brand,
    me &&
      h(
        "nav",
        null,
        allowed()
          .filter((name) => !PAGES[name].under)
          .map(tab),
      ),
    h(
      "div.tools",
      null,
      me && whoView(me),
      tool("language", t("otherLanguage"), () => {
        switchLanguage();
        drawBar();
        drawNotices();
        show({ inPlace: true });
      }),
      tool("theme", t(isDark() ? "theme.light" : "theme.dark"), () => {
        switchTheme();
        drawBar();
      }),
      me && tool("leave", t("signOut"), signOut),
    ),
  );
}

/** The bar is left alone while it is the same, or a click could be lost with the button that it began on. */
const fillBarOnChange = onChange(fillBar);
const drawBar = () => fillBarOnChange([session.me, currentTab, language, isDark()]);

async function countQuestions() {
  const { me } = session;
  if (!me) return;
  const { items, next } = await get("questions", { limit: MOST_COUNTED });
  if (me === session.me) fill(waiting, items.length > 0 && `${items.length}${next ? "+" : ""}`);
}

/** Take a printed link's token out of the address, which goes back to where this tab was. */
function takeLink(before) {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  link = token;
  history.replaceState(null, "", before || "#/");
}

async function identify(signal) {
  if (link) {
    await redeem(link);
    link = null;
  }
  if (session.me || !session.token) return;
  session.me = await get("me", null, signal);
  // An address holds ids and searches, which are not the next person's to see.
  if (last.person !== session.person && last.address === location.hash) history.replaceState(null, "", "#/");
  countQuestions().catch(() => {});
}

async function content(signal) {
  await identify(signal);
  signal.throwIfAborted();
  if (!session.me) {
    drawBar();
    return signInPage();
  }
  const [address, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [first, ...parts] = address.split("/").filter(Boolean).map(decodeURIComponent);
  const name = first ?? allowed()[0];
  currentTab = PAGES[name]?.under ?? name;
  drawBar();
  if (!allowed().includes(name)) return empty(t("error.noPage"), t("error.noPageHint"));
  document.title = `${parts[0] ?? t(`page.${name}`)} · Sennit`;
  return PAGES[name].open({ parts, query: Object.fromEntries(new URLSearchParams(query)), signal });
}

/** Load the page. A try that fails stops what it has started, and after an outage there is another. */
function load(signal) {
  const once = () => {
    const failed = new AbortController();
    return content(AbortSignal.any([signal, failed.signal])).catch((error) => {
      failed.abort();
      if (error.isOutage && !signal.aborted) fill(main, empty(t("error.title"), t("error.recovers")));
      throw error;
    });
  };
  return persist(once, signal).catch((error) =>
    empty(
      t("error.title"),
      error.message,
      button(t("error.retry"), () => show()),
    ),
  );
}

/** Draw the page that the address names. `inPlace` keeps the old one until then, and the place in it. */
async function show({ inPlace = false } = {}) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  if (!inPlace) fill(main, loading());
  const page = await load(signal);
  if (signal.aborted) return;
  const goBack = inPlace && notePlace(main);
  fill(main, page);
  if (!goBack) return main.querySelector("[autofocus]")?.focus();
  goBack();
}

/** Draw the page anew without being asked to, but not from under an open dialog. */
function refresh() {
  const dialog = main.querySelector("dialog[open]");
  if (dialog) dialog.addEventListener("close", refresh);
  else show({ inPlace: true });
}

/** Nothing of the last person's stays in view while the next one is looked up. */
function onSessionChange({ detail: person }) {
  link = null;
  if (person) last = { person, address: location.hash };
  if (session.reason === "SignedOut") history.replaceState(null, "", "#/");
  document.title = "Sennit";
  fill(waiting);
  drawBar();
  show();
}

const theme = storage.get("sennit theme");
if (theme) root.dataset.theme = theme;
document.body.append(bar, ...notices, main);
addEventListener("hashchange", ({ oldURL }) => {
  takeLink(oldURL && new URL(oldURL).hash);
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  show();
});
addEventListener("session", onSessionChange);
systemIsDark.addEventListener("change", drawBar);
addEventListener("incomplete", () => poll(() => trouble() || refresh(), 2, visit.signal));
addEventListener("answered", () => countQuestions().catch(() => {}));
poll(countQuestions, 5, new AbortController().signal);
// A `poll` rests in a hidden tab, but a message must go out while its writer looks elsewhere.
setInterval(sendUnsent, 1000);
watchServer(refresh);
takeLink();
drawBar();
show();
