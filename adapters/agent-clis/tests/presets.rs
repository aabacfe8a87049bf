//! Tests the output parser on trimmed output of the real CLIs, and launches a stand-in program.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use ropewalk_agent_clis::{
    AccountProblem, AuthMode, CliResult, LaunchOptions, OutputUpdate, for_preset,
};
use ropewalk_types::{AgentPreset, Cost, Provider, TranscriptEntry, Usd};
use tempfile::TempDir;

const PRESETS: [AgentPreset; 4] = [
    AgentPreset::Claude,
    AgentPreset::Codex,
    AgentPreset::Opencode,
    AgentPreset::Gemini,
];

fn sample(preset: AgentPreset, name: &str) -> String {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/cli-output");
    fs::read_to_string(directory.join(format!("{}-{name}.jsonl", for_preset(preset).program())))
        .unwrap()
}

fn parse(preset: AgentPreset, output: &str, piece_bytes: usize) -> Vec<OutputUpdate> {
    let mut parser = for_preset(preset).output_parser();
    let mut updates: Vec<_> = output
        .as_bytes()
        .chunks(piece_bytes)
        .flat_map(|piece| parser.push_stdout(piece))
        .collect();
    updates.extend(parser.finish());
    updates
}

/// Returns the reason of a run that ended in an error, and panics on any other run.
fn final_error(updates: &[OutputUpdate]) -> &str {
    match updates.last() {
        Some(OutputUpdate::Finished(CliResult::Error(reason))) => reason,
        other => panic!("expected an error, and got {other:?}"),
    }
}

#[test]
fn a_run_yields_a_transcript_usage_and_a_result() {
    for (preset, title, micros, calls) in [
        (AgentPreset::Claude, "Edit /repository/value.txt", 15_000, 3),
        (
            AgentPreset::Codex,
            "run /bin/bash -lc 'sed -i s/1/2/ value.txt'",
            0,
            2,
        ),
        (
            AgentPreset::Opencode,
            "edit /repository/value.txt",
            11_250,
            3,
        ),
        (AgentPreset::Gemini, "replace /repository/value.txt", 0, 3),
    ] {
        let updates = parse(preset, &sample(preset, "edit"), 4096);
        let mut entries = updates.iter().filter_map(|update| match update {
            OutputUpdate::Entry(entry) => Some(entry),
            _ => None,
        });
        let call = entries.find(|entry| entry.text() == title);
        let (
            Some(TranscriptEntry::ToolCall { .. }),
            Some(TranscriptEntry::ToolResult { is_error, .. }),
        ) = (call, entries.next())
        else {
            panic!("expected a call and its result in {updates:?}");
        };
        assert!(!is_error, "{updates:?}");
        assert_eq!(
            updates.last(),
            Some(&OutputUpdate::Finished(CliResult::Success("Done.".into())))
        );
        let used = updates.iter().map(|update| match update {
            OutputUpdate::Cost(cost) => *cost,
            OutputUpdate::TotalTokens { tokens, .. } if micros == 0 => Cost {
                input_tokens: tokens.all_input(),
                output_tokens: tokens.all_output(),
                ..Cost::ZERO
            },
            _ => Cost::ZERO,
        });
        let Cost {
            usd,
            input_tokens,
            output_tokens,
            ..
        } = used.sum();
        assert_eq!(
            (usd.micros(), input_tokens, output_tokens),
            (micros, 1000 * calls, 50 * calls)
        );
    }
}

#[test]
fn a_refused_run_ends_in_an_error_and_a_truncated_run_has_no_result() {
    for preset in PRESETS {
        let updates = parse(preset, &sample(preset, "refused"), 4096);
        assert!(final_error(&updates).contains("budget"));
        let whole = sample(preset, "edit");
        let cut = parse(preset, &whole[..whole.len() - 5], 4096);
        assert!(
            !cut.iter()
                .any(|update| matches!(update, OutputUpdate::Finished(_))),
            "{preset:?}"
        );
    }
}

#[test]
fn splits_line_endings_and_noise_change_nothing() {
    for preset in PRESETS {
        let clean = sample(preset, "edit");
        let noisy = format!("warning\n[1]\n{}", clean.trim_end()).replace('\n', "\r\n");
        let mut expected = parse(preset, &clean, 4096);
        expected.insert(0, OutputUpdate::PlainText(b"warning\r\n".into()));
        assert_eq!(parse(preset, &noisy, 1), expected);
    }
    let clean = sample(AgentPreset::Codex, "edit");
    let after_an_overlong_line = format!("{}\n{clean}", "x".repeat(9 << 20));
    assert_eq!(
        parse(AgentPreset::Codex, &after_an_overlong_line, 65_536),
        parse(AgentPreset::Codex, &clean, 4096)
    );
}

