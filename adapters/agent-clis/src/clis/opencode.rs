//! The preset for opencode.

use std::time::SystemTime;

use ropewalk_types::Provider;
use serde_json::{Value, json};

use crate::account_problem::AccountProblem;
use crate::cli::AgentCli;
use crate::launch::{AuthMode, LaunchBuilder};
use crate::login::{SignInSpec, UnusableSignIn};
use crate::output_parser::{EventParser, ParserState, parse_cost, text};
use crate::settings::{ConfigDir, SettingsFiles, is_another_server, parse_json};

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

    fn configure(&self, model: Option<&str>, auth: AuthMode) -> LaunchBuilder {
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
        launch.env("OPENCODE_CONFIG_CONTENT", &config.to_string());
        // This also keeps opencode from installing packages into a repository's `.opencode`.
        launch.env("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
        launch.env("OPENCODE_DISABLE_AUTOUPDATE", "1");
        launch.env("OPENCODE_DISABLE_MODELS_FETCH", "1");
        launch.env("OPENCODE_DISABLE_LSP_DOWNLOAD", "1");
        launch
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
        "step_start" => *step_has_tool_call = false,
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
