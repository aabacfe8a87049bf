//! A list of agents, in which each failed attempt moves a package to the next agent.

use serde_json::json;

use super::{agents, plan, project, result};

const PACKAGE: &str = r#"
    checks.good.run = "grep -q good a"
    packages = [{ id = "a", task = "Write a", writes = ["a"], checks = ["good"] }]"#;

#[test]
fn each_failure_moves_to_the_next_agent_and_the_report_has_what_each_cost() {
    let project = project();
    let run = project.run(&plan(&format!(
        r#"agent = ["cheap", "strong", "unused"]
        limits.attempts = 3
        agents.cheap.command = '{{spend}}; echo bad > a'
        agents.strong.command = '{{spend}}; {{spend}}; {{ echo good; cat; }} > a'
        agents.unused.command = "false"
        {PACKAGE}"#
    )));
    let run = run.exits(0);
    assert_eq!(
        agents(&run),
        ["cheap 1 $1", "strong 1 $2 succeeded", "unused 0 $0"]
    );
    assert!(result(&project, &run).contains("Another agent made that attempt"));
    let shown = project.ropewalk(&["show"]);
    shown
        .prints("cheap: 1 attempt, $1.00\n")
        .prints("strong: 1 attempt, $2.00, succeeded\n");
    project.ropewalk(&["log"]).prints(", by strong");
    project
        .ropewalk(&["check", "../plan.toml"])
        .prints("(cheap, then strong, then unused)");
}

#[test]
fn the_attempt_limit_holds_and_the_last_agent_makes_all_further_attempts() {
    let project = project();
    let run = project.run(&plan(&format!(
        r#"agent = ["cheap", "strong"]
        limits.attempts = 1
        agents.cheap.command = "exit 1"
        agents.strong.command = "[ $ROPEWALK_ATTEMPT = 3 ] && echo good > a"
        {PACKAGE}"#
    )));
    assert_eq!(agents(&run.exits(1)), ["cheap 1 $0", "strong 0 $0"]);
    let run = project.ropewalk(&["resume", "--attempts", "3", "--json"]);
    assert_eq!(
        agents(&run.exits(0)),
        ["cheap 1 $0", "strong 2 $0 succeeded"]
    );
}

#[test]
fn an_objection_of_the_judge_moves_to_the_next_agent_too() {
    let run = project().run(&plan(&format!(
        r#"agent = ["cheap", "strong"]
        judge = "wise"
        agents.cheap.command = "echo good enough > a"
        agents.strong.command = "grep -q 'It is rough' && echo good > a"
        agents.wise.command = '''
        if grep -q enough a; then printf 'It is rough.\nVERDICT: reject'
        else echo VERDICT: accept; fi'''
        {PACKAGE}"#
    )));
    assert_eq!(
        agents(&run.exits(0)),
        ["cheap 1 $0", "strong 1 $0 succeeded"]
    );
}

#[test]
fn neither_an_interruption_nor_a_message_moves_to_the_next_agent() {
    let project = project();
    let run = project.start(&plan(&format!(
        r#"agent = ["cheap", "strong"]
        agents.cheap.command = '{{spend}}; {{wait}}; echo good > a'
        agents.strong.command = "false"
        {PACKAGE}"#
    )));
    project.wait_for_events(1, "usage_reported");
    project
        .ropewalk(&["tell", "--package", "a", "Be brief"])
        .exits(0);
    project.wait_for_events(2, "usage_reported");
    run.press_ctrl_c();
    run.wait().exits(130);
    project.write_flag();
    let run = project.ropewalk(&["resume", "--json"]).exits(0);
    assert_eq!(agents(&run), ["cheap 3 $3 succeeded", "strong 0 $0"]);
}

#[test]
fn an_approved_change_is_credited_to_the_agent_that_made_it() {
    let project = project();
    let run = project.run(&plan(&format!(
        r#"agent = ["cheap", "strong"]
        limits.attempts = 1
        agents.cheap.command = "echo good | tee stray > a"
        agents.strong.command = "false"
        {PACKAGE}"#
    )));
    run.exits(1);
    project.ropewalk(&["approve"]).exits(0);
    let run = project.ropewalk(&["resume", "--json"]).exits(0);
    assert_eq!(agents(&run), ["cheap 1 $0 succeeded", "strong 0 $0"]);
}

