// Where someone is on a page: the scroll, the open sections and the caret. It is kept when the page is drawn anew.

const FOCUSABLE = "input, textarea, select, button, a, summary, [tabindex]";

/** Note the place inside `root`, and give a function that goes back to it in the new content. */
export function notePlace(root) {
  const all = (selector) => [...root.querySelectorAll(selector)];
  const [top, opened] = [scrollY, all("details").map((details) => details.open)];
  const [controls, focused] = [all(FOCUSABLE), document.activeElement];
  const { selectionStart, selectionEnd } = focused;
  return () => {
    // Elements are matched by their order, which means something only if there are as many as before.
    const [sections, newControls] = [all("details"), all(FOCUSABLE)];
    if (sections.length === opened.length) sections.forEach((each, index) => (each.open = opened[index]));
    const control = newControls.length === controls.length && newControls[controls.indexOf(focused)];
    if (control) control.focus({ preventScroll: true });
    if (control?.selectionStart != null) control.setSelectionRange(selectionStart, selectionEnd);
    scrollTo(0, top);
  };
}
