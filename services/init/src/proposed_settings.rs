//! Writes the text of `ropewalk.toml`. Commands that failed appear in it only as comments.

use std::fmt::{self, Display, Formatter};

use ropewalk_topology::{Service, text};

use crate::ci::{CiCommand, CiFindings, CiService};
use crate::machine::{AgentAccess, FoundAgent};
use crate::probe::{ProbeResults, TriedCheck, setup_command};
use crate::project::Tool;
use crate::registries::Registries;
use crate::untested::UntestedCode;

const HEADER: &str = "\
    Defaults for every Ropewalk run here. `ropewalk init` tried each command that is on.\n\
    Once the file is committed, accept each change to it with `ropewalk trust`.";

const NO_AGENT: &str = "\
    No agent was found. Install Claude Code, Codex, opencode or Gemini CLI, or set a provider's \
    API key.\n\
    Then uncomment `agent` above and this table. For the built-in agent, give `provider` and \
    `model` instead.\n\
    [agents.claude]\n\
    preset = \"claude\"";

const NO_CHECK: &str = "\
    No check was found, and a run needs one to be verified. For example:\n\
    [checks.test]\n\
    run = \"./run-tests\"";

const ABOUT_SETUP: &str =
    "Every worktree starts with what this left. It runs again when something that it used changes.";
const ABOUT_WARMUP: &str =
    "Fills the build caches after setup. Editing a source file does not make it run again.";
const ABOUT_NETWORK: &str = "What setup may reach after a task has changed a manifest.";
const ABOUT_FAILING_TESTS: &str =
    "These tests fail already, and may go on failing. Any other failure is red.";
const ABOUT_FLAKY_TESTS: &str =
    "These tests failed in only one of two tries, so a red result is tried again.";
const ABOUT_ONLY: &str =
    "Runs only the tests that failed, while Ropewalk looks for the change that broke them.";
const ABOUT_FORMAT: &str = "Runs after each attempt. It changes nothing in your last commit.";
const ABOUT_IMAGE: &str = "Setup, agents and checks run in this image, from devcontainer.json.";
const ABOUT_CHECK_SLOTS: &str = "How many checks may run at once, however many agents there are.";

const ABOUT_FORBID: &str = "\
    No check would notice if a change broke these files, so no change to them is accepted.\n\
    Get those tests to run, or delete this line to accept such changes untested.";
const ABOUT_UNTESTED: &str = "\
    No check would notice a broken change, so this one keeps every run from being verified.\n\
    Get the tests to run, or delete this table to let the other checks alone verify a change.";
/// A check that exits with 127 could not start, so the run is inconclusive and no agent is blamed.
const UNTESTED_CHECK: &str = "\
    [checks.tests-do-not-run]\n\
    run = \"echo 'ropewalk init could not run the tests. See ropewalk.toml.'; exit 127\"";

const MAX_LISTED_TESTS: usize = 50;

/// Everything that goes into a new `ropewalk.toml`. Formatting it with `Display` gives the file.
#[derive(Debug, Clone)]
pub struct ProposedSettings {
    /// The hosts that setup may reach.
    pub registries: Registries,
    /// The setup commands and checks, and whether each of them works.
    pub probe_results: ProbeResults,
    /// The code whose tests do not run.
    pub untested: UntestedCode,
    /// The agents to define. The first one becomes the default agent.
    pub agents: Vec<FoundAgent>,
    /// What the CI files name. Whatever has not become a check is offered in comments.
    pub ci: CiFindings,
    /// The number of processor cores on this machine.
    pub cores: usize,
}

