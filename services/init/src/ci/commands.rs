//! Turns a step of a CI job into the command of a check, if the step runs tests.

use std::collections::BTreeMap;

use ropewalk_topology::shell::{self, Command};
use ropewalk_topology::text;
use serde_json::Value;

use super::{CiService, literal_variables, replace_expressions};
use crate::files::ProjectFiles;

/// A longer step is a script that is better left in the CI file.
const MAX_COMMAND_BYTES: usize = 1000;

/// A command runs tests if one of these is a word of its program or of an argument.
const TEST_WORDS: [&str; 16] = [
    "test",
    "tests",
    "runtests",
    "spec",
    "ctest",
    "gotestsum",
    "jest",
    "mocha",
    "nextest",
    "nox",
    "phpunit",
    "pytest",
    "rspec",
    "tox",
    "unittest",
    "vitest",
];

/// A line with one of these words needs the network or acts on the world, so it is left out.
const LEFT_OUT_WORDS: [&str; 15] = [
    "add",
    "apt",
    "curl",
    "deploy",
    "docker",
    "docker-compose",
    "install",
    "publish",
    "push",
    "release",
    "sudo",
    "sync",
    "twine",
    "upload",
    "wget",
];

/// These programs run no tests, even if an argument such as a path has the word "test".
const SHELL_UTILITIES: [&str; 14] = [
    "[", "cat", "cd", "chmod", "cp", "echo", "export", "git", "grep", "ls", "mkdir", "mv", "rm",
    "test",
];

/// A step prepares a database if its name or its script contains one of these.
const MIGRATION_WORDS: [&str; 8] = [
    "alembic", "createdb", "database", "db:", "migrat", "psql", "schema", "seed",
];

/// A script in a CI job, with the settings that it runs under.
pub(super) struct Step<'a> {
    pub name: &'a str,
    pub script: String,
    /// The working directory, which is empty for the repository's root.
    pub directory: &'a str,
    /// The mappings of variables. A later one overrides an earlier one.
    pub variables: [&'a Value; 3],
}

impl Step<'_> {
    /// Returns the step without the lines that install or publish, or `None` if it runs no tests.
    pub fn test_command(&self, services: &[CiService], files: &ProjectFiles) -> Option<String> {
        let all = shell::commands(&self.plain_script());
        // The lines around a container only wait for it or clean up, and would pass with any
        // change.
        if all.iter().any(runs_in_container) {
            return None;
        }
        let kept = shell::commands(&self.offline_script());
        let mut programs = kept.iter().filter(|command| !is_utility(command));
        // The name says nothing about the remaining lines if some were left out.
        let runs_tests = if kept.len() == all.len() && is_named_as_tests(self.name) {
            programs.next().is_some()
        } else {
            !self.is_named_as_migration()
                && programs.any(|command| command.words.iter().any(|word| has_test_word(word)))
        };
        self.command(services, files).filter(|_| runs_tests)
    }

    /// Like [`Self::test_command`], for a step that creates or migrates a database.
    pub fn migration_command(
        &self,
        services: &[CiService],
        files: &ProjectFiles,
    ) -> Option<String> {
        let script = self.offline_script();
        let is_migration = self.is_named_as_migration() || has_migration_word(&script);
        self.command(services, files).filter(|_| is_migration)
    }

    /// Returns the lines that set the step's variables.
    pub fn exports(&self, services: &[CiService]) -> Option<String> {
        let variables: BTreeMap<String, String> = self
            .variables
            .into_iter()
            .flat_map(literal_variables)
            .collect();
        let mut lines = String::new();
        for (name, value) in variables {
            let value = with_loopback_host(&name, value, services);
            lines += &format!("export {name}={}\n", shlex::try_quote(&value).ok()?);
        }
        Some(lines)
    }

    /// Returns the working directory as a path from the repository's root.
    pub fn path(&self) -> &str {
        let path = self.directory.trim_start_matches("./");
        let path = path.trim_end_matches('/');
        if path == "." { "" } else { path }
    }

    /// Whether the name is like "Migrate the test database", and unlike "Run database tests".
    fn is_named_as_migration(&self) -> bool {
        let name = self.name.to_lowercase();
        let says_what_it_tests =
            name.starts_with("test") || name.ends_with("test") || name.contains("tests");
        has_migration_word(&name) && !says_what_it_tests
    }

    /// Returns the script without expressions, comments, blank lines and continuation lines.
    fn plain_script(&self) -> String {
        let script = without_expressions(&self.script).replace("\\\n", " ");
        let lines: Vec<&str> = script
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .collect();
        lines.join("\n")
    }

    /// Returns the script without the lines that install or publish.
    fn offline_script(&self) -> String {
        let script = self.plain_script();
        let lines: Vec<&str> = script
            .lines()
            .filter(|line| !shell::commands(line).iter().any(is_left_out))
            .collect();
        lines.join("\n")
    }

    fn command(&self, services: &[CiService], files: &ProjectFiles) -> Option<String> {
        let script = self.offline_script();
        let directory = files.directory(self.path());
        if script.is_empty() || !directory.has_plain_name() {
            return None;
        }
        let command = self.exports(services)? + &directory.command(&script);
        // The user has to be able to read the whole command in the settings file.
        let is_hidden = |c: char| c != '\n' && (c.is_control() || text::is_invisible(c));
        (command.len() <= MAX_COMMAND_BYTES && !command.contains(is_hidden)).then_some(command)
    }
}

