//! The queue: idempotency keys, limits, order and daily caps.

use std::collections::{BTreeSet, HashSet};

use futures::future::join_all;
use ropewalk_store::{DaemonCapacity, EnqueueOutcome, ReleaseReason, RequeueOutcome};
use ropewalk_topology::{Event, LimitsChange, Usd};

use crate::fixture::{Fixture, IDLE_DAEMON, job};

test_on_both_databases!(
    a_key_creates_one_run_for_each_tenant,
    a_full_queue_refuses_new_runs_but_still_recognizes_keys,
    priority_orders_runs_only_within_their_tenant,
    daemons_that_dequeue_at_once_never_get_the_same_run,
    the_daily_cap_counts_running_budgets_and_finished_spending,
    runs_that_are_queued_together_go_to_one_daemon,
    a_companion_that_does_not_fit_the_daily_cap_starts_later,
    runs_that_are_queued_together_are_all_refused_by_a_full_queue,
    a_raised_budget_has_to_fit_the_daily_cap_too,
    simultaneous_changes_of_different_limits_both_take_effect,
    a_request_that_arrives_as_the_daemon_finishes_keeps_the_run_queued,
);

/// The request that changes a run's budget.
fn set_budget(dollars: u64) -> [Event; 1] {
    [Event::LimitsAmended {
        usd_micros: Usd::from_micros(dollars * 1_000_000),
        attempts: 2,
    }]
}

async fn a_key_creates_one_run_for_each_tenant(fixture: Fixture) {
    let job_of_a = job("a", 0);
    let submit = |_| fixture.try_submit(&job_of_a, Some("k"), "plan");
    let results = join_all((0..8).map(submit)).await;
    let created = results
        .iter()
        .find(|(_, outcome)| *outcome == EnqueueOutcome::New);
    let id = created.unwrap().0.id();
    let duplicate = EnqueueOutcome::Duplicate(id.clone());
    let duplicates = results.iter().filter(|(_, outcome)| *outcome == duplicate);
    assert_eq!(duplicates.count(), 7);

    let (_, outcome) = fixture.try_submit(&job_of_a, Some("k"), "other").await;
    assert_eq!(outcome, EnqueueOutcome::KeyConflict(id.clone()));
    let (_, outcome) = fixture.try_submit(&job("b", 0), Some("k"), "other").await;
    assert_eq!(outcome, EnqueueOutcome::New);
}

async fn a_full_queue_refuses_new_runs_but_still_recognizes_keys(fixture: Fixture) {
    let fixture = fixture.with_policy("max_queued = 2\ntenants.a.max_queued = 1");
    let (first, _) = fixture.try_submit(&job("a", 0), Some("k"), "").await;
    let (_, outcome) = fixture.try_submit(&job("a", 0), None, "").await;
    assert_eq!(outcome, EnqueueOutcome::Full { limit: 1 });

    fixture.submit("b", 0).await;
    let (_, outcome) = fixture.try_submit(&job("b", 0), None, "").await;
    assert_eq!(outcome, EnqueueOutcome::Full { limit: 2 });

    let (_, outcome) = fixture.try_submit(&job("a", 0), Some("k"), "").await;
    assert_eq!(outcome, EnqueueOutcome::Duplicate(first.id().clone()));
}

async fn priority_orders_runs_only_within_their_tenant(fixture: Fixture) {
    let low = fixture.submit("a", 1).await;
    let high = fixture.submit("a", 9).await;
    let of_other_tenant = fixture.submit("b", -5).await;
    let _claims = [
        fixture.lease(&high).await,
        fixture.lease(&of_other_tenant).await,
        fixture.lease(&low).await,
    ];
    assert!(fixture.dequeue().await.is_none());
}

async fn daemons_that_dequeue_at_once_never_get_the_same_run(fixture: Fixture) {
    for _ in 0..30 {
        fixture.submit("a", 0).await;
    }
    let lease_all = async |_| {
        let store = fixture.other_process().await;
        let mut claims = Vec::new();
        while let Some(leased) = store.dequeue(&fixture.policy, IDLE_DAEMON).await.unwrap() {
            claims.push(leased.claim);
        }
        claims
    };
    let claims = join_all((0..3).map(lease_all)).await.concat();
    let runs: HashSet<_> = claims.iter().map(|claim| claim.run()).collect();
    assert_eq!(claims.len(), 30);
    assert_eq!(runs.len(), 30);
}

