import { get, poll } from "../lib/api.js";
import { questionList } from "../lib/cards.js";
import { fill, h, onChange } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { attempt, button, empty, heading } from "../lib/ui.js";

const PAGE = 25;
const MOST = 1000;

export async function inboxPage({ signal }) {
  let limit = PAGE;
  const [footer, outlet] = [h("div"), h("div")];
  const showMore = attempt(outlet, () => {
    limit += PAGE;
    return load();
  });
  const drawFooter = onChange(([isEmpty, hasMore]) =>
    fill(
      footer,
      isEmpty && h("div.card", null, empty(t("inbox.none"), t("inbox.noneHint"))),
      hasMore && button(t("showMore"), showMore),
    ),
  );
  // The count in the bar is read more rarely than this list, and must not contradict it.
  const recount = onChange(() => dispatchEvent(new Event("answered")));
  const load = async () => {
    const page = await get("questions", { limit }, signal);
    questions.show(page.items);
    recount(page.items.length);
    questions.showAnswered(await get("outcomes", null, signal));
    drawFooter([!page.items.length, page.next !== null && limit < MOST]);
  };
  const questions = questionList(load, { isAlone: true });
  await load();
  poll(load, 3, signal);
  const title = heading(t("page.inbox"), t("inbox.hint"));
  return h("div.narrow", null, title, questions.element, footer, outlet, questions.answered);
}
