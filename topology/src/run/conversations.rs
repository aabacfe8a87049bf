//! The built-in agent's part in a run: its events, its open checks and the user's answers.

use super::Run;
use super::error::{TransitionError, require};
use crate::agent::{AgentEvent, ChecksBlockingFinish, Conversation, Question, RunPermissions};
use crate::{Allowlist, Evidence, PackageId, Plan, RepoPath, Role, TreeId};

impl Run {
    /// Returns the conversation of the role's session, or `None` if no built-in agent has worked in
    /// it.
    pub fn conversation(&self, role: &Role) -> Option<&Conversation> {
        self.conversations.get(&self.session(role.clone()).role)
    }

    /// Returns the question that a package is waiting to have answered.
    pub fn question(&self, package: &PackageId) -> Option<&Question> {
        self.package_state(package)
            .failure
            .as_ref()?
            .question
            .as_ref()
    }

    /// Returns the checks that keep the built-in agent from finishing with `tree`.
    pub fn open_checks(&self, conversation: &Conversation, tree: &TreeId) -> ChecksBlockingFinish {
        let mut open = ChecksBlockingFinish::default();
        let Some(package) = conversation.package() else {
            return open;
        };
        for check in self.visible(self.checks_for(package)) {
            // No edit can fix a check that cannot start at base either. The worker decides about
            // such a check after the attempt.
            let at_base = self.evidence_for_agent(&check, &self.base().tree);
            let is_broken =
                |now: &Evidence| now.did_not_start() && at_base.is_none_or(Evidence::did_not_start);
            match self.evidence_for_agent(&check, tree) {
                None => open.stale.push(check),
                Some(evidence) if evidence.has_failure() && !is_broken(evidence) => {
                    open.red.push(check)
                }
                Some(_) => {}
            }
        }
        open
    }

    pub(super) fn apply_agent_event(
        &mut self,
        role: &Role,
        event: &AgentEvent,
    ) -> Result<(), TransitionError> {
        self.require_running(role)?;
        let writes_for = role
            .package()
            .filter(|_| !matches!(role, Role::Reviewer(_) | Role::Comparer(_)));
        let session = self.session(role.clone()).role;
        if let AgentEvent::AgentPrompted(prompt) = event {
            require(
                prompt.package.as_ref() == writes_for,
                TransitionError::WrongPackage,
            )?;
            match self.conversations.get_mut(&session) {
                Some(conversation) => conversation.apply(event)?,
                None => {
                    self.conversations
                        .insert(session, Conversation::new(prompt));
                }
            }
            return Ok(());
        }

        let conversation = self
            .conversations
            .get_mut(&session)
            .ok_or(TransitionError::AgentNotPrompted)?;
        require(
            conversation.package() == writes_for,
            TransitionError::WrongPackage,
        )?;
        conversation.apply(event)?;
        if let AgentEvent::ActionDenied {
            violation: Some(violation),
            ..
        } = event
            && let Some(package) = writes_for
        {
            let index = self.plan().index_of(package);
            self.packages[index]
                .violations
                .insert(violation.path.clone());
        }
        Ok(())
    }

    /// Replays a conversation from an earlier run, so that the session's first prompt continues it.
    pub(super) fn inherit_conversation(
        &mut self,
        role: &Role,
        steps: &[AgentEvent],
    ) -> Result<(), TransitionError> {
        self.require_running(role)?;
        require(
            self.conversation(role).is_none(),
            TransitionError::WrongPhase,
        )?;
        let [AgentEvent::AgentPrompted(prompt), later_steps @ ..] = steps else {
            return Err(TransitionError::AgentNotPrompted);
        };
        let mut conversation = Conversation::new(prompt);
        for step in later_steps {
            conversation.apply(step)?;
        }
        let session = self.session(role.clone()).role;
        self.conversations.insert(session, conversation);
        Ok(())
    }

    /// Records the user's answer. The package can then be launched again, with the answer in its
    /// prompt.
    pub(super) fn answer_question(
        &mut self,
        package: &PackageId,
        answer: &str,
        paths: &[RepoPath],
    ) -> Result<(), TransitionError> {
        self.require_known([package])?;
        let question = self.question(package).ok_or(TransitionError::NoQuestion)?;
        let are_requested = paths.iter().all(|path| question.writes.contains(path));
        require(are_requested, TransitionError::PathNotRequested)?;
        let exchange = (question.text.clone(), answer.to_owned());

        self.grant(package, paths)?;
        let index = self.plan().index_of(package);
        let state = &mut self.packages[index];
        state.answers.push(exchange);
        if let Some(failure) = &mut state.failure {
            failure.question = None;
        }
        Ok(())
    }
}

impl RunPermissions for Run {
    fn plan(&self) -> &Plan {
        Run::plan(self)
    }

    fn allowlist(&self, package: &PackageId) -> Allowlist<'_> {
        Run::allowlist(self, package)
    }
}
