//! Messages and revisions, through which the built-in agent keeps its conversation and its edits.

use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider};
use serde_json::Value;

use super::{
    CALL_MICROS, PACKAGE, edit, finish, fix, inspect, plan, plan_for, project, run_check, sent,
};
use crate::harness::wait_until;

/// Asserts that a request starts with every message of an earlier one, as a provider's cache needs.
#[track_caller]
fn assert_continues(earlier: &Value, later: &Value) {
    let without_cache_marks = |body: &Value| {
        let messages = body["messages"].to_string();
        messages.replace(",\"cache_control\":{\"type\":\"ephemeral\"}", "")
    };
    let earlier = without_cache_marks(earlier);
    let later = without_cache_marks(later);
    assert!(
        later.starts_with(earlier.trim_end_matches([']', '}'])),
        "{earlier}\n{later}"
    );
}

/// Tells an agent something after its first edit, while a check holds it up. Returns the result.
fn tell_after_an_edit(options: &[&str], then: Vec<ScriptStep>) -> String {
    let project = project(&[]);
    let first = [inspect("p.txt"), edit("p.txt", "1", "2"), run_check("slow")];
    let model = ScriptedProvider::start(first.into_iter().chain(then));
    let check = "[checks.slow]\nrun = '! grep -qx \"value 2\" p.txt || sleep 1000'\n";
    let run = project.start(&plan_for(&model, "", &format!("{check}{PACKAGE}")));
    wait_until("the agent's check", || {
        let started = project.events_of_kind("check_started");
        started
            .iter()
            .any(|event| event["session"].as_str().unwrap().ends_with("worker/p"))
    });
    project
        .ropewalk(&[&["tell", "--package", "p", "Make it 3"], options].concat())
        .exits(0);
    let report = run.wait().exits(0).json();

    let requests = model.requests();
    assert!(sent(&requests[3]).contains("Message 1: Make it 3"));
    assert_continues(&requests[2].body, &requests[3].body);
    project.file_at(&report["commit"], "p.txt")
}

#[test]
fn a_message_reaches_the_model_with_its_next_request_and_its_edits_stay() {
    let then = vec![edit("p.txt", "2", "3"), finish()];
    assert_eq!(tell_after_an_edit(&[], then), "value 3");
}

#[test]
fn a_restart_discards_the_edits() {
    let then = vec![
        inspect("p.txt"),
        edit("p.txt", "value 1", "fresh 3"),
        finish(),
    ];
    assert_eq!(tell_after_an_edit(&["--restart"], then), "fresh 3");
}

#[test]
fn each_revision_continues_the_conversation_and_pays_only_for_its_own_calls() {
    let project = project(&[]);
    let revisions = [
        edit("p.txt", "2", "22"),
        finish(),
        edit("p.txt", "22", "222"),
        finish(),
    ];
    let model = ScriptedProvider::start(fix().into_iter().chain(revisions));
    project.run(&plan(&model)).exits(0);
    project.ropewalk(&["revise", "Double it"]).exits(0);
    let report = project
        .ropewalk(&["revise", "Once more", "--json"])
        .exits(0)
        .json();

    assert_eq!(project.file_at(&report["commit"], "p.txt"), "value 222");
    assert_eq!(report["cost"]["usd_micros"], 2 * CALL_MICROS);
    let requests = model.requests();
    assert_continues(&requests[2].body, &requests[3].body);
    assert_continues(&requests[4].body, &requests[5].body);
    assert!(sent(&requests[5]).contains("Once more"));
}
