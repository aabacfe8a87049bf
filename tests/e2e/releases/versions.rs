//! The versions that a run records, and that a bundle's admission pins.

use serde_json::json;

use super::{GOOD, bundle_running, plan, project};
use crate::harness::PATH;

#[test]
fn a_run_says_so_if_its_toolchains_are_not_those_that_its_bundle_was_admitted_with() {
    let project = project();
    project.sh("mkdir ../tools");
    let path = format!("{PATH}:{}", project.sibling_path("tools").display());
    let project = project.with_env("PATH", &path);
    project.add_bundle("first", &bundle_running(GOOD));
    let admit = ["admit", "first", "--suite", "../suite.toml", "--again"];
    project
        .bundle(&admit)
        .exits(0)
        .prints("It ran with evaluator 2");
    project.bundle(&["activate", "first"]).exits(0);
    let before = project.run(&plan("live")).exits(0).json();
    assert_eq!(before["notices"], json!([]));
    assert_eq!(
        before["versions"]["ropewalk"],
        json!([env!("CARGO_PKG_VERSION")])
    );

    project.sh("printf '#!/bin/sh' > ../tools/new && chmod +x ../tools/new");
    let after = project.run(&plan("live")).exits(0).json();
    assert_ne!(after["versions"], before["versions"]);
    let notice = after["notices"][0].as_str().unwrap();
    assert!(notice.starts_with("this run has toolchains"), "{notice}");

    project.bundle(&admit).exits(0);
    let admitted_again = project.run(&plan("live")).exits(0).json();
    assert_eq!(admitted_again["notices"], json!([]));
}
