//! Reads an `[agents.NAME]` table.

use toml::Spanned;
use url::Url;

use super::toml_file::{AgentTable, PriceTable, Text};
use super::{Agent, AgentKind, AgentSettings, Plan, ProviderRoute, SettingsError, SettingsFile};
use crate::{AgentPreset, Grants, Price, Provider, text};

const MAX_SETTING: i64 = 2_000_000;
const MAX_ARGS_BYTES: usize = 20_000;

impl SettingsFile {
    pub(super) fn agent(
        &self,
        name: &Text,
        table: &AgentTable,
        plan: &Plan,
    ) -> Result<Agent, SettingsError> {
        let refuse = |problem: &str, fix: &str| {
            Err(self.refuse(
                name.span(),
                format!("the agent {:?} {problem}", name.get_ref()),
                fix,
            ))
        };
        let driver = match (table.preset, &table.command, &table.acp) {
            (Some(_), Some(_), _) => {
                return refuse("has both a preset and a command", "keep one of them");
            }
            (Some(_), _, Some(_)) | (_, Some(_), Some(_)) => {
                return refuse("has `acp` beside a preset or a command", "keep one of them");
            }
            (Some(preset), None, None) => AgentKind::Preset(preset),
            (None, Some(command), None) => AgentKind::Command(self.command(command)?),
            (None, None, Some(command)) => AgentKind::Acp(self.command(command)?),
            (None, None, None) if table.provider.is_some() && table.model.is_some() => {
                AgentKind::BuiltIn(self.settings(table)?)
            }
            (None, None, None) => {
                return refuse(
                    "does not say what to run",
                    "give it a `preset`, a `command`, `acp`, or `provider` and `model`",
                );
            }
        };
        let numbers = [&table.turns, &table.context_tokens, &table.reply_tokens];
        let has_settings = table.actions.is_some() || numbers.iter().any(|number| number.is_some());
        if has_settings && !matches!(driver, AgentKind::BuiltIn(_)) {
            let fix = "remove `turns`, `context_tokens`, `reply_tokens` and `actions`";
            return refuse("has settings that only the built-in agent takes", fix);
        }
        if !table.services.is_empty() && matches!(driver, AgentKind::BuiltIn(_)) {
            let fix = "list them in `services` of the checks that it runs";
            return refuse(
                "is the built-in agent, which runs no command that could use services",
                fix,
            );
        }
        let hooks = table.hooks.as_ref().is_some_and(|hooks| *hooks.get_ref());
        if (hooks || !table.args.is_empty()) && table.preset.is_none() {
            return refuse(
                "has `args` or `hooks` but no preset",
                "remove them; a command takes its arguments in its own text",
            );
        }
        let login = table.login.as_ref().is_some_and(|login| *login.get_ref());
        let provider = match (table.preset, table.provider) {
            (None, _) if login => {
                return refuse(
                    "has `login` but no preset",
                    "only an agent CLI has its own sign-in",
                );
            }
            (Some(preset), Some(named)) if !preset.providers().contains(&named) => {
                return refuse(
                    &format!("names {named}, which its preset does not speak"),
                    "remove `provider`",
                );
            }
            (preset, named) => named.or(preset.map(AgentPreset::default_provider)),
        };
        let (login, provider) = if login {
            (provider, None)
        } else {
            (None, provider)
        };
        let routed = table.base_url.is_some()
            || table.api_key_env.is_some()
            || table.price.is_some()
            || !table.headers.is_empty();
        if routed && provider.is_none() {
            let fix = "set `provider` and leave out `login`, or remove `base_url`, `api_key_env`, \
                 `headers` and `price`";
            return refuse(
                "has gateway settings but does not go through the gateway",
                fix,
            );
        }
        Ok(Agent {
            driver,
            model: table
                .model
                .as_ref()
                .map(|model| self.model(model))
                .transpose()?,
            route: provider
                .map(|provider| self.route(provider, table))
                .transpose()?,
            login,
            args: self.arguments(&table.args)?,
            hooks,
            services: self.listed_services(&table.services, &plan.services)?,
            mcp: self.listed_mcp_servers(&table.mcp, &plan.mcp)?,
            sandbox: self.sandbox(&table.sandbox, Grants::default())?,
        })
    }

