//! Chooses the parts of a repository's own setup that a CLI is given.
//!
//! No CLI is allowed to load a repository's settings by itself, because they could name another
//! server. Skills, subagents, commands and hooks are put into its private home directory instead.

use std::fmt::Write;

use ropewalk_types::text;
use serde_json::{Map, Value};

use crate::settings::parse_json;

/// Commands may be grouped in directories, down to this depth.
const MAX_COMMAND_DEPTH: usize = 2;
const MAX_COMMANDS: usize = 200;
const MAX_LISTED_KEYS: usize = 8;

/// Reads the files of a repository. Symlinks within the repository are followed.
pub trait RepositoryFiles {
    /// Whether there is a file or a directory at `path`.
    fn exists(&self, path: &str) -> bool;

    /// Returns the text of a file, or `None` if there is no file at `path`.
    fn read(&self, path: &str) -> Option<String>;

    /// Returns the names of the entries of a directory, or nothing if there is no such directory.
    fn list(&self, directory: &str) -> Vec<String>;
}

/// What a CLI is given of a repository's setup, and what it is not given.
#[derive(Debug, Clone, Default)]
pub struct RepositorySetup {
    /// The files and keys that have no effect, as the user would search for them.
    pub ignored: Vec<String>,
    /// The files whose hooks are not run.
    pub ignored_hooks: Vec<String>,
    /// Directories of the worktree, each with the place in the home directory that links to it.
    pub(crate) links: Vec<(String, String)>,
    /// Files to write, by their paths under the home directory.
    pub(crate) files: Vec<(String, String)>,
    /// The handlers of each hook event.
    pub(crate) hooks: Map<String, Value>,
}

/// Builds a [`RepositorySetup`]. Each CLI names its own files to these methods.
pub struct SetupBuilder<'a> {
    pub(crate) repository: &'a dyn RepositoryFiles,
    pub(crate) runs_hooks: bool,
    pub(crate) setup: RepositorySetup,
    /// Each command's name, and where it is defined.
    commands: Vec<(String, String)>,
}

impl<'a> SetupBuilder<'a> {
    pub(crate) fn new(repository: &'a dyn RepositoryFiles, runs_hooks: bool) -> Self {
        Self {
            repository,
            runs_hooks,
            setup: RepositorySetup::default(),
            commands: Vec::new(),
        }
    }

    /// Makes a directory of the repository appear at `in_home`, if the repository has it.
    pub(crate) fn link(&mut self, directory: &str, in_home: &str) {
        if self.repository.exists(directory) {
            self.setup.links.push((directory.into(), in_home.into()));
        }
    }

    pub(crate) fn home_file(&mut self, path: &str, content: String) {
        self.setup.files.push((path.into(), content));
    }

    /// Reports that `path` has no effect, if the repository has it.
    pub(crate) fn ignore(&mut self, path: &str) {
        if self.repository.exists(path) {
            self.setup.ignored.push(path.into());
        }
    }

    /// Returns the path and the text of each file in `directory` whose name ends in `extension`.
    pub(crate) fn read_all(&self, directory: &str, extension: &str) -> Vec<(String, String)> {
        let names = self.repository.list(directory).into_iter();
        names
            .filter(|name| name.ends_with(extension))
            .map(|name| format!("{directory}/{name}"))
            .filter_map(|path| Some((path.clone(), self.repository.read(&path)?)))
            .collect()
    }

    /// Reads a settings file in TOML or JSON. Returns the values of the `used` keys, and reports
    /// the other keys as ignored.
    pub(crate) fn settings(&mut self, path: &str, used: &[&str]) -> Map<String, Value> {
        let Some(content) = self.repository.read(path) else {
            return Map::new();
        };
        let content = content.trim_start_matches('\u{feff}');
        let parsed = if path.ends_with(".toml") {
            toml::from_str(content).ok()
        } else {
            parse_json(content)
        };
        let Some(Value::Object(settings)) = parsed else {
            self.setup
                .ignored
                .push(format!("{path} (it cannot be parsed)"));
            return Map::new();
        };
        let (used, others): (Map<_, _>, Map<_, _>) = settings
            .into_iter()
            .filter(|(key, _)| key != "$schema")
            .partition(|(key, _)| used.contains(&key.as_str()));
        if !others.is_empty() {
            let keys = others.keys().map(|key| text::first_line(key, 40));
            let keys = text::list(keys, MAX_LISTED_KEYS);
            self.setup.ignored.push(format!("{path} ({keys})"));
        }
        used
    }

    /// Reads a settings file of which only the hooks may be used.
    pub(crate) fn hooks_in(&mut self, path: &str) {
        let Some(Value::Object(events)) = self.settings(path, &["hooks"]).remove("hooks") else {
            return;
        };
        if !self.runs_hooks {
            let has_hooks = !events.is_empty();
            self.setup
                .ignored_hooks
                .extend(has_hooks.then(|| path.into()));
            return;
        }
        for (event, handlers) in events {
            match (self.setup.hooks.get_mut(&event), handlers) {
                (Some(Value::Array(earlier)), Value::Array(handlers)) => earlier.extend(handlers),
                (_, handlers @ Value::Array(_)) => _ = self.setup.hooks.insert(event, handlers),
                _ => {}
            }
        }
    }

    /// Adds the command in each file under `directory` whose name ends in `extension`. In the name
    /// of a command, `separator` follows the name of each subdirectory.
    pub(crate) fn commands_in(&mut self, directory: &str, extension: &str, separator: &str) {
        let mut pending = vec![(directory.to_owned(), String::new(), 0)];
        while let Some((directory, prefix, depth)) = pending.pop() {
            for entry in self.repository.list(&directory) {
                let path = format!("{directory}/{entry}");
                if let Some(name) = entry.strip_suffix(extension) {
                    self.command(format!("{prefix}{name}"), path);
                } else if depth < MAX_COMMAND_DEPTH && pending.len() < MAX_COMMANDS {
                    pending.push((path, format!("{prefix}{entry}{separator}"), depth + 1));
                }
            }
            if self.commands.len() == MAX_COMMANDS {
                return;
            }
        }
    }

    pub(crate) fn command(&mut self, name: String, defined_in: String) {
        if self.commands.len() < MAX_COMMANDS {
            self.commands.push((name, defined_in));
        }
    }

    /// Lists the commands in the instruction file at `in_home`. This is for a CLI that expands a
    /// command only when a person types it, so that its model could not otherwise use one.
    pub(crate) fn describe_commands(&mut self, in_home: &str) {
        if self.commands.is_empty() {
            return;
        }
        let mut instructions = "The repository defines these commands. When you are asked to use \
            one, read its definition and follow the prompt in it. Put the words after the \
            command's name in place of `$ARGUMENTS` or `{{args}}`, and run any shell commands that \
            the prompt embeds.\n\n"
            .to_owned();
        for (name, defined_in) in &self.commands {
            _ = writeln!(instructions, "- /{name}: {defined_in}");
        }
        self.home_file(in_home, instructions);
    }
}
