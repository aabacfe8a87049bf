//! Sums up a run's log, its place in the queue and its delivery as one state.

use ropewalk_render::{next_steps, verdict_reasons};
use ropewalk_store::{PullRequestState, QueueState, RunSummary, WaitsFor};
use ropewalk_topology::agent::Question;
use ropewalk_topology::{Digest, Event, FailureReason, PackageId, Run, StopReason};

/// A command for a person to type, and a few words on what it does.
pub type Command = (String, &'static str);

/// The state of an issue's run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RunState {
    Queued,
    Running,
    Asking {
        package: PackageId,
        question: Question,
        /// Identifies this question, so that an answer cannot go to a later one.
        digest: Digest,
    },
    /// The run goes on once a person has approved something with one of these commands.
    NeedsApproval(Vec<Command>),
    SetAside,
    /// The run has stopped with no result to push.
    Failed {
        reasons: Vec<String>,
        commands: Vec<Command>,
    },
    Cancelled,
    /// The result is in the pull request at this address.
    Delivered(String),
}

impl RunState {
    /// `requests` are those in the run's mailbox, which must have been read before the log.
    pub fn of(
        run: &Run,
        queue: Option<&QueueState>,
        delivery: Option<PullRequestState>,
        requests: &[Event],
    ) -> Self {
        match (delivery, queue) {
            (Some(PullRequestState::Opened { url }), _) => return Self::Delivered(url),
            (_, Some(QueueState::SetAside { .. })) => return Self::SetAside,
            (Some(PullRequestState::Cancelled { .. }), None) => return Self::Cancelled,
            _ => {}
        }
        // A request in the mailbox may be the very thing that the run is waiting for.
        let waits_for = RunSummary::from(run).waits_for;
        match (waits_for.filter(|_| requests.is_empty()), queue) {
            (Some(WaitsFor::Answer { package, .. }), _)
                if let Some(question) = run.question(&package) =>
            {
                Self::Asking {
                    question: question.clone(),
                    digest: run.approval_digest(&package),
                    package,
                }
            }
            (Some(_), _) => Self::NeedsApproval(next_steps(run, queue)),
            (None, Some(QueueState::Running)) => Self::Running,
            (None, Some(_)) => Self::Queued,
            // The run was put back in the queue after the queue was read.
            (None, None) if !requests.is_empty() || run.verdict().is_none() => Self::Queued,
            (None, None) if run.is_cancelled() => Self::Cancelled,
            (None, None) => Self::Failed {
                reasons: public_reasons(run),
                commands: next_steps(run, None),
            },
        }
    }
}

/// The cause of a halt may describe the daemon's machine or an account with a provider, so it is
/// not put on an issue that anyone may read.
fn public_reasons(run: &Run) -> Vec<String> {
    match run.stop_reason() {
        Some(StopReason::Halted { .. }) if run.is_out_of_budget() => {
            vec!["Its budget is spent.".to_owned()]
        }
        Some(StopReason::Halted { .. }) => vec!["It has halted.".to_owned()],
        _ => [package_failures(run), verdict_reasons(run)].concat(),
    }
}

/// Says why packages have failed. The details are given only if they are about the change,
/// and not for an agent's error or a check's, which may quote output from the daemon's machine.
fn package_failures(run: &Run) -> Vec<String> {
    use FailureReason as Reason;

    let packages = run.report().packages.into_iter();
    let failures = packages.filter_map(|package| {
        let cause = match package.reason? {
            Reason::Abstained
            | Reason::JudgeRejected
            | Reason::NoChange
            | Reason::OwnershipViolation => package.detail?,
            Reason::AgentFailed => "its agent failed".to_owned(),
            Reason::CheckFailed => "its change failed a check".to_owned(),
            Reason::Timeout => "it reached its time limit".to_owned(),
            Reason::Budget => "the budget is spent".to_owned(),
            _ => return None,
        };
        Some(format!("Package {}: {cause}", package.id))
    });
    failures.collect()
}
