// The page makes the id of what it asks for, so that sending a request again does nothing twice.

/** Random bytes in hex, after a prefix. `crypto.randomUUID` is missing on a page served over plain HTTP. */
export function randomId(prefix, bytes = 8) {
  const random = Array.from(crypto.getRandomValues(new Uint8Array(bytes)));
  return prefix + random.map((byte) => byte.toString(16).padStart(2, "0")).join("");
}
