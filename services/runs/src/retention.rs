//! Removes old runs from the store: on request for `clean`, and by the policy for a daemon.

use std::collections::HashSet;
use std::time::Duration;

use ropewalk_actors::Error;
use ropewalk_git::Repository;
use ropewalk_store::{PullRequestState, RunClaim, RunEntry, RunFilter, Store, now_ms};
use ropewalk_topology::{CommitId, RunId, Verdict};
use tokio::task::block_in_place;

use crate::stored_run::StoredRun;
use crate::{policy, remotes};

/// One git process deletes the refs of this many runs. On PostgreSQL, the claim on each of them
/// holds a connection in the meantime.
const FORGET_BATCH_RUNS: usize = 20;
const PRUNE_PAGE_RUNS: u32 = 500;

/// Deletes the logs and the refs of a repository's finished runs that have had no event for `age`,
/// and returns those runs. Their branches stay.
///
/// A run whose log cannot be read is passed to `on_unreadable` and kept, so that it does not keep
/// all the other runs from being deleted.
pub async fn forget_old_runs(
    store: &Store,
    repository: &Repository,
    age: Duration,
    on_unreadable: impl Fn(&RunId, &Error),
) -> Result<Vec<RunId>, Error> {
    let cutoff_ms = cutoff_ms(age);
    let mut candidates = entries_of(store, repository).await?;
    candidates
        .retain(|entry| entry.summary.verdict.is_some() && entry.summary.created_at_ms < cutoff_ms);

    let mut forgotten = Vec::new();
    let mut bases = HashSet::new();
    for batch in candidates.chunks(FORGET_BATCH_RUNS) {
        let mut claimed = Vec::new();
        for entry in batch {
            let id = &entry.summary.run;
            // A run that is being driven or is in the queue cannot be claimed.
            let Some(claim) = store.claim(id).await? else {
                continue;
            };
            match StoredRun::load(store, id).await {
                Ok(stored) if stored.is_older_than(cutoff_ms) && stored.run.verdict().is_some() => {
                    claimed.push((claim, stored));
                }
                Ok(_) => {}
                Err(error) => on_unreadable(id, &error),
            }
        }
        // The refs go first. If this process is killed before it deletes the logs, the next `clean`
        // still finds the runs.
        block_in_place(|| delete_refs(store, repository, &claimed))?;
        for (claim, stored) in claimed {
            if store.delete_run(claim.run()).await? {
                forgotten.push(claim.run().clone());
                bases.insert(stored.run.base().commit.clone());
            }
        }
    }
    delete_unused_base_pins(store, repository, &bases).await?;
    Ok(forgotten)
}

fn delete_refs(
    store: &Store,
    repository: &Repository,
    claimed: &[(RunClaim, StoredRun)],
) -> Result<(), Error> {
    let mut runs = Vec::new();
    for (_, stored) in claimed {
        let run = stored.run.id();
        // A run that was submitted with `--remote` has its ref in this machine's clone.
        if let Some(url) = stored.remote() {
            let clone_dir = remotes::clone_dir(store, url);
            if clone_dir.exists() {
                Repository::discover(&clone_dir)?.delete_run_refs(std::slice::from_ref(run))?;
            }
        }
        runs.push(run.clone());
    }
    Ok(repository.delete_run_refs(&runs)?)
}

/// Version 0.1 shared one ref among the submitted runs that had the same base. This deletes such a
/// ref together with the last of those runs.
async fn delete_unused_base_pins(
    store: &Store,
    repository: &Repository,
    bases_of_forgotten_runs: &HashSet<CommitId>,
) -> Result<(), Error> {
    let mut unused = block_in_place(|| repository.legacy_base_commits())?;
    unused.retain(|base| bases_of_forgotten_runs.contains(base));
    if unused.is_empty() {
        return Ok(());
    }
    for entry in entries_of(store, repository).await? {
        if entry.job.is_some() {
            let stored = StoredRun::from_entry(store, entry).await?;
            unused.retain(|base| *base != stored.run.base().commit);
        }
    }
    Ok(block_in_place(|| {
        repository.delete_legacy_base_refs(&unused)
    })?)
}

/// Deletes the logs and outputs of the submitted runs that are older than the policy's `keep`, and
/// returns how many runs that was. It deletes no branch, ref or commit.
pub async fn prune_submitted_runs(store: &Store) -> Result<usize, Error> {
    let cutoff_ms = cutoff_ms(policy::current(store).await?.retention);
    // Pages go from newer runs to older runs, so the first page starts at the cutoff.
    let mut after_ms = cutoff_ms;
    let mut after_run = RunId::from("");
    let mut pruned = 0;
    loop {
        let after = Some((after_ms, &after_run));
        let page = store
            .entries(RunFilter::All, after, PRUNE_PAGE_RUNS)
            .await?;
        let Some(last) = page.last() else {
            return Ok(pruned);
        };
        after_ms = last.summary.created_at_ms;
        after_run = last.summary.run.clone();
        for entry in &page {
            // An experiment's results are computed from its trials, which would otherwise run again.
            let is_trial = entry.summary.trial.is_some();
            if entry.job.is_none() || entry.queue_state.is_some() || is_trial {
                continue;
            }
            let run = &entry.summary.run;
            match prune_run(store, run, cutoff_ms).await {
                Ok(true) => pruned += 1,
                Ok(false) => {}
                Err(error) => tracing::warn!(%run, %error, "the run was not pruned"),
            }
        }
    }
}

/// Returns whether the run was deleted.
async fn prune_run(store: &Store, run: &RunId, cutoff_ms: u64) -> Result<bool, Error> {
    let stored = StoredRun::load(store, run).await?;
    if !stored.is_older_than(cutoff_ms) || has_undelivered_commits(store, &stored).await? {
        return Ok(false);
    }
    if !store.commit_packs(run).await?.is_empty() {
        // Opening the repository unpacks the stored commits into it, under the run's ref.
        stored.repository_for_reading()?;
    }
    Ok(store.delete_run(run).await?)
}

/// A remote receives only a verified branch. The commits of any other run on a remote can be
/// reached only through the run's log, so that log has to stay.
async fn has_undelivered_commits(store: &Store, stored: &StoredRun) -> Result<bool, Error> {
    if stored.remote().is_none() {
        return Ok(false);
    }
    let report = stored.run.report();
    let delivery = store.pull_request_state(stored.run.id()).await?;
    let is_delivered = report.verdict == Some(Verdict::Verified)
        && !matches!(delivery, Some(PullRequestState::Cancelled { .. }));
    let has_commits = report
        .packages
        .iter()
        .any(|package| package.commit.is_some());
    Ok(has_commits && !is_delivered)
}

/// The time that lies `age` in the past, in milliseconds since the Unix epoch.
fn cutoff_ms(age: Duration) -> u64 {
    now_ms().saturating_sub(age.as_millis().try_into().unwrap_or(u64::MAX))
}

async fn entries_of(store: &Store, repository: &Repository) -> Result<Vec<RunEntry>, Error> {
    let filter = RunFilter::Repository(repository.common_dir());
    Ok(store.entries(filter, None, u32::MAX).await?)
}
