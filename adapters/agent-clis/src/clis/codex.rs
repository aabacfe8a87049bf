//! The preset for Codex.

use ropewalk_types::{Provider, TokenCounts};
use serde_json::{Value, json};

use crate::cli::AgentCli;
use crate::launch::{AuthMode, LaunchBuilder, LaunchOptions, McpConfig, Session, quote};
use crate::login::SignInSpec;
use crate::output_parser::{EventParser, ParserState, count, text};
use crate::repository_setup::SetupBuilder;
use crate::settings::{ConfigDir, SettingsFiles, is_another_server};

const CONFIG_DIR: ConfigDir = ConfigDir {
    in_home: ".codex",
    override_variable: "CODEX_HOME",
};
/// Turns off everything that asks a person or that uses the network for more than the model.
const BASE_CONFIG: &str = r#"check_for_update_on_startup = false
approval_policy = "never"
web_search = "disabled"
analytics.enabled = false
features.apps = false
features.image_generation = false
features.plugins = false
"#;
/// The file of a subagent may hold any of Codex's settings, such as another server. These are kept.
const SUBAGENT_KEYS: [&str; 6] = [
    "name",
    "description",
    "developer_instructions",
    "nickname_candidates",
    "model",
    "model_reasoning_effort",
];

#[derive(Debug)]
pub(super) struct Codex;

impl AgentCli for Codex {
    fn program(&self) -> &'static str {
        "codex"
    }

    fn npm_package(&self) -> &'static str {
        "@openai/codex"
    }

    fn sign_in(&self) -> SignInSpec {
        SignInSpec {
            provider: Provider::OpenAi,
            directory: CONFIG_DIR,
            files: &["auth.json"],
            variables: &[],
            settings: &[],
            hosts: |_| &["chatgpt.com", "api.openai.com"],
            hint: "run `codex login`",
        }
    }

    fn settings_files(&self) -> &'static [SettingsFiles] {
        &[SettingsFiles {
            directory: CONFIG_DIR,
            paths: &["config.toml", "/etc/codex/config.toml"],
            find_redirection,
        }]
    }

    fn configure(
        &self,
        model: Option<&str>,
        auth: AuthMode,
        options: &LaunchOptions,
    ) -> LaunchBuilder {
        let setup = &options.setup;
        // Codex's own sandbox cannot start inside Ropewalk's. No flag is needed against a
        // repository's settings, because Codex reads those only after it is told to trust them.
        let mut launch =
            LaunchBuilder::new("exec --json --sandbox danger-full-access --skip-git-repo-check");
        if let Some(model) = model {
            launch.option("--model", model);
        }
        let has_hooks = !setup.hooks.is_empty();
        let mut config = format!("{BASE_CONFIG}features.hooks = {has_hooks}\n");
        if has_hooks {
            let hooks = json!({"hooks": setup.hooks});
            launch.home_file(".codex/hooks.json", hooks.to_string());
            // Codex would otherwise wait for a person to approve each hook.
            launch.arguments(&["--dangerously-bypass-hook-trust"]);
        }
        match auth {
            AuthMode::Gateway {
                base_url, token, ..
            } => {
                // Codex's built-in provider would try WebSocket first, so another one is defined.
                // The URL is quoted as a JSON string, which is also a valid TOML string.
                config += &format!(
                    r#"model_provider = "ropewalk"

[model_providers.ropewalk]
name = "ropewalk"
base_url = {}
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"#,
                    Value::from(base_url)
                );
                launch.env("OPENAI_API_KEY", token);
            }
            // Codex prints the time at which a usage limit resets without a time zone.
            AuthMode::Login { .. } => launch.env("TZ", "UTC"),
        }
        config.extend(options.mcp.map(mcp_table));
        launch.home_file(".codex/config.toml", config);
        launch
    }

    /// Codex finds the skills in `.agents/skills` and `.codex/skills` by itself.
    fn read_setup(&self, setup: &mut SetupBuilder) {
        setup.hooks_in(".codex/hooks.json");
        setup.hooks_in(".codex/config.toml");
        setup.ignore(".codex/rules");
        for (path, _) in setup.read_all(".codex/agents", ".toml") {
            let subagent = setup.settings(&path, &SUBAGENT_KEYS);
            if let Ok(subagent) = toml::to_string(&subagent) {
                setup.home_file(&path, subagent);
            }
        }
        setup.commands_in(".codex/prompts", ".md", ":");
        setup.describe_commands(".codex/AGENTS.md");
    }

    fn session_files(&self, id: &str) -> String {
        format!(".codex/sessions/**/*{id}.jsonl")
    }

    fn resume(&self, launch: &mut LaunchBuilder, session: Session) {
        // Without this, Codex would work in the directory of the session's first launch.
        launch.option("--cd", ".");
        launch.end_with(&format!("resume {} -", quote(&session.id)));
        for (path, content) in session.files {
            launch.earlier_tokens = last_total(&content).unwrap_or(launch.earlier_tokens);
            launch.home_file(path, content);
        }
    }

    fn event_parser(&self) -> EventParser {
        Box::new(parse_event)
    }

    fn refusal_status(&self) -> u16 {
        400
    }
}

