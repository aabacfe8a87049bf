//! Watching a run while it works: transcripts, live output and live edits. The agents are scripts,
//! and the `claude` in these tests is a fake that prints events in Claude Code's format.

use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider};
use serde_json::{Value, json};

use crate::gateway::{KEY, route};
use crate::harness::{
    BackgroundProcess, Daemon, OPERATOR_TOKEN, PATH, Postgres, Project, can_run, has_tier,
    wait_until,
};

const SECRET: &str = "dummy-secret-0123456789";
const WAIT: &str = "until [ -s {flag} ]; do sleep 0.05; done";

/// Builds a plan whose one package `p` runs `command`. `rest` holds further top-level keys.
fn plan(command: &str, rest: &str) -> String {
    format!(
        "goal = 'Work'\nlimits.attempts = 1\nsandbox.reads = ['{{flag}}']\n\
         sandbox.env = ['API_TOKEN']\nchecks.ok.run = 'true'\n{rest}\n\
         packages = [{{ id = 'p', task = 't', writes = ['**'], command = '''{command}''' }}]\n"
    )
}

fn project() -> Project {
    let files = [
        ("a.txt", "one\ntwo\n"),
        ("dir/old.txt", "old\n"),
        (".gitignore", "build\n"),
    ];
    Project::new(&files).with_env("API_TOKEN", SECRET)
}

/// Repeats a command until its standard output contains `text`, and returns that output.
#[track_caller]
fn wait_for_output(project: &Project, arguments: &[&str], text: &str) -> String {
    let mut stdout = String::new();
    wait_until(text, || {
        stdout = project.ropewalk(arguments).stdout;
        stdout.contains(text)
    });
    stdout
}

#[track_caller]
fn wait_for_follower(follower: &BackgroundProcess, text: &str) {
    wait_until(text, || follower.stdout().contains(text));
}

fn live_record_count(project: &Project) -> String {
    project.sql("SELECT count(*) FROM records WHERE kind LIKE 'live/%'")
}

/// Installs a fake `claude` that runs `script`, and returns a plan that uses it.
fn with_fake_claude(project: Project, script: &str) -> (Project, String) {
    project.write("../bin/claude", format!("#!/bin/sh\n{script}\n"));
    project.sh("chmod +x ../bin/claude");
    let path = format!("{}:{PATH}", project.sibling_path("bin").display());
    let plan = "goal = 'Work'\nlimits.attempts = 1\nchecks.ok.run = 'true'\nagent = 'a'\n\
        sandbox.env = ['API_TOKEN']\n\
        agents.a = { preset = 'claude', base_url = 'http://127.0.0.1:9', api_key_env = 'KEY' }\n\
        packages = [{ id = 'p', task = 't', writes = ['a.txt'] }]\n";
    let project = project.with_env("PATH", &path).with_env("KEY", KEY);
    (project, plan.to_owned())
}

fn claude_says(block: &Value) -> String {
    json!({"type": "assistant", "message": {"content": [block]}}).to_string()
}

#[test]
fn the_output_and_the_edits_of_a_running_attempt_show_in_each_tier() {
    for tier in ["namespaces", "landlock"] {
        if !has_tier(tier) {
            continue;
        }
        let project = project();
        let command = format!(
            "echo step-$((6*7)); echo half-$((6*7)) >> a.txt; rm dir/old.txt; mkdir build
             touch build/output; printf 'x\\0' > blob; chmod 0 blob; {WAIT}
             test $(stat -c %a blob) = 0"
        );
        let plan = project.write_plan(&plan(&command, ""));
        let run = project.spawn(&["run", plan, "--isolation", tier]);

        let patch = wait_for_output(&project, &["diff", "--package", "p"], "a/dir/old.txt");
        assert!(patch.contains("\n two\n+half-42\n"), "{patch}");
        assert!(patch.contains("\n-old\n") && !patch.contains("build"));
        let log = wait_for_output(&project, &["log", "--full", "--package", "p"], "│ step-42");
        assert!(log.contains("│ +half-42"), "{log}");
        let diff = project
            .ropewalk(&["diff", "--package", "p", "--json"])
            .json();
        assert_eq!(diff["base"], project.sh("git rev-parse HEAD"));
        assert_eq!(diff["commit"], Value::Null);
        assert_eq!(
            diff["paths"][0],
            json!({"path": "a.txt", "kind": "modified"})
        );

        // The agent fails if looking at its files has changed their permissions.
        project.write_flag();
        run.wait().exits(0);
        assert_eq!(live_record_count(&project), "0");
        let diff = project
            .ropewalk(&["diff", "--package", "p", "--json"])
            .json();
        assert!(diff["commit"].is_string() && diff.get("running").is_none());
    }
}

