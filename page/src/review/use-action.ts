// Sends an action on the reviewed change to the server, and tracks its progress.

import { useState } from "preact/hooks";
import { fetchJson } from "../api";
import type { StartedRun } from "../documents";
import { useRun } from "../run/context";
import { reviewLink } from "./link";

type Action =
  | "rebase"
  | { revise: { text: string; packages: string[] } }
  | { merge: { branch: string; squash: boolean } }
  | { pull_request: { draft: boolean } };

/** `commit` is the result that is on the screen. The server refuses to act on any other. */
export function useAction(commit: string) {
  const { id } = useRun();
  const [state, setState] = useState<{ progress?: string; error?: Error }>({});

  /** Shows `progress` until the action is done. If it starts a run, that run's review opens. */
  const send = async (action: Action, progress: string, onDone: () => void = () => {}) => {
    setState({ progress });
    const screen = reviewLink(id);
    try {
      const started = await fetchJson<StartedRun>(`runs/${id}/review/actions`, { commit, action });
      onDone();
      setState({});
      // The user may have gone to another screen in the meantime.
      if (started?.run && location.hash.startsWith(screen))
        location.assign(reviewLink(started.run));
    } catch (error) {
      setState({ error: error as Error });
    }
  };
  return { ...state, isBusy: state.progress !== undefined, send };
}