    /// Reads a preset's `args`. They become part of one shell command, whose length Linux limits.
    fn arguments(&self, typed: &[Text]) -> Result<Vec<String>, SettingsError> {
        let mut bytes = 0;
        let read = |argument: &Text| {
            bytes += argument.get_ref().len() + 1;
            let (problem, fix) = if argument.get_ref().contains('\0') {
                ("the argument holds a NUL character", "remove it")
            } else if bytes > MAX_ARGS_BYTES {
                (
                    "the arguments are longer than 20,000 bytes",
                    "put long text in a file, or in `prompts.worker`",
                )
            } else {
                return Ok(argument.get_ref().clone());
            };
            Err(self.refuse(argument.span(), problem, fix))
        };
        typed.iter().map(read).collect()
    }

    /// Reads a model's name. The gateway accepts no name that is longer than 256 bytes.
    fn model(&self, typed: &Text) -> Result<String, SettingsError> {
        let name = typed.get_ref().trim();
        let is_visible = !name.contains(|c: char| c.is_control() || text::is_invisible(c));
        if !(1..=256).contains(&name.len()) || !is_visible {
            let fix = "write 1 to 256 visible characters";
            return Err(self.refuse(typed.span(), "this is not a model's name", fix));
        }
        Ok(name.to_owned())
    }

    fn settings(&self, table: &AgentTable) -> Result<AgentSettings, SettingsError> {
        let number = |typed: &Option<Spanned<i64>>, least: i64, default: u32| match typed {
            None => Ok(default),
            Some(typed) if (least..=MAX_SETTING).contains(typed.get_ref()) => {
                Ok(*typed.get_ref() as u32)
            }
            Some(typed) => {
                let problem = format!("{} is out of range", typed.get_ref());
                Err(self.refuse(
                    typed.span(),
                    problem,
                    format!("use {least} to {MAX_SETTING}"),
                ))
            }
        };
        let default = AgentSettings::default();
        Ok(AgentSettings {
            turns: number(&table.turns, 1, default.turns)?,
            context_tokens: number(&table.context_tokens, 2000, default.context_tokens)?,
            reply_tokens: number(&table.reply_tokens, 16, default.reply_tokens)?,
            actions: table.actions.unwrap_or(default.actions),
        })
    }

    fn route(
        &self,
        provider: Provider,
        table: &AgentTable,
    ) -> Result<ProviderRoute, SettingsError> {
        // The plan is stored and shown, so a password in the address would be too.
        let url = |typed: &Text| match Url::parse(typed.get_ref()) {
            Ok(url)
                if ["http", "https"].contains(&url.scheme())
                    && !typed.get_ref().contains(['@', ' ', '?', '#']) =>
            {
                Ok(typed.get_ref().clone())
            }
            _ => Err(self.refuse(
                typed.span(),
                "this is not a base URL",
                "write it as in \"https://example.com/v1\"",
            )),
        };
        Ok(ProviderRoute {
            provider,
            base_url: table.base_url.as_ref().map(url).transpose()?,
            api_key_env: table
                .api_key_env
                .as_ref()
                .map(|name| self.variable(name))
                .transpose()?,
            price: table
                .price
                .as_ref()
                .map(|price| self.price(price))
                .transpose()?,
            headers: self.headers(&table.headers)?,
        })
    }

    fn price(&self, table: &PriceTable) -> Result<Price, SettingsError> {
        Ok(Price {
            input: self.dollars(&table.input)?,
            output: self.dollars(&table.output)?,
            cache_read: table
                .cache_read
                .as_ref()
                .map(|price| self.dollars(price))
                .transpose()?,
            cache_write: table
                .cache_write
                .as_ref()
                .map(|price| self.dollars(price))
                .transpose()?,
        })
    }
}
