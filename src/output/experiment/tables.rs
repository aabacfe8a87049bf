//! The tables that the terminal output and the HTML page share.

use ropewalk_experiment::{
    ArmComparison, ArmResult, ConfidenceInterval, ExperimentResults, TrialMetrics, TrialSummary,
};
use ropewalk_topology::{Usd, text};

use super::measures::MEASURES;
use crate::output::numbers::{milliseconds, money, percent};

/// The table shows pass^k for this k, or for the number of trials if that is smaller. The JSON
/// output has every k.
const SHOWN_K: usize = 3;

/// Follows each time that was measured under contention.
pub const CONTENTION_MARK: &str = "*";

pub const DIFFERENCES_TITLE: &str =
    "Paired differences, per trial (the intervals hold together at 95%)";

/// A table of plain text. The cells are not yet escaped for a terminal or for HTML.
pub struct Table {
    pub title: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<String>>,
}

pub struct Column {
    pub header: String,
    /// Numeric columns are aligned to the right.
    pub is_numeric: bool,
}

/// Formats a pass rate with its confidence interval.
pub fn pass_rate(summary: &TrialSummary) -> String {
    let ConfidenceInterval { low, high } = summary.pass_interval;
    let interval = format!("{:.0}–{:.0}", low * 100.0, high * 100.0);
    or_dash(
        summary
            .pass_rate
            .map(|rate| format!("{} ({interval})", percent(rate))),
    )
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "–".to_owned(), |value| value.to_string())
}

fn money_or_dash(usd: Option<Usd>) -> String {
    or_dash(usd.map(|usd| money(usd.micros() as f64)))
}

/// Formats a time, with [`CONTENTION_MARK`] if other work may have made it longer.
fn marked_time(ms: u64, is_contended: bool) -> String {
    let mark = if is_contended { CONTENTION_MARK } else { "" };
    format!("{}{mark}", milliseconds(ms as f64))
}

fn time_or_dash(summary: &TrialSummary, ms: Option<u64>) -> String {
    or_dash(ms.map(|ms| marked_time(ms, summary.contended > 0)))
}

fn verified(summary: &TrialSummary) -> String {
    format!("{}/{}", summary.verified, summary.trials)
}

