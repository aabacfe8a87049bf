//! Approving changes and answering questions, on the page and in the terminal. The scenes are in
//! `page/tests/scenes/requests.js`.

use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider};
use serde_json::{Value, json};

use super::browser::{has_browser, run_scenario};
use super::{Ui, VIOLATING_PLAN, built_in_plan};
use crate::harness::{
    BackgroundProcess, Daemon, OPERATOR_TOKEN, Project, RecordingServer, wait_until,
};

/// Each attempt of `p` writes its own number to a file that belongs to `owner`, which works until
/// the flag is written.
const BUSY_OWNER: &str = r#"
goal = "A busy owner"
limits = { attempts = 1, jobs = 4 }
sandbox.reads = ["{flag}"]
checks.ok.run = "true"
packages = [
  { id = "p", writes = ["mine"], command = "echo 1 > mine; echo try $ROPEWALK_ATTEMPT > stray" },
  { id = "owner", writes = ["stray", "own"],
    command = "until [ -s {flag} ]; do sleep 0.05; done; touch own" },
]
"#;

fn start_with_busy_owner(project: &Project) -> BackgroundProcess {
    let run = project.start(BUSY_OWNER);
    project.wait_for_events(2, "attempt_started");
    project.wait_for_events(1, "attempt_failed");
    run
}

/// Starts `approve`, and returns once its request is in the run's mailbox.
fn store_approval(project: &Project) -> BackgroundProcess {
    let approve = project.spawn(&["approve", "--yes"]);
    wait_until("the stored approval", || {
        project.sql("SELECT count(*) FROM requests") == "1"
    });
    approve
}

fn ask(question: &str) -> ScriptStep {
    ScriptStep::tool("ask", json!({"question": question, "writes": []}))
}

fn project_with_key() -> Project {
    Project::new(&[("value", "color\n")]).with_env("TEST_KEY", "dummy-provider-key")
}

#[test]
fn approve_refuses_a_change_that_has_replaced_the_one_on_the_screen() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    let plan = VIOLATING_PLAN.replace("echo 2 >", "echo try $ROPEWALK_ATTEMPT >");
    project.run(&plan).exits(1);
    run_scenario(&project, "replacedChange", &[&Ui::start(&project).url]);
    assert_eq!(project.events_of_kind("allowlist_amended").len(), 1);
    let report = project.ropewalk(&["show", "--json"]).json();
    assert_eq!(project.file_at(&report["commit"], "stray"), "try 2");
}

#[test]
fn an_approval_is_offered_while_the_owner_works_and_takes_effect_when_the_owner_ends() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    let run = start_with_busy_owner(&project);
    project
        .ropewalk(&["show"])
        .prints("# let it keep those paths");
    run_scenario(&project, "busyOwner", &[&Ui::start(&project).url]);
    run.wait().exits(0);
}

#[test]
fn a_stored_approval_is_dropped_if_another_attempt_comes_before_it_is_applied() {
    let project = Project::new(&[]);
    let run = start_with_busy_owner(&project);
    let approve = store_approval(&project);
    project
        .ropewalk(&["tell", "--package", "p", "Again"])
        .exits(0);
    approve
        .wait()
        .exits(2)
        .prints("takes effect once the attempt of owner has ended")
        .prints("the run moved on");
    project.wait_for_events(2, "attempt_failed");
    project.write_flag();
    run.wait()
        .exits(1)
        .prints("an approval was not applied, because package p has a newer change");
    assert!(project.events_of_kind("allowlist_amended").is_empty());
}

#[test]
fn a_message_does_not_wait_behind_a_stored_approval() {
    let project = Project::new(&[]);
    let run = start_with_busy_owner(&project);
    let approve = store_approval(&project);
    project
        .ropewalk(&["tell", "--package", "owner", "Go on"])
        .exits(0);
    project.write_flag();
    approve.wait().exits(0);
    run.wait().exits(0);
}

