//! Handles one run that was leased from the queue: checks the policy, drives the run, delivers its
//! branch and releases the lease.

use std::pin::pin;
use std::time::Duration;

use ropewalk_actors::{Assignment, Error, RunWatcher, StartMode, Supervisor};
use ropewalk_runs::{StoredRun, delivery, pending_requests, policy};
use ropewalk_store::{NotificationTopic, ReleaseReason, RunClaim, Store};
use ropewalk_topology::{Event, Verdict};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// The store reports a pause at once, so this only covers a lost notification.
const PAUSE_RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Takes a leased run as far as it can go, then releases the lease and returns the reason that it
/// gave the queue. An error means that the lease could not be released.
#[tracing::instrument(level = "debug", skip_all, fields(run = claim.run().short()))]
pub async fn drive_leased_run(
    store: &Store,
    supervisor: &Supervisor,
    claim: RunClaim,
    watcher: RunWatcher,
    interrupt: CancellationToken,
) -> Result<ReleaseReason, Error> {
    let stop = interrupt.child_token();
    let outcome = {
        let mut work = pin!(drive_and_deliver(
            store,
            supervisor,
            &claim,
            watcher,
            stop.clone()
        ));
        tokio::select! {
            outcome = &mut work => outcome,
            // The lease is lost, so the agents have to stop before another daemon starts its own.
            () = claim.ended() => {
                stop.cancel();
                work.await
            }
        }
    };
    let reason = match outcome {
        Ok(reason) => reason,
        // A failure that follows the loss of the lease does not count against the run.
        Err(_) if claim.check().is_err() => ReleaseReason::Interrupted,
        Err(error) => ReleaseReason::Fault(describe(&error)),
    };
    store.release_lease(claim, &reason).await?;
    Ok(reason)
}

async fn drive_and_deliver(
    store: &Store,
    supervisor: &Supervisor,
    claim: &RunClaim,
    watcher: RunWatcher,
    interrupt: CancellationToken,
) -> Result<ReleaseReason, Error> {
    let stored = StoredRun::load(store, claim.run()).await?;
    let run = &stored.run;
    let Some(job) = &stored.entry.job else {
        return Ok(ReleaseReason::Done);
    };

    let requests = pending_requests(store, run.id()).await?;
    let is_cancelled = run.is_cancelled() || requests.contains(&Event::RunCancelled);
    if !is_cancelled {
        // The operator may have tightened the policy while the run was waiting.
        let policy = policy::current(store).await?;
        if let Err(violation) =
            policy.check_run(job, &run.plan_after(&requests), run.limits_after(&requests))
        {
            return Ok(ReleaseReason::SetAside(violation.to_string()));
        }
    } else if run.verdict() == Some(Verdict::Verified) {
        return delivery::cancel(store, claim).await;
    }

    let (repository, notices) = match stored.repository_with_submodules().await {
        Ok(opened) => opened,
        // Back in the queue, the run would wait for a machine that has its repository, and there
        // may be no such machine.
        Err(cause) if is_cancelled => {
            supervisor
                .cancel_without_repository(claim.clone(), &cause)
                .await?;
            return Ok(ReleaseReason::Done);
        }
        Err(error) => return Err(error),
    };
    // A paused queue still ends cancelled runs, so those are not interrupted.
    let _pause_watch = (!is_cancelled).then(|| {
        let watch = interrupt_on_pause(store.clone(), interrupt.clone());
        AbortOnDropHandle::new(tokio::spawn(watch))
    });
    let assignment = Assignment {
        watcher,
        interrupt,
        notices,
        ..Assignment::new(claim.clone(), StartMode::Stored, repository.clone())
    };
    let run = supervisor.drive(assignment).await?;
    if run.verdict().is_none() {
        return Ok(ReleaseReason::Interrupted);
    }
    delivery::deliver(store, claim, &repository, job, &run).await
}

/// Cancels `interrupt` once the operator has run `queue pause --now`. Errors are ignored, because a
/// store that keeps failing ends the run's lease, which interrupts the run too.
async fn interrupt_on_pause(store: Store, interrupt: CancellationToken) {
    let mut pauses = store.subscribe(&[NotificationTopic::Pause]);
    loop {
        if let Ok(Some(pause)) = store.queue_pause().await
            && pause.interrupts_runs
        {
            return interrupt.cancel();
        }
        pauses.wait(PAUSE_RECHECK_INTERVAL).await;
    }
}

/// Puts an error and its hint on one line, for the queue to store.
fn describe(error: &Error) -> String {
    match error {
        Error::Refused {
            hint: Some(hint), ..
        }
        | Error::Fault {
            hint: Some(hint), ..
        } => {
            format!("{error}; {hint}")
        }
        _ => error.to_string(),
    }
}
