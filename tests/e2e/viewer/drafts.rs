//! Typing a goal into the page, reading the drafted plan, and starting it. The agent is a script.

use serde_json::{Value, json};

use super::Ui;
use super::browser::{has_browser, run_scenario};
use crate::harness::{Project, wait_until};

/// The planner waits for the flag file. A worker writes the file that its task names.
fn project() -> Project {
    let project = Project::new(&[("value", "1\n")]);
    let settings = format!(
        r#"
        agent = "scripted"
        judge = false
        sandbox.reads = [{flag:?}]
        checks.project.run = "test -s value"
        agents.scripted.command = '''
        cat > /dev/null
        case $ROPEWALK_ROLE in
        planner)
            until [ -s {flag:?} ]; do sleep 0.05; done
            echo '```toml'
            echo 'criteria = [{{ id = "kept", text = "It has a value", checks = ["project"] }}]'
            echo 'packages = [{{ id = "value", task = "Raise it", writes = ["value"] }},'
            echo '  {{ id = "notes", task = "Note it", writes = ["notes"], needs = ["value"] }}]'
            echo '```';;
        *) echo 2 > "$ROPEWALK_PACKAGE";;
        esac
        '''
        "#,
        flag = project.sibling_path("flag"),
    );
    project.commit(&[("ropewalk.toml", &settings)]);
    project
}

fn trusted_project() -> Project {
    let project = project();
    project.ropewalk(&["trust"]).exits(0);
    project
}

#[test]
fn a_goal_becomes_a_plan_that_runs_as_it_was_shown() {
    if !has_browser() {
        return;
    }
    let project = project();
    run_scenario(&project, "goalToRun", &[&Ui::start(&project).url]);
    let report = project.ropewalk(&["show", "--json"]).exits(0).json();
    assert_eq!(project.run_ids().len(), 1);
    assert_eq!(report["goal"], "Raise <b>the</b> value\nand note it");
    assert_eq!(
        project.files_at(&report["commit"]),
        ["notes", "ropewalk.toml", "value"]
    );
    assert_eq!(project.events_of_kind("plan_drafted").len(), 1);
}

#[test]
fn a_draft_from_the_command_line_can_be_discarded() {
    if !has_browser() {
        return;
    }
    let project = trusted_project();
    project.write_flag();
    project.ropewalk(&["plan", "Raise the value"]).exits(0);
    run_scenario(&project, "discardDraft", &[&Ui::start(&project).url]);
    assert!(project.branches().is_empty());
}

#[test]
fn a_draft_takes_only_a_goal_and_only_from_the_operator() {
    let project = trusted_project();
    let tenant = project.sh(
        "echo '[tenants.web]' > ../policy.toml; $ROPEWALK policy set ../policy.toml >&2
         $ROPEWALK token create web",
    );
    let ui = Ui::start(&project);
    for (body, status) in [
        (json!({"goal": "g", "sandbox": {"network": ["*"]}}), 400),
        (json!({"goal": " \r\n"}), 422),
        (json!({"goal": "g".repeat(100_001)}), 422),
    ] {
        let response = ui.call_as_operator("POST /ui/drafts", &body.to_string());
        assert_eq!(response.0, status, "{}", response.1);
    }
    let as_tenant = |request, body| ui.call_with_body(&tenant, request, body).0;
    assert_eq!(as_tenant("GET /ui/checkout", ""), 403);
    assert_eq!(as_tenant("POST /ui/drafts", r#"{"goal": "g"}"#), 403);
    assert_eq!(as_tenant("POST /ui/runs/a/start", r#"{"events": 1}"#), 403);
    assert!(project.run_ids().is_empty());
}

#[test]
fn a_draft_outlives_the_server_and_starts_only_if_it_has_not_changed() {
    let project = trusted_project();
    let ui = Ui::start(&project);
    let (_, created) = ui.call_as_operator("POST /ui/drafts", r#"{"goal": "Raise it"}"#);
    let created: Value = serde_json::from_str(&created).unwrap();
    let run = created["run"].as_str().unwrap();
    ui.process.press_ctrl_c();
    ui.process.wait().exits(0);
    project.write_flag();
    let has_state = |state| project.ropewalk(&["list"]).stdout.contains(state);
    wait_until("the draft", || has_state("drafted"));

    let ui = Ui::start(&project);
    let start = |events: usize| {
        let body = json!({ "events": events }).to_string();
        ui.call_as_operator(&format!("POST /ui/runs/{run}/start"), &body)
            .0
    };
    let shown = project.events().len();
    project.ropewalk(&["cancel", "--package", "notes"]).exits(0);
    assert_eq!(start(shown), 409);
    let changed = project.events().len();
    assert_eq!(start(changed), 204);
    assert_eq!(start(changed), 409);
    wait_until("the verdict", || has_state("failed"));
}
