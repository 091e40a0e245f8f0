// The /v1 API, relative to the console, so that both can be mounted under a prefix.

import { report, withStreamSlot } from "./connection.js";
import { t } from "./i18n.js";
import { fromJson, toJson } from "./json.js";
import { BASE, session } from "./session.js";

export { session };

/** After this many seconds without an answer the banner says so, and after the second the request is given up. */
const [SLOW, HUNG] = [8, 60];
/** The server writes to an open stream at least every 15 seconds. */
const SILENT = 40;
/** The server writes in English, so a reader of another language is first told what these statuses mean. */
const WORDED = [403, 404, 409, 413, 429, 500, 503];

/** A tag for templates: path`runs/${id}` escapes the id. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export const queryOf = (query) =>
  new URLSearchParams(Object.entries(query ?? {}).filter(([, value]) => value != null && value !== ""));

/** The tenant in the page's address. Only the local link, which sees all tenants, has to name a run's. */
export const pageTenant = () => new URLSearchParams(location.hash.split("?")[1]).get("tenant");

/** An error that is the connection's or the server's, and not the request's, so that a later try may work. */
function outage(key, values) {
  // A getter, so that the banner follows a change of language.
  const error = Object.defineProperty(new Error(), "message", { get: () => t(key, values) });
  return Object.assign(error, { isOutage: true, ...values });
}

/** The error of a response. Only `isRefusal` shows that the request has changed nothing. */
async function errorOf(response) {
  const { status } = response;
  const { type, message = `HTTP ${status}` } = (await response.json().catch(() => null))?.error ?? {};
  // Only this server's own errors have a type. The others are a proxy's, which can time out with a 408.
  if (!type && (status >= 500 || status === 408)) return outage("error.gateway", { status });
  const text = WORDED.includes(status) ? t(`refusal.${status}`, { why: message }) : message;
  const isRefusal = status < 500 || type === "CodeNotLoaded";
  return Object.assign(new Error(text), { status, type, isRefusal, isOutage: [429, 503].includes(status) });
}

/** Give the response to a request, or throw its error. A `body` is sent as JSON, and a `file` as it is. */
export async function send(method, route, { query, body, file, signal, headers = {}, token } = {}) {
  token ??= session.token;
  if (token) headers.authorization = `Bearer ${token}`;
  if (body !== undefined) headers["content-type"] = "application/json";
  if (route.startsWith("runs/")) query = { ...query, tenant: query?.tenant ?? pageTenant() };
  const url = new URL(`${route}?${queryOf(query)}`, BASE);
  const response = await fetch(url, { method, headers, signal, body: file ?? toJson(body) }).catch(() => {
    throw signal?.aborted ? signal.reason : outage("error.offline");
  });
  if (response.ok) return response;
  const error = await errorOf(response);
  if (error.status === 401 && token && token === session.token) session.close(error.type);
  throw error;
}

/** Send a request and read its JSON. One that hangs is reported, and in the end given up. */
export async function request(method, route, { signal, ...options } = {}) {
  const limit = new AbortController();
  const after = (seconds, work) => setTimeout(work, (seconds + Number(options.query?.wait ?? 0)) * 1000);
  const timers = [
    after(SLOW, () => report(limit, outage("error.slow"))),
    after(HUNG, () => limit.abort(outage("error.slow"))),
  ];
  const either = AbortSignal.any([limit.signal, signal].filter(Boolean));
  try {
    const response = await send(method, route, { ...options, signal: either });
    const text = await response.text().catch(() => {
      throw either.aborted ? either.reason : outage("error.offline");
    });
    return response.status === 204 ? null : fromJson(text);
  } catch (error) {
    if (error.isOutage) dispatchEvent(new Event("outage"));
    throw error;
  } finally {
    timers.forEach(clearTimeout);
    report(limit, null);
  }
}

export const get = (route, query, signal) => request("GET", route, { query, signal });
export const post = (route, body = {}, query) => request("POST", route, { body, query });
export const put = (route, body, query) => request("PUT", route, { body, query });
export const del = (route, query) => request("DELETE", route, { query });

