// The browser's local storage, which all tabs share. What it refuses, when full or off, is kept for this page.

const refused = new Map();

function orElse(work, fallback) {
  try {
    return work();
  } catch {
    return fallback;
  }
}

export const storage = {
  /** The text under a key, or null. */
  get: (key) => refused.get(key) ?? orElse(() => localStorage.getItem(key), null),
  set(key, text) {
    try {
      localStorage.setItem(key, text);
      refused.delete(key);
    } catch {
      // The older value must not come back after a reload as if it were the latest.
      storage.remove(key);
      refused.set(key, text);
    }
  },
  remove(key) {
    refused.delete(key);
    orElse(() => localStorage.removeItem(key));
  },
  keys: (prefix) =>
    [...refused.keys(), ...orElse(() => Object.keys(localStorage), [])].filter((key) =>
      key.startsWith(prefix),
    ),
  /** Whether something under this prefix would be lost with the page. */
  hasRefused: (prefix) => [...refused.keys()].some((key) => key.startsWith(prefix)),
};
