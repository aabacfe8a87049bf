//! Recognizes Cargo packages and workspaces.

use crate::files::Directory;
use crate::machine::Machine;
use crate::project::{CheckCandidate, Project, Tool};

/// Nextest reads the report's path only from a configuration file. A tool's configuration file is
/// used, because the project's own configuration still applies on top of it.
const NEXTEST_CONFIG: &str =
    "echo 'profile.ropewalk.junit.path = \"junit.xml\"' > \"$TMPDIR/nextest.toml\"";
const NEXTEST_RUN: &str = "\
    cargo nextest run --workspace --no-fail-fast --profile ropewalk \
    --tool-config-file \"ropewalk:$TMPDIR/nextest.toml\"";
/// A name in the report is a binary's id and a test's path, and either may contain `::`. So each
/// ending of the name that follows a `::` is passed to nextest as the exact name of a test.
const NEXTEST_NAMES: &str = "\
    awk '{ while (sub(/^[^:]*::/, \"\")) print }' \"$ROPEWALK_TESTS\" | tr '\\n' '\\0' | xargs -0";
const NEXTEST_REPORT: &str = "target/nextest/ropewalk/junit.xml";

/// Builds the dependencies. A compile error is ignored here, because the check reports it.
///
/// The workspace's own packages are then cleaned. Cargo does not notice every file that a macro or
/// a build script has read, and it keeps what a build script wrote, so their artifacts could go
/// stale. The compiler's incremental cache has no such gaps, so it is kept.
const WARMUP_STEPS: [&str; 4] = [
    "(cargo test --workspace --no-run || true)",
    "(mv target/debug/incremental target || true)",
    "cargo clean $(cargo tree --workspace --depth 0 --prefix none | awk 'NF { print \"-p\", $1 }')",
    "(mv target/incremental target/debug || true)",
];

pub(super) fn detect(directory: &Directory, machine: &dyn Machine) -> Option<Project> {
    let has_lockfile = directory.has("Cargo.lock");
    let is_workspace_member = directory.ancestor_has_any(&["Cargo.toml"]) && !has_lockfile;
    if !directory.has("Cargo.toml") || is_workspace_member {
        return None;
    }
    let setup = if has_lockfile {
        "cargo fetch --locked"
    } else {
        "cargo fetch"
    };
    let mut checks = test_checks(directory, machine);
    checks.extend(clippy_check(directory));
    let project = Project {
        setups: vec![directory.subshell_command(setup)],
        warmup: Some(directory.subshell_command(&WARMUP_STEPS.join(" &&\n"))),
        checks,
        formatters: vec![directory.subshell_command("cargo fmt --all")],
        ..Project::new(Tool::Cargo, directory)
    };
    Some(project.needing("cargo", machine))
}

/// Clippy comes with every toolchain, so it is a check only for a project that shows a use of it.
fn clippy_check(directory: &Directory) -> Option<CheckCandidate> {
    let uses_clippy = directory.has_any(&["clippy.toml", ".clippy.toml"])
        || directory.text("Cargo.toml")?.contains("lints.clippy")
        || directory.ci_mentions("clippy");
    let command = "cargo clippy --workspace -- -D warnings";
    uses_clippy.then(|| CheckCandidate::new("lint", directory, command))
}

fn test_checks(directory: &Directory, machine: &dyn Machine) -> Vec<CheckCandidate> {
    let mut test = CheckCandidate::tests("test", directory, "cargo test --workspace");
    if !machine.has_program("cargo-nextest") {
        return vec![test];
    }
    let all = format!("{NEXTEST_CONFIG} && {NEXTEST_RUN}");
    test.offer_junit(directory, &all, NEXTEST_REPORT);
    let only =
        format!("{NEXTEST_CONFIG} &&\n{NEXTEST_NAMES} {NEXTEST_RUN} --no-tests=pass -- --exact --");
    test.offer_only(directory, &only);

    // Nextest does not run doctests. They get a check of their own, so that they still run when
    // another test fails that is allowed to fail. `--doc` is an error if there is no library.
    let mut checks = vec![test];
    if directory
        .descendants()
        .any(|(path, _)| path.ends_with("src/lib.rs"))
    {
        let command = "cargo test --workspace --doc";
        checks.push(CheckCandidate::new("doctest", directory, command));
    }
    checks
}
