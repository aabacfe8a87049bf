//! Keeps the progress output short for a plan with many items, by counting their routine events
//! instead of printing each one.

use ropewalk_render::log_line;
use ropewalk_topology::{CheckStatus, Event, EventRecord, PackageStatus, Run};

/// A plan with no more packages than this gets a line for every event.
const MAX_PACKAGES_IN_FULL: usize = 40;
/// About how many lines of totals are printed for the items, and again for their checks.
const TOTALS_PER_RUN: usize = 20;
const MAX_FAILURES_PRINTED: usize = 10;

/// Counts the events of items, and decides which of them get a line.
#[derive(Default)]
pub(super) struct ItemProgress {
    ended_attempts: usize,
    gate_checks: usize,
    failures: usize,
}

impl ItemProgress {
    /// Returns whether the record is about one item of a large plan. [`Self::text`] then decides
    /// what is printed for it.
    pub fn handles(run: &Run, record: &EventRecord) -> bool {
        let plan = run.plan();
        let role = record.role();
        let is_about_item = match (&record.event, role.package()) {
            (Event::NoticeGiven { .. } | Event::RunHalted { .. }, _) => false,
            // The user has to answer a question, so it is never left out.
            (Event::AttemptFailed { failure, .. }, _) if failure.question.is_some() => false,
            (_, Some(package)) => plan.packages[package].item.is_some(),
            (Event::CheckFinished(evidence), None) => {
                let check = plan.checks.get(&evidence.check);
                check.is_some_and(|check| check.item.is_some())
            }
            _ => false,
        };
        is_about_item && plan.packages.len() > MAX_PACKAGES_IN_FULL
    }

    /// Returns the text to print for a record. The first failures are printed, and from time to
    /// time the totals, unless a live table shows them.
    pub fn text(&mut self, run: &Run, record: &EventRecord, is_live: bool) -> Option<String> {
        let interval = run.plan().packages.len().div_ceil(TOTALS_PER_RUN);
        let is_due = |count: &mut usize| {
            *count += 1;
            count.is_multiple_of(interval) && !is_live
        };
        let (has_failed, totals) = match &record.event {
            Event::AttemptFailed { .. } => {
                (true, is_due(&mut self.ended_attempts).then(|| totals(run)))
            }
            Event::PackagePassed => (false, is_due(&mut self.ended_attempts).then(|| totals(run))),
            Event::CheckFinished(evidence) if record.role().package().is_none() => {
                let is_on_base = evidence.tree == run.base().tree;
                let totals = is_due(&mut self.gate_checks)
                    .then(|| format!("the gate has run {} checks of items\n", self.gate_checks));
                (evidence.status() == CheckStatus::Red && !is_on_base, totals)
            }
            _ => return None,
        };
        let failure = has_failed.then(|| self.failure(run, record)).flatten();
        let text: String = failure.into_iter().chain(totals).collect();
        (!text.is_empty()).then_some(text)
    }

    fn failure(&mut self, run: &Run, record: &EventRecord) -> Option<String> {
        self.failures += 1;
        match self.failures {
            ..=MAX_FAILURES_PRINTED => Some(log_line(run, record)),
            count if count == MAX_FAILURES_PRINTED + 1 => Some(
                "later failures of items are only counted; `ropewalk log` has them all\n".into(),
            ),
            _ => None,
        }
    }
}

fn totals(run: &Run) -> String {
    let statuses = run.package_statuses();
    let count = |wanted: fn(&&PackageStatus) -> bool| statuses.iter().filter(wanted).count();
    format!(
        "{} of {} passed, {} failed, {} of {}\n",
        count(|status| **status == PackageStatus::Passed),
        statuses.len(),
        count(|status| matches!(status, PackageStatus::Failed(_))),
        run.cost(),
        run.limits().usd,
    )
}
