// The /v1 API, relative to the console, so that both can be mounted under a prefix.

import { t } from "./i18n.js";
import { fromJson, toJson } from "./json.js";

const BASE = new URL("../v1/", document.baseURI);
const STORED = `sennit token ${BASE.pathname}`;

export const session = {
  me: null,
  get token() {
    return sessionStorage.getItem(STORED);
  },
  open: (token) => sessionStorage.setItem(STORED, token),
  close() {
    sessionStorage.removeItem(STORED);
    session.me = null;
  },
  /** Each of user, operator and admin may do all that those before it may. */
  may(role) {
    const ranks = ["user", "operator", "admin"];
    return ranks.slice(ranks.indexOf(role)).some((rank) => session.me.roles.includes(rank));
  },
};

/** A tag for templates: path`runs/${id}` escapes the id. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export const queryOf = (query) =>
  new URLSearchParams(Object.entries(query ?? {}).filter(([, value]) => value != null && value !== ""));

/** The tenant in the page's address. Only the local link, which sees all tenants, has to name a run's. */
export const pageTenant = () => new URLSearchParams(location.hash.split("?")[1]).get("tenant");

/** Give the response to a request, or throw its error. A `body` is sent as JSON, and a `file` as it is. */
export async function send(method, route, { query, body, file, signal, headers = {} } = {}) {
  if (session.token) headers.authorization = `Bearer ${session.token}`;
  if (body !== undefined) headers["content-type"] = "application/json";
  if (route.startsWith("runs/")) query = { ...query, tenant: query?.tenant ?? pageTenant() };
  const url = new URL(`${route}?${queryOf(query)}`, BASE);
  const response = await fetch(url, { method, headers, signal, body: file ?? toJson(body) }).catch(
    (error) => {
      throw signal?.aborted ? error : new Error(t("error.offline"));
    },
  );
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  if (response.status === 401 && session.me) {
    session.close();
    dispatchEvent(new Event("signedout"));
  }
  const error = new Error(problem?.error?.message ?? `HTTP ${response.status}`);
  throw Object.assign(error, { status: response.status });
}

const json = (response) => (response.status === 204 ? null : response.text().then(fromJson));
export const get = (route, query, signal) => send("GET", route, { query, signal }).then(json);
export const post = (route, body = {}, query) => send("POST", route, { body, query }).then(json);
export const put = (route, body, query) => send("PUT", route, { body, query }).then(json);
export const del = (route, query) => send("DELETE", route, { query }).then(json);

export const hasEnded = (run) => ["done", "failed", "cancelled"].includes(run.status);
export const isActive = (run) => ["queued", "running"].includes(run.status);

/** Wait, and then until the tab is in view. */
async function rest(seconds) {
  await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

const report = (error) => dispatchEvent(new CustomEvent("connection", { detail: error }));

/** Call `work` every few seconds, until the page is left. */
export async function poll(work, seconds, signal) {
  for (await rest(seconds); !signal.aborted; await rest(seconds)) {
    try {
      await work();
      report(null);
    } catch (error) {
      if (!signal.aborted) report(error);
    }
  }
}

/** Hand a run's committed events to `take`, a page at a time. */
export async function readRecords(id, after, take, signal) {
  while (after !== null) {
    const page = await get(path`runs/${id}/records`, { after, limit: 10_000 }, signal);
    take(page.items);
    after = page.next;
  }
}

async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield fromJson(line.slice(6));
  }
}

/**
 * Hand a run's events and deltas to `take` until it ends or, without `throughWaits`, waits.
 * A broken stream is resumed. A hidden tab gives its connection back, since a browser has only six to a host.
 */
export async function follow(id, { tenant, after = 0, throughWaits = false, take, onOpen, signal }) {
  for (await rest(0); !signal.aborted; await rest(1)) {
    const turn = new AbortController();
    document.addEventListener("visibilitychange", () => turn.abort(), { signal: turn.signal });
    const either = AbortSignal.any([signal, turn.signal]);
    try {
      const options = { query: { tenant, through_waits: throughWaits }, headers: { "last-event-id": after } };
      const response = await send("GET", path`runs/${id}/events`, { ...options, signal: either });
      report(null);
      onOpen?.();
      for await (const item of frames(response)) {
        after = item.seq ?? after;
        take(item);
      }
      const run = await get(path`runs/${id}`, { tenant }, signal);
      if (throughWaits ? hasEnded(run) : !isActive(run)) return;
    } catch (error) {
      if (!either.aborted) report(error);
      if ([401, 403, 404].includes(error.status)) return;
    } finally {
      turn.abort();
    }
  }
}
