//! Chooses the server and the key for an agent's calls, from its plan and the user's environment.
//!
//! If the environment points at a company's proxy or at a cloud, neither a key nor any code may be
//! sent to the vendor. Every such setting is therefore either followed or refused.

use hyper::header::{HeaderMap, HeaderName};
use ropewalk_types::{HeaderTemplate, Provider, ProviderRoute, Secrets};

use crate::access::{ProviderAccess, REFUSAL_STATUS, sensitive_value};
use crate::base_url::{self, is_loopback, is_same_server, url_variables, vendor_url};
use crate::error::OpenError;
use crate::key::{Key, key_variable};

const AUTH_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
const CUSTOM_HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";

/// Why the environment gives an agent no safe way to reach its model.
#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    /// The server needs a key, and there is none.
    #[error("{variable} is not set")]
    NoKey {
        /// The variable that should hold the key.
        variable: String,
        /// The provider that the key is for.
        provider: Provider,
    },
    /// One of the plan's headers refers to this variable, which is not set.
    #[error("{0} is not set, and `headers` refers to it")]
    NoHeaderVariable(String),
    /// This variable selects a cloud, such as Bedrock, that takes no API key.
    #[error("{0} is set, and Ropewalk cannot sign in to that cloud as its own SDK does")]
    Cloud(&'static str),
    /// There is a token for a proxy, but no address of a proxy.
    #[error(
        "{AUTH_TOKEN} is set and ANTHROPIC_BASE_URL is not, so it is not known which server the \
         token is for"
    )]
    TokenWithoutServer,
    /// The key probably belongs to the user's proxy, and the plan would send it somewhere else.
    #[error(
        "{key} may be the key of the server that {url} names, and the agent's `base_url` names \
         another"
    )]
    KeyOfAnotherServer {
        /// The variable that holds the key.
        key: &'static str,
        /// The variable that holds the proxy's address.
        url: &'static str,
    },
    /// This variable does not hold a valid base URL.
    #[error("{0} must be an http or https address with no password and no query")]
    BadUrl(&'static str),
    /// The key or a header cannot be sent over HTTP.
    #[error(transparent)]
    Unusable(#[from] OpenError),
}

impl AccessError {
    /// Tells the user how to fix the problem.
    pub fn hint(&self) -> String {
        match self {
            Self::NoKey { provider, .. } => format!("set it to your {provider} key"),
            Self::NoHeaderVariable(_) => "set it, or remove that header".into(),
            Self::Cloud(variable) => format!(
                "give the agent the `base_url` and `api_key_env` of an endpoint that takes an API \
                 key, or unset {variable} to call the vendor directly"
            ),
            Self::TokenWithoutServer => {
                "set ANTHROPIC_BASE_URL too, or set ANTHROPIC_API_KEY".into()
            }
            Self::KeyOfAnotherServer { .. } => {
                "set the agent's `api_key_env` to the variable that \
                holds the key for its `base_url`"
                    .into()
            }
            Self::BadUrl(_) => "correct it, or give the agent a `base_url`".into(),
            Self::Unusable(error) => error.hint(),
        }
    }
}

/// Lists the variables that may hold a secret of this route, so that their values can be redacted.
pub fn secret_variables(route: &ProviderRoute) -> Vec<&str> {
    let mut variables = vec![
        route
            .api_key_env
            .as_deref()
            .unwrap_or(key_variable(route.provider)),
    ];
    if route.provider == Provider::Anthropic {
        variables.push(AUTH_TOKEN);
    }
    variables.extend(route.headers.values().flat_map(|value| value.variables()));
    variables
}

/// The headers that are sent to an MCP server, with the variables in their values expanded.
#[derive(Default)]
pub struct McpHeaders {
    pub(crate) values: HeaderMap,
    /// The name and the value of each variable in the headers that is a credential.
    pub secrets: Vec<(String, String)>,
}

/// Reads the user's environment variables. A blank variable counts as not set.
pub struct Environment<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Environment<'_> {
    /// The environment of this process.
    pub const PROCESS: Environment<'static> = Environment(&|name| std::env::var(name).ok());

    /// The variable's value, without the white space around it.
    fn get(&self, name: &str) -> Option<String> {
        (self.0)(name)
            .map(|value| value.trim().to_owned())
            .filter(|value| !value.is_empty())
    }

    /// Returns the variable with which the user has pointed this provider's calls at another server
    /// or a cloud, if there is one.
    pub fn redirection(&self, provider: Provider) -> Option<&'static str> {
        self.cloud(provider)
            .or_else(|| Some(self.base_url(provider)?.0))
    }

    /// The variable that an agent with no `api_key_env` and no `base_url` takes its key from.
    pub fn key_variable(&self, provider: Provider) -> &'static str {
        let has_token = provider == Provider::Anthropic && self.get(AUTH_TOKEN).is_some();
        if has_token && self.base_url(provider).is_some() {
            AUTH_TOKEN
        } else {
            key_variable(provider)
        }
    }

    /// The variable that names an address other than the provider's own, with its value.
    fn base_url(&self, provider: Provider) -> Option<(&'static str, String)> {
        let (name, url) = url_variables(provider)
            .iter()
            .find_map(|name| Some((*name, self.get(name)?)))?;
        (!is_same_server(provider, &url, vendor_url(provider))).then_some((name, url))
    }

    /// The variable that switches the provider's SDKs and CLIs over to a cloud.
    fn cloud(&self, provider: Provider) -> Option<&'static str> {
        let switches: &[&'static str] = match provider {
            Provider::Anthropic => &[
                "CLAUDE_CODE_USE_ANTHROPIC_AWS",
                "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
                "CLAUDE_CODE_USE_BEDROCK",
                "CLAUDE_CODE_USE_FOUNDRY",
                "CLAUDE_CODE_USE_MANTLE",
                "CLAUDE_CODE_USE_VERTEX",
            ],
            Provider::OpenAi => &["OPENAI_API_TYPE"],
            Provider::Gemini => &["GOOGLE_GENAI_USE_VERTEXAI"],
        };
        let is_on = |value: String| {
            ["1", "true", "yes", "on", "azure", "azure_ad"].contains(&&*value.to_lowercase())
        };
        switches
            .iter()
            .copied()
            .find(|name| self.get(name).is_some_and(is_on))
    }

    /// Works out how the gateway reaches the route's model. The plan overrides the environment.
    pub fn access(&self, route: &ProviderRoute) -> Result<ProviderAccess, AccessError> {
        let provider = route.provider;
        let base_url = self.choose_server(route)?;
        // The user's token and headers are meant for the user's own server. They are not sent to
        // any other server that a plan names.
        let is_users_server = self.is_users_server(route);
        let variable = match &route.api_key_env {
            Some(variable) => variable,
            None if is_users_server => self.key_variable(provider),
            None => key_variable(provider),
        };
        let key = self.choose_key(route, variable)?;
        // A server other than the vendor's may need no key.
        if key.is_none() && (base_url.is_none() || route.api_key_env.is_some()) {
            let is_anthropic_key = variable == key_variable(Provider::Anthropic);
            if is_anthropic_key && base_url.is_none() && self.get(AUTH_TOKEN).is_some() {
                return Err(AccessError::TokenWithoutServer);
            }
            return Err(AccessError::NoKey {
                variable: variable.to_owned(),
                provider,
            });
        }

        let mut access = ProviderAccess {
            provider,
            base_url,
            key: Key::new(&key.unwrap_or_default()),
            is_bearer: variable == AUTH_TOKEN,
            headers: Vec::new(),
            header_secrets: Vec::new(),
            price: route.price,
            refusal_status: REFUSAL_STATUS,
        };
        if provider == Provider::Anthropic && is_users_server {
            self.add_custom_headers(&mut access);
        }
        self.add_route_headers(route, &mut access)?;
        // This reports an invalid key or header before any run has started.
        access.added_headers()?;
        Ok(access)
    }

    /// Returns the base URL from the plan, or else from the environment. `None` means the vendor.
    fn choose_server(&self, route: &ProviderRoute) -> Result<Option<String>, AccessError> {
        if route.base_url.is_some() {
            return Ok(route.base_url.clone());
        }
        if let Some(variable) = self.cloud(route.provider) {
            return Err(AccessError::Cloud(variable));
        }
        let Some((variable, url)) = self.base_url(route.provider) else {
            return Ok(None);
        };
        base_url::parse(route.provider, &url).ok_or(AccessError::BadUrl(variable))?;
        Ok(Some(url))
    }

    /// Whether the route goes to the server that the user's own tools would call.
    fn is_users_server(&self, route: &ProviderRoute) -> bool {
        let provider = route.provider;
        let Some(planned) = &route.base_url else {
            return true;
        };
        match self.base_url(provider) {
            Some((_, users_url)) => is_same_server(provider, planned, &users_url),
            None => {
                self.cloud(provider).is_none()
                    && is_same_server(provider, planned, vendor_url(provider))
            }
        }
    }

    /// Reads the key from `variable`. A user who has a proxy keeps the proxy's key in the usual
    /// variable, so that key goes to another server only if the plan names the variable.
    fn choose_key(
        &self,
        route: &ProviderRoute,
        variable: &str,
    ) -> Result<Option<String>, AccessError> {
        let provider = route.provider;
        let key = self.get(variable);
        if key.is_some()
            && route.api_key_env.is_none()
            && let Some(planned) = &route.base_url
            && let Some((url_variable, proxy_url)) = self.base_url(provider)
            && !is_same_server(provider, planned, &proxy_url)
        {
            // A local server such as Ollama needs no key, so there would be no variable to name.
            if base_url::parse(provider, planned).is_some_and(|url| is_loopback(&url)) {
                return Ok(None);
            }
            return Err(AccessError::KeyOfAnotherServer {
                key: key_variable(provider),
                url: url_variable,
            });
        }
        Ok(key)
    }

    /// Adds the headers in `ANTHROPIC_CUSTOM_HEADERS`, which has one `name: value` on each line.
    fn add_custom_headers(&self, access: &mut ProviderAccess) {
        let lines = self.get(CUSTOM_HEADERS).unwrap_or_default();
        for (name, value) in lines.lines().filter_map(|line| line.split_once(':')) {
            access
                .headers
                .push((name.trim().to_owned(), Key::new(value)));
            // In a value such as `Bearer abc`, only the last word is secret.
            let last_word = value.split_whitespace().next_back().unwrap_or_default();
            if is_credential(name, last_word) {
                access.header_secrets.push(Key::new(last_word));
            }
        }
    }

    /// Expands the `headers` of an MCP server.
    pub fn mcp_headers<'a>(
        &self,
        templates: impl Iterator<Item = (&'a String, &'a HeaderTemplate)>,
    ) -> Result<McpHeaders, AccessError> {
        let mut headers = McpHeaders::default();
        for (name, template) in templates {
            let invalid = || OpenError::Header(name.clone());
            let value = sensitive_value(&self.expand(template)?).ok_or_else(invalid)?;
            let typed_name = HeaderName::try_from(name).map_err(|_| invalid())?;
            headers.values.insert(typed_name, value);
            headers.secrets.extend(self.credentials_in(name, template));
        }
        Ok(headers)
    }

    fn expand(&self, template: &HeaderTemplate) -> Result<String, AccessError> {
        template
            .expand(|variable| self.get(variable))
            .map_err(|variable| AccessError::NoHeaderVariable(variable.to_owned()))
    }

    /// Returns the name and the value of each variable in a header that is a credential.
    fn credentials_in(&self, header: &str, template: &HeaderTemplate) -> Vec<(String, String)> {
        let variables = template.variables();
        variables
            .map(|name| (name.to_owned(), self.get(name).unwrap_or_default()))
            .filter(|(name, value)| is_credential(header, value) || is_credential(name, value))
            .collect()
    }

    /// Adds the plan's headers, with the variables in their values expanded.
    fn add_route_headers(
        &self,
        route: &ProviderRoute,
        access: &mut ProviderAccess,
    ) -> Result<(), AccessError> {
        for (name, template) in &route.headers {
            let value = self.expand(template)?;
            access.headers.push((name.clone(), Key::new(&value)));
            for (_, secret) in self.credentials_in(name, template) {
                access.header_secrets.push(Key::new(&secret));
            }
        }
        Ok(())
    }
}

