// Every element is made here. A string is always text, and never markup.

import { toJson } from "./json.js";

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (name === "value") element.value = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function make(create, selector, attributes, children) {
  const [tag, ...classes] = selector.split(".");
  const element = build(create(tag), attributes, children);
  element.classList.add(...classes);
  return element;
}

/** `h("a.link", { href }, "text")`. Empty children are left out. */
export const h = (selector, attributes, ...children) =>
  make((tag) => document.createElement(tag), selector, attributes, children);

export const svg = (selector, attributes, ...children) =>
  make((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, attributes, children);

const refocus = (within, key) =>
  within.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });

/** Replace an element's children. The focus stays with the element that has the same `data-key`. */
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...present(children));
  if (key) refocus(element, key);
  return element;
}

/**
 * A function that shows rows of [key, data, draw] as an element's children. A row is drawn again only if its
 * data has changed, and the others are not even moved, so they keep their focus, selection and typed text.
 */
export function keyedList(element) {
  let drawn = new Map();
  return (rows) => {
    const before = drawn;
    drawn = new Map();
    for (const [key, data, draw] of rows) {
      const [version, old] = [toJson(data), before.get(key)];
      drawn.set(key, old && old.version === version ? old : { version, child: draw() });
    }
    const focus = element.contains(document.activeElement) && document.activeElement.dataset.key;
    for (const [key, row] of before) if (drawn.get(key) !== row) row.child.remove();
    let next = element.firstChild;
    for (const { child } of drawn.values()) {
      if (child === next) next = next.nextSibling;
      else element.insertBefore(child, next);
    }
    if (focus && !element.contains(document.activeElement)) refocus(element, focus);
  };
}

/** A function that calls `work` once, `delay` ms after the first of any number of calls. */
export function batched(work, delay = 40) {
  let timer = null;
  return () => {
    timer ??= setTimeout(() => {
      timer = null;
      work();
    }, delay);
  };
}

/** A function that calls `draw` only with data that differs from the last. */
export function onChange(draw) {
  let last;
  return (data) => {
    if (last !== (last = toJson(data))) draw(data);
  };
}
