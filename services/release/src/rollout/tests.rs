//! Checks the invariants of a rollout under random sequences of operations.

use fastrand::Rng;
use ropewalk_topology::{Usd, Verdict};

use super::*;
use crate::report::Recommendation;

const BUNDLES: u8 = 4;

fn bundle_id(number: u8) -> BundleId {
    BundleId(Digest::of([number]))
}

fn empty_report(bundle: BundleId, decision: Assessment) -> ReleaseReport {
    ReleaseReport {
        bundle,
        decision,
        recommendation: Recommendation::Canary,
        suite: String::new(),
        plans: Vec::new(),
        trials: 1,
        metrics: Vec::new(),
        versions: Default::default(),
        hard_conditions: Vec::new(),
        thresholds: Vec::new(),
        doubts: Vec::new(),
        risks: Vec::new(),
        cost: Usd::ZERO,
    }
}

fn apply_random_operation(
    rollout: &mut Rollout,
    rng: &mut Rng,
    at_ms: u64,
) -> Result<(), RolloutError> {
    let bundle = bundle_id(rng.u8(0..BUNDLES));
    match rng.u8(0..6) {
        0 => {
            let decisions = [
                Assessment::Pass,
                Assessment::Pass,
                Assessment::Fail,
                Assessment::Unknown,
            ];
            let report = empty_report(bundle, rng.choice(decisions).unwrap());
            let trials_started_at_ms = if rng.bool() { 0 } else { at_ms };
            rollout.apply_report(&report, trials_started_at_ms, at_ms)
        }
        1 => rollout.activate(bundle, at_ms),
        2 => rollout.start_canary(bundle, rng.f64(), rng.u32(1..4), at_ms),
        3 => rollout.roll_back(at_ms).map(drop),
        _ => {
            let (bundle, assignment) = rollout.assign_next_run();
            let has_incident = rng.u8(0..4) == 0;
            let observation = CanaryObservation {
                run: "0123456789".into(),
                bundle,
                canary_assignment: assignment,
                verdict: Some(Verdict::Verified),
                incident: has_incident.then(String::new),
            };
            rollout.review_canary(&[observation], &[], at_ms);
            Ok(())
        }
    }
}

#[test]
fn a_rollback_that_confirms_a_quarantine_is_not_counted_again() {
    let mut rollout = Rollout::new(Digest::of(""));
    for bundle in [bundle_id(0), bundle_id(1)] {
        rollout.add(bundle, "bundle", 0);
        let report = empty_report(bundle, Assessment::Pass);
        rollout.apply_report(&report, 1, 1).unwrap();
        rollout.activate(bundle, 2).unwrap();
    }
    rollout.quarantine(bundle_id(1), String::new(), 3);
    assert_eq!(rollout.roll_back(4), Ok(bundle_id(1)));
    assert_eq!(rollout.roll_back(5), Ok(bundle_id(0)));
    let mut counts = RollbackCounts::default();
    rollout.count_rollbacks(&mut counts);
    assert_eq!([counts.manual, counts.automatic], [1, 1]);
}

#[test]
fn only_qualified_bundles_are_released_and_the_history_only_grows() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut rollout = Rollout::new(Digest::of(""));
        for number in 0..BUNDLES {
            rollout.add(bundle_id(number), "bundle", 0);
        }
        for at_ms in 1..100 {
            let mut before = rollout.clone();
            if apply_random_operation(&mut rollout, &mut rng, at_ms).is_err() {
                assert_eq!(rollout, before, "a refused operation must change nothing");
            }
            if let Some(active) = rollout.active()
                && before.active() != Some(active)
            {
                assert_eq!(rollout.require_qualified(active), Ok(()), "seed {seed}");
            }
            if let Some(canary) = rollout.canary() {
                assert_eq!(
                    rollout.require_qualified(canary.bundle),
                    Ok(()),
                    "seed {seed}"
                );
            }
            assert!(rollout.history.starts_with(&before.history));
            if before.canary().is_some_and(Canary::is_full) {
                let (bundle, _) = before.assign_next_run();
                assert_eq!(bundle, before.active(), "a full canary gets no more runs");
            }
        }
    }
}

#[test]
fn a_state_is_displayed_under_its_stored_name_and_can_be_padded() {
    assert_eq!(format!("{:<10}|", BundleState::Qualified), "admitted  |");
}
