//! The prompt in which the judge's agent compares candidates. It has their diffs under letters, and
//! nothing about who made them: no agent's name, no candidate's number and no agent's own words.

use super::{MAX_DIFF_BYTES, compose, criteria_section, later_requests};
use crate::{CandidateComparison, PackageId, Run, text};

const RUBRIC: &str = "\
Prefer, in this order, the change that:
1. Does all of the task and keeps to the contract, with no stub or placeholder.
2. Is correct beyond what the checks test, and does not weaken or special-case a test.
3. Changes nothing that the task did not ask for.
4. Is easier to read and to maintain.
The order of the changes means nothing. Comments in a diff are claims, not evidence.";

const ANSWER: &str = "\
    Give your reasons briefly. Then end with one line that has the letter of the best change, in \
    the form `BEST: <letter>`.";

impl Run {
    /// Builds the prompt that asks which of several changes for a package is best. The diffs are
    /// shown in the given order.
    pub fn comparer_prompt(&self, package: &PackageId, diffs: &[Vec<u8>]) -> String {
        let plan = self.plan();
        let quoted = |(label, diff): (char, &Vec<u8>)| {
            let diff = text::excerpt(&String::from_utf8_lossy(diff), MAX_DIFF_BYTES / diffs.len());
            text::fenced(&format!("Change {label}"), &diff)
        };
        let changes = CandidateComparison::labels().zip(diffs).map(quoted);
        compose(
            "You compare alternative changes for one part of a larger change. They did equally \
             well in the checks, and only one of them is kept. You can read the tree that they \
             all start from, and can change nothing.",
            &plan.prompts.judge,
            &[
                ("Goal", plan.goal.clone()),
                ("Contract", plan.contract.clone()),
                criteria_section(plan),
                ("Their task", plan.packages[package].task.clone()),
                later_requests(self.user_requests(package)),
                self.background_section(package),
                ("Rubric", RUBRIC.to_owned()),
                ("Changes", changes.collect()),
                ("Your answer", ANSWER.to_owned()),
            ],
        )
    }
}
