//! The built-in agent in a list of agents, as a comparer, and in several rounds of review.

use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider};
use serde_json::json;

use super::{
    PACKAGE, VALUE_IS_TWO, create, edit, finish, fix, inspect, model_then_fix, plan_for, project,
    sent,
};

/// Builds a plan with the list of agents `a` and `b`, which have the same model and settings.
fn plan_with_list(model: &ScriptedProvider, rest: &str) -> String {
    let plan = plan_for(model, "", rest);
    let (_, table) = plan.split_once("[agents.a]").unwrap();
    format!("{plan}[agents.b]{table}")
        .replace("agent = 'a'", "agent = ['a', 'b']")
        .replace("attempts = 1", "attempts = 2")
}

fn abstain() -> ScriptStep {
    ScriptStep::tool("abstain", json!({"reason": "It is too hard for me."}))
}

#[test]
fn an_agent_that_gives_up_hands_over_to_the_next_one_unless_it_is_the_last() {
    let rest = format!("{VALUE_IS_TWO}{PACKAGE}");
    let model = model_then_fix([abstain()]);
    let run = project(&[]).run(&plan_with_list(&model, &rest)).exits(0);
    assert_eq!(run.package("p")["agents"][1]["succeeded"], true);

    let model = model_then_fix([abstain(), abstain()]);
    let plan = plan_with_list(&model, &rest).replace("attempts = 2", "attempts = 3");
    let package = project(&[]).run(&plan).exits(1).package("p");
    assert_eq!(package["reason"], "abstained");
    assert_eq!(package["attempts"], 2);
}

#[test]
fn the_next_agent_is_not_sent_the_turns_of_the_one_before() {
    // The first agent finishes without a change, after it has read a file.
    let model = model_then_fix([inspect("other.txt"), finish()]);
    let plan = plan_with_list(&model, &format!("{VALUE_IS_TWO}{PACKAGE}"));
    project(&[]).run(&plan).exits(0);
    let requests = model.requests();
    assert!(sent(&requests[1]).contains("other 1"));
    let last = sent(requests.last().unwrap());
    assert!(last.contains("Another agent made") && !last.contains("other 1"));
}

#[test]
fn a_comparer_cannot_write_and_its_choice_counts() {
    let answer = ScriptStep::tool("finish", json!({"summary": "It is clearer.\nBEST: B"}));
    let verdict = ScriptStep::tool("finish", json!({"summary": "VERDICT: accept"}));
    let model = ScriptedProvider::start([create("new.txt", "x"), answer, verdict]);
    let rest = format!(
        "judge = 'a'\ncandidates = 2\n{VALUE_IS_TWO}{PACKAGE}\
         command = 'echo 2 $ROPEWALK_CANDIDATE > p.txt'"
    );
    let project = project(&[]);
    let run = project.run(&plan_for(&model, "", &rest)).exits(0);
    let shown = &project.events_of_kind("candidates_compared")[0]["shown"];
    assert_eq!(run.package("p")["candidates"]["chosen"], shown[1]);
    assert!(project.events_of_kind("effect_applied").is_empty());
}

#[test]
fn each_round_of_review_is_a_new_task_even_on_the_same_files() {
    let revise = |new| [inspect("p.txt"), edit("p.txt", "value", new), finish()];
    let model = ScriptedProvider::start(
        fix()
            .into_iter()
            .chain(revise("worse"))
            .chain(revise("value,")),
    );
    let rest = format!(
        "reviewer = 'critic'\nagents.critic.command = 'echo Add a comma'\n\
         checks.named.run = 'grep -q value p.txt'\n{VALUE_IS_TWO}{PACKAGE}"
    );
    let project = project(&[]);
    let plan = plan_for(&model, "", &rest).replace("attempts = 1", "attempts = 3");
    let run = project.run(&plan).exits(0);
    assert_eq!(project.file_at(&run.json()["commit"], "p.txt"), "value, 2");
}
