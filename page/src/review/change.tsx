// The three columns of a review: the list of files, their diffs, and the comments and evidence.

import { useCallback, useEffect, useLayoutEffect, useMemo, useState } from "preact/hooks";
import { Choice, containsAllWords, SearchField, searchWords } from "../components";
import type { Comparison, ReviewFile } from "../documents";
import { count, number } from "../format";
import { withStorage } from "../storage";
import { Comments } from "./comments";
import type { Comment, useDrafts } from "./drafts";
import { ReviewEvidence } from "./evidence";
import { File, fileElementId } from "./file";
import { byDirectory, FileList } from "./file-list";

/** The list has every file, and the diffs are shown in pages of this many files. */
const PAGE_FILES = 100;
const LAYOUTS = ["Unified", "Side by side"] as const;

/** Binary, lock and generated files start folded, as do files in which no line has changed. */
const startsOpen = (file: ReviewFile) =>
  file.category === "source" && file.added + file.removed > 0;

interface ChangeProps {
  comparison: Comparison;
  /** The file that the address names. */
  selectedPath?: string;
  /** This is missing if the user cannot comment. */
  drafting?: ReturnType<typeof useDrafts>;
}

export function Change({ comparison, selectedPath, drafting }: ChangeProps) {
  const { from, to } = comparison;
  const [query, setQuery] = useState("");
  const [page, setPage] = useState(0);
  const [layout, setLayout] = useLayout();
  const [hasSidePanels, setHasSidePanels] = useState(true);
  const [folding, setFolding] = useState({ isAllFolded: false, open: new Map<string, boolean>() });
  /** The file to scroll to. It is a new object for each request. */
  const [target, setTarget] = useState<{ index: number }>();

  const all = useMemo(() => byDirectory(comparison.files), [comparison]);
  const matching = useMemo(() => {
    const words = searchWords(query);
    return all.filter(({ file }) =>
      containsAllWords(words, [file.path, file.renamed_from, ...file.packages].join(" ")),
    );
  }, [all, query]);
  const setOpen = useCallback(
    (path: string, isOpen: boolean) =>
      setFolding((old) => ({ ...old, open: new Map(old.open).set(path, isOpen) })),
    [],
  );
  const reveal = (path: string) => {
    const found = all.find(({ file }) => file.path === path);
    if (!found) return;
    const isMatching = matching.includes(found);
    if (!isMatching) setQuery("");
    setPage(Math.floor((isMatching ? matching : all).indexOf(found) / PAGE_FILES));
    setOpen(path, true);
    setTarget({ index: found.index });
  };
  useEffect(() => {
    if (selectedPath !== undefined) reveal(selectedPath);
  }, [selectedPath]);
  useLayoutEffect(() => {
    const section = target && document.getElementById(fileElementId(target.index));
    section?.scrollIntoView();
    section?.focus({ preventScroll: true });
  }, [target]);

  const commentsByPath = new Map<string, Comment[]>();
  for (const comment of drafting?.drafts.comments ?? []) {
    commentsByPath.set(comment.path, [...(commentsByPath.get(comment.path) ?? []), comment]);
  }
  const search = (typed: string) => {
    setQuery(typed);
    setPage(0);
  };
  const turnTo = (other: number) => {
    setPage(other);
    setTarget(matching[other * PAGE_FILES]);
  };
  const first = page * PAGE_FILES;
  const pages = <Pages page={page} files={matching.length} turnTo={turnTo} />;

  return (
    <div class={`review-columns ${hasSidePanels ? "" : "only-diffs"}`}>
      <nav id="review-files" class="card" aria-label="Changed files">
        <SearchField label="Find a file or a package" text={query} change={search} />
        <FileList files={matching} reveal={reveal} />
        <small>
          {matching.length < all.length && `${number(matching.length)} of `}
          {count(all.length, "file")}
        </small>
      </nav>
      <div id="review-diffs" class="stack">
        <div class="tools">
          <Choice options={LAYOUTS} chosen={layout} choose={setLayout} />
          <button
            type="button"
            class="quiet"
            onClick={() => setFolding({ isAllFolded: !folding.isAllFolded, open: new Map() })}
          >
            {folding.isAllFolded ? "Unfold files" : "Fold files"}
          </button>
          <button
            type="button"
            class="quiet panels"
            onClick={() => setHasSidePanels(!hasSidePanels)}
          >
            {hasSidePanels ? "Hide the side panels" : "Show the side panels"}
          </button>
          {pages}
        </div>
        {matching.slice(first, first + PAGE_FILES).map(({ file, index }) => (
          <File
            key={index}
            file={file}
            index={index}
            from={from}
            to={to}
            layout={layout === "Unified" ? "unified" : "split"}
            isOpen={folding.open.get(file.path) ?? (!folding.isAllFolded && startsOpen(file))}
            setOpen={setOpen}
            comments={commentsByPath.get(file.path)}
            editor={drafting?.editor}
          />
        ))}
        {matching.length === 0 && (
          <p class="card empty">{all.length === 0 ? "No file differs." : "No file matches."}</p>
        )}
        {pages}
      </div>
      <aside class="review-side stack">
        {drafting && <Comments commit={to} {...drafting} reveal={reveal} />}
        <ReviewEvidence />
      </aside>
    </div>
  );
}

/** The browser remembers the layout. */
function useLayout() {
  const [layout, setLayout] = useState(() => {
    const stored = withStorage((storage) => storage.getItem("review-layout"));
    return LAYOUTS.find((name) => name === stored) ?? LAYOUTS[0];
  });
  const choose = (chosen: typeof layout) => {
    withStorage((storage) => storage.setItem("review-layout", chosen));
    setLayout(chosen);
  };
  return [layout, choose] as const;
}

interface PagesProps {
  page: number;
  files: number;
  turnTo: (page: number) => void;
}

function Pages({ page, files, turnTo }: PagesProps) {
  if (files <= PAGE_FILES) return null;
  const end = Math.min(files, (page + 1) * PAGE_FILES);
  return (
    <div class="tools pages">
      <small>
        Files {number(page * PAGE_FILES + 1)} to {number(end)} of {number(files)}
      </small>
      <button type="button" disabled={page === 0} onClick={() => turnTo(page - 1)}>
        Previous
      </button>
      <button type="button" disabled={end === files} onClick={() => turnTo(page + 1)}>
        Next
      </button>
    </div>
  );
}
