//! The shorter prompt for an agent that continues a saved conversation, which has only the sections
//! that the agent has not been told yet.

use super::compose;
use super::worker::{
    ANSWERS_TITLE, EDITS_KEPT, EDITS_NOT_KEPT, FEEDBACK_TITLE, LastAttempt, MESSAGES_TITLE,
    TASK_TITLE,
};
use crate::{Digest, PackageId, Role, Run, SavedConversation};

/// What a worker's agent needs in order to continue its conversation, and to save it afterwards.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConversationPlan {
    /// The value of [`SavedConversation::sections`] after this launch.
    pub sections: Vec<Digest>,
    /// `None` if the agent starts a new conversation, with the whole prompt.
    pub continuation: Option<Continuation>,
}

/// A saved conversation, and the next message in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Continuation {
    /// The conversation to load.
    pub conversation: SavedConversation,
    /// What is sent in place of the whole prompt.
    pub prompt: String,
}

impl Run {
    /// Compares the sections of [`Self::worker_prompt`] with those that the role's saved
    /// conversation has been told. `format` is the launched agent's
    /// [`conversation_format`](crate::Agent::conversation_format).
    pub fn conversation_plan(
        &self,
        role: &Role,
        id: &PackageId,
        last: &LastAttempt,
        format: Digest,
    ) -> ConversationPlan {
        let mut sections = self.worker_sections(role, id, last);
        // The opening says whether the edits were kept, because that is new at every launch.
        for (title, body) in &mut sections {
            if *title == FEEDBACK_TITLE {
                let rest = [EDITS_KEPT, EDITS_NOT_KEPT]
                    .iter()
                    .find_map(|ending| body.strip_suffix(ending));
                body.truncate(rest.map_or(body.len(), str::len));
            }
        }
        sections.retain(|(_, body)| !body.trim().is_empty());
        let digest = |(title, body): &(&str, String)| self.section_digest(id, title, body);
        let digests = sections.iter().map(digest).collect();

        let saved = self.saved_conversation(role);
        let continuation = saved.filter(|saved| saved.format == format).map(|saved| {
            sections.retain(|section| !saved.sections.contains(&digest(section)));
            for (title, body) in &mut sections {
                if *title == MESSAGES_TITLE {
                    let was_told = |text: &str| {
                        saved
                            .sections
                            .contains(&self.section_digest(id, MESSAGES_TITLE, text))
                    };
                    remove_told_messages(body, was_told);
                }
            }
            let has_new_task = sections.iter().any(|(title, _)| *title == TASK_TITLE);
            Continuation {
                conversation: saved.clone(),
                prompt: compose(&opening(id, has_new_task, last), &None, &sections),
            }
        });
        ConversationPlan {
            sections: digests,
            continuation,
        }
    }

    /// The same task or message is new if it belongs to another package or run. The same failure is
    /// new if another attempt has ended in it.
    fn section_digest(&self, id: &PackageId, title: &str, body: &str) -> Digest {
        let occasion = match title {
            TASK_TITLE | ANSWERS_TITLE | MESSAGES_TITLE => format!("{} {id}", self.id()),
            FEEDBACK_TITLE => {
                let attempt = self.package_state(id).attempt_number();
                format!("{} {id} {attempt}", self.id())
            }
            _ => String::new(),
        };
        Digest::of_parts([Digest::of(occasion), Digest::of(title), Digest::of(body)])
    }
}

/// Messages are only ever appended, so an earlier form of their section is a prefix of it.
fn remove_told_messages(section: &mut String, was_told: impl Fn(&str) -> bool) {
    let told_bytes = section
        .rmatch_indices("\nMessage ")
        .map(|(line_break, _)| line_break + 1)
        .find(|&end| was_told(&section[..end]));
    section.drain(..told_bytes.unwrap_or(0));
}

fn opening(id: &PackageId, has_new_task: bool, last: &LastAttempt) -> String {
    let id = id.as_str();
    let situation = if has_new_task {
        format!("You are now the worker for package {id:?}, and your task is below.")
    } else {
        format!("You are still the worker for package {id:?}. Go on until its task is done.")
    };
    let edits = match (last.edits_kept, has_new_task) {
        (true, _) => EDITS_KEPT,
        (false, false) => "None of your earlier edits are in the worktree.",
        (false, true) => "Files may have changed since you read them.",
    };
    format!(
        "{situation} What you were told earlier still applies, unless a section below replaces \
         it. You have a new worktree, so the processes that you started and the ignored files \
         that you made are gone. {edits}"
    )
}
