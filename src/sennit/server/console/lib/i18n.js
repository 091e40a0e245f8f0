import { storage } from "./storage.js";
import { STRINGS } from "./strings.js";

const chosen = () => storage.get("sennit language") ?? navigator.language;

export let language = chosen().startsWith("zh") ? "zh" : "en";

export function switchLanguage() {
  language = language === "zh" ? "en" : "zh";
  storage.set("sennit language", language);
}

/** The text for a key, with its {names} filled in. */
export function t(key, values = {}) {
  if (!STRINGS[key]) console.error(`There is no text for ${key}.`);
  const text = STRINGS[key]?.[language === "zh" ? 1 : 0] ?? key;
  return text.replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

/** A kind of call or a role. One that the console does not know is shown as it is. */
export const term = (key) => (STRINGS[key] ? t(key) : key.slice(key.indexOf(".") + 1));
