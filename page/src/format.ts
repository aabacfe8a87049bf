// Formats numbers, dates and states for display.

import type { Cost, Severity } from "./documents";

/** The CSS class that gives an element its colour. */
export type Tone = Severity | "busy";

const integerFormat = new Intl.NumberFormat("en");
const compactFormat = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumFractionDigits: 1,
});

export const number = (value: number) => integerFormat.format(value);
export const count = (value: number, noun: string) =>
  `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const date = (atMs: number) =>
  new Date(atMs).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Formats whole cents, or uses more digits if a small amount would otherwise look like zero. */
export function usd(micros: number): string {
  const digits = micros === 0 || micros >= 10_000 ? 2 : micros >= 100 ? 4 : 6;
  return `$${(micros / 1e6).toFixed(digits)}`;
}

/** Formats a cost. An estimate starts with `~`. */
export const cost = (spent: Cost) => (spent.exact ? "" : "~") + usd(spent.usd_micros);

/** Returns an empty text if no tokens were counted, as for a command that reports only dollars. */
export function tokens(spent: Cost): string {
  if (spent.input_tokens + spent.output_tokens === 0) return "";
  const input = compactFormat.format(spent.input_tokens);
  const output = compactFormat.format(spent.output_tokens);
  return `${input} in, ${output} out`;
}

export function duration(ms: number): string {
  const seconds = Math.floor(ms / 1000);
  const twoDigits = (value: number) => String(Math.floor(value) % 60).padStart(2, "0");
  if (ms === 0) return "0s";
  if (ms < 1000) return `${Math.round(ms)}ms`;
  if (seconds < 60) return `${Number((ms / 1000).toFixed(2))}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m${twoDigits(seconds)}s`;
  return `${Math.floor(seconds / 3600)}h${twoDigits(seconds / 60)}m`;
}

/** Formats a time that is still changing, in whole seconds. */
export const wholeDuration = (ms: number) => duration(Math.max(0, ms - (ms % 1000)));

/** Returns the colour for the state of a run, a package or a criterion. */
export function toneOf(state: string): Tone {
  if (["verified", "passed", "pass", "complete"].includes(state)) return "good";
  if (["failed", "fail", "set aside"].includes(state)) return "bad";
  if (["running", "checking", "drafting"].includes(state)) return "busy";
  return ["waiting", "skipped", "queued"].includes(state) ? "plain" : "warning";
}
