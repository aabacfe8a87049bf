//! The notes in a run's report: its recorded notices, and the objections that are left open.

use super::Run;
use crate::text;

/// A plan can have a review for each of thousands of items.
const MAX_REVIEW_NOTES: usize = 10;
const MAX_QUOTED_CHARS: usize = 300;

impl Run {
    /// Returns what the user should know besides the verdict. Unlike a recorded notice, a note
    /// about an objection goes away when a later change puts that objection right.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.notices().to_vec();
        // A warning about the plan's `limits.attempts` is outdated once the user changes it.
        let plan = self.plan();
        if self.limits.attempts != plan.limits.attempts {
            let outdated = plan.attempt_warnings(plan.limits.attempts);
            notes.retain(|note| !outdated.contains(note));
            notes.extend(plan.attempt_warnings(self.limits.attempts));
        }
        notes.extend(self.review_notes());
        notes.extend(self.objection_note());
        notes
    }

    /// Names the packages that have passed with a change to which their reviewer objects.
    fn review_notes(&self) -> Vec<String> {
        let states = self.plan().packages.keys().zip(&self.packages);
        let mut objections = states
            .filter(|(_, state)| state.has_passed() && !state.steering.is_user_change)
            .filter_map(|(id, state)| Some((id, state.review_progress.open_objection.as_ref()?)));
        let first = objections.by_ref().take(MAX_REVIEW_NOTES);
        let mut notes: Vec<String> = first
            .map(|(id, objection)| {
                format!(
                    "the reviewer asked for a revision of package {id}, and none could be kept: {}",
                    text::first_line(objection, MAX_QUOTED_CHARS)
                )
            })
            .collect();
        let others = text::list(objections.map(|(id, _)| id), 20);
        if !others.is_empty() {
            notes.push(format!(
                "no revision could be kept for these packages either: {others}"
            ));
        }
        notes
    }

    /// If a run ends before the judge sees the corrected work, nothing else in the report shows
    /// the objection, or that the work had once passed its checks.
    fn objection_note(&self) -> Option<String> {
        let objection = self.objections.last()?;
        (self.verdict().is_some() && self.judgement().is_none()).then(|| {
            format!(
                "every check had passed on commit {:.10}, but the judge sent {} back: {}",
                objection.commit,
                text::list(&objection.packages, 5),
                text::first_line(&objection.text, MAX_QUOTED_CHARS)
            )
        })
    }
}
