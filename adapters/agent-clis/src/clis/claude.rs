//! The preset for Claude Code.

use ropewalk_types::{Cost, Provider, TokenCounts};
use serde_json::{Value, json};

use crate::account_problem::{AccountProblem, from_unix_seconds};
use crate::cli::AgentCli;
use crate::launch::{AuthMode, LaunchBuilder, LaunchOptions, McpConfig, Session};
use crate::login::SignInSpec;
use crate::output_parser::{EventParser, ParserState, count, parse_cost, text};
use crate::repository_setup::SetupBuilder;
use crate::settings::{ConfigDir, SettingsFiles, is_another_server, is_truthy, parse_json};

const CONFIG_DIR: ConfigDir = ConfigDir {
    in_home: ".claude",
    override_variable: "CLAUDE_CONFIG_DIR",
};
/// This leaves out the web tools, which need the network, and the tools that wait for a person.
const TOOLS: &str = "Bash,Read,Edit,Write,Glob,Grep,NotebookEdit";
/// The newest Opus that the bundled price table knows. The CLI's own default is newer, and would be
/// counted at several times its real price.
const PRICED_MODEL: &str = "claude-opus-5-5";
/// The clouds that a `CLAUDE_CODE_USE_*` variable can select.
const CLOUDS: [&str; 6] = [
    "ANTHROPIC_AWS",
    "ANTHROPIC_GOOGLE_CLOUD",
    "BEDROCK",
    "FOUNDRY",
    "MANTLE",
    "VERTEX",
];
const SKILLS: &str = ".claude/skills";
const COMMANDS: &str = ".claude/commands";
const SUBAGENTS: &str = ".claude/agents";
const BYTES_PER_TOKEN: u64 = 3;

#[derive(Debug)]
pub(super) struct ClaudeCode;

impl AgentCli for ClaudeCode {
    fn program(&self) -> &'static str {
        "claude"
    }

    fn npm_package(&self) -> &'static str {
        "@anthropic-ai/claude-code"
    }

    fn sign_in(&self) -> SignInSpec {
        SignInSpec {
            provider: Provider::Anthropic,
            directory: CONFIG_DIR,
            files: &[".credentials.json"],
            variables: &["CLAUDE_CODE_OAUTH_TOKEN"],
            settings: &[],
            hosts: |_| &["api.anthropic.com"],
            hint: "run `claude auth login`, or set CLAUDE_CODE_OAUTH_TOKEN from \
                   `claude setup-token`",
        }
    }

    fn settings_files(&self) -> &'static [SettingsFiles] {
        &[SettingsFiles {
            directory: CONFIG_DIR,
            paths: &["settings.json"],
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
        // A repository's settings could name another base URL, hooks or MCP servers, so only the
        // settings in the home directory are loaded.
        let mut launch = LaunchBuilder::new(
            "--print --output-format stream-json --verbose --permission-mode bypassPermissions \
             --setting-sources user --strict-mcp-config",
        );
        let has = |directory: &str| setup.links.iter().any(|(path, _)| path == directory);
        let mut tools = TOOLS.to_owned();
        if has(SKILLS) || has(COMMANDS) {
            tools += ",Skill";
            launch.env("CLAUDE_CODE_DISABLE_BUNDLED_SKILLS", "1");
        } else {
            launch.arguments(&["--disable-slash-commands"]);
        }
        if has(SUBAGENTS) {
            tools += ",Agent";
        }
        launch.option("--tools", &tools);
        match (model, auth) {
            (Some(model), _) => launch.option("--model", model),
            (None, AuthMode::Gateway { .. }) => launch.option("--model", PRICED_MODEL),
            (None, AuthMode::Login { .. }) => {}
        }
        // Turning off the repository's settings also turns off its CLAUDE.md. These restore it.
        launch.option("--add-dir", ".");
        launch.env("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1");
        launch.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        launch.env("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1");
        // In a sandbox the user may appear to be root, and root cannot otherwise bypass the
        // permission prompts.
        launch.env("IS_SANDBOX", "1");
        if let Some(mcp) = options.mcp {
            add_mcp_endpoint(&mut launch, mcp);
        }
        match auth {
            AuthMode::Gateway {
                base_url, token, ..
            } => {
                launch.env("ANTHROPIC_BASE_URL", base_url);
                launch.env("ANTHROPIC_API_KEY", token);
            }
            AuthMode::Login { cap, .. } => {
                // Claude Code rejects a cap of zero.
                let micros = cap.micros().max(1);
                let dollars = format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000);
                launch.option("--max-budget-usd", &dollars);
            }
        }
        launch
    }

    fn read_setup(&self, setup: &mut SetupBuilder) {
        for directory in [SKILLS, COMMANDS, SUBAGENTS] {
            setup.link(directory, directory);
        }
        setup.hooks_in(".claude/settings.json");
        setup.ignore(".claude/settings.local.json");
        setup.ignore(".mcp.json");
        // Skills and subagents can have hooks of their own, which only this setting turns off.
        let settings = json!({"hooks": setup.setup.hooks, "disableAllHooks": !setup.runs_hooks});
        setup.home_file(".claude/settings.json", settings.to_string());
    }

    /// The directory beside the session's file holds long tool results and subagents' sessions.
    fn session_files(&self, id: &str) -> String {
        format!(".claude/projects/*/{id}{{.jsonl,/**}}")
    }

    fn resume(&self, launch: &mut LaunchBuilder, session: Session) {
        launch.option("--resume", &session.id);
        for (path, content) in session.files {
            // With these records, the cost that Claude Code reports and caps would include that of
            // the earlier launches.
            let lines = content.split_inclusive(|&byte| byte == b'\n');
            let kept = lines.filter(|line| !line.starts_with(br#"{"type":"cost-state""#));
            launch.home_file(path, kept.collect::<Vec<_>>().concat());
        }
    }

    fn event_parser(&self) -> EventParser {
        let mut message = CurrentMessage::default();
        Box::new(move |event, state| parse_event(event, &mut message, state))
    }

    fn enforces_cost_cap(&self) -> bool {
        true
    }

    fn default_model(&self) -> Option<&'static str> {
        Some(PRICED_MODEL)
    }
}

