//! Ends a cancelled run from its log alone, when its repository or its worktrees cannot be opened.

use std::sync::Arc;

use ropewalk_topology::{
    AgentOutcome, CaptureResult, Digest, Evaluation, Event, Isolation, Role, Run, Verdict,
    WorkerAction,
};

use crate::error::Error;
use crate::journal::Journal;

/// Records the events that end the run, without capturing, merging or checking anything. `cause`
/// says why that is impossible, and becomes a notice in the report.
pub(crate) async fn end_cancelled_run(
    journal: &Arc<Journal>,
    isolation: Isolation,
    cause: &Error,
) -> Result<Run, Error> {
    let started = Event::RunStarted {
        environment: Digest::of(""),
        isolation: journal.read(Run::isolation).unwrap_or(isolation),
        versions: Default::default(),
    };
    journal.record(&Role::Lead, started)?;
    let notice = format!("the work that had passed was not joined, because {cause}");
    journal.record_notice(&Role::Lead, notice)?;

    let is_gate_open = journal.read(Run::evaluation_input).is_none();
    if is_gate_open {
        let plan = journal.read(|run| run.plan().clone());
        for package in plan.packages.keys() {
            end_attempts(journal, &Role::Worker(package.clone()))?;
        }
        journal.record(&Role::MergeGate, Event::GateClosed { merged: None })?;
    }
    if journal.read(|run| run.evaluation().is_none()) {
        let evaluation = Evaluation {
            verdict: Verdict::Cancelled,
            gates: Vec::new(),
            criteria: Vec::new(),
            proved: false,
            tests_changed: Vec::new(),
        };
        journal.record(&Role::Evaluator, Event::VerdictGiven(evaluation))?;
    }
    journal.record(&Role::Lead, Event::RunFinished)?;
    journal.sync().await?;
    Ok(journal.read(Run::clone))
}

/// Ends the session's open attempt, and the open attempts of its candidates or its reviser.
fn end_attempts(journal: &Journal, role: &Role) -> Result<(), Error> {
    loop {
        match journal.read(|run| run.next_worker_action(role)) {
            Some(WorkerAction::Recover(_)) => {
                let ended = Event::AttemptEnded {
                    outcome: AgentOutcome::Withdrawn,
                    capture: CaptureResult::Nothing,
                    output: journal.add_artifact(b"[the output was not recovered]\n".to_vec()),
                    summary: None,
                };
                journal.record(role, ended)?;
            }
            Some(WorkerAction::Record(event)) => journal.record(role, *event)?,
            Some(WorkerAction::Delegate(candidates)) => {
                for candidate in &candidates {
                    end_attempts(journal, candidate)?;
                }
            }
            // Every other action would start something, which a cancelled run must not do.
            _ => return Ok(()),
        }
    }
}
