//! Decides when a session has to end. The rules are applied before each call, and the model has no
//! say in them.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::AgentSettings;
use crate::Digest;

const MAX_UNUSABLE: u32 = 3;
const MAX_REPEATS: u32 = 5;
const MAX_REREADS: u32 = 2;
const MAX_REFUSED: u32 = 20;

/// Why a session ended without finishing. The budget and the timeout are not listed here, because
/// they stop every kind of agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Termination {
    /// The model gave up the task.
    Abstained {
        /// The model's explanation.
        reason: String,
    },
    /// The attempt reached its limit of replies.
    TurnsSpent {
        /// The limit that was reached.
        turns: u32,
    },
    /// Several replies in a row had no valid action.
    NoUsableAction,
    /// Several turns in a row tried nothing new.
    Repeating,
    /// Every action failed for many turns in a row.
    AllRefused,
    /// The prompt alone does not fit in `context_tokens`.
    #[serde(rename = "brief_too_long")]
    PromptTooLong {
        /// The smallest `context_tokens` that would be enough.
        needed_tokens: usize,
    },
    /// The provider rejected the request itself, so sending it again would not help.
    RequestRejected {
        /// The provider's explanation.
        cause: String,
    },
    /// The model, or its provider's content filter, declined to answer.
    ModelRefused {
        /// The explanation that came with the refusal.
        cause: String,
    },
}

/// Counts turns without progress. Each counter grows with every reply, and is reset when one of
/// that reply's actions does better.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct LoopDetector {
    pub turns: u32,
    pub unusable: u32,
    pub refused: u32,
    repeats: u32,
    /// For each action on each tree, how often it was tried and the entry of its last result.
    tried: HashMap<Digest, (u32, usize)>,
}

impl LoopDetector {
    pub fn note_reply(&mut self) {
        for count in [
            &mut self.turns,
            &mut self.unusable,
            &mut self.refused,
            &mut self.repeats,
        ] {
            *count += 1;
        }
    }

    /// Notes an action whose result will be the entry `at`. The entries from `first_whole` on are
    /// still in the context. Rereading something that has left the context counts as progress, but
    /// only a few times.
    pub fn note_try(&mut self, action_on_tree: Digest, at: usize, first_whole: usize) {
        let (tries, last_at) = self.tried.entry(action_on_tree).or_default();
        if *tries == 0 || *last_at < first_whole && *tries <= MAX_REREADS {
            self.repeats = 0;
        }
        *tries += 1;
        *last_at = at;
    }

    /// Whether the latest turn tried nothing new.
    pub fn is_repeating(&self) -> bool {
        self.repeats > 0
    }

    /// The rule that applies to every agent whose tool calls are known.
    pub fn lack_of_progress(&self) -> Option<Termination> {
        if self.repeats >= MAX_REPEATS {
            Some(Termination::Repeating)
        } else if self.refused >= MAX_REFUSED {
            Some(Termination::AllRefused)
        } else {
            None
        }
    }

    pub fn stop(&self, settings: &AgentSettings) -> Option<Termination> {
        if self.unusable >= MAX_UNUSABLE {
            return Some(Termination::NoUsableAction);
        }
        let turns = settings.turns;
        self.lack_of_progress()
            .or((self.turns >= turns).then_some(Termination::TurnsSpent { turns }))
    }
}

impl fmt::Display for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Abstained { reason } => write!(f, "the agent abstained: {reason}"),
            Self::TurnsSpent { turns } => {
                write!(f, "the agent reached its limit, `turns = {turns}`")
            }
            Self::NoUsableAction => {
                write!(f, "{MAX_UNUSABLE} replies in a row held no usable action")
            }
            Self::Repeating => write!(
                f,
                "no progress: {MAX_REPEATS} turns in a row tried nothing new"
            ),
            Self::AllRefused => write!(
                f,
                "no progress: every action was refused for {MAX_REFUSED} turns"
            ),
            Self::PromptTooLong { needed_tokens } => {
                write!(
                    f,
                    "the prompt does not fit; set the agent's `context_tokens` to \
                     {needed_tokens} or more"
                )
            }
            Self::RequestRejected { cause } => {
                write!(f, "the provider rejected the request: {cause}")
            }
            Self::ModelRefused { cause } => write!(f, "the model refused to answer: {cause}"),
        }
    }
}