impl Display for ProposedSettings {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_comment(f, HEADER)?;
        match self.agents.first() {
            Some(agent) => writeln!(f, "\nagent = {}", toml_string(agent.name))?,
            None => writeln!(f, "\n# agent = \"claude\"")?,
        }
        if !self.untested.forbid.is_empty() {
            self.write_untested(f, ABOUT_FORBID)?;
            writeln!(f, "forbid = {}", toml_list(&self.untested.forbid))?;
        }
        self.write_format(f)?;
        if self.probe_results.has_working_check() {
            writeln!(f, "\n[limits]")?;
            write_comment(f, ABOUT_CHECK_SLOTS)?;
            writeln!(f, "checks = {}", check_slots(self.cores))?;
        }
        self.write_worktree(f)?;
        for check in &self.probe_results.checks {
            write_check(f, check)?;
        }
        if self.untested.is_everything() {
            self.write_untested(f, ABOUT_UNTESTED)?;
            writeln!(f, "{UNTESTED_CHECK}")?;
        }
        if self.probe_results.checks.is_empty() {
            writeln!(f)?;
            write_comment(f, NO_CHECK)?;
        }
        for (number, command) in (1..).zip(self.offered_commands()) {
            let file = sanitize_line(&command.file);
            let run = toml_string(&command.run);
            writeln!(f)?;
            write_comment(
                f,
                &format!("{file} runs this command, which was not tried."),
            )?;
            write_comment(f, &format!("[checks.ci-{number}]\nrun = {run}"))?;
        }
        for service in &self.ci.services {
            match self.probe_results.used_service(&service.name) {
                Some(installed) => write_installed_service(f, service, installed)?,
                None => write_offered_service(f, service)?,
            }
        }
        for agent in &self.agents {
            self.write_agent(f, agent)?;
        }
        if self.agents.is_empty() {
            writeln!(f)?;
            write_comment(f, NO_AGENT)?;
        }
        Ok(())
    }
}

impl ProposedSettings {
    /// Returns the test commands of the CI files that no check already contains.
    pub fn offered_commands(&self) -> impl Iterator<Item = &CiCommand> {
        self.ci.commands.iter().filter(|offered| {
            let mut checks = self.probe_results.checks.iter();
            !checks.any(|check| check.command.run.contains(&offered.run))
        })
    }

    /// Returns the services of CI and of the Compose file that were started for no check.
    pub fn offered_services(&self) -> impl Iterator<Item = &CiService> {
        let services = self.ci.services.iter();
        services.filter(|service| self.probe_results.used_service(&service.name).is_none())
    }

    fn write_untested(&self, f: &mut Formatter<'_>, explanation: &str) -> fmt::Result {
        let suites = sanitize_line(&text::list(&self.untested.suites, 5));
        writeln!(f)?;
        write_comment(
            f,
            &format!("The tests of {suites} do not run.\n{explanation}"),
        )
    }

    fn write_format(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut working = Vec::new();
        for formatter in &self.probe_results.formatters {
            let Some(failure) = &formatter.failure else {
                working.push(formatter.run.as_str());
                continue;
            };
            let reason = sanitize_line(&failure.reason);
            let run = toml_string(&formatter.run);
            writeln!(f)?;
            write_comment(f, &format!("Off, because it {reason}.\nformat = {run}"))?;
        }
        if !working.is_empty() {
            writeln!(f)?;
            write_comment(f, ABOUT_FORMAT)?;
            writeln!(f, "format = {}", toml_string(&working.join(" &&\n")))?;
        }
        Ok(())
    }

    fn write_worktree(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let results = &self.probe_results;
        if results.steps.is_empty() && results.warmup.is_none() && results.image.is_none() {
            return Ok(());
        }
        writeln!(f, "\n[worktree]")?;
        if let Some(image) = &results.image {
            let line = format!("image = {}", toml_string(&image.name.to_string()));
            if let Some(failure) = &image.failure {
                let reason = sanitize_line(&failure.reason);
                let about = format!("The image in devcontainer.json is off, because it {reason}.");
                write_comment(f, &format!("{about}\n{line}"))?;
            } else {
                write_comment(f, ABOUT_IMAGE)?;
                writeln!(f, "{line}")?;
            }
        }
        if let Some(setup) = &self.probe_results.setup {
            write_comment(f, ABOUT_SETUP)?;
            writeln!(f, "setup = {}", toml_string(setup))?;
        }
        if let Some(warmup) = &self.probe_results.warmup {
            write_comment(f, ABOUT_WARMUP)?;
            writeln!(f, "warmup = {}", toml_string(warmup))?;
        }
        self.write_failed_setup(f)?;

        if !self.registries.granted.is_empty() {
            write_comment(f, ABOUT_NETWORK)?;
            writeln!(f, "network = {}", toml_list(&self.registries.granted))?;
        }
        if !self.registries.suggested.is_empty() {
            let hosts = toml_list(&self.registries.suggested);
            let advice =
                format!("The repository's own files also name {hosts}. Add those that you trust.");
            write_comment(f, &advice)?;
        }
        Ok(())
    }