#[test]
fn a_follower_gets_each_line_of_an_agent_and_of_a_check_once_and_ends_with_the_run() {
    let project = project();
    let command = format!("seq 1000 1100; echo new > b.txt; {WAIT}; seq 1101 1200");
    let check = "checks.slow.run = 'test ! -e b.txt || { echo checking-$((6*7)); sleep 1; }'\n\
        checks.quiet = { run = 'echo hidden-$((6*7)); sleep 0.5', hidden = true }";
    let run = project.start(&plan(&command, check));
    project.wait_for_events(1, "attempt_started");
    let follower = project.spawn(&["log", "--follow"]);
    wait_for_follower(&follower, "│ 1100\n");
    wait_for_follower(&follower, "1 file changed so far: b.txt +1 -0\n");
    project.write_flag();
    run.wait().exits(0);

    let followed = follower.wait().exits(0).prints("slow │ checking-42\n");
    let lines = followed.stdout.lines();
    let numbers = lines.filter_map(|line| line.split_once(" │ ")?.1.parse::<u32>().ok());
    assert!(numbers.eq(1000..=1200), "{followed}");
    assert!(!followed.stdout.contains("hidden-42"), "{followed}");
    followed.prints("verdict: verified");
    project.ropewalk(&["log", "--full"]).prints("hidden-42");
}

#[test]
fn a_running_check_shows_its_output_unless_it_is_hidden() {
    let project = project();
    let checks = format!(
        "limits.jobs = 8\n\
         checks.quiet = {{ run = 'echo hidden-$((6*7)); {WAIT}', hidden = true }}\n\
         checks.slow.run = 'sleep 0.5; echo checking-$((6*7)); {WAIT}'"
    );
    let run = project.start(&plan("touch b.txt", &checks));
    wait_for_output(&project, &["log", "--full"], "check quiet started");
    wait_for_output(&project, &["log", "--full"], "slow │ checking-42");
    let live_state = project.sql("SELECT body FROM records WHERE kind LIKE 'live/%'");
    assert!(live_state.contains("checking-42") && !live_state.contains("hidden-42"));
    project.write_flag();
    run.wait().exits(0);
}

#[test]
fn no_part_of_a_secret_shows_in_live_output_or_in_a_live_diff() {
    let project = project();
    let command = format!(
        r#"start=$(echo "$API_TOKEN" | cut -c -15); end=$(echo "$API_TOKEN" | cut -c 16-)
        echo "whole $API_TOKEN" > whole.txt; touch "$API_TOKEN"; ln -s {{flag}} link
        printf "first $start" | tee split.txt; {WAIT}; echo "$end last"; sleep 1000"#
    );
    let _run = project.start(&plan(&command, ""));
    wait_for_output(&project, &["diff", "--package", "p"], "+first \n");
    let before = wait_for_output(&project, &["log", "--full"], "│ first ");
    assert!(before.contains("+whole [redacted API_TOKEN]"), "{before}");
    assert!(before.contains("b/[redacted API_TOKEN]"), "{before}");
    project.write_flag();
    let after = wait_for_output(
        &project,
        &["log", "--full"],
        "first [redacted API_TOKEN] last",
    );
    assert!(!after.contains("+go"), "the symlink was followed: {after}");
    let stored = project.sql("SELECT body FROM records");
    for text in [before, after, stored] {
        assert!(!text.contains(&SECRET[..10]), "{text}");
    }
}

