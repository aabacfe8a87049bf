//! The reviewer's prompt, and the request for a revision that follows from a review.

use super::{compose, criteria_section, later_requests, quoted_diff};
use crate::{PackageId, Run, text};

const ANSWER: &str = "\
    If you find nothing material, answer with the one line `VERDICT: accept`. Style and taste are \
    not material. Otherwise say what is wrong and how to put it right, and end with the line \
    `VERDICT: reject`. Name every problem now, because there may be no further review.";

/// How many of the earlier reviews of a change a prompt repeats, counted from the latest.
const MAX_EARLIER_REVIEWS: usize = 8;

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
                self.background_section(package),
                (
                    "Your earlier reviews, after which the change was revised",
                    self.earlier_reviews(package),
                ),
                ("Change", quoted_diff(diff)),
                ("Your answer", ANSWER.to_owned()),
            ],
        )
    }

    /// Builds the part of a reviser's prompt that says what to revise. It repeats the earlier
    /// reviews, because a command starts each revision from a clean worktree.
    pub(super) fn revision_request(&self, package: &PackageId) -> String {
        let state = self.package_state(package);
        let mut request = "It passed its checks, and a reviewer asks for a revision.\n".to_owned();
        request += &self.earlier_reviews(package);
        if let Some(review) = &state.review {
            request += &text::fenced("The review", &review.reasons);
        }
        if let Some(failure) = &state.review_progress.discarded {
            request += "You have made one revision for this review already. It was discarded.\n";
            request += &text::fenced("Why it was discarded", &failure.detail);
        }
        request
    }

    fn earlier_reviews(&self, package: &PackageId) -> String {
        let reasons = &self.package_state(package).review_progress.earlier_reasons;
        reasons[reasons.len().saturating_sub(MAX_EARLIER_REVIEWS)..]
            .iter()
            .map(|reasons| text::fenced("An earlier review", reasons))
            .collect()
    }
}
