// One file of the review. Its content is loaded when it is unfolded and near the visible area.

import { memo } from "preact/compat";
import { useCallback, useEffect, useRef, useState } from "preact/hooks";
import {
  type ChangeData,
  computeNewLineNumber,
  computeOldLineNumber,
  type GutterOptions,
  type ViewType,
} from "react-diff-view";
import { useDocument } from "../api";
import { Alert } from "../components";
import { FileDiff, STEP_LINES } from "../diff/file-diff";
import { FilePath, LineCounts } from "../diff/unified-diff";
import type { FileContent, ReviewFile } from "../documents";
import { count } from "../format";
import { packageLink, useRun } from "../run/context";
import { CommentBox } from "./comments";
import { type Comment, type DraftEditor, type Place, placeKey } from "./drafts";

/** The height of a line, from which the height of a file is estimated until the file is loaded. */
const LINE_PX = 19.4;
const CATEGORY_LABELS = {
  source: null,
  binary: "binary",
  lock: "lock file",
  generated: "generated",
};

interface FileProps {
  file: ReviewFile;
  /** The file's position among all the files that differ between the two commits. */
  index: number;
  from: string;
  to: string;
  layout: ViewType;
  isOpen: boolean;
  setOpen: (path: string, isOpen: boolean) => void;
  comments?: Comment[];
  /** This is missing if the user cannot comment. */
  editor?: DraftEditor;
}

export const fileElementId = (index: number) => `review-file-${index}`;

export const changeName = (file: ReviewFile) => (file.renamed_from ? "renamed" : file.kind);

/** The last package that changed a file is the one that can change any of its lines. */
const placeOf = (file: ReviewFile): Place => ({ path: file.path, package: file.packages.at(-1) });

export const File = memo((props: FileProps) => {
  const { file, index, isOpen, setOpen, comments = [], editor } = props;
  const run = useRun();
  const section = useRef<HTMLElement>(null);
  const labels = [
    changeName(file) !== "modified" && changeName(file),
    CATEGORY_LABELS[file.category],
    file.new_mode,
    run.report.tests_changed.some(({ path }) => path === (file.renamed_from ?? file.path)) &&
      "existing test",
    comments.length > 0 && count(comments.length, "comment"),
  ];
  const onWholeFile = comments.find((comment) => !comment.line);
  const toggle = () => {
    setOpen(file.path, !isOpen);
    // The header sticks to the top, so the start of the file may be far above the visible area.
    if (isOpen) section.current?.querySelector(".file-start")?.scrollIntoView({ block: "nearest" });
  };
  return (
    <section
      ref={section}
      id={fileElementId(index)}
      class="card review-file"
      aria-label={file.path}
      tabIndex={-1}
    >
      <div class="file-start" />
      <header>
        <button type="button" class="fold" aria-expanded={isOpen} onClick={toggle}>
          <FilePath path={file.path} oldPath={file.renamed_from} />
        </button>
        <LineCounts {...file} />
        {labels.filter(Boolean).map((label) => (
          <span key={label} class="state plain">
            {label}
          </span>
        ))}
        <span class="packages">
          {file.packages.map((id, position) => (
            <span key={id}>
              {position === 0 ? "by " : ", "}
              <a href={packageLink(run, id)} title={`Package ${id} changed this file`}>
                {id}
              </a>
            </span>
          ))}
        </span>
        {editor && !onWholeFile && (
          <button type="button" class="quiet" onClick={() => editor.start(placeOf(file))}>
            Comment
          </button>
        )}
      </header>
      {editor && onWholeFile && <CommentBox comment={onWholeFile} editor={editor} />}
      {isOpen && <Body {...props} />}
    </section>
  );
});

