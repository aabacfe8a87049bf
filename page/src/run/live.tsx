// What the run is doing now: its running agents and checks, with their output and their edits.

import { useContext, useMemo, useState } from "preact/hooks";
import { Card } from "../components";
import { UnifiedDiff } from "../diff/unified-diff";
import type { SpanView } from "../documents";
import { count, wholeDuration } from "../format";
import { Output } from "./attachments";
import {
  eventLink,
  isRunning,
  outcomeEvent,
  type Run,
  spanMs,
  spanName,
  spanTone,
  useRun,
} from "./context";
import { LiveContext } from "./live-state";
import { PackageControls } from "./steering";

/**
 * Returns the span to show in place of the one that the user chose. That is the same span while it
 * runs, and then the latest span of its lane, so that the card never jumps to another package.
 */
function successorOf(run: Run, started: number | undefined): SpanView | undefined {
  const chosen = run.spans.find((span) => span.started === started);
  if (!chosen || isRunning(run, chosen)) return chosen;
  return run.spans.findLast((span) => span.lane === chosen.lane);
}

export function Now() {
  const run = useRun();
  const live = useContext(LiveContext);
  const [chosen, setChosen] = useState<number>();
  // In the order of the lanes, a package keeps its place when its next attempt starts.
  const running = run.unfinished_spans
    .flatMap((index) => run.spans[index] ?? [])
    .filter((span) => isRunning(run, span))
    .sort((a, b) => a.lane - b.lane);
  const shown = successorOf(run, chosen) ?? running.find((span) => !span.check) ?? running[0];
  const id = shown && run.lanes[shown.lane]?.package;
  const checks = running.filter((span) => span.check).length;
  const tools = (
    <small>
      {count(running.length - checks, "agent")} and {count(checks, "check")}
    </small>
  );
  return (
    <Card id="now" title="Now" tools={tools}>
      <div class="running">
        {running.map((span) => (
          <button
            key={span.started}
            type="button"
            aria-pressed={span === shown}
            onClick={() => setChosen(span.started)}
          >
            <span class="name">{spanName(run, span)}</span>
            <small class="description">{live.get(span.started)?.action}</small>
            <small class="figure">{wholeDuration(spanMs(run, span))}</small>
          </button>
        ))}
      </div>
      {shown ? (
        // Once the user reads or types here, the card stays with this lane.
        <div
          class="stack padded"
          onFocusIn={() => setChosen(shown.started)}
          onPointerDown={() => setChosen(shown.started)}
        >
          <a class={`event-link ${spanTone(run, shown)}`} href={eventLink(run, shown.started)}>
            {spanName(run, shown)}
            {!isRunning(run, shown) && <small>{outcomeEvent(run, shown)?.description}</small>}
          </a>
          <LiveSpanView key={shown.started} span={shown} />
          {id && <PackageControls key={id} id={id} />}
        </div>
      ) : (
        <p class="empty">No agent or check is running at this moment.</p>
      )}
    </Card>
  );
}

/** Shows the output of an agent or a check as it arrives, and an attempt's edits so far. */
export function LiveSpanView({ span }: { span: SpanView }) {
  const live = useContext(LiveContext).get(span.started);
  const patch = live?.patch;
  // The page renders again with each new line of output, but a diff is expensive to draw.
  const diff = useMemo(() => patch && <UnifiedDiff text={patch} />, [patch]);
  return (
    <div class="live">
      <section class="text" aria-label="Output so far">
        <h4>Output so far</h4>
        {live?.output ? <Output text={live.output} /> : <pre class="muted">Nothing yet.</pre>}
      </section>
      {span.is_attempt && (
        <section class="text" aria-label="Edits so far">
          <h4>Edits so far</h4>
          {diff ? <div class="edits">{diff}</div> : <pre class="muted">Nothing yet.</pre>}
        </section>
      )}
    </div>
  );
}
