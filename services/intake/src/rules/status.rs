//! Writes the status comment of an issue in Markdown.
//!
//! Text from an agent or a repository goes into code spans and code blocks, where it cannot mention
//! a user or load an image.

use ropewalk_forges::ForgeKind;
use ropewalk_render::markdown::{code, code_block};
use ropewalk_topology::agent::Question;
use ropewalk_topology::{RunId, text};

use super::follow_up::Obstacle;
use super::labelling::MAX_ISSUE_BYTES;
use super::run_state::{Command, RunState};
use crate::record::{End, IssueRecord, Purpose};

const MAX_QUOTED_BYTES: usize = 8000;
const MAX_LISTED: usize = 10;
const ADD_LABEL_AGAIN: &str = "remove the label and add it again";

/// What the status comment has to say.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    Ended(End),
    /// The run could not be submitted, for this reason.
    CannotStart(String),
    Run {
        run: RunId,
        purpose: Purpose,
        state: RunState,
    },
    /// The pull request is open, and no run is at work on it.
    Waiting(Option<Obstacle>),
}

/// Returns the text below the comment's marker, or `None` if no comment is to be written.
pub fn render(status: &Status, record: &IssueRecord, forge: ForgeKind) -> Option<String> {
    let maintainer = format!("@{}", record.labelled_by);
    let mut text = match status {
        Status::Ended(End::RunPruned) if record.pull_request.is_none() => format!(
            "**Ropewalk has stopped.** Its run made no pull request, and is too old to go on \
             with. For a new run, {ADD_LABEL_AGAIN}."
        ),
        Status::Ended(end) => ended(*end)?,
        Status::CannotStart(problem) => format!(
            "**Ropewalk cannot start a run yet, and will try again.**\n\n{}",
            code_block(&text::excerpt(problem, MAX_QUOTED_BYTES))
        ),
        Status::Run {
            run,
            purpose,
            state,
        } => run_status(run.short(), *purpose, state, &maintainer),
        Status::Waiting(None) => "**The pull request is ready for review.** Ropewalk will act on \
            requested changes, failed checks and conflicts. It never merges."
            .to_owned(),
        Status::Waiting(Some(obstacle)) => format!(
            "**The pull request needs a person.** {maintainer}, {}",
            obstacle_text(*obstacle)
        ),
    };
    if forge == ForgeKind::Gitea && *status == Status::Ended(End::LabelledWithoutWriteAccess) {
        text += " Ropewalk sees write access through a team only if its account is an owner of \
            the organization, and its token has the scope `read:organization`.";
    }
    if let Some(followed) = &record.pull_request {
        text = format!("{}\n\nPull request: {}", text.trim_end(), followed.url);
        if followed.rounds > 0 {
            let rounds = text::count(followed.rounds as usize, "round");
            text += &format!(
                "\n\nFollow-up so far: {rounds}. Its finished runs have cost {}.",
                code(followed.spent)
            );
        }
    }
    Some(text)
}

fn ended(end: End) -> Option<String> {
    let not_started = |reason: &str, step: &str| {
        format!("**Ropewalk has started no run.** {reason} {step}, and then {ADD_LABEL_AGAIN}.")
    };
    let stopped = |reason: &str| format!("**Ropewalk has stopped.** {reason}");
    Some(match end {
        End::LabelledWithoutWriteAccess => format!(
            "**Ropewalk has started no run.** The label was added by someone without write access. \
             To start one, a maintainer can {ADD_LABEL_AGAIN}."
        ),
        End::EditedAfterLabel => not_started(
            "The issue was edited after it was labelled.",
            "Read it again",
        ),
        End::PossiblyEditedAfterLabel => not_started(
            "The issue changed after it was labelled, and the forge does not say whether its text \
             did.",
            "Read it again",
        ),
        End::TooLarge => not_started(
            &format!("The issue is longer than {MAX_ISSUE_BYTES} bytes."),
            "Shorten it",
        ),
        End::LabelRemoved => stopped("The label was removed. To go on, add it again."),
        End::IssueClosed => stopped(&format!(
            "The issue was closed. To go on, reopen it, and then {ADD_LABEL_AGAIN}."
        )),
        End::PullRequestClosed => stopped(&format!(
            "The pull request was closed. For a new one, {ADD_LABEL_AGAIN}."
        )),
        End::RunPruned => stopped(&format!(
            "The run that made the pull request is too old to build on. For a new pull request, \
             close this one, and then {ADD_LABEL_AGAIN}."
        )),
        End::Merged => "**The pull request was merged.**".to_owned(),
        End::HandledElsewhere | End::IssueGone => return None,
    })
}

