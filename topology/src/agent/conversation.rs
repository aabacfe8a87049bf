//! The state of one session of the built-in agent, and the order in which its events must come.

use std::collections::{BTreeSet, HashMap, VecDeque};

use super::event::ContextWindow;
use super::termination::LoopDetector;
use super::{
    AgentEvent, AgentMode, AgentSessionEnd, ArtifactRef, ContextManifest, ItemSource, RequestPart,
    SessionPrompt, Termination, ToolObservation,
};
use crate::{Digest, PackageId, RepoPath, Snapshot};

const RECENT_ACTIONS: usize = 5;

/// The state of one session of the built-in agent.
#[derive(Debug, Clone, PartialEq)]
pub struct Conversation {
    pub(super) prompt: SessionPrompt,
    /// Everything that was said, oldest first.
    pub(super) entries: Vec<Entry>,
    /// The position of the current prompt in `entries`.
    pub(super) prompt_at: usize,
    pub(super) window: ContextWindow,
    pub(super) manifest: ContextManifest,
    /// For each file, the positions in `entries` at which it changed, in order. Earlier entries
    /// show an outdated version of the file.
    pub(super) changed_at: HashMap<RepoPath, Vec<usize>>,
    pub(super) written: BTreeSet<RepoPath>,
    pub(super) recent: VecDeque<String>,
    pub(super) loop_detector: LoopDetector,
    last_read: HashMap<RepoPath, SeenFileContent>,
    offer: Option<RepoPath>,
    files: Snapshot,
    observed: u64,
    phase: ConversationPhase,
    progress: ActionProgress,
    pending: Pending,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Entry {
    pub part: RequestPart,
    pub source: ItemSource,
    pub text: ArtifactRef,
    /// The number of a reply's calls. Each call needs a result, even if it was never run.
    pub calls: usize,
}

/// What a conversation is waiting for.
#[derive(Debug, Clone, PartialEq)]
pub enum ConversationPhase {
    /// The model is to be called.
    Ready,
    /// A context has been built, and the model's reply has not been stored.
    Calling,
    /// The reply's actions are being carried out.
    Acting {
        /// The artifact that holds the reply.
        reply: Digest,
        /// The number of actions in the reply.
        actions: usize,
        /// How many of the actions have a recorded result.
        done: usize,
    },
    /// The attempt or the consultation has ended.
    Concluded(AgentSessionEnd),
}

/// What the model has seen of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SeenFileContent {
    /// The digest of the whole file when the model last read or wrote it.
    pub content: Digest,
    /// The first line that the model has not been shown, or `None` once it has seen every line.
    pub unseen_line: Option<usize>,
}

/// How far the current action has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ActionProgress {
    /// No action has been started.
    Waiting,
    /// The model's call has been recorded.
    Proposed,
    /// The call's arguments fit its tool.
    Validated,
    /// The action is permitted.
    Authorized,
    /// A write's preconditions hold, and the write is about to be made.
    Intended,
    /// The write has been made.
    Applied,
    /// The action is not permitted.
    Denied,
}

/// A write in progress. It becomes part of the session's state when its result is recorded, and
/// until then it can be worked out again.
#[derive(Debug, Clone, Default, PartialEq)]
struct Pending {
    writes: Option<RepoPath>,
    content: Option<Digest>,
    applied: Option<Snapshot>,
}

/// Why an event cannot follow from a conversation's state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ConversationError {
    /// The event does not fit the conversation's [`ConversationPhase`].
    #[error("its agent is not in the phase for it")]
    WrongPhase,
    /// The event does not fit the current action's [`ActionProgress`], or has another action's key.
    #[error("its action is not at the step for it")]
    WrongStep,
    /// The context refers to items or entries that the conversation does not have.
    #[error("its manifest builds on what is not there")]
    BadManifest,
    /// A write was authorized in a read-only session.
    #[error("a session that only reads may not write")]
    ReadOnly,
    /// A write was not authorized, or was made twice.
    #[error("an effect needs a recorded permission, and happens once")]
    UnauthorizedEffect,
    /// An action succeeded without completing its steps, or failed after it had taken effect.
    #[error("the action cannot have had that result")]
    ImpossibleResult,
}

impl Conversation {
    pub(crate) fn new(prompt: &SessionPrompt) -> Self {
        Self {
            prompt: prompt.clone(),
            entries: vec![Entry::new(
                RequestPart::Message,
                ItemSource::Prompt,
                prompt.text,
            )],
            prompt_at: 0,
            window: ContextWindow::default(),
            manifest: ContextManifest::default(),
            changed_at: HashMap::new(),
            written: BTreeSet::new(),
            recent: VecDeque::new(),
            loop_detector: LoopDetector::default(),
            last_read: HashMap::new(),
            offer: None,
            files: prompt.files.clone(),
            observed: 0,
            phase: ConversationPhase::Ready,
            progress: ActionProgress::Waiting,
            pending: Pending::default(),
        }
    }

