// Sends an action on the reviewed change to the server, and tracks its progress.

import { useState } from "preact/hooks";
import { useRequest } from "../api";
import type { StartedRun } from "../documents";
import { useRun } from "../run/context";
import { reviewLink } from "./link";

type Action =
  | "rebase"
  | { revise: { text: string; packages: string[] } }
  | { merge: { branch: string; squash: boolean } }
  | { pull_request: { draft: boolean } };

/** `commit` is the result that is on the screen. The server refuses to act on any other. */
export function useReviewAction(commit: string) {
  const { id } = useRun();
  const request = useRequest<StartedRun>(`runs/${id}/review/actions`);
  const [progress, setProgress] = useState<string>();

  /** Shows `description` until the action is done. If it starts a run, that run's review opens. */
  const send = (action: Action, description: string, onDone?: () => void) => {
    setProgress(description);
    return request.send({ commit, action }, ({ run }) => {
      onDone?.();
      // The user may have gone to another screen in the meantime.
      if (run && location.hash.startsWith(reviewLink(id))) location.assign(reviewLink(run));
    });
  };
  const { isPending, error } = request;
  return { progress: isPending ? progress : undefined, isBusy: isPending, error, send };
}
