// The screen of one run. It shows the outcome first, and then the details that explain it.

import type { ComponentChildren } from "preact";
import { useCallback, useMemo } from "preact/hooks";
import { embedded, fetchJson, isSaved, type LoadError, usePolled } from "../api";
import { Alert, Card, Facts, Placeholder } from "../components";
import type { Overview } from "../documents";
import { DraftReview } from "../draft/review";
import { TrialLabel } from "../experiments";
import { ReviewBanner } from "../review/link";
import { ReviewScreen } from "../review/screen";
import { useKeys, useTitle } from "../route";
import { laneName, type Run, RunContext, useRun } from "./context";
import { Spending } from "./cost";
import { Events } from "./events";
import { Evidence } from "./evidence";
import { Graph } from "./graph";
import { Inspector } from "./inspector";
import { Now } from "./live";
import { LiveContext, useLiveSpans } from "./live-state";
import { Outcome } from "./outcome";
import { Timeline } from "./timeline";

const SECTIONS = ["Graph", "Timeline", "Evidence", "Cost", "Events", "Terms"];

type ReceivedOverview = Overview & Pick<Run, "receivedAtMs">;

export function SavedRun({ selection }: { selection: string[] }) {
  const overview = useMemo(() => ({ ...embedded<Overview>("overview"), receivedAtMs: 0 }), []);
  return <Screen overview={overview} selection={selection} />;
}

export function LiveRun({ id, selection }: { id: string; selection: string[] }) {
  const load = useCallback(
    async (last?: ReceivedOverview) => {
      const cursor = new URLSearchParams(
        last && { events: String(last.rows.length), version: last.version },
      );
      const update = await fetchJson<Overview>(`runs/${encodeURIComponent(id)}/overview?${cursor}`);
      if (update) {
        const rows = (last?.rows.slice(0, update.first_row) ?? []).concat(update.rows);
        return { ...update, rows, receivedAtMs: performance.now() };
      }
      // A copy causes a new render, which advances the clock of a running run.
      return last?.state === "running" ? { ...last } : last;
    },
    [id],
  );
  const { value, error } = usePolled(load);
  if (!value) return <Placeholder error={error} />;
  return <Screen overview={value} selection={selection} error={error} />;
}

/**
 * Corrects two states that would mislead. The log counts a package that waits for the user as
 * failed. If a supervisor dies, the log still says that its packages are running.
 */
function withShownStates({ report, state, requests }: Overview): Overview["report"] {
  const packages = report.packages.map((entry) => {
    if (requests.some((request) => request.package === entry.id)) {
      return { ...entry, state: "waiting for you" };
    }
    const isCutOff = state !== "running" && ["running", "checking"].includes(entry.state);
    return isCutOff ? { ...entry, state: "interrupted" } : entry;
  });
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
  overview: ReceivedOverview;
  selection: string[];
  error?: LoadError;
}) {
  const [kind, name] = selection;
  const run: Run = useMemo(
    () => ({
      ...overview,
      report: withShownStates(overview),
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
  if (run.state === "drafted" && !isSaved) {
    return (
      <RunContext.Provider value={run}>
        <DraftReview error={error} />
      </RunContext.Provider>
    );
  }
  return (
    <RunContext.Provider value={run}>
      <Split>
        <main>
          <Alert error={error} />
          {run.trial && <TrialLabel trial={run.trial} />}
          <Outcome />
          <ReviewBanner />
          <nav class="sections" aria-label="Sections">
            {SECTIONS.map((section) => (
              <button key={section} type="button" class="quiet" onClick={() => goTo(section)}>
                {section}
              </button>
            ))}
          </nav>
          {run.state === "running" && !isSaved && <Now />}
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
      </Split>
    </RunContext.Provider>
  );
}

/**
 * Puts the panel beside the page. The live output is received here, so that new output renders only
 * the components that show it.
 */
function Split({ children }: { children: ComponentChildren }) {
  const run = useRun();
  const longestName = run.lanes.reduce(
    (most, _, lane) => Math.max(most, laneName(run, lane).length),
    0,
  );
  return (
    <div class="split" style={{ "--name-length": longestName }}>
      <LiveContext.Provider value={useLiveSpans(run)}>{children}</LiveContext.Provider>
    </div>
  );
}

function Terms() {
  const { report, contract, checkout, permissions } = useRun();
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
          <h3>Limits and permissions</h3>
          <Facts facts={permissions} />
        </div>
      </div>
    </Card>
  );
}