    /// Returns the prompt and the settings of the current attempt or consultation.
    pub fn prompt(&self) -> &SessionPrompt {
        &self.prompt
    }

    /// Returns the package whose allowlist applies, or `None` in a read-only session.
    pub fn package(&self) -> Option<&PackageId> {
        self.prompt.package.as_ref()
    }

    /// Returns whether the session may write files.
    pub fn mode(&self) -> AgentMode {
        AgentMode::of(self.package())
    }

    /// Returns what the conversation is waiting for.
    pub fn phase(&self) -> &ConversationPhase {
        &self.phase
    }

    /// Returns the number of the current action, which its events carry as their `key`.
    pub fn key(&self) -> u64 {
        self.observed + 1
    }

    /// Returns how far the current action has come.
    pub fn progress(&self) -> ActionProgress {
        self.progress
    }

    /// Returns the files as they were before the current action.
    pub fn files(&self) -> &Snapshot {
        &self.files
    }

    /// Returns the files after the current action, if its write has been made.
    pub fn applied(&self) -> Option<&Snapshot> {
        self.pending.applied.as_ref()
    }

    /// Returns what the model has seen of a file, if it has read or written the file.
    pub fn last_read(&self, path: &RepoPath) -> Option<SeenFileContent> {
        self.last_read.get(path).copied()
    }

    /// Returns the file that a reply with only a fenced block would replace.
    pub fn offer(&self) -> Option<&RepoPath> {
        self.offer.as_ref()
    }

    /// Returns the items that the latest call sent.
    pub fn manifest(&self) -> &ContextManifest {
        &self.manifest
    }

    /// Returns why the model must not be called again, if a termination rule applies.
    pub fn termination(&self) -> Option<Termination> {
        self.loop_detector.stop(&self.prompt.settings)
    }

    /// Returns whether the turns so far would help the session's next attempt. A model that was
    /// stuck starts afresh, and so does the next agent of a list.
    pub fn carries_over_to(&self, next: &SessionPrompt) -> bool {
        let last = &self.prompt;
        next.package.is_some()
            && last.agent == next.agent
            && (&last.model, last.settings, last.package.is_some())
                == (&next.model, next.settings, true)
            && !matches!(
                self.phase,
                ConversationPhase::Concluded(AgentSessionEnd::Stopped(_))
            )
    }

    /// Applies an event. A rejected event leaves the state unchanged.
    pub(crate) fn apply(&mut self, event: &AgentEvent) -> Result<(), ConversationError> {
        match (&self.phase, event) {
            (_, AgentEvent::AgentPrompted(prompt)) => self.start_task(prompt),
            (
                ConversationPhase::Ready | ConversationPhase::Calling,
                AgentEvent::ContextBuilt(layout),
            ) => {
                let ContextWindow {
                    first, first_whole, ..
                } = layout.window;
                if layout.kept > self.manifest.items.len()
                    || first.max(first_whole) > self.entries.len()
                {
                    return Err(ConversationError::BadManifest);
                }
                self.manifest.items.truncate(layout.kept);
                self.manifest.items.extend(layout.items.iter().cloned());
                self.window = layout.window;
                self.phase = ConversationPhase::Calling;
            }
            (ConversationPhase::Calling, AgentEvent::ModelReplied { reply, actions }) => {
                self.entries.push(Entry {
                    calls: *actions,
                    ..Entry::new(RequestPart::Reply, ItemSource::Model, *reply)
                });
                self.loop_detector.note_reply();
                self.phase = ConversationPhase::Acting {
                    reply: reply.digest,
                    actions: *actions,
                    done: 0,
                };
            }
            (
                ConversationPhase::Acting { actions: 0, .. },
                AgentEvent::AgentReminded { reminder },
            ) => {
                self.entries.push(Entry::new(
                    RequestPart::Message,
                    ItemSource::Ropewalk,
                    *reminder,
                ));
                self.phase = ConversationPhase::Ready;
            }
            (
                ConversationPhase::Ready
                | ConversationPhase::Calling
                | ConversationPhase::Acting { actions: 0, .. },
                AgentEvent::AgentConcluded { conclusion },
            ) => self.phase = ConversationPhase::Concluded(conclusion.clone()),
            (ConversationPhase::Acting { actions: 1.., .. }, _) => return self.act(event),
            _ => return Err(ConversationError::WrongPhase),
        }
        Ok(())
    }

