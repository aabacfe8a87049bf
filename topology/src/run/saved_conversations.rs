//! Decides which saved conversation each role continues from.
//!
//! A conversation follows the edits that were made in it. Candidates and a reviser each start from
//! their worker's conversation, and the one whose change is taken becomes the worker's. A read-only
//! role neither saves a conversation nor is given one, and one agent of a list is never given the
//! conversation of another.

use super::Run;
use super::error::{TransitionError, require};
use crate::{Event, PackageId, Role, SavedConversation};

impl Run {
    /// Returns the conversation that the next launch of a worker, a candidate or a reviser
    /// continues. Under the `single` topology, all workers have the same one.
    pub fn saved_conversation(&self, role: &Role) -> Option<&SavedConversation> {
        let (Role::Worker(package) | Role::Candidate(package, _) | Role::Reviser(package)) = role
        else {
            return None;
        };
        let own = self.saved_conversations.get(role);
        own.or_else(|| self.saved_conversations.get(&self.worker_session(package)))
            .filter(|saved| saved.agent.as_deref() == self.listed_agent(package))
    }

    pub(super) fn save_conversation(
        &mut self,
        role: &Role,
        conversation: &SavedConversation,
    ) -> Result<(), TransitionError> {
        require(self.role_state(role).is_some(), TransitionError::WrongRole)?;
        self.require_running(role)?;
        let session = self.session(role.clone()).role;
        self.saved_conversations
            .insert(session, conversation.clone());
        Ok(())
    }

    /// When a round of candidates or a review begins or ends, this forgets the conversations of the
    /// candidates and the reviser, except for the one whose change the package takes.
    pub(super) fn settle_conversations(&mut self, package: &PackageId, event: &Event) {
        let taken = match event {
            Event::CandidateChosen { number, .. } => {
                Some(Role::Candidate(package.clone(), *number))
            }
            Event::ReviewSettled { adopted, .. } => adopted.then(|| Role::Reviser(package.clone())),
            Event::CandidatesOpened | Event::ReviewGiven(_) => None,
            _ => return,
        };
        if let Some(conversation) = taken.and_then(|role| self.saved_conversations.remove(&role)) {
            let session = self.worker_session(package);
            self.saved_conversations.insert(session, conversation);
        }
        self.saved_conversations.retain(
            |role, _| !matches!(role, Role::Candidate(id, _) | Role::Reviser(id) if id == package),
        );
    }

    fn worker_session(&self, package: &PackageId) -> Role {
        self.session(Role::Worker(package.clone())).role
    }
}
