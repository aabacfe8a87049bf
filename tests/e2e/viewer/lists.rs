//! The lists of runs, of queued runs and of experiments, in a browser.

use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider};
use serde_json::json;

use super::browser::{TWO_STEPS, has_browser, run_scenario};
use super::{Ui, VIOLATING_PLAN};
use crate::harness::{Daemon, Project};

const QUICK_PLAN: &str = "goal = 'Quick'\nchecks.ok.run = 'true'\n\
    packages = [{ id = 'p', writes = ['a'], command = 'echo 1 > a' }]";

#[test]
fn runs_that_wait_come_first_however_old_and_back_keeps_the_view() {
    if !has_browser() {
        return;
    }
    let question = json!({"question": "Which spelling is meant?", "writes": []});
    let model = ScriptedProvider::start([ScriptStep::tool("ask", question)]);
    let project = Project::new(&[]).with_env("TEST_KEY", "dummy-provider-key");
    project
        .run(&QUICK_PLAN.replace("Quick", "Die älteste Änderung"))
        .exits(0);
    project.run(VIOLATING_PLAN).exits(1);
    // No approval can allow a forbidden path, so this run does not wait for one.
    let forbidden = VIOLATING_PLAN.replace("'Stray'", "'Forbidden'\nforbid = ['stray']");
    project.run(&forbidden).exits(1);
    let asking = project.start(&format!(
        "goal = 'Spell it'\nagent = 'small'\nchecks.ok.run = 'true'\n\
         sandbox.reads = ['{{flag}}']\nlimits.jobs = 2\n\
         packages = [{{ id = 'p', task = 'Spell it', writes = ['value'] }},\n\
           {{ id = 'slow', writes = ['slow'], \
              command = 'until [ -s {{flag}} ]; do sleep 0.05; done; echo 1 > slow' }}]\n\
         [agents.small]\nprovider = 'anthropic'\nmodel = 'm'\nbase_url = '{}'\n\
         api_key_env = 'TEST_KEY'\nprice = {{ input = 10.0, output = 200.0 }}",
        model.url()
    ));
    project.wait_for_events(2, "attempt_started");
    project.write("../newer.toml", QUICK_PLAN.replace("Quick", "Newer"));
    project.sh("for n in $(seq 105); do $ROPEWALK submit ../newer.toml; done");

    let ui = Ui::start(&project);
    run_scenario(&project, "needsYou", &[&ui.url]);
    run_scenario(&project, "searchAndBack", &[&ui.url]);
    project.write_flag();
    asking.wait().exits(1);
}

#[test]
fn the_queue_is_in_the_order_of_its_turns_and_says_whether_a_daemon_runs() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    for (goal, priority) in [
        ("Second", "0"),
        ("First", "5"),
        ("Last", "-1"),
        ("Third", "0"),
    ] {
        let plan = project.write_plan(&TWO_STEPS.replace("Two steps", goal));
        let priority = format!("--priority={priority}");
        project.ropewalk(&["submit", plan, &priority]).exits(0);
    }
    let ui = Ui::start(&project);
    run_scenario(&project, "queueWithoutDaemon", &[&ui.url]);
    let daemon = Daemon::start(&project, &["--runs", "1"]);
    run_scenario(&project, "queueWithDaemon", &[&ui.url]);
    project.ropewalk(&["queue", "pause"]).exits(0);
    run_scenario(&project, "pausedQueue", &[&ui.url]);
    daemon.process.signal("TERM");
    daemon.wait_for_stderr("draining");
    project.write_flag();
    daemon.process.wait().exits(0);
    let (_, queue) = ui.call_as_operator("GET /ui/queue", "");
    assert!(queue.contains(r#""daemons":0"#), "{queue}");
}

#[test]
fn an_experiment_is_followed_while_it_runs_and_names_its_winner() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    project.write_plan(
        "goal = 'Make it'\nlimits.attempts = 1\nsandbox.reads = ['{flag}']\n\
         agent = 'coder'\nchecks.ok.run = 'true'\n\
         packages = [{ id = 'p', task = 'Make it', writes = ['a'] }]\n\
         agents.coder.command = 'false'",
    );
    let wait = format!(
        "until [ -s {} ]; do sleep 0.05; done",
        project.sibling_path("flag").display()
    );
    project.write(
        "../arms.toml",
        format!(
            "plans = ['plan.toml']\ntrials = 8\n\
             [[arms]]\nname = 'careful'\nagents.coder.command = '{wait}; echo 1 > a'\n\
             [[arms]]\nname = 'idle'\nagents.coder.command = '{wait}; false'"
        ),
    );
    let ui = Ui::start(&project);
    let killed = project.spawn(&["experiment", "../arms.toml"]);
    run_scenario(&project, "runningExperiment", &[&ui.url]);
    killed.signal("KILL");
    killed.wait();
    let (_, listed) = ui.call_as_operator("GET /ui/experiments", "");
    assert!(listed.contains(r#""state":"unfinished""#), "{listed}");

    let resumed = project.spawn(&["experiment", "../arms.toml"]);
    run_scenario(&project, "experimentToItsEnd", &[&ui.url]);
    resumed.wait().exits(0);
}
