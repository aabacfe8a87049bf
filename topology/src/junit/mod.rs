//! The results of individual tests, as JUnit XML reports give them.

mod comparison;
mod json;
mod names;
mod parse;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use comparison::{TestBaseline, TestComparison, TestList, TestRun};
pub use parse::{JunitError, MAX_REPORT_BYTES};

/// How one record of a test ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestResult {
    /// The test passed.
    Passed,
    /// The test failed, and then passed when its runner tried it again.
    Flaky,
    /// The test did not run.
    Skipped,
    /// The test failed or ended with an error.
    Failed,
}

/// Tests by `class::name`. Tests in different suites may have the same name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestResults(BTreeMap<String, Vec<Test>>);

/// The records that one suite has under one name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
enum Test {
    Once(TestResult),
    /// Several records, in the order of the report.
    Tries(Vec<TestResult>),
}

impl TestResult {
    fn is_pass(self) -> bool {
        matches!(self, Self::Passed | Self::Flaky)
    }
}

impl Test {
    fn records(&self) -> &[TestResult] {
        match self {
            Self::Once(result) => std::slice::from_ref(result),
            Self::Tries(results) => results,
        }
    }

    fn add_try(&mut self, result: TestResult) {
        match self {
            Self::Once(first) => *self = Self::Tries(vec![*first, result]),
            Self::Tries(results) => results.push(result),
        }
    }

    /// Returns the result of the last try, or `Flaky` if that passed after a failure.
    fn result(&self) -> TestResult {
        match self.records().last() {
            Some(TestResult::Passed) if self.failed_records() > 0 => TestResult::Flaky,
            last => last.copied().unwrap_or(TestResult::Skipped),
        }
    }

    fn failed_records(&self) -> usize {
        self.records()
            .iter()
            .filter(|result| **result == TestResult::Failed)
            .count()
    }
}

impl TestResults {
    /// Returns every test's name and result, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, TestResult)> {
        self.0
            .iter()
            .flat_map(|(name, tests)| tests.iter().map(move |test| (name.as_str(), test.result())))
    }

    /// Returns the names of the tests that have this result.
    pub fn names(&self, wanted: TestResult) -> impl Iterator<Item = &str> {
        self.iter()
            .filter(move |(_, result)| *result == wanted)
            .map(|(name, _)| name)
    }

    /// Returns the number of tests that have this result.
    pub fn count(&self, wanted: TestResult) -> usize {
        self.names(wanted).count()
    }

    /// Finds a test that fails here and passes in `later`, and returns its name in `later`.
    pub fn fixed_in<'a>(&self, later: &'a Self) -> Option<&'a str> {
        self.failure_that_becomes(later, TestResult::is_pass)
    }

    /// Finds a test that fails here and is skipped in `later`, and returns its name in `later`.
    pub(crate) fn skipped_in<'a>(&self, later: &'a Self) -> Option<&'a str> {
        self.failure_that_becomes(later, |result| result == TestResult::Skipped)
    }

    /// Finds a test that fails here and has a wanted result in `later`. When a runner cannot load a
    /// file, it reports one error for the whole file, and that error stands for each of the file's
    /// tests.
    fn failure_that_becomes<'a>(
        &self,
        later: &'a Self,
        is_wanted: fn(TestResult) -> bool,
    ) -> Option<&'a str> {
        let wanted = |tests: &[Test]| tests.iter().filter(|test| is_wanted(test.result())).count();
        let mut new_names = names::NamePool::new(later.absent_from(self, is_wanted));
        self.names(TestResult::Failed)
            .find_map(|name| match later.0.get_key_value(name) {
                Some((name, tests)) => {
                    (wanted(tests) > wanted(self.named(name))).then_some(name.as_str())
                }
                None => new_names.take_same(name).or_else(|| {
                    names::unloaded_prefixes(name).find_map(|prefix| new_names.take(&prefix))
                }),
            })
    }

    fn named(&self, name: &str) -> &[Test] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// Returns the tests with a wanted result whose names `other` does not have.
    fn absent_from<'a>(
        &'a self,
        other: &Self,
        is_wanted: impl Fn(TestResult) -> bool,
    ) -> Vec<&'a str> {
        let absent = self
            .iter()
            .filter(|(name, result)| is_wanted(*result) && !other.0.contains_key(*name));
        absent.map(|(name, _)| name).collect()
    }
}

fn passes(tests: &[Test]) -> usize {
    tests.iter().filter(|test| test.result().is_pass()).count()
}

fn failed_records(tests: &[Test]) -> usize {
    tests.iter().map(Test::failed_records).sum()
}
