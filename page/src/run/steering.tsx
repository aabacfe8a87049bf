// The controls that send a message to one package's agent, or stop that package.

import { useState } from "preact/hooks";
import { isSaved } from "../api";
import { Alert, Checkbox, isSendKey } from "../components";
import { useRunAction } from "./actions";
import { useRun } from "./context";

/** Give this the package's id as its key, so that a message is never sent to another package. */
export function PackageControls({ id }: { id: string }) {
  const run = useRun();
  const tell = useRunAction("tell");
  const stop = useRunAction("cancel-package");
  const [text, setText] = useState("");
  const [restart, setRestart] = useState(false);
  const [lastSent, setLastSent] = useState<string>();
  const view = run.packages[run.report.packages.findIndex((report) => report.id === id)];
  if (isSaved || !view?.can_tell) return null;

  const canSend = text.trim() !== "" && !tell.isBusy;
  const onSent = () => {
    setLastSent(text.trim());
    // The user may have begun the next message while this one was on its way.
    setText((current) => (current === text ? "" : current));
    setRestart(false);
  };
  const sendMessage = () => canSend && tell.send({ package: id, text, restart }, onSent);
  const isStopping =
    stop.isBusy ||
    run.sent_requests.some((sent) => sent.kind === "cancel_package" && sent.package === id);
  const confirmAndStop = () =>
    confirm(`Stop package ${id}? Its edits are kept, and the other packages go on.`) &&
    stop.send({ package: id });
  return (
    <div class="steering">
      <textarea
        aria-label={`Message to ${id}`}
        placeholder="Tell its agent something. Ctrl+Enter sends it."
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
        onKeyDown={(event) => isSendKey(event) && sendMessage()}
      />
      <div class="tools">
        <button type="button" class="primary" disabled={!canSend} onClick={sendMessage}>
          Send
        </button>
        <Checkbox label="Discard its edits" isChecked={restart} set={setRestart} />
        {view.can_cancel && (
          <button type="button" class="danger" disabled={isStopping} onClick={confirmAndStop}>
            {isStopping ? "Stopping…" : "Stop package"}
          </button>
        )}
      </div>
      {lastSent && (
        <small role="status">
          Sent: {lastSent}
          {run.state === "interrupted" && "\nThe agent gets it when you resume the run."}
        </small>
      )}
      <Alert error={tell.error ?? stop.error} />
    </div>
  );
}
