// What is wrong with the connection, and the share of the browser's connections that streams may take.

/** A browser has six connections to a host for all its tabs. The rest are left to plain requests. */
const STREAM_SLOTS = 4;

const troubles = new Map();

/**
 * Note the error that `source` has met, or with null that it works again.
 * Each source clears only its own, so one request that succeeds does not hide another that keeps failing.
 */
export function report(source, error) {
  // A 401 is no outage. It has ended the sign-in, and the sign-in page says why.
  if (error && error.status !== 401) troubles.set(source, error);
  else if (!troubles.delete(source)) return;
  dispatchEvent(new Event("connection"));
}

/** The oldest error that still holds, or undefined. */
export const trouble = () => troubles.values().next().value;

/** Call `work` with whether it may hold a stream open. All tabs count together, where the browser has locks. */
export async function withStreamSlot(work) {
  if (!navigator.locks) return work(true);
  for (let slot = 0; slot < STREAM_SLOTS; slot++) {
    const use = async (lock) => lock && { result: await work(true) };
    const used = await navigator.locks.request(`sennit stream ${slot}`, { ifAvailable: true }, use);
    if (used) return used.result;
  }
  return work(false);
}
