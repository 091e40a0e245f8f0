// The drawing of the graph that holds the chosen call, with the path that the run took.

import { fill, h, svg } from "../lib/dom.js";
import { t, term } from "../lib/i18n.js";
import { button } from "../lib/ui.js";
import { edgeKey, END, START } from "./calls.js";
import { layOut, NODE_HEIGHT } from "./layout.js";

const HALF = NODE_HEIGHT / 2;
const SMALLEST_SCALE = 0.7;
/** A drawing that is wider than this gets more of the page. */
const BROAD = 460;
const ruler = document.createElement("canvas").getContext("2d");

const nameOf = (name) => (name === START ? t("graph.start") : name === END ? t("graph.end") : name);
/** Long names often begin alike, so their end is kept too. */
const labelOf = (name) => nameOf(name).replace(/^(.{13}).{2,}(.{10})$/su, "$1…$2");

function widthOf(name) {
  ruler.font = `500 13px ${getComputedStyle(document.body).fontFamily}`;
  return Math.max(64, ruler.measureText(labelOf(name)).width + 28);
}

/** An edge meets a node a little towards where it is heading, so that arrows do not pile up. */
const port = (node, towards, bias) =>
  node.x + bias + Math.max(-0.3, Math.min(0.3, (towards.x - node.x) / 400)) * node.width;

function edgePath({ stops, isBack }) {
  const [first] = stops;
  if (stops.length === 1) return `M${first.x + first.width / 2},${first.y - 7}c24,-10 24,24 2,14`;
  const [route, down, bias] = isBack ? [stops.toReversed(), -1, 14] : [stops, 1, 0];
  let path = `M${port(route[0], route[1], bias)},${route[0].y + down * HALF}`;
  let x = port(route[0], route[1], bias);
  for (const [index, stop] of route.slice(1).entries()) {
    const isLast = index === route.length - 2;
    const [to, middle] = [isLast ? port(stop, route[index], bias) : stop.x, (route[index].y + stop.y) / 2];
    path += `C${x},${middle} ${to},${middle} ${to},${stop.y - down * (HALF + (isLast ? 5 : 0))}v${down * (isLast ? 4 : NODE_HEIGHT)}`;
    x = to;
  }
  return path;
}

const arrow = (id) =>
  svg(
    `marker.${id}`,
    {
      id,
      viewBox: "0 0 8 8",
      refX: 7,
      refY: 4,
      markerWidth: 7,
      markerHeight: 7,
      markerUnits: "userSpaceOnUse",
      orient: "auto",
    },
    svg("path", { d: "M0,0L8,4L0,8z" }),
  );

function edgeView(edge, graph) {
  const isTaken = graph.taken.has(edgeKey(edge.source, edge.target));
  const title = `${nameOf(edge.source)} → ${nameOf(edge.target)} ${edge.kind === "error" ? t("graph.onError") : edge.label}`;
  const attributes = {
    d: edgePath(edge),
    class: isTaken && "taken",
    "marker-end": `url(#${isTaken ? "arrow-taken" : "arrow"})`,
  };
  return svg(`path.edge.${edge.kind}`, attributes, svg("title", null, title));
}

function statusOf(name, scope, calls) {
  if (name === END) return calls.statusOf(scope) === "done" ? "done" : null;
  // A node has no event until it records something, but the last round's routes say that it is on.
  if (scope.graph.due.has(name) && calls.statusOf(scope) === "running") return "running";
  const visits = scope.graph.visits.get(name) ?? [];
  const round = visits.at(-1)?.outcome?.details.round;
  // Of the Sends of one round, one that has failed or is unfinished must not hide behind those that are done.
  const latest = visits.filter(
    (call) => call === visits.at(-1) || !call.outcome || (round && call.outcome.details.round === round),
  );
  const statuses = latest.map((call) => calls.statusOf(call));
  return statuses.includes("failed") ? "failed" : (statuses.find((each) => each !== "done") ?? statuses[0]);
}

