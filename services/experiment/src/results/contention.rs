//! Finds the trials that ran at the same time as another trial.

use std::ops::Range;

use ropewalk_topology::{Event, EventRecord};

use super::TrialMetrics;

/// Returns when a process was driving the run, in milliseconds since the Unix epoch. A run that was
/// resumed has several periods.
pub(super) fn active_periods(records: &[EventRecord]) -> Vec<Range<u64>> {
    let mut periods: Vec<Range<u64>> = Vec::new();
    for record in records {
        let end_ms = match &record.event {
            Event::RunStarted { .. } => {
                periods.push(record.at_ms..record.at_ms);
                continue;
            }
            Event::SupervisorLost { last_seen_at_ms } => *last_seen_at_ms,
            // A request may be recorded long after the run has stopped.
            event if event.is_user_request() => continue,
            _ => record.at_ms,
        };
        if let Some(period) = periods.last_mut() {
            period.end = end_ms;
        }
    }
    periods
}

/// Sets [`TrialMetrics::contended`] on each trial that overlapped with another.
pub(super) fn mark_overlapping(trials: &mut [TrialMetrics]) {
    let mut periods = Vec::new();
    for (index, trial) in trials.iter().enumerate() {
        let of_trial = trial.active_periods.iter();
        periods.extend(of_trial.map(|period| (period.start, period.end, index)));
    }
    periods.sort_unstable();

    // Of the periods that start before this one, the one that ends last overlaps it if any does.
    let mut last_to_end: Option<(u64, usize)> = None;
    for (start_ms, end_ms, index) in periods {
        if let Some((other_end_ms, other)) = last_to_end
            && start_ms < other_end_ms
            && other != index
        {
            trials[index].contended = true;
            trials[other].contended = true;
        }
        last_to_end = last_to_end.max(Some((end_ms, index)));
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::design::ExperimentDesign;

    #[test]
    fn exactly_the_trials_that_overlap_another_are_marked() {
        let mut rng = Rng::with_seed(25);
        for _ in 0..500 {
            let mut trials = Vec::new();
            for slot in ExperimentDesign::numbered(2, 1, 2).slots() {
                let mut trial = TrialMetrics::fake(slot, true, 0, 0);
                for earliest_ms in [0, 100] {
                    let start_ms = earliest_ms + rng.u64(..80);
                    trial
                        .active_periods
                        .push(start_ms..start_ms + rng.u64(1..20));
                }
                trials.push(trial);
            }
            mark_overlapping(&mut trials);

            let overlap = |one: &TrialMetrics, other: &TrialMetrics| {
                let mut pairs = one.active_periods.iter().zip(&other.active_periods);
                pairs.any(|(one, other)| one.start < other.end && other.start < one.end)
            };
            for trial in &trials {
                let mut others = trials.iter().filter(|other| other.slot != trial.slot);
                assert_eq!(trial.contended, others.any(|other| overlap(trial, other)));
            }
        }
    }
}
