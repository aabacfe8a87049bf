//! Recognizes incidents, which are violations of ownership, protection or secrets. A failed check
//! is never an incident.

use crate::agent::AgentEvent;
use crate::{Assessment, CaptureResult, EvaluatorGate, Event, text};

impl Event {
    /// Describes a violation that ended up in a change, if this event records one.
    pub fn violation(&self) -> Option<String> {
        match self {
            Self::AttemptFailed { violations, .. } if !violations.is_empty() => {
                Some(text::list(violations, 5))
            }
            Self::AttemptEnded {
                capture: CaptureResult::Secret { name, path },
                ..
            } => Some(format!("{path} held the secret {name}")),
            Self::VerdictGiven(evaluation) => {
                let mut findings = evaluation
                    .gates
                    .iter()
                    .filter(|result| {
                        matches!(
                            result.gate,
                            EvaluatorGate::Integrity | EvaluatorGate::Collateral
                        )
                    })
                    .flat_map(|result| &result.findings);
                let failed = findings.find(|finding| finding.status == Assessment::Fail)?;
                Some(failed.text.clone())
            }
            _ => None,
        }
    }

    /// Describes a violation in a change, or an action of the built-in agent that was denied and
    /// would have been a violation.
    ///
    /// Only what Ropewalk observed counts. `WritesRefused` does not count, because it rests on what
    /// an agent printed.
    pub(crate) fn incident(&self) -> Option<String> {
        match self {
            Self::Agent(AgentEvent::ActionDenied { violation, .. }) => {
                violation.as_ref().map(ToString::to_string)
            }
            _ => self.violation(),
        }
    }
}
