// Says above every page how the server is: out of reach, or unable to load the code that was just saved.

import { get, session } from "./api.js";
import { report, trouble } from "./connection.js";
import { fill, h } from "./dom.js";
import { language, t } from "./i18n.js";
import { toJson } from "./json.js";

const banner = h("p.banner", { role: "status" });
const loadError = h("div.load-error");
export const notices = [banner, loadError];

/** The last answer of `GET /v1/reload`. */
let state = null;
let drawn;

function loadErrorView({ file, line, source, message }) {
  return h(
    "div.problem",
    { role: "alert" },
    h("h2", null, t("reload.failed")),
    file && h("p.code", null, t("reload.place", { file, line })),
    source && h("pre.source", null, source),
    message && h("p.text", null, message),
    h("p.hint", null, t(message ? "reload.mend" : "reload.wait")),
  );
}

export function drawNotices() {
  const why = trouble()?.message;
  const text = why ? t("error.stale", { why }) : "";
  // A screen reader says a notice again each time that it is written.
  if (banner.textContent !== text) fill(banner, text);
  if (drawn === (drawn = toJson([state?.error, language]))) return;
  fill(loadError, state?.error && loadErrorView(state.error));
}

/**
 * Ask the server how it is, for as long as someone is signed in. Only this clears an outage of the whole server,
 * so that the banner holds from page to page. `onNewCode` is called once `--reload` has loaded a saved file.
 */
export function watchServer(onNewCode) {
  let [timer, isAsking] = [null, false];
  const ask = async () => {
    if (isAsking || document.hidden) return;
    clearTimeout(timer);
    isAsking = true;
    const { token } = session;
    try {
      const answer = token && (await get("reload"));
      if (token === session.token) take(answer);
      report(watchServer, null);
    } catch (error) {
      report(watchServer, error.isOutage && error);
    }
    isAsking = false;
    timer = setTimeout(ask, trouble() || state?.version ? 1000 : 5000);
  };
  const take = (answer) => {
    const isNew = state && answer && !answer.error && answer.version !== state.version;
    state = answer;
    drawNotices();
    if (isNew) onNewCode();
  };
  addEventListener("connection", drawNotices);
  addEventListener("session", () => take(null));
  for (const name of ["outage", "session", "online", "visibilitychange"]) addEventListener(name, ask);
  ask();
}
