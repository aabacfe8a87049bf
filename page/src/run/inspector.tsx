// The side panel, which shows the selected package, attempt, check or event.

import type { RefObject } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { isSaved, useDocument } from "../api";
import { CopyButton, Facts, Placeholder, StateBadge } from "../components";
import type {
  AgentReport,
  CandidatesReport,
  Dependency,
  EventDetails,
  LaneDetails,
  SpanView,
} from "../documents";
import { cost, count, duration, tokens } from "../format";
import { link, useKeys } from "../route";
import { AttachmentView, inlineText, OutputUnlessRepeated, textKey } from "./attachments";
import { CallPanel, Calls } from "./calls";
import {
  eventAt,
  eventLink,
  isRunning,
  laneName,
  outcomeEvent,
  outcomePosition,
  packageLink,
  type RunEvent,
  spanMs,
  spanName,
  spanTone,
  useRun,
} from "./context";
import { EventList } from "./events";
import { LiveSpanView } from "./live";
import { PackageControls } from "./steering";

const MAX_NEEDS_LISTED = 30;

export function Inspector() {
  const run = useRun();
  const { selectedEvent = -1, selectedPackage } = run;
  const panel = useRef<HTMLElement>(null);
  const event = eventAt(run.rows, selectedEvent);
  const index = run.report.packages.findIndex(({ id }) => id === selectedPackage);
  const close = () => location.assign(link("runs", run.id));
  useKeys({ Escape: close });
  useFocusOnSelection(panel, selectedPackage ?? selectedEvent);
  return (
    <aside ref={panel} id="inspector" aria-label="Details" tabIndex={-1}>
      <header>
        <small>{event ? `Event ${selectedEvent + 1} of ${run.rows.length}` : "Package"}</small>
        <CopyButton text={location.href} label="Copy link" />
        <button type="button" class="quiet" onClick={close}>
          Close
        </button>
      </header>
      <div key={selectedPackage ?? selectedEvent} class="stack padded">
        {event && <EventPanel position={selectedEvent} event={event} />}
        {index >= 0 && <PackagePanel index={index} />}
        {!event && index < 0 && <p class="empty">This run has nothing by that name.</p>}
      </div>
    </aside>
  );
}

/**
 * Moves the focus into the panel whenever something else is selected. When the panel closes, the
 * focus returns to the link outside it that was used last.
 */
function useFocusOnSelection(panel: RefObject<HTMLElement | null>, selection: string | number) {
  const opener = useRef<Element | null>(null);
  useLayoutEffect(() => {
    const focused = document.activeElement;
    if (focused !== document.body && !panel.current?.contains(focused)) opener.current = focused;
    panel.current?.focus({ preventScroll: true });
    panel.current?.scrollTo(0, 0);
  }, [panel, selection]);
  useLayoutEffect(
    () => () => {
      if (opener.current instanceof HTMLElement) opener.current.focus({ preventScroll: true });
    },
    [],
  );
}

function EventPanel({ position, event }: { position: number; event: RunEvent }) {
  const run = useRun();
  const { lane, category } = event;
  const span = run.spans[event.span ?? -1];
  const { value: details, error } = useDocument<LaneDetails>(
    run.id,
    `lanes/${lane}`,
    run.lanes[lane]?.events,
  );
  const detail = details?.events.find((candidate) => candidate.position === position);
  const call = details?.calls.findLast(({ started, ended, context, reply }) =>
    [started, ended, context, reply].includes(position),
  );
  // Selecting the first event of a span shows the whole span.
  const showsSpan = span?.started === position;
  return (
    <>
      {showsSpan ? (
        <h2>{spanName(run, span)}</h2>
      ) : (
        <>
          <p class="muted">
            <span class={`category ${category}`}>{category}</span>{" "}
            {span ? (
              <a href={eventLink(run, span.started)}>{spanName(run, span)}</a>
            ) : (
              laneName(run, lane)
            )}{" "}
            at {duration(event.clockMs)}
          </p>
          <h2 class={event.severity}>{event.description}</h2>
        </>
      )}
      {run.spans
        .filter((other) => other.decided === position && other !== span)
        .map((decided) => (
          <a key={decided.started} class="event-link" href={eventLink(run, decided.started)}>
            <small>It decides the outcome of</small>
            {spanName(run, decided)}
          </a>
        ))}
      {!details || !detail ? (
        <Placeholder error={error} />
      ) : (
        <>
          {showsSpan && <SpanPanel span={span} details={details} />}
          {call && <CallPanel call={call} details={details} />}
          {!showsSpan && !call && <Attachments events={[detail]} />}
          <AttachmentView
            attachment={{
              label: "As recorded",
              style: "context",
              text: JSON.stringify(detail.record, null, 2),
            }}
            isOpen={!showsSpan && !call && !detail.attachments}
          />
        </>
      )}
    </>
  );
}

