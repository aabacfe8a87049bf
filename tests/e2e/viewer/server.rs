//! Who may use the viewer's HTTP routes, and how its page is saved. These tests need no browser.

use serde_json::{Value, json};

use super::{Ui, VIOLATING_PLAN};
use crate::harness::{Daemon, Postgres, Project};

#[test]
fn every_route_refuses_a_foreign_host_or_origin_even_with_the_token() {
    let project = Project::new(&[]);
    let ui = Ui::start(&project);
    let own = ui.address();
    for (headers, is_refused) in [
        (format!("host: {own}\r\norigin: http://{own}"), false),
        (
            "host: localhost:1\r\norigin: http://localhost:1".to_owned(),
            false,
        ),
        ("host: [::1]:1".to_owned(), false),
        (format!("host: {own}\r\norigin: http://127.0.0.1:1"), true),
        (format!("host: {own}\r\norigin: null"), true),
        (
            "host: site.example\r\norigin: http://site.example".to_owned(),
            true,
        ),
        ("host: 127.0.0.1.example".to_owned(), true),
    ] {
        let headers = format!("{headers}\r\nauthorization: Bearer {}", ui.token());
        let requests = [
            "GET /",
            "GET /ui/runs",
            "POST /ui/runs/abcd/cancel",
            "GET /nothing",
        ];
        let expected = if is_refused {
            [403; 4]
        } else {
            [200, 200, 404, 404]
        };
        assert_eq!(
            requests.map(|request| ui.send(request, &headers).0),
            expected,
            "{headers}"
        );
    }
}

#[test]
fn a_saved_page_is_private_and_announced_or_goes_to_standard_output_alone() {
    let project = Project::new(&[]);
    project.run(VIOLATING_PLAN).exits(1);
    let saved = project
        .ropewalk(&["show", "--html", "../run.html"])
        .exits(0);
    assert!(
        saved.stderr.starts_with("Wrote run ") && saved.stderr.contains("../run.html"),
        "{saved}"
    );
    assert_eq!(project.sh("stat -c %a ../run.html"), "600");
    let page = project.ropewalk(&["show", "--html", "-"]).exits(0).stdout;
    assert!(page.starts_with("<!DOCTYPE html>") && page.trim_end().ends_with("</html>"));
    assert!(!project.root().join("-").exists());
}

fn assert_tenants_are_isolated(project: Project) {
    let policy = format!(
        "[tenants.web]\nrepositories = [{:?}]\nagents = ['command']\n[tenants.data]",
        project.root()
    );
    project.write("../policy.toml", policy);
    project
        .ropewalk(&["policy", "set", "../policy.toml"])
        .exits(0);
    let [web, data] = ["web", "data"].map(|it| project.sh(&format!("$ROPEWALK token create {it}")));
    project
        .run(&VIOLATING_PLAN.replace("echo 1", "echo private; echo 1"))
        .exits(1);
    let private = project.events_of_kind("attempt_ended")[0]["output"]
        .as_str()
        .unwrap()
        .to_owned();

    let daemon = Daemon::start(&project, &[]);
    let ui = Ui::start(&project);
    let request = json!({ "repository": project.root(), "plan": VIOLATING_PLAN }).to_string();
    let run = daemon
        .call(&web, "POST /v1/runs", &request)
        .assert_is(201, "")
        .json()["run"]
        .as_str()
        .unwrap()
        .to_owned();
    project.ropewalk(&["wait", &run]).exits(1);

    let listed = |token| {
        serde_json::from_str::<Value>(&ui.call(token, "GET /ui/runs").1).unwrap()["runs"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!([listed(ui.token()), listed(&web), listed(&data)], [2, 1, 0]);
    for (method, path, status) in [
        ("GET", "overview", 200),
        ("GET", "lanes/0", 200),
        ("POST", "cancel", 409),
    ] {
        let request = format!("{method} /ui/runs/{run}/{path}");
        assert_eq!(
            [&web, &data, "unknown"].map(|token| ui.call(token, &request).0),
            [status, 404, 401]
        );
    }
    assert_eq!(
        ui.call(&web, &format!("GET /ui/runs/{run}/texts/{private}"))
            .0,
        404
    );
    assert_eq!(ui.call(&web, "GET /ui/queue").0, 200);
    let needing_user = |token| {
        let session: Value = serde_json::from_str(&ui.call(token, "GET /ui/session").1).unwrap();
        session["runs_needing_user"].as_u64().unwrap()
    };
    assert_eq!([ui.token(), &web, &data].map(needing_user), [2, 1, 0]);
    let dismiss = format!("POST /ui/runs/{run}/dismiss");
    assert_eq!([&data, &web].map(|it| ui.call(it, &dismiss).0), [404, 204]);
    assert_eq!([ui.token(), &web].map(needing_user), [1, 0]);
}

#[test]
fn a_tenant_sees_only_its_own_runs_and_texts_on_sqlite() {
    assert_tenants_are_isolated(Project::new(&[]));
}

#[test]
fn a_tenant_sees_only_its_own_runs_and_texts_on_postgresql() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    assert_tenants_are_isolated(Project::new(&[]).with_env("ROPEWALK_DATABASE_URL", &postgres.url));
}
