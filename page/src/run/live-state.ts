// Receives the output and the edits of running agents and checks, which are not in the log yet.

import { createContext } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { fetchResponse, isSaved } from "../api";
import type { LiveUpdate } from "../documents";
import { eventAt, type Run } from "./context";

const RECONNECT_MS = 1000;
/** How much of the end of each output is kept. */
const MAX_OUTPUT_CHARS = 60_000;
/** The latest agents and checks that have ended are kept, because the user may still be reading. */
const MAX_ENDED = 20;

/** What one agent or check has printed and edited so far. */
export interface LiveSpan {
  output: string;
  /** One line about what it is doing. */
  action: string;
  patch: string;
}

/** The key is the position of the event that started the span. */
export type LiveSpans = ReadonlyMap<number, LiveSpan>;

export const LiveContext = createContext<LiveSpans>(new Map());

/**
 * Follows a running run. A hidden tab lets go of its stream, because a browser opens only six
 * connections to a server, and because the run looks for edits only while somebody watches.
 */
export function useLiveSpans(run: Run): LiveSpans {
  const [spans, setSpans] = useState<LiveSpans>(new Map());
  const [isVisible, setIsVisible] = useState(!document.hidden);
  useEffect(() => {
    const listener = () => setIsVisible(!document.hidden);
    document.addEventListener("visibilitychange", listener);
    return () => document.removeEventListener("visibilitychange", listener);
  }, []);
  const latestRun = useRef(run);
  latestRun.current = run;
  const isFollowing = !isSaved && isVisible && run.state === "running";
  useEffect(() => {
    if (!isFollowing) return;
    const connection = new AbortController();
    (async () => {
      while (!connection.signal.aborted) {
        // Each stream starts again with all that the server has of the running spans.
        const received = new Map<number, LiveSpan>();
        await readStream(`runs/${run.id}/live`, connection.signal, (updates) => {
          for (const update of updates) apply(received, update);
          forgetOldSpans(received, latestRun.current);
          setSpans(new Map(received));
        }).catch(() => {
          // The overview is loaded from the same server, and the screen shows its errors.
        });
        await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
      }
    })();
    return () => connection.abort();
  }, [run.id, isFollowing]);
  return spans;
}

/** Reads server-sent events. `EventSource` cannot do this, because it cannot send the token. */
async function readStream(
  path: string,
  signal: AbortSignal,
  onUpdates: (updates: LiveUpdate[]) => void,
) {
  const response = await fetchResponse(path, { signal });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
    const events = (unfinished + chunk.value).split("\n\n");
    unfinished = events.pop() ?? "";
    const messages = events.filter((event) => event.startsWith("data:"));
    if (messages.length > 0)
      onUpdates(messages.flatMap((message) => JSON.parse(message.slice("data:".length))));
  }
}

function apply(spans: Map<number, LiveSpan>, update: LiveUpdate) {
  const earlier = spans.get(update.started) ?? { output: "", action: "", patch: "" };
  const output = earlier.output + update.output;
  spans.set(update.started, {
    output: output.length > MAX_OUTPUT_CHARS ? `…${output.slice(-MAX_OUTPUT_CHARS)}` : output,
    action: update.action ?? earlier.action,
    patch: update.patch ?? earlier.patch,
  });
}

function forgetOldSpans(spans: Map<number, LiveSpan>, run: Run) {
  const endOf = (started: number) => run.spans[eventAt(run.rows, started)?.span ?? -1]?.ended ?? 0;
  const latestFirst = [...spans.keys()].filter(endOf).sort((a, b) => endOf(b) - endOf(a));
  for (const started of latestFirst.slice(MAX_ENDED)) spans.delete(started);
}
