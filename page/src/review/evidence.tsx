// What the verdict rests on, in a column beside the change.

import { Card, StateBadge } from "../components";
import type { CheckReport, Finding, Status } from "../documents";
import { count } from "../format";
import { eventLink, useRun } from "../run/context";

export function ReviewEvidence() {
  const { report, contract, reasons } = useRun();
  return (
    <Card id="review-evidence" title="Criteria and evidence">
      <div class="stack padded">
        {report.dropped.length > 0 && (
          <p class="status warning prose">
            The change lacks the work of these dropped packages: {report.dropped.join(", ")}
          </p>
        )}
        {reasons.map((reason) => (
          <p key={reason} class="prose">
            {reason}
          </p>
        ))}
        {contract && <h3>Contract</h3>}
        {contract && <p class="prose">{contract}</p>}
        {report.criteria.length > 0 && (
          <>
            <h3>Criteria</h3>
            <div>
              {report.criteria.map(({ id, text, status, evidence }) => (
                <Result key={id} title={text} status={status} findings={evidence} />
              ))}
            </div>
          </>
        )}
        {report.checks.length > 0 && <h3>Checks on this result</h3>}
        <ul>
          {report.checks
            .toSorted((a, b) => Number(a.status === "pass") - Number(b.status === "pass"))
            .map((check) => (
              <Check key={check.id} check={check} />
            ))}
        </ul>
        {report.gates.length > 0 && <h3>The evaluator's gates</h3>}
        <div>
          {report.gates.map(({ gate, status, findings }) => (
            <Result key={gate} title={gate} status={status} findings={findings} />
          ))}
        </div>
      </div>
    </Card>
  );
}

function Check({ check }: { check: CheckReport }) {
  const { tests, still_failing: stillFailing } = check;
  const facts = [
    tests && `${tests.passed} of ${count(tests.run, "test")} passed`,
    stillFailing.length > 0 && `${count(stillFailing.length, "test")} failed before the change too`,
    check.flaky && "flaky",
  ];
  return (
    <li class="result">
      <StateBadge name={check.status} />
      <span>
        {check.id} <small>{facts.filter(Boolean).join(", ")}</small>
      </span>
    </li>
  );
}

interface ResultProps {
  title: string;
  status: Status;
  findings: Finding[];
}

/** Shows a criterion or a gate, which opens to show its findings. */
function Result({ title, status, findings }: ResultProps) {
  const run = useRun();
  return (
    <details open={status !== "pass"}>
      <summary class="result">
        <StateBadge name={status} /> {title}
      </summary>
      <ul>
        {findings.length === 0 && <li class="muted">There was nothing to check.</li>}
        {findings.map(({ text, evidence }) => {
          const event = run.evidence[evidence.at(-1) ?? ""];
          return (
            <li key={text}>
              {text} {event !== undefined && <a href={eventLink(run, event)}>Output</a>}
            </li>
          );
        })}
      </ul>
    </details>
  );
}