#[test]
fn each_agent_has_only_its_own_grants() {
    let project = project()
        .with_env("FOR_CHEAP", "1")
        .with_env("FOR_STRONG", "2");
    let run = project.run(&plan(&format!(
        r#"agent = ["cheap", "strong"]
        agents.cheap = {{ command = "echo ${{FOR_STRONG:+good}} > a", sandbox.env = ["FOR_CHEAP"] }}
        agents.strong = {{ command = "echo good $FOR_CHEAP$FOR_STRONG > a", sandbox.env = [
            "FOR_STRONG"] }}
        {PACKAGE}"#
    )));
    assert_eq!(result(&project, &run.exits(0)), "good 2");
}

#[test]
fn a_run_is_refused_before_any_work_if_a_later_agent_lacks_its_key() {
    let project = project();
    let run = project.run(&plan(&format!(
        r#"agent = ["cheap", "strong"]
        agents.cheap.command = "echo good > a"
        agents.strong = {{ provider = "anthropic", model = "m" }}
        {PACKAGE}"#
    )));
    run.exits(2).prints("agent strong");
    assert!(project.run_ids().is_empty());
}

/// Both agents run the same program, which could therefore load the other's conversation.
#[test]
fn the_next_agent_gets_the_edits_but_not_the_conversation_and_a_revision_stays_with_it() {
    let code = "open('a', 'a').write(env.get('WORD', 'bad') + str(len(history)) + ' ')";
    let program = format!("'''exec python3 agent.py \"{code}\"'''");
    let project = project().with_env("WORD", "good");
    let run = project.run(&plan(&format!(
        r#"agent = ["cheap", "cheap", "strong"]
        limits.attempts = 3
        agents.cheap.acp = {program}
        agents.strong = {{ acp = {program}, sandbox.env = ["WORD"] }}
        {PACKAGE}"#
    )));
    assert_eq!(result(&project, &run.exits(0)), "bad1 bad2 good1");

    let revised = project.ropewalk(&["revise", "--package", "a", "More", "--json"]);
    let revised = revised.exits(0);
    assert_eq!(result(&project, &revised), "bad1 bad2 good1 good2");
    assert_eq!(agents(&revised), ["cheap 0 $0", "strong 1 $0 succeeded"]);
}

#[test]
fn the_last_agent_drafts_the_plan_and_the_draft_cannot_list_an_agent_with_other_grants() {
    let project = project();
    project.write(
        "ropewalk.toml",
        r#"agent = ["cheap", "strong"]
        judge = false
        checks.good.run = "! grep -qs bad a"
        agents.cheap.command = "echo bad > a"
        agents.other = { command = "true", sandbox.env = ["CI"] }
        agents.strong.command = '''
        package='id = "a", task = "Write", writes = ["a"], checks = ["good"]'
        if [ "$ROPEWALK_ROLE" != planner ]; then echo good > a
        elif grep -q "grants of its own"; then echo "packages = [{ $package }]"
        else echo "packages = [{ $package, agent = ['cheap', 'other'] }]"; fi'''"#,
    );
    project.ropewalk(&["trust"]).exits(0);
    let run = project.ropewalk(&["run", "--goal", "Write a", "--yes", "--json"]);
    assert_eq!(
        agents(&run.exits(0)),
        ["cheap 1 $0", "strong 1 $0 succeeded"]
    );
    assert_eq!(project.events_of_kind("answer_refused").len(), 1);
}

#[test]
fn in_the_example_the_list_is_cheaper_on_easy_work_and_more_expensive_on_hard_work() {
    let example = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/examples/cheap-first/experiment.toml"
    );
    let results = project().ropewalk(&["experiment", example, "--json"]);
    let results = results.exits(0).json();
    let summary = |arm: usize| {
        let arm = &results["arms"][arm];
        let cost = |plan: usize| &arm["plans"][plan]["usd_micros"];
        json!([arm["name"], arm["verified"], cost(0), cost(1)])
    };
    assert_eq!(summary(0), json!(["strong", 18, 9 * 300_000, 9 * 100_000]));
    assert_eq!(
        summary(1),
        json!(["cheap-first", 18, 9 * 130_000, 9 * 110_000])
    );
}

#[test]
fn the_warning_about_too_few_attempts_goes_once_they_are_raised() {
    let project = project();
    let failed = project.run(&plan(
        r#"agent = ["cheap", "strong"]
        limits.attempts = 1
        agents.cheap.command = "false"
        agents.strong.command = "echo good > a"
        checks.made.run = "cat a"
        packages = [{ id = "a", writes = ["a"] }]"#,
    ));
    failed.exits(1).prints("never gets to the agent strong");
    let resumed = project.ropewalk(&["resume", "--attempts", "2", "--json"]);
    assert_eq!(resumed.exits(0).json()["notices"], serde_json::json!([]));
}
