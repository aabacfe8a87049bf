//! Merges changes and runs checks on the result, for workers and for the merge gate.
//!
//! A check runs only if the log has no result for the same inputs.

mod base_cache;
mod baseline;
mod execution;
mod locks;

use ropewalk_git::MergeOutcome;
use ropewalk_topology::gate::{GateEffects, MergeConflict, MergeError};
use ropewalk_topology::{
    Change, CheckId, CommitId, Digest, Event, Evidence, PackageId, RepoPath, Role, Run, Sample,
    Snapshot, TestComparison,
};
use tracing::Instrument;

use crate::context::Context;
use crate::error::{Abort, Error};

pub(crate) struct CheckRunner<'a> {
    pub context: &'a Context,
    /// The session in which the checks are recorded.
    pub role: &'a Role,
}

/// Why a check is executed.
#[derive(Clone, Copy)]
enum Purpose {
    /// The result becomes this sample of the run's evidence.
    Verdict(Sample),
    /// An agent has asked for the result, and only agents are shown it.
    Advice,
}

impl GateEffects for CheckRunner<'_> {
    type Error = Abort;

    async fn merge(&self, packages: &[PackageId]) -> Result<Snapshot, MergeError<Abort>> {
        let (onto, changes) = self.context.journal.read(|run| {
            let changes = commits_of(packages, |package| self.own_change(run, package));
            (run.starting_point().clone(), changes)
        });
        self.merge_commits(onto, changes).await
    }

    async fn merge_onto_base(&self, packages: &[PackageId]) -> Result<Snapshot, MergeError<Abort>> {
        let changes = self.context.journal.read(|run| {
            let inherited = commits_of(packages, |id| run.package_state(id).inherited.as_deref());
            let own = commits_of(packages, |package| self.own_change(run, package));
            [inherited, own].concat()
        });
        self.merge_commits(self.context.base.clone(), changes).await
    }

    async fn base_with(&self, source: &Snapshot, paths: Vec<RepoPath>) -> Result<Snapshot, Abort> {
        let context = self.context;
        let base = context.base.commit.clone();
        let source = source.commit.clone();
        let time = context.commit_time;
        let message = "The change's tests, without its fix\n";
        let picked = context.git(move |git| git.pick_paths(&base, &source, &paths, message, time));
        Ok(picked.await?)
    }

    async fn evidence_for(
        &self,
        check: &CheckId,
        only: &[String],
        tree: &Snapshot,
        sample: Sample,
    ) -> Result<Evidence, Abort> {
        let context = self.context;
        let input_hash = self.input_hash(check, only, tree)?;
        let key = (input_hash, sample);
        let lock = context.requested_checks.entry(key).or_default().clone();
        let _guard = lock.lock().await;
        if let Some(evidence) = self.recorded_evidence(input_hash, sample) {
            return Ok(evidence);
        }
        // The lead's preflight checks run beside the first workers, and must not delay them.
        let _slot = match self.role {
            Role::Lead => context.acquire_slot_if_checks_are_limited().await?,
            _ => Some(context.acquire_check_slot().await?),
        };
        self.evidence_in_slot(check, only, tree, sample).await
    }

    fn record(&self, event: Event) -> Result<(), Abort> {
        Ok(self.context.journal.record(self.role, event)?)
    }
}

