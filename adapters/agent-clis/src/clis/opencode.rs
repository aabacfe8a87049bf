//! The preset for opencode.

use std::time::SystemTime;

use ropewalk_types::Provider;
use serde_json::{Value, json};

use crate::account_problem::AccountProblem;
use crate::cli::AgentCli;
use crate::launch::{AuthMode, LaunchBuilder, LaunchOptions, McpConfig, Session};
use crate::login::{SignInSpec, UnusableSignIn};
use crate::output_parser::{EventParser, ParserState, parse_cost, text};
use crate::repository_setup::SetupBuilder;
use crate::settings::{ConfigDir, SettingsFiles, is_another_server, parse_json};

/// The directory under the home directory from which opencode loads its user's setup.
const HOME_CONFIG: &str = ".config/opencode";
/// The database with all sessions, under the home directory.
const DATABASE: &str = ".local/share/opencode/opencode.db";

#[derive(Debug)]
pub(super) struct Opencode;

impl AgentCli for Opencode {
    fn program(&self) -> &'static str {
        "opencode"
    }

    fn npm_package(&self) -> &'static str {
        "opencode-ai"
    }

    fn sign_in(&self) -> SignInSpec {
        SignInSpec {
            // ChatGPT's is the only subscription that opencode can use.
            provider: Provider::OpenAi,
            directory: ConfigDir {
                in_home: ".local/share",
                override_variable: "XDG_DATA_HOME",
            },
            files: &["opencode/auth.json"],
            variables: &[],
            settings: &[],
            hosts: |provider| match provider {
                Provider::Anthropic => &["api.anthropic.com"],
                Provider::OpenAi => &["chatgpt.com", "api.openai.com"],
                Provider::Gemini => &["generativelanguage.googleapis.com"],
            },
            hint: "run `opencode auth login`",
        }
    }

    fn settings_files(&self) -> &'static [SettingsFiles] {
        &[SettingsFiles {
            directory: ConfigDir {
                in_home: ".config",
                override_variable: "XDG_CONFIG_HOME",
            },
            paths: &[
                "opencode/opencode.json",
                "opencode/opencode.jsonc",
                "opencode/config.json",
            ],
            find_redirection,
        }]
    }

    fn configure(
        &self,
        model: Option<&str>,
        auth: AuthMode,
        options: &LaunchOptions,
    ) -> LaunchBuilder {
        let (AuthMode::Gateway { provider, .. } | AuthMode::Login { provider, .. }) = auth;
        let name = provider_name(provider);

        // Giving a title saves the model call that would generate one.
        let mut launch = LaunchBuilder::new("run --format json --title ropewalk --auto");
        let mut config = json!({
            "enabled_providers": [name],
            "share": "disabled",
            // Snapshots would copy the worktree, and formatters would edit more than the agent did.
            "snapshot": false,
            "formatter": false,
            "lsp": false,
            // With a repository's settings turned off, opencode does not find this file by itself.
            "instructions": ["{env:PWD}/AGENTS.md"],
            "permission": {"webfetch": "deny", "websearch": "deny"},
        });
        if let AuthMode::Gateway {
            base_url, token, ..
        } = auth
        {
            let base_url = format!("{base_url}{}", version_path(provider));
            config["provider"][name]["options"] = json!({"baseURL": base_url, "apiKey": token});
            // The default plugins sign in to subscriptions.
            launch.env("OPENCODE_DISABLE_DEFAULT_PLUGINS", "1");
        }
        if let Some(model) = model {
            let model = self.model_at_provider(provider, model);
            launch.option("--model", &format!("{name}/{model}"));
            // opencode rejects a model that is not in its own list, unless the model is declared.
            config["provider"][name]["models"][model] = json!({});
        }
        if let Some(mcp) = options.mcp {
            config["mcp"][mcp.name] = json!({
                "type": "remote",
                "url": mcp.url,
                "headers": mcp.headers(),
                "oauth": false,
                "timeout": McpConfig::TIMEOUT_MS,
            });
        }
        launch.env("OPENCODE_CONFIG_CONTENT", &config.to_string());
        // This also keeps opencode from installing packages into a repository's `.opencode`.
        launch.env("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
        launch.env("OPENCODE_DISABLE_AUTOUPDATE", "1");
        launch.env("OPENCODE_DISABLE_MODELS_FETCH", "1");
        launch.env("OPENCODE_DISABLE_LSP_DOWNLOAD", "1");
        launch
    }

    /// opencode finds the skills in `.agents/skills` and `.claude/skills` by itself.
    fn read_setup(&self, setup: &mut SetupBuilder) {
        // opencode accepts both the singular and the plural for each directory.
        for plural in ["", "s"] {
            let directory = |name: &str| format!(".opencode/{name}{plural}");
            let in_home = |name: &str| format!("{HOME_CONFIG}/{name}{plural}");
            for name in ["skill", "agent", "command"] {
                setup.link(&directory(name), &in_home(name));
            }
            setup.commands_in(&directory("command"), ".md", "/");
            setup.ignore(&directory("tool"));
            // Plugins are opencode's hooks.
            if setup.runs_hooks {
                setup.link(&directory("plugin"), &in_home("plugin"));
            } else if setup.repository.exists(&directory("plugin")) {
                setup.setup.ignored_hooks.push(directory("plugin"));
            }
        }
        read_inline_definitions(setup);
        setup.describe_commands(&format!("{HOME_CONFIG}/AGENTS.md"));
        // Before it loads a plugin, opencode waits for npm to install this package, unless the lock
        // file has it. The sandbox cannot reach npm.
        let lock = json!({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}});
        setup.home_file(
            &format!("{HOME_CONFIG}/package-lock.json"),
            lock.to_string(),
        );
        setup.home_file(&format!("{HOME_CONFIG}/node_modules/.keep"), String::new());
    }

    fn session_files(&self, _id: &str) -> String {
        format!("{DATABASE}*")
    }

    fn resume(&self, launch: &mut LaunchBuilder, session: Session) {
        launch.option("--session", &session.id);
        for (path, content) in session.files {
            launch.home_file(path, content);
        }
    }

    fn start_session(&self, launch: &mut LaunchBuilder) {
        launch.prepare(&format!(r#"rm -f "$HOME/{DATABASE}"*"#));
    }

    fn event_parser(&self) -> EventParser {
        let mut step_has_tool_call = false;
        Box::new(move |event, state| parse_event(event, &mut step_has_tool_call, state))
    }

    /// A plan may write a model as `provider/model`, as the users of opencode are used to.
    fn model_at_provider<'a>(&self, provider: Provider, model: &'a str) -> &'a str {
        let prefix = format!("{}/", provider_name(provider));
        model.strip_prefix(&prefix).unwrap_or(model)
    }

    fn check_sign_in(&self, provider: Provider, file: &[u8]) -> Result<(), UnusableSignIn> {
        let accounts: Value = serde_json::from_slice(file).unwrap_or_default();
        let cause = match (provider, &accounts["anthropic"]) {
            (Provider::Anthropic, account) if account["type"] == "oauth" => {
                "opencode can no longer use a Claude subscription"
            }
            (Provider::Anthropic, Value::Null) if accounts["openai"].is_object() => {
                "opencode is signed in to OpenAI, and the agent's provider is Anthropic"
            }
            _ => return Ok(()),
        };
        Err(UnusableSignIn {
            cause,
            hint: "set `provider = \"openai\"` to use a ChatGPT sign-in, or remove `login` and set \
                   ANTHROPIC_API_KEY",
        })
    }

    fn secret_name(&self, field: String) -> String {
        match field.as_str() {
            "access" | "refresh" => field + "_token",
            _ => field,
        }
    }
}

