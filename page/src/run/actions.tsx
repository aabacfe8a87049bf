// The controls that approve a request, and that cancel or resume the run. A saved page shows the
// requests, but has no controls to answer them.

import { useState } from "preact/hooks";
import { isSaved, useRequest } from "../api";
import { Alert } from "../components";
import type { Request } from "../documents";
import { eventLink, laneName, packageLink, type Run, useRun } from "./context";

type ActionName = "approve" | "approve-hosts" | "cancel" | "cancel-package" | "resume" | "tell";

/**
 * Returns a function that sends an action on the run. `isBusy` is true from then until the overview
 * has changed, which shows what became of the action.
 */
export function useRunAction(name: ActionName) {
  const { id, version } = useRun();
  const request = useRequest(`runs/${id}/${name}`);
  const [versionWhenSent, setVersionWhenSent] = useState<string>();
  const send = (body: object, onSuccess?: () => void) =>
    request.send(body, () => {
      setVersionWhenSent(version);
      onSuccess?.();
    });
  return { isBusy: request.isPending || versionWhenSent === version, error: request.error, send };
}

/** Whether something is going to read the run's stored requests. If not, a request is sent again. */
const readsRequests = (run: Run) => ["running", "queued"].includes(run.state);

/** Shows an action's error, unless the card around it already shows the same words. */
function ActionError({ error }: { error?: Error }) {
  return error?.message === useRun().action_failure ? null : <Alert error={error} />;
}

/** Give this the package as its key, so that a refusal stays on screen with the newer request. */
export function Approval({ request }: { request: Request }) {
  const run = useRun();
  const action = useRunAction("approve");
  const { question, paths, markers, owners, refusal } = request;
  const problem = paths.length > 0 ? "wrote outside its allowlist." : "added conflict markers.";
  const attempts = run.spans.filter(
    (span) => span.is_attempt && run.lanes[span.lane]?.package === request.package,
  );
  // A candidate's change is the package's change only if that candidate was chosen.
  const attempt =
    attempts.findLast((span) => span.is_chosen || laneName(run, span.lane) === request.package) ??
    attempts.at(-1);
  return (
    <div class="request">
      <p>
        <a href={packageLink(run, request.package)}>{request.package}</a>{" "}
        {question === null ? problem : "asks:"}
      </p>
      {question !== null && <blockquote>{question.trim()}</blockquote>}
      {attempt && (
        <p>
          <a href={eventLink(run, attempt.started)}>
            {question === null ? "Read its change" : "Read its work so far"}
          </a>{" "}
          <small>from {attempt.name}</small>
        </p>
      )}
      {paths.length > 0 && (
        <p>
          Approving lets it write <code>{paths.join(", ")}</code>
        </p>
      )}
      {markers.length > 0 && (
        <p>
          Approving accepts the conflict markers at <code>{markers.join(", ")}</code>
        </p>
      )}
      {owners.length > 0 && (
        <p class="muted">
          This affects {owners.join(", ")}, which may write there too.
          {request.running_owner &&
            ` An approval takes effect once the attempt of ${request.running_owner} has ended.`}
        </p>
      )}
      {refusal && <p class="muted">It cannot have the paths that it asks for: {refusal}.</p>}
      {!isSaved && <ApprovalControls key={request.digest} request={request} action={action} />}
      <ActionError error={action.error} />
    </div>
  );
}

interface ApprovalControlsProps {
  request: Request;
  action: ReturnType<typeof useRunAction>;
}

function ApprovalControls({ request, action: { isBusy, send } }: ApprovalControlsProps) {
  const run = useRun();
  const [typed, setTyped] = useState("");
  const { digest, question, paths, refusal } = request;
  const isStored = run.sent_requests.some(
    (sent) => sent.kind === "approval" && sent.digest === digest,
  );
  const isSent = isBusy || (isStored && readsRequests(run));
  const answer = typed.trim() || null;
  const isOnlyQuestion = question !== null && paths.length === 0;
  const approve = (no_writes: boolean) =>
    send({ package: request.package, digest, answer, no_writes });
  return (
    <>
      {question !== null && (
        <textarea
          aria-label="Answer"
          placeholder={isOnlyQuestion ? "Your answer" : "Your answer, if you have one"}
          disabled={isSent}
          onInput={(event) => setTyped(event.currentTarget.value)}
        />
      )}
      <div class="tools">
        <button
          type="button"
          class="primary"
          disabled={isSent || (isOnlyQuestion && !answer)}
          onClick={() => approve(refusal !== null)}
        >
          {isSent ? "Sent" : isOnlyQuestion ? "Answer" : "Approve"}
        </button>
        {question !== null && paths.length > 0 && (
          <button type="button" disabled={isSent || !answer} onClick={() => approve(true)}>
            Answer without the paths
          </button>
        )}
      </div>
    </>
  );
}

/** Offers to grant the hosts that a check could not reach. It sends exactly the hosts that it shows. */
export function HostApproval() {
  const run = useRun();
  const { isBusy, error, send } = useRunAction("approve-hosts");
  const isStored = run.sent_requests.some(({ kind }) => kind === "host_approval");
  const isSent = isBusy || (isStored && readsRequests(run));
  const hosts = run.refused_hosts;
  return (
    <div class="request">
      <p>A check gave no answer, because the sandbox kept it from the network.</p>
      <p>
        Approving lets every agent and check of this run reach <code>{hosts.join(", ")}</code>
      </p>
      {!isSaved && (
        <div class="tools">
          <button type="button" class="primary" disabled={isSent} onClick={() => send({ hosts })}>
            {isSent ? "Sent" : "Approve and check again"}
          </button>
        </div>
      )}
      <ActionError error={error} />
    </div>
  );
}

/** Lists the user's requests that are stored, and that the run has not taken up yet. */
export function SentRequests() {
  const { sent_requests: requests, state } = useRun();
  const WAITS_FOR: Record<string, string> = {
    running: "the run to take it up",
    queued: "a daemon to take the run",
  };
  return requests.length === 0 ? null : (
    <div class="sent" role="status">
      <small>Sent, and waiting for {WAITS_FOR[state] ?? "the run to be resumed"}</small>
      {[...new Set(requests.map(({ description }) => description))].map((description) => (
        <p key={description}>{description}</p>
      ))}
    </div>
  );
}

/** The buttons that act on a whole run that has not ended. */
export function RunControls() {
  const run = useRun();
  const resume = useRunAction("resume");
  const cancel = useRunAction("cancel");
  const isCancelling = cancel.isBusy || run.sent_requests.some(({ kind }) => kind === "cancel");
  const confirmAndCancel = () =>
    confirm("Stop this run for good? The work that has passed is kept.") && cancel.send({});
  return (
    <>
      <div class="tools">
        {["interrupted", "set aside"].includes(run.state) && (
          <button
            type="button"
            class="primary"
            disabled={resume.isBusy}
            onClick={() => resume.send({})}
          >
            {resume.isBusy ? "Resuming…" : "Resume run"}
          </button>
        )}
        <button type="button" class="danger" disabled={isCancelling} onClick={confirmAndCancel}>
          {isCancelling ? "Cancelling…" : "Cancel run"}
        </button>
      </div>
      <ActionError error={resume.error ?? cancel.error} />
    </>
  );
}