fn write_script(path: &Path, script: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_script_is_found_with_its_packages_and_node_and_its_arguments_stay_text() {
    let scratch = TempDir::with_prefix("it's a $directory").unwrap();
    let root = scratch.path().canonicalize().unwrap();
    let bin = root.join("bin");
    let cli = for_preset(AgentPreset::Codex);
    assert!(
        cli.find(bin.as_os_str())
            .unwrap_err()
            .hint()
            .contains("npm install -g @openai/codex")
    );

    let script = root.join("node_modules/codex/codex.js");
    write_script(&script, "");
    fs::create_dir(&bin).unwrap();
    symlink(&script, bin.join("codex")).unwrap();
    assert_eq!(
        cli.find(bin.as_os_str()).unwrap_err().to_string(),
        "`node` is not on PATH"
    );

    write_script(&bin.join("node"), r#"printf '%s\n' "$@"; cat"#);
    let installed = cli.find(bin.as_os_str()).unwrap();
    assert_eq!(
        installed.reads,
        [root.join("node_modules"), bin.join("node")]
    );

    let model = "-x '$(exit)' \"; `b`";
    let argument = "$HOME 'a' *";
    let launch = installed.launch(
        Some(model),
        AuthMode::Login {
            provider: Provider::OpenAi,
            cap: Usd::ZERO,
        },
        LaunchOptions {
            args: &[argument.to_owned()],
            ..LaunchOptions::default()
        },
    );
    let mut shell = Command::new("/bin/sh");
    shell
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .args(["-c", &launch.command])
        .stdin(Stdio::null());
    let printed = String::from_utf8(shell.output().unwrap().stdout).unwrap();
    assert!(
        printed.starts_with(script.to_str().unwrap())
            && printed.contains(&format!("\n--model={model}\n{argument}\n"))
    );
}

#[test]
fn a_sign_in_is_taken_from_where_the_user_keeps_it() {
    let login = |moved: Option<&str>| {
        let variable = |name: &str| moved.filter(|_| name == "CODEX_HOME").map(Into::into);
        for_preset(AgentPreset::Codex)
            .login(Provider::OpenAi, Path::new("/home/me"), &variable)
            .files
            .remove(0)
    };
    assert_eq!(login(None).on_host, Path::new("/home/me/.codex/auth.json"));
    assert_eq!(
        login(Some("/elsewhere")).on_host,
        Path::new("/elsewhere/auth.json")
    );
    assert_eq!(
        login(Some("/elsewhere")).in_home,
        Path::new(".codex/auth.json")
    );
}

#[test]
fn an_odd_value_in_any_field_leaves_what_is_shown_one_clean_line() {
    for preset in PRESETS {
        for line in (sample(preset, "edit") + &sample(preset, "refused")).lines() {
            for (at, _) in line.match_indices("\":") {
                for odd in [
                    "null",
                    "-1",
                    "1e308",
                    "18446744073709551615",
                    "[{}]",
                    r#""\u001b\né""#,
                ] {
                    let (key, value) = line.split_at(at + 2);
                    let updates = parse(
                        preset,
                        &format!("{key}{odd},\"_\":{value}\n").repeat(2),
                        4096,
                    );
                    for update in updates {
                        assert!(!matches!(update, OutputUpdate::PlainText(_)), "{update:?}");
                    }
                }
            }
        }
    }
}

#[test]
fn success_straight_after_a_tool_call_is_no_result() {
    for (preset, final_message_marker) in [
        (AgentPreset::Codex, "agent_message"),
        (AgentPreset::Gemini, "\"assistant\""),
    ] {
        let output = sample(preset, "edit");
        let cut_short: String = output
            .split_inclusive('\n')
            .filter(|line| !line.contains(final_message_marker))
            .collect();
        let updates = parse(preset, &cut_short, 4096);
        assert!(final_error(&updates).contains("tool call"));
    }
    for (stop_reason, is_success) in [("tool_use", false), ("refusal", false), ("end_turn", true)] {
        let result =
            serde_json::json!({"type": "result", "subtype": "success", "stop_reason": stop_reason});
        let updates = parse(AgentPreset::Claude, &result.to_string(), 4096);
        assert_eq!(
            matches!(
                updates.last(),
                Some(OutputUpdate::Finished(CliResult::Success(_)))
            ),
            is_success
        );
    }
}

#[test]
fn opencode_has_not_finished_when_a_step_with_a_tool_call_ends_in_stop() {
    let output = sample(AgentPreset::Opencode, "edit").replace("tool-calls", "stop");
    let mut updates = parse(AgentPreset::Opencode, &output, 4096);
    updates.retain(|update| matches!(update, OutputUpdate::Finished(_)));
    assert_eq!(
        updates,
        [OutputUpdate::Finished(CliResult::Success("Done.".into()))]
    );
}

#[test]
fn a_cli_that_cannot_sign_in_and_says_so_only_on_standard_error_is_blocked() {
    let mut parser = for_preset(AgentPreset::Gemini).output_parser();
    parser.push_stderr(
        b"warning\nError authenticating: IneligibleTierError: no longer supported\n    at main\n",
    );
    assert!(matches!(
        parser.finish()[..],
        [OutputUpdate::Finished(CliResult::Blocked(
            AccountProblem::SignedOut,
            _
        ))]
    ));
}

#[test]
fn the_users_own_settings_are_searched_for_a_proxy_or_a_cloud() {
    for (preset, file, settings, found) in [
        (
            AgentPreset::Claude,
            ".claude/settings.json",
            r#"{"env": {"CLAUDE_CODE_USE_VERTEX": "1"}}"#,
            true,
        ),
        (
            AgentPreset::Claude,
            ".claude/settings.json",
            r#"{"env": {"ANTHROPIC_BASE_URL": "http://a.invalid"}}"#,
            true,
        ),
        (
            AgentPreset::Claude,
            ".claude/settings.json",
            r#"{"env": {"CLAUDE_CODE_USE_VERTEX": "0", "A": "1"}}"#,
            false,
        ),
        (
            AgentPreset::Codex,
            ".codex/config.toml",
            "profile = 'a'\nprofiles.a.model_provider = 'azure'",
            true,
        ),
        (
            AgentPreset::Codex,
            ".codex/config.toml",
            "model_provider = 'openai'",
            false,
        ),
        (
            AgentPreset::Gemini,
            ".gemini/settings.json",
            r#"{"security": {"auth": {"selectedType": "vertex-ai"}}}"#,
            true,
        ),
        (
            AgentPreset::Claude,
            ".claude/settings.json",
            r#"{"env": {"CLAUDE_CODE_USE_ANTHROPIC_AWS": "True"}}"#,
            true,
        ),
        (
            AgentPreset::Codex,
            ".codex/config.toml",
            "openai_base_url = 'https://api.openai.com/v1'",
            false,
        ),
        (
            AgentPreset::Codex,
            ".codex/config.toml",
            "openai_base_url = 'https://api.openai.com.invalid'",
            true,
        ),
        (
            AgentPreset::Gemini,
            ".gemini/settings.json",
            r#"{/* Ours. */ "security": {"auth": {"selectedType": "gateway"}}}"#,
            true,
        ),
        (
            AgentPreset::Gemini,
            ".gemini/.env",
            "A=1\nexport GOOGLE_GENAI_USE_VERTEXAI='true' # Ours.",
            true,
        ),
        (
            AgentPreset::Gemini,
            ".env",
            "GOOGLE_GEMINI_BASE_URL=http://a.invalid",
            true,
        ),
        (
            AgentPreset::Gemini,
            ".gemini/.env",
            "# GOOGLE_GENAI_USE_VERTEXAI=true",
            false,
        ),
        (
            AgentPreset::Opencode,
            ".config/opencode/opencode.jsonc",
            r#"{"provider": {"anthropic": {"options":
                {"baseURL": "http://a.invalid",}}}} // Ours."#,
            true,
        ),
        (
            AgentPreset::Opencode,
            ".config/opencode/opencode.json",
            r#"{"provider": {"ollama": {"options": {"baseURL": "http://a.invalid"}}}}"#,
            false,
        ),
    ] {
        let home = TempDir::new().unwrap();
        let path = home.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, settings).unwrap();
        let redirection =
            for_preset(preset).redirection(preset.default_provider(), home.path(), &|_| None);
        assert_eq!(
            redirection.is_some_and(|redirection| redirection.file == path),
            found,
            "{settings}"
        );
    }
}
