// Turns the user's comments into the request for one revision.

import { type Comment, type Drafts, type Place, writtenComments } from "./drafts";

/** Only the start of a longer line is quoted. */
const MAX_QUOTED_CHARS = 200;

export function describePlace({ path, line, removedFrom }: Place): string {
  if (!line) return path;
  return `${path}, ${removedFrom ? "removed line" : "line"} ${line.number}`;
}

/** Returns the text of the revision, and the packages that must act on it. */
export function toFeedback(drafts: Drafts): { text: string; packages: string[] } {
  const comments = writtenComments(drafts).sort(
    (a, b) => a.path.localeCompare(b.path) || (a.line?.number ?? 0) - (b.line?.number ?? 0),
  );
  const packages = [...new Set(comments.flatMap((comment) => comment.package ?? []))];
  // Every package gets the whole text, so with several packages each comment names its own.
  const isShared = packages.length > 1;
  const paragraphs = [
    drafts.note.trim(),
    isShared ? "Each comment below names a package. Act only on those for your package." : "",
    ...comments.map((comment) => toParagraph(comment, isShared)),
  ];
  return { text: paragraphs.filter(Boolean).join("\n\n"), packages };
}

function toParagraph(comment: Comment, namesPackage: boolean): string {
  const owner = namesPackage && comment.package ? ` (package ${comment.package})` : "";
  const code = [...(comment.line?.code.trim() ?? "")].slice(0, MAX_QUOTED_CHARS).join("");
  const lines = [`${describePlace(comment)}${owner}:`, code && `> ${code}`, comment.text.trim()];
  return lines.filter(Boolean).join("\n");
}
