//! The trait that every agent CLI implements.

use std::fmt::Debug;
use std::path::Path;

use ropewalk_types::{PathSet, Provider};

use crate::launch::{AuthMode, LaunchBuilder, LaunchOptions, Session};
use crate::login::{Login, SignInSpec, UnusableSignIn};
use crate::output_parser::{EventParser, OutputParser};
use crate::repository_setup::{RepositoryFiles, RepositorySetup, SetupBuilder};
use crate::settings::{BaseUrlOverride, EnvLookup, SettingsFiles};

/// Everything that Ropewalk needs to know about one coding agent's command-line program.
pub trait AgentCli: Debug + Sync {
    /// The name of the executable on `PATH`.
    fn program(&self) -> &'static str;

    /// The npm package that installs the program.
    fn npm_package(&self) -> &'static str;

    /// Where the CLI keeps the user's sign-in, and what the CLI needs in order to use it.
    fn sign_in(&self) -> SignInSpec;

    /// The user's own settings files, in which the CLI may be pointed at another server.
    fn settings_files(&self) -> &'static [SettingsFiles];

    /// The arguments, variables and files for one unattended run. With no `model`, the CLI chooses.
    /// The caller applies the `args` and the `session` of `options`.
    ///
    /// The result must keep the CLI from loading a repository's settings, which could name another
    /// server or a program to run.
    fn configure(
        &self,
        model: Option<&str>,
        auth: AuthMode,
        options: &LaunchOptions,
    ) -> LaunchBuilder;

    /// Names the files in which a repository sets this CLI up, and what is taken from each.
    fn read_setup(&self, setup: &mut SetupBuilder);

    /// A pattern for the files under the home directory that hold the session with this id.
    fn session_files(&self, id: &str) -> String;

    /// Makes the launch continue a session.
    fn resume(&self, launch: &mut LaunchBuilder, session: Session);

    /// Makes the launch start a new session, even if the home directory has the files of one that
    /// the CLI could not load.
    fn start_session(&self, _launch: &mut LaunchBuilder) {}

    /// Creates the function that interprets the JSON events of one run.
    fn event_parser(&self) -> EventParser;

    /// Whether the CLI stops by itself at the `cap` of [`AuthMode::Login`].
    fn enforces_cost_cap(&self) -> bool {
        false
    }

    /// The HTTP status with which the gateway refuses a call. It must be a status on which the CLI
    /// stops at once and does not retry.
    fn refusal_status(&self) -> u16 {
        402
    }

    /// The model to use behind the gateway if the agent names none. With `None`, the CLI chooses.
    fn default_model(&self) -> Option<&'static str> {
        None
    }

    /// The model name that reaches the provider when the CLI is given `model`.
    fn model_at_provider<'a>(&self, _provider: Provider, model: &'a str) -> &'a str {
        model
    }

    /// Whether a user with this environment is able to sign in to the CLI at all.
    fn can_sign_in(&self, _env: EnvLookup) -> bool {
        true
    }

    /// Checks that a sign-in file with this content can be used to call `provider`.
    fn check_sign_in(&self, _provider: Provider, _file: &[u8]) -> Result<(), UnusableSignIn> {
        Ok(())
    }

    /// The name under which a JSON field of a sign-in file is considered for redaction. A CLI
    /// overrides this if it keeps tokens in fields whose names do not look secret.
    fn secret_name(&self, field: String) -> String {
        field
    }
}

impl dyn AgentCli {
    /// Tells the user how to install the CLI.
    pub fn install_hint(&self) -> String {
        format!("install it with `npm install -g {}`", self.npm_package())
    }

    /// Tells the user how to sign in, or how to renew a sign-in that has expired.
    pub fn sign_in_hint(&self) -> &'static str {
        self.sign_in().hint
    }

    /// The provider whose subscription the CLI can sign in to.
    pub fn sign_in_provider(&self) -> Provider {
        self.sign_in().provider
    }

    /// Lists what `login = true` needs from the user's `home` directory and environment.
    pub fn login(&self, provider: Provider, home: &Path, env: EnvLookup) -> Login {
        self.sign_in().resolve(provider, home, env)
    }

    /// Finds a setting with which the user has pointed this CLI at a proxy or a cloud. A preset
    /// does not use the user's settings, so it would bypass that server and call the vendor.
    pub fn redirection(
        &self,
        provider: Provider,
        home: &Path,
        env: EnvLookup,
    ) -> Option<BaseUrlOverride> {
        self.settings_files()
            .iter()
            .find_map(|files| files.redirection(provider, home, env))
    }

    /// Chooses what the CLI is given of a repository's skills, subagents, commands and hooks.
    pub fn repository_setup(
        &self,
        files: &dyn RepositoryFiles,
        runs_hooks: bool,
    ) -> RepositorySetup {
        let mut builder = SetupBuilder::new(files, runs_hooks);
        self.read_setup(&mut builder);
        builder.setup
    }

    /// Returns the files under the home directory that hold a session. Returns `None` unless the id
    /// is a plain word, because it becomes part of a path and of a command.
    pub fn session_paths(&self, id: &str) -> Option<PathSet> {
        let is_in_word = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if !(1..=128).contains(&id.len()) || id.starts_with('-') || !id.chars().all(is_in_word) {
            return None;
        }
        PathSet::parse([self.session_files(id).as_str()]).ok()
    }

    /// Creates a parser for the output of one run.
    pub fn output_parser(&self) -> OutputParser {
        OutputParser::new(self.event_parser())
    }
}
