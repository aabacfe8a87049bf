// The boxes in which the user writes comments, and the card that sends them as one revision.

import { useLayoutEffect, useRef } from "preact/hooks";
import { Alert, Card } from "../components";
import { count } from "../format";
import {
  type Comment,
  type DraftEditor,
  type Drafts,
  hasText,
  placeKey,
  writtenComments,
} from "./drafts";
import { describePlace, toFeedback } from "./feedback";
import { useReviewAction } from "./use-action";

interface CommentBoxProps {
  comment: Comment;
  editor: DraftEditor;
}

/** A comment below its line, or at the top of its file. A new comment takes the focus. */
export function CommentBox({ comment, editor }: CommentBoxProps) {
  const field = useRef<HTMLTextAreaElement>(null);
  useLayoutEffect(() => {
    if (field.current?.value === "") field.current.focus();
  }, []);
  return (
    <div class="comment">
      <textarea
        ref={field}
        aria-label={`Comment on ${describePlace(comment)}`}
        placeholder="What should change here?"
        value={comment.text}
        onInput={(event) => editor.write(comment, event.currentTarget.value)}
      />
      <button type="button" class="quiet" onClick={() => editor.remove(comment)}>
        Delete
      </button>
    </div>
  );
}

interface CommentsProps {
  commit: string;
  drafts: Drafts;
  editor: DraftEditor;
  isStored: boolean;
  reveal: (path: string) => void;
}

export function Comments({ commit, drafts, editor, isStored, reveal }: CommentsProps) {
  const { progress, error, isBusy, send } = useReviewAction(commit);
  const comments = writtenComments(drafts);
  const feedback = toFeedback(drafts);
  const revise = () =>
    send({ revise: feedback }, "Starting the revision…", () => editor.removeSent(drafts));
  return (
    <Card id="review-comments" title="Ask for changes">
      <div class="stack padded">
        {comments.length === 0 && (
          <p class="muted">Select a line's number to comment on that line.</p>
        )}
        {comments.map((comment) => (
          <div key={placeKey(comment)} class="listed-comment">
            <button type="button" class="quiet place" onClick={() => reveal(comment.path)}>
              {describePlace(comment)}
            </button>
            <button
              type="button"
              class="quiet"
              aria-label={`Delete the comment on ${describePlace(comment)}`}
              onClick={() => editor.remove(comment)}
            >
              ×
            </button>
            <p>{comment.text}</p>
          </div>
        ))}
        <textarea
          aria-label="Comment on the whole change"
          placeholder="A comment on the whole change"
          value={drafts.note}
          onInput={(event) => editor.writeNote(event.currentTarget.value)}
        />
        {!isStored && (
          <p class="alert">The browser cannot store these comments, so a reload would lose them.</p>
        )}
        <button type="button" disabled={isBusy || !hasText(drafts)} onClick={revise}>
          {progress ?? "Send as one revision"}
        </button>
        {hasText(drafts) && (
          <small>
            {feedback.packages.length > 0
              ? `This goes to ${count(feedback.packages.length, "package")}: ${feedback.packages.join(", ")}.`
              : "The planner chooses the packages, or else every package is offered this."}{" "}
            It starts a new run, with a new budget.
          </small>
        )}
        <Alert error={error} />
      </div>
    </Card>
  );
}
