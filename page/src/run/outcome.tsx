// The top of a run's screen: the verdict, the earliest thing that went wrong, and what to do next.

import { isSaved } from "../api";
import { Alert, CopyButton, StateBadge } from "../components";
import { cost, count, date, duration, toneOf, usd, wholeDuration } from "../format";
import { link, useKeys } from "../route";
import { Approval, HostApproval, RunControls, SentRequests } from "./actions";
import { OutputTail } from "./attachments";
import {
  clockMs,
  eventAt,
  eventLink,
  laneName,
  needsUser,
  spanMs,
  spanName,
  useRun,
} from "./context";

/** The heading for a run that has no unrecovered failure, by the state of the run. */
const HEADINGS: Record<string, string> = {
  verified: "Why it is verified",
  interrupted: "Nothing is driving this run",
  "set aside": "No daemon will take this run",
};

const MAX_RESUMPTIONS_LISTED = 3;

export function Outcome() {
  const run = useRun();
  const { report, earliest_failure: failure } = run;
  const passed = report.packages.filter(({ state }) => state === "passed").length;
  const figures = [
    ["Time", (run.state === "running" ? wholeDuration : duration)(clockMs(run))],
    ["Cost", cost(report.cost), `of ${usd(run.budget_usd_micros)}`],
    ["Passed", String(passed), `of ${count(report.packages.length, "package")}`],
    ["Check runs", String(report.check_runs)],
  ];
  useKeys({ e: () => failure && location.assign(eventLink(run, failure.event)) });
  return (
    <>
      <header class="hero">
        <div class="what">
          <p class="muted">
            <StateBadge name={run.state} /> <code>{run.id.slice(0, 8)}</code> on{" "}
            <code>{report.base.slice(0, 10)}</code> ·{" "}
            {report.bundle && (
              <>
                bundle <code>{report.bundle.slice(0, 8)}</code> ·{" "}
              </>
            )}
            {date(run.admitted_at_ms)}
            {report.parent && (
              <>
                {" "}
                · continues{" "}
                <a href={isSaved ? undefined : link("runs", report.parent)}>
                  run {report.parent.slice(0, 8)}
                </a>
              </>
            )}
          </p>
          <h1>{report.goal}</h1>
        </div>
        <dl class="figures">
          {figures.map(([name, figure, total]) => (
            <div key={name}>
              <dt>{name}</dt>
              <dd>
                {figure} <small>{total}</small>
              </dd>
            </div>
          ))}
        </dl>
      </header>
      <div class="pair">
        <Cause />
        <NextSteps />
      </div>
    </>
  );
}

/** Explains the state of the run, starting with its earliest failure. */
function Cause() {
  const run = useRun();
  const { earliest_failure: failure } = run;
  const event = failure && eventAt(run.rows, failure.event);
  const isUnrecovered = failure && !failure.is_recovered;
  // A halt is both an event and a reason, and should be shown only once.
  const reasons = run.reasons.filter(
    (reason) => reason.toLowerCase() !== event?.description.toLowerCase(),
  );
  // The request quotes the question with its line breaks, so it is not repeated here.
  const id = event && run.lanes[event.lane]?.package;
  const isQuestion =
    event?.severity === "warning" &&
    run.requests.some((request) => request.package === id && request.question !== null);
  let heading = HEADINGS[run.state] ?? "No unresolved failure";
  if (isUnrecovered)
    heading = isQuestion ? "Why it is waiting" : "The earliest thing that went wrong";
  const failureLink = event && (
    <a class="event-link" href={eventLink(run, failure.event)}>
      <small>
        {failure.is_recovered && "The first failure, which the run recovered from: "}
        {laneName(run, event.lane)} at {duration(event.clockMs)}
      </small>
      {isUnrecovered && isQuestion ? "The agent has asked a question." : event.description}
    </a>
  );
  return (
    <section id="cause" class={`card note ${isUnrecovered ? event?.severity : toneOf(run.state)}`}>
      <h2>{heading}</h2>
      {isUnrecovered && failureLink}
      {isUnrecovered && failure.output && (
        <OutputTail name={failure.output} event={failure.event} />
      )}
      {reasons.map((reason) => (
        <p key={reason} class={isUnrecovered ? "muted" : ""}>
          {reason}
        </p>
      ))}
      {!isUnrecovered && failureLink}
      {run.state === "interrupted" && run.lacks_orderly_stop && (
        <p>Its supervisor exited without recording why, as after a crash or a kill.</p>
      )}
      <Resumptions />
      {run.state !== "running" && run.report.verdict === null && <InterruptedSpans />}
      {!failure && ["running", "queued"].includes(run.state) && (
        <p class="muted">Nothing has gone wrong so far.</p>
      )}
    </section>
  );
}

/** Says what the latest stops cut off, unless the card already shows that as the failure. */
function Resumptions() {
  const run = useRun();
  const listed = run.resumptions
    .filter(({ event, has_cut_off }) => has_cut_off && event !== run.earliest_failure?.event)
    .slice(-MAX_RESUMPTIONS_LISTED);
  return (
    <>
      {listed.map(({ event, pause_ms }) => (
        <a key={event} class="event-link warning" href={eventLink(run, event)}>
          <small>After a pause of {duration(pause_ms)}</small>
          {eventAt(run.rows, event)?.description}
        </a>
      ))}
    </>
  );
}

/** Lists the attempts and checks that were running when the supervisor exited. */
function InterruptedSpans() {
  const run = useRun();
  const spans = run.unfinished_spans.flatMap((index) => run.spans[index] ?? []);
  return spans.length === 0 ? null : (
    <p>
      Cut off:{" "}
      {spans.map((span, index) => (
        <span key={span.started}>
          {index > 0 && ", "}
          <a href={eventLink(run, span.started)}>{spanName(run, span)}</a> after{" "}
          {duration(spanMs(run, span))}
        </span>
      ))}
    </p>
  );
}

function NextSteps() {
  const run = useRun();
  // A request that waits for a daemon is about to reopen the run, whatever its verdict.
  const isOpen =
    run.report.verdict === null || (run.state === "queued" && run.sent_requests.length > 0);
  const isWaiting = needsUser(run);
  const commands = run.next_steps.map(([command, why]) => (
    <div key={command} class="command">
      <span class="what">
        <small>{why}</small>
        <code>{command}</code>
      </span>
      <CopyButton text={command} />
    </div>
  ));
  return (
    <section id="next" class={`card note ${isWaiting ? "needs-user" : ""}`}>
      <h2>{isWaiting ? "This run needs you" : "What to do next"}</h2>
      {isWaiting && run.report.verdict !== null && (
        <p class="muted">It counts as {run.report.verdict} for now, and goes on once you reply.</p>
      )}
      {run.action_failure && <Alert error={new Error(run.action_failure)} />}
      {run.requests.map((request) => (
        <Approval key={request.package} request={request} />
      ))}
      {run.refused_hosts.length > 0 && <HostApproval />}
      <SentRequests />
      {isWaiting && !isSaved && commands.length > 0 ? (
        <details>
          <summary>Commands for a terminal</summary>
          <div class="stack">{commands}</div>
        </details>
      ) : (
        commands
      )}
      {run.next_steps.length + run.requests.length + run.sent_requests.length === 0 && (
        <p class="muted">
          Nothing. The run{" "}
          {isSaved
            ? `was ${run.state} when this was saved.`
            : `is ${run.state}, and this page follows it.`}
        </p>
      )}
      {!isSaved && isOpen && <RunControls />}
    </section>
  );
}
