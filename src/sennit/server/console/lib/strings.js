// Every text of the console, by its key.

import access from "../strings/access.js";
import charts from "../strings/charts.js";
import common from "../strings/common.js";
import conversations from "../strings/conversations.js";
import copies from "../strings/copies.js";
import family from "../strings/family.js";
import files from "../strings/files.js";
import forms from "../strings/forms.js";
import questions from "../strings/questions.js";
import run from "../strings/run.js";
import runs from "../strings/runs.js";
import settings from "../strings/settings.js";
import start from "../strings/start.js";

export const STRINGS = {
  ...access,
  ...charts,
  ...common,
  ...conversations,
  ...copies,
  ...family,
  ...files,
  ...forms,
  ...questions,
  ...run,
  ...runs,
  ...settings,
  ...start,
};
