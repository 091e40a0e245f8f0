// The translations that a user's code gives for its own texts: a table for each language, by the text.

import { language } from "./i18n.js";

/** The tables in the reader's language of a question, a schema and the models that the schema uses. */
function tablesOf(source) {
  if (!source) return [];
  const own = Object.entries(source.translations ?? {}).filter(([tag]) => tag.split("-")[0] === language);
  const parts = [source.schema, ...Object.values(source.$defs ?? {})];
  return [...own.map(([, table]) => table), ...parts.flatMap(tablesOf)];
}

/** A text in the reader's language, if `source`, which is a question or a schema, has a translation of it. */
export const translated = (source, text) =>
  tablesOf(source).find((table) => Object.hasOwn(table, text))?.[text] ?? text;

/** The schema of a question's answer, with the question's translations. */
export const answerSchema = (question) => ({
  ...question.schema,
  translations: { [language]: Object.assign({}, ...tablesOf(question).toReversed()) },
});