/// A job that runs in a container reaches each service by its name, but here they share loopback.
fn with_loopback_host(variable: &str, mut value: String, services: &[CiService]) -> String {
    for CiService { name, .. } in services {
        if variable.contains("HOST") && value == *name {
            return "127.0.0.1".to_owned();
        }
        if let Ok(mut url) = url::Url::parse(&value)
            && url.host_str() == Some(name)
            && url.set_host(Some("127.0.0.1")).is_ok()
        {
            value = url.into();
        }
    }
    value
}

fn has_migration_word(text: &str) -> bool {
    MIGRATION_WORDS.iter().any(|word| text.contains(word))
}

/// Removes GitHub's `${{ ... }}` expressions, which mostly add options for one job of a matrix.
fn without_expressions(script: &str) -> String {
    replace_expressions(script, "${{", "}}", |_| Some(String::new()))
}

fn is_left_out(command: &Command) -> bool {
    let is_clean_install = command.program() == "npm" && command.has_word("ci");
    is_clean_install || LEFT_OUT_WORDS.iter().any(|word| command.has_word(word))
}

/// A container that is detached is a server for the tests, and does not run them.
fn runs_in_container(command: &Command) -> bool {
    let has_any = |words: &[&str]| words.iter().any(|word| command.has_word(word));
    has_any(&["docker", "docker-compose"])
        && has_any(&["run", "exec"])
        && !has_any(&["-d", "--detach"])
}

fn is_utility(command: &Command) -> bool {
    let program = command.words.first().map_or("", String::as_str);
    SHELL_UTILITIES.contains(&program)
}

/// Options are not looked at, because `--tests` or `-DBUILD_TESTS=ON` runs none.
fn has_test_word(argument: &str) -> bool {
    !argument.starts_with('-')
        && argument
            .split(|c: char| !c.is_ascii_alphanumeric())
            .any(|word| TEST_WORDS.contains(&word))
}

/// Whether a step's name is like "Test" or "Run unit tests", and unlike "Prepare tests".
fn is_named_as_tests(name: &str) -> bool {
    let name = name.to_lowercase();
    let words: Vec<&str> = name.split_whitespace().collect();
    matches!(
        words[..],
        ["test" | "tests"] | ["run" | "unit", .., "test" | "tests"]
    )
}