    /// Explains each step that failed, and shows the setup command with those steps included.
    fn write_failed_setup(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let steps = &self.probe_results.steps;
        if steps.iter().all(|step| step.failure.is_none()) {
            return Ok(());
        }
        for step in steps {
            if let Some(failure) = &step.failure {
                let project = &step.project;
                let reason = sanitize_line(&failure.reason);
                write_comment(
                    f,
                    &format!("The setup of {project} is off, because it {reason}."),
                )?;
            }
        }
        if let Some(setup) = setup_command(&self.registries, steps) {
            write_comment(f, &format!("setup = {}", toml_string(&setup)))?;
        }
        Ok(())
    }

    fn write_agent(&self, f: &mut Formatter<'_>, agent: &FoundAgent) -> fmt::Result {
        writeln!(f, "\n[agents.{}]", agent.name)?;
        if let Some(preset) = agent.preset {
            let preset = toml::Value::try_from(preset).map_err(|_| fmt::Error)?;
            writeln!(f, "preset = {preset}")?;
        }
        if let Some(provider) = agent.provider {
            writeln!(f, "provider = \"{provider}\"")?;
        }
        if let Some(model) = agent.model {
            writeln!(f, "model = {}", toml_string(model))?;
        }
        write_access(f, agent)?;
        let results = &self.probe_results;
        let services = self.ci.services.iter();
        let used = Vec::from_iter(services.filter_map(|it| results.used_service(&it.name)));
        if agent.preset.is_some() && !used.is_empty() {
            write_comment(f, "Lets it run the tests itself.")?;
            writeln!(
                f,
                "services = {}",
                toml_list(used.iter().map(|it| &it.name))
            )?;
        }
        if agent.preset.is_some() && self.may_have_lockfile() {
            write_comment(f, "Lets it update the lockfile when it adds a dependency.")?;
            writeln!(
                f,
                "sandbox.network = {}",
                toml_list(&self.registries.granted)
            )?;
        }
        Ok(())
    }

    /// Whether a working setup step uses a tool with a lockfile. Setup never changes a lockfile, so
    /// an agent that adds a dependency needs the network in order to update it.
    fn may_have_lockfile(&self) -> bool {
        self.probe_results.steps.iter().any(|step| {
            step.failure.is_none() && !matches!(step.project.tool, Tool::Pip | Tool::Cmake)
        })
    }
}

/// Most test runners use several cores, so there is one slot for every two. There are at least two
/// slots where there are two cores, because the search for a culprit runs its checks side by side.
fn check_slots(cores: usize) -> usize {
    cores.div_ceil(2).clamp(2, 8).min(cores.max(1))
}

fn write_installed_service(
    f: &mut Formatter<'_>,
    container: &CiService,
    installed: &Service,
) -> fmt::Result {
    let CiService { file, image, .. } = container;
    let about = format!("{file} starts {image}. This starts the server that is installed.");
    writeln!(
        f,
        "\n# {}\n[services.{}]",
        sanitize_line(&about),
        installed.name
    )?;
    for (key, command) in [("run", &installed.run), ("ready", &installed.ready)] {
        if let Some(command) = command {
            writeln!(f, "{key} = {}", toml_string(command))?;
        }
    }
    installed
        .port
        .map_or(Ok(()), |port| writeln!(f, "port = {port}"))
}

