//! Assesses whether a `fail-to-pass` check proves the change.

use super::{EvaluationInput, EvaluatorObservations};
use crate::evidence::{ChangedTests, ExecutedFiles};
use crate::{
    Assessment, ChangeKind, CheckId, CheckOutcome, CheckStatus, Evidence, Exit, Finding,
    PackageStatus, TestSummary, shell, text,
};

/// The exit codes of pytest when it is given a test that does not exist, or finds no test.
const PYTEST_FOUND_NO_TEST: [Exit; 2] = [Exit::Code(4), Exit::Code(5)];

/// What a check that is green on the result shows. Each string is the text that follows the check's
/// name in the finding.
enum Proof {
    Proved(String),
    /// No test could be seen to fail without the fix. That says nothing against the change.
    Unavailable(String),
    /// The test may or may not be fixed.
    Doubtful(String),
    /// The test passes without the fix.
    Vacuous,
}

impl EvaluationInput {
    pub(super) fn proof(&self, check: &CheckId, observations: &EvaluatorObservations) -> Finding {
        let result = self.result_of(check);
        let Some(after) = self
            .on_result(check)
            .filter(|_| result.status == Assessment::Pass)
        else {
            return result;
        };
        let Some(before) = self.before_fix(check) else {
            return Finding::new(
                Assessment::Unknown,
                format!("check {check} could not be run without the fix"),
            );
        };
        let finding = |status, words: &str| {
            Finding::on(status, format!("check {check} {words}"), &[before, after])
        };
        match self.assess(before, after, observations) {
            Proof::Proved(words) => finding(Assessment::Pass, &words),
            Proof::Unavailable(why) => Finding {
                unproved: true,
                ..finding(Assessment::Pass, &format!("passes, but {why}"))
            },
            Proof::Doubtful(words) => finding(Assessment::Unknown, &words),
            Proof::Vacuous => finding(
                Assessment::Fail,
                "passes without the fix, so it proves nothing",
            ),
        }
    }

    fn assess(
        &self,
        before: &Evidence,
        after: &Evidence,
        observations: &EvaluatorObservations,
    ) -> Proof {
        let unavailable = |why: &str| Proof::Unavailable(why.to_owned());
        match &before.outcome {
            _ if before.own_status() == CheckStatus::Green => self.assess_green(before, after),
            _ if before.did_not_start() => unavailable("without the fix it could not start"),
            CheckOutcome::SetupFailed => {
                unavailable("without the fix setup fails, so the test did not run")
            }
            CheckOutcome::Ran(Exit::Code(_) | Exit::Signal(_))
                if before.tests != TestSummary::NotAsked =>
            {
                assess_reports(before, after, observations)
            }
            CheckOutcome::Ran(exit)
                if before.found_no_test || self.lacked_its_test(&before.check, *exit) =>
            {
                unavailable("without the fix its test does not exist")
            }
            CheckOutcome::Ran(Exit::Code(_) | Exit::Signal(_)) => {
                Proof::Proved("failed without the fix and passes with it".to_owned())
            }
            _ => Proof::Doubtful(format!(
                "{} without the fix, which does not count as failing",
                before.summary()
            )),
        }
    }

    /// Assesses a check that is green without the fix too.
    fn assess_green(&self, before: &Evidence, after: &Evidence) -> Proof {
        let check = &self.plan.checks[&before.check];
        let passed = self
            .packages
            .iter()
            .filter(|entry| entry.status == PackageStatus::Passed);
        let changes = passed.flat_map(|entry| &entry.paths);
        if check.written_by.is_some()
            || ChangedTests::of(check, changes).is_vacuous(
                self.at_base(&before.check),
                before,
                after,
            )
        {
            return Proof::Vacuous;
        }
        Proof::Unavailable(
            "it also passes on the base with only the change's test files".to_owned(),
        )
    }

    /// Returns whether a check without a report failed because there was no test to run.
    fn lacked_its_test(&self, id: &CheckId, exit: Exit) -> bool {
        let check = &self.plan.checks[id];
        let is_pytest = shell::commands(&check.run)
            .iter()
            .any(|command| command.mentions("pytest"));
        // Without `written_by`, the files that the command runs were added to the tree.
        let fixers = self.plan.fixers(id).filter(|_| check.written_by.is_some());
        let mut fixes = fixers.flat_map(|fixer| &self.packages[self.plan.index_of(fixer)].paths);
        let executed = ExecutedFiles::of(check);
        let came_with_the_fix = fixes
            .any(|changed| changed.kind == ChangeKind::Added && executed.contains(&changed.path));
        matches!(exit, Exit::Code(_)) && came_with_the_fix
            || is_pytest && PYTEST_FOUND_NO_TEST.contains(&exit)
    }
}

/// Assesses a check with a JUnit report, in which some test has to go from failing to passing.
fn assess_reports(
    before: &Evidence,
    after: &Evidence,
    observations: &EvaluatorObservations,
) -> Proof {
    let Some((before, after)) = observations
        .test_run(before)
        .zip(observations.test_run(after))
    else {
        return Proof::Unavailable(
            "without the fix it wrote no report, so no test was seen to fail".to_owned(),
        );
    };
    if let Some(test) = before.results.fixed_in(after.results) {
        let test = text::first_line(test, 200);
        return Proof::Proved(format!(
            "failed without the fix and passes with it, as {test} shows"
        ));
    }
    match before
        .results
        .skipped_in(after.results)
        .map(|test| text::first_line(test, 200))
    {
        Some(test) => Proof::Doubtful(format!("skips {test}, which fails without the fix")),
        None => Proof::Unavailable("no test in its report went from failing to passing".to_owned()),
    }
}