/// Builds a table. A header that starts with `>` marks a numeric column.
fn table<const N: usize>(
    title: &str,
    headers: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Table {
    let column = |header: &str| Column {
        header: header.trim_start_matches('>').to_owned(),
        is_numeric: header.starts_with('>'),
    };
    Table {
        title: title.to_owned(),
        columns: headers.map(column).into(),
        rows: rows.into_iter().map(Vec::from).collect(),
    }
}

pub fn outcomes(results: &ExperimentResults) -> Table {
    let k = results
        .arms
        .iter()
        .map(|arm| arm.pass_k.len())
        .min()
        .unwrap_or(0)
        .clamp(1, SHOWN_K);
    let pass_k = format!(">pass^{k}");
    let headers = [
        "arm",
        ">verified",
        ">pass rate (95%)",
        &pass_k,
        ">violations",
        ">cost",
        ">per verified",
        ">median time",
        ">p95",
    ];
    let row = |arm: &ArmResult| {
        let summary = &arm.summary;
        [
            arm.name.clone(),
            verified(summary),
            pass_rate(summary),
            or_dash(arm.pass_k.get(k - 1).copied().map(percent)),
            summary.violations.to_string(),
            summary.cost.to_string(),
            money_or_dash(summary.usd_micros_per_verified),
            time_or_dash(summary, summary.median_wall_ms),
            time_or_dash(summary, summary.p95_wall_ms),
        ]
    };
    table("Outcomes", headers, results.arms.iter().map(row))
}

pub fn effort(results: &ExperimentResults) -> Table {
    let headers = [
        "arm",
        ">critical path",
        ">summed work",
        ">attempts",
        ">turns",
        ">tool errors",
        ">denials",
        ">interventions",
        "failures",
    ];
    let row = |arm: &ArmResult| {
        let summary = &arm.summary;
        [
            arm.name.clone(),
            time_or_dash(summary, summary.median_critical_path_ms),
            time_or_dash(summary, summary.median_work_ms),
            summary.attempts.to_string(),
            summary.turns.to_string(),
            summary.tool_errors.to_string(),
            summary.denials.to_string(),
            summary.interventions.to_string(),
            failures(summary),
        ]
    };
    table(
        "Effort (times are medians, counts are totals)",
        headers,
        results.arms.iter().map(row),
    )
}

/// Shows how often a candidate looked good, and how often the chosen one really was.
pub fn candidates(results: &ExperimentResults) -> Table {
    let row = |arm: &ArmResult| {
        let counts = arm.summary.candidates;
        let gap = counts.any_passed.saturating_sub(counts.chosen_passed);
        let cells = [
            counts.packages,
            counts.any_passed,
            counts.chosen_passed,
            gap,
        ];
        let [packages, any, chosen, gap] = cells.map(|count| count.to_string());
        (counts.packages > 0).then(|| [arm.name.clone(), packages, any, chosen, gap])
    };
    table(
        "Candidates (only the chosen one meets hidden checks and the merge gate)",
        [
            "arm",
            ">packages",
            ">any passed",
            ">the chosen one passed",
            ">gap",
        ],
        results.arms.iter().filter_map(row),
    )
}

/// Lists each kind of failure with the number of trials that had it.
pub fn failures(summary: &TrialSummary) -> String {
    text::list(
        summary
            .failures
            .iter()
            .map(|(class, trials)| format!("{class} ×{trials}")),
        usize::MAX,
    )
}

pub fn by_plan(results: &ExperimentResults) -> Table {
    let headers = [
        "plan",
        "arm",
        ">verified",
        ">violations",
        ">cost",
        ">median",
        ">critical path",
        ">summed work",
    ];
    let row = |index: usize, arm: &ArmResult| {
        let summary = &arm.plans[index].summary;
        [
            arm.plans[index].plan.clone(),
            arm.name.clone(),
            verified(summary),
            summary.violations.to_string(),
            summary.cost.to_string(),
            time_or_dash(summary, summary.median_wall_ms),
            time_or_dash(summary, summary.median_critical_path_ms),
            time_or_dash(summary, summary.median_work_ms),
        ]
    };
    let rows = (0..results.design.plans.len())
        .flat_map(|index| results.arms.iter().map(move |arm| row(index, arm)));
    table("By plan", headers, rows)
}

/// Compares the arms as if each had retried until it cost as much as the most expensive arm.
pub fn equal_spend(results: &ExperimentResults) -> Table {
    let is_worth_showing = results.arms.len() > 1 && results.cost.usd > Usd::ZERO;
    let row = |arm: &ArmResult| {
        let equal = arm.equal_spend.filter(|_| is_worth_showing)?;
        let cost = money_or_dash(arm.summary.usd_micros_per_trial);
        Some([
            arm.name.clone(),
            cost,
            format!("{:.1}", equal.tries),
            percent(equal.pass_rate),
        ])
    };
    let title =
        "At equal spend (each arm tries again for the price of the most expensive arm's trial)";
    table(
        title,
        ["arm", ">per trial", ">tries", ">any verified"],
        results.arms.iter().filter_map(row),
    )
}

pub fn differences(results: &ExperimentResults) -> Table {
    let mut rows = Vec::new();
    for comparison in &results.comparisons {
        // Only the first row of each comparison names the arms.
        let mut name = Some(comparison_name(comparison));
        for measure in &MEASURES {
            rows.push([
                name.take().unwrap_or_default(),
                measure.name.to_owned(),
                measure.format_signed((measure.difference)(comparison).mean),
                measure.interval(comparison),
                measure.conclusion(comparison),
            ]);
        }
    }
    let headers = ["arms", "measure", ">mean", ">interval", "reading"];
    table(DIFFERENCES_TITLE, headers, rows)
}

/// Names a comparison as the subtraction of one arm from another.
pub fn comparison_name(comparison: &ArmComparison) -> String {
    let ArmComparison { arm, against, .. } = comparison;
    match &comparison.plan {
        Some(plan) => format!("{arm} − {against} on {plan}"),
        None => format!("{arm} − {against}"),
    }
}

pub fn violations(results: &ExperimentResults) -> Table {
    let mut rows = Vec::new();
    for trial in &results.runs {
        for violation in &trial.violations {
            rows.push([
                trial.slot.arm.clone(),
                trial.slot.plan.clone(),
                trial.run.short().to_owned(),
                violation.clone(),
            ]);
        }
    }
    table("Violations", ["arm", "plan", "run", "what"], rows)
}

pub fn trials(results: &ExperimentResults) -> Table {
    let row = |trial: &TrialMetrics| {
        [
            trial.run.short().to_owned(),
            trial.slot.plan.clone(),
            trial.slot.arm.clone(),
            trial.slot.number.to_string(),
            trial_outcome(trial),
            trial.cost.to_string(),
            marked_time(trial.wall_ms, trial.contended),
        ]
    };
    let headers = [
        "run",
        "plan",
        "arm",
        ">trial",
        "outcome",
        ">cost",
        ">wall time",
    ];
    table("Trials", headers, results.runs.iter().map(row))
}

/// Names how a trial ended: its kind of failure if it has one, and otherwise its verdict.
pub fn trial_outcome(trial: &TrialMetrics) -> String {
    match (&trial.failure, trial.verdict) {
        (Some(failure), _) => failure.clone(),
        (None, Some(verdict)) => verdict.to_string(),
        (None, None) => "unfinished".to_owned(),
    }
}
