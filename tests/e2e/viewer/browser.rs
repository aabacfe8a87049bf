//! Runs the scenes of `page/tests/scenes/` in a browser.

use super::Ui;
use crate::harness::{BackgroundProcess, Project, can_run};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/page");
pub(super) const MARKUP: &str = "</script><!--<script><img src=x onerror=alert(1)>";

/// `first` passes at once. `second` depends on `first`, and waits for the flag file.
pub(super) const TWO_STEPS: &str = r#"
goal = "Two steps"
sandbox.reads = ["{flag}"]
checks.ok.run = "test -s first"
packages = [
  { id = "first", writes = ["first"], command = "echo 1 > first" },
  { id = "second", needs = ["first"], writes = ["second"],
    command = "until [ -s {flag} ]; do sleep 0.05; done; cp first second" },
]
"#;

/// Set this to `firefox` to run the scenes in Firefox, and not in Chromium.
const BROWSER_VARIABLE: &str = "ROPEWALK_TEST_BROWSER";

fn browser() -> String {
    std::env::var(BROWSER_VARIABLE).unwrap_or_else(|_| "chromium".to_owned())
}

pub(super) fn has_browser() -> bool {
    let program = match browser().as_str() {
        "chromium" => "chromium",
        "firefox" => "firefox-esr",
        other => panic!("{BROWSER_VARIABLE} must be chromium or firefox, not {other}"),
    };
    can_run(&format!(
        "command -v {program} && command -v node && test -d '{PAGE}/node_modules/playwright-core'"
    ))
}

/// Runs the named scenario from `page/tests/scenes/` on each of these pages.
#[track_caller]
pub(super) fn run_scenario(project: &Project, scenario: &str, urls: &[&str]) {
    let mut node = project.command("node");
    node.arg(format!("{PAGE}/tests/play.js"))
        .arg(scenario)
        .args(urls)
        .env("ROPEWALK", env!("CARGO_BIN_EXE_ropewalk"))
        .env(BROWSER_VARIABLE, browser())
        .env("CUE", project.sibling_path("flag"));
    BackgroundProcess::start(&mut node).wait().exits(0);
}

/// Runs a scenario on the latest run's live page, and on the page that `show --html` saves.
#[track_caller]
pub(super) fn run_scenario_on_both_pages(project: &Project, scenario: &str) {
    project
        .ropewalk(&["show", "--html", "../run.html"])
        .exits(0);
    let saved = format!("file://{}", project.sibling_path("run.html").display());
    run_scenario(project, scenario, &[&Ui::start(project).url, &saved]);
}
