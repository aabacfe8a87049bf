//! What one execution of a check showed, and on which inputs.

mod changed_tests;
mod check_cache;
mod missing_test;
mod refused_access;

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use changed_tests::{ChangedTests, ExecutedFiles};
pub(crate) use check_cache::CheckCache;
pub use missing_test::says_test_is_missing;
pub use refused_access::RefusedAccess;

use crate::{
    Check, CheckId, Digest, Exit, RepoPath, RunId, TestComparison, TestResult, TestResults, TreeId,
    text,
};

/// One execution of one check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    /// The check's id in the plan.
    pub check: CheckId,
    /// The tree that the check ran on.
    pub tree: TreeId,
    /// A digest of everything that decides the result. See [`Evidence::hash_inputs`].
    #[serde(rename = "state")]
    pub input_hash: Digest,
    /// How the command ended, or why it did not run.
    pub outcome: CheckOutcome,
    /// What the check's JUnit report contained.
    pub tests: TestSummary,
    /// The artifact with what the command printed.
    pub output: Digest,
    /// How long the execution took.
    pub duration_ms: u64,
    /// How the tests compare with those at base. This is `None` unless both executions wrote a
    /// report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Box<TestComparison>>,
    /// Whether tests that fail at base may go on failing, as `expect = "no-worse"` allows.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub allows_old_failures: bool,
    /// Whether another check could have disturbed this execution.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub concurrency: CheckOverlap,
    /// Tracked files that the command changed in its own copy of the tree.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rewritten: Vec<RepoPath>,
    /// Whether a `fail-to-pass` check printed that the script, target or file of its test does not
    /// exist.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub found_no_test: bool,
    /// Whether an agent asked for this execution with `run_check`. An agent chooses when to stop
    /// asking, so it could wait for a lucky pass. Such a result therefore only informs agents.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub is_advisory: bool,
    /// The tests that the check's `only` command was given. This is empty if the whole check ran.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<String>,
    /// What the sandbox refused the command.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub refused: Box<RefusedAccess>,
    /// The earlier run that executed the check, if this run has reused its result at the base.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reused_from: Option<RunId>,
}

/// Whether another check could have disturbed an execution, through a port or a database.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckOverlap {
    /// The check shares nothing with other checks.
    #[default]
    Isolated,
    /// The check may share something, and another such check was running at the same time.
    Overlapped,
    /// The check may share something, but no other such check happened to be running.
    Undisturbed,
    /// The execution was a repeat, during which the other checks had to wait.
    RepeatedAlone,
}

/// How a check's command ended, or why it did not run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckOutcome {
    /// The command ran.
    Ran(Exit),
    /// Setup failed on the manifests in this tree.
    SetupFailed,
    /// Setup needed these hosts for the manifests in this tree, and was not granted them.
    HostsRefused(Vec<String>),
    /// One of the check's services did not become ready. The text says which one, and why.
    ServiceFailed(String),
}

/// What a check's JUnit report contained.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestSummary {
    /// The check has no `junit` key.
    NotAsked,
    /// The report is missing or malformed, for the given reason.
    Unreadable(String),
    /// The report was read.
    Counted {
        /// The tests that passed, including flaky ones.
        passed: usize,
        /// The tests that failed or ended with an error.
        failed: usize,
        /// The tests that did not run.
        skipped: usize,
        /// The tests that passed only when their runner tried them again.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        flaky: usize,
        /// The artifact with each test's result.
        results: Digest,
    },
}

impl TestSummary {
    /// Counts the results that are stored in `artifact`.
    pub fn counted(results: &TestResults, artifact: Digest) -> Self {
        let flaky = results.count(TestResult::Flaky);
        Self::Counted {
            passed: results.count(TestResult::Passed) + flaky,
            failed: results.count(TestResult::Failed),
            skipped: results.count(TestResult::Skipped),
            flaky,
            results: artifact,
        }
    }

    /// Returns the artifact with each test's result, if there is a report.
    pub fn artifact(&self) -> Option<Digest> {
        match self {
            Self::Counted { results, .. } => Some(*results),
            Self::NotAsked | Self::Unreadable(_) => None,
        }
    }

    pub(crate) fn total(&self) -> usize {
        match self {
            Self::Counted {
                passed,
                failed,
                skipped,
                ..
            } => passed + failed + skipped,
            Self::NotAsked | Self::Unreadable(_) => 0,
        }
    }
}

/// What one execution of a check says, before anyone draws a conclusion from it.
///
/// The conclusion is an [`Assessment`](crate::Assessment), and can differ: a new test has to be red
/// before its fix, and a red check that is flaky shows nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    /// The check passed.
    Green,
    /// The check failed.
    Red,
    /// The execution shows neither, as when it ran no test.
    Unknown,
}

