// Files in and out. A request needs the bearer header, so no link or image can point at the API itself.

import { send } from "./api.js";
import { fill, h } from "./dom.js";
import { language, t } from "./i18n.js";
import { fromJson } from "./json.js";

const BYTES = "application/octet-stream";
/** SVG is not among them, since it can hold a script. */
const RASTER_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp", "image/avif", "image/bmp"];
const SECONDS_TO_BEGIN_SAVING = 60;

export const isImage = (mediaType) => RASTER_TYPES.includes(mediaType);

export function size(bytes) {
  const units = ["B", "kB", "MB", "GB"];
  let [amount, unit] = [bytes, 0];
  for (; amount >= 999.5 && unit < units.length - 1; unit++) amount /= 1000;
  return `${amount.toLocaleString(language, { maximumFractionDigits: amount < 10 ? 1 : 0 })} ${units[unit]}`;
}

/** A name with no folder, leading dot or invisible character, such as one that reverses the text. */
function safeName(name) {
  const visible = (name ?? "").split(/[/\\]/).at(-1).replace(/\p{C}/gu, "");
  return [...visible.replace(/^[. ]+|[. ]+$/g, "")].slice(-100).join("") || "file";
}

/** An address for a route's bytes. The type is ours, so the browser never takes them for a page. */
async function addressOf(route, query, type) {
  const bytes = await (await send("GET", route, { query })).blob();
  return URL.createObjectURL(bytes.slice(0, bytes.size, type));
}

/** Save what a route sends as a file. */
export async function download(route, query, name) {
  const href = await addressOf(route, query, BYTES);
  h("a", { href, download: safeName(name) }).click();
  setTimeout(() => URL.revokeObjectURL(href), SECONDS_TO_BEGIN_SAVING * 1000);
}

/** An element that shows a route's image once it has come, or null if the type is not a raster image's. */
export function imagePreview(route, query, mediaType, alt) {
  if (!isImage(mediaType)) return null;
  const element = h("div.picture", null, h("span.hint", null, t("loading")));
  const fail = (why) => fill(element, h("span.hint", null, why));
  const show = (src) => {
    const image = h("img", { src, alt, onerror: () => fail(t("file.notImage")) });
    for (const end of ["load", "error"]) image.addEventListener(end, () => URL.revokeObjectURL(src));
    fill(element, image);
  };
  addressOf(route, query, mediaType).then(show, (error) => fail(error.message));
  return element;
}

/** Store a `File`, and give the reference to put in an input or an answer. */
export async function upload(file, query, signal) {
  const headers = { "content-type": file.type || BYTES };
  const options = { query: { name: safeName(file.name), ...query }, file, headers, signal };
  return fromJson(await (await send("POST", "files", options)).text());
}
