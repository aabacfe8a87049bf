//! The commands that inspect and clean up runs, the demo, and the examples.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use serde_json::json;

use crate::harness::{Project, can_run, wait_until};

const PLAN: &str = r#"
goal = "Greet twice"
checks.greeting.run = "cat hello"
packages = [
    { id = "hello", writes = ["hello"],
      command = "printf 'thinking\\033]0;title\\007\\n'; echo hello > hello" },
    { id = "bytes", writes = ["bytes"], needs = ["hello"], command = "printf '\\0\\377' > bytes" },
]
"#;

#[test]
fn the_demo_proves_a_fix_and_says_that_it_is_scripted() {
    let project = Project::new(&[]);
    project.sh("rm -rf .git");
    project
        .ropewalk(&["demo"])
        .exits(0)
        .prints("scripted")
        .prints("Proved")
        .prints("ropewalk merge");
}

#[test]
fn every_example_is_verified() {
    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")).unwrap();
    // Other tests cover the examples that are experiments, and the one for Prometheus.
    let examples = examples.map(|entry| entry.unwrap().path());
    let examples: Vec<_> = examples
        .filter(|path| !path.join("experiment.toml").exists() && !path.ends_with("prometheus"))
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        let project = Project::new(&[]).with_env("EXAMPLE", example.to_str().unwrap());
        project.sh(r#"cp -R "$EXAMPLE/repository/." ."#);
        project.commit(&[]);
        project
            .run(&fs::read_to_string(example.join("plan.toml")).unwrap())
            .exits(0);
    }
}

#[test]
fn check_draws_the_graph_and_runs_nothing() {
    let project = Project::new(&[]);
    project
        .ropewalk(&["check", project.write_plan(PLAN)])
        .exits(0)
        .prints("hello")
        .prints("bytes");
    let outline = project
        .ropewalk(&["check", project.write_plan(PLAN), "--json"])
        .exits(0);
    assert_eq!(outline.package_fields("id"), ["hello", "bytes"]);
    assert!(project.events().is_empty());
}

#[test]
fn show_and_list_find_runs_by_prefix_by_age_and_by_repository() {
    let project = Project::new(&[]);
    let [first, second] = [(); 2].map(|()| project.run(PLAN).exits(0).json());
    let prefix = &first["run"].as_str().unwrap()[..8];
    assert_eq!(
        project.ropewalk(&["show", "--json"]).exits(0).json(),
        second
    );
    assert_eq!(
        project
            .ropewalk(&["show", prefix, "--json"])
            .exits(0)
            .json(),
        first
    );
    project
        .ropewalk(&["show", "nothing"])
        .exits(2)
        .prints("ropewalk list");
    project
        .ropewalk(&["list"])
        .exits(0)
        .prints(prefix)
        .prints("Greet twice");
    let listed = project.ropewalk(&["list", "--json"]).json();
    assert_eq!(
        [&listed[0]["run"], &listed[1]["run"]],
        [&second["run"], &first["run"]]
    );

    project.sh("git clone -q . ../other");
    assert_eq!(project.sh("cd ../other; $ROPEWALK list --json"), "[]");
    assert!(
        project
            .sh("cd ../other; $ROPEWALK list --all")
            .contains(prefix)
    );
}

#[test]
fn the_log_numbers_each_session_from_one_and_escapes_an_agents_output() {
    let project = Project::new(&[]);
    let run = project.run(PLAN).exits(0);
    let mut counts = HashMap::new();
    for event in project.events() {
        let count = counts.entry(event["session"].clone()).or_insert(0);
        *count += 1;
        assert_eq!(event["seq"], json!(count));
    }
    assert!(
        run.package_fields("session")
            .iter()
            .all(|session| counts.contains_key(session))
    );
    let log = project
        .ropewalk(&["log", "--full", "--package", "hello"])
        .exits(0)
        .prints("thinking");
    assert!(
        !log.stdout.contains(['\u{1b}', '\u{7}']) && !log.stdout.contains("bytes"),
        "{log}"
    );
    project
        .ropewalk(&["log", "--package", "helo"])
        .exits(2)
        .prints("hello");
}

#[test]
fn diff_prints_a_patch_that_gives_the_verified_tree() {
    let project = Project::new(&[]);
    let commit = project.run(PLAN).exits(0).json()["commit"].clone();
    project.sh(&format!(
        "$ROPEWALK diff | git apply --index; git diff --cached --exit-code {commit}"
    ));
    assert!(
        !project
            .ropewalk(&["diff", "--package", "bytes"])
            .exits(0)
            .prints("b/bytes")
            .stdout
            .contains("hello")
    );
}

