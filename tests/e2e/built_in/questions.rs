//! Questions that the built-in agent asks, and the user's answers to them.

use ropewalk_topology::RunId;

use super::*;
use crate::harness::wait_until;
use crate::viewer::Ui;

fn ask(writes: &[&str]) -> ScriptStep {
    ScriptStep::tool(
        "ask",
        json!({"question": "Which spelling is meant?", "writes": writes}),
    )
}

#[test]
fn an_unanswered_question_fails_the_run_and_an_answer_reopens_it() {
    let after = [edit("other.txt", "1", "9"), finish()];
    let before = [
        inspect("other.txt"),
        inspect("p.txt"),
        edit("p.txt", "1", "2"),
        ask(&["other.txt"]),
    ];
    let project = project(&[]);
    let model = ScriptedProvider::start(before.into_iter().chain(after));
    assert_eq!(
        project.run(&plan(&model)).exits(1).package("p")["reason"],
        "unanswered"
    );
    project
        .ropewalk(&["show"])
        .prints("Which spelling is meant?")
        .prints("--answer");

    let report = project
        .ropewalk(&["approve", "--answer", "The British one.", "--json"])
        .exits(0)
        .json();
    assert_eq!(
        [
            project.file_at(&report["commit"], "p.txt"),
            project.file_at(&report["commit"], "other.txt")
        ],
        ["value 2", "other 9"]
    );
    let resumed = &model.billed()[4];
    assert!(sent(resumed).contains("The British one.") && resumed.tool_results() == 4);
}

#[test]
fn an_answer_can_withhold_the_paths() {
    let project = project(&[]);
    let model = model_then_fix([ask(&["other.txt"]), delete("other.txt")]);
    project.run(&plan(&model)).exits(1);
    let finished = project
        .ropewalk(&["approve", "--answer", "Leave it.", "--no-writes", "--json"])
        .exits(0);
    assert_eq!(finished.package("p")["violations"], json!(["other.txt"]));
}

#[test]
fn other_packages_run_while_one_waits_for_an_answer_and_a_live_run_accepts_the_answer() {
    let project = project(&[]);
    let model = model_then_fix([ask(&[])]);
    let others = "[[packages]]\nid = 'slow'\nwrites = ['s']\n\
        command = 'until [ -s {flag} ]; do sleep 0.05; done; date > s'\n\
        [[packages]]\nid = 'quick'\nwrites = ['q']\ncommand = 'date > q'";
    let rest =
        format!("limits.jobs = 2\nsandbox.reads = ['{{flag}}']\n{VALUE_IS_TWO}{PACKAGE}{others}");
    let run = project.start(&plan_for(&model, "", &rest));
    // There are two job slots, so the third package can only have run in the slot that the first
    // package released when it asked its question.
    project.wait_for_events(1, "package_passed");
    wait_until("the question to be shown", || {
        run.stderr().contains("Which spelling is meant?")
    });
    assert_eq!(
        project.ropewalk(&["show", "--json"]).package("p")["state"],
        "waiting"
    );

    project
        .ropewalk(&["approve", "--answer", "Either."])
        .exits(0);
    project.wait_for_events(2, "package_passed");
    project.write_flag();
    run.wait().exits(0);
}

#[test]
fn a_package_that_is_granted_a_path_runs_after_that_paths_other_owner() {
    let steps = [
        ask(&["other.txt"]),
        inspect("other.txt"),
        edit("other.txt", "theirs", "theirs and mine"),
    ];
    let project = project(&[]);
    let model = model_then_fix(steps);
    let owner =
        "[[packages]]\nid = 'owner'\nwrites = ['other.txt']\ncommand = 'echo theirs > other.txt'";
    let plan = plan_for(&model, "", &format!("{VALUE_IS_TWO}{PACKAGE}{owner}"));
    project.run(&plan).exits(1);
    let report = project
        .ropewalk(&["approve", "--json"])
        .exits(0)
        .prints("This affects owner")
        .json();
    assert_eq!(
        project.file_at(&report["commit"], "other.txt"),
        "theirs and mine"
    );
}

#[test]
fn only_single_files_that_an_approval_could_grant_may_be_asked_for() {
    let asks = [&["guarded"], &["../up"], &["folder"], &["*.txt"]].map(|paths| ask(paths));
    let project = project(&[("guarded", ""), ("folder/a", "")]);
    let model = model_then_fix(asks);
    let plan = plan_for(
        &model,
        "",
        &format!("protect = ['guarded']\n{VALUE_IS_TWO}{PACKAGE}"),
    );
    project.run(&plan).exits(0);
    assert_eq!(
        outcomes(&project)[..4],
        [
            "not_allowed",
            "outside_repository",
            "bad_arguments",
            "bad_arguments"
        ]
    );
}

#[test]
fn a_secret_in_an_answer_is_not_stored() {
    let project = project(&[]);
    let model = model_then_fix([ask(&[])]);
    project.run(&plan(&model)).exits(1);
    project
        .ropewalk(&["approve", "--answer", &format!("Use {KEY}.")])
        .exits(0);
    assert_eq!(
        project.events_of_kind("question_answered")[0]["answer"],
        "Use [redacted TEST_KEY]."
    );
    assert_eq!(project.sh(&format!("grep -rl {KEY} ../state || true")), "");
}

#[test]
fn a_secret_in_an_answer_from_the_web_page_never_reaches_the_mailbox() {
    let project = project(&[]);
    let model = model_then_fix([ask(&[])]);
    let report = project.run(&plan(&model)).exits(1).json();
    let run: RunId = serde_json::from_value(report["run"].clone()).unwrap();
    let ui = Ui::start(&project);
    let (_, overview) = ui.call_as_operator(&format!("GET /ui/runs/{run}/overview"), "");
    let overview: Value = serde_json::from_str(&overview).unwrap();
    let request = &overview["requests"][0];
    let approval = json!({
        "package": request["package"],
        "digest": request["digest"],
        "answer": format!("Use {KEY}."),
    });

    // The lead also redacts an answer when it records it. This test holds the run's claim, so that
    // no lead starts and the answer stays in the mailbox as the page's server stored it.
    with_store(&project, async |store, _| {
        let _claim = store.claim(&run).await.unwrap().unwrap();
        let (status, body) = ui.call_as_operator(
            &format!("POST /ui/runs/{run}/approve"),
            &approval.to_string(),
        );
        assert_eq!(status, 204, "{body}");
        let requests = store.requests(&run).await.unwrap();
        assert_eq!(json!(requests[0].1)["answer"], "Use [redacted TEST_KEY].");
    });

    project.wait_for_events(1, "package_passed");
    assert_eq!(project.sh(&format!("grep -rl {KEY} ../state || true")), "");
}
