//! The summary that is stored with each run, so that runs can be listed without replaying logs.

use std::collections::HashSet;

use ropewalk_topology::{CanaryObservation, Cost, PackageId, Run, RunId, TrialSlot, Verdict, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_GOAL_LENGTH: usize = 200;
const MAX_QUESTION_LENGTH: usize = 200;
/// Examining a change means comparing it with every other package, and a summary is made for each
/// batch of events. So only this many changes are examined.
const MAX_EXAMINED_CHANGES: usize = 10;

/// What a list shows of a run. It is rewritten from the run's state with every batch of events.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunSummary {
    /// The run's id.
    pub run: RunId,
    /// The beginning of the plan's goal.
    pub goal: String,
    /// `None` until the run has finished.
    pub verdict: Option<Verdict>,
    /// Whether a planner has drafted the plan, and the plan has not been run yet.
    #[serde(default)]
    pub drafted: bool,
    /// When the run was created, in milliseconds since the Unix epoch.
    #[serde(rename = "admitted_at_ms")]
    pub created_at_ms: u64,
    /// For how many milliseconds a supervisor has been driving the run. While the run records no
    /// event, its supervisor still advances this, so it can be ahead of the log.
    pub wall_ms: u64,
    /// The moment up to which `wall_ms` counts, in milliseconds since the Unix epoch.
    pub last_at_ms: Option<u64>,
    /// The path of the checkout that the run was started in.
    #[serde(default)]
    pub checkout: String,
    /// The run's place in an experiment, if the run is a trial.
    pub trial: Option<TrialSlot>,
    /// What the run's model calls have cost so far.
    pub cost: Cost,
    /// The run that this one revises or rebases, if any.
    #[serde(default)]
    pub parent: Option<RunId>,
    /// What this run and the runs that led to it have cost, or `None` if it has no parent.
    #[serde(default)]
    pub total_cost: Option<Cost>,
    /// What the run is waiting for its user to do. It is absent if there is nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<WaitsFor>,
    /// What the run contributes to a release's canary. It is stored in a column of its own, and is
    /// read only through [`Store::canary_observations`](crate::Store::exposures).
    #[serde(skip)]
    pub canary_observation: Option<CanaryObservation>,
}

/// What a run is waiting for its user to do. If there are several things, this is the first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum WaitsFor {
    /// An agent has asked a question.
    Answer {
        /// The package whose agent is asking.
        package: PackageId,
        /// The beginning of the question.
        question: String,
    },
    /// A package has no attempt left, and its change passes only if the user approves it.
    ChangeApproval {
        /// The package that made the change.
        package: PackageId,
    },
    /// A check gave no answer, because it may not reach some hosts.
    HostApproval {
        /// The hosts that the check tried to reach.
        hosts: Vec<String>,
    },
    /// The result exceeds its risk class, and is verified only if the operator approves it.
    RiskApproval {
        /// A description of the first bound that the result exceeds.
        reason: String,
    },
}

impl WaitsFor {
    /// A trial never waits for the user, because its experiment goes on without an answer.
    pub(crate) fn of(run: &Run) -> Option<Self> {
        if !run.is_amendable() || run.trial().is_some() {
            return None;
        }
        Self::answer(run)
            .or_else(|| Self::change_approval(run))
            .or_else(|| Self::host_approval(run))
            .or_else(|| Self::risk_approval(run))
    }

    fn answer(run: &Run) -> Option<Self> {
        run.plan().packages.keys().find_map(|package| {
            Some(Self::Answer {
                question: text::first_line(&run.question(package)?.text, MAX_QUESTION_LENGTH),
                package: package.clone(),
            })
        })
    }

    fn change_approval(run: &Run) -> Option<Self> {
        let mut packages = run.awaiting_approval();
        // A package that has an attempt left tries again without the user's help.
        if !packages.is_empty() && run.verdict().is_none() {
            let failed: HashSet<PackageId> = run.failed_packages().into_iter().collect();
            packages.retain(|package| failed.contains(package));
        }
        let mut examined = packages.into_iter().take(MAX_EXAMINED_CHANGES);
        let package = examined.find(|package| run.approval(package).is_ok())?;
        Some(Self::ChangeApproval { package })
    }

    fn host_approval(run: &Run) -> Option<Self> {
        let hosts = run.hosts_awaiting_approval();
        let hosts: Vec<String> = hosts.iter().map(ToString::to_string).collect();
        (!hosts.is_empty()).then_some(Self::HostApproval { hosts })
    }

    fn risk_approval(run: &Run) -> Option<Self> {
        let reason = text::first_line(run.exceeded_bounds().first()?, MAX_QUESTION_LENGTH);
        Some(Self::RiskApproval { reason })
    }
}

impl RunSummary {
    /// Returns the value of the column `verdict`.
    pub(crate) fn verdict_column(&self) -> String {
        self.verdict
            .map(|verdict| verdict.to_string())
            .unwrap_or_default()
    }
}

impl From<&Run> for RunSummary {
    fn from(run: &Run) -> Self {
        Self {
            run: run.id().clone(),
            goal: text::first_line(&run.plan().goal, MAX_GOAL_LENGTH),
            verdict: run.verdict(),
            drafted: run.is_only_drafted(),
            created_at_ms: run.created_at_ms(),
            wall_ms: run.wall_ms(),
            last_at_ms: run.last_at_ms(),
            checkout: run.checkout().display().to_string(),
            trial: run.trial().map(|trial| trial.slot.clone()),
            cost: run.cost(),
            parent: run.parent().cloned(),
            total_cost: run.parent().map(|_| run.total_cost()),
            waits_for: WaitsFor::of(run),
            canary_observation: CanaryObservation::of(run),
        }
    }
}
