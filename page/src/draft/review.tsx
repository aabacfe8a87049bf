// The screen of a run whose plan has been drafted, and which waits for the user to start it.

import { useDocument, useRequest } from "../api";
import { Alert, Card, Facts, StateBadge } from "../components";
import { cost, count, usd } from "../format";
import { useRun } from "../run/context";
import { Graph } from "../run/graph";
import { Inspector } from "../run/inspector";

/** `error` is set while the run cannot be loaded again. */
export function DraftReview({ error }: { error?: Error }) {
  const run = useRun();
  const { report } = run;
  const warnings = useDocument<string[]>(run.id, "plan-warnings").value ?? [];
  return (
    <div class="split">
      <main id="draft">
        <Alert error={error} />
        <header class="hero">
          <div class="what">
            <p class="muted">
              <StateBadge name={run.state} /> <code>{run.id.slice(0, 8)}</code> on{" "}
              <code>{report.base.slice(0, 10)}</code> in <code>{run.checkout}</code>
            </p>
            <h1>{report.goal}</h1>
          </div>
        </header>
        <Decision />
        {warnings.map((warning) => (
          <p key={warning} class="notice warning">
            Warning: {warning}
          </p>
        ))}
        <Graph />
        <div class="pair">
          <Card id="packages" title="Packages">
            {run.packages.map(({ task, facts }, index) => (
              <div key={report.packages[index]?.id} class="padded">
                <b>{report.packages[index]?.id}</b>
                <Facts facts={[["Task", task], ...facts]} />
              </div>
            ))}
          </Card>
          <Card id="terms" title="Criteria, checks and permissions">
            <div class="stack padded">
              {(run.contract || run.criteria.length > 0) && (
                <h3>What has to be true of the result</h3>
              )}
              <Facts facts={[run.contract && ["Contract", run.contract], ...run.criteria]} />
              <h3>Limits and permissions</h3>
              <Facts facts={run.permissions} />
            </div>
          </Card>
        </div>
      </main>
      {(run.selectedPackage ?? run.selectedEvent) !== undefined && <Inspector />}
    </div>
  );
}

function Decision() {
  const run = useRun();
  const start = useRequest(`runs/${run.id}/start`);
  const discard = useRequest(`runs/${run.id}/cancel`);
  const isPending = start.isPending || discard.isPending;
  return (
    <section class="card note">
      <div class="heading">
        <p class="what">
          <b>This plan has {count(run.packages.length, "package")}, and none has started.</b>
          <span class="muted">
            Drafting cost {cost(run.report.cost)}. The whole run may spend{" "}
            {usd(run.budget_usd_micros)}, and goes on if you stop <code>ropewalk ui</code>.
          </span>
        </p>
        <div class="tools">
          <button
            type="button"
            disabled={isPending}
            onClick={() => confirm("Discard this plan?") && discard.send({})}
          >
            Discard
          </button>
          <button
            type="button"
            class="primary"
            disabled={isPending}
            onClick={() => start.send({ events: run.rows.length })}
          >
            {start.isPending ? "Starting…" : "Start this plan"}
          </button>
        </div>
      </div>
      <Alert error={start.error ?? discard.error} />
    </section>
  );
}
