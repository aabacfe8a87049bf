//! Describes a plan as text: its limits, its packages in merge order, its checks and its criteria.

use std::fmt::Write;

use console::style;
use ropewalk_topology::{
    Assignee, Check, Dependency, EdgeKind, Package, PackageId, Plan, RepoPath, Snapshot, text,
};

use crate::escape::escape_line;
use crate::time::duration;

/// Packages deeper than this are not indented further, so that a long chain still fits.
const MAX_INDENT: usize = 8;

/// Formats a plan for the terminal, as `ropewalk check` shows it.
pub fn plan_outline(plan: &Plan, base: &Snapshot) -> String {
    let limits = plan.limits;
    let slots = match limits.checks {
        Some(checks) => format!(
            "{} and {}",
            text::count(limits.jobs as usize, "agent"),
            text::count(checks as usize, "check")
        ),
        None => text::count(limits.jobs as usize, "job"),
    };
    let mut output = format!(
        "{}\nbase {:.10}; {} at once, {} each, {} an attempt, {} in all\n\n",
        style(escape_line(&plan.goal)).bold(),
        base.commit,
        slots,
        text::count(limits.attempts as usize, "attempt"),
        duration(limits.timeout_ms),
        limits.usd,
    );
    // The items of one table are all alike, so the first stands for the others.
    let mut groups = plan.item_groups();
    for entry in plan.outline() {
        let package = &plan.packages[&entry.id];
        let (id, items) = match &package.item {
            None => (&entry.id, None),
            Some(item) => match groups.swap_remove(&item.group) {
                Some(items) => (&item.group, Some(("each", describe_items(plan, &items)))),
                None => continue,
            },
        };
        let indent = "   ".repeat(entry.depth.min(MAX_INDENT));
        let agent = match &package.agent {
            Assignee::Named(_) => Vec::from_iter(package.agent_names()).join(", then "),
            Assignee::Command(_) => "command".to_owned(),
        };
        let id = style(id).bold();
        let task = escape_line(text::first_line(&package.task, 70));
        _ = writeln!(output, "{indent}● {id} ({agent}) {task}");
        for (label, value) in items
            .into_iter()
            .chain(package_details(package, &entry.needs))
        {
            _ = writeln!(
                output,
                "{indent}  {} {}",
                style(label).dim(),
                escape_line(value)
            );
        }
    }
    output.push('\n');
    for (id, check) in plan.distinct_checks() {
        let id = match plan.group_of(check) {
            Some(group) => format!("of each item of {group}"),
            None => id.to_string(),
        };
        let options = check_options(plan, check);
        _ = writeln!(
            output,
            "check {id} ({options}): {}",
            escape_line(&check.run)
        );
    }
    for criterion in &plan.criteria {
        let evidence = match text::list(&criterion.checks, 10) {
            checks if checks.is_empty() => "decided by the judge".to_owned(),
            checks => format!("checked by {checks}"),
        };
        let text = escape_line(&criterion.text);
        _ = writeln!(output, "criterion {} ({evidence}): {text}", criterion.id);
    }
    if let Some(judge) = plan.judge() {
        _ = writeln!(output, "judge: {judge}");
    }
    if plan.checks.is_empty() {
        output += "The plan has no check, so its run can only be inconclusive.\n";
    }
    for warning in plan.warnings() {
        _ = writeln!(
            output,
            "{} {}",
            style("warning:").yellow(),
            escape_line(warning)
        );
    }
    output
}

fn describe_items(plan: &Plan, packages: &[&PackageId]) -> String {
    let items = packages
        .iter()
        .filter_map(|id| plan.packages[*id].item.as_ref());
    let paths = text::list(items.map(|item| &item.path), 3);
    let count = text::count(packages.len(), "item");
    format!("{count}, of which the first is shown: {paths}")
}

/// Returns the labelled lines that are shown under a package.
fn package_details(package: &Package, needs: &[Dependency]) -> Vec<(&'static str, String)> {
    let of_kind = |kind| needs.iter().filter(move |need| need.kind == kind);
    let stated = of_kind(EdgeKind::Stated).map(|need| &need.package);
    let mut details = vec![("needs", text::list(stated, 10))];
    for need in of_kind(EdgeKind::Overlap) {
        let reason = overlap_reason(need.path.as_ref());
        details.push(("needs", format!("{}, {reason}", need.package)));
    }
    let previous = of_kind(EdgeKind::Topology).map(|need| &need.package);
    details.push(("after", text::list(previous, 1)));
    if package.candidates > 1 {
        details.push(("candidates", package.candidates.to_string()));
    }
    if let Some(rounds) = package.review_rounds.filter(|_| package.reviewer.is_some()) {
        details.push(("review rounds", rounds.to_string()));
    }
    details.extend([
        ("reviewer", package.reviewer.clone().unwrap_or_default()),
        ("writes", text::list(package.writes.patterns(), 10)),
        ("shares", text::list(package.shares.patterns(), 10)),
        ("checks", text::list(&package.checks, 10)),
    ]);
    details.retain(|(_, value)| !value.is_empty());
    details
}

fn check_options(plan: &Plan, check: &Check) -> String {
    let mut options = check.expect.name().to_owned();
    if let Some(writer) = &check.written_by {
        _ = write!(options, ", written by {writer}");
    }
    if check.hidden {
        options += ", hidden";
    }
    if check.retries > 0 {
        _ = write!(options, ", retries {}", check.retries);
    }
    if plan.is_exclusive(check) {
        options += ", exclusive";
    }
    options
}

/// Explains why two packages with overlapping write patterns run one after the other.
///
/// `path` is a path that both could write, or `None` if the patterns were too complex to compare.
pub fn overlap_reason(path: Option<&RepoPath>) -> String {
    match path {
        Some(path) => format!("because both could write {path}"),
        None => "because their patterns are too intricate to tell apart".to_owned(),
    }
}
