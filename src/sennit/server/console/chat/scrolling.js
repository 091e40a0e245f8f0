// Keeps a transcript at its newest message while it grows, unless the reader has scrolled up.

const NEAR_THE_END_PX = 60;

/** `element` scrolls, and its children grow. This gives a function that goes to the end and stays there. */
export function stickToEnd(element, signal) {
  let isAtEnd = true;
  let lastTop = 0;
  const scrollToEnd = () => {
    isAtEnd = true;
    element.scrollTop = element.scrollHeight;
  };
  element.addEventListener("scroll", () => {
    const isNearEnd = element.scrollHeight - element.scrollTop - element.clientHeight < NEAR_THE_END_PX;
    // New content also moves the end away, so only a scroll upwards counts as leaving it.
    if (isNearEnd) isAtEnd = true;
    else if (element.scrollTop < lastTop) isAtEnd = false;
    lastTop = element.scrollTop;
  });
  const growth = new ResizeObserver(() => isAtEnd && scrollToEnd());
  for (const each of [element, ...element.children]) growth.observe(each);
  signal.addEventListener("abort", () => growth.disconnect());
  return scrollToEnd;
}

/** Run `addAbove`, and keep what the reader was looking at where it is. */
export async function keepingPlace(element, addAbove) {
  const fromEnd = element.scrollHeight - element.scrollTop;
  await addAbove();
  element.scrollTop = element.scrollHeight - fromEnd;
}
