// Who is signed in. All tabs of a browser share one sign-in, and a "session" event says that it has changed.

import { fromJson, toJson } from "./json.js";
import { storage } from "./storage.js";

/** The API is relative to the console, so that both can be mounted under a prefix. */
export const BASE = new URL("../v1/", document.baseURI);
const STORED = `sennit session ${BASE.pathname}`;

const stored = () => fromJson(storage.get(STORED) ?? "{}");
const store = (state) => storage.set(STORED, toJson(state));

/** The event's detail is the person who was signed in until now. */
function become({ token = null, reason = null }) {
  const { person } = session;
  Object.assign(session, { token, reason, me: null });
  dispatchEvent(new CustomEvent("session", { detail: person }));
}

export const session = {
  /** This tab's own copy. It changes only together with `me`, so no page acts as another person than it shows. */
  token: stored().token ?? null,
  /** Why the last sign-in ended: the type of the server's refusal, "SignedOut" or "SignedOutElsewhere". */
  reason: stored().reason ?? null,
  me: null,
  /** A text that is the same for all of one person's keys and tokens, or null. */
  get person() {
    return session.me && toJson([session.me.tenant, session.me.id]);
  },
  open(token) {
    store({ token });
    become({ token });
  },
  close(reason) {
    // Another tab may have signed in anew a moment ago.
    if (takeChange()) return;
    store(reason === "SignedOut" ? {} : { reason });
    become({ reason });
  },
  /** Each of user, operator and admin may do all that those before it may. */
  may(role) {
    const ranks = ["user", "operator", "admin"];
    return ranks.slice(ranks.indexOf(role)).some((rank) => session.me?.roles.includes(rank));
  },
};

/** Follow a sign-in or sign-out in another tab, and tell whether there was one. */
function takeChange() {
  const { token = null, reason = "SignedOutElsewhere" } = stored();
  if (token === session.token) return false;
  become(token ? { token } : { reason });
  return true;
}

// A tab that was frozen, or kept for the Back button, has missed the storage's event.
for (const name of ["storage", "pageshow", "visibilitychange"]) addEventListener(name, takeChange);
