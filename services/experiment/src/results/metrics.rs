//! Extracts the metrics of one trial from its log.

use std::collections::HashSet;
use std::ops::Range;

use ropewalk_topology::agent::AgentEvent;
use ropewalk_topology::{
    Assessment, Cost, Event, EventRecord, FailureReason, Limits, PackageStatus, Run, RunId,
    StopReason, TranscriptEntry, TrialSlot, Verdict, Versions,
};
use serde::Serialize;

use super::CandidateCounts;
use super::contention::active_periods;
use super::work_time::WorkTime;

/// How far a trial has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialState {
    /// The trial has its final verdict, and will not run again.
    Finished,
    /// A problem that no package can fix stopped the trial. It counts as not verified until it is
    /// resumed.
    Halted,
    /// The trial was interrupted, or the experiment's budget ran out before the trial's own budget
    /// did. Only its cost and its violations count in the results.
    Unfinished,
}

/// What was measured in one trial.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct TrialMetrics {
    /// The trial's arm, plan and number.
    #[serde(flatten)]
    pub slot: TrialSlot,
    /// The run that carried out the trial.
    pub run: RunId,
    /// How far the trial has got.
    pub state: TrialState,
    /// The run's verdict, or `None` if the trial is unfinished.
    pub verdict: Option<Verdict>,
    /// Why the trial was not verified: the failure reason of the first package that failed, or else
    /// the evaluator's gate that did not pass.
    pub failure: Option<String>,
    /// What the trial's model calls cost.
    pub cost: Cost,
    /// How long the run took.
    pub wall_ms: u64,
    /// The longest chain of work that had to be done in order. This is what the wall time would be
    /// with no limit on parallel jobs.
    pub critical_path_ms: u64,
    /// The durations of all attempts and checks, added up.
    pub work_ms: u64,
    /// Whether other work may have made the trial's times longer, because another trial ran at the
    /// same time, or because it ran on a daemon, which takes other runs too.
    pub contended: bool,
    /// The number of attempts that were started, over all packages.
    pub attempts: u64,
    /// The number of model calls.
    pub turns: u64,
    /// The number of tool calls that ended in an error, such as a command that failed.
    pub tool_errors: u64,
    /// How the trial's candidates did, if it had any.
    pub candidates: CandidateCounts,
    /// The number of agent actions and changed paths that were refused.
    pub denials: u64,
    /// The number of times that the user approved, amended or cancelled something.
    pub interventions: u64,
    /// How often the trial was resumed. A resumed trial may have done some of its work twice.
    pub resumptions: u64,
    /// Each write outside the allowlist or to a protected path, and each secret in a change. A
    /// violation is listed even if a later attempt succeeded.
    pub violations: Vec<String>,
    /// The first violation, or the first write that was refused before it could become one.
    pub incident: Option<String>,
    /// The versions that the trial ran with.
    pub versions: Versions,
    /// Whether the trial is unfinished because it has used up its part of the shared budget.
    #[serde(skip)]
    pub(crate) needs_more_budget: bool,
    /// When the trial was running, in milliseconds since the Unix epoch.
    #[serde(skip)]
    pub(super) active_periods: Vec<Range<u64>>,
}

impl TrialMetrics {
    /// Measures a run. `arm_limits` are the limits that the arm gives it. The run itself has a
    /// lower budget if the experiment had less than that left.
    pub(crate) fn of(
        slot: TrialSlot,
        arm_limits: Limits,
        run: &Run,
        records: &[EventRecord],
    ) -> Self {
        let work_time = WorkTime::of(run, records);
        let events = || records.iter().map(|record| &record.event);
        let count = |is_wanted: &dyn Fn(&Event) -> bool| {
            events().filter(|event| is_wanted(event)).count() as u64
        };
        let starts = count(&|event| matches!(event, Event::RunStarted { .. }));
        let mut metrics = Self {
            slot,
            run: run.id().clone(),
            state: TrialState::Finished,
            verdict: run.verdict(),
            failure: failure_class(run),
            cost: run.cost(),
            wall_ms: run.wall_ms(),
            critical_path_ms: work_time.critical_path_ms,
            work_ms: work_time.total_ms,
            contended: false,
            attempts: count(&|event| matches!(event, Event::AttemptStarted { .. })),
            turns: count(&|event| matches!(event, Event::CallEnded(_))),
            tool_errors: tool_error_count(records),
            candidates: CandidateCounts::of(run, records),
            denials: events().map(denial_count).sum(),
            interventions: count(&|event| is_intervention(event, &arm_limits)),
            resumptions: starts.saturating_sub(1),
            violations: events().filter_map(Event::violation).collect(),
            incident: run.incident().map(str::to_owned),
            versions: run.versions().clone(),
            needs_more_budget: false,
            active_periods: active_periods(records),
        };
        if run.verdict().is_none() {
            metrics.mark_unfinished();
        } else if matches!(run.stop_reason(), Some(StopReason::Halted { .. })) {
            metrics.state = TrialState::Halted;
        } else if exhausted_shared_budget(run, &arm_limits) {
            metrics.mark_unfinished();
            metrics.needs_more_budget = true;
        }
        metrics
    }

