//! What a run's page shows about times, costs, proofs, output and names, and how it handles the
//! focus. The scenes are in `page/tests/scenes/run-page.js`.

use super::Ui;
use super::browser::{TWO_STEPS, has_browser, run_scenario, run_scenario_on_both_pages};
use crate::harness::{BackgroundProcess, Project, wait_until};

/// Starts [`TWO_STEPS`], and waits until its second attempt has been silent for two seconds.
fn start_silent_attempt(project: &Project) -> BackgroundProcess {
    let run = project.start(TWO_STEPS);
    project.wait_for_events(2, "attempt_started");
    wait_until("the supervisor's heartbeats", || {
        let seen_at_ms = project.ropewalk(&["list", "--json"]).json()[0]["last_at_ms"].as_u64();
        let last_event_at_ms = project.events().pop().unwrap()["at_ms"].as_u64().unwrap();
        seen_at_ms >= Some(last_event_at_ms + 2000)
    });
    run
}

#[test]
fn a_cancellation_is_shown_at_the_time_that_it_came() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    let run = start_silent_attempt(&project);
    project.ropewalk(&["cancel"]);
    run.wait();
    run_scenario_on_both_pages(&project, "cancelTime");
}

#[test]
fn a_killed_attempt_keeps_its_time_and_is_named_after_the_resumption() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    let run = start_silent_attempt(&project);
    run.signal("KILL");
    run.wait();
    project.assert_nothing_is_left();
    let wall_ms = || {
        project.ropewalk(&["show", "--json"]).json()["wall_ms"]
            .as_u64()
            .unwrap()
    };
    let until_kill_ms = wall_ms();
    assert!(until_kill_ms >= 2000);
    project
        .ropewalk(&["show"])
        .prints("Not finished when the run stopped: the attempt of second");
    project.write_flag();
    run_scenario(&project, "killTime", &[&Ui::start(&project).url]);
    assert_eq!(project.events_of_kind("supervisor_lost").len(), 1);
    assert!(wall_ms() >= until_kill_ms);
}

#[test]
fn cost_ranks_whole_packages_and_the_chosen_candidate_is_marked() {
    if !has_browser() {
        return;
    }
    let plan = r#"
        goal = "Candidates"
        checks.second.run = "[ ! -e three ] || grep -q 2 three"
        [[packages]]
        id = "three"
        writes = ["three"]
        candidates = 3
        checks = ["second"]
        command = """echo '{"usd": 0.2}' >> $ROPEWALK_USAGE; echo $ROPEWALK_CANDIDATE > three"""
        [[packages]]
        id = "one"
        writes = ["one"]
        command = """echo '{"usd": 0.5}' >> $ROPEWALK_USAGE; touch one"""
    "#;
    let project = Project::new(&[]);
    project.run(plan).exits(0);
    project
        .ropewalk(&["show"])
        .prints("three (candidate 2 of 3)");
    run_scenario_on_both_pages(&project, "candidates");
}

#[test]
fn criteria_lists_of_agents_reviews_and_comparisons_are_shown() {
    if !has_browser() {
        return;
    }
    let plan = r#"
        goal = "Second chances"
        judge = "wise"
        limits.attempts = 4
        checks.done.run = "! grep -qs wrong listed"
        criteria = [{ id = "right", text = "Nothing is wrong", checks = ["done"] }]
        packages = [
          { id = "listed", writes = ["listed"], agent = ["cheap", "strong"], checks = ["done"] },
          { id = "reviewed", writes = ["reviewed"], agent = "writer", reviewer = "critic" },
          { id = "compared", writes = ["compared"], agent = "writer", candidates = 2 },
        ]
        [agents]
        cheap.command = "echo wrong > listed"
        strong.command = "echo right > listed"
        writer.command = "echo $ROPEWALK_ATTEMPT $ROPEWALK_CANDIDATE > $ROPEWALK_PACKAGE"
        critic.command = "grep -q ^2 reviewed && echo VERDICT: accept || echo Improve it"
        wise.command = "[ $ROPEWALK_ROLE = comparer ] && echo BEST: A || echo VERDICT: accept"
    "#;
    let project = Project::new(&[]);
    project.run(plan).exits(0);
    run_scenario_on_both_pages(&project, "secondChances");
}

#[test]
fn the_intended_failure_of_a_proof_is_never_shown_as_trouble() {
    if !has_browser() {
        return;
    }
    // The check passes, and so lets the gate close, only once the flag is written.
    let plan = r#"
        goal = "Prove it"
        limits.jobs = 4
        sandbox.reads = ["{flag}"]
        packages = [
          { id = "test", writes = ["expected"], command = "echo two > expected" },
          { id = "fix", needs = ["test"], writes = ["value"], command = "echo two > value" },
        ]
        [checks.proof]
        run = "cmp expected value && until [ -s {flag} ]; do sleep 0.05; done"
        expect = "fail-to-pass"
        written_by = "test"
    "#;
    let project = Project::new(&[("value", "one\n")]);
    let run = project.start(plan);
    project.wait_for_events(2, "package_passed");
    run_scenario(&project, "liveProof", &[&Ui::start(&project).url]);
    run.wait().exits(0);
}

#[test]
fn the_end_of_a_failures_output_is_in_sight_and_all_output_can_be_searched() {
    if !has_browser() {
        return;
    }
    let plan = r#"
        goal = "Long lines"
        limits.attempts = 1
        checks.ok.run = "true"
        [[packages]]
        id = "p"
        writes = ["p"]
        command = '''
          printf 'A \033[1mNeedle\033[0m in the output\n'
          for line in $(seq 40); do seq -s ' ' 200; done
          echo 'error: the real cause'; false'''
    "#;
    let project = Project::new(&[]);
    project.run(plan).exits(1);
    project.ropewalk(&["show"]).prints("error: the real cause");
    run_scenario_on_both_pages(&project, "longOutput");
}

#[test]
fn a_failure_at_the_end_of_a_long_graph_is_in_sight_without_scrolling() {
    if !has_browser() {
        return;
    }
    let package = |number| {
        let command = format!("touch {number}; test {number} != 20");
        format!("{{ id = 'p{number}', writes = ['{number}'], command = '{command}' }},")
    };
    let packages: String = (1..=20).map(package).collect();
    let project = Project::new(&[]);
    let plan = format!(
        "goal = 'Long'\ntopology = 'pipeline'\nlimits.attempts = 1\nchecks.ok.run = 'true'\n\
         packages = [{packages}]"
    );
    project.run(&plan).exits(1);
    run_scenario(&project, "failureInSight", &[&Ui::start(&project).url]);
}

#[test]
fn long_names_stay_apart_and_the_focus_follows_the_selection() {
    if !has_browser() {
        return;
    }
    let package = |number| {
        format!(
            "[[packages]]\nid = 'migrate-the-billing-service-handlers-0{number}'\n\
             writes = ['{number}']\n\
             command = \"\"\"echo '{{\"usd\": 0.1}}' >> $ROPEWALK_USAGE; touch {number}\"\"\"\n"
        )
    };
    let packages: String = (1..=3).map(package).collect();
    let project = Project::new(&[]);
    project
        .run(&format!(
            "goal = 'Names'\nchecks.ok.run = 'true'\n{packages}"
        ))
        .exits(0);
    run_scenario_on_both_pages(&project, "namesAndFocus");
}
