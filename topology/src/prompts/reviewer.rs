//! The reviewer's prompt.

use super::{compose, criteria_section, later_requests, quoted_diff};
use crate::{PackageId, Run};

const ANSWER: &str = "\
    If the change needs no revision, answer with the one line `VERDICT: accept`. Otherwise say \
    what is wrong and how to put it right, and end with the line `VERDICT: reject`. Its author \
    gets one chance to act on that.";

impl Run {
    /// Builds the prompt that asks for a review of a package's change, which `diff` shows.
    pub fn reviewer_prompt(&self, package: &PackageId, diff: &[u8]) -> String {
        let plan = self.plan();
        compose(
            "You are the reviewer of one part of a larger change. Look for mistakes and for \
             parts of its task that are left undone. You can read the resulting tree, and can \
             change nothing.",
            &plan.prompts.reviewer,
            &[
                ("Goal", plan.goal.clone()),
                ("Contract", plan.contract.clone()),
                criteria_section(plan),
                ("Its task", plan.packages[package].task.clone()),
                later_requests(self.user_requests(package)),
                ("Change", quoted_diff(diff)),
                ("Your answer", ANSWER.to_owned()),
            ],
        )
    }
}
