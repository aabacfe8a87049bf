//! Warns about commands and settings that are valid, but that may not do what their author expects.

use std::cmp::Reverse;

use super::{Assignee, Expect, Plan};
use crate::shell::{self, Command};

impl Plan {
    /// Returns a short warning for each doubtful command or setting.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(
            self.worktree
                .setup
                .as_ref()
                .and_then(|run| pipe_warning("setup", run)),
        );
        let format = self.format.as_ref();
        warnings.extend(format.and_then(|run| pipe_warning("`format`", run)));
        warnings.extend(self.item_warnings());
        warnings.extend(self.criteria_warnings());
        warnings.extend(self.attempt_warnings(self.limits.attempts));
        for (id, check) in self.distinct_checks() {
            warnings.extend(pipe_warning(&format!("check {id}"), &check.run));
            if check.expect != Expect::NoWorse {
                continue;
            }
            let commands = shell::commands(&check.run);
            if has_command_after_tests(&check.run, &commands) {
                warnings.push(format!(
                    "check {id} is `no-worse`, but has another command after its test runner. \
                     That command does not run while a test fails, so give it a check of its own"
                ));
            }
            if commands.iter().any(stops_at_first_failure) {
                warnings.push(format!(
                    "check {id} is `no-worse`, but its test runner stops at the first failure, \
                     so a test that fails at base hides the tests after it. Make the runner run \
                     every test"
                ));
            }
        }
        warnings
    }

    /// Warns if this many attempts are too few for a list of agents or for the rounds of a review.
    pub(crate) fn attempt_warnings(&self, attempts: u32) -> Vec<String> {
        let attempts = attempts as usize;
        let mut warnings = Vec::new();
        let longest_list = self
            .packages
            .iter()
            .min_by_key(|(_, package)| Reverse(package.fallback_agents.len()));
        if let Some((id, package)) = longest_list
            && let Some(name) = package.agent_names().nth(attempts)
        {
            warnings.push(format!(
                "package {id} never gets to the agent {name}, because `limits.attempts` is \
                 {attempts}. Raise it to {}",
                package.agent_names().count()
            ));
        }
        let reviewed = self.packages.iter().filter(|(_, it)| it.reviewer.is_some());
        let most_rounds = reviewed
            .filter_map(|(id, package)| Some((id, package.review_rounds? as usize)))
            .min_by_key(|(_, rounds)| Reverse(*rounds));
        if let Some((id, rounds)) = most_rounds
            && rounds > 1
            && rounds >= attempts
        {
            warnings.push(format!(
                "package {id} cannot have {rounds} rounds of review, because `limits.attempts` is \
                 {attempts}. Raise it to {}",
                rounds + 1
            ));
        }
        warnings
    }

    /// Warns about a table whose `each` matches nothing, and about `{path}` in a command.
    fn item_warnings(&self) -> Vec<String> {
        let unmatched = self.unmatched.iter();
        let mut warnings: Vec<String> = unmatched
            .map(|id| format!("package {id} has nothing to do, because its `each` matches nothing"))
            .collect();
        for (group, items) in self.item_groups() {
            let package = &self.packages[items[0]];
            let checks = package.checks.iter().map(|check| &self.checks[check].run);
            let command = match &package.agent {
                Assignee::Command(command) => Some(command),
                Assignee::Named(_) => None,
            };
            let has_placeholder = |run: &String| run.replace("${", "").contains("{path}");
            if checks.chain(command).any(has_placeholder) {
                warnings.push(format!(
                    "a command of package {group} has {{path}}, which is never filled in in a \
                     command. Use \"$ROPEWALK_ITEM\" in `command` and `check` instead"
                ));
            }
        }
        warnings
    }
}

/// Warns about a pipe into a reader that exits early. The reader kills the writer with SIGPIPE, and
/// `pipefail` makes that a failure.
fn pipe_warning(subject: &str, script: &str) -> Option<String> {
    let commands = shell::commands(script);
    let turns_pipefail_off = |command: &&Command| {
        command.program() == "set" && command.has_word("+o") && command.has_word("pipefail")
    };
    let mut under_pipefail = commands
        .iter()
        .take_while(|command| !turns_pipefail_off(command));
    let (reader, fix) = under_pipefail.find_map(early_reader)?;
    Some(format!(
        "{subject} pipes into `{reader}`, which stops reading early. Under `bash -eo pipefail` \
         that can fail the command before the pipe. Use `{fix}` instead"
    ))
}

/// If this is a piped command that stops reading early, returns its name and a command to use in
/// its place.
fn early_reader(command: &Command) -> Option<(&'static str, &'static str)> {
    let is_quiet = command.has_short_option('q')
        || command.has_word("--quiet")
        || command.has_word("--silent");
    match command.program() {
        _ if !command.is_piped => None,
        "head" => Some(("head", "sed -n 1,10p")),
        "grep" | "egrep" | "fgrep" if is_quiet => Some(("grep -q", "grep PATTERN >/dev/null")),
        _ => None,
    }
}

/// Returns whether a failing test would keep a later command from running. A script that has `||`
/// or `set +e` may well continue after a failure.
fn has_command_after_tests(script: &str, commands: &[Command]) -> bool {
    const RUNNERS: [&str; 9] = [
        "pytest",
        "jest",
        "vitest",
        "mocha",
        "nextest",
        "gotestsum",
        "mvn",
        "gradle",
        "gradlew",
    ];
    let is_runner = |command: &Command| {
        let is_test_script = ["npm", "pnpm", "yarn", "node", "go", "cargo", "make"]
            .contains(&command.program())
            && (command.has_word("test") || command.has_word("--test"));
        (is_test_script || RUNNERS.iter().any(|runner| command.mentions(runner)))
            && !command.has_word("install")
    };
    let may_go_on = script.contains("||") || script.contains("set +e");
    let mut after_runner = commands
        .iter()
        .skip_while(|command| !is_runner(command))
        .skip(1);
    !may_go_on && after_runner.any(|command| !command.is_piped)
}

fn stops_at_first_failure(command: &Command) -> bool {
    let is_nextest = command.mentions("nextest") || command.mentions("cargo-nextest");
    let has_own_setting = ["--no-fail-fast", "--profile", "-P"]
        .iter()
        .any(|key| command.has_long_option(key));
    let stop_options = [
        "--exitfirst",
        "--maxfail",
        "--bail",
        "--fail-fast",
        "--failfast",
        "-failfast",
    ];
    is_nextest && !has_own_setting
        || command.mentions("pytest") && command.has_short_option('x')
        || stop_options
            .iter()
            .any(|option| command.has_long_option(option))
}
