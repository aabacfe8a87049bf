//! The command, variables and files that start a CLI once.

use std::path::PathBuf;

use ropewalk_types::{Provider, TokenCounts, Usd};

use crate::repository_setup::RepositorySetup;

/// How a CLI authenticates to its model.
#[derive(Debug, Clone, Copy)]
pub enum AuthMode<'a> {
    /// The CLI calls the gateway, which holds the provider's key.
    Gateway {
        /// The provider whose protocol the CLI is to speak.
        provider: Provider,
        /// The gateway's address, in the form that the provider's own SDK takes.
        base_url: &'a str,
        /// What the CLI presents in place of a key.
        token: &'a str,
    },
    /// The CLI calls its vendor directly, with a copy of the user's sign-in.
    Login {
        /// The provider that the sign-in is for.
        provider: Provider,
        /// The most that the CLI may spend. A CLI that cannot enforce a cap ignores it.
        cap: Usd,
    },
}

/// Ropewalk's MCP endpoint, as a CLI is told about it.
#[derive(Debug, Clone, Copy)]
pub struct McpConfig<'a> {
    /// The name under which the CLI knows the endpoint. It is a plain word.
    pub name: &'a str,
    /// The endpoint's Streamable HTTP address.
    pub url: &'a str,
    /// The environment variable that holds the endpoint's bearer token. The caller sets it.
    pub token_variable: &'a str,
    /// The value of that variable.
    pub token: &'a str,
}

impl McpConfig<'_> {
    /// How long a CLI is told to wait for a call. Ropewalk limits each call itself, and a check may
    /// take as long as an attempt. This is the longest time that a JavaScript timer can have.
    pub(crate) const TIMEOUT_MS: u32 = i32::MAX as u32;

    pub(crate) fn headers(&self) -> serde_json::Value {
        serde_json::json!({"Authorization": format!("Bearer {}", self.token)})
    }
}

/// What one launch is given besides its model and its credentials.
#[derive(Debug, Default)]
pub struct LaunchOptions<'a> {
    /// The agent's `args`, which follow the preset's own arguments.
    pub args: &'a [String],
    /// The repository's skills, subagents, commands and hooks.
    pub setup: RepositorySetup,
    /// The session to continue, or `None` to start a new one.
    pub session: Option<Session>,
    /// The endpoint with the agent's tools, if it has any.
    pub mcp: Option<McpConfig<'a>>,
}

/// A session that a CLI kept during an earlier launch.
#[derive(Debug)]
pub struct Session {
    /// The CLI's own id for the session.
    pub id: String,
    /// The files that matched [`AgentCli::session_files`](crate::AgentCli::session_files), by their
    /// paths under the home directory.
    pub files: Vec<(PathBuf, Vec<u8>)>,
}

/// Everything that is needed to start a CLI once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Launch {
    /// A command for `sh -c`. It runs in the worktree, with the prompt on standard input and with
    /// `HOME` set to a private directory.
    pub command: String,
    /// The environment variables to set.
    pub variables: Vec<(String, String)>,
    /// The files to write first, by their paths under the private home directory.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// The tokens of earlier launches, which the CLI will include in the total that it reports.
    pub earlier_tokens: TokenCounts,
}

/// Collects the parts of a [`Launch`] that do not depend on where the CLI is installed.
#[derive(Default)]
pub struct LaunchBuilder {
    arguments: Vec<String>,
    /// Shell text that follows all other arguments. It is not quoted.
    last_words: String,
    /// Shell commands that run before the CLI.
    preparations: Vec<String>,
    variables: Vec<(String, String)>,
    files: Vec<(PathBuf, Vec<u8>)>,
    pub(crate) earlier_tokens: TokenCounts,
}

impl LaunchBuilder {
    /// Starts from fixed `arguments`, which are split at white space.
    pub(crate) fn new(arguments: &str) -> Self {
        Self {
            arguments: arguments.split_whitespace().map(str::to_owned).collect(),
            ..Self::default()
        }
    }

    /// Adds `flag=value` as one argument, so that the value cannot be taken for another flag.
    pub(crate) fn option(&mut self, flag: &str, value: &str) {
        self.arguments.push(format!("{flag}={value}"));
    }

    pub(crate) fn arguments(&mut self, arguments: &[impl AsRef<str>]) {
        let arguments = arguments
            .iter()
            .map(|argument| argument.as_ref().to_owned());
        self.arguments.extend(arguments);
    }

    /// Ends the command with shell text, which comes after the agent's own `args`.
    pub(crate) fn end_with(&mut self, shell_text: &str) {
        self.last_words = format!(" {shell_text}");
    }

    /// Adds a shell command that runs before the CLI.
    pub(crate) fn prepare(&mut self, command: &str) {
        self.preparations.push(format!("{command}; "));
    }

    /// Puts the repository's skills, subagents and commands into the home directory.
    pub(crate) fn add_setup(&mut self, setup: &RepositorySetup) {
        for (path, content) in &setup.files {
            self.home_file(path, content.clone());
        }
        // A link keeps a skill's scripts executable, and costs nothing however large the skill is.
        for (directory, in_home) in &setup.links {
            let (parent, _) = in_home.rsplit_once('/').unwrap_or_default();
            let link = format!(r#""$HOME/{in_home}""#);
            self.prepare(&format!(r#"mkdir -p "$HOME/{parent}"; rm -rf {link}"#));
            self.prepare(&format!(r#"ln -s "$PWD/{directory}" {link}"#));
        }
    }

    pub(crate) fn env(&mut self, name: &str, value: &str) {
        self.variables.push((name.to_owned(), value.to_owned()));
    }

    /// Adds a file at `path` under the private home directory.
    pub(crate) fn home_file(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        self.files.push((path.into(), content.into()));
    }

    /// `program` holds the words of the command that come before the arguments.
    pub(crate) fn build(self, program: &[PathBuf]) -> Launch {
        let program = program
            .iter()
            .map(|path| path.to_string_lossy().into_owned());
        let words: Vec<String> = program.chain(self.arguments).collect();
        let quoted: Vec<_> = words.iter().map(|word| quote(word)).collect();
        // The added first line keeps a prompt that starts with `/` from being read as one of the
        // CLI's slash commands.
        let command = format!(
            "{}{{ echo 'Your brief:'; cat; }} | {}{}",
            self.preparations.concat(),
            quoted.join(" "),
            self.last_words
        );
        Launch {
            command,
            variables: self.variables,
            files: self.files,
            earlier_tokens: self.earlier_tokens,
        }
    }
}

/// Quotes one word for the shell. A NUL is allowed here. No process can be started with one, and
/// the caller reports that.
pub(crate) fn quote(word: &str) -> String {
    let quoted = shlex::Quoter::new().allow_nul(true).quote(word);
    quoted.expect("quoting fails only on a NUL").into_owned()
}