#[test]
fn doctor_names_the_tier_that_a_run_gets() {
    let project = Project::new(&[]);
    let tier = project.ropewalk(&["doctor", "--json"]).exits(0).json()["isolation"].clone();
    project
        .ropewalk(&["doctor"])
        .exits(0)
        .prints(tier.as_str().unwrap());
    assert_eq!(project.run(PLAN).exits(0).json()["isolation"], tier);
}

#[test]
fn clean_removes_the_cached_base_and_keeps_the_commits_and_the_log() {
    let project = Project::new(&[("large", &"x".repeat(1 << 20))]);
    let report = project.run(PLAN).exits(0).json();
    let freed_bytes = || {
        project.ropewalk(&["clean", "--json"]).exits(0).json()["freed_bytes"]
            .as_u64()
            .unwrap()
    };
    assert!(freed_bytes() >= 1 << 20);
    assert_eq!(freed_bytes(), 0);
    assert_eq!(project.ropewalk(&["show", "--json"]).json(), report);
    project.sh("git gc -q --prune=now");
    assert_eq!(
        project.file_at(&report["packages"][0]["commit"], "hello"),
        "hello"
    );
    project.run(PLAN).exits(0);
}

#[test]
fn a_terminal_gets_a_live_line_for_each_package_and_a_pipe_gets_plain_lines() {
    if !can_run("script --version") {
        return;
    }
    let project = Project::new(&[]).with_env("TERM", "xterm");
    let plan = project.write_plan(
        r#"
        goal = "Be watched"
        sandbox.reads = ["{flag}"]
        checks.any.run = "true"

        [[packages]]
        id = "watched"
        writes = ["a"]
        command = '''
        echo '{"usd": 0.25}' >> "$ROPEWALK_USAGE"; echo pondering
        until [ -s {flag} ]; do sleep 0.05; done; touch a
        '''
        "#,
    );
    let run = project.spawn_sh(&format!(
        "script -qec 'stty rows 24 cols 100; $ROPEWALK run {plan}' /dev/null"
    ));
    let is_live = |line: &str| {
        ["watched", "running", "$0.25", "pondering"]
            .iter()
            .all(|part| line.contains(part))
    };
    wait_until("the live line", || run.stdout().lines().any(is_live));
    project.write_flag();
    // Each frame moves the cursor back to the start of the line, so that the terminal's echo of
    // Ctrl-C cannot wrap and leave a stale line behind.
    run.wait().exits(0).prints("verified").prints("  \r\u{1b}[");

    let piped = project.ropewalk(&["run", plan]).exits(0);
    assert!(
        piped.stderr.contains("passed") && !piped.to_string().contains(['\u{1b}', '\r']),
        "{piped}"
    );
}

#[test]
fn no_command_passes_control_sequences_from_a_plan_an_agent_or_a_file_to_the_terminal() {
    if !can_run("script -qec true /dev/null") {
        return;
    }
    let project = Project::new(&[]);
    let hostile = r"\u001b]0;title\u0007\u001b[2J\u009b2J\u202e";
    let plan = project.write_plan(&format!(
        "goal = \"goal {hostile}\"\nlimits.attempts = 1\n\
         checks.no.run = \"echo 'check {hostile}'; ! ls f*\"\n\
         [[packages]]\nid = 'p'\ntask = \"task {hostile}\"\nwrites = ['f*']\n\
         command = \"echo 'said {hostile}' | tee 'f{hostile}'\""
    ));
    let check = format!("check {plan}");
    let run = format!("run {plan} 2> ../progress");
    for command in [
        &check,
        &run,
        "show",
        "log --full",
        "diff --package p",
        "list",
    ] {
        for format in ["", "--json"] {
            let script = format!(
                "NO_COLOR=1 script -qec '$ROPEWALK {command} {format}' /dev/null || test $? = 1"
            );
            let shown = project.sh(&script) + &project.sh("cat ../progress || true");
            let is_active = |c: char| c == '\u{202e}' || c.is_control() && !c.is_ascii_whitespace();
            assert!(
                ["<U+202E>", "\\u202e"]
                    .iter()
                    .any(|mark| shown.contains(mark))
                    && !shown.contains(is_active),
                "{command} {format}: {shown:?}"
            );
        }
    }
}
