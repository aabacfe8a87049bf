//! The part of a worker's prompt that asks for the subject of its commit.

use crate::agent::ActionFormat;
use crate::run::SUBJECT_PREFIX;
use crate::{AgentKind, PackageId, Run, text};

const MAX_EXAMPLE_CHARS: usize = 100;

impl Run {
    /// Returns whether a package's agent is asked to propose a commit subject. A model that needs
    /// plain text is not, because it would take the request for its next step.
    pub fn asks_for_subject(&self, id: &PackageId) -> bool {
        let needs_plain_text = matches!(
            self.agent_for(id).driver,
            AgentKind::BuiltIn(settings) if settings.actions == ActionFormat::Text
        );
        self.planned_message(id).is_none() && !needs_plain_text
    }
}

/// Returns the section to append to a worker's prompt. `recent` has the subjects of the
/// repository's latest commits.
pub fn subject_request(recent: &[String]) -> String {
    let example =
        |subject: &String| format!("- {}\n", text::first_line(subject, MAX_EXAMPLE_CHARS));
    let examples: String = recent.iter().map(example).collect();
    format!(
        "\n# Commit message\n\
         Propose a commit subject for your whole change: add a line to your last words that starts \
         with \"{SUBJECT_PREFIX}\". Keep it under 72 characters, in this repository's style.\n{}",
        text::fenced("Its latest subjects", &examples)
    )
}
