//! Measures how often the candidate that was chosen was as good as the candidates had looked.

use std::collections::HashMap;
use std::iter::Sum;

use ropewalk_topology::{Assessment, Event, EventRecord, PackageStatus, Run};
use serde::Serialize;

/// Counts the packages for which a candidate was chosen.
///
/// A package is left out if no visible check could judge its chosen candidate. Hidden checks run
/// only on the chosen one, so nothing is known about the others then.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct CandidateCounts {
    /// The number of such packages.
    pub packages: u64,
    /// The packages with a candidate that passed its visible checks.
    pub any_passed: u64,
    /// The packages whose chosen candidate also passed its hidden checks and the merge gate.
    pub chosen_passed: u64,
}

impl CandidateCounts {
    /// Counts the last round of each package's candidates.
    pub(super) fn of(run: &Run, records: &[EventRecord]) -> Self {
        // The event has each candidate's result on the visible checks alone.
        let mut last_rounds = HashMap::new();
        for record in records {
            if let Event::CandidateChosen { number, results } = &record.event
                && let Some(package) = record
                    .for_package
                    .as_ref()
                    .or(record.session.role.package())
                && let Some(chosen) = results.get((*number as usize).saturating_sub(1))
            {
                last_rounds.insert(package, (*chosen, results));
            }
        }
        let mut counts = Self::default();
        for (package, status) in run.plan().packages.keys().zip(run.package_statuses()) {
            let Some(&(chosen, results)) = last_rounds.get(package) else {
                continue;
            };
            if chosen == Assessment::Unknown {
                continue;
            }
            let has_passed = chosen == Assessment::Pass && status == PackageStatus::Passed;
            counts.packages += 1;
            counts.any_passed += u64::from(results.contains(&Assessment::Pass));
            counts.chosen_passed += u64::from(has_passed);
        }
        counts
    }
}

impl Sum for CandidateCounts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, next| Self {
            packages: sum.packages + next.packages,
            any_passed: sum.any_passed + next.any_passed,
            chosen_passed: sum.chosen_passed + next.chosen_passed,
        })
    }
}
