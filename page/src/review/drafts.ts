// The comments that the user has written and not sent yet. The browser stores every keystroke.

import { useMemo, useState } from "preact/hooks";
import { useListener } from "../route";
import { withStorage } from "../storage";

/** The file or the line that a comment is about. */
export interface Place {
  path: string;
  /** The package that is to act on the comment. */
  package?: string;
  /** The line's number and text. A comment on a whole file has no line. */
  line?: { number: number; code: string };
  /** For a removed line, the commit that has the line. Any other line is in the run's result. */
  removedFrom?: string;
}

export interface Comment extends Place {
  text: string;
}

export interface Drafts {
  comments: Comment[];
  /** What the user says about the whole change. */
  note: string;
}

export interface DraftEditor {
  /** Sets the text of the comment at a place, and adds that comment if there is none. */
  write(place: Place, text: string): void;
  /** Adds an empty comment at a place, unless there is a comment already. */
  start(place: Place): void;
  remove(place: Place): void;
  writeNote(note: string): void;
  /** Removes what has been sent, and keeps what the user has written since. */
  removeSent(sent: Drafts): void;
}

export const placeKey = ({ path, line, removedFrom }: Place) =>
  JSON.stringify([path, line?.number, removedFrom]);

export const writtenComments = (drafts: Drafts) =>
  drafts.comments.filter(({ text }) => text.trim());

export const hasText = (drafts: Drafts) =>
  writtenComments(drafts).length > 0 || drafts.note.trim() !== "";

/** Returns a run's drafts, their editor, and whether the browser has stored the latest edit. */
export function useDrafts(run: string) {
  const key = `review-drafts/${run}`;
  const read = (): Drafts =>
    withStorage((storage) => JSON.parse(storage.getItem(key) ?? "")) ?? { comments: [], note: "" };
  const [state, setState] = useState(() => ({ drafts: read(), isStored: true }));
  // Another tab may show the same review.
  useListener("storage", (event) => {
    if (event.key === key) setState({ drafts: read(), isStored: true });
  });

  const editor = useMemo((): DraftEditor => {
    const edit = (change: (drafts: Drafts) => Partial<Drafts>) =>
      setState((before) => {
        const drafts = { ...before.drafts, ...change(before.drafts) };
        return { drafts, isStored: store(key, drafts) };
      });
    const isAt = (place: Place) => (comment: Comment) => placeKey(comment) === placeKey(place);
    const withComment = ({ comments }: Drafts, place: Place) =>
      comments.some(isAt(place)) ? comments : [...comments, { ...place, text: "" }];
    return {
      start: (place) => edit((drafts) => ({ comments: withComment(drafts, place) })),
      write: (place, text) =>
        edit((drafts) => ({
          comments: withComment(drafts, place).map((old) =>
            isAt(place)(old) ? { ...old, text } : old,
          ),
        })),
      remove: (place) =>
        edit(({ comments }) => ({ comments: comments.filter((old) => !isAt(place)(old)) })),
      writeNote: (note) => edit(() => ({ note })),
      removeSent: (sent) =>
        edit(({ comments, note }) => ({
          comments: comments.filter((old) => sent.comments.find(isAt(old))?.text !== old.text),
          note: note === sent.note ? "" : note,
        })),
    };
  }, [key]);
  return { ...state, editor };
}

function store(key: string, drafts: Drafts): boolean {
  const written = JSON.stringify({ ...drafts, comments: writtenComments(drafts) });
  const save = (storage: Storage) => {
    if (hasText(drafts)) storage.setItem(key, written);
    else storage.removeItem(key);
    return true;
  };
  return withStorage(save) ?? false;
}