function nodeView({ name, x, y, width }, scope, calls, chosen, choose) {
  const visits = scope.graph.visits.get(name) ?? [];
  const index = visits.findIndex((call) => chosen.lineage.includes(call));
  const [status, kind] = [statusOf(name, scope, calls), scope.graph.shape.nodes[name]];
  const title = [
    nameOf(name),
    kind && term(`kind.${kind}`),
    status ? t(`status.${status}`) : t("graph.notRun"),
  ]
    .filter(Boolean)
    .join(", ");
  // Each press goes on to the node's next visit.
  const onclick = () => choose(visits[(index + 1) % visits.length]);
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    onclick();
  };
  const pressable = visits.length
    ? { role: "button", tabindex: 0, "aria-pressed": String(index >= 0), onclick, onkeydown }
    : { role: "img" };
  const box = { x: -width / 2, y: -HALF, width, height: NODE_HEIGHT, rx: kind ? 7 : HALF };
  return svg(
    `g.node.${status ?? "idle"}`,
    { transform: `translate(${x},${y})`, "aria-label": title, "data-key": name, ...pressable },
    svg("title", null, title),
    ["graph", "chat", "crew"].includes(kind) && svg("rect", { ...box, transform: "translate(4,-4)" }),
    svg("rect", box),
    svg("text", { y: 4.5 }, labelOf(name)),
    visits.length > 1 && svg("text.times", { x: width / 2 - 2, y: -HALF - 4 }, `×${visits.length}`),
  );
}

/** Scroll a drawing that is larger than its panel to the chosen node, or else to its start. */
function reveal(canvas) {
  const node = canvas.querySelector(".node[aria-pressed=true]") ?? canvas.querySelector(".node");
  const [its, view] = [node.getBoundingClientRect(), canvas.getBoundingClientRect()];
  if (its.left < view.left || its.right > view.right)
    canvas.scrollLeft += (its.left + its.right - view.left - view.right) / 2;
  if (its.top < view.top || its.bottom > view.bottom)
    canvas.scrollTop += (its.top + its.bottom - view.top - view.bottom) / 2;
}

export function graphPanel(calls, choose) {
  const [trail, canvas] = [h("div.row.trail"), h("div.canvas")];
  const element = h(
    "section.card.panel.graph",
    { "aria-label": t("graph") },
    h("header", null, h("h3", null, t("graph")), trail),
    canvas,
  );
  const firstGraph = () => [...calls.byPath.values()].find((call) => call.graph);
  let revealed = null;
  const draw = (chosen) => {
    const scope = chosen.lineage.find((call) => call.graph) ?? firstGraph();
    element.hidden = !scope;
    if (!scope) return;
    const { graph } = scope;
    const { nodes, edges, width, height } = (graph.layout ??= layOut(graph.shape, widthOf));
    element.classList.toggle("broad", width > BROAD);
    const outer = scope.lineage
      .slice(1)
      .filter((call) => call.graph)
      .reverse();
    fill(
      trail,
      outer.map((call) => [button(call.graph.name, () => choose(call), "quiet"), "›"]),
      h("span.hint", { title: graph.name }, graph.name),
    );
    const lines = edges
      .map((edge) => edgeView(edge, graph))
      .sort((a, b) => a.classList.length - b.classList.length);
    const style = { maxWidth: `${width}px`, minWidth: `${width * SMALLEST_SCALE}px` };
    fill(
      canvas,
      svg(
        "svg",
        { viewBox: `0 0 ${width} ${height}`, style },
        svg("defs", null, arrow("arrow"), arrow("arrow-taken")),
        lines,
        nodes.map((node) => nodeView(node, scope, calls, chosen, choose)),
      ),
    );
    if (revealed !== chosen) reveal(canvas);
    revealed = chosen;
  };
  return { element, draw };
}
