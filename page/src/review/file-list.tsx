// The list of every changed file, which follows the file that is at the top of the screen.

import { useState } from "preact/hooks";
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
  const [rows, setRows] = useState(visibleRows);
  const [currentId, setCurrentId] = useState<string>();
  useListener("resize", () => setRows(visibleRows()));
  useListener("scroll", () => {
    const sections = [...document.querySelectorAll(".review-file")];
    setCurrentId(
      sections.find((file) => file.getBoundingClientRect().bottom > CURRENT_FILE_PX)?.id,
    );
  });
  const current = files.findIndex(({ index }) => fileElementId(index) === currentId);

  // The last files cannot scroll to the top, so the keys start from the file that has the focus.
  const step = (by: number) => {
    const focused = document.activeElement?.closest(".review-file");
    const { top = -1, bottom = -1 } = focused?.getBoundingClientRect() ?? {};
    const start = bottom > CURRENT_FILE_PX && top < innerHeight ? focused?.id : currentId;
    const next = files[files.findIndex(({ index }) => fileElementId(index) === start) + by];
    if (next) reveal(next.file.path);
  };
  useKeys({ j: () => step(1), k: () => step(-1) });

  const row = ({ file, index }: NumberedFile) => {
    const [letter, tone] = CHANGES[changeName(file)];
    const nameStart = file.path.lastIndexOf("/") + 1;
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
        {/* A long path loses its start, because its end tells it from the others. */}
        <span class="listed-path">
          <bdi>
            <span class="muted">{file.path.slice(0, nameStart)}</span>
            {file.path.slice(nameStart)}
          </bdi>
        </span>
        {file.category === "binary" ? <small>binary</small> : <LineCounts {...file} />}
      </a>
    );
  };
  return <VirtualList items={files} row={row} height={rows} reveal={current} />;
}