/// Selects one of a check's results on the same inputs. With `retries`, a sample can take several
/// executions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sample {
    /// The result that normally counts.
    First,
    /// A repeat, which confirms a failure before anyone is blamed, or shows which test names change
    /// between executions.
    Second,
}

impl Evidence {
    /// Creates the evidence of an execution that shared nothing with other checks, and that has not
    /// been compared with the base.
    pub fn new(
        check: CheckId,
        tree: TreeId,
        input_hash: Digest,
        outcome: CheckOutcome,
        tests: TestSummary,
        output: Digest,
    ) -> Self {
        Self {
            check,
            tree,
            input_hash,
            outcome,
            tests,
            output,
            duration_ms: 0,
            comparison: None,
            allows_old_failures: false,
            concurrency: CheckOverlap::Isolated,
            rewritten: Vec::new(),
            found_no_test: false,
            is_advisory: false,
            only: Vec::new(),
            refused: Box::default(),
            reused_from: None,
        }
    }

    /// Hashes everything that decides a check's result: the tree, the environment and the check's
    /// definition.
    pub fn hash_inputs(tree: &TreeId, environment: Digest, id: &CheckId, check: &Check) -> Digest {
        let definition = serde_json::to_vec(&(id, &check.run, &check.junit, &check.sandbox));
        let definition = definition.expect("a validated check came from TOML, so it is valid JSON");
        let services = (!check.services.is_empty())
            .then(|| serde_json::to_vec(&check.services).expect("a service is valid JSON"));
        let parts = [tree.as_str().as_bytes(), environment.as_ref(), &definition];
        Digest::of_parts(parts.into_iter().chain(services.as_deref()))
    }

    /// Returns whether the check passed according to its `expect`. Losing a test that passed at
    /// base makes the check red.
    pub fn status(&self) -> CheckStatus {
        match (&self.comparison, &self.tests) {
            _ if self.refused.explains_failure => CheckStatus::Unknown,
            (Some(comparison), _) if comparison.is_worse() => CheckStatus::Red,
            (Some(_), _) if !self.only.is_empty() => CheckStatus::Green,
            (Some(_), TestSummary::Counted { passed: 0, .. }) if self.allows_old_failures => {
                CheckStatus::Unknown
            }
            (Some(_), _) if self.allows_old_failures => CheckStatus::Green,
            _ => self.own_status(),
        }
    }

    /// Returns red if something is wrong that was not wrong at base. Without reports to compare,
    /// this is the check's own status.
    pub(crate) fn status_against_base(&self) -> CheckStatus {
        match &self.comparison {
            _ if self.refused.explains_failure => CheckStatus::Unknown,
            Some(comparison) if comparison.is_worse() => CheckStatus::Red,
            Some(_) => CheckStatus::Green,
            None => self.own_status(),
        }
    }

    /// Returns whether something is wrong that was not wrong at base.
    pub(crate) fn is_worse(&self) -> bool {
        self.status_against_base() == CheckStatus::Red
    }

    /// Returns the new failures, for the check's `only` command. Returns none if tests are lost
    /// too, because only the whole suite can show that.
    pub(crate) fn tests_to_repeat(&self) -> Vec<String> {
        let comparison = self.comparison.iter().filter(|it| it.lost.is_empty());
        let names = comparison.flat_map(|comparison| &comparison.new_failures.names);
        // A name that was shortened would match no test, and each name has to fit on one line.
        let is_usable = |name: &&String| {
            !name.is_empty() && !name.ends_with('…') && !name.contains(char::is_control)
        };
        Vec::from_iter(names.filter(is_usable).cloned().collect::<BTreeSet<_>>())
    }

    /// Returns whether the check is red for a reason other than lost tests. Only the merge gate
    /// decides about a loss, because an ancestor may have caused it, or another package may bring
    /// the test back.
    pub(crate) fn has_failure(&self) -> bool {
        match &self.comparison {
            _ if self.refused.explains_failure => false,
            Some(comparison) if self.allows_old_failures => {
                !comparison.new_failures.is_empty() || comparison.has_unexplained_exit
            }
            _ => self.own_status() == CheckStatus::Red,
        }
    }

    /// Returns what the exit code and the report say, without regard to the base.
    pub fn own_status(&self) -> CheckStatus {
        match (&self.outcome, &self.tests) {
            _ if self.refused.explains_failure => CheckStatus::Unknown,
            (CheckOutcome::HostsRefused(_), _) => CheckStatus::Unknown,
            (
                CheckOutcome::Ran(Exit::SUCCESS),
                TestSummary::Unreadable(_)
                | TestSummary::Counted {
                    passed: 0,
                    failed: 0,
                    ..
                },
            ) => CheckStatus::Unknown,
            (
                CheckOutcome::Ran(Exit::SUCCESS),
                TestSummary::NotAsked | TestSummary::Counted { failed: 0, .. },
            ) => CheckStatus::Green,
            _ => CheckStatus::Red,
        }
    }

