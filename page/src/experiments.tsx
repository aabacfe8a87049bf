// The list of experiments, and the screen of one experiment with links to its trials.

import { useCallback, useContext, useState } from "preact/hooks";
import { fetchDocument, isSaved, usePolled } from "./api";
import { Alert, Card, Placeholder, StateBadge } from "./components";
import type { ExperimentPage, ListedExperiment, TrialSlot } from "./documents";
import { cost, count, date } from "./format";
import { link, useTitle } from "./route";
import { Theme } from "./theme";

const POLL_MS = 2000;

const fetchExperiments = () => fetchDocument<ListedExperiment[]>("experiments");

/** Says which arm has won, or that none has. It is empty if there is nothing to compare. */
function describeWinner({ summary: { standings, arms }, state }: ListedExperiment): string {
  if (!standings || arms.length < 2) return "";
  if (state === "complete") {
    return standings.winner ? `Winner: ${standings.winner}.` : "No clear winner.";
  }
  return standings.winner ? `Ahead so far: ${standings.winner}.` : "No arm is clearly ahead yet.";
}

function describeProgress({ summary: { standings, trials }, state }: ListedExperiment): string {
  return standings && state !== "complete"
    ? `trial ${trials} of ${standings.planned_trials}`
    : count(trials, "trial");
}

export function Experiments() {
  const { value, error } = usePolled(fetchExperiments, POLL_MS);
  useTitle("Experiments");
  if (!value) return <Placeholder error={error} />;
  return (
    <main>
      <h1>Experiments</h1>
      <Alert error={error} />
      <section id="experiments" class="card" aria-label="Experiments">
        {value.map((experiment) => (
          <ExperimentRow key={experiment.summary.id} experiment={experiment} />
        ))}
        {value.length === 0 && (
          <p class="empty">
            None yet. <code>ropewalk experiment FILE</code> runs one.
          </p>
        )}
      </section>
    </main>
  );
}

function ExperimentRow({ experiment }: { experiment: ListedExperiment }) {
  const { summary, state } = experiment;
  const arms =
    summary.standings?.arms.map(
      ([arm, verified, all]) => `${arm}: ${verified} of ${all} verified`,
    ) ?? summary.arms;
  return (
    <a class="entry" href={link("experiments", summary.id)}>
      <StateBadge name={state} />
      <span class="what">
        <b>{summary.title}</b>
        <span>{describeWinner(experiment)}</span>
        <small>{[date(summary.kept_at_ms), ...arms].join(" · ")}</small>
      </span>
      <span class="figure">{describeProgress(experiment)}</span>
      <span class="figure">{cost(summary.cost)}</span>
    </a>
  );
}

export function Experiment({ id }: { id: string }) {
  const load = useCallback(
    () => fetchDocument<ExperimentPage>(`experiments/${encodeURIComponent(id)}`),
    [id],
  );
  const { value, error } = usePolled(load, POLL_MS);
  useTitle(value?.experiment.summary.title ?? "Experiment");
  if (!value) return <Placeholder error={error} />;
  const { experiment } = value;
  return (
    <main>
      <Alert error={error} />
      <p id="progress" class="tools">
        <StateBadge name={experiment.state} />
        <span class="muted">{describeProgress(experiment)}</span>
        <b>{describeWinner(experiment)}</b>
        {experiment.state === "unfinished" && "Run the same file again to go on."}
      </p>
      <Results html={value.html} />
      <Card id="trials" title="Open a trial">
        {value.trials.map(([slot, run, state]) => (
          <a key={run} class="entry" href={link("runs", run)}>
            <StateBadge name={state} />
            <span class="what">
              <b>{slot.arm}</b>
              <small>
                {slot.plan} · trial {slot.number}
              </small>
            </span>
          </a>
        ))}
      </Card>
    </main>
  );
}

/** Shows the page of results in a frame that is as high as its content. */
function Results({ html }: { html: string }) {
  const [heightPx, setHeightPx] = useState(600);
  const theme = useContext(Theme);
  const fitToContent = (frame: HTMLIFrameElement) => {
    const body = frame.contentDocument?.body;
    // The height is 0 once the frame has been replaced.
    if (body)
      new ResizeObserver(() => setHeightPx((old) => body.offsetHeight || old)).observe(body);
  };
  // New results get a new frame, because loading them into the old one adds to the tab's history.
  return (
    <iframe
      key={html}
      title="Results"
      sandbox="allow-same-origin"
      srcdoc={html}
      style={{ height: `${heightPx}px`, colorScheme: theme }}
      onLoad={(event) => fitToContent(event.currentTarget)}
    />
  );
}

/** Says on a trial's screen which arm and which experiment the trial belongs to. */
export function TrialLabel({ trial: [id, slot] }: { trial: [string, TrialSlot] }) {
  return (
    <p id="trial" class="notice busy">
      This is trial {slot.number} of the arm <b>{slot.arm}</b> on {slot.plan}.{" "}
      {!isSaved && <ExperimentLink id={id} />}
    </p>
  );
}

/** Renders nothing for the trials that evaluate a bundle, whose experiment has no screen. */
function ExperimentLink({ id }: { id: string }) {
  const experiments = usePolled(fetchExperiments, POLL_MS).value;
  const title = experiments?.find(({ summary }) => summary.id === id)?.summary.title;
  return title ? <a href={link("experiments", id)}>Open the experiment {title}</a> : null;
}
