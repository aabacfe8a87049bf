// Small components that several screens use.

import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import type { LoadError } from "./api";
import { toneOf } from "./format";
import { useKeys } from "./route";

/** A coloured badge with the name of a state. */
export function StateBadge({ name }: { name: string }) {
  return <span class={`state ${toneOf(name)}`}>{name}</span>;
}

interface CardProps {
  id: string;
  title: string;
  tools?: ComponentChildren;
  children: ComponentChildren;
}

export function Card({ id, title, tools, children }: CardProps) {
  return (
    <section id={id} class="card" aria-label={title} tabIndex={-1}>
      <header>
        <h2>{title}</h2>
        <div class="tools">{tools}</div>
      </header>
      {children}
    </section>
  );
}

type Fact = [label: string, value: string];

/** A list of labelled values. Falsy entries are skipped, so that an entry can be conditional. */
export function Facts({ facts }: { facts: (Fact | false | null | undefined | "")[] }) {
  return (
    <dl class="facts">
      {facts.map(
        (fact) =>
          fact && (
            <div key={fact[0]}>
              <dt>{fact[0]}</dt>
              <dd>{fact[1]}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

interface ChoiceProps<T> {
  options: readonly T[];
  chosen: T;
  choose: (option: T) => void;
}

/** A row of buttons of which exactly one is selected. */
export function Choice<T extends string>({ options, chosen, choose }: ChoiceProps<T>) {
  return (
    <div class="choice">
      {options.map((option) => (
        <button
          key={option}
          type="button"
          aria-pressed={option === chosen}
          onClick={() => choose(option)}
        >
          {option}
        </button>
      ))}
    </div>
  );
}

interface CheckboxProps {
  label: string;
  isChecked: boolean;
  set: (isChecked: boolean) => void;
}

export function Checkbox({ label, isChecked, set }: CheckboxProps) {
  return (
    <label class="checkbox">
      <input type="checkbox" checked={isChecked} onChange={() => set(!isChecked)} />
      {label}
    </label>
  );
}

/** Whether the keys are Ctrl+Enter or Cmd+Enter, which send the text of a box with several lines. */
export const isSendKey = (event: KeyboardEvent) =>
  event.key === "Enter" && (event.ctrlKey || event.metaKey);

interface SearchFieldProps {
  label: string;
  text: string;
  change: (text: string) => void;
}

/** A search field, which the `/` key focuses. */
export function SearchField({ label, text, change }: SearchFieldProps) {
  const field = useRef<HTMLInputElement>(null);
  useKeys({ "/": () => field.current?.focus() });
  return (
    <input
      ref={field}
      type="search"
      aria-label={label}
      placeholder={`${label}  /`}
      value={text}
      onInput={(event) => change(event.currentTarget.value)}
    />
  );
}

/** Splits the text of a search field into lowercase words. */
export const searchWords = (text: string) => text.toLowerCase().split(/\s+/).filter(Boolean);

export function containsAllWords(words: string[], text: string): boolean {
  const lower = text.toLowerCase();
  return words.every((word) => lower.includes(word));
}

export function CopyButton({ text, label = "Copy" }: { text: string; label?: string }) {
  const [copied, setCopied] = useState<string>();
  // Browsers offer the clipboard only to secure pages.
  if (!navigator.clipboard) return null;
  return (
    <button
      type="button"
      class="quiet"
      onClick={() => navigator.clipboard.writeText(text).then(() => setCopied(text))}
    >
      {copied === text ? "Copied" : label}
    </button>
  );
}

/** Shows a loading message or an error in place of a missing document. */
export function Placeholder({ error }: { error?: LoadError }) {
  return error ? <Alert error={error} /> : <p class="empty">Loading…</p>;
}

export function Alert({ error }: { error?: Error }) {
  return error ? (
    <p class="alert" role="alert">
      {error.message}
    </p>
  ) : null;
}
