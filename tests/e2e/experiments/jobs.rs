//! Running trials side by side, with `experiment --jobs`.

use serde_json::json;

use super::{TWO_ARMS, column, experiment, project, start, stored_runs};
use crate::harness::{Project, wait_until};

pub const WAIT_FOR_FLAG: &str = "until [ -s {flag} ]; do sleep 0.05; done; echo 1 > a";

/// Waits until this many agents are running [`WAIT_FOR_FLAG`].
pub fn wait_for_agents(project: &Project, count: usize) {
    wait_until("the agents", || {
        let has_reported_cost = |run: &&serde_json::Value| run["cost"]["usd_micros"] != 0;
        let runs = project.ropewalk(&["list", "--all", "--json"]).json();
        runs.as_array()
            .unwrap()
            .iter()
            .filter(has_reported_cost)
            .count()
            >= count
    });
}

#[test]
fn whole_pairs_run_at_once_and_their_times_are_marked() {
    let project = project(WAIT_FOR_FLAG);
    let keys = format!("trials = 3\n{TWO_ARMS}");
    let running = start(&project, &keys, &["--jobs", "5", "--json"]);
    wait_for_agents(&project, 4);
    // The fifth job stays free, because the next pair needs two.
    assert_eq!(stored_runs(&project), 4);
    project.write_flag();
    let results = running.wait().exits(0).prints("5 at a time").json();
    assert_eq!(column(&results["arms"], "verified"), json!([3, 3]));
    assert_eq!(
        column(&results["runs"], "contended").as_array().unwrap()[..4],
        [true; 4]
    );
    experiment(&project, &keys, &[])
        .exits(0)
        .prints("s*")
        .prints("times marked * were measured under contention");
    project.assert_nothing_is_left();
}

#[test]
fn trials_that_ran_one_at_a_time_are_not_marked() {
    let results = experiment(&project("echo 1 > a"), "trials = 2", &["--json"]).exits(0);
    assert_eq!(results.json()["arms"][0]["contended"], 0);
}

#[test]
fn a_killed_experiment_resumes_with_another_number_of_jobs_and_repeats_no_trial() {
    let project = project(WAIT_FOR_FLAG);
    let keys = format!("trials = 3\n{TWO_ARMS}");
    let running = start(&project, &keys, &["--jobs", "4"]);
    wait_for_agents(&project, 4);
    running.signal("KILL");
    running.wait().exits(137);
    project.assert_nothing_is_left();

    project.commit(&[("later", "")]);
    project.write_flag();
    let resumed = experiment(&project, &keys, &["--jobs", "2", "--json"]).exits(0);
    let results = resumed.prints("HEAD has moved").json();
    assert_eq!(column(&results["arms"], "verified"), json!([3, 3]));
    assert_eq!(
        column(&results["runs"], "resumptions"),
        json!([1, 1, 1, 1, 0, 0])
    );
    assert_eq!(stored_runs(&project), 6);
}

#[test]
fn trials_that_run_at_once_share_the_budget() {
    // Each trial needs two attempts of ten cents, so the budget covers only half of the work.
    let project = project("echo $((ROPEWALK_ATTEMPT - 1)) > a");
    let keys = "trials = 4\nusd = 0.4";
    let short = experiment(&project, keys, &["--jobs", "4", "--json"]).exits(3);
    let short = short.prints("each get $0.10 of the budget").json();
    assert_eq!(short["cost"]["usd_micros"], 400_000);
    assert_eq!(short["arms"][0]["trials"], 0);

    let raised = experiment(&project, keys, &["--jobs", "4", "--json", "--usd", "5"]);
    let arm = &raised.exits(0).json()["arms"][0];
    assert_eq!([&arm["verified"], &arm["interventions"]], [4, 0]);
}

#[test]
fn a_trial_that_needs_more_than_its_share_gets_what_the_others_have_left() {
    let project = project("echo $((ROPEWALK_ATTEMPT - 1)) > a");
    // The paid arm needs two attempts of ten cents, and gets a third of the budget at first.
    let keys = "trials = 1\nusd = 0.3\n[[arms]]\nname = 'paid'\n\
        [[arms]]\nname = 'free'\nagents.coder.command = 'echo 1 > a'\n\
        [[arms]]\nname = 'idle'\nagents.coder.command = 'true'";
    let results = experiment(&project, keys, &["--jobs", "3", "--json"]);
    let results = results.exits(0).json();
    assert_eq!(column(&results["arms"], "verified"), json!([1, 1, 0]));
    assert_eq!(results["runs"][0]["resumptions"], 1);
}

#[test]
fn fewer_jobs_than_arms_are_refused() {
    let keys = format!("{TWO_ARMS}[[arms]]\nname = 'third'");
    experiment(&project(""), &keys, &["--jobs", "2"])
        .exits(2)
        .prints("at least 3 jobs");
}
