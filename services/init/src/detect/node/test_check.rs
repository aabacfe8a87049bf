//! Follows a `test` script to the runner that it ends in, and builds the check for it.

use ropewalk_topology::shell::{self, Command};

use super::manifest::Manifest;
use super::package_manager::PackageManager;
use super::runner::Runner;
use crate::files::{Directory, id_prefix};
use crate::project::{CheckCandidate, Tool};

/// Scripts can call each other in a cycle, so no more than this many calls are followed.
const MAX_SCRIPT_DEPTH: usize = 4;

/// pnpm otherwise stops at the first member that fails, and the others write no report. Version 11
/// renamed the variable. The older name is in upper case, because the outer pnpm empties the lower
/// case one before it starts a script.
const PNPM_NO_BAIL: &str = "NPM_CONFIG_BAIL=false pnpm_config_bail=false ";

/// How arguments that are added to a command get to a test runner.
#[derive(Clone, PartialEq, Eq)]
struct Forwarding {
    runner: Runner,
    /// The variables to set in front of the command.
    variables: &'static str,
    /// What has to come between the command and the runner's arguments, such as ` --`.
    separator: String,
    /// Whether the runner starts once in each member of a workspace.
    runs_in_members: bool,
}

/// Returns the check that runs the root's `test` script, or else the members' `test` scripts.
pub(super) fn test_check(
    directory: &Directory,
    manager: &PackageManager,
    root: &Manifest,
    members: &[Manifest],
) -> Option<CheckCandidate> {
    if root.test_script().is_some_and(watches_files) {
        return runner_check(directory, manager, root);
    }
    let separator = separator_of(&manager.program);
    let mut check = if let Some(script) = root.test_script() {
        let forwarding = follow_script(script, root, members, 0).map(|to| to.behind(separator));
        new_check("test", directory, &manager.test_command(), forwarding)
    } else if members.iter().any(|member| member.test_script().is_some()) {
        let command = format!("{} {}", manager.program, manager.test_members_arguments);
        // Yarn and Bun stop at the first member that fails, so their reports would lack the others.
        let forwarding = follow_members(members)
            .filter(|_| matches!(manager.tool, Tool::Npm | Tool::Pnpm))
            .map(|to| to.behind(separator));
        new_check("test", directory, &command, forwarding)
    } else if manager.tool == Tool::Bun {
        let forwarding = Forwarding::direct(Runner::Bun);
        return Some(new_check("test", directory, "bun test", Some(forwarding)));
    } else {
        return None;
    };
    check.parts.extend(runner_check(directory, manager, root));
    if !members.is_empty() {
        check.parts.extend(member_checks(directory, manager));
    }
    Some(check)
}

/// Whether the script waits for edits, and so never ends.
fn watches_files(script: &str) -> bool {
    let mut words = script.split_whitespace();
    words.any(|word| matches!(word, "--watch" | "--watchAll"))
}

/// Sets `CI`, because otherwise some runners watch for changes or write missing snapshots.
fn new_check(
    id: &str,
    directory: &Directory,
    command: &str,
    forwarding: Option<Forwarding>,
) -> CheckCandidate {
    let command = format!("CI=true {command}");
    let mut check = CheckCandidate::tests(id, directory, &command);
    if let Some(forwarding) = forwarding {
        let runner = forwarding.runner;
        let command = format!("{}{command}{}", forwarding.variables, forwarding.separator);
        let folders = if forwarding.runs_in_members {
            "**/"
        } else {
            ""
        };
        let report = format!("{folders}{}", runner.report());
        check.offer_junit(directory, &runner.with_report(&command), &report);
        if let Some(only) = runner.only(&command) {
            check.offer_only(directory, &only);
        }
    }
    check
}

/// If the `test` script does more than run the tests once, returns a check for only its first test
/// runner. That check still works where another step is broken, or keeps the runner from writing a
/// report.
fn runner_check(
    directory: &Directory,
    manager: &PackageManager,
    root: &Manifest,
) -> Option<CheckCandidate> {
    let script = root.test_script()?;
    let steps = shell::commands(script);
    let has_hook = root.script("pretest").is_some() || root.script("posttest").is_some();
    if steps.len() < 2 && !has_hook && !watches_files(script) {
        return None;
    }
    let forwarding = steps
        .iter()
        .find_map(|step| follow_command(step, root, &[], 0))?;
    let command = match forwarding.runner {
        Runner::Vitest => manager.exec("vitest run"),
        Runner::Jest | Runner::JestWithJunit => manager.exec("jest"),
        Runner::Mocha => manager.exec("mocha"),
        Runner::Node => "node --test".to_owned(),
        Runner::Bun => "bun test".to_owned(),
    };
    let forwarding = Forwarding::direct(forwarding.runner);
    Some(new_check("unit", directory, &command, Some(forwarding)))
}

