// Shows an event's prompts, outputs, diffs and claims. A text is loaded when it is first shown.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useDocument } from "../api";
import { Alert } from "../components";
import { UnifiedDiff } from "../diff/unified-diff";
import type { Attachment, LoadedText } from "../documents";
import { count } from "../format";
import { eventLink, useRun } from "./context";

const TAIL_LINES = 8;
const END_MARGIN_PX = 8;
const CLAIM_NOTE = "the agent's own words, which are not evidence";

/** An attachment has either its text, or the key under which the text can be loaded. */
export const inlineText = (attachment: Attachment) =>
  "text" in attachment ? attachment.text : undefined;
export const textKey = (attachment: Attachment) =>
  "key" in attachment ? attachment.key : undefined;

function useText(key?: string) {
  const { value, error } = useDocument<LoadedText>(useRun().id, key && `texts/${key}`);
  return { text: value?.text, error };
}

/**
 * Shows what a command has printed. It is scrolled to its end, which is where a command says why it
 * failed. As more text arrives it stays at the end, unless the user has scrolled up.
 */
export function Output({ text, class: className }: { text: string; class?: string }) {
  const element = useRef<HTMLPreElement>(null);
  const box = element.current;
  // This is measured before the new text is drawn.
  const isAtEnd = !box || box.scrollHeight - box.scrollTop - box.clientHeight < END_MARGIN_PX;
  useLayoutEffect(() => {
    if (isAtEnd) element.current?.scrollTo(0, element.current.scrollHeight);
  });
  return (
    <pre ref={element} class={className}>
      {text.trimEnd()}
    </pre>
  );
}

/** Shows the last lines of an event's output, with a link to the rest. */
export function OutputTail({ name, event }: { name: string; event: number }) {
  const run = useRun();
  const text = useText(name).text?.trimEnd();
  if (!text) return null;
  const lines = text.split("\n");
  return (
    <>
      {lines.length > TAIL_LINES && (
        <small>
          <a href={eventLink(run, event)}>{count(lines.length - TAIL_LINES, "earlier line")}</a>
        </small>
      )}
      <Output class="tail" text={lines.slice(-TAIL_LINES).join("\n")} />
    </>
  );
}

/** Shows an agent's output, unless the output only repeats the agent's claim. */
export function OutputUnlessRepeated({
  claim,
  attachment,
}: {
  claim: string;
  attachment: Attachment;
}) {
  const { text, error } = useText(textKey(attachment));
  if (error) return <Alert error={error} />;
  if (text === undefined || text.trim() === claim.trim()) return null;
  return <AttachmentView attachment={{ label: attachment.label, style: attachment.style, text }} />;
}

export function AttachmentView({
  attachment,
  isOpen = true,
}: {
  attachment: Attachment;
  isOpen?: boolean;
}) {
  const { label, style } = attachment;
  const [wasOpened, setWasOpened] = useState(isOpen);
  if (style === "violation") return <p class="violation">Violation: {inlineText(attachment)}</p>;
  return (
    <details class={`text ${style}`} open={isOpen || undefined} onToggle={() => setWasOpened(true)}>
      <summary>
        {label} {["claim", "reply"].includes(style) && <small>{CLAIM_NOTE}</small>}
      </summary>
      {wasOpened && <Content attachment={attachment} />}
    </details>
  );
}

function Content({ attachment }: { attachment: Attachment }) {
  const { text = inlineText(attachment), error } = useText(textKey(attachment));
  if (error) return <Alert error={error} />;
  if (!text) return <pre class="muted">{text === undefined ? "Loading…" : "Empty."}</pre>;
  if (attachment.style === "diff") return <UnifiedDiff text={text} />;
  return attachment.style === "output" ? <Output text={text} /> : <pre>{text.trimEnd()}</pre>;
}
