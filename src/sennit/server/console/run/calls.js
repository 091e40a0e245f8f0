// A run's events, read into a tree of calls. It grows by one event at a time, as they arrive.

import { tokens } from "../lib/format.js";

export const START = "__start__";
export const END = "__end__";

/** A kind that the server has not been told of is that of a plain runnable. */
const UNKNOWN_KIND = "runnable";

class Call {
  children = [];
  events = [];
  /** The event that ended it. */
  outcome = null;
  cost = 0;
  tokens = 0;
  /** A model's reply so far. */
  text = "";
  /** Of a graph: { name, shape, taken, visits }. */
  graph = null;
  /** Of a chat: the members whose turn it is. */
  speakers = [];

  constructor(path, name, parent, seq, now) {
    this.path = path;
    this.parent = parent;
    this.depth = parent ? parent.depth + 1 : 0;
    this.name = name;
    this.kind = "";
    this.firstSeq = this.lastSeq = seq;
    this.start = this.end = now;
  }

  find(kind) {
    return this.events.findLast((event) => event.kind === kind);
  }

  /** Itself, and the calls that enclose it, innermost first. */
  get lineage() {
    return this.parent ? [this, ...this.parent.lineage] : [this];
  }
}

export class Calls {
  byPath = new Map();
  /** What was said, in order: model calls, the turns of a chat, and people's answers. */
  speech = new Set();
  last = null;
  /** Seconds in which the run was at work. Waits are left out, or one approval would flatten every bar. */
  now = 0;

  /** `kinds` is the server's table of the kinds of record. */
  constructor(run, kinds) {
    this.run = run;
    this.kinds = new Map(Object.entries(kinds));
    this.root = new Call("", run.runnable, null, 1, 0);
    this.root.kind = "run";
    this.byPath.set("", this.root);
  }

  get seq() {
    return this.last?.seq ?? 0;
  }

  /** The properties of a kind of record. */
  kind(name) {
    return this.kinds.get(name) ?? this.kinds.get(UNKNOWN_KIND);
  }

  /** The call that an event or a delta is about. It is added if it is new, and so are those around it. */
  #callOf({ path, names }) {
    let call = this.byPath.get(path);
    if (call) return call;
    const parent = this.#callOf({ path: path.slice(0, path.lastIndexOf("/")), names: names.slice(0, -1) });
    call = new Call(path, names.at(-1), parent, this.seq, this.now);
    parent.children.push(call);
    this.byPath.set(path, call);
    if (parent.graph && Object.hasOwn(parent.graph.shape.nodes, call.name)) {
      call.kind = "node";
      visit(parent.graph, call.name, call);
    }
    return call;
  }

  add(event) {
    if (event.kind === "delta") return this.#addDelta(event);
    // Reasoning and the starts of tool calls are shown once the reply's record has come.
    if (!event.seq) return;
    if (event.seq <= this.seq) return;
    const kind = this.kind(event.kind);
    if (this.last && !this.kind(this.last.kind).idle_after && !kind.idle_before) {
      this.now += Math.max(0, secondsOf(event) - secondsOf(this.last));
    }
    this.last = event;
    // A user gets no details of any call, and so no tree of calls.
    if (event.kind === "kept" || event.details === undefined || event.path === "/recall") return;
    const call = this.#callOf(event);
    call.events.push(event);
    this.#measure(call, event);
    if (!call.parent) return;
    call.text = "";
    call.outcome = kind.ends_call ? event : null;
    if (call.outcome) call.name = event.name;
    call.kind =
      (call.outcome ? (event.details.call ?? (event.kind !== "error" && event.kind)) : kind.of_call) ||
      call.kind;
    if (["reserved", "awaiting"].includes(event.kind)) call.name = event.name;
    if (["model", "person", "cut-in", "answer"].includes(call.kind)) this.speech.add(call);
    if (!call.outcome) return;
    route(call, event);
    if (call.kind === "speaker") call.parent.speakers = event.value?.speakers ?? [];
    // An agent has spoken through its model. Any other member of a chat speaks by its result.
    else if (call.kind !== "agent" && call.parent.speakers.includes(call.name)) this.speech.add(call);
  }

  #addDelta(delta) {
    const call = this.#callOf(delta);
    if (call.outcome) return;
    Object.assign(call, { kind: "model", name: delta.name, text: delta.reset ? "" : call.text + delta.text });
    this.speech.add(call);
  }

  #measure(call, event) {
    const usage = event.details.usage ?? {};
    const start = Math.max(0, this.now - event.seconds);
    for (let outer = call; outer; outer = outer.parent) {
      outer.cost += usage.cost ?? 0;
      outer.tokens += tokens(usage);
      outer.start = Math.min(outer.start, start);
      outer.end = this.now;
      outer.lastSeq = event.seq;
      // A call that is tried again, after a resume, is no longer failed.
      if (outer !== call && outer.outcome?.kind === "error") outer.outcome = null;
    }
  }

  statusOf(call) {
    const { status } = this.run;
    if (!call.parent) return status;
    if (call.outcome) return call.outcome.kind === "error" ? "failed" : "done";
    const last = this.kind(call.events.at(-1)?.kind);
    if (status === "done" || last.drops_call) return "cancelled";
    return last.begins_wait && status === "running" ? "waiting" : status;
  }
}

/** Date knows only milliseconds, and many calls are shorter. */
const secondsOf = (event) =>
  (event.time ??=
    Date.parse(event.at.replace(/\.\d+/, "")) / 1000 + Number(event.at.match(/\.\d+/)?.[0] ?? 0));

function visit(graph, name, call) {
  if (!graph.visits.has(name)) graph.visits.set(name, []);
  graph.visits.get(name).push(call);
}

export const edgeKey = (source, target) => `${source}\n${target}`;

/** Note the edges that a graph's start, node or edit has chosen. */
function route(call, event) {
  const { parent } = call;
  if (event.kind === "input") {
    parent.graph = {
      name: event.name,
      shape: event.details.shape,
      taken: new Set(),
      visits: new Map(),
      next: [],
    };
    visit(parent.graph, START, call);
  }
  if (!parent.graph) return;
  const source = event.kind === "input" ? START : event.name;
  const fallback = parent.graph.shape.edges.filter(([from, , kind]) => from === source && kind === "error");
  const next = event.kind === "error" ? fallback.map(([, target]) => target) : event.value?.next;
  if (!Array.isArray(next)) return;
  parent.graph.next = next.map((target) => target.node ?? target);
  for (const target of parent.graph.next) parent.graph.taken.add(edgeKey(source, target));
}
