// Keeps one conversation up to date. All but a streamed reply comes from the server's view of it.

import { follow, get, isActive, path } from "../lib/api.js";
import { batched } from "../lib/dom.js";

/** These records change the transcript, as do all that are marked as said to the user. */
const QUESTION_KINDS = ["asked", "answer"];
const UNFINISHED = ["queued", "running", "waiting"];

/** Give the index among `items` of a page's first item, or -1. */
const startOf = (page, items) => items.findIndex((item) => item.id === page.items[0]?.id);

export class Feed {
  /** The latest view from the server, or null until there is one. */
  view = null;
  items = [];
  /** How each run of those items stands, by its id. */
  runs = new Map();
  /** The cursor of the page before the first item, or null if there is none. */
  earlier = null;
  /** The { run, callPath, text } of the reply that each speaker has streamed last. */
  #replies = new Map();
  #reads = Promise.resolve();
  #nextRefresh = null;
  #stream = null;

  constructor(thread, tenant, onChange, signal) {
    Object.assign(this, { thread, tenant, onChange, signal });
  }

  /** The latest message that started a run. */
  get lastInput() {
    return this.items.findLast((item) => item.is_input);
  }

  /** The ids of the runs that are at work or wait for their turn, oldest first. */
  get working() {
    return this.#latestRuns.filter(([, run]) => run.at_work).map(([id]) => id);
  }

  /** The [speaker, reply] of the replies that are being streamed, and are not in the transcript yet. */
  get streamedReplies() {
    const isInTranscript = ({ run, text }) =>
      this.items.some(
        (item) => item.run_id === run && item.role === "assistant" && item.text.trim() === text.trim(),
      );
    return [...this.#replies].filter(([, reply]) => reply.text.trim() && !isInTranscript(reply));
  }

  /** Give the id of an item's run, or of the latest run that has continued it. */
  latestRunOf(item) {
    return this.runs.get(item.run_id)?.latest ?? item.run_id;
  }

  /** The [id, run] of the view's runs, without those that have continued as new. */
  get #latestRuns() {
    return Object.entries(this.view?.runs ?? {}).filter(([id, run]) => run.latest === id);
  }

  /** Read what has changed. The result is never older than this call. */
  refresh() {
    // Calls share a read that has not begun yet.
    this.#nextRefresh ??= this.#inTurn(() => {
      this.#nextRefresh = null;
      return this.#readLatest();
    });
    return this.#nextRefresh;
  }

  readEarlier() {
    return this.#inTurn(async () => {
      if (!this.earlier) return;
      const page = await this.#get({ before: this.earlier });
      if (page.branch !== this.view.branch) return this.#readLatest();
      this.runs = new Map([...Object.entries(page.runs), ...this.runs]);
      this.items = [...page.items, ...this.items];
      this.earlier = page.earlier;
    });
  }

  /** Reads take turns, so that an older reply never overwrites a newer one. */
  #inTurn(read) {
    const done = this.#reads.then(read).then(this.onChange);
    this.#reads = done.catch(() => {});
    return done;
  }

  #get(query) {
    return get(path`threads/${this.thread}/chat`, { tenant: this.tenant, ...query }, this.signal);
  }

  async #readLatest() {
    const latest = await this.#get({ unless: this.view?.version });
    if (latest) await this.#merge(latest); // the server sends nothing if nothing has changed
    this.#followActiveRun();
  }

  /** Replace the end of the known items with the `latest` page, and with the pages that lie between. */
  async #merge(latest) {
    // An edit begins a new branch, on which nothing that is known so far can be relied on.
    const known = latest.branch === this.view?.branch ? this.items : [];
    const pages = await this.#pagesBackTo(known, latest);
    const start = pages[0].earlier ? startOf(pages[0], known) : 0;
    const kept = start > 0 ? known.slice(0, start) : [];
    if (!kept.length) {
      this.runs = new Map();
      this.earlier = pages[0].earlier;
    }
    this.runs = new Map([...this.runs, ...pages.flatMap((page) => Object.entries(page.runs))]);
    this.items = [...kept, ...pages.flatMap((page) => page.items)];
    this.view = latest;
    this.#dropFinishedReplies();
  }

  /** Read back from the `latest` page to the last of the `known` items that cannot have changed. */
  async #pagesBackTo(known, latest) {
    const mayChange = (item) => UNFINISHED.includes(this.runs.get(item.run_id)?.status);
    const firstInDoubt = known.some(mayChange) ? known.findIndex(mayChange) : known.length - 1;
    const reachesBack = (page) => {
      const start = startOf(page, known);
      if (start >= 0) return start <= firstInDoubt;
      return Date.parse(page.items[0].at) < Date.parse(known[0].at);
    };
    const pages = [latest];
    while (known.length && pages[0].earlier && !reachesBack(pages[0])) {
      pages.unshift(await this.#get({ before: pages[0].earlier }));
    }
    return pages;
  }

  /** Streamed text stays until the transcript has it, so that a reply never blinks. */
  #dropFinishedReplies() {
    const activeIds = this.#latestRuns.filter(([, run]) => isActive(run)).map(([id]) => id);
    for (const [speaker, { run }] of this.#replies) {
      if (!activeIds.includes(run)) this.#replies.delete(speaker);
    }
  }

  /** A thread's runs take turns, so one stream is enough. */
  #followActiveRun() {
    const active = this.#latestRuns.filter(([, run]) => isActive(run));
    const [id] = active.find(([, run]) => run.status === "running") ?? active[0] ?? [];
    if (id === this.#stream?.id) return;
    this.#stream?.stop.abort();
    this.#stream = id ? { id, stop: new AbortController() } : null;
    if (this.#stream) this.#follow(this.#stream);
  }

  #follow(stream) {
    const { id } = stream;
    // A failure to read is the connection's, which the page's own polling reports.
    const refreshSoon = batched(() => this.signal.aborted || this.refresh().catch(() => {}), 60);
    const drawSoon = batched(this.onChange, 30);
    const take = (item) => {
      if (item.kind === "delta" && item.voice) {
        this.#addText(id, item);
        drawSoon();
      } else if (item.seq && (item.voice || QUESTION_KINDS.includes(item.kind))) refreshSoon();
    };
    // Each connection begins with the whole of a reply that is under way.
    const onOpen = () => this.#replies.forEach((reply) => (reply.isSentAgain = true));
    const signal = AbortSignal.any([this.signal, stream.stop.signal]);
    follow(id, { tenant: this.tenant, take, onOpen, signal }).then(() => {
      if (this.#stream === stream) this.#stream = null;
      refreshSoon();
    });
  }

  /** A speaker's next reply takes the place of its last one, which is in the transcript or was turned down. */
  #addText(run, { path: callPath, text, reset }) {
    // The speaker is the call that has made the model call.
    const speaker = `${run} ${callPath.slice(0, callPath.lastIndexOf("/"))}`;
    const last = this.#replies.get(speaker);
    const goesOn = last?.callPath === callPath && !reset && !last.isSentAgain;
    this.#replies.set(speaker, { run, callPath, text: goesOn ? last.text + text : text });
  }
}
