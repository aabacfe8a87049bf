//! The report of a run, which is what `--json` prints.

use indexmap::IndexSet;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    Assessment, BundleId, CheckId, CheckStatus, CommitId, Cost, CriterionResult, EarlierRun,
    EvaluatorGateResult, Evidence, FailureReason, Isolation, PackageId, PackageState,
    PackageStatus, PathChange, RepoPath, Role, Run, RunId, SessionId, SessionOutcome, StopReason,
    TestSummary, Topology, Verdict, Versions, text,
};

/// The state and the result of a run.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Report {
    /// The run's id.
    pub run: RunId,
    /// The plan's goal.
    pub goal: String,
    /// Null while the run is unfinished.
    pub verdict: Option<Verdict>,
    /// What the run as a whole achieved.
    #[serde(rename = "class")]
    pub outcome: SessionOutcome,
    /// The release bundle whose settings the run used, if any.
    pub bundle: Option<BundleId>,
    /// The run that this one revises or rebases, if any.
    pub parent: Option<RunId>,
    /// The packages that the run went on without, in plan order.
    pub dropped: Vec<PackageId>,
    /// The commit that the run started from.
    pub base: CommitId,
    /// The merged work. Null unless the run is verified.
    pub commit: Option<CommitId>,
    /// The branch that points at `commit`, if one was created.
    pub branch: Option<String>,
    /// The merged work of the packages that passed, if the run is not verified.
    pub partial: Option<CommitId>,
    /// Whether a `fail-to-pass` check proved the change.
    pub proved: bool,
    /// Test files of the base that were edited or deleted.
    pub tests_changed: Vec<PathChange>,
    /// The result of each of the evaluator's gates. Empty while the run is unfinished.
    pub gates: Vec<EvaluatorGateResult>,
    /// Each of the plan's criteria with its evidence, in plan order. A criterion is unknown, and
    /// has no evidence, while the run is unfinished.
    pub criteria: Vec<CriterionResult>,
    /// What each check showed on the result, in plan order.
    pub checks: Vec<CheckReport>,
    /// Why the run was halted, if it was.
    pub halted: Option<String>,
    /// The weakest sandbox level that the run has used. Null until the run starts.
    pub isolation: Option<Isolation>,
    /// The images of the worktrees and of the services, each with its digest. Left out if there are
    /// none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// The versions of `ropewalk`, its `evaluator` and each agent CLI, each `model`, and each
    /// `image` or a digest of the machine's `toolchains`. Left out until the run starts.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub versions: Versions,
    /// Warnings that do not affect the verdict.
    pub notices: Vec<String>,
    /// How often checks were executed, not counting executions at base.
    pub check_runs: u64,
    /// How long supervisors have driven the run, in milliseconds.
    pub wall_ms: u64,
    /// The plan's topology.
    pub topology: Topology,
    /// The cost of all sessions.
    pub cost: Cost,
    /// What the planner, the manager and the judge cost. Together with the packages' costs, it adds
    /// up to `cost`.
    pub own_cost: Cost,
    /// The chain of runs that led to this one, oldest first. It ends with `parent`.
    pub earlier_runs: Vec<EarlierRun>,
    /// The cost of this run and of the earlier runs together.
    pub total_cost: Cost,
    /// The packages, in plan order.
    pub packages: Vec<PackageReport>,
}

/// The state and the result of one package.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct PackageReport {
    /// The package's id in the plan.
    pub id: PackageId,
    /// The session of the package's worker.
    pub session: SessionId,
    /// One of `waiting`, `running`, `checking`, `passed`, `failed` and `skipped`.
    pub state: &'static str,
    /// Why the package failed or was skipped.
    pub reason: Option<FailureReason>,
    /// An explanation of the failure.
    pub detail: Option<String>,
    /// What the package's session achieved.
    #[serde(rename = "class")]
    pub outcome: SessionOutcome,
    /// How often an agent was launched, including interrupted attempts.
    pub attempts: u32,
    /// The package's last captured change.
    pub commit: Option<CommitId>,
    /// Whether the user made that change by hand.
    pub by_user: bool,
    /// The paths that the package wrote, or tried to write, without permission.
    pub violations: Vec<RepoPath>,
    /// The cost of the worker, including its candidates, their comparison and the review.
    pub cost: Cost,
    /// Each agent of the package's list of agents, in order. Left out unless there is such a list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<AgentReport>,
    /// Present if a candidate was chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidates: Option<CandidatesReport>,
    /// After a review, whether a revision replaced the original.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revised: Option<bool>,
    /// How many revisions the reviews asked for, whether or not they were kept. Left out if 0.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub revisions: u32,
}