/// With `required`, Codex waits for the tools before its first request to the model.
fn mcp_table(mcp: McpConfig) -> String {
    format!(
        r#"
[mcp_servers.{}]
url = {}
bearer_token_env_var = {}
required = true
startup_timeout_sec = 120
tool_timeout_sec = {}
default_tools_approval_mode = "approve"
"#,
        mcp.name,
        Value::from(mcp.url),
        Value::from(mcp.token_variable),
        McpConfig::TIMEOUT_MS / 1000,
    )
}

/// Finds a key in the user's settings that points Codex at another server.
fn find_redirection(settings: &str, provider: Provider) -> Option<String> {
    let settings: toml::Table = settings.parse().ok()?;
    let model_provider = active_profile(&settings)
        .and_then(|profile| profile.get("model_provider"))
        .or(settings.get("model_provider"));
    if model_provider.is_some_and(|name| name.as_str() != Some("openai")) {
        return Some("model_provider".into());
    }
    let base_url = settings.get("openai_base_url")?.as_str()?;
    is_another_server(provider, base_url).then(|| "openai_base_url".into())
}

fn active_profile(settings: &toml::Table) -> Option<&toml::Value> {
    let name = settings.get("profile")?.as_str()?;
    settings.get("profiles")?.get(name)
}

fn parse_event(event: &Value, state: &mut ParserState) {
    let item = &event["item"];
    let id = &item["id"];
    let is_error = item["status"] != "completed";
    if item.is_object() && item["type"] != "error" {
        state.model_replied();
    }
    match (text(&event["type"]), text(&item["type"])) {
        ("thread.started", _) => state.session_id = text(&event["thread_id"]).to_owned(),
        ("item.started", "command_execution") => state.tool_call(id, "run", item),
        ("item.completed", "command_execution") => {
            state.tool_result(id, is_error, &item["aggregated_output"]);
        }
        ("item.completed", "file_change") => {
            let changes = item["changes"].as_array().into_iter().flatten();
            let paths: Vec<_> = changes.map(|change| text(&change["path"])).collect();
            state.tool_call(id, "edit", &json!({"path": paths.join(", ")}));
            state.tool_result(id, is_error, &Value::Null);
        }
        ("item.started", "mcp_tool_call") => {
            state.tool_call(id, text(&item["tool"]), &item["arguments"]);
        }
        ("item.completed", "mcp_tool_call") => match &item["error"]["message"] {
            Value::Null => state.tool_result(id, is_error, &item["result"]["content"]),
            message => state.tool_result(id, true, message),
        },
        ("item.completed", "error") => state.notice(text(&item["message"])),
        ("item.completed", "agent_message") => state.message(text(&item["text"])),
        ("item.completed", "reasoning") => state.reasoning(text(&item["text"])),
        // Codex continues after an error, unless `turn.failed` follows.
        ("error", _) => state.notice(text(&event["message"])),
        ("turn.completed", _) => {
            state.total_tokens(None, parse_tokens(&event["usage"]));
            state.succeeded(None);
        }
        ("turn.failed", _) => state.failed(text(&event["error"]["message"]), None),
        _ => {}
    }
}

/// Finds the latest total in a session's file. A resumed Codex counts on from there.
fn last_total(session: &[u8]) -> Option<TokenCounts> {
    session.rsplit(|&byte| byte == b'\n').find_map(|line| {
        let record: Value = serde_json::from_slice(line).ok()?;
        record
            .pointer("/payload/info/total_token_usage")
            .map(parse_tokens)
    })
}

fn parse_tokens(usage: &Value) -> TokenCounts {
    let cache_read = count(&usage["cached_input_tokens"]);
    TokenCounts {
        input: count(&usage["input_tokens"]).saturating_sub(cache_read),
        cache_read,
        output: count(&usage["output_tokens"]),
        ..TokenCounts::default()
    }
}
