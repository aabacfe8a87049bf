//! Reads `[mcp.NAME]` tables, which define the MCP servers whose tools agents may be given.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::toml_file::{SandboxTable, Text};
use super::{Limits, SettingsError, SettingsFile};
use crate::{Grants, HeaderTemplate};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The most tools that one server, or one agent, may have. OpenAI accepts 128 in all, and an agent
/// has tools of its own too.
const MAX_TOOLS: usize = 100;
/// OpenAI accepts names of up to 64 characters, and opencode puts `ropewalk_` before each name.
const MAX_OFFERED_NAME_BYTES: usize = 55;
/// This stands between the name of a server and the name of its tool.
pub(crate) const TOOL_SEPARATOR: &str = "__";

/// An MCP server, and the tools of it that agents may call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpServer {
    /// How Ropewalk reaches the server.
    pub transport: McpTransport,
    /// The only tools that are offered, by the server's own names for them.
    pub tools: Vec<String>,
    /// Those of `tools` that a planner, a manager, a reviewer or a judge is offered too.
    pub read_only: Vec<String>,
    /// The value that the plan gives. [`Self::timeout`] applies the default.
    pub timeout_ms: Option<u64>,
    /// What the server's command is granted, in addition to the plan's grants.
    pub sandbox: Grants,
}

/// How Ropewalk reaches an MCP server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum McpTransport {
    /// A shell command that speaks the protocol on its standard input and output.
    Command(String),
    /// A server that speaks the protocol's Streamable HTTP transport.
    Http {
        /// The address of the server's endpoint.
        url: String,
        /// The headers that are added to each request, keyed by their names in lower case.
        headers: BTreeMap<String, HeaderTemplate>,
    },
}

impl McpServer {
    /// Returns how long the server may take to start, and to answer one call. The default leaves an
    /// agent time to go on after a call that hangs.
    pub fn timeout(&self, limits: Limits) -> Duration {
        let default = DEFAULT_TIMEOUT.min(limits.timeout() / 2);
        self.timeout_ms.map_or(default, Duration::from_millis)
    }

    /// Returns the server's command or URL.
    pub fn location(&self) -> &String {
        let (McpTransport::Command(location) | McpTransport::Http { url: location, .. }) =
            &self.transport;
        location
    }

    /// Returns the headers that are sent to the server. A command has none.
    pub fn headers(&self) -> impl Iterator<Item = (&String, &HeaderTemplate)> {
        let headers = match &self.transport {
            McpTransport::Command(_) => None,
            McpTransport::Http { headers, .. } => Some(headers),
        };
        headers.into_iter().flatten()
    }

