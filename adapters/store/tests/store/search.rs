//! Searching runs, and listing the queue in the order of its turns.

use std::time::Duration;

use ropewalk_store::{ProgressFilter, QueuePlace, ReleaseReason, RunEntry, RunSearch, SearchWords};
use ropewalk_topology::{RunId, Tenant, Verdict};

use crate::fixture::{Fixture, job};

test_on_both_databases!(
    a_search_needs_every_word_in_either_case_and_has_no_wildcards,
    a_search_goes_on_past_the_runs_that_the_caller_rejects,
    the_listed_turns_are_the_order_in_which_a_daemon_takes_the_runs,
    runs_that_cannot_start_come_last_and_get_no_turn,
    a_daemon_counts_until_it_stops_or_its_registration_expires,
);

const HOUR: Duration = Duration::from_hours(1);

async fn find(fixture: &Fixture, search: RunSearch<'_>) -> Vec<RunId> {
    let found = fixture.store.search_runs(&search, 10, |_| true).await;
    let ids = found.unwrap().into_iter().map(|entry| entry.summary.run);
    ids.collect()
}

async fn places(fixture: &Fixture, tenant: Option<&Tenant>) -> Vec<(RunId, QueuePlace)> {
    let items = fixture.store.list_queue(&fixture.policy, tenant).await;
    let items = items.unwrap().into_iter();
    items
        .map(|item| (item.entry().unwrap().summary.run, item.place))
        .collect()
}

async fn a_search_needs_every_word_in_either_case_and_has_no_wildcards(fixture: Fixture) {
    let mut wanted_job = job("web", 0);
    wanted_job.repository = "host:Überweisung/100%".into();
    let (wanted, _) = fixture.try_submit(&wanted_job, None, "").await;
    fixture.submit("data", 0).await;

    let matches = async |text| {
        let words = SearchWords::new(text);
        let search = RunSearch {
            words,
            ..RunSearch::default()
        };
        find(&fixture, search).await
    };
    for text in [
        "üBERWEISUNG",
        " host: 100% \0web",
        "%",
        wanted.id().as_str(),
    ] {
        assert_eq!(matches(text).await, [wanted.id().clone()], "{text}");
    }
    for text in ["überweisung host: data", "h_st", "goal"] {
        assert_eq!(matches(text).await, [], "{text}");
    }

    let of_tenant = RunSearch {
        tenant: Some(&wanted_job.tenant),
        progress: ProgressFilter::Unfinished,
        ..RunSearch::default()
    };
    assert_eq!(find(&fixture, of_tenant).await, [wanted.id().clone()]);
    let failed = RunSearch {
        progress: ProgressFilter::Finished(Verdict::Failed),
        ..RunSearch::default()
    };
    assert_eq!(find(&fixture, failed).await, []);
}

async fn a_search_goes_on_past_the_runs_that_the_caller_rejects(fixture: Fixture) {
    for _ in 0..9 {
        fixture.submit("a", 0).await;
    }
    let last = find(&fixture, RunSearch::default()).await.pop().unwrap();
    let is_last = |entry: &RunEntry| entry.summary.run == last;
    let search = RunSearch::default();
    let found = fixture.store.search_runs(&search, 1, is_last).await;
    assert_eq!(found.unwrap()[0].summary.run, last);
}

async fn the_listed_turns_are_the_order_in_which_a_daemon_takes_the_runs(fixture: Fixture) {
    let fixture = fixture.with_policy("tenants.a.share = 3\ntenants.b.share = 1");
    for priority in [2, 7, 1, 5, 3, 6] {
        fixture.submit("a", priority).await;
    }
    for priority in [8, 9] {
        fixture.submit("b", priority).await;
    }
    let listed = places(&fixture, None).await;
    let of_b = places(&fixture, Some(&job("b", 0).tenant)).await;
    let turns_of_b: Vec<QueuePlace> = of_b.into_iter().map(|(_, place)| place).collect();
    assert_eq!(turns_of_b, [1, 2].map(|turn| QueuePlace::Waiting { turn }));

    let mut claims = Vec::new();
    let mut taken = Vec::new();
    while let Some(leased) = fixture.dequeue().await {
        let turn = taken.len() + 1;
        taken.push((leased.claim.run().clone(), QueuePlace::Waiting { turn }));
        claims.push(leased.claim);
    }
    assert_eq!(taken.len(), 8);
    assert_eq!(listed, taken);
}

async fn runs_that_cannot_start_come_last_and_get_no_turn(fixture: Fixture) {
    let fixture = fixture.with_policy("tenants.a.daily_usd = 30\ntenants.b.share = 1");
    let postponed = ReleaseReason::Postponed {
        reason: "busy".into(),
        pause: HOUR,
    };
    for reason in [ReleaseReason::SetAside("broken".into()), postponed] {
        let claim = fixture.lease(&fixture.submit("b", 9).await).await;
        fixture.release(claim, &reason).await;
    }
    let _claim = fixture.lease(&fixture.submit("a", 0).await).await;
    fixture.submit("a", 9).await;
    fixture.submit("b", 0).await;

    let listed = places(&fixture, None).await;
    let listed: Vec<QueuePlace> = listed.into_iter().map(|(_, place)| place).collect();
    let is_expected = matches!(
        &listed[..],
        [
            QueuePlace::Running,
            QueuePlace::Waiting { turn: 1 },
            QueuePlace::OverDailyCap,
            QueuePlace::Paused { reason, .. },
            QueuePlace::SetAside,
        ] if reason == "busy"
    );
    assert!(is_expected, "{listed:?}");
}

async fn a_daemon_counts_until_it_stops_or_its_registration_expires(fixture: Fixture) {
    let store = &fixture.store;
    let active = async || {
        let daemons = store.active_daemons().await.unwrap();
        (daemons.count, daemons.slots)
    };
    store.register_daemon("a", 2, HOUR).await.unwrap();
    store.register_daemon("b", 3, HOUR).await.unwrap();
    assert_eq!(active().await, (2, 5));
    store.register_daemon("a", 2, Duration::ZERO).await.unwrap();
    assert_eq!(active().await, (1, 3));
    store.unregister_daemon("b").await.unwrap();
    assert_eq!(active().await, (0, 0));
}
