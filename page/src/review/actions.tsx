// The controls that merge, rebase or propose the reviewed change.

import { useCallback, useState } from "preact/hooks";
import { fetchDocument, usePolled } from "../api";
import { Alert, Checkbox } from "../components";
import type { AvailableActions, PullRequestState } from "../documents";
import { useRun } from "../run/context";
import { useReviewAction } from "./use-action";

/** Each poll asks git about the checkout, so this is slower than the run's own polling. */
const POLL_MS = 2500;

interface ActionsProps {
  commit: string;
  hasUnsentComments: boolean;
}

export function Actions({ commit, hasUnsentComments }: ActionsProps) {
  const { id, report } = useRun();
  const [actionsDone, setActionsDone] = useState(0);
  const load = useCallback(
    () => fetchDocument<AvailableActions>(`runs/${id}/review/actions?v=${actionsDone}`),
    [id, actionsDone],
  );
  const { value: available, error: loadError } = usePolled(load, POLL_MS);
  const { progress, error, isBusy, send } = useReviewAction(commit);
  const [squash, setSquash] = useState(false);
  const [draft, setDraft] = useState(false);
  const [hasMerged, setHasMerged] = useState(false);
  if (!available) return <Alert error={loadError} />;
  if (available.refusal)
    return <p class="muted">There is nothing to merge: {available.refusal}.</p>;

  const { checkout, has_uncommitted_base: isUncommitted, pull_request: pullRequest } = available;
  const isMerged = hasMerged || checkout?.is_merged;
  const canMerge = checkout && !checkout.has_moved && !isMerged;
  const canRebase = !isMerged && (!checkout || checkout.has_moved || isUncommitted);
  const canPropose =
    !isUncommitted && pullRequest?.state !== "opened" && !available.is_pull_request_queued;

  const refresh = () => setActionsDone((done) => done + 1);
  const isConfirmed = () =>
    !hasUnsentComments || confirm("Your comments have not been sent. Go on without them?");
  const merge = (branch: string) =>
    isConfirmed() &&
    send({ merge: { branch, squash } }, "Merging…", () => {
      // For any other run, the next poll finds the result on the branch.
      setHasMerged(isUncommitted);
      refresh();
    });
  const rebase = () => isConfirmed() && send("rebase", "Starting the rebase…");
  const propose = () =>
    isConfirmed() &&
    send({ pull_request: { draft } }, "Pushing the branch and opening the pull request…", refresh);

  return (
    <div id="review-actions" class="stack">
      <div class="tools">
        {canMerge && (
          <span class="tools">
            <button
              type="button"
              class="primary"
              disabled={isBusy}
              onClick={() => merge(checkout.branch)}
            >
              {isUncommitted ? "Apply to your files" : `Merge into ${checkout.branch}`}
            </button>
            {!isUncommitted && (
              <Checkbox label="as one commit" isChecked={squash} set={setSquash} />
            )}
          </span>
        )}
        {canRebase && (
          <button
            type="button"
            class={checkout?.has_moved ? "primary" : ""}
            disabled={isBusy}
            onClick={rebase}
          >
            {checkout && !isUncommitted ? `Rebase onto ${checkout.branch}` : "Rebase"}
          </button>
        )}
        {canPropose && (
          <span class="tools">
            <button type="button" disabled={isBusy} onClick={propose}>
              {report.parent ? "Open or update the pull request" : "Open a pull request"}
            </button>
            <Checkbox label="as a draft" isChecked={draft} set={setDraft} />
          </span>
        )}
      </div>
      <div role="status">
        {progress && <p class="status busy">{progress}</p>}
        {isMerged && (
          <p class="status good">
            {isUncommitted
              ? "The change is in your files, beside your own work. Nothing is committed."
              : `This change is merged into ${checkout?.branch}.`}
          </p>
        )}
        {checkout?.has_moved && (
          <p class="status warning">
            {checkout.branch} has moved since this run started. A rebase runs the checks again on
            top of it, and gives you a new change to review and merge.
          </p>
        )}
        {available.merge_refusal && (
          <p class="muted">You cannot merge here: {available.merge_refusal}.</p>
        )}
        {available.is_pull_request_queued && pullRequest?.state !== "opened" && (
          <p class="status busy">The pull request is waiting for a daemon to open it.</p>
        )}
        {available.set_aside_reason && (
          <p class="status bad">A daemon has set this run aside: {available.set_aside_reason}</p>
        )}
        <PullRequest state={pullRequest} />
      </div>
      <Alert error={error} />
    </div>
  );
}

export function PullRequest({ state }: { state?: PullRequestState | null }) {
  if (state?.state === "uncertain") {
    return <p class="status warning">The pull request may exist: {state.cause}</p>;
  }
  if (state?.state !== "opened") return null;
  // The address comes from the forge, so it is a link only if it leads to a web page.
  const href = /^https?:\/\//.test(state.url) ? state.url : undefined;
  return (
    <p class="status good">
      Pull request:{" "}
      <a href={href} target="_blank" rel="noreferrer">
        {state.url}
      </a>
    </p>
  );
}
