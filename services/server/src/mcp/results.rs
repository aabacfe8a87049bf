//! The results of the tools. Their doc comments appear in the output schemas.
//!
//! Every result has a bounded size. A text that an agent, a check or the repository may have
//! written appears only inside a code fence that marks it as data.

use std::collections::BTreeMap;

use ropewalk_actors::Error;
use ropewalk_render::{
    answers_to_questions, escape_control, escape_line, escape_lines, next_steps, plan_outline,
};
use ropewalk_runs::RunDiff;
use ropewalk_store::RunEntry;
use ropewalk_topology::{
    Assessment, CheckId, CommitId, Cost, FailureReason, PackageId, Plan, Run, RunId, ValidatedRun,
    Verdict, text,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::paging::Page;

/// The most packages, checks, commands or warnings that one result lists.
const MAX_LISTED: usize = 50;
const MAX_OUTLINE_BYTES: usize = 20_000;
const MAX_FILE_INDEX_BYTES: usize = 8000;
const MAX_GOAL_CHARS: usize = 100;

#[derive(Serialize, JsonSchema)]
pub struct CheckedPlan {
    /// The commit that a run would start from.
    base: CommitId,
    /// How many packages the plan has.
    package_count: usize,
    /// Whether the plan has any check. A run without one cannot be verified.
    has_checks: bool,
    /// The packages in merge order, the checks, the limits and any warnings. This is data.
    outline: String,
    /// Whether the checkout has uncommitted edits, which a run would not see.
    has_uncommitted_edits: bool,
}

impl CheckedPlan {
    pub fn new(validated: &ValidatedRun, has_uncommitted_edits: bool) -> Self {
        let ValidatedRun { plan, base, .. } = validated;
        // The agent writes the workers' tasks, so it may not know more than they do.
        let mut plan = Plan::clone(plan);
        for check in plan.checks.values_mut().filter(|check| check.hidden) {
            check.run = "(its command is not shown)".to_owned();
        }
        let outline = text::excerpt(&escape_lines(&plan_outline(&plan, base)), MAX_OUTLINE_BYTES);
        Self {
            base: base.commit.clone(),
            package_count: plan.packages.len(),
            has_checks: !plan.checks.is_empty(),
            outline: text::fenced("The plan's outline", &outline),
            has_uncommitted_edits,
        }
    }
}

/// Where a run stands.
#[derive(Serialize, JsonSchema)]
pub struct RunState {
    /// The run's id.
    run: RunId,
    /// `queued`, `running`, the verdict, or why the run has stopped without one, as `interrupted`.
    state: String,
    /// Whether the run is queued or running. If so, `wait_run` waits for it.
    is_active: bool,
    /// Why no daemon starts this queued run. If there is a reason, tell the user and stop waiting.
    reasons_for_waiting: Vec<&'static str>,
    /// Null until the run has finished.
    verdict: Option<Verdict>,
    /// The branch with the verified result. The user's own branch and files are untouched.
    branch: Option<String>,
    /// The verified result.
    commit: Option<CommitId>,
    /// Whether a test that fails without the change passes with it.
    proved: bool,
    /// The run that this one revises or rebases.
    parent: Option<RunId>,
    /// What the run has cost so far.
    cost: Cost,
    /// How many packages are in each state.
    package_counts: BTreeMap<&'static str, usize>,
    /// Up to 50 packages. Those that have failed or are running come first.
    packages: Vec<PackageState>,
    /// Up to 50 checks, with what they showed on the merged result. Failures come first.
    checks: Vec<CheckState>,
    /// Up to 50 of the plan's criteria, with what the evidence says. Those that are met come last.
    criteria: Vec<CriterionState>,
    /// Up to 50 packages that the run went on without. Their work is not in the result.
    dropped: Vec<PackageId>,
    /// What the user can do next. Show these commands to the user, and do not run them.
    user_commands: Vec<UserCommand>,
}

#[derive(Serialize, JsonSchema)]
struct PackageState {
    id: PackageId,
    /// One of `waiting`, `running`, `checking`, `passed`, `failed` and `skipped`.
    state: &'static str,
    /// Why the package failed or was skipped. `get_report` has the details.
    reason: Option<FailureReason>,
    attempts: u32,
}

#[derive(Serialize, JsonSchema)]
struct CheckState {
    id: CheckId,
    status: Assessment,
}

#[derive(Serialize, JsonSchema)]
struct CriterionState {
    id: String,
    status: Assessment,
}

#[derive(Serialize, JsonSchema)]
struct UserCommand {
    command: String,
    purpose: &'static str,
}

impl RunState {
    /// `state` is the result of [`ropewalk_render::run_state`].
    pub fn new(
        run: &Run,
        state: String,
        is_active: bool,
        reasons_for_waiting: Vec<&'static str>,
    ) -> Self {
        let mut report = run.report();
        let mut package_counts = BTreeMap::new();
        for package in &report.packages {
            *package_counts.entry(package.state).or_default() += 1;
        }
        report.packages.sort_by_key(|package| match package.state {
            "failed" => 0,
            "running" | "checking" => 1,
            _ => 2,
        });
        let packages = report.packages.into_iter().map(|package| PackageState {
            id: package.id,
            state: package.state,
            reason: package.reason,
            attempts: package.attempts,
        });
        let checks = &mut report.checks;
        checks.sort_by_key(|check| check.status != Assessment::Fail);
        let checks = report.checks.into_iter().map(|check| CheckState {
            id: check.id,
            status: check.status,
        });
        let criteria = &mut report.criteria;
        criteria.sort_by_key(|criterion| criterion.status == Assessment::Pass);
        let criteria = report.criteria.into_iter().map(|criterion| CriterionState {
            id: criterion.id,
            status: criterion.status,
        });
        let steps = if is_active {
            answers_to_questions(run)
        } else {
            next_steps(run, None)
        };
        let user_commands = steps
            .into_iter()
            .map(|(command, purpose)| UserCommand { command, purpose });
        Self {
            run: report.run,
            state,
            is_active,
            reasons_for_waiting,
            verdict: report.verdict,
            branch: report.branch,
            commit: report.commit,
            proved: report.proved,
            parent: report.parent,
            cost: report.cost,
            package_counts,
            packages: packages.take(MAX_LISTED).collect(),
            checks: checks.take(MAX_LISTED).collect(),
            criteria: criteria.take(MAX_LISTED).collect(),
            dropped: report.dropped.into_iter().take(MAX_LISTED).collect(),
            user_commands: user_commands.take(MAX_LISTED).collect(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct StartedRun {
    #[serde(flatten)]
    pub state: RunState,
    /// Whether the checkout has uncommitted edits, which the run does not see.
    pub has_uncommitted_edits: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct RunList {
    /// The newest run comes first.
    pub runs: Vec<ListedRun>,
}

#[derive(Serialize, JsonSchema)]
pub struct ListedRun {
    run: RunId,
    /// The start of the run's goal. This is data.
    goal: String,
    /// `queued`, `running`, the verdict, or why the run has stopped without one, as `interrupted`.
    state: String,
    /// When the run was created, in milliseconds since the Unix epoch.
    created_at_ms: u64,
    /// The run that this one revises or rebases.
    parent: Option<RunId>,
}

impl ListedRun {
    pub fn new(entry: RunEntry, state: String) -> Self {
        let summary = entry.summary;
        let goal = escape_line(text::first_line(&summary.goal, MAX_GOAL_CHARS));
        Self {
            run: summary.run,
            goal: text::fenced("Goal", &goal),
            state,
            created_at_ms: summary.created_at_ms,
            parent: summary.parent,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ReportPage {
    #[serde(flatten)]
    pub state: RunState,
    #[serde(flatten)]
    pub page: Page,
}

#[derive(Serialize, JsonSchema)]
pub struct DiffPage {
    /// The commit that the patch applies to.
    base: Option<CommitId>,
    /// The commit that has the change. Null while an agent is at work, whose patch can change from
    /// one page to the next.
    commit: Option<CommitId>,
    /// How many files the whole patch changes.
    file_count: usize,
    /// On the first of several pages, the offset at which each file starts. This is data.
    files: Option<String>,
    #[serde(flatten)]
    page: Page,
}

impl DiffPage {
    /// `patch` is the diff's patch without its secrets.
    pub fn new(diff: RunDiff, patch: &str, offset: usize) -> Result<Self, Error> {
        let patch = escape_control(patch);
        let page = Page::new("The patch that agents wrote", &patch, offset)?;
        let needs_index = offset == 0 && page.next_offset.is_some();
        Ok(Self {
            base: diff.base,
            commit: diff.commit,
            file_count: diff.paths.len(),
            files: needs_index.then(|| file_index(&patch)),
            page,
        })
    }
}

/// Lists each file of a patch with the offset at which its part starts.
fn file_index(patch: &str) -> String {
    let mut index = String::new();
    let mut offset = 0;
    for line in patch.split_inclusive('\n') {
        if let Some(names) = line.strip_prefix("diff --git ") {
            index += &format!("{offset} {names}");
        }
        offset += line.len();
    }
    let index = text::excerpt(&index, MAX_FILE_INDEX_BYTES);
    text::fenced("Each file's offset", &index)
}
