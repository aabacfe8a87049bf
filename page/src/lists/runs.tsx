// The list of all runs. The runs that are waiting for the user come first.

import { useContext } from "preact/hooks";
import { useRequest } from "../api";
import { Alert, Card, Checkbox, Placeholder } from "../components";
import type { ListedRun, RunList, WaitsFor } from "../documents";
import { cost, duration } from "../format";
import { link, SessionContext, useTitle } from "../route";
import { useList } from "./list-state";
import { Filters, isFiltered, RunRow, ShowMore } from "./parts";

const STATES = [
  "running",
  "drafted",
  "verified",
  "failed",
  "inconclusive",
  "cancelled",
  "interrupted",
];

export function Runs() {
  const list = useList<RunList>("runs");
  const session = useContext(SessionContext);
  useTitle("Runs");
  if (!list.value) return <Placeholder error={list.error} />;

  const waiting = list.value.runs.filter((run) => run.needs_user);
  const others = list.value.runs.filter((run) => !run.needs_user);
  return (
    <main>
      <header class="heading">
        <h1>Runs</h1>
        {session?.is_operator && (
          <a class="button primary" href={link("new")}>
            New run
          </a>
        )}
      </header>
      <Alert error={list.error} />
      <Filters list={list} states={STATES}>
        <Checkbox
          label="Show trials"
          isChecked={list.query.trials === "true"}
          set={(isChecked) => list.change({ trials: isChecked ? "true" : "" })}
        />
      </Filters>
      {waiting.length > 0 && (
        <Card id="needs-you" title="Needs you">
          {waiting.map((run) => (
            <WaitingRun key={run.entry.run} run={run} onDismissed={list.reload} />
          ))}
        </Card>
      )}
      {others.length > 0 && (
        <section id="runs" class="card" aria-label="Runs">
          {others.map((run) => (
            <RunRow
              key={run.entry.run}
              entry={run.entry}
              state={run.state}
              figures={figures(run)}
            />
          ))}
        </section>
      )}
      {list.value.runs.length === 0 && (
        <p class="card empty">
          {isFiltered(list) ? (
            "No run matches."
          ) : (
            <>
              No runs yet. <code>ropewalk demo</code> makes one.
            </>
          )}
        </p>
      )}
      <ShowMore list={list} />
    </main>
  );
}

const figures = (run: ListedRun): [string, string] => [
  duration(run.elapsed_ms),
  cost(run.entry.cost),
];

function describe(waitsFor: WaitsFor): string {
  switch (waitsFor.kind) {
    case "answer":
      return `${waitsFor.package} asks: ${waitsFor.question}`;
    case "change_approval":
      return `The change of ${waitsFor.package} needs your approval.`;
    case "host_approval":
      return `A check needs your approval to reach ${waitsFor.hosts.join(", ")}.`;
    case "risk_approval":
      return `The operator has to approve this run, because ${waitsFor.reason}.`;
  }
}

function WaitingRun({ run, onDismissed }: { run: ListedRun; onDismissed: () => void }) {
  const { entry, state } = run;
  const dismissal = useRequest(`runs/${entry.run}/dismiss`);
  const isRunning = state === "running";
  const request = entry.waits_for && describe(entry.waits_for);
  return (
    <div class="waiting-run">
      <RunRow
        entry={entry}
        state={entry.waits_for?.kind === "answer" ? "question" : "approval"}
        note={`${request ?? ""}${isRunning ? " Other packages are still working." : ""}`}
        figures={figures(run)}
      />
      {/* A running run would come back with its next event. */}
      <button
        type="button"
        class="quiet"
        title="Move this run to the other runs. You can still answer it there."
        disabled={isRunning || dismissal.isPending}
        onClick={() => dismissal.send({}, onDismissed)}
      >
        Dismiss
      </button>
      <Alert error={dismissal.error} />
    </div>
  );
}
