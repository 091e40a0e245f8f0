// The form that starts a run. One input starts one run, however often its reply is lost.

import { get, path, poll, post } from "../lib/api.js";
import { fill, h, onChange } from "../lib/dom.js";
import { draft } from "../lib/drafts.js";
import { keepTyped, schemaForm } from "../lib/form.js";
import { same } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { randomId } from "../lib/ids.js";
import { attempt, button, form, go, labelled, runLink } from "../lib/ui.js";
import { valueView } from "../lib/value.js";

/**
 * The tries at starting one run. All have the same id, so at most one of them starts anything.
 * They are kept as a draft from before the request until the person has seen its run.
 */
class Tries {
  #kept;

  constructor(runnable) {
    this.runnable = runnable;
    this.#kept = draft("start", runnable, "tries");
  }

  /** Whether every try so far had this body. If so, it does not matter which of them arrived. */
  allHad = (body) => (this.#kept.value?.bodies ?? []).every((each) => same(each, body));

  forget = () => (this.#kept.value = undefined);

  /** The run that an earlier try has started, or null. */
  async arrived(signal) {
    const id = this.#kept.value?.id;
    if (!id) return null;
    return get(path`runs/${id}`, null, signal).catch((error) => {
      if (error.status === 404) return null;
      throw error;
    });
  }

  /** Give { run, isThis }, where `isThis` is false if an earlier try with another body started the run. */
  async send(body) {
    const isEdit = !this.allHad(body);
    const earlier = isEdit && (await this.arrived());
    if (earlier) return { run: earlier, isThis: false };
    const before = this.#kept.value;
    const { id, bodies } = before ?? { id: randomId("r_"), bodies: [] };
    this.#kept.value = { id, bodies: [...bodies.filter((each) => !same(each, body)), body] };
    try {
      // An earlier try may still be on its way, and must not be taken for this one.
      const run = await post("runs", { id, runnable: this.runnable, ...body }, { if_new: isEdit });
      this.#kept.value = { id, bodies: [body] };
      return { run, isThis: true };
    } catch (error) {
      if (error.isRefusal) this.#kept.value = before;
      const overtaken = isEdit && error.status === 409 && (await this.arrived());
      if (overtaken) return { run: overtaken, isThis: false };
      throw error.isRefusal ? error : new Error(t("start.unsure", { why: error.message }));
    }
  }
}

function arrivalView(run, isEdited, { open, startAnother }) {
  const outlet = h("div");
  return h(
    "div.arrival.stack",
    { role: "status" },
    h("p", null, t(isEdited ? "start.arrivedOther" : "start.arrived")),
    isEdited && h("div.about", null, valueView(run.input)),
    outlet,
    h(
      "div.row",
      null,
      h("a.button", { href: runLink(run.id), onclick: open }, t("start.open")),
      button(t(isEdited ? "start.edited" : "start.again"), attempt(outlet, startAnother)),
    ),
  );
}

export function startForm(runnable, schema, signal) {
  const drafts = ["input", "thread"].map((part) => draft("start", runnable.name, part));
  const editor = schemaForm(schema, { label: t("input"), draft: drafts[0] });
  const thread = keepTyped(h("input", { maxlength: 256 }), drafts[1]);
  const [tries, notice] = [new Tries(runnable.name), h("div")];
  let [arrived, isSending] = [null, false];

  const read = () => ({ input: editor.read(), thread: thread.value || null });
  const isEdited = () => {
    try {
      return !tries.allHad(read());
    } catch {
      return true; // half-written JSON
    }
  };
  const finish = (keepsDrafts) => {
    if (!keepsDrafts) for (const each of drafts) each.value = undefined;
    tries.forget();
  };
  const drawNotice = onChange(([run, edited]) => {
    const actions = { open: () => finish(isEdited()), startAnother };
    fill(notice, run && arrivalView(run, edited, actions));
  });
  const showArrival = (run) => drawNotice([(arrived = run), isEdited()]);
  const submit = async () => {
    if (isSending) return;
    const body = read();
    isSending = true;
    const { run, isThis } = await tries.send(body).finally(() => (isSending = false));
    // The form that has taken this one's place finds the run by itself.
    if (signal.aborted) return;
    if (!isThis) return showArrival(run);
    if (isEdited()) return showArrival(run);
    finish(false);
    go(runLink(run.id));
  };
  const startAnother = () => {
    if (isSending) return;
    read(); // a mistake is shown beside the notice, which stays
    tries.forget();
    showArrival(null);
    element.requestSubmit();
  };
  const check = async () => {
    const run = !arrived && !isSending && (await tries.arrived(signal));
    if (!run || isSending) return;
    // The error of the lost reply says that the outcome is not known, which is no longer so.
    element.querySelector(":scope > div > .problem")?.remove();
    showArrival(run);
  };
  const threadField = labelled([t("thread"), h("small", null, t("start.threadHint"))], thread);
  const element = form(
    [h("h3", null, t("input")), editor.element, threadField, notice],
    t("start.submit"),
    () => editor.submit(submit),
  );
  element.noValidate = true;
  element.addEventListener("input", () => showArrival(arrived));
  check().catch(() => {}); // the poll tries again, and reports a failure
  poll(check, 2, signal);
  return element;
}
