//! The prompt of a worker's agent.

use std::fmt::Write;
use std::sync::Arc;

use super::{compose, criteria_section};
use crate::agent::ActionFormat;
use crate::{
    AgentKind, Change, Expect, FailureReason, HandoffState, PackageId, PromptPart, Role, Run,
    lessons, text,
};

const MAX_OUTPUT_BYTES: usize = 16_000;
const MAX_PATCH_BYTES: usize = 40_000;
const MAX_LISTED: usize = 50;
pub(super) const TASK_TITLE: &str = "Your task";
pub(super) const ANSWERS_TITLE: &str = "The user's answers";
pub(super) const MESSAGES_TITLE: &str = "Messages from the user";
pub(super) const FEEDBACK_TITLE: &str = "Your last attempt";
pub(super) const EDITS_KEPT: &str =
    "Your earlier edits within the allowlist are in the worktree. Continue from them.";
pub(super) const EDITS_NOT_KEPT: &str = "None of its edits are in the worktree.";

/// What the actors know about the last attempt that the log alone does not say.
#[derive(Debug, Default)]
pub struct LastAttempt {
    /// The text of the artifact that the package's failure names.
    pub output: Option<String>,
    /// Whether the last attempt's edits are in the new worktree.
    pub edits_kept: bool,
    /// The patch of [`Run::change_to_improve`], if the agent starts without that change.
    pub patch: Option<String>,
    /// What met in the conflict, if that is why the package is redone.
    pub conflict: Option<ConflictDiffs>,
}

/// The two sides of a conflict, as patches against the files that the package started from.
#[derive(Debug)]
pub struct ConflictDiffs {
    /// The package's own change.
    pub own: String,
    /// What others have changed in the same files since.
    pub others: String,
}

impl Run {
    /// Builds the prompt for a worker, or for one of its candidates or its reviser.
    pub fn worker_prompt(&self, role: &Role, id: &PackageId, last: &LastAttempt) -> String {
        let plan = self.plan();
        let others = if plan.topology.rules().shares_session {
            "You do all of its packages, one after another, and this is the present one."
        } else {
            "Other workers do the other parts."
        };
        let opening = format!(
            "You are the worker for package {:?}, one part of a larger change. {others} Make \
             your change in the current folder; there is no need to commit it.",
            id.as_str(),
        );
        let sections = self.worker_sections(role, id, last);
        compose(&opening, &plan.prompts.worker, &sections)
    }

    /// Returns the change that an agent is asked to improve: the one that a reviewer or the judge
    /// objects to, or the best candidate of the last round. A command starts with a clean worktree,
    /// so its prompt has to show that change.
    pub fn change_to_improve(&self, role: &Role, id: &PackageId) -> Option<&Arc<Change>> {
        let state = self.package_state(id);
        let is_asked = match role {
            Role::Reviser(_) => true,
            Role::Candidate(..) => state.failure.is_some(),
            _ => state.failure.is_some() && self.objection_to(id).is_some(),
        };
        let is_shown = is_asked && state.has_own_change() && !self.discards_edits(role);
        state.change.as_ref().filter(|_| is_shown)
    }

    /// Returns the title and the text of each section. An agent that continues a saved conversation
    /// is sent only the sections whose text has changed.
    pub(super) fn worker_sections(
        &self,
        role: &Role,
        id: &PackageId,
        last: &LastAttempt,
    ) -> Vec<(&'static str, String)> {
        let plan = self.plan();
        let unless_omitted = |part, text| {
            if plan.prompts.omits(part) {
                String::new()
            } else {
                text
            }
        };
        vec![
            ("Goal", unless_omitted(PromptPart::Goal, plan.goal.clone())),
            (
                "Contract",
                unless_omitted(PromptPart::Contract, plan.contract.clone()),
            ),
            criteria_section(plan),
            (TASK_TITLE, plan.packages[id].task.clone()),
            ("What you may change", self.allowlist_section(id)),
            (
                "Work already in your worktree",
                unless_omitted(PromptPart::Ancestors, self.ancestors_section(id)),
            ),
            ("Handover", self.handover_section(id)),
            (
                "Checks",
                unless_omitted(PromptPart::Checks, self.checks_section(id)),
            ),
            ("Lessons", self.lessons_section(role, id)),
            (ANSWERS_TITLE, self.answers_section(id)),
            self.earlier_messages_section(id),
            (MESSAGES_TITLE, self.messages_section(role, id)),
            (
                "The judge's objection",
                unless_omitted(PromptPart::Feedback, self.objection_section(id)),
            ),
            (
                FEEDBACK_TITLE,
                unless_omitted(PromptPart::Feedback, self.feedback_section(role, id, last)),
            ),
        ]
    }