/// Returns a check for each member's own `test` script, which may each use another runner.
fn member_checks(directory: &Directory, manager: &PackageManager) -> Vec<CheckCandidate> {
    let check_of = |member: &Directory| {
        let manifest = Manifest::parse(member.text("package.json")?);
        let id = format!("{}test", id_prefix(member.path_from(directory)));
        let script = manifest.test_script()?;
        if watches_files(script) {
            return runner_check(member, manager, &manifest).map(|check| CheckCandidate {
                id: id.as_str().into(),
                ..check
            });
        }
        let forwarding = follow_script(script, &manifest, &[], 0)
            .map(|to| to.behind(separator_of(&manager.program)));
        Some(new_check(&id, member, &manager.test_command(), forwarding))
    };
    let members = directory.subdirectories_with(&["package.json"]);
    members.iter().filter_map(check_of).collect()
}

/// Added arguments reach only the last command of a script.
fn follow_script(
    script: &str,
    manifest: &Manifest,
    members: &[Manifest],
    depth: usize,
) -> Option<Forwarding> {
    follow_command(shell::commands(script).last()?, manifest, members, depth)
}

fn follow_command(
    command: &Command,
    manifest: &Manifest,
    members: &[Manifest],
    depth: usize,
) -> Option<Forwarding> {
    if let Some(runner) = Runner::started_by(command, manifest) {
        return Some(Forwarding::direct(runner));
    }
    if let Some((variables, separator)) = runs_members_tests(command) {
        let forwarding = follow_members(members)?.behind(separator);
        return Some(Forwarding {
            variables,
            ..forwarding
        });
    }
    let program = ["npm", "pnpm", "yarn", "bun"]
        .into_iter()
        .find(|program| command.mentions(program))?;
    let script = manifest.script(command.words.last()?)?;
    if depth == MAX_SCRIPT_DEPTH {
        return None;
    }
    Some(follow_script(script, manifest, members, depth + 1)?.behind(separator_of(program)))
}

/// If the command runs the `test` scripts of a workspace's members, returns the variables and the
/// separator with which it runs all of them and passes arguments on.
fn runs_members_tests(command: &Command) -> Option<(&'static str, &'static str)> {
    let has_option = |options: &[&str]| options.iter().any(|name| command.has_long_option(name));
    if !command.has_word("test") {
        None
    } else if command.mentions("pnpm") && has_option(&["-r", "--recursive", "-F", "--filter"]) {
        Some((PNPM_NO_BAIL, ""))
    } else if command.mentions("npm") && has_option(&["-w", "-ws", "--workspace", "--workspaces"]) {
        Some(("", " --"))
    } else if command.mentions("turbo") {
        Some(("", " --continue --"))
    } else if command.mentions("lerna") {
        Some(("", " --no-bail --"))
    } else {
        None
    }
}

/// Every member gets the same arguments, so all that have tests must use the same runner.
fn follow_members(members: &[Manifest]) -> Option<Forwarding> {
    let mut all = members
        .iter()
        .filter_map(|member| Some(follow_script(member.test_script()?, member, &[], 0)));
    let first = all.next()??;
    let are_alike = all.all(|other| other.as_ref() == Some(&first));
    are_alike.then_some(Forwarding {
        runs_in_members: true,
        ..first
    })
}

/// Only npm keeps options for itself unless they follow `--`.
fn separator_of(program: &str) -> &'static str {
    if matches!(program, "npm" | "corepack npm") {
        " --"
    } else {
        ""
    }
}

impl Forwarding {
    /// The command is the runner itself.
    fn direct(runner: Runner) -> Self {
        Self {
            runner,
            variables: "",
            separator: String::new(),
            runs_in_members: false,
        }
    }

    /// Adds an outer command, which passes on the arguments that follow `separator`.
    fn behind(mut self, separator: &str) -> Self {
        self.separator.insert_str(0, separator);
        self
    }
}
