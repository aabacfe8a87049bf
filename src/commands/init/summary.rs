//! Describes what `init` found, and what the user should do next.

use std::fmt::Write;
use std::path::Path;

use console::style;
use ropewalk_init::{AgentAccess, CommandFailure, FoundAgent, ProposedSettings};
use ropewalk_render::{escape_line, indented};
use ropewalk_topology::{Isolation, text};

/// `isolation` is what the user passed to `--isolation`, which the suggested command repeats.
pub fn render(
    path: &Path,
    settings: &ProposedSettings,
    notes: &[String],
    isolation: Option<Isolation>,
) -> String {
    let heading = format!("Wrote and trusted {}", escape_line(path.display()));
    let all_notes: Vec<_> = notes
        .iter()
        .chain(&advice(settings))
        .map(escape_line)
        .collect();
    let paragraphs = [
        heading,
        findings(settings),
        all_notes.join("\n"),
        next_step(settings, isolation),
    ];
    let paragraphs: Vec<_> = paragraphs
        .iter()
        .map(|text| text.trim_end())
        .filter(|text| !text.is_empty())
        .collect();
    paragraphs.join("\n\n") + "\n"
}

/// Suggests a run only together with whatever the user has to do before a run can work.
fn next_step(settings: &ProposedSettings, isolation: Option<Isolation>) -> String {
    let option = isolation.map_or(String::new(), |tier| format!(" --isolation {tier}"));
    let Some(agent) = settings.agents.first() else {
        return format!("Next, once you have an agent: ropewalk init --force{option}");
    };
    let mut conditions = Vec::new();
    if settings.untested.is_everything() {
        conditions.push("the tests run".to_owned());
    } else if !settings.probe_results.has_working_check() {
        conditions.push("the file has a check".to_owned());
    }
    if agent.access == AgentAccess::Missing {
        conditions.push(format!("{} is set", agent.key_variable));
    }
    let run = format!("ropewalk run{option} --goal \"...\"");
    if conditions.is_empty() {
        format!("Next: {run}")
    } else {
        format!("Next, once {}: {run}", conditions.join(" and "))
    }
}

/// Lists the image, the setup steps, the checks, the formatters, the allowed hosts and the agents.
fn findings(settings: &ProposedSettings) -> String {
    let mut lines = String::new();
    if let Some(image) = &settings.probe_results.image {
        let name = format!("image {}", image.name);
        lines += &command_result(&name, "from devcontainer.json", image.failure.as_ref());
    }
    for step in &settings.probe_results.steps {
        let name = format!("setup of {}", step.project);
        lines += &command_result(&name, &step.run, step.failure.as_ref());
    }
    for tried in &settings.probe_results.services {
        let name = format!("service {}", tried.service.name);
        lines += &command_result(&name, "the installed server", tried.failure.as_ref());
    }
    for check in &settings.probe_results.checks {
        let command = &check.command.run;
        let detail = if let Some(passed) = check.tests_passed {
            let passed = text::count(passed, "test");
            let only = check.command.only.as_ref();
            let only = only.map_or("", |_| ", and it can run single tests");
            format!("{passed} passed, by its report{only}")
        } else if let Some(failure) = &check.junit_failure {
            format!("{command} (with JUnit output it {})", failure.reason)
        } else {
            command.clone()
        };
        lines += &command_result(
            &format!("check {}", check.id),
            &detail,
            check.failure.as_ref(),
        );
        for (label, tests) in [
            ("may go on failing", &check.failing_tests),
            ("flaky", &check.flaky_tests),
        ] {
            if !tests.is_empty() {
                _ = writeln!(
                    lines,
                    "         {label}: {}",
                    escape_line(text::list(tests, 10))
                );
            }
        }
    }
    for formatter in &settings.probe_results.formatters {
        let name = format!("formatter `{}`", formatter.run);
        let detail = "it changes nothing in your last commit";
        lines += &command_result(&name, detail, formatter.failure.as_ref());
    }
    let hosts = &settings.registries.granted;
    if !hosts.is_empty() {
        _ = writeln!(lines, "  hosts  {}", text::list(hosts, 20));
    }
    if !settings.agents.is_empty() {
        let agents = settings.agents.iter().map(describe_agent);
        _ = writeln!(lines, "  agents {}", text::list(agents, 4));
    }
    lines
}

