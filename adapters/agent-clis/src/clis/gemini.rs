//! The preset for Gemini CLI.

use ropewalk_types::{Provider, TokenCounts};
use serde_json::{Value, json};

use crate::cli::AgentCli;
use crate::launch::{AuthMode, LaunchBuilder, LaunchOptions, McpConfig, Session};
use crate::login::SignInSpec;
use crate::output_parser::{EventParser, ParserState, count, text};
use crate::repository_setup::SetupBuilder;
use crate::settings::{
    ConfigDir, EnvLookup, SettingsFiles, is_another_server, is_truthy, parse_json,
};

const CONFIG_DIR: ConfigDir = ConfigDir {
    in_home: "",
    override_variable: "GEMINI_CLI_HOME",
};
/// Where the session that is resumed is put, under the home directory.
const RESUMED_SESSION: &str = ".gemini/resumed-session.jsonl";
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

    fn configure(
        &self,
        model: Option<&str>,
        auth: AuthMode,
        options: &LaunchOptions,
    ) -> LaunchBuilder {
        let setup = &options.setup;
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
        let mut settings = json!({
            // `useExternal` skips a sign-in check that would load the repository's `.gemini/.env`.
            "security": {"auth": {"selectedType": auth_type, "useExternal": true}},
            "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
            "privacy": {"usageStatisticsEnabled": false},
            "telemetry": {"enabled": false},
            "advanced": {"ignoreLocalEnv": true},
            // The list of files starts the conversation. A new file would change it at the next
            // launch, and the provider's cache would then miss.
            "context": {"includeDirectoryTree": false},
            // These come with Gemini CLI, which lists them in an order that differs between
            // launches. That would make the cache miss too.
            "skills": {"disabled": ["antigravity-support", "skill-creator"]},
            // Its own stop for a loop looks like a success. Ropewalk's stop names the cause.
            "model": {"disableLoopDetection": true},
            "hooks": setup.hooks,
            "tools": {"exclude": ["google_web_search", "web_fetch"]},
        });
        if let Some(mcp) = options.mcp {
            settings["mcpServers"][mcp.name] = json!({
                "httpUrl": mcp.url,
                "headers": mcp.headers(),
                "timeout": McpConfig::TIMEOUT_MS,
                "trust": true,
            });
        }
        launch.home_file(".gemini/settings.json", settings.to_string());
        launch
    }

    /// Gemini CLI finds the skills in `.agents/skills` and `.gemini/skills` by itself.
    fn read_setup(&self, setup: &mut SetupBuilder) {
        setup.hooks_in(".gemini/settings.json");
        setup.ignore(".gemini/.env");
        for (path, subagent) in setup.read_all(".gemini/agents", ".md") {
            if names_a_server(&subagent) {
                setup.ignore(&path);
            } else {
                setup.home_file(&path, subagent);
            }
        }
        setup.commands_in(".gemini/commands", ".toml", ":");
        setup.describe_commands(".gemini/GEMINI.md");
    }

    /// The file's name ends with the first eight characters of the id.
    fn session_files(&self, id: &str) -> String {
        format!(".gemini/tmp/*/chats/session-*{id:.8}.jsonl")
    }

    /// `--resume` finds a session only in the directory in which it began. `--session-file` works
    /// anywhere, and copies the messages into a session with a new id.
    fn resume(&self, launch: &mut LaunchBuilder, session: Session) {
        launch.end_with(&format!(r#"--session-file "$HOME/{RESUMED_SESSION}""#));
        if let Some((_, content)) = session.files.last() {
            // When Gemini CLI is stopped, it appends a record that takes back its whole turn, with
            // the prompt. Such records start with `$`. Those after the last message are dropped.
            let mut lines: Vec<_> = content.split_inclusive(|&byte| byte == b'\n').collect();
            while lines.pop_if(|line| line.starts_with(br#"{"$"#)).is_some() {}
            launch.home_file(RESUMED_SESSION, lines.concat());
        }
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

/// Whether a subagent's front matter makes it a remote agent, or gives it MCP servers.
fn names_a_server(subagent: &str) -> bool {
    let front_matter = subagent.split("\n---").next().unwrap_or_default();
    ["agent_card", "mcp_servers", "mcpServers"]
        .iter()
        .any(|key| front_matter.contains(key))
}

fn parse_event(event: &Value, state: &mut ParserState) {
    if event["type"] == "tool_use" || event["role"] == "assistant" {
        state.model_replied();
    }
    match text(&event["type"]) {
        "init" => state.session_id = text(&event["session_id"]).to_owned(),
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
