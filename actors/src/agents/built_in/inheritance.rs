//! Lets the built-in agent of a revision or a rebase continue its conversation from an earlier run.

use ropewalk_topology::agent::AgentEvent;
use ropewalk_topology::{Event, Role};

use super::task_context::TaskRunner;
use crate::error::Error;

impl TaskRunner<'_> {
    /// Copies the worker's conversation from the latest earlier run that has one, unless the worker
    /// has spoken in this run already. If those runs have been deleted, the agent starts afresh.
    pub async fn inherit_conversation(&self) -> Result<(), Error> {
        let journal = &self.context.journal;
        let is_new = journal.read(|run| run.conversation(self.role).is_none());
        if !is_new || !matches!(self.role, Role::Worker(_)) {
            return Ok(());
        }
        let session = journal.read(|run| run.session(self.role.clone()).role);
        let earlier_runs = journal.read(|run| run.earlier_runs().to_vec());
        for earlier in earlier_runs.iter().rev() {
            let steps = self.context.agent_steps_in(&earlier.run, &session).await?;
            if steps.is_empty() {
                continue;
            }
            // This run needs its own copies, because the earlier run can be deleted at any time.
            for digest in steps.iter().filter_map(AgentEvent::context_artifact) {
                journal.add_artifact(journal.artifact(digest).await?);
            }
            return journal.record(self.role, Event::ConversationInherited { steps });
        }
        Ok(())
    }
}
