// The queue, in the order in which daemons are expected to take its runs.

import { Alert, Placeholder } from "../components";
import type { QueuedRun, QueueList } from "../documents";
import { count, wholeDuration } from "../format";
import { useTitle } from "../route";
import { useList } from "./list-state";
import { Filters, isFiltered, RunRow, ShowMore } from "./parts";

const STATES = ["running", "queued", "set aside"];

export function Queue() {
  const list = useList<QueueList>("queue");
  useTitle("Queue");
  if (!list.value) return <Placeholder error={list.error} />;
  const { pause, daemons, slots, runs } = list.value;
  return (
    <main>
      <h1>Queue</h1>
      <Alert error={list.error} />
      {pause && (
        <p id="pause" class="notice warning">
          The queue is paused, so no run will start
          {pause.interrupts_runs && ", and the runs that were under way are interrupted"}.{" "}
          <code>ropewalk queue resume</code> lets the daemons go on.
        </p>
      )}
      {daemons > 0 ? (
        <p id="daemons" class="notice good">
          {count(daemons, "daemon")} {daemons === 1 ? "is" : "are"} running, and can drive{" "}
          {count(slots, "run")} at once.
        </p>
      ) : (
        <p id="daemons" class="notice warning">
          No daemon is running, so no queued run will start. <code>ropewalk serve</code> starts a
          daemon.
        </p>
      )}
      <Filters list={list} states={STATES} />
      <section id="queue" class="card" aria-label="Queue">
        {runs.map((run) => (
          <RunRow
            key={run.entry.run}
            entry={run.entry}
            state={run.state}
            note={describePlace(run)}
            figures={[
              run.place.kind === "waiting" ? `turn ${run.place.turn}` : "",
              `priority ${run.entry.job?.priority ?? 0}`,
            ]}
          />
        ))}
        {runs.length === 0 && (
          <p class="empty">{isFiltered(list) ? "No run matches." : "The queue is empty."}</p>
        )}
      </section>
      <ShowMore list={list} />
    </main>
  );
}

function describePlace({ place, entry, queued_for_ms }: QueuedRun): string {
  const time = wholeDuration(queued_for_ms);
  switch (place.kind) {
    case "running":
      return `Queued ${time} ago.`;
    case "waiting":
      return `Waiting for ${time}.`;
    case "over_daily_cap":
      return `Waiting for ${time}, until the daily spending cap has room.`;
    case "paused":
      return `It is tried again in ${wholeDuration(place.remaining_ms)}: ${place.reason}`;
    case "set_aside":
      return entry.queue?.state === "set_aside" ? entry.queue.reason : "";
  }
}