#[test]
fn the_api_refuses_an_approval_that_names_an_earlier_change() {
    let project = Project::new(&[]);
    let daemon = Daemon::start(&project, &[]);
    let submitted = project.ropewalk(&["submit", project.write_plan(VIOLATING_PLAN), "--json"]);
    let run = submitted.json()["run"].as_str().unwrap().to_owned();
    project.ropewalk(&["wait", &run]).exits(1);
    let ui = Ui::start(&project);
    let approval = || {
        let (_, overview) = ui.call_as_operator(&format!("GET /ui/runs/{run}/overview"), "");
        let overview: Value = serde_json::from_str(&overview).unwrap();
        json!({"reviewed": {"p": overview["requests"][0]["digest"]}}).to_string()
    };
    let send = |body: &str| {
        daemon.call(
            OPERATOR_TOKEN,
            &format!("POST /v1/runs/{run}/approve"),
            body,
        )
    };
    let earlier = approval();
    project
        .ropewalk(&["resume", &run, "--attempts", "2"])
        .exits(1);
    send(&earlier).assert_is(409, "package p has a newer change");
    send(&approval()).assert_is(202, "");
    project.ropewalk(&["wait", &run]).exits(0);
}

#[test]
fn a_question_keeps_its_lines_needs_words_and_can_be_asked_twice() {
    if !has_browser() {
        return;
    }
    let question = "Which spelling?\n- color\n- colour";
    let model = ScriptedProvider::start([ask(question), ask(question), ask("Anything else?")]);
    let project = project_with_key();
    project.run(&built_in_plan(&model)).exits(1);
    project
        .ropewalk(&["show"])
        .prints("│ Which spelling?\n    │ - color\n");
    project
        .ropewalk(&["approve", "--answer", " "])
        .exits(2)
        .prints("the text is empty");
    run_scenario(&project, "repeatedQuestion", &[&Ui::start(&project).url]);
    let answers = project.events_of_kind("question_answered");
    let answers: Vec<_> = answers.iter().map(|event| &event["answer"]).collect();
    assert_eq!(answers, ["British", "British, I said"]);
}

#[test]
fn an_approval_without_an_answer_puts_no_words_in_the_users_mouth() {
    let model = ScriptedProvider::start([ask("May I?"), ask("Anything else?")]);
    let project = project_with_key();
    project.run(&built_in_plan(&model)).exits(1);
    project
        .ropewalk(&["approve", "--yes"])
        .prints("is told only that you approve");
    assert_eq!(project.events_of_kind("question_answered")[0]["answer"], "");
    let request = model.requests()[1].body.to_string();
    assert!(
        request.contains("The user approves, and has added no words"),
        "{request}"
    );
}

#[test]
fn the_page_says_why_a_run_cannot_go_on_after_an_answer() {
    if !has_browser() {
        return;
    }
    let model = ScriptedProvider::start([ask("Which spelling?")]);
    let project = Project::new(&[("value", "color\n")]);
    let plan = project.write_plan(&built_in_plan(&model));
    project
        .spawn_sh(&format!("TEST_KEY=dummy-provider-key $ROPEWALK run {plan}"))
        .wait()
        .exits(1);
    run_scenario(&project, "missingKey", &[&Ui::start(&project).url]);
}

#[test]
fn a_host_that_a_check_was_refused_can_be_approved() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    let server = RecordingServer::start();
    let plan = format!(
        "goal = 'Reach it'\nchecks.c.run = '''{}'''\n\
         packages = [{{ id = 'p', writes = ['a'], command = 'echo 1 > a' }}]",
        server.send_command("hello")
    );
    let report = project.run(&plan).exits(3).json();
    let ui = Ui::start(&project);
    let run = report["run"].as_str().unwrap();
    let request = format!("POST /ui/runs/{run}/approve-hosts");
    assert_eq!(ui.call_as_operator(&request, r#"{"hosts": []}"#).0, 422);
    assert_eq!(server.count("hello"), 0);
    run_scenario(&project, "refusedHost", &[&ui.url]);
    assert!(server.count("hello") > 0);
}

#[test]
fn a_tenants_stored_requests_still_look_sent_after_a_reload() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    let root = project.root();
    let policy = format!("[tenants.web]\nrepositories = [{root:?}]\nagents = ['command']");
    project.write("../policy.toml", policy);
    project
        .ropewalk(&["policy", "set", "../policy.toml"])
        .exits(0);
    let token = project.sh("$ROPEWALK token create web");
    let daemon = Daemon::start(&project, &[]);
    let submission = json!({"repository": root, "plan": VIOLATING_PLAN}).to_string();
    let receipt = daemon.call(&token, "POST /v1/runs", &submission).json();
    project
        .ropewalk(&["wait", receipt["run"].as_str().unwrap()])
        .exits(1);
    drop(daemon);

    let ui = Ui::start(&project);
    run_scenario(
        &project,
        "storedRequest",
        &[&ui.url.replace(ui.token(), &token)],
    );
    assert_eq!(project.sql("SELECT count(*) FROM requests"), "2");
}
