// What someone has typed and not yet sent. It outlasts the page, a reload and a sign-in.

import { fromJson, toJson } from "./json.js";

const PREFIX = `sennit draft ${location.pathname} `;

/** The draft with this name. Its `value` is any JSON, and undefined if there is none. */
export function draft(...name) {
  const key = PREFIX + toJson(name);
  return {
    get value() {
      const stored = sessionStorage.getItem(key);
      return stored === null ? undefined : fromJson(stored);
    },
    set value(value) {
      if (value === undefined) sessionStorage.removeItem(key);
      else sessionStorage.setItem(key, toJson(value));
    },
  };
}
