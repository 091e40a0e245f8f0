// Numbers the calls of one name and kind, so that every page means the same one by "call 2".

/** What `replace` knows a call by, when all of its name are meant. */
export const nameOf = (call) => (call.kind === "answer" && call.find("asked")?.value?.prompt) || call.name;

/** A position such as `lookup#2.1` has numbers. A key with a digest counts only equal calls. */
const positionOf = ({ path }) => path.match(/(?<!:[0-9a-f]{16})#([\d.]+)$/)?.[1] ?? "";
const byPosition = (a, b) => positionOf(a).localeCompare(positionOf(b), "en", { numeric: true });

/** The calls inside one, at any depth. Parallel namesakes end in any order, so they go by position. */
function inOrder({ children }) {
  const namesakes = Map.groupBy(children, (call) => call.name);
  for (const calls of namesakes.values()) calls.sort(byPosition).reverse();
  return children.map(({ name }) => namesakes.get(name).pop()).flatMap((call) => [call, ...inOrder(call)]);
}

/** The { call, number, total } of each call that has a record, by its path and in order. */
export function numbered(calls) {
  const recorded = inOrder(calls.root).filter((call) => call.kind && call.events.length);
  const groups = Map.groupBy(recorded, (call) => `${call.kind}\n${nameOf(call)}`).values();
  return new Map(
    [...groups].flatMap((group) =>
      group.map((call, index) => [call.path, { call, number: index + 1, total: group.length }]),
    ),
  );
}