    /// Returns whether a service did not start, or the shell reported that the command cannot be
    /// found or executed.
    pub fn did_not_start(&self) -> bool {
        matches!(
            self.outcome,
            CheckOutcome::Ran(Exit::Code(126 | 127)) | CheckOutcome::ServiceFailed(_)
        )
    }

    /// Returns whether the check ran to its end and failed, as a new test must before its fix. A
    /// timeout, or a report without tests, does not count.
    pub fn ran_and_failed(&self) -> bool {
        let ended = matches!(
            self.outcome,
            CheckOutcome::Ran(Exit::Code(_) | Exit::Signal(_))
        );
        ended
            && self.own_status() == CheckStatus::Red
            && !matches!(
                self.tests,
                TestSummary::Counted {
                    passed: 0,
                    failed: 0,
                    ..
                }
            )
    }

    /// Returns whether the check's refusals are the likely cause of its failure, given its result
    /// `at_base`. They are not if the check did better there although it was refused the same
    /// things, as a test of error handling would be.
    pub fn is_explained_by_refusals(&self, at_base: &Self) -> bool {
        let was_better_at_base = match &self.comparison {
            Some(comparison) => comparison.is_worse(),
            None => at_base.status() == CheckStatus::Green,
        };
        !was_better_at_base || self.refused.has_more_than(&at_base.refused)
    }

    /// Returns the refused hosts that kept this execution from giving an answer.
    pub(crate) fn missing_hosts(&self) -> &[String] {
        match &self.outcome {
            CheckOutcome::HostsRefused(hosts) => hosts,
            _ if self.status() == CheckStatus::Green => &[],
            _ => &self.refused.hosts,
        }
    }

    /// Describes what the check did, in words that follow its name.
    pub fn summary(&self) -> String {
        let outcome = self.describe_outcome();
        if self.refused.is_empty() || self.status() == CheckStatus::Green {
            outcome
        } else if self.refused.explains_failure {
            format!("{outcome}, because {}", self.refused)
        } else {
            format!("{outcome} ({})", self.refused)
        }
    }

    fn describe_outcome(&self) -> String {
        if let Some(words) = self
            .comparison
            .as_ref()
            .and_then(|comparison| self.describe_comparison(comparison))
        {
            return words;
        }
        match (&self.outcome, &self.tests) {
            (CheckOutcome::SetupFailed, _) => {
                "did not run, because setup failed on the changed files".to_owned()
            }
            (CheckOutcome::ServiceFailed(cause), _) => format!("did not run, because {cause}"),
            (CheckOutcome::HostsRefused(hosts), _) => {
                format!(
                    "did not run, because setup needs {} in `worktree.network`",
                    hosts.join(", ")
                )
            }
            (
                CheckOutcome::Ran(_),
                TestSummary::Counted {
                    failed: failed @ 1..,
                    ..
                },
            ) => {
                format!("had {}", text::count(*failed, "failing test"))
            }
            (CheckOutcome::Ran(Exit::SUCCESS), TestSummary::Unreadable(why)) => {
                format!("exited with 0, but {why}")
            }
            (CheckOutcome::Ran(Exit::SUCCESS), TestSummary::Counted { passed: 0, .. }) => {
                "ran no test".to_owned()
            }
            (CheckOutcome::Ran(Exit::SUCCESS), _) => "passed".to_owned(),
            (CheckOutcome::Ran(exit), _) => exit.to_string(),
        }
    }

    /// Returns `None` if the comparison adds nothing to what the exit code and the counts say.
    fn describe_comparison(&self, comparison: &TestComparison) -> Option<String> {
        let TestComparison {
            new_failures,
            old_failures,
            lost,
            ..
        } = comparison;
        let CheckOutcome::Ran(exit) = self.outcome else {
            return None;
        };
        let old = text::count(old_failures.count, "failing test");
        Some(if !new_failures.is_empty() {
            format!(
                "had {} that did not fail at base: {new_failures}",
                text::count(new_failures.count, "failing test")
            )
        } else if comparison.has_unexplained_exit && !old_failures.is_empty() {
            format!("{exit}, which the tests that fail at base do not explain")
        } else if comparison.has_unexplained_exit {
            return None;
        } else if !lost.is_empty() {
            comparison.describe_loss()
        } else if old_failures.is_empty() {
            return None;
        } else if !self.allows_old_failures {
            format!("had {old}: {old_failures}")
        } else if self.status() == CheckStatus::Green {
            format!("passed, apart from {old} that may go on failing")
        } else {
            format!("had no passing test, and {old} that failed at base too")
        })
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "check {} {}", self.check, self.summary())
    }
}