export const hasEnded = (run) => ["done", "failed", "cancelled"].includes(run.status);
export const isActive = (run) => ["queued", "running"].includes(run.status);

/** Wait, and then until the tab is in view. */
async function rest(seconds) {
  await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** A function that reports how some repeated work is doing, until `signal` is aborted. */
function reporter(signal) {
  const source = Symbol();
  signal.addEventListener("abort", () => report(source, null));
  return (error) => signal.aborted || report(source, error);
}

/** Call `work` every few seconds, until the page is left. While it fails, the banner says why. */
export async function poll(work, seconds, signal) {
  const tell = reporter(signal);
  let failure = null;
  // An outage is tried every second, so that the banner goes as soon as it is over. A rate limit is not.
  const pause = () => rest(failure?.isOutage && failure.status !== 429 ? 1 : seconds);
  for (await pause(); !signal.aborted; await pause()) {
    try {
      await work();
      failure = null;
    } catch (error) {
      failure = error;
    }
    tell(failure);
  }
}

/** Give what `work` gives, and try it again for as long as it meets an outage. */
export async function persist(work, signal) {
  const tell = reporter(signal);
  try {
    for (; ; await rest(1)) {
      signal.throwIfAborted();
      try {
        return await work();
      } catch (error) {
        if (!error.isOutage) throw error;
        tell(error);
      }
    }
  } finally {
    tell(null);
  }
}

/** Hand a run's committed events to `take`, a page at a time. */
export async function readRecords(id, after, take, signal, tenant) {
  while (after !== null) {
    const page = await get(path`runs/${id}/records`, { after, tenant, limit: 10_000 }, signal);
    take(page.items);
    after = page.next;
  }
}

/** Yield a stream's items. `turn` is aborted if it falls silent, as over a connection that died unnoticed. */
async function* frames(route, options, turn, onOpen) {
  let timer;
  const watched = (promise) => {
    timer = setTimeout(() => turn.abort(outage("error.slow")), SILENT * 1000);
    return promise.finally(() => clearTimeout(timer));
  };
  const response = await watched(send("GET", route, options));
  onOpen();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () =>
    watched(reader.read()).catch(() => {
      throw options.signal.aborted ? options.signal.reason : outage("error.offline");
    });
  let unfinished = "";
  for (let chunk = await read(); !chunk.done; chunk = await read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield fromJson(line.slice(6));
  }
}

/**
 * Hand a run's events and deltas to `take` until it ends or, without `throughWaits`, waits.
 * A broken stream is resumed. A hidden tab gives its connection back, since a browser has only six to a host.
 * While other tabs hold all the streams, the events are read every second, without deltas.
 */
export async function follow(id, { tenant, after = 0, throughWaits = false, take, onOpen, signal }) {
  const tell = reporter(signal);
  const pass = (item) => {
    after = item.seq ?? after;
    take(item);
  };
  const isOver = async () => {
    const run = await get(path`runs/${id}`, { tenant }, signal);
    return throughWaits ? hasEnded(run) : !isActive(run);
  };
  const stream = async (turn) => {
    const options = {
      query: { tenant, through_waits: throughWaits },
      headers: { "last-event-id": after },
      signal: AbortSignal.any([signal, turn.signal]),
    };
    const opened = () => {
      tell(null);
      onOpen?.();
    };
    for await (const item of frames(path`runs/${id}/events`, options, turn, opened)) pass(item);
    return isOver();
  };
  const catchUp = async () => {
    // The run is read first, so that no event comes after those that are read.
    const wasOver = await isOver();
    await readRecords(id, after, (events) => events.forEach(pass), signal, tenant);
    return wasOver;
  };
  let isDone = false;
  for (await rest(0); !signal.aborted; await rest(1)) {
    const turn = new AbortController();
    document.addEventListener("visibilitychange", () => turn.abort(), { signal: turn.signal });
    try {
      isDone = await withStreamSlot((hasSlot) => (hasSlot ? stream(turn) : catchUp()));
      tell(null);
    } catch (error) {
      isDone = [401, 403, 404].includes(error.status);
      tell(isDone || error.name === "AbortError" ? null : error);
    } finally {
      turn.abort();
    }
    if (isDone) return;
  }
}
