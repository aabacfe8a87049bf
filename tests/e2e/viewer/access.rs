//! What the page shows when its token, its server or its link is wrong.

use serde_json::json;

use super::browser::{has_browser, run_scenario};
use super::{Ui, VIOLATING_PLAN};
use crate::harness::{Daemon, Project};

#[test]
fn nothing_of_a_tenant_stays_on_screen_once_its_token_is_replaced_or_revoked() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    let policy = format!(
        "[tenants.web]\nrepositories = [{:?}]\nagents = ['command']\n[tenants.data]",
        project.root()
    );
    project.write("../policy.toml", policy);
    let token = project.sh("$ROPEWALK policy set ../policy.toml >&2; $ROPEWALK token create web");
    let plan = VIOLATING_PLAN.replace("Stray", "Private to web");
    let request = json!({ "repository": project.root(), "plan": plan }).to_string();
    let daemon = Daemon::start(&project, &[]);
    daemon
        .call(&token, "POST /v1/runs", &request)
        .assert_is(201, "");
    run_scenario(&project, "tenants", &[&Ui::start(&project).url]);
}

#[test]
fn the_page_says_what_to_do_when_its_server_stops_or_restarts() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    project.run(VIOLATING_PLAN).exits(1);
    run_scenario(&project, "restart", &[&Ui::start(&project).url]);
}

#[test]
fn a_load_that_failed_is_repeated() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    project.run(VIOLATING_PLAN).exits(1);
    let ui = Ui::start(&project);
    run_scenario(&project, "retry", &[&ui.url]);
    run_scenario(&project, "listsRetry", &[&ui.url]);
}

#[test]
fn a_saved_file_does_not_obey_a_link_to_another_run() {
    if !has_browser() {
        return;
    }
    let project = Project::new(&[]);
    project.run(VIOLATING_PLAN).exits(1);
    project.sh("$ROPEWALK show --html ../run.html");
    let saved = format!("file://{}", project.sibling_path("run.html").display());
    run_scenario(&project, "foreignLink", &[&saved]);
}
