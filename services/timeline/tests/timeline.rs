//! Tests the timeline of simulated runs: its clock, costs, critical path and earliest failure.

use proptest::prelude::*;
use ropewalk_simulator::plans::{check, package};
use ropewalk_simulator::random_plans::plans;
use ropewalk_simulator::seeded;
use ropewalk_simulator::simulator::{ATTEMPT_COST, Simulator, simulate};
use ropewalk_timeline::{Activity, Timeline};
use ropewalk_topology::{CallStarted, Cost, Event, EventRecord, Role, Verdict};
use uuid::Uuid;

/// Returns the role and the event of the earliest failure, and whether the run recovered from it.
fn first_failure(simulator: &Simulator) -> Option<(String, &Event, bool)> {
    let failure = Timeline::from_records(&simulator.log).earliest_failure(simulator.run())?;
    let record = &simulator.log[failure.event];
    Some((
        record.role().to_string(),
        &record.event,
        failure.is_recovered,
    ))
}

#[test]
fn an_unrecovered_failure_is_reported_instead_of_an_earlier_recovered_one() {
    let recovers = check("suite", "bad") + &package("a", "fail | a=good", "");
    let run = simulate(&recovers);
    assert!(
        matches!(first_failure(&run), Some((role, Event::AttemptFailed { .. }, true))
        if role == "worker/a")
    );

    let run = simulate(&(recovers + &package("b", "fail", "needs = ['a']")));
    assert!(
        matches!(first_failure(&run), Some((role, Event::AttemptFailed { .. }, false))
        if role == "worker/b")
    );
}

#[test]
fn a_package_that_bisection_blames_is_the_failure_and_a_clean_run_has_none() {
    let plan =
        |word: &str| check("suite", "bad") + &package("a", "a=good", "") + &package("b", word, "");
    assert_eq!(first_failure(&simulate(&plan("b=good"))), None);
    let run = simulate(&plan("b=bad"));
    assert!(
        matches!(first_failure(&run), Some((_, Event::PackagesSentBack { blamed }, false))
        if blamed[0].package.as_str() == "b")
    );
}