    fn handover_section(&self, id: &PackageId) -> String {
        let Some(HandoffState {
            from,
            summary,
            open_packages,
            open_checks,
            ..
        }) = &self.package_state(id).handover
        else {
            return String::new();
        };
        let open = format!(
            "The change is now yours. Packages still to do: {}. Checks not yet seen to pass: {}.\n",
            text::list(open_packages, MAX_LISTED),
            if open_checks.is_empty() {
                "none".to_owned()
            } else {
                text::list(open_checks, MAX_LISTED)
            },
        );
        open + &summary
            .as_ref()
            .map(|summary| text::fenced(&format!("What {from} says"), summary))
            .unwrap_or_default()
    }

    fn allowlist_section(&self, id: &PackageId) -> String {
        let plan = self.plan();
        let package = &plan.packages[id];
        let approved = text::list(&self.package_state(id).approved, MAX_LISTED);
        let tests = text::list(self.allowlist(id).reserved(), MAX_LISTED);
        let lines = [
            (
                "Yours",
                if plan.topology.rules().shares_session {
                    self.allowlist(id).writable().to_string()
                } else {
                    package.writes.to_string()
                },
            ),
            ("Also yours", approved),
            (
                "Shared with others, so keep your edits there small",
                package.shares.to_string(),
            ),
            ("Never", plan.protection().to_string()),
            ("Never, because another worker writes tests there", tests),
        ];
        let lines = lines
            .iter()
            .filter(|(_, paths)| !paths.is_empty())
            .map(|(label, paths)| format!("{label}: {paths}\n"));
        lines.collect::<String>()
            + "A change to any other path fails the attempt. Files that configure test runners \
                 are yours only if named here literally."
    }

    fn ancestors_section(&self, id: &PackageId) -> String {
        let ancestors = self.ancestors(id);
        let mut lines = String::new();
        for ancestor in ancestors.iter().rev().take(MAX_LISTED).rev() {
            let paths = self.package_state(ancestor).changed_paths();
            let task = text::first_line(&self.plan().packages[ancestor].task, 100);
            _ = writeln!(
                lines,
                "{ancestor} ({task}) changed {}",
                text::list(paths.map(|changed| &changed.path), 20)
            );
            if let Some(summary) = self
                .package_state(ancestor)
                .summary
                .as_ref()
                .filter(|_| self.plan().topology.rules().shares_session)
            {
                _ = writeln!(lines, "  you said: {}", text::excerpt(summary, 500));
            }
        }
        if ancestors.len() > MAX_LISTED {
            _ = writeln!(
                lines,
                "and {} before these",
                text::count(ancestors.len() - MAX_LISTED, "package")
            );
        }
        if lines.is_empty() {
            lines
        } else {
            text::fenced("Packages before yours", &lines)
        }
    }

    fn checks_section(&self, id: &PackageId) -> String {
        let due = self.checks_for(id);
        let mut lines = String::new();
        for (name, check) in &self.plan().checks {
            let is_of_other_package = check.owner.is_some() && !due.contains(name);
            if check.hidden || is_of_other_package {
                continue;
            }
            let role = match &check.written_by {
                Some(writer) if writer == id && check.expect == Expect::FailToPass => {
                    "runs the test that you write, which must fail without the fix and pass with it"
                        .to_owned()
                }
                _ if due.contains(name) => "must pass on your work".to_owned(),
                Some(writer) if writer != id => {
                    format!("must pass on the joined work; {writer} writes its test")
                }
                _ => "must pass on the joined work".to_owned(),
            };
            let leniency = if check.expect == Expect::NoWorse {
                " (tests that already fail may go on failing)"
            } else {
                ""
            };
            _ = writeln!(lines, "{name} {role}{leniency}: {}", check.run);
            if let Some(item) = &check.item {
                _ = writeln!(lines, "  where $ROPEWALK_ITEM is {item:?}");
            }
        }
        lines
    }