/// Whether the name of a header or a variable marks its value as a credential. Other values, such
/// as a project's name, may well occur in the code that a model writes, and redacting them would
/// damage that code.
fn is_credential(name: &str, value: &str) -> bool {
    let lower_case = name.to_lowercase();
    let mut words = lower_case.split(|c: char| !c.is_alphabetic());
    Secrets::is_secret(name, value)
        || words.any(|word| {
            ["auth", "authentication", "authorization", "cookie", "jwt"].contains(&word)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROXY: (&str, &str) = ("ANTHROPIC_BASE_URL", "https://proxy.invalid/v1/");
    const TOKEN: (&str, &str) = (AUTH_TOKEN, "token");
    const KEY: (&str, &str) = ("ANTHROPIC_API_KEY", "key");

    fn route(base_url: Option<&str>) -> ProviderRoute {
        ProviderRoute {
            provider: Provider::Anthropic,
            base_url: base_url.map(str::to_owned),
            api_key_env: None,
            price: None,
            headers: Default::default(),
        }
    }

    fn access(
        route: &ProviderRoute,
        variables: &[(&str, &str)],
    ) -> Result<ProviderAccess, AccessError> {
        let variable = |name: &str| {
            variables
                .iter()
                .find(|(set, _)| *set == name)
                .map(|(_, value)| (*value).into())
        };
        Environment(&variable).access(route)
    }

    /// Formats the server, the key and the number of headers, or else the error.
    fn resolve(base_url: Option<&str>, variables: &[(&str, &str)]) -> String {
        match access(&route(base_url), variables) {
            Ok(ProviderAccess {
                base_url,
                key,
                headers,
                ..
            }) => {
                format!(
                    "{} {} {}",
                    base_url.as_deref().unwrap_or("vendor"),
                    key.expose(),
                    headers.len()
                )
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_users_token_and_headers_go_to_the_users_server_and_to_no_other() {
        let all = [PROXY, TOKEN, KEY, (CUSTOM_HEADERS, "a: 1\nb: 2")];
        assert_eq!(resolve(None, &all), "https://proxy.invalid/v1/ token 2");
        assert_eq!(
            resolve(Some("https://proxy.invalid"), &all),
            "https://proxy.invalid token 2"
        );
        assert_eq!(
            resolve(Some("https://other.invalid"), &[PROXY, TOKEN, all[3]]),
            "https://other.invalid  0"
        );
        let bedrock = [KEY, all[3], ("CLAUDE_CODE_USE_BEDROCK", "1")];
        assert_eq!(
            resolve(Some("https://api.anthropic.com"), &bedrock),
            "https://api.anthropic.com key 0"
        );
        assert_eq!(resolve(None, &[TOKEN, KEY, (PROXY.0, " ")]), "vendor key 0");
        assert!(resolve(None, &[TOKEN]).contains("which server"));
    }

    #[test]
    fn the_key_of_the_users_proxy_goes_to_another_server_only_if_the_plan_names_its_variable() {
        let other = Some("https://other.invalid");
        assert!(
            resolve(other, &[PROXY, KEY])
                .starts_with("ANTHROPIC_API_KEY may be the key of the server")
        );
        assert_eq!(
            resolve(Some("http://127.0.0.1:11434"), &[PROXY, KEY]),
            "http://127.0.0.1:11434  0"
        );
        let named = ProviderRoute {
            api_key_env: Some(KEY.0.into()),
            ..route(other)
        };
        assert_eq!(access(&named, &[PROXY, KEY]).unwrap().key.expose(), "key");
    }

    #[test]
    fn only_the_headers_that_hold_credentials_are_redacted_from_replies() {
        let headers = "X-Project: payments-service\nX-Author: a-long-user-name\n\
                       Helicone-Auth: Bearer made-up-first-token \n\
                       X-Proxy-Key: made-up-second-token";
        let secrets = access(&route(None), &[KEY, (CUSTOM_HEADERS, headers)])
            .unwrap()
            .header_secrets;
        let secrets: Vec<&str> = secrets.iter().map(Key::expose).collect();
        assert_eq!(secrets, ["made-up-first-token", "made-up-second-token"]);
    }

    #[test]
    fn a_setting_that_cannot_be_followed_is_refused_unless_the_plan_names_a_server() {
        let bedrock = |value| [KEY, ("CLAUDE_CODE_USE_BEDROCK", value)];
        assert!(resolve(None, &bedrock("1")).starts_with("CLAUDE_CODE_USE_BEDROCK is set"));
        assert!(
            resolve(None, &[KEY, ("CLAUDE_CODE_USE_ANTHROPIC_AWS", "1")]).contains("_AWS is set")
        );
        assert_eq!(resolve(None, &bedrock("0")), "vendor key 0");
        assert_eq!(
            resolve(Some("https://other.invalid"), &bedrock("1")),
            "https://other.invalid key 0"
        );
        assert!(
            resolve(None, &[KEY, (PROXY.0, "proxy.invalid")])
                .starts_with("ANTHROPIC_BASE_URL must be")
        );
        assert!(resolve(None, &[KEY, (CUSTOM_HEADERS, "a b: 1")]).contains("header"));
    }
}