impl CheckRunner<'_> {
    /// Like [`GateEffects::evidence`], for a running agent, which already holds one of the jobs.
    /// The execution is advisory: the package's checks and the merge gate do not reuse it.
    pub async fn evidence_for_agent(
        &self,
        check: &CheckId,
        tree: &Snapshot,
    ) -> Result<Evidence, Abort> {
        let journal = &self.context.journal;
        let recorded = || journal.read(|run| run.evidence_for_agent(check, &tree.tree).cloned());
        let input_hash = self.input_hash(check, &[], tree)?;
        loop {
            if let Some(evidence) = recorded() {
                return Ok(evidence);
            }
            let _slot = self.context.acquire_slot_if_checks_are_limited().await?;
            // The lock also keeps two executions from having worktrees with the same name.
            let key = (input_hash, Sample::First);
            let lock = self.context.running_checks.entry(key).or_default().clone();
            let _guard = lock.lock().await;
            if recorded().is_none() {
                let add = self.add_evidence(check, &[], tree, Purpose::Advice, input_hash);
                Box::pin(add).instrument(check_span(check, tree)).await?;
            }
        }
    }

    /// Like [`GateEffects::evidence_for`], for a caller that already holds a slot.
    ///
    /// This may wait for another actor that is running the same check. That cannot deadlock,
    /// because an actor never waits for a slot while it is running a check.
    async fn evidence_in_slot(
        &self,
        check: &CheckId,
        only: &[String],
        tree: &Snapshot,
        sample: Sample,
    ) -> Result<Evidence, Abort> {
        if sample == Sample::Second {
            Box::pin(self.evidence_in_slot(check, only, tree, Sample::First)).await?;
        }
        let input_hash = self.input_hash(check, only, tree)?;
        let key = (input_hash, sample);
        let lock = self.context.running_checks.entry(key).or_default().clone();
        let _guard = lock.lock().await;
        // The run's state counts the retries, and has a result only once no retry is due. So a
        // resumed run continues after the last execution in its log.
        loop {
            if let Some(evidence) = self.recorded_evidence(input_hash, sample) {
                return Ok(evidence);
            }
            let add = self.add_evidence(check, only, tree, Purpose::Verdict(sample), input_hash);
            Box::pin(add).instrument(check_span(check, tree)).await?;
        }
    }

    /// Records one more result for these inputs, from an earlier run or from an execution.
    async fn add_evidence(
        &self,
        check: &CheckId,
        only: &[String],
        tree: &Snapshot,
        purpose: Purpose,
        input_hash: Digest,
    ) -> Result<(), Abort> {
        let (sample, is_advisory) = match purpose {
            Purpose::Verdict(sample) => (sample, false),
            Purpose::Advice => (Sample::First, true),
        };
        let cached = match only {
            [] => {
                self.cached_base_evidence(check, &tree.tree, input_hash)
                    .await?
            }
            _ => None,
        };
        let started = Event::CheckStarted {
            check: check.clone(),
            tree: tree.tree.clone(),
        };
        self.record(started)?;
        // A check whose result is no longer needed is stopped by dropping this future.
        let unfinished = scopeguard::guard((), |()| {
            if *self.role != Role::Lead && !self.context.stop.is_cancelled() {
                _ = self.record(Event::CheckStopped {
                    check: check.clone(),
                    tree: tree.tree.clone(),
                });
            }
        });
        let (mut evidence, test_results) = match cached {
            Some(cached) => cached,
            None => self.execute(check, only, tree, input_hash).await?,
        };
        let comparison = match &test_results {
            Some(results) if !only.is_empty() => TestComparison::of_selected(only, results),
            Some(results) => self.compare_with_base(&evidence, results, sample).await?,
            None => None,
        };
        evidence.is_advisory = is_advisory;
        evidence.comparison = comparison.map(Box::new);
        evidence.refused.explains_failure = self.has_failed_on_refusal(&mut evidence).await?;
        scopeguard::ScopeGuard::into_inner(unfinished);
        self.update_base_cache(&evidence);
        self.record(Event::CheckFinished(evidence))
    }

    fn input_hash(
        &self,
        check: &CheckId,
        only: &[String],
        tree: &Snapshot,
    ) -> Result<Digest, Error> {
        let journal = &self.context.journal;
        let input_hash = journal.read(|run| run.input_hash_for(check, only, &tree.tree));
        input_hash.ok_or_else(|| Error::bug("no such check"))
    }

    fn recorded_evidence(&self, input_hash: Digest, sample: Sample) -> Option<Evidence> {
        let journal = &self.context.journal;
        journal.read(|run| run.evidence_with_hash(&input_hash, sample).cloned())
    }

    /// Merges commits onto `onto`. Each commit comes with the position that a conflict reports.
    async fn merge_commits(
        &self,
        onto: Snapshot,
        changes: Vec<(usize, CommitId)>,
    ) -> Result<Snapshot, MergeError<Abort>> {
        if changes.is_empty() {
            return Ok(onto);
        }
        let (positions, commits): (Vec<usize>, Vec<CommitId>) = changes.into_iter().unzip();
        let time = self.context.commit_time;
        let merged = self
            .context
            .git(move |git| git.merge_changes(&onto.commit, &commits, time));
        match merged.await.map_err(Abort::Error)? {
            MergeOutcome::Clean(snapshot) => Ok(snapshot),
            MergeOutcome::Conflict { index, path } => Err(MergeError::Conflict(MergeConflict {
                index: positions[index],
                path,
            })),
        }
    }

    /// A package's change in this run. A candidate or a reviser merges its own change in place of
    /// its package's change.
    fn own_change<'r>(&self, run: &'r Run, package: &PackageId) -> Option<&'r Change> {
        let state = match run.role_state(self.role) {
            Some(own) if self.role.package() == Some(package) => own,
            _ => run.package_state(package),
        };
        state.change.as_deref()
    }
}

fn check_span(check: &CheckId, tree: &Snapshot) -> tracing::Span {
    tracing::debug_span!("check", %check, tree = %format!("{:.10}", tree.tree))
}

/// The commit of each package's change, with the package's position. Empty changes are left out.
fn commits_of<'r>(
    packages: &[PackageId],
    change_of: impl Fn(&PackageId) -> Option<&'r Change>,
) -> Vec<(usize, CommitId)> {
    let commits = packages
        .iter()
        .enumerate()
        .filter_map(|(position, package)| {
            let change = change_of(package).filter(|change| !change.paths.is_empty())?;
            Some((position, change.snapshot.commit.clone()))
        });
    commits.collect()
}