fn add_mcp_endpoint(launch: &mut LaunchBuilder, mcp: McpConfig) {
    let server = json!({
        "type": "http",
        "url": mcp.url,
        // Claude Code expands the variable, so the token is not on its command line.
        "headers": {"Authorization": format!("Bearer ${{{}}}", mcp.token_variable)},
        // Otherwise the first request to the model could go out before the tools are known.
        "alwaysLoad": true,
    });
    let config = json!({"mcpServers": {mcp.name: server}});
    launch.option("--mcp-config", &config.to_string());
    for variable in ["MCP_TOOL_TIMEOUT", "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT"] {
        launch.env(variable, &McpConfig::TIMEOUT_MS.to_string());
    }
    // Claude Code would move a long call to the background, and could then end without its result.
    launch.env("CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS", "0");
}

/// Finds a variable in the user's settings that points Claude Code at a proxy or a cloud.
fn find_redirection(settings: &str, provider: Provider) -> Option<String> {
    let settings = parse_json(settings)?;
    settings["env"]
        .as_object()?
        .iter()
        .find_map(|(name, value)| {
            let redirects = match name.strip_prefix("CLAUDE_CODE_USE_") {
                Some(cloud) => {
                    CLOUDS.contains(&cloud) && is_truthy(value.to_string().trim_matches('"'))
                }
                None => name == "ANTHROPIC_BASE_URL" && is_another_server(provider, text(value)),
            };
            redirects.then(|| name.clone())
        })
}

fn parse_event(event: &Value, current: &mut CurrentMessage, state: &mut ParserState) {
    match text(&event["type"]) {
        "system" if event["subtype"] == "init" => {
            state.session_id = text(&event["session_id"]).to_owned();
        }
        "assistant" => {
            let message = &event["message"];
            // Claude Code prints an API error as a message from this model.
            if message["model"] != "<synthetic>" {
                state.model_replied();
            }
            state.request_tokens(message["model"].as_str(), current.new_tokens(message));
            for block in message["content"].as_array().into_iter().flatten() {
                match text(&block["type"]) {
                    "tool_use" => {
                        state.tool_call(&block["id"], text(&block["name"]), &block["input"])
                    }
                    "thinking" => state.reasoning(text(&block["thinking"])),
                    "text" => state.message(text(&block["text"])),
                    _ => {}
                }
            }
        }
        "user" => {
            for block in event["message"]["content"].as_array().into_iter().flatten() {
                if block["type"] == "tool_result" {
                    let is_error = block["is_error"] == true;
                    state.tool_result(&block["tool_use_id"], is_error, &block["content"]);
                }
            }
        }
        "rate_limit_event" => {
            let limit = &event["rate_limit_info"];
            let resets_at = limit["resetsAt"].as_u64().map(from_unix_seconds);
            state.usage_limit =
                (limit["status"] == "rejected").then_some(AccountProblem::UsageLimit { resets_at });
        }
        "result" => {
            state.total_cost(total_cost(event));
            // After an API error, the subtype is still "success".
            if event["subtype"] == "success" && event["is_error"] != true {
                state.succeeded(event["stop_reason"].as_str());
            } else {
                let reason = [&event["result"], &event["errors"][0], &event["subtype"]]
                    .into_iter()
                    .find_map(Value::as_str)
                    .unwrap_or_default();
                state.failed(reason, event["api_error_status"].as_u64());
            }
        }
        _ => {}
    }
}

/// The message whose blocks are arriving. Each block is a separate event, which repeats the usage
/// that the message started with.
#[derive(Default)]
struct CurrentMessage {
    id: String,
    counted_output_tokens: u64,
}

impl CurrentMessage {
    /// Returns the tokens that this block adds. The input is counted once for each message. The
    /// output is estimated from the block's length, unless the usage reports more.
    fn new_tokens(&mut self, message: &Value) -> TokenCounts {
        let id = text(&message["id"]);
        let usage = &message["usage"];
        let mut tokens = TokenCounts::default();
        if id.is_empty() || id != self.id {
            id.clone_into(&mut self.id);
            self.counted_output_tokens = 0;
            tokens.input = count(&usage["input_tokens"]);
            tokens.cache_read = count(&usage["cache_read_input_tokens"]);
            tokens.cache_write = count(&usage["cache_creation_input_tokens"]);
        }
        let by_length = message["content"].to_string().len() as u64 / BYTES_PER_TOKEN;
        let by_usage = count(&usage["output_tokens"]).saturating_sub(self.counted_output_tokens);
        tokens.output = by_length.max(by_usage);
        self.counted_output_tokens = self.counted_output_tokens.saturating_add(tokens.output);
        tokens
    }
}

fn total_cost(result: &Value) -> Cost {
    let usage = &result["usage"];
    let input = [
        &usage["input_tokens"],
        &usage["cache_read_input_tokens"],
        &usage["cache_creation_input_tokens"],
    ];
    parse_cost(
        &result["total_cost_usd"],
        &input,
        &[&usage["output_tokens"]],
    )
}
