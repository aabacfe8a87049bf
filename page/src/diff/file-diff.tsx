// Shows the changed lines of one file, with line numbers and highlighting.

import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import {
  type ChangeData,
  Decoration,
  Diff,
  expandFromRawCode,
  getChangeKey,
  Hunk,
  type HunkData,
  parseDiff,
  type RenderGutter,
  type ViewType,
} from "react-diff-view";
import { count } from "../format";
import { highlight } from "./highlight";

/** A long diff starts with this many lines, so that it does not freeze the page. */
export const STEP_LINES = 1000;
/** The number of unchanged lines that one press of a button unfolds next to a hunk. */
const UNFOLD_LINES = 20;

/** Lines of the old file, counted from 1. The range does not include its end. */
type LineRange = [start: number, end: number];

interface FileDiffProps {
  /** The file's path, whose extension chooses the highlighting. */
  path: string;
  /** The hunks of a unified diff, without the file's header lines. */
  hunks: string;
  /** The file's text before the change. With it, the unchanged lines can be unfolded. */
  oldText?: string;
  layout?: ViewType;
  renderBelowLine?: (line: ChangeData) => ComponentChildren;
  renderLineNumber?: RenderGutter;
}

export function FileDiff(props: FileDiffProps) {
  const { path, layout = "unified", renderBelowLine, renderLineNumber } = props;
  const file = useMemo(() => parse(props.hunks, props.oldText), [props.hunks, props.oldText]);
  const [unfolded, setUnfolded] = useState<LineRange[]>([]);
  const [maxLines, setMaxLines] = useState(STEP_LINES);

  const { inOrder, paired, hiddenLines, tokens } = useMemo(() => {
    const all = unfolded.reduce(
      (hunks, range) => expandFromRawCode(hunks, file.oldLines, ...range),
      file.hunks,
    );
    const inOrder = firstLines(all, maxLines);
    const paired = inOrder.map(withPairedLines);
    const hiddenLines = lineCount(all) - lineCount(inOrder);
    return { inOrder, paired, hiddenLines, tokens: highlight(path, paired, file.oldText) };
  }, [file, path, unfolded, maxLines]);

  const lines = inOrder.flatMap((hunk) => hunk.changes);
  const belowLines =
    renderBelowLine &&
    Object.fromEntries(lines.map((line) => [getChangeKey(line), renderBelowLine(line)]));
  const unchanged = (before?: HunkData, after?: HunkData) => {
    const start = before ? before.oldStart + before.oldLines : 1;
    const end = after ? after.oldStart : file.oldLines.length + 1;
    if (end <= start) return [];
    return (
      <Decoration key={`unchanged ${start}`}>
        <UnchangedLines
          range={[start, end]}
          hasLinesAbove={before !== undefined}
          hasLinesBelow={after !== undefined}
          unfold={file.oldText ? (range) => setUnfolded([...unfolded, range]) : undefined}
        />
      </Decoration>
    );
  };
  const withUnchangedLines = (hunks: HunkData[]) =>
    [
      ...hunks.flatMap((hunk, index) => [
        unchanged(hunks[index - 1], hunk),
        <Hunk key={hunk.oldStart} hunk={hunk} />,
      ]),
      hiddenLines > 0 ? [] : unchanged(hunks.at(-1)),
    ].flat();

  return (
    <>
      <Diff
        diffType={file.type}
        viewType={layout}
        hunks={layout === "split" ? paired : inOrder}
        tokens={tokens}
        widgets={belowLines}
        renderGutter={renderLineNumber}
        optimizeSelection
      >
        {withUnchangedLines}
      </Diff>
      {hiddenLines > 0 && (
        <p class="diff-note">
          <button type="button" onClick={() => setMaxLines(2 * maxLines)}>
            Show {count(Math.min(hiddenLines, maxLines), "more line")}
          </button>{" "}
          Not shown yet: {count(hiddenLines, "line")}.
        </p>
      )}
      {hiddenLines === 0 && file.note && <p class="diff-note">{file.note}</p>}
    </>
  );
}

function parse(text: string, oldText = "") {
  // The server draws a carriage return as `␍`. That is worth seeing only if some lines lack it.
  if (!/^[ +-](.*[^␍\n])?\n(?!\\)/m.test(text)) {
    text = text.replaceAll("␍\n", "\n");
    oldText = oldText.replaceAll("␍\n", "\n");
  }
  const patch = `diff --git a/file b/file\n--- a/file\n+++ b/file\n${text}`;
  const [file] = parseDiff(patch);
  const first = file?.hunks[0];
  let note: string | undefined;
  if (file?.newEndingNewLine === false) note = "The file has no line break at its end.";
  else if (file?.oldEndingNewLine === false) note = "The file had no line break at its end.";
  return {
    type: first?.oldStart === 0 ? "add" : first?.newStart === 0 ? "delete" : "modify",
    hunks: file?.hunks ?? [],
    oldText,
    oldLines: oldText ? oldText.replace(/\n$/, "").split("\n") : [],
    note,
  } as const;
}

const lineCount = (hunks: HunkData[]) => hunks.reduce((sum, hunk) => sum + hunk.changes.length, 0);

function firstLines(hunks: HunkData[], maxLines: number): HunkData[] {
  const first = [];
  let room = maxLines;
  for (const hunk of hunks) {
    if (room <= 0) break;
    first.push({ ...hunk, changes: hunk.changes.slice(0, room) });
    room -= hunk.changes.length;
  }
  return first;
}

/** Moves each added line up, so that it follows the removed line that it replaces. */
function withPairedLines(hunk: HunkData): HunkData {
  const rows: ChangeData[][] = [];
  let nextUnpaired = 0;
  for (const change of hunk.changes) {
    const row = change.type === "insert" ? rows[nextUnpaired] : undefined;
    if (row) row.push(change);
    else rows.push([change]);
    if (row) nextUnpaired++;
    else if (change.type !== "delete") nextUnpaired = rows.length;
  }
  return { ...hunk, changes: rows.flat() };
}

interface UnchangedLinesProps {
  range: LineRange;
  hasLinesAbove: boolean;
  hasLinesBelow: boolean;
  /** This is missing if the lines are not available. */
  unfold?: (range: LineRange) => void;
}

/** Stands for the folded lines between two hunks, or at either end of the file. */
function UnchangedLines({ range, hasLinesAbove, hasLinesBelow, unfold }: UnchangedLinesProps) {
  const [start, end] = range;
  const label = count(end - start, "unchanged line");
  if (!unfold) return <span>{label}</span>;
  const button = (text: string, lines: LineRange) => (
    <button type="button" class="quiet" onClick={() => unfold(lines)}>
      {text}
    </button>
  );
  const isLong = end - start > UNFOLD_LINES;
  return (
    <>
      {button(`Show ${label}`, range)}
      {isLong && hasLinesAbove && button(`↓ First ${UNFOLD_LINES}`, [start, start + UNFOLD_LINES])}
      {isLong && hasLinesBelow && button(`↑ Last ${UNFOLD_LINES}`, [end - UNFOLD_LINES, end])}
    </>
  );
}