/// What one agent of a package's list of agents did.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct AgentReport {
    /// The agent's name in the plan.
    pub name: String,
    /// How many of the package's `attempts` were this agent's.
    pub attempts: u32,
    /// The cost of those attempts, including the agent's candidates and its revisions.
    pub cost: Cost,
    /// Whether the package has passed with this agent's change.
    pub succeeded: bool,
}

/// What one check showed on the merged work.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct CheckReport {
    /// The check's id in the plan.
    pub id: CheckId,
    /// Unknown if the check did not run on the merged work, or gave no answer that can be trusted.
    pub status: Assessment,
    /// Null unless the check wrote a JUnit report.
    pub tests: Option<TestCounts>,
    /// The first hundred tests that fail both on the merged work and at base.
    pub still_failing: Vec<String>,
    /// Whether the check both passed and failed on one tree in this run.
    pub flaky: bool,
}

/// The tests in a check's JUnit report.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
pub struct TestCounts {
    /// The tests that passed or failed.
    pub run: usize,
    /// The tests that passed, including flaky ones.
    pub passed: usize,
    /// The tests that failed or ended with an error.
    pub failed: usize,
    /// The tests that did not run.
    pub skipped: usize,
    /// The tests that passed only when their runner tried them again.
    pub flaky: usize,
}

/// The last round of a package's candidates.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct CandidatesReport {
    /// The chosen candidate's number, which counts from 1.
    pub chosen: u32,
    /// Each candidate's result, in the order of their numbers.
    pub results: Vec<Assessment>,
    /// The best result of any candidate.
    pub any_passed: Assessment,
    /// The result of the chosen candidate.
    pub chosen_passed: Assessment,
    /// Whether the judge chose among equally good candidates. Left out if it did not.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub by_judge: bool,
}

impl Report {
    /// Returns the JSON Schemas of `Report` and of its parts, by name. The schemas refer to each
    /// other under the JSON pointer `pointer`.
    pub fn schemas(pointer: &'static str) -> Map<String, Value> {
        let settings = SchemaSettings::draft2020_12().for_serialize();
        let mut generator = settings
            .with(|settings| settings.definitions_path = pointer.into())
            .into_generator();
        generator.subschema_for::<Self>();
        generator.take_definitions(true)
    }
}

impl CandidatesReport {
    fn new(chosen: u32, results: Vec<Assessment>, state: &PackageState) -> Self {
        Self {
            chosen,
            by_judge: state
                .comparison
                .iter()
                .any(|it| it.preferred == Some(chosen)),
            any_passed: results.iter().copied().min().unwrap_or(Assessment::Unknown),
            chosen_passed: results
                .get(chosen as usize - 1)
                .copied()
                .unwrap_or(Assessment::Unknown),
            results,
        }
    }
}