async fn the_daily_cap_counts_running_budgets_and_finished_spending(fixture: Fixture) {
    let fixture = fixture.with_policy("daily_usd = 30");
    let first = fixture.submit("a", 3).await;
    let second = fixture.submit("a", 2).await;
    let third = fixture.submit("a", 1).await;
    for (run, dollars) in [(&first, 10), (&second, 1)] {
        let claim = fixture.lease(run).await;
        let head = fixture.head(run).await;
        let spend = fixture.append_notice(&claim, run, &head, "spent", dollars);
        spend.await.unwrap();
        assert!(fixture.dequeue().await.is_none());
        fixture.release(claim, &ReleaseReason::Done).await;
    }
    assert!(fixture.dequeue().await.is_none());

    // A cancelled run needs neither a budget nor a free slot.
    fixture.requeue(&third, &[Event::RunCancelled]).await;
    let busy_daemon = DaemonCapacity {
        has_free_slot: false,
        ..IDLE_DAEMON
    };
    assert!(fixture.dequeue_with(busy_daemon).await.is_some());
}

async fn a_raised_budget_has_to_fit_the_daily_cap_too(fixture: Fixture) {
    let fixture = fixture.with_policy("daily_usd = 50");
    let running = fixture.submit("a", 1).await;
    let waiting = fixture.submit("a", 0).await;
    let _claim = fixture.lease(&running).await;
    fixture.requeue(&waiting, &set_budget(31)).await;
    fixture.requeue(&waiting, &[]).await;
    assert!(fixture.dequeue().await.is_none());

    fixture.requeue(&waiting, &set_budget(25)).await;
    let _claim = fixture.lease(&waiting).await;
    let outcome = fixture.requeue(&running, &set_budget(26)).await;
    assert_eq!(outcome, RequeueOutcome::OverDailyCap);
    assert_eq!(fixture.store.requests(running.id()).await.unwrap(), []);
    let outcome = fixture.requeue(&running, &set_budget(25)).await;
    assert_eq!(outcome, RequeueOutcome::Stored);
}

async fn simultaneous_changes_of_different_limits_both_take_effect(fixture: Fixture) {
    let Fixture { store, policy, .. } = &fixture;
    let run = fixture.submit("a", 0).await;
    let job = job("a", 0);
    let budget = Usd::from_micros(7);
    let changes = [
        LimitsChange {
            usd: Some(budget),
            attempts: None,
        },
        LimitsChange {
            usd: None,
            attempts: Some(9),
        },
    ];
    let apply = |change| store.requeue_with_limits(&run, &job, &[], Some(change), policy);
    for outcome in join_all(changes.map(apply)).await {
        assert_eq!(outcome.unwrap(), RequeueOutcome::Stored);
    }
    let (_, last_request) = store.requests(run.id()).await.unwrap().pop().unwrap();
    let expected = Event::LimitsAmended {
        usd_micros: budget,
        attempts: 9,
    };
    assert_eq!(last_request, expected);
}

async fn a_request_that_arrives_as_the_daemon_finishes_keeps_the_run_queued(fixture: Fixture) {
    let run = fixture.submit("a", 0).await;
    let claim = fixture.lease(&run).await;
    fixture.requeue(&run, &[Event::RunCancelled]).await;
    assert!(fixture.dequeue().await.is_none());
    fixture.release(claim, &ReleaseReason::Done).await;
    fixture.lease(&run).await;
}

async fn runs_that_are_queued_together_go_to_one_daemon(fixture: Fixture) {
    let mut groups = HashSet::new();
    for _ in 0..4 {
        let (runs, _) = fixture.try_submit_together(3).await;
        groups.insert(BTreeSet::from_iter(runs));
    }
    while !groups.is_empty() {
        let daemons = join_all((0..8).map(|_| fixture.dequeue())).await;
        assert!(daemons.iter().any(Option::is_some));
        for leased in daemons.into_iter().flatten() {
            let runs = leased.companions.iter().chain([&leased]);
            let ids = runs.map(|run| run.claim.run().to_string()).collect();
            assert!(groups.remove(&ids), "{ids:?} is not a whole group");
        }
    }
}

async fn a_companion_that_does_not_fit_the_daily_cap_starts_later(fixture: Fixture) {
    let fixture = fixture.with_policy("daily_usd = 30");
    let (runs, _) = fixture.try_submit_together(2).await;
    let first = fixture.dequeue().await.unwrap();
    assert!(first.companions.is_empty());
    assert!(fixture.dequeue().await.is_none());
    fixture.release(first.claim, &ReleaseReason::Done).await;
    let second = fixture.dequeue().await.unwrap();
    assert_eq!(second.claim.run().as_str(), runs[1]);
}

async fn runs_that_are_queued_together_are_all_refused_by_a_full_queue(fixture: Fixture) {
    let fixture = fixture.with_policy("max_queued = 2");
    let (_, outcome) = fixture.try_submit_together(3).await;
    assert_eq!(outcome, EnqueueOutcome::Full { limit: 2 });
    assert!(fixture.dequeue().await.is_none());
}
