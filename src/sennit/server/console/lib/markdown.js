// Draws the elements that the server has parsed from Markdown. No markup is ever read here.

import { post } from "./api.js";
import { fill, h } from "./dom.js";

const PARSE_INTERVAL_MS = 200;
const MOST_CHARACTERS = 50_000;

function draw(part) {
  if (typeof part === "string") return part;
  const { tag, href, start, align } = part;
  const children = part.children.map(draw);
  if (tag === "a")
    return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
  if (tag === "table") return h("div.scrolls", { tabindex: 0 }, h("table", null, children));
  // The page has its own first two levels of heading.
  const shifted = /^h\d$/.test(tag) ? `h${Math.min(Number(tag[1]) + 2, 6)}` : tag;
  return h(shifted, { start, "data-align": align }, children);
}

export const markdown = (elements) => h("div.markdown", null, elements.map(draw));

/** A text that grows. Its whole lines are drawn as Markdown, and the rest as it comes. */
export function growingMarkdown() {
  const [parsed, rest] = [h("div"), h("span.text.live")];
  let [text, parsedText, isParsing] = ["", "", false];
  const wholeLines = () => text.slice(0, text.lastIndexOf("\n", MOST_CHARACTERS - 1) + 1);
  const drawRest = () => fill(rest, text.slice(parsedText.length).trimStart());
  const parse = async () => {
    isParsing = true;
    for (let lines; (lines = wholeLines()) !== parsedText;) {
      // If this fails the text stays plain, and the next piece tries again.
      const elements = await post("markdown", { text: lines }).catch(() => null);
      if (elements && text.startsWith(lines)) {
        parsedText = lines;
        fill(parsed, markdown(elements));
        drawRest();
      }
      await new Promise((resolve) => setTimeout(resolve, PARSE_INTERVAL_MS));
      if (!elements) break;
    }
    isParsing = false;
  };
  const show = (longer) => {
    text = longer;
    if (!text.startsWith(parsedText)) {
      parsedText = "";
      fill(parsed);
    }
    drawRest();
    if (!isParsing) parse();
  };
  return { element: h("div.growing", null, parsed, rest), show };
}
