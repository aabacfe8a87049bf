// Shows the text of a unified diff, with a section for each file that can be folded.

import { useMemo, useState } from "preact/hooks";
import { number } from "../format";
import { FileDiff } from "./file-diff";
import { type FilePatch, splitPatch } from "./patch";

/** Files start folded once the files before them have this many changed lines. */
const MAX_OPEN_LINES = 1500;

/** `text` is a diff as `git diff` prints it. It may change while the component is on the screen. */
export function UnifiedDiff({ text }: { text: string }) {
  const files = useMemo(() => splitPatch(text), [text]);
  let linesSoFar = 0;
  return (
    <div class="unified-diff">
      {files.map((file, index) => {
        const startsOpen = linesSoFar < MAX_OPEN_LINES;
        linesSoFar += file.added + file.removed;
        // Git lists a file twice if it has become a symbolic link.
        const key = file.path + (files[index - 1]?.path === file.path ? " again" : "");
        return <File key={key} file={file} startsOpen={startsOpen} />;
      })}
    </div>
  );
}

function File({ file, startsOpen }: { file: FilePatch; startsOpen: boolean }) {
  const [isOpen, setIsOpen] = useState(startsOpen);
  return (
    <details open={isOpen} onToggle={(event) => setIsOpen(event.currentTarget.open)}>
      <summary>
        <FilePath path={file.path} oldPath={file.oldPath} /> <LineCounts {...file} />
      </summary>
      {file.notes.length > 0 && <p class="diff-note">{file.notes.join("\n")}</p>}
      {isOpen && file.hunks && <FileDiff path={file.path} hunks={file.hunks} />}
    </details>
  );
}

/** A file's path. A rename is written as git writes it, such as `src/{old.rs → new.rs}`. */
export function FilePath({ path, oldPath }: { path: string; oldPath?: string | null }) {
  if (!oldPath) return <code class="file-path">{path}</code>;
  let shared = "";
  for (const directory of path.split("/").slice(0, -1)) {
    if (!oldPath.startsWith(`${shared}${directory}/`)) break;
    shared += `${directory}/`;
  }
  return (
    <code class="file-path">
      {shared && `${shared}{`}
      <span class="muted">{oldPath.slice(shared.length)} → </span>
      {path.slice(shared.length)}
      {shared && "}"}
    </code>
  );
}

/** The numbers of added and removed lines. A number that is zero is left out. */
export function LineCounts({ added, removed }: { added: number; removed: number }) {
  return (
    <span class="line-counts">
      {added > 0 && <span class="good">+{number(added)}</span>}{" "}
      {removed > 0 && <span class="bad">−{number(removed)}</span>}
    </span>
  );
}
