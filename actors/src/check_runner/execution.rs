//! Executes a check once, in a fresh worktree, and turns what happened into evidence.

use std::io;
use std::time::{Duration, Instant};

use ropewalk_topology::{
    Check, CheckId, CheckOutcome, CheckOverlap, Digest, Evidence, Exit, Expect, Isolation, PathSet,
    RefusedAccess, RepoPath, Role, Run, Snapshot, TestResults, TestSummary, says_test_is_missing,
};
use ropewalk_worktrees::{CommandResult, SetupCause, Worktree};

use super::CheckRunner;
use super::locks::CheckLock;
use crate::check_executor::CheckExecutor;
use crate::context::WorktreeOutcome;
use crate::error::{Abort, Error};

/// The most rewritten files that one piece of evidence lists.
const MAX_REWRITTEN_FILES: usize = 100;

impl CheckRunner<'_> {
    /// Returns the evidence, and each test's result if the check wrote a report that could be read.
    pub(super) async fn execute(
        &self,
        id: &CheckId,
        only: &[String],
        tree: &Snapshot,
        input_hash: Digest,
    ) -> Result<(Evidence, Option<TestResults>), Abort> {
        self.execute_with(id, only, tree, input_hash, false).await
    }

    async fn execute_with(
        &self,
        id: &CheckId,
        only: &[String],
        tree: &Snapshot,
        input_hash: Digest,
        allows_debuggers: bool,
    ) -> Result<(Evidence, Option<TestResults>), Abort> {
        let context = self.context;
        let plan = context.plan();
        let check = &plan.checks[id];
        let started = Instant::now();
        let new_evidence = |outcome, tests, output, time_blocked: Duration| {
            let duration_ms = (started.elapsed() - time_blocked).as_millis() as u64;
            tracing::debug!(?outcome, duration_ms, "the check has ended");
            let output = context.journal.add_artifact(output);
            Evidence {
                duration_ms,
                allows_old_failures: check.expect == Expect::NoWorse,
                only: only.to_vec(),
                ..Evidence::new(
                    id.clone(),
                    tree.tree.clone(),
                    input_hash,
                    outcome,
                    tests,
                    output,
                )
            }
        };

        let name = format!("check-{input_hash:.16}");
        let created = context
            .create_worktree(self.role, &name, &tree.commit, &PathSet::default())
            .await?;
        let worktree = match created {
            // The guard also removes the worktree if this future is dropped, which happens when the
            // result is no longer needed.
            WorktreeOutcome::Ready(worktree) => scopeguard::guard(worktree, Worktree::discard),
            WorktreeOutcome::SetupFailed(failure) => {
                let outcome = match failure.cause {
                    SetupCause::HostRefused(hosts) => CheckOutcome::HostsRefused(hosts),
                    _ => CheckOutcome::SetupFailed,
                };
                let tests = TestSummary::NotAsked;
                let evidence = new_evidence(outcome, tests, failure.output, Duration::ZERO);
                return Ok((evidence, None));
            }
        };

        if allows_debuggers {
            worktree.allow_debuggers();
        }
        if check.hidden {
            worktree.replace_granted_paths(context.hidden_files.copies());
        }
        let blocked_since = Instant::now();
        let lock = self.lock_shared_resources(check, &input_hash).await?;
        let time_blocked = blocked_since.elapsed();
        let started_services = context.start_services(&worktree, &tree.commit, &check.services);
        let services = match started_services.await? {
            Ok(services) => services,
            Err(failure) => {
                let outcome = CheckOutcome::ServiceFailed(failure.to_string());
                let tests = TestSummary::NotAsked;
                return Ok((
                    new_evidence(outcome, tests, failure.output, time_blocked),
                    None,
                ));
            }
        };
        let checker = CheckExecutor {
            grants: &plan.sandbox,
            timeout: plan.limits.timeout(),
            secrets: context.worktrees.secrets(),
            stop: &context.stop,
            store_artifact: &|results| context.journal.add_artifact(results),
        };
        let source = Some((id.clone(), tree.tree.clone()));
        let live_output = context
            .live_state
            .open(self.role, source, context.output_buffer());
        let publish = |bytes: &[u8]| {
            // A hidden check's output is shown only to a user who asks for the full log.
            if !check.hidden {
                live_output.push(bytes);
            }
        };
        // A trial's planner knows nothing of the hidden checks, and may have protected the very test
        // files that such a check has to replace.
        let is_drafted_trial =
            |run: &Run| run.trial().is_some() && run.last_prompt(&Role::Planner).is_some();
        let is_protected = !(check.hidden && context.journal.read(is_drafted_trial));
        let mut execution = checker
            .run_observed(check, only, &worktree, is_protected, &publish)
            .await?;
        services.end(&mut execution.output);
        let concurrency = match lock {
            Some(lock) => lock.release().map_err(lock_error)?,
            None => CheckOverlap::default(),
        };

        let result = worktree.last_result();
        let needed_ptrace = |result: &CommandResult| result.trace.conflicted_with_tracer;
        if !allows_debuggers
            && execution.exit != Exit::SUCCESS
            && result.as_ref().is_some_and(needed_ptrace)
        {
            tracing::info!("the check may have failed because it was traced, so it runs again");
            drop(worktree);
            return Box::pin(self.execute_with(id, only, tree, input_hash, true)).await;
        }

        let refused = result.map(|result| self.refused_access(result));
        let rewritten = self.rewritten_files(check, tree, &worktree).await?;
        let found_no_test = check.expect == Expect::FailToPass
            && execution.exit != Exit::SUCCESS
            && says_test_is_missing(&execution.output);
        let outcome = CheckOutcome::Ran(execution.exit);
        let evidence = Evidence {
            concurrency,
            rewritten,
            found_no_test,
            refused: refused.unwrap_or_default().into(),
            ..new_evidence(outcome, execution.tests, execution.output, time_blocked)
        };
        Ok((evidence, execution.results))
    }

    /// A command chooses the names that it asks for, so they may contain a secret.
    fn refused_access(&self, result: CommandResult) -> RefusedAccess {
        let redact = |name: &str| self.context.redact(name);
        let paths = result.refused_paths.iter();
        RefusedAccess {
            hosts: result
                .refused_hosts
                .iter()
                .map(|host| redact(host))
                .collect(),
            paths: paths.map(|path| redact(&path.to_string_lossy())).collect(),
            own_ports: result.own_ports.clone(),
            explains_failure: false,
        }
    }

    /// Waits until the check may use what it shares with other checks. Returns `None` at once for a
    /// check that shares nothing.
    async fn lock_shared_resources(
        &self,
        check: &Check,
        input_hash: &Digest,
    ) -> Result<Option<CheckLock>, Abort> {
        let context = self.context;
        let plan = context.plan();
        let isolation = context.journal.read(Run::isolation);
        if !plan.shares_resources(check, isolation.unwrap_or(Isolation::None)) {
            return Ok(None);
        }
        let is_repeat = context.journal.read(|run| run.has_executed(input_hash));
        let state_dir = context.worktrees.state_dir();
        let acquire = CheckLock::acquire(state_dir, plan.is_exclusive(check), is_repeat);
        let Some(acquired) = context.stop.run_until_cancelled(acquire).await else {
            return Err(Abort::Stopped);
        };
        Ok(Some(acquired.map_err(lock_error)?))
    }

    /// The tracked files that the check has changed, other than its own report. What a check does
    /// to the base is of no interest.
    async fn rewritten_files(
        &self,
        check: &Check,
        tree: &Snapshot,
        worktree: &Worktree,
    ) -> Result<Vec<RepoPath>, Error> {
        if tree.tree == self.context.base.tree {
            return Ok(Vec::new());
        }
        let mut files = worktree.changed_tracked_files().await?;
        if let Some(report) = &check.junit {
            files.retain(|path| !report.matches(path));
        }
        files.truncate(MAX_REWRITTEN_FILES);
        Ok(files)
    }
}

fn lock_error(error: io::Error) -> Error {
    let cause = format!("the locks that keep checks apart cannot be used: {error}");
    let hint =
        "check that the state directory is writable, and that its file system supports locks";
    Error::fault(cause, hint).with_source(error)
}
