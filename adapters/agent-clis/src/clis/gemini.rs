//! The preset for Gemini CLI.

use ropewalk_types::{Provider, TokenCounts};
use serde_json::{Value, json};

use crate::cli::AgentCli;
use crate::launch::{AuthMode, LaunchBuilder};
use crate::login::SignInSpec;
use crate::output_parser::{EventParser, ParserState, count, text};
use crate::settings::{
    ConfigDir, EnvLookup, SettingsFiles, is_another_server, is_truthy, parse_json,
};

const CONFIG_DIR: ConfigDir = ConfigDir {
    in_home: "",
    override_variable: "GEMINI_CLI_HOME",
};
const PROJECT_VARIABLES: &[&str] = &["GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID"];

#[derive(Debug)]
pub(super) struct GeminiCli;

impl AgentCli for GeminiCli {
    fn program(&self) -> &'static str {
        "gemini"
    }

    fn npm_package(&self) -> &'static str {
        "@google/gemini-cli"
    }

    fn sign_in(&self) -> SignInSpec {
        SignInSpec {
            provider: Provider::Gemini,
            directory: CONFIG_DIR,
            files: &[".gemini/oauth_creds.json", ".gemini/google_accounts.json"],
            variables: &[],
            settings: PROJECT_VARIABLES,
            // Google does not replace a refresh token when it is used, so the sandbox's copy is
            // allowed to refresh.
            hosts: |_| {
                &[
                    "cloudcode-pa.googleapis.com",
                    "oauth2.googleapis.com",
                    "www.googleapis.com",
                ]
            },
            hint: "set GOOGLE_CLOUD_PROJECT, and run `gemini` once to sign in with an \
                   organization's account; a personal account can no longer sign in, and needs \
                   GEMINI_API_KEY",
        }
    }

    fn settings_files(&self) -> &'static [SettingsFiles] {
        &[
            SettingsFiles {
                directory: CONFIG_DIR,
                paths: &[
                    ".gemini/settings.json",
                    "/etc/gemini-cli/system-defaults.json",
                ],
                find_redirection: redirection_in_settings,
            },
            SettingsFiles {
                directory: CONFIG_DIR,
                paths: &[".gemini/.env", ".env"],
                find_redirection: redirection_in_env_file,
            },
        ]
    }

    fn configure(&self, model: Option<&str>, auth: AuthMode) -> LaunchBuilder {
        let mut launch =
            LaunchBuilder::new("--output-format stream-json --approval-mode yolo --skip-trust");
        if let Some(model) = model {
            launch.option("--model", model);
        }
        // Gemini CLI reads its settings before `--skip-trust` takes effect. It would therefore load
        // a repository's settings only if it restarted itself, which this variable prevents.
        launch.env("GEMINI_CLI_NO_RELAUNCH", "true");
        let auth_type = match auth {
            AuthMode::Gateway {
                base_url, token, ..
            } => {
                launch.env("GOOGLE_GEMINI_BASE_URL", base_url);
                launch.env("GEMINI_API_KEY", token);
                "gemini-api-key"
            }
            AuthMode::Login { .. } => {
                launch.env("NO_BROWSER", "true");
                "oauth-personal"
            }
        };
        let settings = json!({
            // `useExternal` skips a sign-in check that would load the repository's `.gemini/.env`.
            "security": {"auth": {"selectedType": auth_type, "useExternal": true}},
            "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
            "privacy": {"usageStatisticsEnabled": false},
            "telemetry": {"enabled": false},
            "advanced": {"ignoreLocalEnv": true},
            "tools": {"exclude": ["google_web_search", "web_fetch"]},
        });
        launch.home_file(".gemini/settings.json", settings.to_string());
        launch
    }

    fn event_parser(&self) -> EventParser {
        Box::new(parse_event)
    }

    /// Only the account of an organization can sign in, and such an account has a cloud project.
    fn can_sign_in(&self, env: EnvLookup) -> bool {
        PROJECT_VARIABLES
            .iter()
            .filter_map(|name| env(name)?.into_string().ok())
            .any(|project| !project.trim().is_empty())
    }
}

/// Finds a choice in the user's settings that points Gemini CLI at Vertex AI or a proxy.
fn redirection_in_settings(settings: &str, _: Provider) -> Option<String> {
    let settings = parse_json(settings)?;
    let auth_type = text(&settings["security"]["auth"]["selectedType"]);
    matches!(auth_type, "gateway" | "vertex-ai").then(|| auth_type.into())
}

/// Finds a variable in one of the user's `.env` files that does the same.
fn redirection_in_env_file(file: &str, provider: Provider) -> Option<String> {
    file.lines().find_map(|line| {
        let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
        let value = value.split('#').next()?.trim().trim_matches(['"', '\'']);
        let redirects = match name.trim() {
            "GOOGLE_GEMINI_BASE_URL" => is_another_server(provider, value),
            "GOOGLE_GENAI_USE_VERTEXAI" => is_truthy(value),
            _ => false,
        };
        redirects.then(|| name.trim().into())
    })
}

fn parse_event(event: &Value, state: &mut ParserState) {
    match text(&event["type"]) {
        "tool_use" => state.tool_call(
            &event["tool_id"],
            text(&event["tool_name"]),
            &event["parameters"],
        ),
        "tool_result" => {
            let content = event.get("output").unwrap_or(&event["error"]["message"]);
            state.tool_result(&event["tool_id"], event["status"] == "error", content);
        }
        "message" if event["role"] == "assistant" => state.message_delta(text(&event["content"])),
        "error" => state.notice(text(&event["message"])),
        "result" => {
            let stats = &event["stats"];
            match stats["models"].as_object() {
                Some(models) => {
                    for (model, stats) in models {
                        state.total_tokens(Some(model), parse_tokens(stats));
                    }
                }
                None => state.total_tokens(None, parse_tokens(stats)),
            }
            match text(&event["status"]) {
                "success" => state.succeeded(None),
                status => state.failed(event["error"]["message"].as_str().unwrap_or(status), None),
            }
        }
        _ => {}
    }
}

fn parse_tokens(stats: &Value) -> TokenCounts {
    let input = count(&stats["input_tokens"]);
    let output = count(&stats["output_tokens"]);
    let cache_read = count(&stats["cached"]);
    // Thinking tokens are not reported separately, but they are part of the total.
    let thinking = count(&stats["total_tokens"])
        .saturating_sub(input)
        .saturating_sub(output);
    TokenCounts {
        input: input.saturating_sub(cache_read),
        cache_read,
        cache_write: 0,
        output,
        thinking,
    }
}
