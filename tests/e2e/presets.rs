//! Agent presets. The real CLIs run against the scripted provider, and fake CLIs cover the ways in
//! which a CLI can misbehave.

use ropewalk_scripted_provider::ScriptedProvider;
use serde_json::json;

use crate::gateway::CALL;
use crate::harness::{BackgroundProcess, PATH, Project, can_run, wait_until};

/// Makes a project that has the real CLIs on its `PATH`. Returns `None` unless loopback is the only
/// network, so that no CLI can reach a provider. `ROPEWALK_TEST_CLIS` names the directory in which
/// npm has installed the CLIs.
pub fn with_real_cli(program: &str, files: &[(&str, &str)]) -> Option<Project> {
    let programs = std::env::var("ROPEWALK_TEST_CLIS").unwrap_or("$ROPEWALK_TEST_CLIS".into());
    let programs = format!("{programs}/node_modules/.bin");
    let is_ready = format!("test -x '{programs}/{program}' && [ $(grep -c : /proc/net/dev) = 1 ]");
    can_run(&is_ready).then(|| Project::new(files).with_env("PATH", &format!("{programs}:{PATH}")))
}

mod real_cli {
    use ropewalk_scripted_provider::{
        BilledTokens, FINAL_REPLY, Request, ScriptStep, ScriptedProvider,
    };
    use serde_json::json;

    use crate::gateway::{KEY, assert_cost_matches_provider, route};

    const PACKAGES: &str = r#"packages = [
        { id = "left", task = "Raise the left value", writes = ["left.txt"] },
        { id = "right", task = "Raise the right value", writes = ["src"] },
    ]"#;

    /// Returns the tool calls with which this CLI changes `1` to `2` in `file`.
    fn edit(preset: &str, file: &str) -> Vec<ScriptStep> {
        let replace = json!({"file_path": file, "old_string": "1", "new_string": "2"});
        let instructed =
            json!({"file_path": file, "old_string": "1", "new_string": "2", "instruction": "i"});
        match preset {
            "claude" => vec![
                ScriptStep::tool("Read", json!({"file_path": file})),
                ScriptStep::tool("Edit", replace),
            ],
            "codex" => vec![ScriptStep::tool(
                "exec_command",
                json!({"cmd": format!("sed -i s/1/2/ {file}")}),
            )],
            "gemini" => {
                vec![
                    ScriptStep::tool("read_file", json!({"file_path": file})),
                    ScriptStep::tool("replace", instructed),
                ]
            }
            _ => vec![
                ScriptStep::tool("read", json!({"filePath": file})),
                ScriptStep::tool(
                    "edit",
                    json!({"filePath": file, "oldString": "1", "newString": "2"}),
                ),
            ],
        }
    }

    fn next_step(preset: &str, request: &Request) -> ScriptStep {
        let body = request.body.to_string();
        // When it is given no model, Gemini CLI first asks a small model which model to use.
        if body.contains("complexity_score") {
            return ScriptStep::Text(
                json!({"complexity_reasoning": "r", "complexity_score": 1}).to_string(),
            );
        }
        if body.contains("You are the planner") {
            return ScriptStep::Text(format!("Two parts.\n```toml\n{PACKAGES}\n```"));
        }
        if body.contains("You are the judge") {
            return ScriptStep::Text("Both are raised.\nVERDICT: accept".into());
        }
        let file = if body.contains("Raise the left value") {
            "left.txt"
        } else {
            "src/right.txt"
        };
        edit(preset, file)
            .into_iter()
            .nth(request.tool_results())
            .unwrap_or(ScriptStep::Text(FINAL_REPLY.into()))
    }

    fn completes_a_run_and_stops_at_the_budget(
        preset: &'static str,
        provider: &str,
        model: Option<&str>,
    ) {
        let files = [("left.txt", "value 1\n"), ("src/right.txt", "value 1\n")];
        let Some(project) = super::with_real_cli(preset, &files) else {
            return;
        };
        let project = project.with_env("PROVIDER_KEY", KEY);
        let model = model
            .map(|model| format!(", model = '{model}'"))
            .unwrap_or_default();
        let run_with = |usd: f64, arguments: &[&str]| {
            let upstream = ScriptedProvider::start_with(BilledTokens::default(), |request| {
                next_step(preset, request)
            });
            let settings = format!(
                r#"
                limits = {{ usd = {usd}, attempts = 1, timeout = "170s" }}
                agent = "coder"
                agents.coder = {{ preset = "{preset}", {route}{model} }}
                checks.raised.run = "grep -q 2 left.txt && grep -q 2 src/right.txt"
                "#,
                route = route(provider, &upstream),
            );
            project.write("ropewalk.toml", settings);
            project.ropewalk(&["trust"]).exits(0);
            let run = project.ropewalk(&[&["run", "--json"], arguments].concat());
            assert_cost_matches_provider(&run, &upstream);
            project.assert_nothing_is_left();
            (run, upstream.billed().len())
        };

        let run = run_with(20.0, &["--goal", "Raise both values"]).0.exits(0);
        assert_eq!(project.events_of_kind("judge_ruled").len(), 1);
        assert_eq!(
            project.files_at(&run.json()["commit"]),
            ["left.txt", "src/right.txt"]
        );
        assert_eq!(run.package_fields("violations"), [json!([]), json!([])]);

        let (run, calls) = run_with(
            0.01,
            &[project.write_plan(&format!("goal = 'Run short'\n{PACKAGES}"))],
        );
        assert_eq!(
            run.exits(1).package_fields("reason"),
            vec![json!("budget"); 2]
        );
        assert_eq!(calls, 1);
    }

    #[test]
    fn claude_completes_a_run_and_stops_at_the_budget() {
        completes_a_run_and_stops_at_the_budget("claude", "anthropic", None);
    }

    #[test]
    fn codex_completes_a_run_and_stops_at_the_budget() {
        completes_a_run_and_stops_at_the_budget("codex", "openai", None);
    }

    #[test]
    fn gemini_completes_a_run_and_stops_at_the_budget() {
        completes_a_run_and_stops_at_the_budget("gemini", "gemini", None);
    }

    #[test]
    fn opencode_completes_a_run_and_stops_at_the_budget_on_anthropic() {
        completes_a_run_and_stops_at_the_budget("opencode", "anthropic", None);
    }

    #[test]
    fn opencode_completes_a_run_and_stops_at_the_budget_on_openai() {
        completes_a_run_and_stops_at_the_budget("opencode", "openai", Some("local-model"));
    }

    #[test]
    fn opencode_completes_a_run_and_stops_at_the_budget_on_gemini() {
        completes_a_run_and_stops_at_the_budget(
            "opencode",
            "gemini",
            Some("google/gemini-2.5-pro"),
        );
    }
}

