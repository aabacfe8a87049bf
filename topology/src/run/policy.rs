//! Checks the decision in a new event against the current policy.
//!
//! The scheduler, the built-in agent's permissions and the approval commands make these decisions.
//! Checking them again before they are recorded catches a bug, or a request that is out of date.
//! Replay skips these checks, so a change of policy never makes a stored log unreadable.

use super::Run;
use super::error::{IllegalEvent, TransitionError, require};
use crate::agent::AgentEvent;
use crate::{Event, EventRecord, Role};

impl Run {
    /// Applies an event that is about to be recorded. In addition to what [`Self::apply`] checks,
    /// the event has to respect the allowlists, the attempt limit and the rules for approvals.
    ///
    /// A rejected event leaves the state unchanged.
    pub fn apply_new(&mut self, record: &EventRecord) -> Result<(), IllegalEvent> {
        self.check_policy(&record.role(), &record.event)
            .map_err(|why| IllegalEvent::new(record, why))?;
        self.apply(record)
    }

    fn check_policy(&self, role: &Role, event: &Event) -> Result<(), TransitionError> {
        self.require_known(role.package())?;
        match (event, role.package()) {
            (Event::AttemptStarted { .. } | Event::CandidatesOpened, Some(package)) => {
                let is_exhausted = self.is_exhausted(self.plan().index_of(package));
                require(!is_exhausted, TransitionError::NoAttemptsLeft)
            }
            (Event::ChangeAccepted, Some(package)) => {
                let allowlist = self.allowlist(package);
                let state = self.role_state(role).ok_or(TransitionError::WrongPhase)?;
                let is_allowed = state
                    .changed_paths()
                    .all(|changed| allowlist.allows(&changed.path));
                require(is_allowed, TransitionError::WriteNotAllowed)
            }
            (
                Event::Agent(AgentEvent::ActionAuthorized {
                    writes: Some(path), ..
                }),
                Some(package),
            ) => require(
                self.allowlist(package).allows(path),
                TransitionError::WriteNotAllowed,
            ),
            (Event::DirectiveGiven(directive), _) => {
                let mut existing = directive
                    .called
                    .iter()
                    .filter(|id| self.plan().packages.contains_key(*id));
                require(
                    existing.all(|id| self.is_callable(id)),
                    TransitionError::NoAttemptsLeft,
                )
            }
            (
                Event::AllowlistAmended {
                    package,
                    paths,
                    reviewed,
                },
                _,
            ) => {
                self.require_known([package])?;
                let approval = self.approval(package)?;
                self.check_approval_applies(&approval, *reviewed)?;
                require(
                    approval.paths.iter().all(|path| paths.contains(path)),
                    TransitionError::ApprovalIncomplete,
                )
            }
            (Event::PackagesDropped { packages }, _) => {
                self.require_known(packages)?;
                Ok(packages
                    .iter()
                    .try_for_each(|id| self.check_droppable(id))?)
            }
            (
                Event::QuestionAnswered {
                    package,
                    paths,
                    reviewed,
                    ..
                },
                _,
            ) => {
                self.require_known([package])?;
                let approval = self.approval_of(package, paths)?;
                Ok(self.check_approval_applies(&approval, *reviewed)?)
            }
            _ => Ok(()),
        }
    }
}