#[test]
fn a_daemon_gives_live_output_and_edits_over_http() {
    let project = project();
    let daemon = Daemon::start(&project, &[]);
    let command = format!("echo step-$((6*7)); printf 'caf\\351\\n' >> a.txt; {WAIT}; echo later");
    let run = project.submit(&plan(&command, ""), &[]);
    let project = project
        .with_env("ROPEWALK_URL", &format!("http://{}", daemon.address))
        .with_env("ROPEWALK_TOKEN", OPERATOR_TOKEN)
        .with_env("ROPEWALK_HOME", "/nonexistent");
    let follower = project.spawn(&["log", "--follow", "--package", "p"]);
    wait_for_follower(&follower, "│ step-42\n");
    wait_for_follower(&follower, "a.txt +1 -0");
    project.ropewalk(&["diff", "--package", "p"]).prints("+caf");
    project.ropewalk(&["log", "--full"]).prints("│ step-42");

    let get = |token, route: &str| daemon.call(token, &format!("GET /v1/runs/{run}/{route}"), "");
    let stream = get(
        OPERATOR_TOKEN,
        "transcript?package=p&follow=false&after=1000",
    )
    .body;
    let updates = stream
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    let updates: Vec<Value> = updates.map(|data| data.parse().unwrap()).collect();
    let kinds: Vec<_> = updates
        .iter()
        .filter_map(|update| update["kind"].as_str())
        .collect();
    assert_eq!(kinds, ["output", "edits"], "{stream}");
    assert_eq!(updates[0]["action"], "step-42");
    get(OPERATOR_TOKEN, "transcript?package=typo").assert_is(422, "no package");
    get("wrong", "transcript").assert_is(401, "token");
    get("wrong", "diff").assert_is(401, "token");

    project.write_flag();
    follower.wait().exits(0).prints("│ later\n");
    project.sh("$ROPEWALK diff | git apply && printf 'one\\ntwo\\ncaf\\351\\n' | cmp - a.txt");
}

#[test]
fn another_machine_follows_a_run_through_postgres() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let project = project().with_env("ROPEWALK_DATABASE_URL", &postgres.url);
    let command = format!("echo step-$((6*7)); echo half >> a.txt; {WAIT}; echo later");
    let run = project.start(&plan(&command, ""));
    project.wait_for_events(1, "attempt_started");
    let other_state = project.sibling_path("other-state");
    let project = project.with_env("ROPEWALK_HOME", other_state.to_str().unwrap());
    let follower = project.spawn(&["log", "--follow"]);
    wait_for_follower(&follower, "│ step-42\n");
    wait_for_output(&project, &["diff", "--package", "p"], "+half");
    project.write_flag();
    run.wait().exits(0);
    follower
        .wait()
        .exits(0)
        .prints("│ later\n")
        .prints("verified");
}

#[test]
fn output_from_before_a_crash_can_be_read_and_is_cleared_by_the_resumed_run() {
    let project = project();
    let command = format!("echo step-$((6*7)); touch b.txt; {WAIT}");
    let run = project.start(&plan(&command, ""));
    wait_for_output(&project, &["log", "--full"], "│ step-42");
    run.signal("KILL");
    run.wait();
    project
        .ropewalk(&["log", "--follow"])
        .exits(0)
        .prints("│ step-42");
    project.write_flag();
    project.ropewalk(&["resume"]).exits(0);
    assert_eq!(live_record_count(&project), "0");
}

#[test]
fn the_terminal_shows_each_packages_action_and_its_number_of_changed_files() {
    if !can_run("command -v script") {
        return;
    }
    let project = project();
    project.write_plan(&plan(&format!("touch b c; echo step-$((6*7)); {WAIT}"), ""));
    let run = project.spawn_sh(
        "TERM=xterm script -qec 'stty cols 120 rows 30; $ROPEWALK run ../plan.toml' /dev/null",
    );
    let has_row = |row: &str| row.contains(" 2 files ") && row.contains("step-42");
    wait_until("the row", || run.stdout().split(['\r', '\n']).any(has_row));
    project.write_flag();
    run.wait().exits(0);
}