function Body(props: FileProps) {
  const { file, index, from, to } = props;
  const placeholder = useRef<HTMLParagraphElement>(null);
  const [isNear, setIsNear] = useState(false);
  useEffect(() => {
    const observer = new IntersectionObserver(
      (entries) => entries.some((entry) => entry.isIntersecting) && setIsNear(true),
      { rootMargin: "1200px 0px" },
    );
    if (placeholder.current) observer.observe(placeholder.current);
    return () => observer.disconnect();
  }, []);
  const path = isNear ? `review/${from}/${to}/${index}` : undefined;
  const { value: content, error } = useDocument<FileContent>(useRun().id, path);

  if (error) return <Alert error={error} />;
  if (!content) {
    const lines = Math.min(file.added + file.removed + 2, STEP_LINES);
    return (
      <p ref={placeholder} class="diff-note loading" style={{ height: `${lines * LINE_PX}px` }}>
        Loading…
      </p>
    );
  }
  if (file.category === "binary") return <Binary file={file} content={content} />;
  if (content.hunks === null) {
    return (
      <p class="diff-note">
        This diff is too large for the page. <code>ropewalk diff</code> prints it.
      </p>
    );
  }
  if (content.hunks === "") {
    const isEmpty = file.kind !== "modified";
    return <p class="diff-note">{isEmpty ? "The file is empty." : "The content is unchanged."}</p>;
  }
  return <Lines {...props} hunks={content.hunks} oldText={content.old_text ?? undefined} />;
}

function Lines(props: FileProps & { hunks: string; oldText?: string }) {
  const { file, from, hunks, comments = [], editor } = props;
  const placeOfLine = useCallback(
    (change: ChangeData): Place => {
      const isRemoved = change.type === "delete";
      const number = isRemoved ? change.lineNumber : computeNewLineNumber(change);
      const line = { number, code: change.content };
      return { ...placeOf(file), line, removedFrom: isRemoved ? from : undefined };
    },
    [file, from],
  );
  const renderLineNumber = useCallback(
    ({ change, side }: GutterOptions) => {
      const number = side === "old" ? computeOldLineNumber(change) : computeNewLineNumber(change);
      if (number < 0) return null;
      // The Tab key stops at one line of each file, and the arrow keys move on from there.
      const [, firstOld, firstNew] = hunks.match(/^@@ -(\d+)\S* \+(\d+)/) ?? [];
      const first = firstNew === "0" ? `old ${firstOld}` : `new ${firstNew}`;
      return (
        <button
          type="button"
          class={`line-number ${side}`}
          title="Comment on this line"
          tabIndex={first === `${side} ${number}` ? 0 : -1}
          onClick={() => editor?.start(placeOfLine(change))}
          onKeyDown={moveToNextLine}
        >
          {number}
        </button>
      );
    },
    [hunks, editor, placeOfLine],
  );
  const byPlace = new Map(comments.map((comment) => [placeKey(comment), comment]));
  const renderBelowLine = (change: ChangeData) => {
    const comment = byPlace.get(placeKey(placeOfLine(change)));
    return editor && comment && <CommentBox comment={comment} editor={editor} />;
  };
  return (
    <FileDiff
      path={file.path}
      hunks={hunks}
      oldText={props.oldText}
      layout={props.layout}
      renderLineNumber={editor && renderLineNumber}
      renderBelowLine={comments.length > 0 ? renderBelowLine : undefined}
    />
  );
}

function moveToNextLine(event: KeyboardEvent) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const current = event.currentTarget as HTMLElement;
  const selector = ".line-number.new, .diff-gutter-delete .line-number";
  const lines = [...(current.closest("table")?.querySelectorAll<HTMLElement>(selector) ?? [])];
  lines[lines.indexOf(current) + step]?.focus();
}

function Binary({ file, content }: { file: ReviewFile; content: FileContent }) {
  const versions = [
    ["Before", file.old_bytes, content.old_image],
    ["After", file.new_bytes, content.new_image],
  ] as const;
  return (
    <div class="pair padded">
      {versions.map(
        ([name, bytes, image]) =>
          bytes !== null && (
            <figure key={name}>
              <figcaption class="muted">
                {name}: {count(bytes, "byte")}
              </figcaption>
              {image && <img src={image} alt={`${name}: ${file.path}`} />}
            </figure>
          ),
      )}
    </div>
  );
}
