//! Compares a check's tests on some tree with its tests at base.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

use super::names::{NamePool, before_first_digit, without_digits};
use super::{Test, TestResult, TestResults, failed_records, passes};
use crate::{Exit, text};

const MAX_LISTED_TESTS: usize = 100;
const MAX_NAME_CHARS: usize = 300;
/// From here up, a shell's exit code says that a program could not start or was killed.
const FIRST_ABNORMAL_CODE: i32 = 126;

/// One execution of a check that wrote a report.
#[derive(Debug, Clone, Copy)]
pub struct TestRun<'a> {
    /// How the check's command ended.
    pub exit: Exit,
    /// The tests in the report.
    pub results: &'a TestResults,
}

/// What is known about a check's tests at base.
#[derive(Debug, Clone, Copy)]
pub struct TestBaseline<'a> {
    /// The first execution at base.
    pub first: TestRun<'a>,
    /// Another execution at base, which shows the names that change from run to run, and the tests
    /// that do not always fail there.
    pub second: Option<TestRun<'a>>,
    /// The plan's `retire`: tests that may go missing or be skipped.
    pub retired: &'a [String],
}

/// How the tests on a tree differ from those at base.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestComparison {
    /// Tests that fail here and did not fail at base.
    pub new_failures: TestList,
    /// Tests that fail here and at base.
    pub old_failures: TestList,
    /// Tests that passed at base, and are missing or skipped here.
    pub lost: TestList,
    /// The command ended in a way that the old failures do not explain.
    pub has_unexplained_exit: bool,
    /// Some names have gone and others have appeared, so a second execution at base may excuse the
    /// difference.
    pub may_be_renamed: bool,
}

/// A number of tests, with the names of the first hundred.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestList {
    /// The total number of tests.
    pub count: usize,
    /// The names of the first hundred, each shortened if it is very long.
    pub names: Vec<String>,
}

impl TestComparison {
    /// Judges an execution of only some tests, none of which fails at base. Other tests in the
    /// report do not count. Returns `None` if the report has failures but none of these tests, as
    /// when their file could not be loaded.
    pub fn of_selected(tests: &[String], results: &TestResults) -> Option<Self> {
        let mut comparison = Self::default();
        for name in tests {
            if failed_tests(results.named(name)) > 0 {
                comparison.new_failures.push(name, "");
            }
        }
        let has_any = tests.iter().any(|name| !results.named(name).is_empty());
        (has_any || results.count(TestResult::Failed) == 0).then_some(comparison)
    }

    /// Returns whether anything is wrong here that was not wrong at base.
    pub fn is_worse(&self) -> bool {
        !self.new_failures.is_empty() || !self.lost.is_empty() || self.has_unexplained_exit
    }

    /// Describes the lost tests, in words that follow a check's name.
    pub(crate) fn describe_loss(&self) -> String {
        format!(
            "lost tests that passed at base: {}. A test that is renamed, skipped or removed on \
             purpose has to be listed in the plan's `retire`",
            self.lost
        )
    }
}

impl TestList {
    /// Returns whether the list has no test.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn push(&mut self, name: &str, remark: &str) {
        self.count += 1;
        if self.names.len() < MAX_LISTED_TESTS {
            self.names
                .push(text::first_line(name, MAX_NAME_CHARS) + remark);
        }
    }
}

/// Gives the first 20 names, and counts the rest.
impl fmt::Display for TestList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.names[..self.names.len().min(20)];
        f.write_str(&shown.join(", "))?;
        match self.count.saturating_sub(shown.len()) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

