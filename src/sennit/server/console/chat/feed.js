// Keeps one conversation up to date. The server's view is the only truth, but for the reply being written.

import { follow, get, isActive, path } from "../lib/api.js";
import { batched } from "../lib/dom.js";

const KINDS_THAT_SHOW = ["asked", "answer"];
const UNFINISHED = ["queued", "running", "waiting"];

/** The index among `items` of a page's first item, or -1. */
const startOf = (page, items) => items.findIndex((item) => item.id === page.items[0]?.id);

export class Feed {
  /** The latest view from the server, or null until there is one. */
  view = null;
  items = [];
  runs = new Map();
  earlier = null;
  /** What each speaker is writing: { run, at, name, text }. */
  live = new Map();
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

  /** The [id, run] of the view's runs, without those that have continued as new. */
  get #latestRuns() {
    return Object.entries(this.view?.runs ?? {}).filter(([id, run]) => run.latest === id);
  }

  /** Read what has changed. The result is never older than this call. */
  refresh() {
    return (this.#nextRefresh ??= this.#inTurn(() => {
      this.#nextRefresh = null;
      return this.#readLatest();
    }));
  }

  readEarlier() {
    return this.#inTurn(async () => {
      if (!this.earlier) return;
      const page = await this.#get({ before: this.earlier });
      if (page.branch !== this.view.branch) return this.#readLatest();
      this.#learn([page], false);
      [this.items, this.earlier] = [[...page.items, ...this.items], page.earlier];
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
    if (!latest) return this.#followActiveRun();
    const known = latest.branch === this.view?.branch ? this.items : [];
    const pages = await this.#pagesBackTo(known, latest);
    const kept = pages[0].earlier ? known.slice(0, Math.max(startOf(pages[0], known), 0)) : [];
    if (!kept.length) [this.runs, this.earlier] = [new Map(), pages[0].earlier];
    this.#learn(pages, true);
    [this.view, this.items] = [latest, [...kept, ...pages.flatMap((page) => page.items)]];
    this.#dropFinishedText();
    this.#followActiveRun();
  }

  /** Read back from the `latest` page to the last of the `known` items that cannot have changed. */
  async #pagesBackTo(known, latest) {
    const mayChange = (item) => UNFINISHED.includes(this.runs.get(item.run_id)?.status);
    const settled = known.some(mayChange) ? known.findIndex(mayChange) : known.length - 1;
    const reachesBack = (page) => {
      const start = startOf(page, known);
      return start >= 0 ? start <= settled : Date.parse(page.items[0].at) < Date.parse(known[0].at);
    };
    const pages = [latest];
    while (known.length && pages[0].earlier && !reachesBack(pages[0])) {
      pages.unshift(await this.#get({ before: pages[0].earlier }));
    }
    return pages;
  }

  #learn(pages, isNewer) {
    for (const [id, run] of pages.flatMap((page) => Object.entries(page.runs))) {
      if (isNewer || !this.runs.has(id)) this.runs.set(id, run);
    }
  }

  /** Streamed text stays until the transcript has it, so that a reply never blinks. */
  #dropFinishedText() {
    for (const [speaker, { run }] of this.live) {
      if (!this.#latestRuns.some(([id, each]) => id === run && isActive(each))) this.live.delete(speaker);
    }
  }

  /** The replies that are being written, and are not in the transcript yet. */
  get writing() {
    const isKept = ({ run, text }) =>
      this.items.some(
        (item) => item.run_id === run && item.role === "assistant" && item.text.trim() === text.trim(),
      );
    return [...this.live].filter(([, reply]) => reply.text.trim() && !isKept(reply));
  }

  /** A thread's runs take turns, so one stream is enough. */
  #followActiveRun() {
    const active = this.#latestRuns.filter(([, run]) => isActive(run));
    const id = (active.find(([, run]) => run.status === "running") ?? active[0])?.[0];
    if (id === this.#stream?.id) return;
    this.#stream?.stop.abort();
    const stream = (this.#stream = id ? { id, stop: new AbortController() } : null);
    if (!stream) return;
    // A failure to read is the connection's, which the page's own polling reports.
    const refreshSoon = batched(() => this.signal.aborted || this.refresh().catch(() => {}), 60);
    const drawSoon = batched(this.onChange, 30);
    const take = (item) => {
      if (item.kind === "delta" && item.voice) {
        this.#addText(id, item);
        drawSoon();
      } else if (item.seq && (item.voice || KINDS_THAT_SHOW.includes(item.kind))) refreshSoon();
    };
    // Each connection begins with the whole of a reply that is under way.
    const onOpen = () => this.live.forEach((reply) => (reply.isSentAgain = true));
    const signal = AbortSignal.any([this.signal, stream.stop.signal]);
    follow(id, { tenant: this.tenant, take, onOpen, signal }).then(() => {
      if (this.#stream === stream) this.#stream = null;
      refreshSoon();
    });
  }

  /** A speaker's next reply takes the place of its last one, which is in the transcript or was turned down. */
  #addText(run, { path: at, name, text, reset }) {
    const speaker = `${run} ${at.slice(0, at.lastIndexOf("/"))}`;
    const last = this.live.get(speaker);
    const goesOn = last?.at === at && !reset && !last.isSentAgain;
    this.live.set(speaker, { run, at, name, text: goesOn ? last.text + text : text });
  }
}
