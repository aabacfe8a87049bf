//! The four real agent CLIs as the user's interactive agent, and the official conformance suite.
//! Each CLI's model is the scripted provider.

use ropewalk_scripted_provider::{ScriptStep, ScriptedProvider};
use serde_json::json;

use super::plan;
use crate::harness::{BackgroundProcess, Daemon, OPERATOR_TOKEN, Project, wait_until};
use crate::presets::with_real_cli;

const DOCS: &str = include_str!("../../../docs/mcp.md");
/// The suite's other scenarios are for features that the server does not offer, or they call tools
/// that only the suite's own example server has.
const SCENARIOS: [&str; 4] = [
    "server-initialize",
    "ping",
    "tools-list",
    "dns-rebinding-protection",
];

/// Makes a project in which `ropewalk` is on the `PATH`, and its state is in the default place.
fn with_cli(program: &str) -> Option<Project> {
    let settings = ("ropewalk.toml", "sandbox.env = ['ANTHROPIC_API_KEY']");
    let project = with_real_cli(program, &[("value", "1\n"), settings])?;
    project.sh("mkdir ../bin; ln -s $ROPEWALK ../bin");
    let path = project.sh("echo $(realpath ../bin):$PATH");
    let project = project
        .with_env("PATH", &path)
        .with_env("ROPEWALK_HOME", "")
        .with_env("ANTHROPIC_API_KEY", "dummy-key-0123456789");
    project.ropewalk(&["trust"]).exits(0);
    Some(project)
}

/// Returns the first command in the docs that starts with `start`.
fn documented(start: &str) -> &'static str {
    let mut commands = DOCS.split(['`', '\n']);
    commands.find(|text| text.starts_with(start)).unwrap()
}

/// Runs a script that sets a CLI up and gives it one prompt. The scripted model at `$MODEL_URL`
/// then starts a run, with tools whose names start with `prefix`. The run's worker needs the user's
/// API key.
#[track_caller]
fn assert_starts_a_run(project: &Project, prefix: &str, script: &str) {
    let plan = json!({"plan": plan("", "test $ANTHROPIC_API_KEY && echo 2 > value")});
    let model = ScriptedProvider::start([
        ScriptStep::tool(&format!("{prefix}check_plan"), plan.clone()),
        ScriptStep::tool(&format!("{prefix}start_run"), plan),
        ScriptStep::tool(&format!("{prefix}list_runs"), json!({})),
    ]);
    project.sh(&format!("MODEL_URL={}\n{script}", model.url()));

    let conversation = model.billed().pop().unwrap().body.to_string();
    let runs = project.run_ids();
    assert_eq!(runs.len(), 1, "{conversation}");
    for result in [
        "check filled",
        "has_uncommitted_edits",
        "Goal (data",
        &runs[0],
    ] {
        assert!(conversation.contains(result), "{result}: {conversation}");
    }
    let report = project.ropewalk(&["wait", "--json"]).exits(0).json();
    assert_eq!(project.file_at(&report["commit"], "value"), "2");
}

#[test]
fn claude_code_starts_a_run() {
    let Some(project) = with_cli("claude") else {
        return;
    };
    let script = format!(
        "export ANTHROPIC_BASE_URL=$MODEL_URL CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
        {}
        claude --print Go --model claude-sonnet-4-5 --allowedTools mcp__ropewalk",
        documented("claude mcp add ropewalk")
    );
    assert_starts_a_run(&project, "mcp__ropewalk__", &script);
}

#[test]
fn codex_starts_a_run() {
    let Some(project) = with_cli("codex") else {
        return;
    };
    let script = format!(
        r#"
        mkdir ~/.codex; cat > ~/.codex/config.toml <<END
model = "local-model"
model_provider = "scripted"
features = {{ apps = false, plugins = false }}
[model_providers.scripted]
name = "scripted"
base_url = "$MODEL_URL/v1"
env_key = "ANTHROPIC_API_KEY"
wire_api = "responses"
END
        {}
        sed -i '/mcp_servers.ropewalk/a {}' ~/.codex/config.toml
        codex exec --dangerously-bypass-approvals-and-sandbox Go"#,
        documented("codex mcp add ropewalk"),
        documented("env_vars = ")
    );
    assert_starts_a_run(&project, "mcp__ropewalk/", &script);
}

#[test]
fn gemini_cli_starts_a_run() {
    let Some(project) = with_cli("gemini") else {
        return;
    };
    let settings = json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
        "privacy": {"usageStatisticsEnabled": false},
    });
    project.write("../home/.gemini/settings.json", settings.to_string());
    let trusted = json!({project.root().to_str().unwrap(): "TRUST_FOLDER"});
    project.write("../home/.gemini/trustedFolders.json", trusted.to_string());
    let script = format!(
        "export GOOGLE_GEMINI_BASE_URL=$MODEL_URL GEMINI_API_KEY=dummy
        {} {}
        gemini --model gemini-2.5-pro --approval-mode yolo --prompt Go",
        documented("gemini mcp add "),
        documented("--env 'ANTHROPIC_API_KEY")
    );
    assert_starts_a_run(&project, "mcp_ropewalk_", &script);
}

#[test]
fn opencode_starts_a_run() {
    let Some(project) = with_cli("opencode") else {
        return;
    };
    // Without these two files, opencode would wait for npm.
    let lock = json!({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}});
    project.write(
        "../home/.config/opencode/package-lock.json",
        lock.to_string(),
    );
    project.write("../home/.config/opencode/node_modules/.keep", "");
    let script = format!(
        "export ANTHROPIC_BASE_URL=$MODEL_URL/v1 OPENCODE_DISABLE_MODELS_FETCH=1
        export OPENCODE_DISABLE_AUTOUPDATE=1 OPENCODE_DISABLE_DEFAULT_PLUGINS=1
        {}
        opencode run --title Test --model anthropic/claude-sonnet-4-5 Go",
        documented("opencode mcp add ropewalk")
    );
    assert_starts_a_run(&project, "ropewalk_", &script);
}

#[test]
fn the_daemon_passes_the_conformance_suite_for_what_it_offers() {
    let Some(project) = with_real_cli("conformance", &[]) else {
        return;
    };
    let daemon = Daemon::start(&project, &[]);
    project.write("../add_token.mjs", include_str!("add_token.mjs"));
    let arguments = ["../add_token.mjs", &daemon.address, OPERATOR_TOKEN];
    let proxy = BackgroundProcess::start(project.command("node").args(arguments));
    wait_until("the proxy to listen", || proxy.stdout().ends_with('\n'));
    let url = proxy.stdout().trim().to_owned();
    for scenario in SCENARIOS {
        let output = project.sh(&format!(
            "conformance server --url {url}/mcp --scenario {scenario}"
        ));
        assert!(output.contains(", 0 failed, 0 warnings"), "{output}");
        assert!(!output.contains("Passed: 0/"), "{output}");
    }
}
