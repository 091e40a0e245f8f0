// What someone has typed and not yet sent. It outlasts the page, the tab and the sign-in, and is theirs alone.

import { fromJson, toJson } from "./json.js";
import { BASE, session } from "./session.js";
import { storage } from "./storage.js";

const PREFIX = `sennit draft ${BASE.pathname} `;
const KEPT_MS = 14 * 24 * 3600 * 1000;
const MOST_KEPT = 200;

const stored = (key) => fromJson(storage.get(key) ?? "{}");

/** The signed-in person's draft with this name. Its `value` is any JSON, and undefined if there is none. */
export function draft(...name) {
  const { person } = session;
  const key = PREFIX + person + toJson(name);
  // A send that ends after a sign-out must not put back what the sign-out cleared.
  const isOwn = () => person !== null && person === session.person;
  return {
    get value() {
      return isOwn() ? stored(key).value : undefined;
    },
    set value(value) {
      if (!isOwn()) return;
      const address = stored(key).address ?? location.hash;
      if (value === undefined) storage.remove(key);
      else storage.set(key, toJson({ at: Date.now(), name, address, value }));
      dispatchEvent(new Event("draft"));
    },
  };
}

/**
 * List the drafts of the person who is signed in, or only those whose name begins with `kind`.
 * Each is { name, address, value }, where `address` is the page on which it was begun.
 */
export function allDrafts(kind) {
  if (session.person === null) return [];
  const start = kind ? `[${toJson(kind)}` : "[";
  const drafts = storage.keys(PREFIX + session.person + start).map(stored);
  return drafts.filter(({ name }) => name); // another tab may just have removed one
}

/** Call `work` whenever a draft may have changed, in this tab or another, until `signal` is aborted. */
export function watchDrafts(work, signal) {
  for (const name of ["draft", "storage"]) addEventListener(name, work, { signal });
}

/** Remove all the drafts of the person who is signed in. */
export const clearDrafts = () => storage.keys(PREFIX + session.person).forEach(storage.remove);

function removeOldDrafts() {
  const drafts = storage.keys(PREFIX).map((key) => ({ key, at: stored(key).at ?? 0 }));
  for (const [rank, { key, at }] of drafts.sort((a, b) => b.at - a.at).entries()) {
    if (rank >= MOST_KEPT || Date.now() - at > KEPT_MS) storage.remove(key);
  }
}

removeOldDrafts();
// The browser asks before it closes a page that holds the only copy of a draft.
addEventListener("beforeunload", (event) => {
  if (storage.hasRefused(PREFIX)) event.preventDefault();
});
