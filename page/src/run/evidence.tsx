// How the verdict was reached: the plan's criteria, the merge gate's steps, the evaluator's gates,
// and each stop and approval.

import type { ComponentChildren } from "preact";
import { Card, StateBadge } from "../components";
import type { Finding, Status } from "../documents";
import { eventLink, useRun } from "./context";
import { EventList } from "./events";

export function Evidence() {
  const { report, gate_events: gateEvents, control_events: controlEvents } = useRun();
  const { criteria, gates } = report;
  return (
    <Card id="evidence" title="Evidence">
      {criteria.length > 0 && <h3>Criteria</h3>}
      {criteria.map(({ id, text, status, evidence }) => (
        <Result key={id} name={id} status={status} findings={evidence}>
          <li>{text}</li>
          {evidence.length === 0 && <li class="muted">no evidence yet</li>}
        </Result>
      ))}
      <EventList title="The merge gate" positions={gateEvents} />
      {gates.length > 0 && <h3>The evaluator's gates</h3>}
      {gates.map(({ gate, status, findings }) => (
        <Result key={gate} name={gate} status={status} findings={findings}>
          {findings.length === 0 && <li class="muted">nothing to check</li>}
        </Result>
      ))}
      <EventList title="Stops, recoveries and approvals" positions={controlEvents} />
      {criteria.length + gates.length + gateEvents.length + controlEvents.length === 0 && (
        <p class="empty">The merge gate has not decided anything yet.</p>
      )}
    </Card>
  );
}

interface ResultProps {
  name: string;
  status: Status;
  findings: Finding[];
  /** List items that come before the findings. */
  children: ComponentChildren;
}

/** Shows a criterion or a gate. Each finding links to the check results that it rests on. */
function Result({ name, status, findings, children }: ResultProps) {
  const run = useRun();
  return (
    <div class="gate">
      <StateBadge name={status} />
      <b>{name}</b>
      <ul>
        {children}
        {findings.map(({ text, evidence }) => (
          <li key={text} class="finding">
            {text}
            {evidence.map((inputHash) => (
              <a
                key={inputHash}
                class="hash"
                href={eventLink(run, run.evidence[inputHash] ?? 0)}
                title={`State ${inputHash}`}
              >
                {inputHash.slice(0, 10)}
              </a>
            ))}
          </li>
        ))}
      </ul>
    </div>
  );
}
