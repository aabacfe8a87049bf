// A list that renders only its visible rows, so that it scrolls smoothly at any length.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

const ROW_PX = 30;
/** The number of extra rows that are rendered above and below the visible ones. */
const OVERSCAN_ROWS = 12;

interface VirtualListProps<T> {
  items: T[];
  row: (item: T) => ComponentChildren;
  /** The largest number of rows that are visible at once. */
  height: number;
  /** The index of a row to scroll into view. */
  reveal?: number;
  /** The index of a row that is in view at first, unless `reveal` is given. */
  revealAtFirst?: number;
  /** The width of the content, as a multiple of the available width. */
  width?: number;
  head?: ComponentChildren;
}

export function VirtualList<T>({
  items,
  row,
  height,
  reveal = -1,
  revealAtFirst = -1,
  width = 1,
  head,
}: VirtualListProps<T>) {
  const container = useRef<HTMLDivElement>(null);
  const isNew = useRef(true);
  const [topRow, setTopRow] = useState(0);
  useLayoutEffect(() => {
    const element = container.current;
    const index = reveal < 0 && isNew.current ? revealAtFirst : reveal;
    isNew.current = false;
    const offsetPx = index * ROW_PX - (element?.scrollTop ?? 0);
    if (element && index >= 0 && (offsetPx < 0 || offsetPx > (height - 1) * ROW_PX)) {
      element.scrollTop = (index - height / 2) * ROW_PX;
    }
  }, [reveal, height]);
  const first = Math.max(0, Math.min(topRow, items.length - height) - OVERSCAN_ROWS);
  return (
    <div
      ref={container}
      class="scroller"
      style={{ maxHeight: `${(height + 0.5) * ROW_PX}px`, "--row": `${ROW_PX}px` }}
      onScroll={(event) => setTopRow(Math.floor(event.currentTarget.scrollTop / ROW_PX))}
    >
      <div style={{ width: `${width * 100}%` }}>
        {head}
        <div
          class="rows"
          style={{ height: `${items.length * ROW_PX}px`, paddingTop: `${first * ROW_PX}px` }}
        >
          {items.slice(first, first + height + 2 * OVERSCAN_ROWS).map(row)}
        </div>
      </div>
    </div>
  );
}