/// Takes the subagents and the commands that are defined in the repository's settings files.
fn read_inline_definitions(setup: &mut SetupBuilder) {
    let mut config = json!({"agent": {}, "command": {}});
    for directory in ["", ".opencode/"] {
        for extension in ["json", "jsonc"] {
            let path = format!("{directory}opencode.{extension}");
            // The definitions are moved to another directory, so a relative `{file:...}` has to
            // become absolute.
            let absolute = format!("{{file:{{env:PWD}}/{directory}");
            for (key, definitions) in setup.settings(&path, &["agent", "command"]) {
                let definitions = definitions.to_string().replace("{file:", &absolute);
                let Ok(Value::Object(definitions)) = serde_json::from_str(&definitions) else {
                    continue;
                };
                for (name, definition) in definitions {
                    if key == "command" {
                        setup.command(name.clone(), format!("`command.{name}` in {path}"));
                    }
                    config[&key][name] = definition;
                }
            }
        }
    }
    setup.home_file(&format!("{HOME_CONFIG}/opencode.json"), config.to_string());
}

/// The name that opencode has for the provider.
fn provider_name(provider: Provider) -> &'static str {
    match provider {
        Provider::Anthropic => "anthropic",
        Provider::OpenAi => "openai",
        Provider::Gemini => "google",
    }
}

