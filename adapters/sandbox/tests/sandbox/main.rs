//! Tests the sandbox with real processes in every tier. The tests create the files and servers that
//! their commands try to reach.

mod files;
mod fixture;
mod layers;
mod limits;
mod network;
mod ordinary_tools;
mod processes;
mod terminals;
mod toolchains;

use std::io::Write;
use std::os::unix::process::CommandExt;

use ropewalk_sandbox::probe;
use ropewalk_types::Isolation;

use crate::fixture::{Fixture, HELPER_VARIABLE, clean_command, helper, is_root};

#[test]
fn every_test_passes_for_an_unprivileged_user_too() {
    const NOBODY: u32 = 65_534;
    if !is_root() {
        let reason = "the other tests are already running as an unprivileged user";
        let _ = writeln!(std::io::stderr(), "skipped: {reason}");
        return;
    }
    // The programs are copied, because that user may not be able to read the build directory.
    let dir = tempfile::tempdir().unwrap();
    let tests = dir.path().join("tests");
    let helper_copy = dir.path().join("helper");
    let mut copy = std::process::Command::new("/bin/sh");
    copy.env_clear().args([
        "-c",
        r#"cp "$0" tests && cp "$1" helper && chmod -R a+rX ."#,
    ]);
    assert!(
        copy.arg(std::env::current_exe().unwrap())
            .arg(helper())
            .current_dir(&dir)
            .status()
            .unwrap()
            .success()
    );
    let mut command = clean_command(&tests);
    command
        .args(["--skip", "installed_here"])
        .env(HELPER_VARIABLE, helper_copy);
    let output = command
        .current_dir("/")
        .uid(NOBODY)
        .gid(NOBODY)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stdout)
    );
}

#[test]
fn the_probe_leaves_nothing_behind_and_says_why_a_state_directory_is_unusable() {
    for fixture in Fixture::for_tiers(&[Isolation::Namespaces]) {
        let state = fixture.dir("probed");
        let support = probe(&helper(), &state);
        assert_eq!(support.isolation, Isolation::Namespaces);
        assert_eq!(state.read_dir().unwrap().count(), 0);

        let support = probe(&helper(), &state.join("missing"));
        assert_ne!(support.isolation, Isolation::Namespaces);
        let missing = support
            .findings
            .iter()
            .find_map(|finding| finding.missing.as_ref())
            .unwrap();
        assert!(
            missing.cause.contains("missing") && missing.fix.contains("ROPEWALK_HOME"),
            "{missing:?}"
        );
    }
}

#[tokio::test]
async fn where_namespaces_are_refused_the_probe_falls_back_and_gives_a_fix() {
    // The sandbox itself refuses to create namespaces, so the probe runs inside it.
    for fixture in Fixture::for_tiers(&[Isolation::Namespaces]) {
        let tests = std::env::current_exe().unwrap();
        let program = tests.display();
        let helper_path = helper().display().to_string();
        let mut command = fixture.command(format!(
            "{HELPER_VARIABLE}='{helper_path}' '{program}' --ignored --exact probing"
        ));
        command.grants.reads = vec![tests, helper()];
        assert!(fixture.output(command).await.contains("1 passed"));
    }
}

#[test]
#[ignore = "run inside a sandbox by another test"]
fn probing() {
    let support = probe(&helper(), "/tmp".as_ref());
    assert_eq!(support.isolation, Isolation::Landlock);
    let missing = support.findings[0].missing.as_ref().unwrap();
    assert!(
        missing.cause.contains("create namespaces") && !missing.fix.is_empty(),
        "{missing:?}"
    );
}
