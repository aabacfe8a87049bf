//! Pausing and resuming the queue, and what `queue` and `wait` say about it.

use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider};

use super::{QUICK, TWO_STEPS, plan};
use crate::harness::{Daemon, OPERATOR_TOKEN, Project, can_run, wait_until};

#[test]
fn a_pause_lets_a_run_finish_and_starts_no_other_but_still_ends_a_cancelled_run() {
    let project = Project::new(&[("README", "")]);
    let daemons = [(); 2].map(|()| Daemon::start(&project, &[]));
    let under_way = project.submit(TWO_STEPS, &[]);
    project.wait_for_events(2, "attempt_started");
    let paused = project.ropewalk(&["queue", "pause"]).exits(0);
    paused.prints("is paused").prints("1 running");
    let submitted = project.ropewalk(&["submit", project.write_plan(&plan(QUICK))]);
    submitted.exits(0).prints("the queue is paused");
    let held = project.run_ids().pop().unwrap();
    let waiting = project.spawn(&["wait", &held]);
    wait_until("the note", || waiting.stderr().contains("queue is paused"));

    // This run is behind `held` in the queue, and a daemon has looked at the queue to take it.
    let cancelled = project.submit(&plan(QUICK), &[]);
    let cancel = format!("POST /v1/runs/{cancelled}/cancel");
    daemons[0]
        .call(OPERATOR_TOKEN, &cancel, "")
        .assert_is(202, "");
    project.ropewalk(&["wait", &cancelled]).exits(1);
    project.write_flag();
    project.ropewalk(&["wait", &under_way]).exits(0);
    let report = project.ropewalk(&["show", &held, "--json"]);
    assert_eq!(report.package("p")["attempts"], 0);

    let resumed = project.ropewalk(&["queue", "resume"]).exits(0);
    resumed.prints("is not paused").prints("2 daemons");
    let waited = waiting.wait().exits(0);
    assert_eq!(waited.stderr.matches("note: ").count(), 1, "{waited}");
}

/// The run has one attempt, and is paused more often than a crashing run may be interrupted.
#[test]
fn pausing_now_keeps_the_edits_and_costs_no_attempt_however_often_it_is_done() {
    let project = Project::new(&[("README", "")]);
    let _daemon = Daemon::start(&project, &[]);
    let command = "echo unfinished > a.txt; echo is waiting; \
        until [ -s {flag} ]; do sleep 0.05; done; echo done > a.txt";
    let plan = format!("sandbox.reads = ['{{flag}}']\n{}", plan(command));
    project.submit(&plan, &[]);
    for launch in 1..=5 {
        project.wait_for_events(launch, "attempt_started");
        wait_until("the agent's edit", || {
            (project.processes().iter()).any(|process| process.starts_with("sleep"))
        });
        let paused = project.ropewalk(&["queue", "pause", "--now"]).exits(0);
        paused.prints("0 running, 1 queued");
        let diff = project.ropewalk(&["diff", "--package", "p"]).exits(0);
        diff.prints("+unfinished");
        project.ropewalk(&["queue", "resume"]).exits(0);
    }
    project.write_flag();
    let report = project.ropewalk(&["wait", "--json"]).exits(0);
    assert_eq!(project.file_at(&report.json()["commit"], "a.txt"), "done");
}

#[test]
fn pausing_now_revokes_the_model_of_an_agent_that_ignores_the_signal_to_stop() {
    if !can_run("python3 --version") {
        return;
    }
    let agent = r#"
import os, signal, time, urllib.request as u
def call(*_):
    body = b'{"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}'
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json",
               "anthropic-version": "2023-06-01"}
    u.urlopen(u.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body, headers)).read()
signal.signal(signal.SIGTERM, call)
call()
open("a", "w").write("edit")
while not open(os.sys.argv[1]).read():
    time.sleep(0.05)
"#;
    let model = ScriptedProvider::start(vec![ScriptStep::Text("Hello.".into()); 3]);
    let project = Project::new(&[("agent.py", agent)]).with_env("ANTHROPIC_API_KEY", "dummy");
    let plan = format!(
        "goal = 'g'\nlimits.attempts = 1\nsandbox.reads = ['{{flag}}']\nchecks.ok.run = 'true'\n\
         agents.a = {{ provider = 'anthropic', base_url = '{}', \
         command = 'exec python3 agent.py {{flag}}' }}\n\
         packages = [{{ id = 'p', task = 't', writes = ['a'], agent = 'a' }}]",
        model.url()
    );
    let _daemon = Daemon::start(&project, &[]);
    project.submit(&plan, &[]);
    wait_until("the agent's edit", || {
        let diff = project.ropewalk(&["diff", "--package", "p"]);
        diff.stdout.contains("+edit")
    });
    project.ropewalk(&["queue", "pause", "--now"]).exits(0);
    assert_eq!(model.billed().len(), 1);

    project.write_flag();
    project.ropewalk(&["queue", "resume"]).exits(0);
    project.ropewalk(&["wait"]).exits(0);
    assert_eq!(model.billed().len(), 2);
}

#[test]
fn a_command_does_not_drive_a_run_of_a_paused_queue_and_says_what_it_waits_for() {
    let project = Project::new(&[("README", "")]);
    project.ropewalk(&["queue", "pause"]).exits(0);
    let run = project.submit(&plan(QUICK), &[]);
    let resuming = project.spawn(&["resume", &run, "--attempts", "2"]);
    for note in ["the queue is paused", "no daemon is running"] {
        wait_until(note, || resuming.stderr().contains(note));
    }
    assert!(project.events_of_kind("run_started").is_empty());
    project.ropewalk(&["queue", "resume"]).exits(0);
    let _daemon = Daemon::start(&project, &[]);
    resuming.wait().exits(0);
}

#[test]
fn only_the_operator_pauses_a_remote_queue_and_a_tenant_sees_only_its_own_runs() {
    let project = Project::new(&[("README", "")]);
    project.set_policy("[tenants.web]");
    let token = project.sh("$ROPEWALK token create web");
    let daemon = Daemon::start(&project, &[]);
    let remote = |token: &str, command: &str| {
        let script = format!(
            "unset ROPEWALK_DATABASE_URL; ROPEWALK_HOME=../elsewhere ROPEWALK_URL=http://{} \
             ROPEWALK_TOKEN={token} $ROPEWALK {command}",
            daemon.address
        );
        project.spawn_sh(&script).wait()
    };
    remote(&token, "queue pause").exits(2).prints("operator");
    remote(OPERATOR_TOKEN, "queue pause --now").exits(0);
    remote(OPERATOR_TOKEN, "queue pause").exits(0);
    remote(&token, "queue resume").exits(2);
    project.submit(&plan(QUICK), &[]);

    for (token, count) in [(OPERATOR_TOKEN, 1), (&token, 0)] {
        let status = remote(token, "queue --json").exits(0).json();
        assert_eq!(status["pause"]["interrupts_runs"], true);
        assert_eq!(status["queued"], count);
        assert_eq!(status["runs"].as_array().unwrap().len(), count);
    }
    remote(OPERATOR_TOKEN, "queue resume").exits(0);
    remote(OPERATOR_TOKEN, "wait").exits(0);
}
