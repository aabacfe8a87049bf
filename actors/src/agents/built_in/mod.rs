//! The driver for the built-in agent.
//!
//! The agent keeps no state of its own. The log says what comes next, so resuming a task is the
//! same as starting it.

mod agent_loop;
mod file_tools;
mod inheritance;
mod model_client;
mod task_context;
mod tools;

use futures::future::BoxFuture;
use ropewalk_topology::agent::AgentSettings;
use ropewalk_topology::{Agent, Plan};

use self::task_context::TaskRunner;
use super::driver::{AgentDriver, AgentResult, Workspace};
use super::invocation::AgentInvocation;
use super::probe::{self, ProbeResult};
use super::provider_access;
use crate::error::{Abort, Error};
use crate::scratch_worktrees::ScratchWorktrees;

pub(super) struct BuiltInAgent<'a> {
    pub agent: &'a Agent,
    pub settings: AgentSettings,
}

impl AgentDriver for BuiltInAgent<'_> {
    fn needs_worktree(&self) -> bool {
        false
    }

    fn check(&self) -> Result<(), Error> {
        provider_access::resolve(self.agent).map(drop)
    }

    fn run<'a>(
        &'a self,
        invocation: AgentInvocation<'a>,
        workspace: Workspace<'a>,
    ) -> BoxFuture<'a, Result<AgentResult, Abort>> {
        Box::pin(async move {
            let task = workspace.into_task()?;
            TaskRunner::new(&invocation, self.settings, task)
                .run()
                .await
        })
    }

    fn probe<'a>(
        &'a self,
        _: &'a Plan,
        _: &'a ScratchWorktrees<'a>,
    ) -> BoxFuture<'a, Result<ProbeResult, Error>> {
        Box::pin(probe::call_agents_model(self.agent))
    }
}