/// What opencode needs after the base URL that the provider's own SDK takes.
fn version_path(provider: Provider) -> &'static str {
    match provider {
        Provider::Anthropic => "/v1",
        Provider::OpenAi => "",
        Provider::Gemini => "/v1beta",
    }
}

/// Finds a key in the user's settings that sends opencode's calls to `provider` elsewhere.
fn find_redirection(settings: &str, provider: Provider) -> Option<String> {
    let name = provider_name(provider);
    let settings = parse_json(settings)?;
    let url = text(&settings["provider"][name]["options"]["baseURL"]);
    is_another_server(provider, url).then(|| format!("provider.{name}.options.baseURL"))
}

fn parse_event(event: &Value, step_has_tool_call: &mut bool, state: &mut ParserState) {
    let part = &event["part"];
    match text(&event["type"]) {
        "step_start" => {
            *step_has_tool_call = false;
            state.session_id = text(&event["sessionID"]).to_owned();
            state.model_replied();
        }
        "tool_use" => {
            *step_has_tool_call = true;
            // opencode prints a call only once it has ended.
            let call = &part["state"];
            state.tool_call(&part["callID"], text(&part["tool"]), &call["input"]);
            let has_failed = call["metadata"]["exit"]
                .as_i64()
                .is_some_and(|code| code != 0);
            let content = call.get("error").unwrap_or(&call["output"]);
            state.tool_result(
                &part["callID"],
                has_failed || call["status"] == "error",
                content,
            );
        }
        "reasoning" => state.reasoning(text(&part["text"])),
        "text" => state.message(text(&part["text"])),
        "step_finish" => {
            let tokens = &part["tokens"];
            let cache = &tokens["cache"];
            let input = [&tokens["input"], &cache["read"], &cache["write"]];
            let output = [&tokens["output"], &tokens["reasoning"]];
            state.cost(parse_cost(&part["cost"], &input, &output));
            // opencode prints no final result. The run is over when a step calls no tool.
            match text(&part["reason"]) {
                // Some servers give this reason for a step with tool calls, and opencode continues.
                "stop" if *step_has_tool_call => {}
                reason @ ("stop" | "length" | "content-filter") => state.succeeded(Some(reason)),
                _ => {}
            }
        }
        "error" => {
            let error = &event["error"];
            let details = &error["data"];
            let message = details["message"].as_str().unwrap_or(text(&error["name"]));
            // Only the provider's own response says when a usage limit resets.
            state.usage_limit =
                AccountProblem::parse(text(&details["responseBody"]), None, SystemTime::now())
                    .filter(|problem| matches!(problem, AccountProblem::UsageLimit { .. }));
            state.failed(message, details["statusCode"].as_u64());
        }
        _ => {}
    }
}
