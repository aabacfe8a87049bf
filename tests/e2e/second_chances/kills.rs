//! Kills a run that uses every kind of second chance at each of its events, and resumes it.

use super::candidates::PREFER_NEAT;
use super::reviews::fix_with_separate_test;
use super::{plan, project, result};
use crate::harness::{CAN_USE_STRACE, at_each, can_run};

/// Both candidates of `cheap` fail. The judge prefers the second candidate of `strong`. Of its
/// revisions, the first is adopted, the second is discarded and the third is adopted.
fn every_second_chance() -> String {
    plan(&format!(
        r#"agent = ["cheap", "strong"]
        candidates = 2
        reviewer = "critic"
        judge = "wise"
        limits = {{ attempts = 5, jobs = 1 }}
        agents.cheap.command = "echo bad > a"
        agents.strong.command = '''
        case $ROPEWALK_ATTEMPT$ROPEWALK_CANDIDATE in
          21) echo plain ;; 22) echo neat ;; 31) echo neater ;; 41) echo bad ;; 51) echo neatest ;;
        esac > a'''
        agents.critic.command = "echo Improve it"
        agents.wise.command = '''
        prompt=$(cat); [ $ROPEWALK_ROLE = judge ] && echo VERDICT: accept || {PREFER_NEAT}
        '''
        checks.sound.run = "! grep -qs bad a"
        packages = [{{ id = "a", writes = ["a"], checks = ["sound"] }}]"#
    ))
}

#[test]
fn a_kill_after_any_event_changes_no_decision() {
    if !can_run(CAN_USE_STRACE) {
        return;
    }
    let plan = every_second_chance();
    let undisturbed = project();
    undisturbed.run(&plan).exits(0);
    at_each(&undisturbed.events(), |event| {
        let project = project();
        let command = format!("run {}", project.write_plan(&plan));
        if project.kill_at(event, true, &command).is_none() {
            return false;
        }
        project.assert_nothing_is_left();
        let run = project.ropewalk(&["resume", "--json"]).exits(0);
        assert_eq!(result(&project, &run), "neatest");
        let package = run.package("a");
        assert_eq!(package["attempts"], 2);
        assert_eq!(package["agents"][1]["succeeded"], true);
        assert_eq!(package["candidates"]["chosen"], 2);
        assert_eq!(package["revisions"], 3);
        assert_eq!(project.events_of_kind("review_given").len(), 2);
        true
    });
}

#[test]
fn a_kill_while_a_revision_is_undone_loses_no_work() {
    if !can_run(CAN_USE_STRACE) {
        return;
    }
    let limits = "limits = { attempts = 1, jobs = 1 }";
    let plan = fix_with_separate_test(["long fix", "short", "unused"], limits);
    let undisturbed = project();
    undisturbed.run(&plan).exits(0);
    let mut events = undisturbed.events();
    let adoption = events
        .iter()
        .position(|event| event["kind"] == "review_settled");
    events.drain(..adoption.unwrap());
    at_each(&events, |event| {
        let project = project();
        let command = format!("run {}", project.write_plan(&plan));
        if project.kill_at(event, true, &command).is_none() {
            return false;
        }
        let run = project.ropewalk(&["resume", "--json"]).exits(0);
        assert_eq!(result(&project, &run), "long fix");
        assert_eq!(run.package("a")["attempts"], 1);
        true
    });
}
