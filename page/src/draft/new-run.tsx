// The form in which the user types a goal, and the screen that waits for the planner's draft.

import { useCallback, useEffect } from "preact/hooks";
import { fetchDocument, usePolled, useRequest } from "../api";
import { Alert, isSendKey, Placeholder, StateBadge } from "../components";
import type { Checkout, NewDraft, Overview } from "../documents";
import { cost } from "../format";
import { link, useTitle } from "../route";

const CHECKOUT_POLL_MS = 5000;

const fetchCheckout = () => fetchDocument<Checkout>("checkout");

export function NewRun() {
  const { value: checkout, error } = usePolled(fetchCheckout, CHECKOUT_POLL_MS);
  const draft = useRequest<NewDraft>("drafts");
  useTitle("New run");
  if (!checkout) return <Placeholder error={error} />;

  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    const goal = new FormData(event.target as HTMLFormElement).get("goal");
    if (!draft.isPending) draft.send({ goal }, ({ run }) => location.assign(link("new", run)));
  };
  return (
    <main class="narrow">
      <h1>New run</h1>
      <form class="card padded stack" onSubmit={submit}>
        <label for="goal">
          <b>What should change?</b>
        </label>
        {/* The goal is kept in the history entry, so that Back and a reload do not lose it. */}
        <textarea
          id="goal"
          name="goal"
          rows={5}
          required
          ref={focus}
          defaultValue={history.state?.goal ?? ""}
          onChange={(event) => history.replaceState({ goal: event.currentTarget.value }, "")}
          onKeyDown={(event) => isSendKey(event) && event.currentTarget.form?.requestSubmit()}
        />
        <p class="muted">
          An agent drafts a plan for <code>{checkout.path}</code>, with the settings in its{" "}
          <code>ropewalk.toml</code>. Drafting counts toward the run's budget. You see the plan
          before any of it runs.
        </p>
        {checkout.has_uncommitted_edits && (
          <p class="notice warning">
            The checkout has uncommitted edits, which the run will not see.
          </p>
        )}
        <Alert error={draft.error ?? error} />
        <div class="tools">
          <button type="submit" class="primary" disabled={draft.isPending}>
            {draft.isPending ? "Starting the planner…" : "Draft a plan"}
          </button>
        </div>
      </form>
    </main>
  );
}

const focus = (element: HTMLElement | null) => element?.focus();

/** Waits until the planner has stopped. The run's screen then shows its plan, or why it has none. */
export function Drafting({ id }: { id: string }) {
  const path = `runs/${encodeURIComponent(id)}`;
  const load = useCallback(() => fetchDocument<Overview>(`${path}/overview`), [path]);
  const { value, error } = usePolled(load);
  const cancellation = useRequest(`${path}/cancel`);
  const hasStopped = value !== undefined && value.state !== "running";
  useEffect(() => {
    if (hasStopped) location.replace(link("runs", id));
  }, [hasStopped, id]);
  useTitle("Drafting");
  if (!value) return <Placeholder error={error} />;
  return (
    <main class="narrow">
      <h1 class="goal">{value.report.goal}</h1>
      <section id="drafting" class="card padded stack">
        <p>
          <StateBadge name="drafting" /> The planner is reading the repository, and has cost{" "}
          {cost(value.report.cost)} so far. It goes on if you leave this page.
        </p>
        <Alert error={cancellation.error ?? error} />
        <div class="tools">
          <a class="button" href={link("runs", id)}>
            Show what it is doing
          </a>
          <button
            type="button"
            class="danger"
            disabled={cancellation.isPending}
            onClick={() => cancellation.send({})}
          >
            Cancel
          </button>
        </div>
      </section>
    </main>
  );
}