#[test]
fn the_critical_path_follows_needs_and_skips_work_that_nothing_waited_for() {
    let packages = [
        package("a", "a=1", ""),
        package("idle", "idle=1", ""),
        package("b", "b=1", "needs = ['a']"),
    ];
    let run = simulate(&format!(
        "limits.jobs = 1\n{}{}",
        check("suite", "bad"),
        packages.concat()
    ));
    let timeline = Timeline::from_records(&run.log);
    let roles = |spans: Vec<usize>| {
        spans
            .iter()
            .map(|&span| timeline.spans[span].role.to_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        roles((0..timeline.spans.len()).collect()),
        ["worker/a", "worker/idle", "worker/b", "gate"]
    );
    assert_eq!(
        roles(timeline.critical_path(run.run())),
        ["worker/a", "worker/b", "gate"]
    );
}

#[test]
fn a_call_lost_in_a_crash_is_charged_to_its_attempt_and_its_model() {
    let mut run = simulate(&(check("suite", "bad") + &package("a", "a=1", "")));
    run.rewind_to(|event| matches!(event, Event::AttemptStarted { .. }));
    let call = CallStarted {
        call: Uuid::nil().into(),
        model: "m".into(),
        worst_case: ATTEMPT_COST,
        estimate: None,
    };
    run.append(Role::Worker("a".into()), Event::CallStarted(call));
    let run = run.finish();

    let timeline = Timeline::from_records(&run.log);
    // The simulated agent also reports a cost of its own.
    assert_eq!(
        (&timeline.spans[0].activity, timeline.spans[0].cost),
        (&Activity::Attempt(1), ATTEMPT_COST + ATTEMPT_COST)
    );
    assert_eq!(
        timeline.spending.by_model[&Some("m".to_owned())],
        ATTEMPT_COST
    );
    assert_eq!(
        timeline.spans.iter().map(|span| span.cost).sum::<Cost>(),
        run.run().cost()
    );
    assert!(timeline.resumptions[0].is_after_crash);
    assert!(matches!(
        first_failure(&run),
        Some((_, Event::RunStarted { .. }, true))
    ));
}

/// Returns the log of a run whose only attempt has just started, with every event at time 0.
fn log_of_started_attempt() -> Vec<EventRecord> {
    let mut run = simulate(&(check("suite", "bad") + &package("a", "a=1", "")));
    run.rewind_to(|event| matches!(event, Event::AttemptStarted { .. }));
    run.log.iter_mut().for_each(|record| record.at_ms = 0);
    run.log
}

/// Adds the lead's events to [`log_of_started_attempt`], and returns the timeline and their times.
fn timeline_after(events: &[(u64, Event)]) -> (Timeline, Vec<u64>) {
    let mut log = log_of_started_attempt();
    let known = log.len();
    for (at_ms, event) in events.iter().cloned() {
        let first = log[0].clone();
        log.push(EventRecord {
            at_ms,
            event,
            ..first
        });
    }
    let timeline = Timeline::from_records(&log);
    let times = timeline.events[known..].iter().map(|event| event.clock_ms);
    let times = times.collect();
    (timeline, times)
}

fn run_started() -> Event {
    let mut events = log_of_started_attempt()
        .into_iter()
        .map(|record| record.event);
    events
        .find(|event| matches!(event, Event::RunStarted { .. }))
        .unwrap()
}

#[test]
fn a_request_has_its_own_time_only_while_a_supervisor_is_running() {
    let cancel = (90_000, Event::RunCancelled);
    assert_eq!(timeline_after(std::slice::from_ref(&cancel)).1, [90_000]);
    let interrupted = (5_000, Event::RunInterrupted);
    assert_eq!(timeline_after(&[interrupted, cancel.clone()]).1, [5_000; 2]);
    assert_eq!(timeline_after(&[cancel, (95_000, run_started())]).1, [0; 2]);
}

#[test]
fn a_killed_attempt_lasts_until_its_supervisor_was_last_seen() {
    let last_seen_at_ms = 18_000;
    let (timeline, times) = timeline_after(&[
        (60_000, Event::SupervisorLost { last_seen_at_ms }),
        (60_001, Event::RunCancelled),
        (60_002, run_started()),
    ]);
    assert_eq!(times, [18_000; 3]);
    let resumption = &timeline.resumptions[0];
    assert!(resumption.is_after_crash);
    assert_eq!(resumption.pause_ms, 42_002);
    let cut_off = resumption.cut_off.iter().map(|&span| &timeline.spans[span]);
    let cut_off: Vec<_> = cut_off.map(|span| (&span.activity, span.to_ms)).collect();
    assert_eq!(cut_off, [(&Activity::Attempt(1), Some(18_000))]);
}

#[test]
fn the_time_in_which_the_supervisor_was_suspended_is_left_out() {
    let notice = Event::NoticeGiven {
        text: "awake".into(),
    };
    let pause = Event::SupervisorPaused { paused_ms: 50_000 };
    assert_eq!(
        timeline_after(&[(52_000, notice), (52_001, pause)]).1,
        [2_001; 2]
    );
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn the_timeline_agrees_with_the_reducer(plan in plans(), seed: u64, crashes in 0..3u32) {
        let simulator = Simulator::new(&plan, seed, crashes).finish();
        let run = simulator.run();
        let timeline = Timeline::from_records(&simulator.log);
        for (position, record) in simulator.log.iter().enumerate() {
            let wall_ms = simulator.states[position].wall_ms();
            let clock_ms = timeline.events[position].clock_ms;
            prop_assert!(clock_ms == wall_ms || record.event.is_user_request());
        }
        prop_assert_eq!(timeline.spans.iter().map(|span| span.cost).sum::<Cost>(), run.cost());
        prop_assert_eq!(timeline.spending.by_model.values().copied().sum::<Cost>(), run.cost());

        let earliest = timeline.earliest_failure(run);
        let has_failed = earliest.is_some_and(|failure| !failure.is_recovered);
        prop_assert_eq!(has_failed, run.verdict() != Some(Verdict::Verified));
        let path = timeline.critical_path(run);
        let starts = path.iter().map(|&span| timeline.spans[span].start_event);
        prop_assert!(starts.is_sorted_by(|earlier, later| earlier < later));
    }
}