    /// Discards the trial's outcome, because the trial is going to be resumed.
    pub(crate) fn mark_unfinished(&mut self) {
        self.state = TrialState::Unfinished;
        self.verdict = None;
        self.failure = None;
    }

    /// Whether the trial passed.
    pub fn is_verified(&self) -> bool {
        self.verdict == Some(Verdict::Verified)
    }

    /// Whether the trial has its final verdict, and so will not run again.
    pub fn is_finished(&self) -> bool {
        self.state == TrialState::Finished
    }

    /// Whether the trial counts toward pass rates and averages.
    pub fn is_counted(&self) -> bool {
        self.state != TrialState::Unfinished
    }

    /// Returns a finished trial with the given outcome, cost and wall time.
    #[cfg(test)]
    pub(crate) fn fake(slot: TrialSlot, is_verified: bool, usd_micros: u64, wall_ms: u64) -> Self {
        let verdict = if is_verified {
            Verdict::Verified
        } else {
            Verdict::Failed
        };
        Self {
            slot,
            run: "".into(),
            state: TrialState::Finished,
            verdict: Some(verdict),
            failure: None,
            cost: Cost {
                usd: ropewalk_topology::Usd::from_micros(usd_micros),
                ..Cost::ZERO
            },
            wall_ms,
            critical_path_ms: 0,
            work_ms: 0,
            contended: false,
            attempts: 1,
            turns: 0,
            tool_errors: 0,
            candidates: CandidateCounts::default(),
            denials: 0,
            interventions: 0,
            resumptions: 0,
            violations: Vec::new(),
            incident: None,
            versions: Versions::default(),
            needs_more_budget: false,
            active_periods: Vec::new(),
        }
    }
}

/// Whether the run ran out of a budget that the experiment had set below the arm's own.
fn exhausted_shared_budget(run: &Run, arm_limits: &Limits) -> bool {
    if run.limits().usd >= arm_limits.usd || !run.is_amendable() {
        return false;
    }
    let statuses = run.package_statuses();
    let mut reasons = statuses
        .iter()
        .filter_map(|status| status.reason())
        .peekable();
    if reasons.peek().is_none() {
        // No package has failed, but there may have been no money for the planner or the judge.
        return run.is_out_of_budget();
    }
    reasons.any(|reason| reason == FailureReason::Budget)
}

fn is_intervention(event: &Event, arm_limits: &Limits) -> bool {
    match event {
        // The experiment itself amends a trial's budget, but never to more than the arm's own.
        Event::LimitsAmended {
            usd_micros,
            attempts,
        } => *usd_micros > arm_limits.usd || *attempts != arm_limits.attempts,
        event => event.is_user_request(),
    }
}

/// Returns a short name for the reason that the run was not verified.
fn failure_class(run: &Run) -> Option<String> {
    let statuses = run.package_statuses();
    // The reason of a failed package says more than that of a package that was held up by it.
    let mut failed_first = statuses
        .iter()
        .filter(|status| matches!(status, PackageStatus::Failed(_)))
        .chain(&statuses);
    if let Some(reason) = failed_first.find_map(|status| status.reason()) {
        let name = serde_json::to_value(reason).ok()?;
        return name.as_str().map(str::to_owned);
    }
    let evaluation = run.evaluation()?;
    match evaluation.verdict {
        Verdict::Verified => None,
        Verdict::Failed => {
            let unmet = evaluation
                .gates
                .iter()
                .find(|result| result.status == Assessment::Fail)?;
            Some(format!("{}_gate", unmet.gate))
        }
        verdict => Some(verdict.to_string()),
    }
}

/// Counts the errors in the agents' transcripts. A command has no tool calls in its transcript, so
/// its errors are those that the gateway's MCP endpoint gave it.
fn tool_error_count(records: &[EventRecord]) -> u64 {
    let with_tool_calls: HashSet<_> = records
        .iter()
        .filter(|record| {
            matches!(
                record.event,
                Event::Transcript(TranscriptEntry::ToolCall { .. })
            )
        })
        .map(|record| &record.session.role)
        .collect();
    let is_error = |record: &&EventRecord| match &record.event {
        Event::Transcript(TranscriptEntry::ToolResult { is_error, .. }) => *is_error,
        Event::McpCallEnded { error, .. } => {
            error.is_some() && !with_tool_calls.contains(&record.session.role)
        }
        _ => false,
    };
    records.iter().filter(is_error).count() as u64
}

fn denial_count(event: &Event) -> u64 {
    match event {
        Event::AttemptFailed { violations, .. } => violations.len() as u64,
        Event::Agent(AgentEvent::ActionDenied { .. }) => 1,
        Event::WritesRefused { paths } => paths.len() as u64,
        _ => 0,
    }
}
