// The timeline of attempts, checks and the merge gate. Its axis is the run's clock, which leaves
// out the time during which no supervisor drove the run.

import { useMemo, useState } from "preact/hooks";
import { Card, Choice } from "../components";
import type { EventRow, LaneSummary, SpanView } from "../documents";
import { duration } from "../format";
import { VirtualList } from "../virtual-list";
import {
  clockMs,
  eventAt,
  eventLink,
  laneName,
  packageLink,
  spanName,
  spanTone,
  useRun,
} from "./context";

const ZOOMS = ["1×", "4×", "16×"];
const FILTERS = ["all lanes", "critical lanes"];
const VISIBLE_TICKS = 7;
const TICK_STEPS_SECONDS = [
  0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 21_600,
];

/** One row of the timeline. A lane has several rows if its spans overlap. */
interface Track {
  lane: number;
  isFirst: boolean;
  spans: SpanView[];
  /** The positions of the events that are drawn as points. */
  marks: number[];
}

function tracksOf(spans: SpanView[], marks: number[], rows: EventRow[]): Track[] {
  const byLane: Track[][] = [];
  const tracksIn = (lane: number) => {
    byLane[lane] ??= [{ lane, isFirst: true, spans: [], marks: [] }];
    return byLane[lane];
  };
  for (const span of spans) {
    const tracks = tracksIn(span.lane);
    const isFree = ({ spans }: Track) =>
      spans.length === 0 || (spans.at(-1)?.to_ms ?? Infinity) <= span.from_ms;
    const free = tracks.find(isFree);
    if (free) free.spans.push(span);
    else tracks.push({ lane: span.lane, isFirst: false, spans: [span], marks: [] });
  }
  for (const mark of marks) tracksIn(eventAt(rows, mark)?.lane ?? 0)[0]?.marks.push(mark);
  return byLane.flat();
}

/** Moves the tracks of a package's candidates and of its review next to its first track. */
function groupedByPackage(tracks: Track[], lanes: LaneSummary[]): Track[] {
  const groups = new Map<string | number, Track[]>();
  for (const track of tracks) {
    const key = lanes[track.lane]?.package ?? track.lane;
    groups.set(key, [...(groups.get(key) ?? []), track]);
  }
  return [...groups.values()].flat();
}

export function Timeline() {
  const run = useRun();
  const { spans, gate_events: gateEvents, control_events: controlEvents, rows, lanes } = run;
  const [zoom, setZoom] = useState("1×");
  const [filter, setFilter] = useState("all lanes");
  const tracks = useMemo(() => {
    const all = tracksOf(spans, [...gateEvents, ...controlEvents], rows);
    return groupedByPackage(all, lanes).filter(
      (track) => filter === "all lanes" || track.spans.some((span) => span.is_critical),
    );
  }, [spans, gateEvents, controlEvents, rows, lanes, filter]);

  const endMs = Math.max(clockMs(run), 1);
  const width = Number.parseInt(zoom, 10);
  const percent = (ms: number) => `${(100 * ms) / endMs}%`;
  const stepMs =
    1000 *
    (TICK_STEPS_SECONDS.find((step) => step * 1000 * VISIBLE_TICKS * width >= endMs) ?? 86_400);
  const ticks = Array.from({ length: Math.round(endMs / stepMs) }, (_, index) => index * stepMs);
  const selected = eventAt(rows, run.selectedEvent);

  const axis = (
    <div class="track axis">
      <span class="lane" />
      <div>
        {ticks.map((ms) => (
          <small key={ms} style={{ left: percent(ms) }}>
            {duration(ms)}
          </small>
        ))}
      </div>
    </div>
  );
  const row = ({ lane, isFirst, spans: trackSpans, marks }: Track) => {
    const id = run.lanes[lane]?.package;
    const name = isFirst && laneName(run, lane);
    return (
      <div key={`${lane}/${trackSpans[0]?.started}`} class="track">
        <span class="lane" title={name || undefined}>
          {id && name ? (
            <a class="name" href={packageLink(run, id)}>
              {name}
            </a>
          ) : (
            <span class="name">{name}</span>
          )}
          {trackSpans.some((span) => span.is_chosen) && <small>chosen</small>}
        </span>
        <div style={{ backgroundSize: `${percent(stepMs)} 100%` }}>
          {run.resumptions.map(({ event, pause_ms }) => (
            <i
              key={event}
              class="pause"
              style={{ left: percent(eventAt(rows, event)?.clockMs ?? 0) }}
              title={`Paused for ${duration(pause_ms)}`}
            />
          ))}
          {trackSpans.map((span) => {
            const lengthMs = (span.to_ms ?? endMs) - span.from_ms;
            const classes = [
              "bar",
              spanTone(run, span),
              span.check && "check",
              span.is_critical && "critical",
            ];
            return (
              <a
                key={span.started}
                class={classes.filter(Boolean).join(" ")}
                style={{ left: percent(span.from_ms), width: percent(lengthMs) }}
                href={eventLink(run, span.started)}
                title={`${spanName(run, span)} · ${duration(lengthMs)}`}
                aria-current={span === spans[selected?.span ?? -1]}
              >
                <span>{span.check ?? span.name}</span>
              </a>
            );
          })}
          {marks.map((position) => {
            const event = eventAt(rows, position);
            return (
              <a
                key={position}
                class={`mark ${event?.severity}`}
                style={{ left: percent(event?.clockMs ?? 0) }}
                href={eventLink(run, position)}
                title={event?.description}
              >
                <span hidden>{event?.description}</span>
              </a>
            );
          })}
        </div>
      </div>
    );
  };
  const tools = (
    <>
      <span class="key critical">critical path</span>
      <Choice options={FILTERS} chosen={filter} choose={setFilter} />
      <Choice options={ZOOMS} chosen={zoom} choose={setZoom} />
    </>
  );
  const reveal = tracks.findIndex(({ lane }) => lane === selected?.lane);
  const failure = run.earliest_failure;
  const notableLane =
    failure && !failure.is_recovered
      ? eventAt(rows, failure.event)?.lane
      : spans[run.unfinished_spans[0] ?? -1]?.lane;
  return (
    <Card id="timeline" title="Timeline" tools={tools}>
      {tracks.length === 0 ? (
        <p class="empty">Nothing has started.</p>
      ) : (
        <VirtualList
          items={tracks}
          row={row}
          head={axis}
          height={15}
          width={width}
          reveal={reveal}
          revealAtFirst={tracks.findIndex(({ lane }) => lane === notableLane)}
        />
      )}
    </Card>
  );
}
