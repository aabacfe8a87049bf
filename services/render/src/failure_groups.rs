//! Groups the failed packages of a large run by cause, so that its report stays short.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;

use ropewalk_store::{Store, StoreError};
use ropewalk_topology::{Failure, FailureReason, PackageId, PackageStatus, Run, text};

use crate::escape::escape_line;
use crate::hidden_output::HiddenOutput;

const MAX_GROUPS: usize = 15;
const MAX_IDS_PER_GROUP: usize = 5;
const MAX_LINE_CHARS: usize = 200;

/// Packages that failed in the same way.
struct Group<'a> {
    /// The cause, in the words of the first package's failure.
    cause: String,
    packages: Vec<&'a PackageId>,
}

/// Lists each cause of failure with the packages that it affects, the most frequent first. The text
/// is empty if there are only a few failures, and no two have the same cause.
pub(crate) async fn failures_by_cause(
    store: &Store,
    run: &Run,
    hidden: HiddenOutput,
) -> Result<String, StoreError> {
    let mut groups: Vec<Group> = Vec::new();
    let mut positions = HashMap::new();
    for (id, failure) in failures(run) {
        let output = match hidden.of_failure(failure) {
            Some(digest) => store.artifact(digest).await?,
            None => Vec::new(),
        };
        let cause = cause(run, id, failure, &String::from_utf8_lossy(&output));
        // Line numbers, counts and times differ between failures that have the same cause.
        let key = cause.replace(|c: char| c.is_ascii_digit(), "");
        let position = *positions.entry(key).or_insert(groups.len());
        if position == groups.len() {
            let packages = Vec::new();
            groups.push(Group { cause, packages });
        }
        groups[position].packages.push(id);
    }
    if groups.len() <= MAX_GROUPS && groups.iter().all(|group| group.packages.len() == 1) {
        return Ok(String::new());
    }
    groups.sort_by_key(|group| Reverse(group.packages.len()));

    let mut listing = "Failures by cause:\n".to_owned();
    for Group { cause, packages } in groups.iter().take(MAX_GROUPS) {
        _ = writeln!(listing, "{:>6}  {}", packages.len(), escape_line(cause));
        _ = writeln!(
            listing,
            "        {}",
            text::list(packages, MAX_IDS_PER_GROUP)
        );
    }
    let others = groups.iter().skip(MAX_GROUPS);
    let others: usize = others.map(|group| group.packages.len()).sum();
    if others > 0 {
        _ = writeln!(listing, "{others:>6}  other causes, which `--json` lists");
    }
    Ok(listing)
}

/// Returns the packages that have failed for good, including those that were then dropped.
fn failures(run: &Run) -> Vec<(&PackageId, &Failure)> {
    let packages = run.plan().packages.keys().zip(run.package_statuses());
    let failures = packages.filter_map(|(id, status)| {
        let failure = run.package_state(id).failure.as_ref()?;
        let has_failed = status == PackageStatus::Failed(failure.reason)
            || status == PackageStatus::Skipped(FailureReason::Dropped);
        has_failed.then_some((id, failure))
    });
    failures.collect()
}

/// Describes a failure without naming its package or its item.
fn cause(run: &Run, id: &PackageId, failure: &Failure, output: &str) -> String {
    let mut cause = failure
        .detail
        .replace(&format!("check {id} "), "its check ");
    // What an agent says differs every time, whereas a failed program prints its own error.
    if failure.reason != FailureReason::NoChange
        && let Some(line) = error_line(output)
    {
        _ = write!(cause, ": {line}");
    }
    if let Some(item) = &run.plan().packages[id].item {
        cause = replace_whole_name(&cause, &item.path.to_text());
    }
    text::first_line(&cause, MAX_LINE_CHARS)
}

/// Returns the first line that mentions an error, or else the last line.
fn error_line(output: &str) -> Option<&str> {
    let mut lines = output.trim().lines().map(str::trim);
    let last = lines.clone().next_back();
    let mentions_error = |line: &&str| {
        let line = line.to_lowercase();
        line.contains("error:") || line.contains("error[") || line.contains("error ts")
    };
    lines.find(mentions_error).or(last)
}

/// Replaces a path with `{path}`, except where it is only a part of a longer word.
fn replace_whole_name(text: &str, path: &str) -> String {
    let mut replaced = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(path) {
        let end = start + path.len();
        if !text[..start].ends_with(char::is_alphanumeric)
            && !text[end..].starts_with(char::is_alphanumeric)
        {
            replaced.extend([&text[copied..start], "{path}"]);
            copied = end;
        }
    }
    replaced + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_is_not_replaced_inside_a_word() {
        assert_eq!(
            replace_whole_name("the agent cannot read a/x or ./a", "a"),
            "the agent cannot read {path}/x or ./{path}"
        );
    }
}
