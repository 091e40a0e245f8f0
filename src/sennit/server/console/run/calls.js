// A run's events, read into a tree of calls. It grows by one event at a time, as they arrive.

export const START = "__start__";
export const END = "__end__";

/** A kind that the server has not been told of is that of a plain runnable. */
const UNKNOWN_KIND = "runnable";
const AMOUNTS = [
  "cost",
  "unpriced_calls",
  "input_tokens",
  "output_tokens",
  "reserved_tokens",
  "reserved_cost",
];
/** These hold the messages that were sent to a chat or an agent while it was at work. */
export const SENT_KINDS = ["cut-in", "steered"];
/** The result of one of these repeats what was said inside it. */
const REPEATING_KINDS = ["agent", "person", "chat", "crew"];

class Call {
  children = [];
  events = [];
  /** The event that ended it. */
  outcome = null;
  usage = Object.fromEntries(AMOUNTS.map((name) => [name, 0]));
  /** The short view of its arguments, as { value, seq }, where `seq` is the event that holds it. */
  input = null;
  /** When it began and ended by the calendar. `start` and `end` leave the run's waits out. */
  began = Infinity;
  ended = -Infinity;
  /** A model's reply so far. */
  text = "";
  /** Of a graph: { name, shape, taken, visits, round, due }. */
  graph = null;
  /** Of a chat: the members whose turn it is. */
  speakers = [];
  /** Of a call in `speech`: the `seq` at which it began to speak. */
  spokeAt = null;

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

  get elapsed() {
    return this.ended - this.began;
  }

  /** A question or a timer does no work, so its time is that of its wait. */
  get isWait() {
    return ["answer", "sleep", "event", "child"].includes(this.kind);
  }

  /** It is null for a wait for a child, whose beginning is not recorded if the run left memory for it. */
  get seconds() {
    if (this.kind === "child") return null;
    return this.isWait ? this.elapsed : this.end - this.start;
  }

  /** Where its result came from, if it did not simply work that out itself. */
  get origin() {
    const details = this.outcome?.details ?? {};
    const isReused = ["reused", "once", "same_as", "taken_from"].some((key) => key in details);
    if (this.kind === "edit" && /\/fork#[\d.]+$/.test(this.path)) return "edited";
    const origin = ["pretended", "replaced", "settled", "rerun"].find((key) => details[key]);
    return origin ?? (isReused ? "reused" : null);
  }

  get isUndone() {
    const isUndo = ({ path, outcome }) => path.endsWith("/undo") && outcome && outcome.kind !== "error";
    return this.kind === "effect" && this.children.some(isUndo);
  }

  /** Itself, and the calls that enclose it, innermost first. */
  get lineage() {
    return this.parent ? [this, ...this.parent.lineage] : [this];
  }
}

export class Calls {
  byPath = new Map();
  /** What was said: model calls, people's answers and messages, and the turns of a chat or a task. */
  speech = new Set();
  last = null;
  /** Seconds in which the run was at work. Waits are left out, or one approval would flatten every bar. */
  now = 0;
  /** The events before this one are inherited from the run that this is a fork of. */
  forkedAt = 0;
  /** A first execution has no event of its own beginning. It lies in the `gap` seconds before `latest`. */
  #wake = null;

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
    this.#advanceClock(event);
    this.last = event;
    if (event.kind === "forked") this.forkedAt = event.seq;
    // A user gets no details of any call, and so no tree of calls.
    if (event.kind === "kept" || event.details === undefined || event.path === "/recall") return;
    const call = this.#callOf(event);
    call.events.push(event);
    this.#measure(call, event);
    for (const cutOff of event.details.cut_off ?? []) this.#addCutOff(cutOff, event);
    if (!call.parent) return;
    call.text = "";
    if (event.details.input !== undefined) call.input = { value: event.details.input, seq: event.seq };
    // A later note leaves a result standing, unless the result is given back.
    if (hasResult(call) && !kind.ends_call && event.kind !== "put_back") return;
    call.outcome = kind.ends_call ? event : null;
    if (call.outcome) call.name = event.name;
    const told = call.outcome ? event.kind !== "error" && event.kind : kind.of_call;
    call.kind = event.details.call || told || call.kind;
    if (["reserved", "awaiting"].includes(event.kind)) call.name = event.name;
    if (["model", "answer", ...SENT_KINDS].includes(call.kind)) this.#addSpeech(call, event.seq);
    if (!call.outcome) return;
    route(call, event);
    if (call.kind === "speaker") call.parent.speakers = event.value?.speakers ?? [];
    const isMembersTurn = call.parent.speakers.includes(call.name) && isTurn(call);
    if (isMembersTurn || call.kind === "agent") this.#addTurn(call);
    this.#addTurnsOfTask(call);
  }

