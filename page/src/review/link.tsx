// Links to the review screen.

import { link } from "../route";
import { useRun } from "../run/context";

export const reviewLink = (run: string, ...path: string[]) => link("runs", run, "review", ...path);

/** Leads from a run's screen to its review, once the run has a merged change. */
export function ReviewBanner() {
  const { id, report } = useRun();
  if (!report.commit && !report.partial) return null;
  return (
    <a class="card review-banner" href={reviewLink(id)}>
      <b>Review the change</b>
      <span class="muted">
        {report.commit
          ? "Read every changed file beside the evidence, before you merge."
          : "Read the work of the packages that passed. It is not verified."}
      </span>
    </a>
  );
}