impl TestBaseline<'_> {
    /// Compares an execution with the base.
    pub fn compare(&self, now: TestRun<'_>) -> TestComparison {
        let base = self.first.results;
        let retired: Vec<_> = self
            .retired
            .iter()
            .map(|test| WildMatchPattern::<'*', '\0'>::new(test))
            .collect();
        let is_retired = |name: &str| retired.iter().any(|pattern| pattern.matches(name));
        let mut comparison = TestComparison::default();

        let fails_as_at_base = |name| failed_tests(base.named(name)) > 0;
        let is_exit_explained = now.exit == Exit::SUCCESS
            || (self.exits_as_at_base(now)
                && now.results.names(TestResult::Failed).any(fails_as_at_base));
        let mut failing_under_new_names = Vec::new();
        for (name, tests) in &now.results.0 {
            let at_base = base.named(name);
            // A failure that a pass follows is either a retry, or the first of two tests with the
            // same name. It is taken for a retry if the exit code needs no other cause, or if the
            // base has one such test.
            let last_try_counts = is_exit_explained || matches!(at_base, [Test::Once(_)]);
            let count_failures = if last_try_counts {
                failed_tests
            } else {
                failed_records
            };
            let failures = count_failures(tests);
            let passed_in_second = self
                .second
                .is_some_and(|second| passes(tests) < passes(second.results.named(name)));
            let passes_less = passes(tests) < passes(at_base);
            if failures == 0 {
                if passes_less && !is_retired(name) {
                    let is_skipped = tests
                        .iter()
                        .any(|test| test.result() == TestResult::Skipped);
                    let remark = if is_skipped {
                        " (skipped)"
                    } else {
                        " (missing)"
                    };
                    comparison.lost.push(name, remark);
                }
            } else if at_base.is_empty() {
                failing_under_new_names.push(name.as_str());
            } else if passes_less || passed_in_second || failures > count_failures(at_base) {
                comparison.new_failures.push(name, "");
            } else {
                comparison.old_failures.push(name, "");
            }
        }

        let passing_under_new_names = now.results.absent_from(base, TestResult::is_pass);
        let passing = self.match_names(now, TestResult::is_pass, passing_under_new_names);
        for name in passing.gone.iter().filter(|name| !is_retired(name)) {
            comparison.lost.push(name, " (missing)");
        }
        let is_failure = |result| result == TestResult::Failed;
        let failing = self.match_names(now, is_failure, failing_under_new_names);
        for name in &failing.matched {
            comparison.old_failures.push(name, "");
        }
        for name in failing.appeared.remaining() {
            comparison.new_failures.push(name, "");
        }

        comparison.may_be_renamed =
            (!comparison.lost.is_empty() && passing.may_be_renamed()) || failing.may_be_renamed();
        comparison.has_unexplained_exit = now.exit != Exit::SUCCESS
            && (comparison.old_failures.is_empty() || !self.exits_as_at_base(now));
        comparison
    }

    /// Pairs the base's tests that have the wanted result, and whose names `now` lacks, with new
    /// names.
    fn match_names<'n>(
        &'n self,
        now: TestRun<'_>,
        is_wanted: fn(TestResult) -> bool,
        new_names: Vec<&'n str>,
    ) -> Matching<'n> {
        let base = self.first.results;
        let mut matching = Matching {
            matched: Vec::new(),
            gone: Vec::new(),
            appeared: NamePool::new(new_names),
        };
        let second = self
            .second
            .filter(|second| self.is_comparable(*second))
            .map(|second| second.results);
        let mut in_second = NamePool::new(
            second
                .map(|second| second.absent_from(base, is_wanted))
                .unwrap_or_default(),
        );

        // A counter can give a name twice by chance, while its other values show that it changes.
        let changed_at_base = second
            .map(|second| base.absent_from(second, is_wanted))
            .unwrap_or_default();
        let numbered: HashSet<String> = changed_at_base.into_iter().map(without_digits).collect();

        let mut changing = Vec::new();
        for name in base.absent_from(now.results, is_wanted) {
            if let Some(same) = matching.appeared.take_same(name) {
                matching.matched.push(same);
            } else if !in_second.is_empty()
                && second.is_some_and(|second| second.named(name).is_empty())
            {
                changing.push((in_second.stable_prefix(name), name, false));
            } else if !in_second.is_empty() && numbered.contains(&without_digits(name)) {
                changing.push((before_first_digit(name), name, true));
            } else {
                matching.gone.push(name);
            }
        }
        // A short prefix fits more names than a long one, so it is matched last.
        changing.sort_by_key(|(prefix, ..)| Reverse(prefix.len()));
        for (prefix, name, has_same_name_in_second) in changing {
            // Where even the number of such tests varies at base, the smaller number is enough.
            let is_in_both_runs = has_same_name_in_second || in_second.take(&prefix).is_some();
            match matching.appeared.take(&prefix) {
                Some(renamed) => matching.matched.push(renamed),
                None if is_in_both_runs => matching.gone.push(name),
                None => {}
            }
        }
        matching
    }

    /// Returns false for a second execution that stopped early, because its names are missing for
    /// that reason and not because they change.
    fn is_comparable(&self, second: TestRun<'_>) -> bool {
        second.exit == self.first.exit
            || second.results.iter().count() >= self.first.results.iter().count()
    }

    /// Returns whether the command failed in the same way as at base. Most runners have one exit
    /// code for failing tests, but some, such as Mocha, exit with the number of failures.
    fn exits_as_at_base(&self, now: TestRun<'_>) -> bool {
        let counts_failures = |run: TestRun<'_>| {
            i32::try_from(run.results.count(TestResult::Failed))
                .is_ok_and(|count| run.exit == Exit::Code(count))
        };
        matches!(now.exit, Exit::Code(code) if code < FIRST_ABNORMAL_CODE)
            && (now.exit == self.first.exit || counts_failures(now) && counts_failures(self.first))
    }
}

/// The outcome of pairing the names that only the base has with the names that only another tree
/// has.
struct Matching<'a> {
    /// New names of tests that the base has too.
    matched: Vec<&'a str>,
    /// The base's names that were not matched.
    gone: Vec<&'a str>,
    /// New names that were not matched.
    appeared: NamePool<'a>,
}

impl Matching<'_> {
    fn may_be_renamed(&self) -> bool {
        !self.gone.is_empty() && !self.appeared.is_empty()
    }
}

/// The number of tests whose last try failed.
fn failed_tests(tests: &[Test]) -> usize {
    tests
        .iter()
        .filter(|test| test.result() == TestResult::Failed)
        .count()
}
