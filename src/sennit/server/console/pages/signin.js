// Signing in, by a key, a token or the printed link.

import { request, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { form, hint, labelled } from "../lib/ui.js";

/** The text for each of a session's reasons. */
const REASONS = {
  UnknownKey: "signedOut.revoked",
  TokenExpired: "signedOut.expired",
  SessionEnded: "signedOut.ended",
  LinkUsed: "signedOut.linkUsed",
  SignedOut: "signedOut.here",
  SignedOutElsewhere: "signedOut.elsewhere",
  ServerNotTold: "signedOut.notTold",
};
const REFUSALS = { UnknownKey: "signIn.unknown", TokenExpired: "signIn.expired" };
/** A line breaks only between these parts. With `--user`, a person's drafts outlast a change of key. */
const CREATE_KEY = ["sennit keys create", "--store FILE", "--user NAME", "--role operator"];

/** A key is a secret, so it is no draft. It is kept only through a change of language. */
let typed = "";

/** Swap the token of the printed link for a session. A used link does not end a sign-in that there is. */
export async function redeem(link) {
  try {
    session.open((await request("POST", "session", { body: { token: link }, token: "" })).token);
  } catch (error) {
    if (error.status !== 401) throw error;
    if (!session.token) session.reason = error.type;
  }
}

export function signInPage() {
  const key = h("input", {
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "off",
    pattern: "\\s*[!-~]+\\s*",
    value: typed,
    oninput: () => (typed = key.value),
  });
  const submit = async () => {
    const token = key.value.trim();
    await request("GET", "me", { token }).catch((error) => {
      throw error.type in REFUSALS ? new Error(t(REFUSALS[error.type])) : error;
    });
    session.open(token);
  };
  const { reason } = session;
  const isChosen = ["SignedOut", "SignedOutElsewhere"].includes(reason);
  return h(
    "div.card.signin",
    null,
    h("h1", null, t("signIn.title")),
    reason &&
      h(
        isChosen ? "p.why.queued" : "p.why.waiting",
        { role: isChosen ? "status" : "alert" },
        t(REASONS[reason] ?? "signedOut.refused"),
      ),
    form(labelled(t("signIn.key"), key), t("signIn"), submit),
    hint(t("signIn.hint")),
    h(
      "code.about",
      null,
      CREATE_KEY.map((part) => [h("span", null, part), " "]),
    ),
  );
}

addEventListener("session", () => (typed = ""));
