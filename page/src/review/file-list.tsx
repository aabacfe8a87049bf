// The list of every changed file, which follows the file that is at the top of the screen.

import { useMemo, useState } from "preact/hooks";
import { LineCounts } from "../diff/unified-diff";
import type { ReviewFile } from "../documents";
import { useKeys, useListener } from "../route";
import { useRun } from "../run/context";
import { VirtualList } from "../virtual-list";
import { changeName, fileElementId } from "./file";
import { reviewLink } from "./link";

/** A file, with its position among all the files of the change. */
export interface NumberedFile {
  file: ReviewFile;
  index: number;
}

type Row = NumberedFile | { directory: string };

/** The path up to and including its last slash. */
const directoryOf = ({ path }: ReviewFile) => path.slice(0, path.lastIndexOf("/") + 1);

/** Numbers the files, and then sorts them so that those of one directory are together. */
export function byDirectory(files: ReviewFile[]): NumberedFile[] {
  const compare = (a: string, b: string) => Number(a > b) - Number(a < b);
  return files
    .map((file, index) => ({ file, index }))
    .sort((a, b) => compare(directoryOf(a.file), directoryOf(b.file)));
}

const CHANGES = {
  added: ["A", "good"],
  deleted: ["D", "bad"],
  modified: ["M", "plain"],
  renamed: ["R", "busy"],
};
/** A file counts as the current one while its end is this far below the top of the window. */
const CURRENT_FILE_PX = 130;

/** The number of rows that fit beside the files, or a few if the list is above them. */
const visibleRows = () =>
  innerWidth < 900 ? 6 : Math.max(6, Math.floor((innerHeight - 190) / 30));

interface FileListProps {
  files: NumberedFile[];
  reveal: (path: string) => void;
}

export function FileList({ files, reveal }: FileListProps) {
  const { id } = useRun();
  const rows = useMemo(() => withHeadings(files), [files]);
  const [height, setHeight] = useState(visibleRows);
  const [currentId, setCurrentId] = useState<string>();
  useListener("resize", () => setHeight(visibleRows()));
  useListener("scroll", () => {
    const sections = [...document.querySelectorAll(".review-file")];
    setCurrentId(
      sections.find((file) => file.getBoundingClientRect().bottom > CURRENT_FILE_PX)?.id,
    );
  });

  // The last files cannot scroll to the top, so the keys start from the file that has the focus.
  const step = (by: number) => {
    const focused = document.activeElement?.closest(".review-file");
    const { top = -1, bottom = -1 } = focused?.getBoundingClientRect() ?? {};
    const start = bottom > CURRENT_FILE_PX && top < innerHeight ? focused?.id : currentId;
    const next = files[files.findIndex(({ index }) => fileElementId(index) === start) + by];
    if (next) reveal(next.file.path);
  };
  useKeys({ j: () => step(1), k: () => step(-1) });

  const row = (item: Row) => {
    if ("directory" in item) {
      return (
        <p key={`directory ${item.directory}`} class="listed-directory" title={item.directory}>
          <span>{item.directory}</span>
        </p>
      );
    }
    const { file, index } = item;
    const [letter, tone] = CHANGES[changeName(file)];
    return (
      <a
        key={index}
        class="listed-file"
        href={reviewLink(id, file.path)}
        title={`${file.path}\n${changeName(file)} by ${file.packages.join(", ")}`}
        aria-current={fileElementId(index) === currentId}
        onClick={() => reveal(file.path)}
      >
        <b class={tone}>{letter}</b>
        <span class="listed-name">
          <bdi>{file.path.slice(directoryOf(file).length)}</bdi>
        </span>
        {file.category === "binary" ? <small>binary</small> : <LineCounts {...file} />}
      </a>
    );
  };
  const current = rows.findIndex(
    (item) => "index" in item && fileElementId(item.index) === currentId,
  );
  return <VirtualList items={rows} row={row} height={height} reveal={current} />;
}

/** Puts a heading before the files of each directory, except for the repository's root. */
function withHeadings(files: NumberedFile[]): Row[] {
  let previous = "";
  return files.flatMap((item): Row[] => {
    const directory = directoryOf(item.file);
    const isFirst = directory !== previous;
    previous = directory;
    return isFirst ? [{ directory }, item] : [item];
  });
}
