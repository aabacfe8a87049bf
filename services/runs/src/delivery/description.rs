//! Writes the description of a pull request in Markdown: the criteria, the evidence, the packages
//! and the cost.

use std::collections::HashSet;

use ropewalk_render::evidence_lines;
use ropewalk_render::markdown::{code, section};
use ropewalk_topology::{ChangeKind, Isolation, Report, text};

/// Ends the part of the description that a revision or a rebase replaces.
const END_MARKER: &str = "<!-- Ropewalk rewrites the text above this line, and keeps the rest. -->";
const MAX_DROPPED_NAMED: usize = 40;
/// The criteria get this share of the 65,536 characters that GitHub allows in a description.
const MAX_CRITERIA_BYTES: usize = 20_000;

/// Any text from a plan, an agent or a repository goes into a code span, where it cannot mention a
/// user or close an issue. What people have added to the end of `earlier_description` is kept.
pub(super) fn render(report: &Report, issue: Option<u64>, earlier_description: &str) -> String {
    let added = earlier_description.rsplit_once(END_MARKER);
    [
        dropped(report),
        introduction(report),
        closes(report, issue),
        criteria(report),
        section("Evidence", evidence(report)),
        section("Tests", checks(report)),
        section("Existing tests that changed", changed_tests(report)),
        section("Notes", notes(report)),
        section("Packages", packages(report)),
        cost(report),
        format!("\n{END_MARKER}{}", added.map_or("\n", |(_, added)| added)),
    ]
    .concat()
}

fn dropped(report: &Report) -> String {
    if report.dropped.is_empty() {
        return String::new();
    }
    format!(
        "**This change is incomplete. The run dropped {} of its {}:** {}.\n\n",
        report.dropped.len(),
        text::count(report.packages.len(), "package"),
        text::list(report.dropped.iter().map(code), MAX_DROPPED_NAMED),
    )
}

fn introduction(report: &Report) -> String {
    let claim = if report.proved {
        "A check that fails without this change passes with it."
    } else {
        "Every check passes, which shows that nothing broke. No check proves the change."
    };
    let goal = code(&report.goal);
    let base = &report.base;
    let commit = report.commit.as_ref().unwrap_or(base);
    format!("{goal}\n\nRopewalk verified {commit} on {base}. {claim}\n")
}

/// Links the issue. An incomplete change does not close it.
fn closes(report: &Report, issue: Option<u64>) -> String {
    match issue {
        Some(number) if report.dropped.is_empty() => format!("\nCloses #{number}.\n"),
        Some(number) => format!("\nThis is a part of #{number}.\n"),
        None => String::new(),
    }
}

/// Lists each criterion with its evidence. The criteria that do not fit are only counted.
fn criteria(report: &Report) -> String {
    if report.criteria.is_empty() {
        return String::new();
    }
    let mut list = "\n### Criteria\n\n".to_owned();
    for (index, criterion) in report.criteria.iter().enumerate() {
        if list.len() > MAX_CRITERIA_BYTES {
            let more = report.criteria.len() - index;
            return list + &format!("- and {more} more, which `ropewalk show` lists\n");
        }
        let id = code(&criterion.id);
        list += &format!(
            "- **{}** {id}: {}\n",
            criterion.status,
            code(&criterion.text)
        );
        for line in evidence_lines(criterion) {
            list += &format!("  - {}\n", code(line));
        }
    }
    list
}

fn evidence(report: &Report) -> Vec<String> {
    let mut rows = Vec::new();
    for result in &report.gates {
        for finding in &result.findings {
            rows.push(format!("{}: {}", result.gate, code(&finding.text)));
        }
    }
    rows
}

fn checks(report: &Report) -> impl Iterator<Item = String> {
    report.checks.iter().filter_map(|check| {
        let description = check.describe()?;
        Some(format!("{}: {}", code(&check.id), code(description)))
    })
}

fn changed_tests(report: &Report) -> impl Iterator<Item = String> {
    report.tests_changed.iter().map(|test| {
        let verb = if test.kind == ChangeKind::Deleted {
            "deleted"
        } else {
            "edited"
        };
        format!("{verb} {}", code(&test.path))
    })
}

fn notes(report: &Report) -> Vec<String> {
    let mut rows: Vec<_> = report.notices.iter().map(code).collect();
    if report.isolation == Some(Isolation::None) {
        rows.push(code("workers ran with no sandbox"));
    }
    rows
}

fn packages(report: &Report) -> impl Iterator<Item = String> {
    let dropped: HashSet<_> = report.dropped.iter().collect();
    let kept = report.packages.iter();
    kept.filter(move |package| !dropped.contains(&package.id))
        .map(|package| {
            let attempts = text::count(package.attempts as usize, "attempt");
            format!("{}: {attempts}, {}", code(&package.id), code(package.cost))
        })
}

fn cost(report: &Report) -> String {
    let mut text = format!(
        "\n### Cost\n\n{} for {} tokens in and {} out, {} and {:.1} s. Run `{}`.\n",
        code(report.cost),
        report.cost.input_tokens,
        report.cost.output_tokens,
        text::count(report.check_runs as usize, "check run"),
        report.wall_ms as f64 / 1000.0,
        report.run,
    );
    if !report.earlier_runs.is_empty() {
        let runs = text::count(report.earlier_runs.len(), "earlier run");
        text += &format!(
            "With {runs}, the change has cost {}.\n",
            code(report.total_cost)
        );
    }
    text
}
