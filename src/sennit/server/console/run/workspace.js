// The workspace at the chosen call: its commands, what they changed, and the files after it.

import { get, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { clip, isRecord } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { button, hint, later, problem } from "../lib/ui.js";
import { diffPreview, downloadButton, inParts, textBlock, visibleName } from "./previews.js";
import { titleOf } from "./timeline.js";
import { fileTree, foldedRow, ROWS_AT_ONCE } from "./tree.js";

/** Up to this many diffs of a call are shown without being asked for. */
const FEW_CHANGES = 3;

/** The calls on the workspace, in order. `details.files` has the versions before and after each. */
function movesIn(calls) {
  const moves = [];
  for (const call of calls.byPath.values()) {
    for (const event of call.events) if (event.details.files) moves.push({ call, event });
  }
  return moves.sort((a, b) => a.event.seq - b.event.seq);
}

const isCommand = (event) => event.name === "shell";
const hasChanged = ({ details: { files } }) => files[0] !== files[1];
const hasFailed = (event) => ["error", "retry"].includes(event.kind);

/** A private command is kept as a placeholder. An effect that a copy has reused has only its request. */
function commandOf({ call, event: { details } }) {
  const input = details.input ?? call.find("intent")?.value;
  return (isRecord(input) ? input.command : input) ?? t("command.unknown");
}

/** A flow gets an object from a command, and a model gets text that begins with the exit code. */
function resultOf({ value }) {
  if (isRecord(value)) return { code: value.exit_code, output: value.output };
  const [, code, output = value] = value?.match?.(/^Exit code (-?\d+)\n?(.*)$/s) ?? [];
  return { code, output };
}

function endingView(event) {
  if (hasFailed(event)) return h("span.badge.failed", null, t("status.failed"));
  const { code } = resultOf(event);
  const look = Number(code) === 0 ? "done" : "failed";
  return code != null && h(`span.badge.${look}`, null, t("command.exit", { code }));
}

function outputView(event) {
  if (hasFailed(event)) return problem({ message: event.value?.message ?? String(event.value) });
  const { output } = resultOf(event);
  return output ? textBlock(String(output)) : hint(t("command.silent"));
}

/** `span` is the query that says which changes are meant. */
async function changesView({ workspace, run, signal }, span, opened = new Set()) {
  const changes = Object.entries(await get(`${workspace}/changes`, span, signal));
  if (!changes.length) return hint(t("changes.noneShown"));
  if (span.by && changes.length <= FEW_CHANGES) for (const [path] of changes) opened.add(path);
  const changeView = ([path, how]) => {
    const label = [h("code.path", null, visibleName(path)), h(`small.${how}`, null, t(`changes.${how}`))];
    return foldedRow(opened, path, label, () => diffPreview(workspace, { ...span, path }));
  };
  const name = `${run.id}${span.by ? `-${span.by}` : ""}.patch`;
  return [
    h("div.entries", null, inParts(changes, changeView, ROWS_AT_ONCE)),
    downloadButton(t("changes.download"), `${workspace}/diff`, span, name),
  ];
}

function moveLabel(move) {
  const { event } = move;
  if (isCommand(event)) {
    const [first, ...others] = commandOf(move).trim().split("\n");
    const line = visibleName(clip(first, 200)) + (others.length ? " …" : "");
    return [h("code.path", null, `$ ${line}`), endingView(event)];
  }
  return h("code.path", null, visibleName(`${event.name} ${event.details.input?.path ?? ""}`.trim()));
}

async function moveView(source, move, goTo) {
  const { call, event } = move;
  const command = isCommand(event) && commandOf(move);
  return [
    // The label has room for one short line.
    command && /\n|.{40}/.test(command) && [h("h4", null, t("command")), textBlock(command)],
    command && [h("h4", null, t("output")), outputView(event)],
    hasChanged(event) ? later(changesView(source, { by: event.seq })) : hint(t("changes.none")),
    goTo &&
      h(
        "div.row",
        null,
        button(t("workspace.goTo"), () => goTo(call), "quiet.link"),
      ),
  ];
}

/** The commands and changes in a call. Rows are only added, so that open ones stay as they are. */
function moveList(source, chosen, choose) {
  const opened = new Set();
  const [rows, note] = [h("div.entries"), hint(t("workspace.untouched"))];
  const add = (move) => {
    const [key, isOwn] = [`event ${move.event.seq}`, move.call === chosen];
    if (isOwn) opened.add(key);
    rows.append(foldedRow(opened, key, moveLabel(move), () => moveView(source, move, !isOwn && choose)));
  };
  const show = (moves) => {
    const shown = moves.filter(
      ({ call, event }) => (isCommand(event) || hasChanged(event)) && call.lineage.includes(chosen),
    );
    shown.slice(rows.children.length).forEach(add);
    note.hidden = shown.length > 0;
  };
  return { element: h("section.part.moves", null, h("h3", null, t("workspace.moves")), note, rows), show };
}

export function workspacePanel(calls, choose, signal) {
  const source = { workspace: path`runs/${calls.run.id}/workspace`, run: calls.run, signal };
  const [title, own, total] = [h("h2"), h("div"), h("div.entries")];
  const tree = fileTree(source.workspace, signal);
  const [openedTotal, openedChanges] = [new Set(), new Set()];
  const filesTitle = h("h3");
  const element = h(
    "section.card.panel.workspace",
    { "aria-label": t("workspace") },
    h("header", null, title),
    h("div.body.stack", null, own, h("section.part", null, filesTitle, total, tree.element)),
  );
  let [moves, readUpTo] = [[], 0];
  let [drawnCall, drawnVersion, list] = [];

  const isUsed = () => {
    if (readUpTo !== calls.seq) [moves, readUpTo] = [movesIn(calls), calls.seq];
    return moves.length > 0;
  };
  const draw = (chosen) => {
    if (chosen !== drawnCall) {
      [drawnCall, list] = [chosen, moveList(source, chosen, choose)];
      fill(own, list.element);
      fill(title, titleOf(chosen));
      fill(filesTitle, t(chosen.parent ? "files.after" : "files.latest"));
    }
    list.show(moves);
    const last = moves.findLast(({ event }) => event.seq <= chosen.lastSeq)?.event;
    const [at, version] = last ? [last.seq, last.details.files[1]] : [chosen.lastSeq, chosen.lastSeq];
    if (version === drawnVersion) return;
    drawnVersion = version;
    tree.show(at);
    const changes = () => changesView(source, { at }, openedChanges);
    fill(total, last && foldedRow(openedTotal, "total", t("changes.sinceStart"), changes));
  };
  return { element, isUsed, draw };
}