/// Says that a command works, or else why it is turned off and what it printed.
fn command_result(name: &str, detail: &str, failure: Option<&CommandFailure>) -> String {
    let name = escape_line(name);
    match failure {
        None => {
            // A long command ends with its main step, and the file has the whole of it.
            let detail = match detail.rsplit_once('\n') {
                Some((_, last_line)) => escape_line(format!("... {last_line}")),
                None => escape_line(detail),
            };
            format!("  {}  {name}: {detail}\n", style("works").green())
        }
        Some(failure) => {
            let reason = escape_line(&failure.reason);
            let output = indented(&failure.output);
            format!("  {}    {name}: it {reason}\n{output}", style("off").red())
        }
    }
}

fn describe_agent(agent: &FoundAgent) -> String {
    let name = agent.name;
    match agent.access {
        AgentAccess::Key => format!("{name} (with {})", agent.key_variable),
        AgentAccess::Login => format!("{name} (with its own sign-in)"),
        AgentAccess::Missing => format!("{name} (no {})", agent.key_variable),
    }
}

/// Lists what the user has to do before a run can succeed.
fn advice(settings: &ProposedSettings) -> Vec<String> {
    let mut advice = Vec::new();
    if settings.probe_results.has_failure() {
        advice.push(
            "What is off is commented out. Tries see only committed files, and checks have no \
             network. Once the cause is fixed, `ropewalk init --force` tries again."
                .to_owned(),
        );
    }
    let suites = text::list(&settings.untested.suites, 5);
    if settings.untested.is_everything() {
        advice.push(format!(
            "The tests of {suites} do not run, so no run can be verified. Get them to run, or \
             delete the check `tests-do-not-run` from the file to do without them."
        ));
    } else if !settings.untested.forbid.is_empty() {
        let paths = settings.untested.forbid.join(" or ");
        advice.push(format!(
            "The tests of {suites} do not run, so no change to {paths} is accepted. Get them to \
             run, or delete `forbid` from the file to do without them."
        ));
    } else if !settings.probe_results.has_working_check() {
        advice.push(
            "No check is on, and a run needs one to be verified. Add one to the file.".to_owned(),
        );
    } else if settings.probe_results.working_test_checks() == 0 {
        advice.push(
            "No tests were found, so a change is verified by the other checks alone.".to_owned(),
        );
    }
    let commands = settings.offered_commands().count();
    if commands > 0 {
        let commands = text::count(commands, "test command");
        advice.push(format!(
            "The file offers {commands} from your CI, commented out."
        ));
    }
    let services = settings.offered_services().filter(|it| it.is_named_by_ci);
    let names = text::list(services.map(|service| &service.name), 10);
    if !names.is_empty() {
        advice.push(format!(
            "Your CI starts services for its tests: {names}. The file offers them, commented out."
        ));
    }
    if !settings.registries.suggested.is_empty() {
        let hosts = text::list(&settings.registries.suggested, 10);
        advice.push(format!(
            "The repository's files name {hosts}. Add those that you trust to `worktree.network`."
        ));
    }
    match settings.agents.first() {
        None => advice.push(
            "No agent was found. Install Claude Code, Codex, opencode or Gemini CLI, or set \
             ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY. A plan whose packages have a \
             `command` needs no agent."
                .to_owned(),
        ),
        Some(agent) if agent.access == AgentAccess::Missing => {
            advice.push(how_to_give_access(agent))
        }
        Some(_) => {}
    }
    advice
}

fn how_to_give_access(agent: &FoundAgent) -> String {
    let key_variable = agent.key_variable;
    if !agent.can_sign_in {
        return format!("Before a run, set {key_variable}.");
    }
    format!(
        "Before a run, set {key_variable}, or uncomment `login = true` to let {} use its own \
         sign-in.",
        agent.name
    )
}
