// The run's log, with one row for each event.

import { useMemo, useState } from "preact/hooks";
import { Alert, Card, Choice, containsAllWords, SearchField, searchWords } from "../components";
import { count, duration } from "../format";
import { useKeys } from "../route";
import { VirtualList } from "../virtual-list";
import { eventAt, eventLink, laneName, type RunEvent, toEvent, useRun } from "./context";
import { useOutputSearch } from "./output-search";

const FILTERS = ["all", "trouble", "proposal", "decision", "effect", "evidence", "call"];

function matchesFilter(filter: string, { category, severity }: RunEvent): boolean {
  if (filter === "trouble") return severity === "bad" || severity === "warning";
  return filter === "all" || filter === category;
}

export function Events() {
  const run = useRun();
  const { rows, lanes, selectedEvent } = run;
  const [filter, setFilter] = useState("all");
  const [query, setQuery] = useState("");
  const words = useMemo(() => searchWords(query), [query]);
  const { excerpts, isSearching, error } = useOutputSearch(words);
  const positions = useMemo(() => {
    const matchesSearch = ({ lane, description }: RunEvent, position: number) =>
      words.length === 0 ||
      containsAllWords(
        words,
        `${lanes[lane]?.name} ${description} ${excerpts.get(position) ?? ""}`,
      );
    const found: number[] = [];
    rows.forEach((row, position) => {
      const event = toEvent(row);
      if (matchesFilter(filter, event) && matchesSearch(event, position)) found.push(position);
    });
    return found;
  }, [rows, lanes, filter, words, excerpts]);

  const select = (position?: number) =>
    position !== undefined && location.replace(eventLink(run, position));
  useKeys({
    j: () => select(positions.find((position) => position > (selectedEvent ?? -1))),
    k: () => select(positions.findLast((position) => position < (selectedEvent ?? Infinity))),
  });
  const tools = (
    <>
      <small role="status">
        {isSearching ? "Searching output…" : count(positions.length, "event")}
      </small>
      <Choice options={FILTERS} chosen={filter} choose={setFilter} />
      <SearchField label="Search events and output" text={query} change={setQuery} />
    </>
  );
  return (
    <Card id="events" title="Events" tools={tools}>
      <Alert error={error} />
      <Rows positions={positions} height={18} excerpts={excerpts} />
      {positions.length === 0 && !isSearching && <p class="empty">No event matches.</p>}
    </Card>
  );
}

/** A short list of events under a heading. It renders nothing if there are no events. */
export function EventList({ title, positions }: { title: string; positions: number[] }) {
  return positions.length === 0 ? null : (
    <div class="short-list">
      <h3>{title}</h3>
      <Rows positions={positions} height={12} />
    </div>
  );
}

interface RowsProps {
  positions: number[];
  height: number;
  /** The parts of the events' output that a search has found, by position. */
  excerpts?: Map<number, string>;
}

function Rows({ positions, height, excerpts }: RowsProps) {
  const run = useRun();
  const row = (position: number) => {
    const event = eventAt(run.rows, position);
    if (!event) return null;
    const { clockMs, lane, category, severity, description } = event;
    const excerpt = excerpts?.get(position);
    return (
      <a
        key={position}
        class={`event ${severity}`}
        href={eventLink(run, position)}
        title={description}
        aria-current={position === run.selectedEvent}
      >
        <small class="figure">{duration(clockMs)}</small>
        <span class="name">{laneName(run, lane)}</span>
        <span class={`category ${category}`}>{category}</span>
        <span class="description">
          {excerpt && <mark>{excerpt}</mark>} {description}
        </span>
      </a>
    );
  };
  return (
    <VirtualList
      items={positions}
      row={row}
      height={height}
      reveal={positions.indexOf(run.selectedEvent ?? -1)}
    />
  );
}
