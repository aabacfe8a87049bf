// Says how far a run has got that has no verified change, such as a revision that has just started.

import { isSaved } from "../api";
import { count, toneOf } from "../format";
import { link } from "../route";
import { eventAt, laneName, needsUser, useRun } from "../run/context";

export function Progress() {
  const run = useRun();
  const { report, state } = run;
  const isUnderWay = ["running", "queued"].includes(state);
  const passed = report.packages.filter((entry) => entry.state === "passed").length;
  const working = report.packages.filter((entry) => ["running", "checking"].includes(entry.state));
  const failure =
    run.earliest_failure?.is_recovered === false && eventAt(run.rows, run.earliest_failure.event);
  return (
    <section id="review-progress" class={`card note ${toneOf(state)}`} role="status">
      <h2>{isUnderWay ? "The change is not ready yet" : "This run has no verified change"}</h2>
      {state === "queued" && <p>The run is waiting for a daemon.</p>}
      <p>
        {passed} of {count(report.packages.length, "package")} passed.{" "}
        {working.length > 0 && `At work: ${working.map(({ id }) => id).join(", ")}. `}
        {isUnderWay && !isSaved && "The change appears here when the run ends."}
        {report.partial && "The work of those that passed is below. It cannot be merged."}
      </p>
      {needsUser(run) && <p>The run is waiting for your answer or approval.</p>}
      {failure && (
        <p>
          {laneName(run, failure.lane)}: {failure.description}
        </p>
      )}
      {!report.partial && run.reasons.map((reason) => <p key={reason}>{reason}</p>)}
      <p>
        <a href={link("runs", run.id)}>
          {isUnderWay ? "Follow the run" : "See what happened, and what to do next"}
        </a>
      </p>
    </section>
  );
}
