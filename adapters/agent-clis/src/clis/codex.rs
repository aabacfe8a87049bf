//! The preset for Codex.

use ropewalk_types::{Provider, TokenCounts};
use serde_json::{Value, json};

use crate::cli::AgentCli;
use crate::launch::{AuthMode, LaunchBuilder};
use crate::login::SignInSpec;
use crate::output_parser::{EventParser, ParserState, count, text};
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
features = { apps = false, hooks = false, image_generation = false, plugins = false }
"#;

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

    fn configure(&self, model: Option<&str>, auth: AuthMode) -> LaunchBuilder {
        // Codex's own sandbox cannot start inside Ropewalk's. No flag is needed against a
        // repository's settings, because Codex reads those only after it is told to trust them.
        let mut launch = LaunchBuilder::new(
            "exec --json --sandbox danger-full-access --skip-git-repo-check --ephemeral",
        );
        if let Some(model) = model {
            launch.option("--model", model);
        }
        let mut config = BASE_CONFIG.to_owned();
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
        launch.home_file(".codex/config.toml", config);
        launch
    }

    fn event_parser(&self) -> EventParser {
        Box::new(parse_event)
    }

    fn refusal_status(&self) -> u16 {
        400
    }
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
    match (text(&event["type"]), text(&item["type"])) {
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
            let usage = &event["usage"];
            let cache_read = count(&usage["cached_input_tokens"]);
            let tokens = TokenCounts {
                input: count(&usage["input_tokens"]).saturating_sub(cache_read),
                cache_read,
                output: count(&usage["output_tokens"]),
                ..TokenCounts::default()
            };
            state.total_tokens(None, tokens);
            state.succeeded(None);
        }
        ("turn.failed", _) => state.failed(text(&event["error"]["message"]), None),
        _ => {}
    }
}
