// The screen of one run. It shows the outcome first, and then the details that explain entry.

import { useCallback, useMemo } from "preact/hooks";
import { embedded, fetchJson, type LoadError, usePolled } from "../api";
import { Alert, Card, Facts, Placeholder } from "../components";
import type { Overview } from "../documents";
import { ReviewBanner } from "../review/link";
import { ReviewScreen } from "../review/screen";
import { useKeys, useTitle } from "../route";
import { type Run, RunContext, useRun } from "./context";
import { Spending } from "./cost";
import { Events } from "./events";
import { Evidence } from "./evidence";
import { Graph } from "./graph";
import { Inspector } from "./inspector";
import { Outcome } from "./outcome";
import { Timeline } from "./timeline";

const SECTIONS = ["Graph", "Timeline", "Evidence", "Cost", "Events", "Terms"];

export function SavedRun({ selection }: { selection: string[] }) {
  return (
    <Screen overview={useMemo(() => embedded<Overview>("overview"), [])} selection={selection} />
  );
}

export function LiveRun({ id, selection }: { id: string; selection: string[] }) {
  const load = useCallback(
    async (last?: Overview) => {
      const cursor = new URLSearchParams(
        last && { events: String(last.rows.length), state: last.state },
      );
      const update = await fetchJson<Overview>(`runs/${encodeURIComponent(id)}/overview?${cursor}`);
      if (update) return { ...update, rows: last?.rows.concat(update.rows) ?? update.rows };
      // A copy causes a new render, which advances the clock of a running run.
      return last?.state === "running" ? { ...last } : last;
    },
    [id],
  );
  const { value, error } = usePolled(load);
  if (!value || error?.status === 401) return <Placeholder error={error} />;
  return <Screen overview={value} selection={selection} error={error} />;
}

/** If a supervisor dies, the log still says that its packages are running. This corrects that. */
function withInterruptedPackages({ report, state }: Overview): Overview["report"] {
  if (state === "running") return report;
  const packages = report.packages.map((entry) =>
    ["running", "checking"].includes(entry.state) ? { ...entry, state: "interrupted" } : entry,
  );
  return { ...report, packages };
}

function goTo(section: string) {
  const card = document.getElementById(section.toLowerCase());
  card?.scrollIntoView();
  card?.focus({ preventScroll: true });
}

function Screen({
  overview,
  selection,
  error,
}: {
  overview: Overview;
  selection: string[];
  error?: LoadError;
}) {
  const [kind, name] = selection;
  const run: Run = useMemo(
    () => ({
      ...overview,
      report: withInterruptedPackages(overview),
      id: overview.report.run,
      selectedEvent: kind === "event" ? Number(name) - 1 : undefined,
      selectedPackage: kind === "package" ? name : undefined,
    }),
    [overview, kind, name],
  );
  useTitle(`${run.state}: ${run.report.goal.slice(0, 80)}`);
  useKeys(Object.fromEntries(SECTIONS.map((section, index) => [index + 1, () => goTo(section)])));
  if (kind === "review") {
    return (
      <RunContext.Provider value={run}>
        <ReviewScreen selectedPath={name} runError={error} />
      </RunContext.Provider>
    );
  }
  return (
    <RunContext.Provider value={run}>
      <div class="split">
        <main>
          <Alert error={error} />
          <Outcome />
          <ReviewBanner />
          <nav class="sections" aria-label="Sections">
            {SECTIONS.map((section) => (
              <button key={section} type="button" class="quiet" onClick={() => goTo(section)}>
                {section}
              </button>
            ))}
          </nav>
          <Graph />
          <Timeline />
          <div class="pair">
            <Evidence />
            <Spending />
          </div>
          <Events />
          <Terms />
          <footer class="muted">
            <kbd>1</kbd>–<kbd>6</kbd> sections <kbd>j</kbd> <kbd>k</kbd> next and previous event{" "}
            <kbd>e</kbd> what went wrong <kbd>/</kbd> search <kbd>Esc</kbd> close <kbd>t</kbd> light
            or dark
          </footer>
        </main>
        {kind && <Inspector />}
      </div>
    </RunContext.Provider>
  );
}

function Terms() {
  const { report, contract, checkout, authority: permissions } = useRun();
  return (
    <Card id="terms" title="Terms">
      <div class="pair padded">
        <div>
          <h3>What was asked</h3>
          <Facts
            facts={[
              ["Goal", report.goal],
              ["Contract", contract || "none"],
              ["Checkout", checkout],
              ["Base", report.base],
              ["Bundle", report.bundle ?? "none"],
              ["Topology", report.topology],
              report.job && ["Tenant", report.job.tenant],
              report.commit && ["Commit", report.commit],
              report.branch && ["Branch", report.branch],
              report.partial && ["Partial result", report.partial],
            ]}
          />
        </div>
        <div>
          <h3>Authority</h3>
          <Facts facts={permissions} />
        </div>
      </div>
    </Card>
  );
}
