// The tree of calls, with a bar for the time of each. Only the rows in view are drawn.

import { fill, h } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { t, term } from "../lib/i18n.js";

const ROW = matchMedia("(pointer: coarse)").matches ? 40 : 30;
const SPARE_ROWS = 6;
let made = 0;

const modelOf = (call) => call.events.findLast((event) => event.details.model)?.details.model;

export function titleOf(call) {
  if (call.kind === "input") return t("graph.start");
  if (call.kind === "speaker") return `→ ${call.outcome?.value?.speakers?.join?.(", ") || t("graph.end")}`;
  return (call.kind === "model" && modelOf(call)) || call.name;
}

/** The mark of a result that is not what it seems. */
export function markOf(call) {
  const mark = call.isUndone ? "undone" : call.origin;
  return mark && h(`span.mark.${mark}`, null, t(`mark.${mark}`));
}

export function timeline(calls, choose) {
  const id = `timeline-${++made}`;
  const toggled = new Map();
  const sheet = h("div.sheet");
  let [rows, chosen] = [[], null];

  const isOpen = (call) => toggled.get(call) ?? (call.depth < 2 || !call.outcome);
  const collect = (call) => {
    rows.push(call);
    if (isOpen(call)) call.children.forEach(collect);
  };
  const toggle = (call) => {
    toggled.set(call, !isOpen(call));
    draw(chosen);
  };

  const rowView = (call, index) => {
    const status = calls.statusOf(call);
    const share = (seconds) => `${(seconds / (calls.now || 1)) * 100}%`;
    const kind = call.kind && term(`kind.${call.kind}`);
    const hasChildren = call.children.length > 0;
    const attributes = {
      id: `${id}-${index}`,
      role: "treeitem",
      "aria-level": call.depth + 1,
      "aria-selected": String(call === chosen),
      "aria-expanded": hasChildren && String(isOpen(call)),
      "aria-description": t(`status.${status}`),
      style: { top: `${index * ROW}px`, height: `${ROW}px` },
      onmousedown: () => choose(call),
    };
    const onmousedown = (event) => {
      if (!hasChildren) return;
      event.stopPropagation();
      toggle(call);
    };
    return h(
      `div.call.${status}`,
      attributes,
      h("span.twist", { style: { marginLeft: `${Math.min(call.depth, 10) * 12}px` }, onmousedown }),
      h(
        "span.name",
        { title: titleOf(call) },
        titleOf(call),
        kind && kind !== titleOf(call) && h("small", null, kind),
      ),
      markOf(call),
      h(
        "span.track",
        null,
        h("span", { style: { left: share(call.start), width: share(call.end - call.start) } }),
      ),
      h(
        "span.took",
        call.isWait ? { class: "waited", title: t("call.waited") } : null,
        status === "done" ? duration(call.seconds) : t(`status.${status}`),
      ),
    );
  };

  const paint = () => {
    const first = Math.max(0, Math.floor(element.scrollTop / ROW) - SPARE_ROWS);
    const last = first + Math.ceil((element.clientHeight || innerHeight) / ROW) + 2 * SPARE_ROWS;
    fill(
      sheet,
      rows.slice(first, last).map((call, index) => rowView(call, first + index)),
    );
    element.setAttribute("aria-activedescendant", sheet.querySelector("[aria-selected=true]")?.id ?? "");
  };

  const draw = (call) => {
    const hasMoved = call !== chosen;
    chosen = call;
    if (hasMoved) for (const outer of call?.lineage.slice(1) ?? []) toggled.set(outer, true);
    rows = [];
    collect(calls.root);
    sheet.style.height = `${rows.length * ROW}px`;
    if (hasMoved && element.clientHeight) {
      const top = rows.indexOf(call) * ROW;
      element.scrollTop = Math.min(top, Math.max(element.scrollTop, top + ROW - element.clientHeight));
    }
    paint();
  };

  const onkeydown = (event) => {
    const step = (by) => choose(rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(chosen) + by))]);
    const move = {
      ArrowDown: () => step(1),
      ArrowUp: () => step(-1),
      PageDown: () => step(15),
      PageUp: () => step(-15),
      Home: () => step(-Infinity),
      End: () => step(Infinity),
      ArrowRight: () => chosen.children.length && (isOpen(chosen) ? step(1) : toggle(chosen)),
      ArrowLeft: () =>
        chosen.children.length && isOpen(chosen) ? toggle(chosen) : choose(chosen.parent ?? chosen),
    }[event.key];
    if (!move || !chosen) return; // nothing is chosen before the first draw
    event.preventDefault();
    move();
  };

  const element = h(
    "div.timeline",
    { role: "tree", tabindex: 0, "aria-label": t("timeline"), onscroll: paint, onkeydown },
    sheet,
  );
  return { element, draw };
}
