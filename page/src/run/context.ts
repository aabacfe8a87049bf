// The run that is on the screen, and helpers that describe its parts and link to them.

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { isSaved } from "../api";
import type { EventCategory, EventRow, Overview, Severity, SpanView } from "../documents";
import type { Tone } from "../format";
import { link } from "../route";

/** A run's overview, together with what the user has selected. */
export interface Run extends Overview {
  id: string;
  /** The value of `performance.now()` when the overview arrived. */
  receivedAtMs: number;
  /** The position of the selected event. */
  selectedEvent?: number;
  selectedPackage?: string;
}

/** An `EventRow` with named fields. */
export interface RunEvent {
  clockMs: number;
  lane: number;
  span: number | null;
  category: EventCategory;
  severity: Severity;
  description: string;
}

export const RunContext = createContext<Run | null>(null);

export function useRun(): Run {
  const run = useContext(RunContext);
  if (!run) throw new Error("no run is on the screen");
  return run;
}

export function toEvent([
  clockMs,
  lane,
  span,
  category,
  severity,
  description,
]: EventRow): RunEvent {
  return { clockMs, lane, span, category, severity, description };
}

/** Returns the event at a position in the log, or `undefined` if there is none. */
export function eventAt(rows: EventRow[], position: number | undefined): RunEvent | undefined {
  const row = rows[position ?? -1];
  return row && toEvent(row);
}

/** In links, events are numbered from 1, as they are in the HTTP API's event stream. */
export const eventLink = (run: Run, position: number) =>
  link("runs", run.id, "event", position + 1);
export const packageLink = (run: Run, id: string) => link("runs", run.id, "package", id);

export const laneName = (run: Run, lane: number) =>
  run.lanes[lane]?.name.replace(/^worker\//, "") ?? "";
export const spanName = (run: Run, span: SpanView) =>
  `${laneName(run, span.lane)} · ${span.name}${span.is_chosen ? " (chosen)" : ""}`;

/** Returns the position of the event that best describes the outcome of a span. */
export const outcomePosition = (span: SpanView) => span.decided ?? span.ended ?? span.started;
export const outcomeEvent = (run: Run, span: SpanView) => eventAt(run.rows, outcomePosition(span));

/** Whether the run is waiting for an answer or an approval. */
export const needsUser = (run: Run) => run.requests.length + run.refused_hosts.length > 0;

export const isRunning = (run: Run, span: SpanView) =>
  span.to_ms === null && run.state === "running";
export const spanMs = (run: Run, span: SpanView) => (span.to_ms ?? clockMs(run)) - span.from_ms;

export function spanTone(run: Run, span: SpanView): Tone {
  if (isRunning(run, span)) return "busy";
  return span.ended === null ? "warning" : (outcomeEvent(run, span)?.severity ?? "plain");
}

/** Returns the run's clock. It does not depend on the browser's own idea of the date. */
export function clockMs(run: Run): number {
  if (run.state !== "running" || isSaved) return run.clock_ms;
  return run.clock_ms + performance.now() - run.receivedAtMs;
}
