//! Formats the go/no-go report of a bundle's evaluation as Markdown.

use ropewalk_release::{BundleMetrics, Recommendation, ReleaseReport, ReleaseRequirement};
use ropewalk_render::markdown::{self, section};
use ropewalk_topology::{Assessment, text};

use crate::output::numbers::{milliseconds, money, percent};

/// The wording of a report's recommendation.
struct Advice {
    /// The word for the title: `go`, `no-go` or `undecided`.
    decision: &'static str,
    recommendation: String,
    steps: Vec<String>,
}

/// Formats a report as a Markdown document.
pub fn report_markdown(report: &ReleaseReport) -> String {
    let advice = advice(report);
    [
        format!("# Bundle {}: {}\n", report.bundle.short(), advice.decision),
        section("Recommendation", [advice.recommendation]),
        section("Doubts", report.doubts.iter().map(|doubt| sentence(doubt))),
        section("Scope", scope(report)),
        section("Evidence", report.metrics.iter().map(describe_metrics)),
        section(
            "Hard conditions",
            report.hard_conditions.iter().map(describe_condition),
        ),
        section(
            "Thresholds",
            report.thresholds.iter().map(describe_condition),
        ),
        section(
            "Remaining risks",
            report.risks.iter().map(|risk| sentence(risk)),
        ),
        section("Rollout plan", advice.steps),
    ]
    .concat()
}

fn scope(report: &ReleaseReport) -> Vec<String> {
    let comparison = match report.metrics.get(1) {
        Some(active) => format!("paired with the active bundle {}", active.bundle.short()),
        None => "judged alone".to_owned(),
    };
    let mut lines = vec![
        format!("Bundle {}, {comparison}.", report.bundle),
        format!(
            "The suite {}: {} of each of {}.",
            markdown::code(&report.suite),
            text::count(report.trials as usize, "trial"),
            text::list(report.plans.iter().map(markdown::code), 20),
        ),
        format!("It cost {}.", report.cost),
    ];
    if !report.versions.is_empty() {
        let versions = text::list(report.versions.phrases(), usize::MAX);
        lines.push(sentence(&format!("it ran with {versions}")));
    }
    lines
}

fn describe_condition(condition: &ReleaseRequirement) -> String {
    let status = match condition.status {
        Assessment::Pass => "Met",
        Assessment::Unknown => "**Unknown**",
        Assessment::Fail => "**Not met**",
    };
    format!("{status}: {}.", markdown::escaped(&condition.text))
}

/// Capitalizes a clause, ends it with a full stop, and escapes it.
fn sentence(clause: &str) -> String {
    let mut characters = clause.chars();
    let first = characters
        .next()
        .map(|first| first.to_uppercase().to_string())
        .unwrap_or_default();
    markdown::escaped(format!("{first}{}.", characters.as_str()))
}

fn describe_metrics(metrics: &BundleMetrics) -> String {
    let id = metrics.bundle.short();
    let Some((cost, wall_ms)) = metrics.usd_micros_per_trial.zip(metrics.median_wall_ms) else {
        return format!("{id}: no trial finished.");
    };
    let [low, high] = metrics.pass_interval.map(percent);
    format!(
        "{id}: {} of {} verified (95% interval {low} to {high}), {} a trial, {} at the median.",
        metrics.trials.verified,
        metrics.trials.total(),
        money(cost.micros() as f64),
        milliseconds(wall_ms as f64),
    )
}

fn advice(report: &ReleaseReport) -> Advice {
    let id = report.bundle.short();
    let objections = markdown::escaped(report.objections());
    let activate = format!(
        "`ropewalk bundle activate {id}` gives it every run, and `ropewalk bundle rollback` takes \
         that back."
    );
    match report.recommendation {
        Recommendation::Reject => Advice {
            decision: "no-go",
            recommendation: format!("Do not release it: {objections}."),
            steps: vec![
                "Fix the file and add it again; `ropewalk show TRIAL` explains a trial.".into(),
                "If it is the active bundle, it stays so until `ropewalk bundle rollback`.".into(),
            ],
        },
        Recommendation::FinishTheSuite => Advice {
            decision: "undecided",
            recommendation: format!("Do not release it yet: {objections}."),
            steps: vec![
                "Fix that or raise `--usd`, and run the same command again. It repeats no \
                 finished trial."
                    .into(),
            ],
        },
        Recommendation::Canary => {
            let recommendation = if report.doubts.is_empty() {
                "Release it as a canary. This sample shows no fault, and is too small to vouch for \
                 it."
            } else {
                "Weigh the doubts below, and release it only as a canary."
            };
            let start_canary =
                format!("`ropewalk bundle canary {id} --share 0.1` gives it a tenth of new runs.");
            let monitor = "One incident, or a clearly worse failure rate, quarantines it. \
                           `ropewalk bundle list` shows how it fares.";
            Advice {
                decision: "go",
                recommendation: recommendation.into(),
                steps: vec![start_canary, monitor.into(), activate],
            }
        }
        Recommendation::Activate => Advice {
            decision: "go",
            recommendation: "Activate it. On work like these plans, its pass rate is at most 10 \
                             points under the active bundle's."
                .into(),
            steps: vec![activate],
        },
    }
}