/// A service's image is a grant, so only the user may turn the service on.
fn write_offered_service(f: &mut Formatter<'_>, service: &CiService) -> fmt::Result {
    let CiService { name, env, .. } = service;
    let file = sanitize_line(&service.file);
    let mut lines = vec![
        format!("{file} starts this service, which is off."),
        format!("Uncomment it, and add `services = [\"{name}\"]` to each check that needs it."),
        format!("[services.{name}]"),
        format!("image = {}", toml_string(&service.image.to_string())),
        match service.port {
            Some(port) => format!("port = {port}"),
            None => "port = 8080  # Replace this with the port that it listens on.".to_owned(),
        },
    ];
    for (variable, value) in env {
        lines.push(format!("env.{variable} = {}", toml_string(value)));
    }
    writeln!(f)?;
    write_comment(f, &lines.join("\n"))
}

fn write_access(f: &mut Formatter<'_>, agent: &FoundAgent) -> fmt::Result {
    let variable = agent.key_variable;
    match agent.access {
        AgentAccess::Key => Ok(()),
        AgentAccess::Login => {
            writeln!(
                f,
                "login = true  # its own sign-in, which its workers can read"
            )
        }
        AgentAccess::Missing if agent.can_sign_in => {
            let advice =
                format!("Set {variable}, or use its own sign-in, which its workers can then read:");
            write_comment(f, &advice)?;
            write_comment(f, "login = true")
        }
        AgentAccess::Missing => write_comment(f, &format!("Set {variable}.")),
    }
}

fn write_check(f: &mut Formatter<'_>, check: &TriedCheck) -> fmt::Result {
    let command = &check.command;
    let mut table = format!("[checks.{}]\nrun = {}", check.id, toml_string(&command.run));
    if let Some(report) = &command.junit {
        table += &format!("\njunit = {}", toml_string(&report.to_text()));
    }
    if !command.services.is_empty() {
        let names = command.services.iter().map(|service| &service.name);
        table += &format!("\nservices = {}", toml_list(names));
    }
    writeln!(f)?;
    if let Some(failure) = &check.failure {
        let reason = sanitize_line(&failure.reason);
        return write_comment(f, &format!("Off, because it {reason}.\n{table}"));
    }
    if let Some(failure) = &check.junit_failure {
        let reason = sanitize_line(&failure.reason);
        write_comment(
            f,
            &format!("JUnit output is off, because with it the check {reason}."),
        )?;
    }
    writeln!(f, "{table}")?;
    if let Some(only) = &command.only {
        write_comment(f, ABOUT_ONLY)?;
        writeln!(f, "only = {}", toml_string(only))?;
    }
    if let Some(failure) = &check.only_failure {
        let reason = sanitize_line(&failure.reason);
        write_comment(f, &format!("`only` is left out, because it {reason}."))?;
    }
    if !check.failing_tests.is_empty() {
        write_test_list(f, ABOUT_FAILING_TESTS, &check.failing_tests)?;
        writeln!(f, "expect = \"no-worse\"")?;
    }
    if !check.flaky_tests.is_empty() {
        write_test_list(f, ABOUT_FLAKY_TESTS, &check.flaky_tests)?;
        writeln!(f, "retries = 2")?;
    }
    Ok(())
}

fn write_test_list(f: &mut Formatter<'_>, heading: &str, tests: &[String]) -> fmt::Result {
    write_comment(f, heading)?;
    for name in tests.iter().take(MAX_LISTED_TESTS) {
        write_comment(f, &format!("  {}", sanitize_line(name)))?;
    }
    if tests.len() > MAX_LISTED_TESTS {
        write_comment(f, &format!("  and {} more", tests.len() - MAX_LISTED_TESTS))?;
    }
    Ok(())
}

fn write_comment(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    text.lines().try_for_each(|line| writeln!(f, "# {line}"))
}

/// Makes text from the repository safe to put in a comment. Line breaks and invisible characters
/// become question marks, and long text is shortened.
fn sanitize_line(text: &str) -> String {
    let is_visible = |c: char| c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric();
    text::first_line(&text.replace(|c| !is_visible(c), "?"), 200)
}