    /// Returns the name under which agents know a server's tool, such as `docs__lookup`. A
    /// character that providers do not accept in a name becomes an underscore.
    pub fn offered_name(server: &str, tool: &str) -> String {
        let tool = tool.replace(|c| !is_name_character(c), "_");
        format!("{server}{TOOL_SEPARATOR}{tool}")
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_')
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct McpTable {
    /// A shell command that speaks MCP on its standard input and output. It runs in a sandbox of
    /// its own, on a copy of the base.
    #[schemars(with = "Option<String>")]
    pub command: Option<Text>,
    /// The address of a server that speaks MCP over HTTP.
    #[schemars(with = "Option<String>")]
    pub url: Option<Text>,
    /// HTTP headers for `url`. `${NAME}` in a value stands for that variable.
    #[schemars(with = "IndexMap<String, String>")]
    pub headers: IndexMap<Text, Text>,
    /// The only tools that agents are offered.
    #[schemars(with = "Vec<String>")]
    pub tools: Vec<Text>,
    /// Those of `tools` that change nothing. Planners, managers, reviewers and judges get only
    /// these.
    #[schemars(with = "Vec<String>")]
    pub read_only: Vec<Text>,
    /// How long the server may take to start, and to answer one call. Default: "60s", or half of
    /// `limits.timeout` if that is less.
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Text>,
    pub sandbox: SandboxTable,
}

impl McpTable {
    /// Returns the positions of the values that the user has to see before trusting the table,
    /// apart from those in `sandbox`.
    pub fn grant_spans(&self) -> impl Iterator<Item = Range<usize>> {
        let headers = self.headers.iter();
        let headers = headers.map(|(name, value)| name.span().start..value.span().end);
        let values = self.command.iter().chain(&self.url).chain(&self.tools);
        values.map(Text::span).chain(headers)
    }
}

impl SettingsFile {
    /// Reads one `[mcp.NAME]` table.
    pub(super) fn mcp_server(
        &self,
        name: &Text,
        table: &McpTable,
    ) -> Result<McpServer, SettingsError> {
        let server = name.get_ref();
        let refuse = |problem: &str, fix: &str| {
            let cause = format!("the MCP server {server:?} {problem}");
            Err(self.refuse(name.span(), cause, fix))
        };
        // With these rules, an offered name splits into a server and a tool in only one way.
        if !server.starts_with(|c: char| c.is_ascii_alphabetic())
            || !server.chars().all(is_name_character)
            || server.contains(TOOL_SEPARATOR)
            || server.ends_with('_')
        {
            let fix = "start it with a letter, and use ASCII letters, digits, hyphens and single \
                       underscores between them";
            return refuse("has a name that cannot be part of a tool's name", fix);
        }
        let sandbox = self.sandbox(&table.sandbox, Grants::default())?;
        let transport = match (&table.command, &table.url) {
            (None, None) => {
                return refuse("does not say where it is", "give it `command` or `url`");
            }
            (Some(_), Some(_)) => {
                return refuse("has both `command` and `url`", "keep one of them");
            }
            (Some(_), None) if !table.headers.is_empty() => {
                let fix = "pass a variable to its command with `sandbox.env`";
                return refuse("has `headers` but no `url`", fix);
            }
            (None, Some(_)) if sandbox != Grants::default() => {
                let fix = "remove `sandbox`; to send a key, use `headers`";
                return refuse("has `sandbox` but runs no command", fix);
            }
            (Some(command), None) => McpTransport::Command(self.command(command)?),
            (None, Some(url)) => McpTransport::Http {
                url: self.mcp_url(url)?,
                headers: self.headers(&table.headers)?,
            },
        };
        if !(1..=MAX_TOOLS).contains(&table.tools.len()) {
            let problem = format!("lists {} tools", table.tools.len());
            let fix = format!("name 1 to {MAX_TOOLS} in `tools`; agents are offered only those");
            return refuse(&problem, &fix);
        }
        let tools = self.mcp_tool_names(server, &table.tools)?;
        let read_only = |tool: &Text| {
            if tools.contains(tool.get_ref()) {
                return Ok(tool.get_ref().clone());
            }
            let cause = format!("`read_only` has {:?}, and `tools` does not", tool.get_ref());
            Err(self.refuse_unknown(tool, cause, tools.iter().map(String::as_str)))
        };
        let timeout = table.timeout.as_ref();
        let timeout = timeout.map(|typed| self.time_of_up_to_a_day(typed));
        Ok(McpServer {
            transport,
            read_only: table
                .read_only
                .iter()
                .map(read_only)
                .collect::<Result<_, _>>()?,
            tools,
            timeout_ms: timeout.transpose()?.map(|time| time.as_millis() as u64),
            sandbox,
        })
    }

    /// The plan is stored and shown, so a password in the address would be too.
    fn mcp_url(&self, typed: &Text) -> Result<String, SettingsError> {
        let (cause, fix) = match Url::parse(typed.get_ref()) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => (
                "the URL holds a user or a password, which would be stored with the plan",
                "send it in `headers`, with its value in a variable",
            ),
            Ok(url) if ["http", "https"].contains(&url.scheme()) => {
                return Ok(typed.get_ref().trim().to_owned());
            }
            _ => (
                "this is not the URL of an MCP server",
                "write it as in \"https://example.com/mcp\"",
            ),
        };
        Err(self.refuse(typed.span(), cause, fix))
    }

    fn mcp_tool_names(&self, server: &str, typed: &[Text]) -> Result<Vec<String>, SettingsError> {
        let mut offered_names = HashSet::new();
        let read = |tool: &Text| {
            let name = tool.get_ref();
            let offered = McpServer::offered_name(server, name);
            let (cause, fix) = if name.is_empty() || name.contains(['*', ' ']) {
                let cause = format!("{name:?} is not the name of a tool");
                (cause, "name each tool as the server does")
            } else if offered.len() > MAX_OFFERED_NAME_BYTES {
                let cause = format!("{offered} is longer than {MAX_OFFERED_NAME_BYTES} characters");
                (cause, "give the server a shorter name")
            } else if !offered_names.insert(offered.clone()) {
                let cause = format!("two tools would both be offered as {offered}");
                (cause, "keep one of them")
            } else {
                return Ok(name.clone());
            };
            Err(self.refuse(tool.span(), cause, fix))
        };
        typed.iter().map(read).collect()
    }

    /// Checks the names of the MCP servers that an agent lists.
    pub(super) fn listed_mcp_servers(
        &self,
        names: &[Text],
        defined: &IndexMap<String, McpServer>,
    ) -> Result<Vec<String>, SettingsError> {
        let mut listed = Vec::new();
        let mut tools = 0;
        for name in names {
            let Some(server) = defined.get(name.get_ref()) else {
                let cause = format!("the MCP server {:?} is not defined", name.get_ref());
                return Err(self.refuse_unknown(name, cause, defined.keys().map(String::as_str)));
            };
            if !listed.contains(name.get_ref()) {
                listed.push(name.get_ref().clone());
                tools += server.tools.len();
            }
            if tools > MAX_TOOLS {
                let cause = format!("the agent's MCP servers have more than {MAX_TOOLS} tools");
                return Err(self.refuse(name.span(), cause, "list fewer servers or tools"));
            }
        }
        Ok(listed)
    }
}