    /// Lists the lessons, and invites the agent to add one. A model that needs plain text gets no
    /// invitation, because it would take the invitation for its next step.
    fn lessons_section(&self, role: &Role, id: &PackageId) -> String {
        let driver = self.agent_for(id).driver;
        let is_plain = matches!(
            driver,
            AgentKind::BuiltIn(settings) if settings.actions == ActionFormat::Text
        );
        lessons::quoted(self.lessons(role)) + if is_plain { "" } else { lessons::INVITATION }
    }

    fn answers_section(&self, id: &PackageId) -> String {
        let exchange = |(question, answer): &(String, String)| {
            let question = text::fenced("You asked", question);
            if answer.is_empty() {
                return format!("{question}The user approves, and has added no words.\n");
            }
            format!("{question}The user answers: {answer}\n")
        };
        self.package_state(id)
            .answers
            .iter()
            .map(exchange)
            .collect()
    }

    /// A package that is redone in a rebase has to meet the feedback of earlier runs again. In a
    /// revision, the worktree has that work already.
    fn earlier_messages_section(&self, id: &PackageId) -> (&'static str, String) {
        let messages = self.earlier_messages(id).iter();
        super::later_requests(messages.filter(|_| self.is_rebase()).map(String::as_str))
    }

    fn messages_section(&self, role: &Role, id: &PackageId) -> String {
        let mut section = String::new();
        if let Some(parent) = self
            .parent()
            .filter(|_| self.package_state(id).inherited.is_some())
        {
            _ = writeln!(
                section,
                "You did your task in run {}, and the result of that run is in the worktree. The \
                 user has asked for a revision, so change only what that takes.",
                parent.short()
            );
            if self.unaddressed_feedback().is_some() {
                section +=
                    "If it concerns none of the files that you may change, change nothing.\n";
            }
        }
        let state = self.package_state(id);
        let messages = match role {
            // A reviser works from the same words as the attempt that it revises.
            Role::Reviser(_) => state
                .steering
                .messages
                .get(..state.messages_read)
                .unwrap_or_default(),
            _ => self.messages_for(role),
        };
        for (number, message) in (1..).zip(messages) {
            _ = writeln!(section, "Message {number}: {}", message.text);
        }
        section
    }

    /// The objection has a section of its own, so that it outlasts an attempt that fails a check.
    fn objection_section(&self, id: &PackageId) -> String {
        let Some(objection) = self.objection_to(id) else {
            return String::new();
        };
        "The joined work passed its checks, and then a judge rejected it. Put right the parts of \
         the objection that concern your task and your files, and leave the rest to the other \
         workers. If no part concerns you, keep your change as it was.\n"
            .to_owned()
            + &text::fenced("What the judge said", objection)
    }

    fn feedback_section(&self, role: &Role, id: &PackageId, last: &LastAttempt) -> String {
        let mut feedback = String::new();
        if let Role::Reviser(_) = role {
            feedback += &self.revision_request(id);
        } else if let Some(failure) = self
            .package_state(id)
            .failure
            .as_ref()
            .filter(|failure| failure.reason != FailureReason::Unanswered)
        {
            if self.takes_over_from_other_agent(id) {
                feedback += "Another agent made that attempt, and you take over from it. Its \
                             edits count as yours: keep what is right, and replace the rest.\n";
            }
            feedback += &text::fenced("Why it failed", &failure.detail);
            if self.package_state(id).review_progress.is_undone {
                feedback +=
                    "The revision that followed the review broke a check, and was undone.\n";
            }
        }
        if let Some(output) = last
            .output
            .as_deref()
            .filter(|output| !output.trim().is_empty())
        {
            feedback += &text::fenced("The output", &text::excerpt(output, MAX_OUTPUT_BYTES));
        }
        if let Some(ConflictDiffs { own, others }) = &last.conflict {
            feedback += &text::fenced("Your change", &text::excerpt(own, MAX_PATCH_BYTES));
            feedback += &text::fenced(
                "What has changed in those files since, which must stay",
                &text::excerpt(others, MAX_PATCH_BYTES),
            );
            feedback += "Your edits to a file with a conflict are not in the worktree.\n";
        } else if let Some(patch) = &last.patch {
            let label = "Its change, which you can start from";
            feedback += &text::fenced(label, &text::excerpt(patch, MAX_PATCH_BYTES));
        }
        if last.edits_kept {
            feedback += EDITS_KEPT;
        } else if !feedback.is_empty() {
            feedback += EDITS_NOT_KEPT;
        }
        feedback
    }
}