/// A command that prints what Claude Code prints at the end of a successful session.
pub const RESULT: &str = r#"echo '{"type":"result","subtype":"success","total_cost_usd":0.25}'"#;
const SIGN_IN_TOKEN: &str = "made-up-sign-in-token";

/// Makes a project in which `claude` is this script instead of a real CLI.
pub fn with_fake_claude(script: &str) -> Project {
    with_fake_cli("claude", script)
}

pub fn with_fake_cli(program: &str, script: &str) -> Project {
    let project = Project::new(&[]);
    project.write(
        format!("../bin/{program}"),
        format!("#!/bin/sh\nprompt=$(cat)\n{script}\n"),
    );
    project.sh("chmod +x ../bin/*");
    let path = format!("{}:{PATH}", project.sibling_path("bin").display());
    project.with_env("PATH", &path)
}

/// Builds a plan for the `claude` preset. The fake CLI makes no calls, so nothing needs to listen
/// at a `base_url`.
fn plan(settings: &str) -> String {
    format!(
        r#"
        goal = "Write a file"
        limits.usd = 3
        agents.coder = {{ preset = "claude", {settings} }}
        checks.any.run = "true"
        packages = [{{ id = "only", agent = "coder", task = "Write it", writes = ["a", "b"] }}]
        "#
    )
}

const KEYLESS: &str = "base_url = 'http://provider.invalid'";

#[test]
fn a_missing_cli_key_or_sign_in_is_reported_before_any_work() {
    let project = with_fake_claude("touch a");
    project
        .run(&plan(""))
        .exits(2)
        .prints("ANTHROPIC_API_KEY is not set");
    project
        .run(&plan("login = true"))
        .exits(2)
        .prints("not signed in");

    project.sh("rm ../bin/claude; ln -s \"$(command -v git)\" ../bin");
    let path = project.sibling_path("bin");
    let mut run = project.command(env!("CARGO_BIN_EXE_ropewalk"));
    let run = BackgroundProcess::start(
        run.args(["run", project.write_plan(&plan(KEYLESS))])
            .env("PATH", path),
    );
    run.wait()
        .exits(2)
        .prints("npm install -g @anthropic-ai/claude-code");
    assert_eq!(project.events(), [] as [serde_json::Value; 0]);
}

#[test]
fn a_cli_that_exits_without_its_result_has_failed() {
    let run = with_fake_claude("touch a").run(&plan(KEYLESS)).exits(1);
    assert_eq!(run.package("only")["reason"], "agent_failed");
}