  #addSpeech(call, seq) {
    call.spokeAt ??= seq;
    this.speech.add(call);
  }

  #hasSpoken(call) {
    return this.speech.has(call) || call.children.some((inner) => this.#hasSpoken(inner));
  }

  /** A turn speaks by its outcome. An agent's does so only if no model spoke, as when it was replaced. */
  #addTurn(call) {
    const isRepeating = REPEATING_KINDS.includes(call.kind);
    if (isRepeating && (!hasResult(call) || this.#hasSpoken(call))) return;
    this.#addSpeech(call, call.outcome.seq);
  }

  /** A call is known to be a task only when it ends, so the turns of its functions are added late. */
  #addTurnsOfTask(call) {
    if (call.kind !== "task") return;
    for (const inner of call.children) if (inner.outcome && isTurn(inner)) this.#addTurn(inner);
  }

  #advanceClock(event) {
    if (!this.last) return;
    const gap = Math.max(0, secondsOf(event) - secondsOf(this.last));
    if (this.kind(event.kind).idle_before) this.#wake = null;
    else if (this.kind(this.last.kind).idle_after)
      this.#wake = { latest: secondsOf(event), gap, seq: event.seq };
    else this.now += gap;
    if (!this.#wake) return;
    // A call that began before then shows that the worker had the run earlier.
    const earlier = Math.min(this.#wake.gap, this.#wake.latest - secondsOf(event) + (event.seconds ?? 0));
    if (earlier <= 0) return;
    this.#wake.latest -= earlier;
    this.#wake.gap -= earlier;
    this.now += earlier;
    for (const call of this.byPath.values()) {
      if (call.firstSeq >= this.#wake.seq) call.start += earlier;
      if (call.lastSeq >= this.#wake.seq) call.end += earlier;
    }
  }

  /** A call that a cancel has stopped is listed in the run's own event, and may have none itself. */
  #addCutOff({ path, name, call: kind, seconds, input }, event) {
    const names = path.split("/").map((key) => key.replace(/(:[0-9a-f]{16})?(#[\d.]+)?$/, ""));
    const call = Object.assign(this.#callOf({ path, names }), { name, kind });
    if (input !== undefined) call.input = { value: input, seq: event.seq };
    this.#measure(call, { ...event, seconds });
    this.#addTurnsOfTask(call);
  }

  #addDelta(delta) {
    const call = this.#callOf(delta);
    if (call.outcome) return;
    Object.assign(call, { kind: "model", name: delta.name, text: delta.reset ? "" : call.text + delta.text });
    this.#addSpeech(call, this.seq);
  }

  #measure(call, event) {
    const usage = event.details.usage ?? {};
    const start = Math.max(0, this.now - event.seconds);
    for (let outer = call; outer; outer = outer.parent) {
      for (const name of AMOUNTS) outer.usage[name] += usage[name] ?? 0;
      // A saga undoes an effect inside calls that are done, which takes none of their time.
      if (hasResult(outer)) continue;
      outer.start = Math.min(outer.start, start);
      outer.end = this.now;
      outer.began = Math.min(outer.began, secondsOf(event) - event.seconds);
      outer.ended = secondsOf(event);
      outer.lastSeq = event.seq;
      // A call that is tried again, after a resume, is no longer failed.
      if (outer !== call && outer.outcome?.kind === "error") outer.outcome = null;
    }
  }

  /** A run's status, or also "skipped" for a task, and "unfinished" or "doubt" for a call with no outcome. */
  statusOf(call) {
    const { status, in_doubt: doubts } = this.run;
    if (!call.parent) return status;
    if (call.outcome) return statusAfter(call.outcome);
    const last = this.kind(call.events.at(-1)?.kind);
    if (doubts.some(({ path }) => path === call.path)) return "doubt";
    if (status === "done" || last.drops_call) return "cancelled";
    // It was only open when the run failed, and a resume goes on with it.
    if (status === "failed") return "unfinished";
    return last.begins_wait && status === "running" ? "waiting" : status;
  }
}

const hasResult = ({ outcome }) => outcome !== null && outcome.kind !== "error";

/** Unlike a chat's or a task's other calls, a turn is at its speaker's name or "review", with a number. */
function isTurn({ path, name }) {
  const position = path.match(/([^/]+)#\d+$/)?.[1];
  return position === "review" || position === name.replaceAll("%", "%25").replaceAll("/", "%2F");
}

/** A task that its crew goes on without ends with a result too, which says how it went. */
function statusAfter({ kind, value }) {
  if (kind === "task" && ["failed", "skipped"].includes(value?.status)) return value.status;
  return kind === "error" ? "failed" : "done";
}

/** Date knows only milliseconds, and many calls are shorter. */
const secondsOf = (event) =>
  (event.time ??=
    Date.parse(event.at.replace(/\.\d+/, "")) / 1000 + Number(event.at.match(/\.\d+/)?.[0] ?? 0));

function visit(graph, name, call) {
  if (!graph.visits.has(name)) graph.visits.set(name, []);
  graph.visits.get(name).push(call);
  graph.due.delete(name);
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
      round: null,
      due: new Set(),
    };
    visit(parent.graph, START, call);
  }
  const { graph } = parent;
  const source = event.kind === "input" ? START : event.name;
  const next = event.kind === "error" ? graph && targetsOf(graph, source, "error") : event.value?.next;
  if (!graph || !Array.isArray(next)) return;
  const targets = next.map((target) => target.node ?? target);
  if (call.kind !== "edit") joinRound(graph, call, event.details);
  if (call.kind !== "edit" || !/\/fork#[^/]*$/.test(call.path)) take(graph, source, targets);
  else if (!event.details.round) chooseAgain(graph, targets);
  const { ended, size, chosen } = graph.round;
  if (ended.size >= size) graph.due = new Set([...chosen.values()].flatMap((its) => [...its.keys()]));
}

const targetsOf = (graph, source, kind) =>
  graph.shape.edges
    .filter(([from, , its]) => from === source && (!kind || its === kind))
    .map(([, target]) => target);

/** Nodes that ran together name their round, and the first of them has its size. */
function joinRound(graph, call, { round, size }) {
  const id = round ?? call.path;
  if (graph.round?.id !== id)
    graph.round = { id, size: round ? Infinity : 1, ended: new Set(), chosen: new Map() };
  graph.round.size = size ?? graph.round.size;
  graph.round.ended.add(call);
}

/** The round remembers each target by its source, and whether that edge was taken for the first time. */
function take({ round, taken }, source, targets) {
  if (!round.chosen.has(source)) round.chosen.set(source, new Map());
  for (const target of targets.filter((each) => !round.chosen.get(source).has(each))) {
    round.chosen.get(source).set(target, !taken.has(edgeKey(source, target)));
    taken.add(edgeKey(source, target));
  }
}

/** After a fork's edit, the routers of the last round choose again, so their first choice was never taken. */
function chooseAgain(graph, targets) {
  for (const [source, chosen] of graph.round.chosen) {
    if (!targetsOf(graph, source, "route").length || targetsOf(graph, source, "jump").length) continue;
    for (const [target, wasNew] of chosen) if (wasNew) graph.taken.delete(edgeKey(source, target));
    chosen.clear();
    take(
      graph,
      source,
      targets.filter((target) => targetsOf(graph, source).includes(target)),
    );
  }
}