fn toml_string(text: &str) -> toml::Value {
    text.into()
}

fn toml_list(items: impl IntoIterator<Item = impl ToString>) -> toml::Value {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use ropewalk_topology::{LayeredPlan, SettingsFile, SettingsLayer, SettingsOrigin};

    use super::*;
    use crate::fixture::{NODE_MANIFEST, scan};
    use crate::probe::{CommandFailure, TriedFormatter, TriedImage, TriedSetup};
    use crate::project::Project;

    /// Returns results for `project` in which every reason and every test's name is `text`.
    fn results_quoting(text: &str, project: &Project, fails: bool) -> ProbeResults {
        let failure = || CommandFailure::new(text, b"");
        let setup = &project.setups[0];
        let check = &project.checks[0];
        let command = check.with_junit.as_ref().unwrap();
        ProbeResults {
            setup: (!fails).then(|| setup.clone()),
            warmup: None,
            services: Vec::new(),
            steps: vec![TriedSetup {
                failure: fails.then(failure),
                ..TriedSetup::new(project, setup)
            }],
            checks: vec![TriedCheck {
                failing_tests: vec![text.to_owned()],
                flaky_tests: vec![text.to_owned()],
                junit_failure: Some(failure()),
                only_failure: Some(failure()),
                ..TriedCheck::new(check, command, fails.then(failure))
            }],
            formatters: vec![TriedFormatter {
                run: "prettier --write .".to_owned(),
                failure: Some(failure()),
            }],
            image: Some(TriedImage {
                name: "node:22".parse().unwrap(),
                failure: Some(failure()),
            }),
        }
    }

    #[test]
    fn checks_get_half_of_the_cores_within_bounds() {
        assert_eq!([1, 2, 4, 8, 11, 64].map(check_slots), [1, 2, 2, 4, 6, 8]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 128,
            ..ProptestConfig::default()
        })]

        #[test]
        fn text_from_the_repository_cannot_inject_settings(
            directory in "([a-z é-]|[\"'$;`\n\r\\\\*]){1,4}",
            reason in "(\n\\[sandbox\\]\nenv = \\['A'\\]\n|\r|\"\"\"|\u{7f}|.){0,6}",
            fails: bool,
        ) {
            let scan = scan(&[(&format!("{directory}/package.json"), NODE_MANIFEST)], &[]);
            let Some(project) = scan.projects.first() else {
                return Ok(());
            };
            prop_assert!(!directory.contains(['"', '\'', '$', ';', '`', '\n', '\r', '\\', '*']));

            let settings = ProposedSettings {
                registries: scan.registries.clone(),
                probe_results: results_quoting(&reason, project, fails),
                untested: UntestedCode {
                    suites: vec![reason.clone()],
                    forbid: vec![format!("{directory}/**/*.*")],
                },
                agents: Vec::new(),
                ci: CiFindings {
                    commands: vec![CiCommand {
                        file: reason.clone(),
                        run: format!("x{reason}"),
                        directory: String::new(),
                    }],
                    service_jobs: Vec::new(),
                    services: vec![CiService {
                        file: reason.clone(),
                        name: "db".to_owned(),
                        image: "postgres".parse().unwrap(),
                        is_named_by_ci: true,
                        port: None,
                        host_port: None,
                        env: [("NAME".to_owned(), reason.clone())].into(),
                    }],
                },
                cores: 8,
            };
            let text = settings.to_string();
            let source = SettingsFile::new("ropewalk.toml", text.as_bytes(), SettingsOrigin::User);
            let layer = SettingsLayer::parse(source.unwrap()).unwrap();
            // The only grants are the network and, if it works, the setup command.
            prop_assert_eq!(layer.grants().len(), if fails { 1 } else { 2 });
            prop_assert_eq!(text.lines().any(|line| line.starts_with("[checks.")), !fails);
            LayeredPlan::for_goal(&[layer], "goal").unwrap();
        }
    }
}