    /// Starts an attempt or a consultation, keeping the earlier turns if the prompt says so.
    fn start_task(&mut self, prompt: &SessionPrompt) {
        let earlier = std::mem::replace(self, Self::new(prompt));
        self.observed = earlier.observed + u64::from(earlier.progress != ActionProgress::Waiting);
        let Some(changed) = &prompt.carried else {
            return;
        };
        self.prompt_at = earlier.entries.len();
        self.entries.splice(..0, earlier.entries);
        self.window = earlier.window;
        self.manifest = earlier.manifest;
        self.changed_at = earlier.changed_at;
        self.last_read = earlier.last_read;
        for path in changed {
            self.changed_at
                .entry(path.clone())
                .or_default()
                .push(self.prompt_at);
        }
    }

    fn act(&mut self, event: &AgentEvent) -> Result<(), ConversationError> {
        use {ActionProgress::*, AgentEvent::*};

        let now = self.key();
        self.progress = match (self.progress, event) {
            (
                Waiting,
                ActionProposed {
                    key,
                    action,
                    fingerprint,
                },
            ) if *key == now => {
                let action_on_tree =
                    Digest::of_parts([fingerprint.as_ref(), self.files.tree.as_str().as_bytes()]);
                self.loop_detector.note_try(
                    action_on_tree,
                    self.entries.len(),
                    self.window.first_whole,
                );
                if self.recent.len() == RECENT_ACTIONS {
                    self.recent.pop_front();
                }
                self.recent.push_back(action.clone());
                Proposed
            }
            (Proposed, ActionValidated { key }) if *key == now => {
                self.loop_detector.unusable = 0;
                Validated
            }
            (Validated, ActionDenied { key, .. }) if *key == now => Denied,
            (Validated, ActionAuthorized { key, writes }) if *key == now => {
                if writes.is_some() && self.mode() == AgentMode::ReadOnly {
                    return Err(ConversationError::ReadOnly);
                }
                self.pending.writes = writes.clone();
                Authorized
            }
            (Authorized, EffectIntended { key, after, .. })
                if *key == now && self.pending.writes.is_some() =>
            {
                self.pending.content = *after;
                Intended
            }
            (Intended, EffectApplied { key, snapshot }) if *key == now => {
                self.pending.applied = Some(snapshot.clone());
                Applied
            }
            (_, EffectIntended { .. } | EffectApplied { .. }) => {
                return Err(ConversationError::UnauthorizedEffect);
            }
            (progress, ActionObserved(observation)) if observation.key == now => {
                let is_possible = match observation.error {
                    None if self.pending.writes.is_some() => progress == Applied,
                    None => progress == Authorized,
                    Some(_) => {
                        !matches!(progress, Waiting | Applied) && observation.conclusion.is_none()
                    }
                };
                if !is_possible {
                    return Err(ConversationError::ImpossibleResult);
                }
                self.observe(observation);
                Waiting
            }
            _ => return Err(ConversationError::WrongStep),
        };
        Ok(())
    }

    fn observe(&mut self, observation: &ToolObservation) {
        let ToolObservation {
            error,
            output,
            source,
            offer,
            conclusion,
            ..
        } = observation;
        if let Pending {
            writes: Some(path),
            content,
            applied: Some(files),
        } = std::mem::take(&mut self.pending)
        {
            self.files = files;
            self.changed_at
                .entry(path.clone())
                .or_default()
                .push(self.entries.len());
            self.last_read.remove(&path);
            if let Some(content) = content {
                let reading = SeenFileContent {
                    content,
                    unseen_line: None,
                };
                self.last_read.insert(path.clone(), reading);
            }
            self.written.insert(path);
        }
        if let ItemSource::File {
            path,
            content,
            unseen_line,
        } = source
        {
            self.last_read.insert(
                path.clone(),
                SeenFileContent {
                    content: *content,
                    unseen_line: *unseen_line,
                },
            );
        }
        match (error, self.recent.back_mut()) {
            (Some(code), Some(action)) => *action += &format!(" ({code})"),
            _ => {
                self.loop_detector.refused = 0;
                self.offer = offer.clone();
            }
        }
        self.entries
            .push(Entry::new(RequestPart::Result, source.clone(), *output));
        self.observed += 1;
        match (&mut self.phase, conclusion) {
            (_, Some(conclusion)) => self.phase = ConversationPhase::Concluded(conclusion.clone()),
            (ConversationPhase::Acting { actions, done, .. }, None) if *done + 1 < *actions => {
                *done += 1
            }
            _ => self.phase = ConversationPhase::Ready,
        }
    }
}

impl Entry {
    fn new(part: RequestPart, source: ItemSource, text: ArtifactRef) -> Self {
        Self {
            part,
            source,
            text,
            calls: 0,
        }
    }
}