impl CheckReport {
    /// Says how much the check tested, and what weakens its result. Returns `None` if there is
    /// nothing to say.
    pub fn describe(&self) -> Option<String> {
        let mut parts = Vec::new();
        if let Some(tests) = self.tests {
            let run = text::count(tests.run, "test");
            parts.push(format!("{run} run, {} skipped", tests.skipped));
            if tests.failed > 0 {
                parts.push(format!("{} failed", tests.failed));
            }
            if tests.flaky > 0 {
                parts.push(format!(
                    "{} flaky (passed on the runner's own retry)",
                    tests.flaky
                ));
            }
        }
        if self.flaky {
            parts.push("flaky (it both passed and failed on one tree)".to_owned());
        }
        if !self.still_failing.is_empty() {
            let names = text::list(&self.still_failing, 20);
            parts.push(format!("still failing as at base: {names}"));
        }
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

impl Run {
    /// Returns what each check showed on the merged work, in plan order.
    pub fn check_reports(&self) -> Vec<CheckReport> {
        self.plan()
            .checks
            .keys()
            .map(|id| self.check_report(id))
            .collect()
    }

    /// Returns what the evidence says about each criterion, in plan order.
    pub fn criterion_results(&self) -> Vec<CriterionResult> {
        match self.evaluation().filter(|_| self.verdict().is_some()) {
            Some(evaluation) if !evaluation.criteria.is_empty() => evaluation.criteria.clone(),
            _ => {
                let without_evidence = |criterion| CriterionResult::new(criterion, Vec::new());
                self.plan().criteria.iter().map(without_evidence).collect()
            }
        }
    }

    fn check_report(&self, id: &CheckId) -> CheckReport {
        let evidence = self.evidence_on_result(id);
        let comparison = evidence.and_then(|evidence| evidence.comparison.as_ref());
        CheckReport {
            id: id.clone(),
            status: match evidence.map(Evidence::status) {
                Some(CheckStatus::Green) => Assessment::Pass,
                Some(CheckStatus::Red) if !self.evidence.is_flaky(id) => Assessment::Fail,
                _ => Assessment::Unknown,
            },
            tests: evidence.and_then(|evidence| match evidence.tests {
                TestSummary::Counted {
                    passed,
                    failed,
                    skipped,
                    flaky,
                    ..
                } => Some(TestCounts {
                    run: passed + failed,
                    passed,
                    failed,
                    skipped,
                    flaky,
                }),
                TestSummary::NotAsked | TestSummary::Unreadable(_) => None,
            }),
            still_failing: comparison
                .map(|comparison| comparison.old_failures.names.clone())
                .unwrap_or_default(),
            flaky: self.evidence.was_ever_flaky(id),
        }
    }

    /// Returns what each agent of a package's list did. There is nothing unless it has a list.
    pub fn agent_reports(&self, id: &PackageId) -> Vec<AgentReport> {
        let Some(current) = self.listed_agent(id) else {
            return Vec::new();
        };
        let state = self.package_state(id);
        let report = |name: &str| {
            let totals = state.agent_totals.iter().find(|it| it.name == name);
            AgentReport {
                name: name.to_owned(),
                attempts: totals.map_or(0, |totals| totals.launches),
                cost: totals.map_or(Cost::ZERO, |totals| totals.cost),
                succeeded: name == current && state.has_passed() && !state.steering.is_user_change,
            }
        };
        let names: IndexSet<&str> = self.plan().packages[id].agent_names().collect();
        names.into_iter().map(report).collect()
    }

    fn package_report(&self, id: &PackageId, status: PackageStatus) -> PackageReport {
        let state = self.package_state(id);
        let role = Role::Worker(id.clone());
        let failure = state
            .failure
            .as_ref()
            .filter(|failure| Some(failure.reason) == status.reason());
        PackageReport {
            id: id.clone(),
            state: status.name(),
            reason: status.reason(),
            detail: failure.map(|failure| failure.detail.clone()),
            outcome: self.session_outcome(&role),
            attempts: state.launches,
            commit: state
                .change
                .as_ref()
                .map(|change| change.snapshot.commit.clone()),
            by_user: state.steering.is_user_change,
            violations: state.violations.iter().cloned().collect(),
            cost: self.cost_of(&role),
            candidates: state
                .choice
                .map(|chosen| CandidatesReport::new(chosen, self.candidate_results(id), state)),
            agents: self.agent_reports(id),
            revised: state.revised,
            revisions: state.revisions,
            session: self.session(role),
        }
    }

    /// Reports on the run as it is now, whether or not it has finished.
    pub fn report(&self) -> Report {
        let verdict = self.verdict();
        let evaluation = self.evaluation().filter(|_| verdict.is_some());
        let result = self.merged().map(|merged| merged.result.commit.clone());
        let (commit, partial) = if verdict == Some(Verdict::Verified) {
            (result, None)
        } else {
            (None, result)
        };
        let packages = self.plan().packages.keys().zip(self.package_statuses());
        Report {
            run: self.id().clone(),
            goal: self.plan().goal.clone(),
            verdict,
            outcome: self.session_outcome(&Role::Lead),
            bundle: self.bundle(),
            parent: self.parent().cloned(),
            dropped: self.dropped(),
            base: self.base().commit.clone(),
            branch: commit.as_ref().and(self.branch()).map(str::to_owned),
            commit,
            partial,
            proved: evaluation.is_some_and(|evaluation| evaluation.proved),
            tests_changed: evaluation
                .map(|evaluation| evaluation.tests_changed.clone())
                .unwrap_or_default(),
            gates: evaluation
                .map(|evaluation| evaluation.gates.clone())
                .unwrap_or_default(),
            criteria: self.criterion_results(),
            checks: self.check_reports(),
            halted: match self.stop_reason() {
                Some(StopReason::Halted { cause, .. }) => Some(cause.clone()),
                _ => None,
            },
            isolation: self.isolation(),
            images: self.plan().images().map(ToString::to_string).collect(),
            versions: self.versions().clone(),
            notices: self.notes(),
            check_runs: self.check_runs(),
            wall_ms: self.wall_ms(),
            topology: self.plan().topology,
            cost: self.cost(),
            own_cost: [Role::Planner, Role::Manager, Role::Judge]
                .iter()
                .map(|role| self.cost_of(role))
                .sum(),
            earlier_runs: self.earlier_runs().to_vec(),
            total_cost: self.total_cost(),
            packages: packages
                .map(|(id, status)| self.package_report(id, status))
                .collect(),
        }
    }
}