fn run_status(id: &str, purpose: Purpose, state: &RunState, maintainer: &str) -> String {
    let work = match purpose {
        Purpose::Issue => "work on this issue",
        Purpose::Revise => "revise the pull request",
        Purpose::ResolveConflict => "resolve the conflict with the target branch",
        Purpose::IncludePushedCommits => "build on the commits that were pushed to the branch",
    };
    match state {
        RunState::Queued => format!("**Queued.** Run `{id}` will {work}."),
        RunState::Running | RunState::Delivered(_) => {
            format!("**Running.** Run `{id}` has started to {work}.")
        }
        RunState::Asking {
            package, question, ..
        } => {
            let command = format!("ropewalk approve {id} --package {package} --answer TEXT");
            format!(
                "**Waiting for an answer.** {maintainer}, an agent of run `{id}` asks:\n\n{}\n\
                 The next comment here by someone with write access is taken as the answer.{}",
                code_block(&text::excerpt(&question.text, MAX_QUOTED_BYTES)),
                requested_files(question, &command),
            )
        }
        RunState::NeedsApproval(commands) => format!(
            "**Waiting for approval.** {maintainer}, run `{id}` goes on only if a person approves \
             it. A comment here approves nothing.\n\n{}",
            command_list(id, commands)
        ),
        RunState::SetAside => format!(
            "**Interrupted.** Run `{id}` was set aside after a failure. Ropewalk tries again a few \
             times. `ropewalk show {id}` has the cause, and `ropewalk resume {id}` tries at once."
        ),
        RunState::Failed { reasons, commands } => {
            let reasons = reasons.iter().take(MAX_LISTED);
            let reasons: String = reasons.map(|line| format!("- {}\n", code(line))).collect();
            format!(
                "**Failed.** {maintainer}, run `{id}` was to {work}, and has no verified \
                 result.\n\n{reasons}\nFor a new run, {ADD_LABEL_AGAIN}. To go on with this one:\n\n{}",
                command_list(id, commands)
            )
        }
        RunState::Cancelled => {
            format!("**Cancelled.** Run `{id}` was cancelled. For a new run, {ADD_LABEL_AGAIN}.")
        }
    }
}

fn requested_files(question: &Question, command: &str) -> String {
    if question.writes.is_empty() {
        return String::new();
    }
    format!(
        "\n\nThe agent also asks to change {}. A comment cannot allow that, but {} does.",
        text::list(question.writes.iter().map(code), MAX_LISTED),
        code(command),
    )
}

fn command_list(id: &str, commands: &[Command]) -> String {
    let mut list = format!("- `ropewalk show {id}`: read the report\n");
    for (command, effect) in commands.iter().take(MAX_LISTED) {
        list += &format!("- {}: {effect}\n", code(command));
    }
    list
}

fn obstacle_text(obstacle: Obstacle) -> String {
    let capped = |cap: String| {
        format!(
            "there is more to do, and Ropewalk has reached its limit of {cap} for one pull \
             request. To allow as much again, {ADD_LABEL_AGAIN}."
        )
    };
    match obstacle {
        Obstacle::RoundsUsed(rounds) => capped(text::count(rounds as usize, "round")),
        Obstacle::MoneySpent(usd) => capped(code(usd)),
        Obstacle::ConflictWithPushedCommits => "it conflicts with its target branch. A rebase \
            would replace commits that a person has pushed, so please merge the target into the \
            branch yourself."
            .to_owned(),
        Obstacle::PushedCommitsInRiskClass => "a review or a check asks for changes, and a person \
            has pushed to the branch. Ropewalk cannot build on such commits within its risk class, \
            so please make the changes yourself."
            .to_owned(),
        Obstacle::Unresolved => "Ropewalk has tried to deal with a review, a failed check or a \
            conflict, and has not succeeded. A new review that requests changes starts another run."
            .to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issue_whose_failed_run_was_pruned_is_not_told_to_close_a_pull_request() {
        let status = Status::Ended(End::RunPruned);
        let text = render(&status, &IssueRecord::default(), ForgeKind::GitHub).unwrap();
        assert!(text.contains("made no pull request"), "{text}");
    }
}
