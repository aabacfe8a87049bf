//! Starts the services of a check or of an agent, and halts the run if an agent cannot have its
//! own.

use ropewalk_topology::{Agent, CommitId, Role, Service};
use ropewalk_worktrees::{RunningServices, ServiceFailure, Worktree, WorktreeError};

use super::Context;
use crate::error::Abort;

impl Context {
    /// Starts `services` on `commit`, for the commands that will run in `worktree`.
    pub async fn start_services(
        &self,
        worktree: &Worktree,
        commit: &CommitId,
        services: &[Service],
    ) -> Result<Result<RunningServices, ServiceFailure>, Abort> {
        let start = self
            .worktrees
            .start_services(worktree, commit, services, &self.stop);
        match Box::pin(start).await {
            Err(WorktreeError::Stopped) => Err(Abort::Stopped),
            started => Ok(started?),
        }
    }

    /// Starts an agent's services before the agent is launched in `worktree`, which holds `commit`.
    ///
    /// If earlier changes have broken a service, the agent gets the base's services, so that it can
    /// repair them. If a service does not start at the base either, no agent is to blame, and the
    /// run halts.
    pub async fn start_agent_services(
        &self,
        role: &Role,
        agent: &Agent,
        worktree: &Worktree,
        commit: &CommitId,
    ) -> Result<RunningServices, Abort> {
        let base = &self.base.commit;
        let mut started = self
            .start_services(worktree, commit, &agent.services)
            .await?;
        if let Err(failure) = &started
            && commit != base
        {
            let notice = format!("{failure} with the changes so far, so the agent gets the base's");
            started = self.start_services(worktree, base, &agent.services).await?;
            if started.is_ok() {
                self.journal.record_notice(role, notice)?;
            }
        }
        started.map_err(|failure| {
            let cause = format!("at base, {failure}");
            self.halt(role, cause, Some(self.journal.add_artifact(failure.output)))
        })
    }
}
