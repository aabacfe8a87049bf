// The review screen. It shows a run's merged change, and what the user can do with that change.

import { useState } from "preact/hooks";
import { isSaved, useDocument } from "../api";
import { Alert, Choice, Placeholder, StateBadge } from "../components";
import { LineCounts } from "../diff/unified-diff";
import type { Comparison, Review } from "../documents";
import { count } from "../format";
import { link } from "../route";
import { useRun } from "../run/context";
import { Actions, PullRequest } from "./actions";
import { Change } from "./change";
import { hasText, useDrafts } from "./drafts";
import { reviewLink } from "./link";
import { Progress } from "./progress";

/** The names of a revision's two comparisons, in the order in which the server sends them. */
const SCOPES = ["The whole change", "Only this revision"];

interface ReviewScreenProps {
  selectedPath?: string;
  /** Why the run could not be loaded again. */
  runError?: Error;
}

export function ReviewScreen({ selectedPath, runError }: ReviewScreenProps) {
  const run = useRun();
  const { report } = run;
  // The change stays as it is until the run has another result.
  const result = report.commit ?? report.partial;
  const { value: review, error } = useDocument<Review>(
    run.id,
    result ? "review" : undefined,
    run.rows.length,
  );
  const drafting = useDrafts(run.id);
  const [scope, setScope] = useState(0);
  const comparison = review?.comparisons[scope] ?? review?.comparisons[0];
  const canAct = !isSaved && comparison?.to === report.commit;
  return (
    <main id="review-screen">
      <Alert error={runError} />
      <header class="hero">
        <div class="what">
          <p class="muted">
            <StateBadge name={run.state} /> Review of{" "}
            <a href={link("runs", run.id)}>run {run.id.slice(0, 8)}</a>
            {report.parent && (
              <>
                , which continues{" "}
                <a href={isSaved ? undefined : reviewLink(report.parent)}>
                  run {report.parent.slice(0, 8)}
                </a>
              </>
            )}
          </p>
          <h1>{report.goal}</h1>
          {comparison && <Totals comparison={comparison} />}
          {review && review.comparisons.length > 1 && (
            <Choice
              options={SCOPES}
              chosen={SCOPES[scope] ?? ""}
              choose={(name) => setScope(SCOPES.indexOf(name))}
            />
          )}
        </div>
        {comparison && canAct && (
          <Actions commit={comparison.to} hasUnsentComments={hasText(drafting.drafts)} />
        )}
        {isSaved && <PullRequest state={report.pull_request} />}
      </header>
      {!report.commit && <Progress />}
      {result && !review && <Placeholder error={error} />}
      {comparison && (
        <Change
          key={`${comparison.from} ${comparison.to}`}
          comparison={comparison}
          selectedPath={selectedPath}
          drafting={canAct ? drafting : undefined}
        />
      )}
      <footer class="muted">
        <kbd>j</kbd> <kbd>k</kbd> next and previous file <kbd>/</kbd> find a file <kbd>t</kbd> light
        or dark
      </footer>
    </main>
  );
}

function Totals({ comparison: { from, to, files } }: { comparison: Comparison }) {
  const sum = (key: "added" | "removed") => files.reduce((total, file) => total + file[key], 0);
  const packages = new Set(files.flatMap((file) => file.packages));
  return (
    <p id="review-totals" class="muted">
      {count(files.length, "file")} from {count(packages.size, "package")}{" "}
      <LineCounts added={sum("added")} removed={sum("removed")} /> ·{" "}
      <code>{from.slice(0, 10)}</code> → <code>{to.slice(0, 10)}</code>
    </p>
  );
}
