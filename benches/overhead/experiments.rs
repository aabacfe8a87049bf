//! Measures how much sooner an experiment ends with eight jobs than with one.

use std::fs;

use serde_json::Value;

use crate::daemon::Daemon;
use crate::project::Project;
use crate::{measure, plans};

const EXPERIMENT: &str = "../experiment.toml";
/// How long each scripted agent waits, as a real agent does for its model.
const WAIT_SECONDS: u32 = 4;
const TRIALS_PER_ARM: u64 = 8;

/// Runs two arms whose agents only wait: with one job, and then with eight jobs in the command's
/// own process, on one daemon and on three. Three daemons need PostgreSQL.
pub fn jobs() {
    let project = Project::new(200);
    let package = format!("writes = ['done']\ncommand = 'sleep {WAIT_SECONDS}; echo 1 > done'");
    project.write_plan(&plans::plan_from_tables([package]));
    let experiment = format!(
        "plans = ['plan.toml']\ntrials = {TRIALS_PER_ARM}\narms = [{{ name = 'a' }}, {{ name = 'b' }}]"
    );
    fs::write(project.path("experiment.toml"), experiment).unwrap();

    let one_job = time_experiment(&project, &["--jobs", "1"]);
    measure::print("one job", "s", [one_job]);
    let compare = |name: &str, options: &[&str]| {
        let seconds = time_experiment(&project, &[&["--jobs", "8"], options].concat());
        measure::print(name, "s", [seconds]);
        measure::print("  times sooner than one job", "", [one_job / seconds]);
    };
    compare("8 jobs", &[]);

    let daemon = Daemon::start(&project, "state", &[]);
    compare("8 jobs on one daemon", &["--submit"]);
    drop(daemon);

    if project.database_url.is_none() {
        println!("  three daemons are left out, because ROPEWALK_DATABASE_URL is not set");
        return;
    }
    // The daemons have eight slots in all, so each of them has to take its part.
    let _daemons = [("first", "4"), ("second", "2"), ("third", "2")]
        .map(|(state, runs)| Daemon::start(&project, state, &["--runs", runs]));
    project.sh("git clone -q --bare . ../origin.git && git remote add origin $PWD/../origin.git");
    compare(
        "8 jobs on three daemons",
        &["--submit", "--remote", "origin"],
    );
}

/// Runs the experiment afresh, checks that every trial is verified, and returns the seconds taken.
fn time_experiment(project: &Project, options: &[&str]) -> f64 {
    let arguments = [&["experiment", EXPERIMENT, "--again", "--json"], options].concat();
    let (seconds, output) = project.sync_and_time(|| project.ropewalk(&arguments));
    let results: Value = serde_json::from_str(&output).unwrap();
    for arm in results["arms"].as_array().unwrap() {
        assert_eq!(arm["verified"], TRIALS_PER_ARM);
    }
    seconds
}