#[test]
fn a_cli_that_hangs_after_its_result_is_ended_and_its_work_counts() {
    let project = with_fake_claude(&format!("touch a; {RESULT}; sleep 1000"));
    let run = project.run(&plan(KEYLESS)).exits(0);
    assert_eq!(project.files_at(&run.json()["commit"]), ["a"]);
    assert_eq!(
        run.json()["cost"]["usd_micros"],
        0,
        "behind the gateway, the CLI's own figure is not used"
    );
    project.assert_nothing_is_left();
}

#[test]
fn a_cli_that_has_gone_silent_is_noticed() {
    let project = with_fake_claude("sleep 1000");
    let settings = format!("{KEYLESS}, price = {{ input = 1, output = 1 }}");
    let run = project.start(&format!("limits.timeout = '10s'\n{}", plan(&settings)));
    wait_until("the notice", || {
        run.stderr().contains("has printed nothing")
    });
}

#[test]
fn the_model_that_claude_gets_by_default_has_a_known_price() {
    let upstream = ScriptedProvider::start([]);
    let call = CALL.replace(r#""m""#, r#""'"$model"'""#);
    let project = with_fake_claude(&format!(
        "model=$*; model=${{model#*--model=}}; model=${{model%% *}}; {call} > a; {RESULT}"
    ));
    let run = project
        .run(&plan(&format!("base_url = '{}'", upstream.url())))
        .exits(0);
    assert_eq!(upstream.billed().len(), 1);
    assert_eq!(run.json()["cost"]["exact"], true);

    let unknown = project
        .run(&plan(&format!(
            "base_url = '{}', model = 'new-1'",
            upstream.url()
        )))
        .exits(0);
    assert_eq!(
        unknown
            .prints("no price is known for the model new-1")
            .json()["cost"]["exact"],
        false
    );
}

#[test]
fn a_cli_continues_from_its_edits_that_were_in_scope() {
    let project = with_fake_claude(&format!(
        "if [ \"$ROPEWALK_ATTEMPT\" = 1 ]; then echo first > a; touch stray; \
         else echo \"$prompt\" > b; fi; {RESULT}"
    ));
    let run = project.run(&plan(KEYLESS)).exits(0);
    let commit = &run.json()["commit"];
    assert_eq!(project.files_at(commit), ["a", "b"]);
    let prompt = project.file_at(commit, "b");
    assert!(
        prompt.contains("stray") && prompt.contains("Continue from them"),
        "{prompt}"
    );
}

#[test]
fn a_signed_in_cli_is_capped_by_the_budget_and_reports_its_own_inexact_cost() {
    let project = with_fake_claude(&format!(
        r#"cat ~/.claude/.credentials.json >&2 && echo "$* [$ANTHROPIC_BASE_URL]" > a; {RESULT}"#
    ));
    project.write(
        "../home/.claude/.credentials.json",
        format!(r#"{{"a": {{"accessToken": "{SIGN_IN_TOKEN}"}}}}"#),
    );
    let run = project.run(&plan("login = true")).exits(0);
    let report = run.json();
    let cost = &run.json()["cost"];
    assert!(
        project
            .file_at(&report["commit"], "a")
            .ends_with("--max-budget-usd=3.000000 []")
    );
    assert!(
        cost["usd_micros"] == 250_000 && cost["exact"] == false,
        "{cost}"
    );
    assert_eq!(
        project.sh(&format!("grep -rl {SIGN_IN_TOKEN} ../state || true")),
        ""
    );
}

#[test]
fn a_cli_whose_manifest_broke_setup_gets_an_attempt_to_fix_it() {
    let project = with_fake_claude(&format!(
        "if grep -qs typo a; then echo fixed > a; else echo typo > a; fi; {RESULT}"
    ));
    let setup = "worktree = { setup = '! grep -s typo a', inputs = ['a'] }";
    let run = project.run(&format!("{setup}\n{}", plan(KEYLESS))).exits(0);
    assert_eq!(project.file_at(&run.json()["commit"], "a"), "fixed");
}

const TWO_PACKAGES: &str = r#"
goal = "Share the budget"
agent = "coder"
limits = { usd = 3, attempts = 1 }
agents.coder = { preset = "claude", login = true }
checks.any.run = "true"
packages = [
    { id = "a", task = "Write a", writes = ["a"] },
    { id = "b", task = "Write b", writes = ["b"] },
]
"#;
/// A fake CLI that spends its whole allowance, and then reports that it reached its budget.
const SPENDS_ITS_CAP: &str = r#"cap=$*
echo '{"type":"result","subtype":"error_max_budget_usd","total_cost_usd":'"${cap##*=}}""#;

/// Makes a project in which `claude` is this script, and the user is signed in to it.
pub fn signed_in(script: &str) -> Project {
    with_fake_claude(script).with_env("CLAUDE_CODE_OAUTH_TOKEN", SIGN_IN_TOKEN)
}

#[test]
fn signed_in_workers_together_stay_within_the_budget() {
    let run = signed_in(SPENDS_ITS_CAP).run(TWO_PACKAGES).exits(1);
    assert_eq!(run.json()["cost"]["usd_micros"], 3_000_000);
    assert_eq!(run.package_fields("reason"), ["budget", "budget"]);
}

#[test]
fn a_signed_in_worker_that_exceeds_its_share_continues_with_what_others_left() {
    let script = format!(
        "if [ $ROPEWALK_PACKAGE = a ] && [ ! -e a ]; then touch a; {SPENDS_ITS_CAP}; \
         else date > $ROPEWALK_PACKAGE; {RESULT}; fi"
    );
    // The second package keeps running until the first has passed, so the two always share the
    // budget.
    let project = signed_in(&script);
    let slow = "{ id = 'b', writes = ['b'], command = 'until [ -s {flag} ]; do sleep 0.05; done; \
        date > b' }";
    let plan = TWO_PACKAGES.replace(r#"{ id = "b", task = "Write b", writes = ["b"] }"#, slow);
    let run = project.start(&format!("sandbox.reads = ['{{flag}}']{plan}"));
    project.wait_for_events(1, "package_passed");
    project.write_flag();
    let package = run.wait().exits(0).package("a");
    assert_eq!(package["attempts"], 2);
    assert_eq!(package["cost"]["usd_micros"], 1_750_000);
}

#[test]
fn a_signed_in_cli_that_is_stopped_before_it_states_its_cost_is_charged_for_its_tokens() {
    let usage = json!({"input_tokens": 100_000, "output_tokens": 4000});
    let message = json!({"id": "m", "model": "new-1", "content": [], "usage": usage});
    let block = format!(
        "echo '{}'",
        json!({"type": "assistant", "message": message})
    );
    for (signal, code) in [("INT", 130), ("KILL", 137)] {
        let project = signed_in(&format!(
            "[ -e a ] || {{ touch a; {block}; {block}; sleep 1000; }}; {block}; {RESULT}"
        ));
        let run = project.start(&plan("login = true"));
        let saved = "grep -rls usd_micros ../state/worktrees | grep -v '[.]part$' || true";
        wait_until("the estimate to be saved", || !project.sh(saved).is_empty());
        run.signal(signal);
        run.wait().exits(code);
        let resumed = project.ropewalk(&["resume", "--json"]).exits(0);
        let cost = &resumed.json()["cost"];
        let output_micros = cost["output_tokens"].as_u64().unwrap() * 75;
        assert!(output_micros >= 4000 * 75, "{signal}: {cost}");
        assert_eq!(
            cost["usd_micros"],
            1_500_000 + output_micros + 250_000,
            "{signal}"
        );
    }
}

#[test]
fn the_tokens_of_a_signed_in_cli_that_states_no_dollars_are_priced() {
    let usage = json!({"input_tokens": 3000, "cached_input_tokens": 2000, "output_tokens": 100});
    let codex = json!({"type": "turn.completed", "usage": usage});
    let stats =
        json!({"total_tokens": 3100, "input_tokens": 3000, "cached": 2000, "output_tokens": 40});
    let models = json!({"gemini-2.5-pro": stats});
    let gemini = json!({"type": "result", "status": "success", "stats": {"models": models}});
    for (preset, sign_in, result, micros) in [
        ("codex", ".codex/auth.json", codex, 15_000 + 3000 + 7500),
        (
            "gemini",
            ".gemini/oauth_creds.json",
            gemini,
            1250 + 250 + 1000,
        ),
    ] {
        let project = with_fake_cli(preset, &format!("touch a; echo '{result}'"));
        project.write(format!("../home/{sign_in}"), "{}");
        let run = project
            .run(&plan("login = true").replace("claude", preset))
            .exits(0);
        assert_eq!(run.json()["cost"]["usd_micros"], micros, "{preset}");
    }
}

#[test]
fn a_signed_in_cli_that_is_stopped_before_it_shows_any_tokens_is_charged_for_its_time() {
    let project = with_fake_cli("codex", "sleep 1000");
    project.write("../home/.codex/auth.json", "{}");
    let plan = plan("login = true, model = 'gpt-5.5'").replace("claude", "codex");
    let cost = &project
        .run(&format!(
            "limits.timeout = '2s'\nlimits.attempts = 1\n{plan}"
        ))
        .exits(1)
        .json()["cost"];
    let output = cost["output_tokens"].as_u64().unwrap();
    assert!(
        output >= 20 && cost["usd_micros"] == output * 30 && cost["exact"] == false,
        "{cost}"
    );
}