/** Shows the events' attachments without duplicates. Those of `collapsedStyle` start closed. */
function Attachments({
  events,
  collapsedStyle,
}: {
  events: EventDetails[];
  collapsedStyle?: string;
}) {
  const all = events.flatMap((event) => event.attachments ?? []);
  const distinct = new Map(
    all.map((attachment) => [textKey(attachment) ?? inlineText(attachment), attachment]),
  );
  const claim = all.filter(({ style }) => style === "claim").map(inlineText)[0];
  const evidence = events.find(({ record }) => record.kind === "check_finished")?.record;
  return (
    <>
      {evidence && (
        <Facts
          facts={[
            ["State", String(evidence.state)],
            ["Tree", String(evidence.tree)],
          ]}
        />
      )}
      {[...distinct].map(([key, attachment]) =>
        claim && attachment.style === "output" ? (
          <OutputUnlessRepeated key={key} claim={claim} attachment={attachment} />
        ) : (
          <AttachmentView
            key={key}
            attachment={attachment}
            isOpen={attachment.style !== collapsedStyle}
          />
        ),
      )}
    </>
  );
}

function SpanPanel({ span, details }: { span: SpanView; details: LaneDetails }) {
  const run = useRun();
  const isWithin = (position: number) =>
    run.spans[eventAt(run.rows, position)?.span ?? -1] === span;
  const events = details.events.filter(({ position }) => isWithin(position));
  const keyEvents = [span.started, span.ended, span.decided];
  const elapsed = duration(spanMs(run, span));
  const id = run.lanes[span.lane]?.package;
  const isViolation = ({ attachments }: EventDetails) =>
    attachments?.some(({ style }) => style === "violation");
  return (
    <>
      {span.ended !== null && (
        <a class={`event-link ${spanTone(run, span)}`} href={eventLink(run, outcomePosition(span))}>
          {outcomeEvent(run, span)?.description}
        </a>
      )}
      <Facts
        facts={[
          ["Time", span.is_critical ? `${elapsed}, on the critical path` : elapsed],
          !span.check && ["Cost", cost(span.cost)],
          tokens(span.cost) && ["Tokens", tokens(span.cost)],
        ]}
      />
      {isRunning(run, span) && !isSaved && <LiveSpanView span={span} />}
      {isRunning(run, span) && id && <PackageControls id={id} />}
      <Attachments
        events={events.filter((event) => keyEvents.includes(event.position) || isViolation(event))}
        collapsedStyle="prompt"
      />
      <Calls calls={details.calls.filter((call) => isWithin(call.started))} />
      <EventList title="Steps" positions={events.map(({ position }) => position)} />
    </>
  );
}

function PackagePanel({ index }: { index: number }) {
  const run = useRun();
  const report = run.report.packages[index];
  const plan = run.packages[index];
  if (!report || !plan) return null;
  const { agents = [], candidates, revisions = 0 } = report;
  const spans = run.spans.filter((span) => run.lanes[span.lane]?.package === report.id);
  return (
    <>
      <h2>
        {report.id} <StateBadge name={report.state} />
      </h2>
      {plan.note && <p class="muted">{plan.note}</p>}
      <Facts
        facts={[
          ["Task", plan.task || "none"],
          ...plan.facts,
          agents.length > 0 && ["By agent", agents.map(describeAgent).join("\n")],
          candidates && ["Candidates", describeCandidates(candidates)],
          revisions > 0 && [
            "Review",
            `${count(revisions, "revision")} asked for, and ${report.revised ? "a revision" : "the original"} was kept`,
          ],
          ["Cost", cost(report.cost)],
        ]}
      />
      <PackageControls id={report.id} />
      {spans.length > 0 && <h3>Attempts and checks</h3>}
      {spans.map((span) => (
        <a
          key={span.started}
          class={`event-link ${spanTone(run, span)}`}
          href={eventLink(run, span.started)}
        >
          <small>{spanName(run, span)}</small>
          {outcomeEvent(run, span)?.description}
        </a>
      ))}
      <Needs needs={plan.needs} />
    </>
  );
}

function describeAgent(agent: AgentReport): string {
  if (agent.attempts === 0) return `${agent.name}: no attempt`;
  const outcome = agent.succeeded ? ", succeeded" : "";
  return `${agent.name}: ${count(agent.attempts, "attempt")}, ${cost(agent.cost)}${outcome}`;
}

function describeCandidates({ chosen, results, by_judge }: CandidatesReport): string {
  const chooser = by_judge ? " by the judge, among equally good ones" : "";
  return `${chosen} of ${results.length} was chosen${chooser}`;
}

function Needs({ needs }: { needs: Dependency[] }) {
  const run = useRun();
  return needs.length === 0 ? null : (
    <>
      <h3>Comes after {count(new Set(needs.map((need) => need.package)).size, "package")}</h3>
      <ul>
        {needs.slice(0, MAX_NEEDS_LISTED).map((need) => (
          <li key={`${need.package}/${need.kind}`}>
            <a href={packageLink(run, need.package)}>{need.package}</a>, {need.explanation}
          </li>
        ))}
        {needs.length > MAX_NEEDS_LISTED && (
          <li class="muted">and {needs.length - MAX_NEEDS_LISTED} more</li>
        )}
      </ul>
    </>
  );
}
