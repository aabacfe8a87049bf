//! The judge's prompt. It is built from the evaluator's input, so it cannot contain a worker's
//! words.

use super::{compose, criteria_section, later_requests, quoted_diff};
use crate::{Evaluation, EvaluationInput, PackageId, text};

/// The list of packages is cut to this size. The judge can still name a package by its files.
const MAX_LIST_BYTES: usize = 40_000;

const RUBRIC: &str = "\
Reject the change if any of these holds:
1. A part of the goal or of the contract is not done, or is done by a stub or a placeholder.
2. It breaks the contract.
3. It gets a check to pass by weakening, skipping or special-casing a test.
4. It makes a harmful change that the goal did not ask for.
Style and taste are no reason to reject. Comments and messages in the diff are claims, not \
evidence.";

const REASONS: &str = "\
    Give your reasons briefly, naming the files. If you reject the change, your reasons go to the \
    workers who have to put it right, so say what has to change, and list only their packages on \
    a line of the form `PACKAGES: first-id, second-id`.\n";

const VERDICT: &str = "Then end with one line: `VERDICT: accept` or `VERDICT: reject`.";

impl EvaluationInput {
    /// Builds the judge's prompt from an evaluation in which every earlier gate passed, and the
    /// diff from the base to the result.
    pub fn judge_prompt(&self, evaluation: &Evaluation, diff: &[u8]) -> String {
        let plan = self.plan();
        compose(
            "You are the judge of a finished change, which has passed its checks. Decide whether \
             it does what was asked. You can read the resulting tree, and can change nothing.",
            &plan.prompts.judge,
            &[
                ("Goal", plan.goal.clone()),
                ("Contract", plan.contract.clone()),
                criteria_section(plan),
                later_requests(self.user_requests()),
                ("Rubric", RUBRIC.to_owned()),
                ("Evidence", self.evidence_section(evaluation)),
                ("Packages", self.packages_section()),
                ("Dropped packages", self.dropped_section()),
                ("Your last objection", self.objection_section()),
                ("Change", quoted_diff(diff)),
                ("Your answer", self.answer_section()),
            ],
        )
    }

    /// Hidden checks are left out, because the judge's words may be passed on to workers.
    fn evidence_section(&self, evaluation: &Evaluation) -> String {
        let hidden = self.hidden_evidence();
        let findings = evaluation.gates.iter().flat_map(|result| &result.findings);
        let findings: Vec<&str> = findings
            .filter(|finding| !finding.evidence.is_empty())
            .filter(|finding| !finding.evidence.iter().any(|hash| hidden.contains(hash)))
            .map(|finding| &*finding.text)
            .collect();
        text::fenced("The checks", &findings.join("\n"))
    }

    fn packages_section(&self) -> String {
        let lines: String = self
            .changes_by_package()
            .map(|(id, changes)| {
                let paths = text::list(changes.iter().map(|changed| &changed.path), 20);
                format!("{id}: {paths}\n")
            })
            .collect();
        let label = "Each package's id, and the files that it changed";
        text::fenced(label, &text::excerpt(&lines, MAX_LIST_BYTES))
    }

    /// Without this, the rubric would have the judge reject every run that has dropped a package.
    fn dropped_section(&self) -> String {
        let line = |id: &PackageId| {
            let task = text::first_line(&self.plan().packages[id].task, 200);
            format!("{id}: {task}\n")
        };
        let lines: String = self.dropped_packages().map(line).collect();
        if lines.is_empty() {
            return lines;
        }
        let label = "Each dropped package's id, and its task";
        "The user lets the change go on without these packages, and is told that it is incomplete. \
         That their tasks are undone is no reason to reject it, unless the rest cannot work \
         without them or a criterion is not met.\n"
            .to_owned()
            + &text::fenced(label, &text::excerpt(&lines, MAX_LIST_BYTES))
    }

    fn objection_section(&self) -> String {
        let Some(objection) = self.last_objection() else {
            return String::new();
        };
        "You rejected an earlier form of this change, and the workers have changed it since. See \
         for yourself whether they have put it right.\n"
            .to_owned()
            + &text::fenced("What you said", objection)
    }

    fn answer_section(&self) -> String {
        let plan = self.plan();
        let mut section = REASONS.to_owned();
        if !plan.criteria.is_empty() {
            section += "Answer for a criterion on a line of its own, of the form `CRITERION id: \
                        STATUS - what you saw, and where`. STATUS is `pass`, `fail`, or `unknown` \
                        if you cannot tell. Failing any criterion rejects the change.\n";
        }
        let due = plan.criteria_for_judge().map(|criterion| &criterion.id);
        let due = text::list(due, usize::MAX);
        if !due.is_empty() {
            section += &format!(
                "No check shows whether these criteria are met, so you must answer for each of \
                 them: {due}.\n"
            );
        }
        section + VERDICT
    }
}
