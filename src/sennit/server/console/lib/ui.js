// The parts that pages are made of.

import { pageTenant, path, persist, poll, queryOf, session } from "./api.js";
import { fill, h } from "./dom.js";
import { t } from "./i18n.js";

/** An address that holds a run's id, which is unique only within a tenant. */
export function linkInTenant(address, { tenant = pageTenant(), ...query } = {}) {
  const text = String(queryOf({ ...query, tenant: session.me.tenant === null ? tenant : null }));
  return text ? `${address}?${text}` : address;
}

export const runLink = (id, query) => linkInTenant(path`#/runs/${id}`, query);
export const threadLink = (id, tenant) => linkInTenant(path`#/conversations/${id}`, { tenant });
export const go = (address) => void (location.hash = address);
/** Keep a page's state in the address, without drawing the page again. */
export const remember = (query) =>
  history.replaceState(null, "", linkInTenant(location.hash.split("?")[0], query));

export const badge = (status) => h(`span.badge.${status}`, null, t(`status.${status}`));
export const loading = () => h("p.loading", { role: "status" }, t("loading"));
export const problem = (error) => h("p.problem", { role: "alert" }, error.message);
export const hint = (text) => h("p.hint", null, text);
export const section = (title, ...content) => h("section.part", null, h("h3", null, title), content);
export const labelled = (label, control) => h("label.field", null, h("span", null, label), control);

export const empty = (title, text, ...actions) =>
  h("div.empty", null, h("h2", null, title), text && h("p", null, text), actions);

export const heading = (title, text, ...actions) =>
  h(
    "header.heading",
    null,
    h("div", null, h("h1", null, title), text && hint(text)),
    h("div.row", null, actions),
  );

export const facts = (pairs) =>
  h(
    "dl.facts",
    null,
    pairs.filter(Boolean).map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value))),
  );

export function select(options, value, attributes) {
  const element = h(
    "select",
    attributes,
    options.map(([key, label]) => h("option", { value: key }, label)),
  );
  if (options.some(([key]) => key === value)) element.value = value;
  return element;
}

/** Wrap a handler so that it runs once at a time, and its failure is shown in `outlet`. */
export function attempt(outlet, work) {
  let isBusy = false;
  return async (event) => {
    event.preventDefault();
    if (isBusy) return;
    const control = event.currentTarget;
    control.ariaBusy = isBusy = true;
    try {
      fill(outlet);
      await work();
    } catch (error) {
      if (error.name !== "AbortError") fill(outlet, problem(error));
    } finally {
      control.ariaBusy = isBusy = false;
    }
  };
}

export const button = (label, onclick, look) =>
  h(look ? `button.${look}` : "button", { type: "button", onclick, "data-key": label }, label);

export function form(content, label, submit, ...others) {
  const outlet = h("div");
  const buttons = h("div.row", null, h("button.primary", { type: "submit" }, label), others);
  return h("form.stack", { onsubmit: attempt(outlet, submit) }, content, outlet, buttons);
}

/** An element that is filled once its content has come. If an outage is in the way, the page loads again. */
export function later(promise) {
  const element = h("div.stack", null, loading());
  promise
    .then((content) => fill(element, content))
    .catch((error) => {
      fill(element, problem(error));
      if (error.isOutage) dispatchEvent(new Event("incomplete"));
    });
  return element;
}

/** An element that is filled with what `load` gives, and again every few seconds until `signal` is aborted. */
export function refreshed(load, seconds, signal) {
  const element = later(persist(load, signal));
  poll(async () => fill(element, await load()), seconds, signal);
  return element;
}

/** Buttons of which one is pressed. */
export function switcher(options, value, choose) {
  const element = h("div.switcher", { role: "group" });
  const draw = (current) =>
    fill(
      element,
      options.map(([key, label]) => {
        const onclick = () => {
          draw(key);
          choose(key);
        };
        return h(
          "button",
          { type: "button", "aria-pressed": String(key === current), "data-key": key, onclick },
          label,
        );
      }),
    );
  return draw(value);
}

/** `columns` are [title, cell(row), class]. */
export function table(columns, rows) {
  const head = h(
    "tr",
    null,
    columns.map(([title, , look]) => h("th", { scope: "col", class: look }, title)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      null,
      columns.map(([, cell, look]) => h("td", { class: look }, cell(row))),
    ),
  );
  return h("div.scrolls", null, h("table", null, h("thead", null, head), h("tbody", null, body)));
}

/** Open a modal form. If it `isDestructive`, its button is red, and the focus begins on Close. */
export function dialog(title, content, label, submit, { isDestructive = false, within } = {}) {
  const close = () => element.close();
  const closeButton = button(t("close"), close);
  const body = form(content, label, () => submit().then(close), closeButton);
  const element = h(
    "dialog",
    { "aria-label": title, onclose: () => element.remove() },
    h("h2", null, title),
    body,
  );
  closeButton.autofocus = isDestructive;
  element.classList.toggle("destructive", isDestructive);
  (within ?? document.querySelector("main")).append(element);
  element.showModal();
  return element;
}
