//! Explains a run's verdict and the status of each of its packages.

use std::cmp::Reverse;

use ropewalk_topology::{
    Assessment, ChangeKind, CriterionResult, Evaluation, EvaluatorGate, EvaluatorGateResult,
    FailureReason, Isolation, PackageId, PackageStatus, Run, StopReason, text,
};

/// A plan can have a check for each of thousands of items.
const MAX_FINDINGS: usize = 20;
const MAX_EVIDENCE_LINES: usize = 3;

/// Explains why a package has its status. If nothing went wrong, lists the files that it changed.
///
/// The text is not escaped.
pub fn package_note(run: &Run, id: &PackageId, status: PackageStatus) -> String {
    let state = run.package_state(id);
    match (status.reason(), &state.failure) {
        (Some(reason), Some(failure)) if reason == failure.reason => failure.detail.clone(),
        (Some(FailureReason::DependencyFailed), _) => "a package that it needs failed".to_owned(),
        (Some(FailureReason::Budget), _) => "the budget is spent".to_owned(),
        (Some(FailureReason::NotCalled), _) => "the manager never called it".to_owned(),
        (Some(FailureReason::Dropped), _) => "the run goes on without it".to_owned(),
        (Some(_), _) if state.steering.is_cancelled => "you cancelled it".to_owned(),
        (Some(_), _) => "the run was stopped".to_owned(),
        (None, Some(failure)) if failure.question.is_some() => failure.detail.clone(),
        (None, _) => {
            let changes = state.change.iter().flat_map(|change| &change.paths);
            match text::list(changes.map(|changed| &changed.path), 3) {
                paths if state.steering.is_user_change => format!("{paths} (edited by you)"),
                paths if paths.is_empty() && state.inherited.is_some() => "unchanged".to_owned(),
                paths => paths,
            }
        }
    }
}

/// Returns lines that explain a run's verdict, followed by the run's notices.
///
/// The lines are not escaped.
pub fn verdict_reasons(run: &Run) -> Vec<String> {
    let mut lines = match (run.stop_reason(), run.evaluation()) {
        (Some(StopReason::Halted { cause, .. }), _) => vec![format!("Halted: {cause}")],
        (Some(StopReason::Cancelled), _) | (_, None) => Vec::new(),
        (None, Some(evaluation)) => evaluation_lines(run, evaluation),
    };
    lines.extend(run.notes().iter().map(|note| format!("Note: {note}")));
    if run.revision().is_some() && run.verified_result() == Ok(run.starting_point()) {
        lines.push("Note: the revision changed nothing".to_owned());
    }
    if run.isolation() == Some(Isolation::None) {
        lines.push("Note: workers ran with no sandbox".to_owned());
    }
    lines
}

/// Returns a few lines with a criterion's evidence, starting with any that keeps it from passing.
///
/// The lines are not escaped.
pub fn evidence_lines(criterion: &CriterionResult) -> Vec<String> {
    let mut findings: Vec<_> = criterion.evidence.iter().collect();
    findings.sort_by_key(|finding| Reverse(finding.status));
    let shown = findings.iter().take(MAX_EVIDENCE_LINES);
    let mut lines: Vec<String> = shown.map(|finding| finding.text.clone()).collect();
    if findings.len() > MAX_EVIDENCE_LINES {
        lines.push("and more, which `--json` lists".to_owned());
    }
    lines
}

fn evaluation_lines(run: &Run, evaluation: &Evaluation) -> Vec<String> {
    let first_unmet = evaluation
        .gates
        .iter()
        .find(|result| result.status != Assessment::Pass);
    let mut lines = match first_unmet {
        Some(result) => unmet_findings(result),
        None => proofs(evaluation),
    };
    if first_unmet.is_none() {
        let gates = evaluation.gates.iter();
        let risk = gates.filter(|result| result.gate == EvaluatorGate::Risk);
        let findings = risk.flat_map(|result| &result.findings);
        lines.extend(findings.map(|finding| format!("Risk: {}.", finding.text)));
    }
    for check in run.check_reports() {
        if let Some(description) = check.describe() {
            lines.push(format!("Check {}: {description}.", check.id));
        }
    }
    for (kind, verb) in [
        (ChangeKind::Modified, "edited"),
        (ChangeKind::Deleted, "deleted"),
    ] {
        let tests = evaluation
            .tests_changed
            .iter()
            .filter(|test| test.kind == kind);
        let paths = text::list(tests.map(|test| &test.path), 20);
        if !paths.is_empty() {
            lines.push(format!("Existing tests {verb}: {paths}"));
        }
    }
    lines
}

fn unmet_findings(result: &EvaluatorGateResult) -> Vec<String> {
    let findings = result.findings.iter();
    let mut unmet = findings.filter(|finding| finding.status == result.status);
    let line = |text: &str| format!("Why ({} gate): {text}", result.gate);
    let first = unmet.by_ref().take(MAX_FINDINGS);
    let mut lines: Vec<String> = first.map(|finding| line(&finding.text)).collect();
    if let more @ 1.. = unmet.count() {
        lines.push(line(&format!("and {more} more, which `--json` lists")));
    }
    lines
}

/// Describes what the `fail-to-pass` checks of a verified run show.
fn proofs(evaluation: &Evaluation) -> Vec<String> {
    let mut lines = Vec::new();
    if !evaluation.proved {
        let line =
            "Every check passes, which shows that nothing broke. No check proves the change.";
        lines.push(line.to_owned());
    }
    let findings = evaluation
        .gates
        .iter()
        .filter(|result| result.gate == EvaluatorGate::Target)
        .flat_map(|result| &result.findings)
        .filter(|finding| !finding.evidence.is_empty());
    for finding in findings {
        let label = if finding.unproved {
            "Not proved"
        } else {
            "Proved"
        };
        lines.push(format!("{label}: {}.", finding.text));
    }
    lines
}
