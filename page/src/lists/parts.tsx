// The parts that the list of runs and the queue have in common.

import type { ComponentChildren } from "preact";
import { Choice, SearchField, StateBadge } from "../components";
import type { RunEntry } from "../documents";
import { date, number } from "../format";
import { link } from "../route";
import type { ListState } from "./list-state";

/** The number of rows that a list has at first. The server has the same default. */
const FIRST_LIMIT = 100;

interface FiltersProps {
  list: ListState<unknown>;
  states: string[];
  children?: ComponentChildren;
}

export function Filters({ list: { query, change }, states, children }: FiltersProps) {
  return (
    <div class="filters">
      <Choice
        options={["all", ...states]}
        chosen={query.state || "all"}
        choose={(state) => change({ state: state === "all" ? "" : state })}
      />
      {children}
      <SearchField
        label="Goal, repository, id, tenant"
        text={query.search ?? ""}
        change={(search) => change({ search })}
      />
    </div>
  );
}

/** Whether the user has narrowed the list, so that an empty list does not mean an empty store. */
export const isFiltered = ({ query }: ListState<unknown>) => Boolean(query.search || query.state);

interface RunRowProps {
  entry: RunEntry;
  state: string;
  /** A sentence that is shown below the goal. */
  note?: string;
  /** The texts of the two columns at the right. */
  figures: [string, string];
}

export function RunRow({ entry, state, note, figures }: RunRowProps) {
  const { job, trial } = entry;
  const details = [
    entry.run.slice(0, 8),
    date(entry.admitted_at_ms),
    job?.tenant,
    trial && `trial ${trial.number} of ${trial.arm} on ${trial.plan}`,
    job?.repository ?? entry.checkout,
  ];
  const detailsText = details.filter(Boolean).join(" · ");
  return (
    <a class="entry" href={link("runs", entry.run)}>
      <StateBadge name={state} />
      <span class="what">
        <b>{entry.goal}</b>
        {note && <span>{note}</span>}
        <small class="name" title={detailsText}>
          {detailsText}
        </small>
      </span>
      <span class="figure">{figures[0]}</span>
      <span class="figure">{figures[1]}</span>
    </a>
  );
}

export function ShowMore({ list }: { list: ListState<{ has_more: boolean; max_limit: number }> }) {
  if (!list.value?.has_more) return null;
  const { max_limit } = list.value;
  const limit = Number(list.query.limit || FIRST_LIMIT);
  if (limit >= max_limit) {
    return <p class="empty">A list has at most {number(max_limit)} runs. Search for the others.</p>;
  }
  return (
    <button type="button" onClick={() => list.change({ limit: String(limit * 2) })}>
      Show more
    </button>
  );
}