#[test]
fn a_clis_events_become_a_readable_transcript_without_secrets() {
    let events = [
        claude_says(&json!({"type": "text", "text": format!("I saw {SECRET}.\nOn we go.")})),
        claude_says(&json!({"type": "tool_use", "id": "t", "name": "Bash",
            "input": {"command": "make \u{1b}]0;title\u{7}all"}})),
        json!({"type": "user", "message": {"content": [{"type": "tool_result",
            "tool_use_id": "t", "is_error": true, "content": "no rule\nfor all"}]}})
        .to_string(),
        claude_says(&json!({"type": "text", "text": "Done."})),
        json!({"type": "result", "subtype": "success"}).to_string(),
    ];
    let script = format!("echo 2 > a.txt; cat <<'END'\n{}\nEND", events.join("\n"));
    let (project, plan) = with_fake_claude(project(), &script);
    project.run(&plan).exits(0);

    let entries = project.events_of_kind("transcript");
    let types: Vec<_> = entries.iter().map(|entry| &entry["type"]).collect();
    assert_eq!(types, ["message", "tool_call", "tool_result", "message"]);
    project
        .ropewalk(&["log"])
        .prints("said: I saw [redacted API_TOKEN].\n    │ On we go.\n")
        .prints("tool: Bash make ␛]0;title␇all\n")
        .prints("the tool failed: no rule\n");
    let full = project
        .ropewalk(&["log", "--full"])
        .prints("│     for all\n");
    assert!(!full.stdout.contains("\"type\""), "{full}");
    assert!(!full.stdout.contains(SECRET), "{full}");
}

#[test]
fn a_cli_that_floods_its_output_fails_and_leaves_a_bounded_transcript() {
    let message = claude_says(&json!({"type": "text", "text": "word ".repeat(200)}));
    let script = format!("yes '{message}' | head -n 2000; printf '{{'; cat /dev/zero");
    let (project, plan) = with_fake_claude(project(), &script);
    project
        .run(&plan)
        .exits(1)
        .prints("its output passed the limit of 128 MiB");

    let entries = project.events_of_kind("transcript");
    assert!(entries.len() < 1000, "{} entries", entries.len());
    assert_eq!(entries.last().unwrap()["type"], "notice");
    let stored_kib: u64 = project.sh("du -sk ../state | cut -f 1").parse().unwrap();
    assert!(stored_kib < 8 << 10, "{stored_kib} KiB on disk");
}

#[test]
fn the_built_in_agent_has_the_same_transcript_and_shows_its_edits_while_it_works() {
    let model = ScriptedProvider::start([
        ScriptStep::Text("Let me see.".into()),
        ScriptStep::tool("create", json!({"path": "b.txt", "content": "half\n"})),
        ScriptStep::tool("run_check", json!({"id": "slow"})),
        ScriptStep::tool("finish", json!({"summary": "Done."})),
    ]);
    let project = project().with_env("PROVIDER_KEY", KEY);
    let run = project.start(&format!(
        "goal = 'Work'\nagent = 'a'\nagents.a = {{ model = 'm', {} }}\n\
         sandbox.reads = ['{{flag}}']\nchecks.slow.run = 'test ! -e b.txt || {WAIT}'\n\
         packages = [{{ id = 'p', task = 't', writes = ['b.txt'] }}]",
        route("anthropic", &model)
    ));
    wait_for_output(&project, &["diff", "--package", "p"], "+half");
    project.write_flag();
    run.wait().exits(0);

    let entries = project.events_of_kind("transcript");
    let types: Vec<_> = entries.iter().map(|entry| &entry["type"]).collect();
    assert_eq!(types[..3], ["message", "tool_call", "tool_result"]);
    assert_eq!(entries[1]["title"], "create b.txt");
    let log = project.ropewalk(&["log"]).prints("said: Let me see.\n");
    assert_eq!(log.stdout.matches("create b.txt").count(), 1, "{log}");
}

#[test]
fn a_cli_whose_events_are_malformed_or_have_too_many_values_fails_with_that_cause() {
    for script in [r#"echo '{"type": broken'"#, "echo \"[$(seq -s, 200000)]\""] {
        let (project, plan) = with_fake_claude(project(), script);
        let run = project.run(&plan).exits(1);
        run.prints("an event that was malformed or too large");
    }
}
