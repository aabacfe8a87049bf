//! Finds the test commands and the services that GitHub workflows and GitLab's CI file name.

mod commands;
mod installed_servers;
mod services;
#[cfg(test)]
mod tests;

use std::path::Path;

use ropewalk_topology::Service;
use serde::Serialize;
use serde_json::{Map, Value};

use self::commands::Step;
pub use self::services::CiService;
use crate::files::{ProjectFiles, are_nested};
use crate::machine::Machine;

/// No more than this many commands are kept, and no more than this many services.
const MAX_FINDINGS: usize = 4;

/// What the repository's CI files say about its tests.
#[derive(Debug, Clone, Default, Serialize)]
pub struct CiFindings {
    /// The commands that run tests, in the order of the files.
    pub commands: Vec<CiCommand>,
    /// The servers that the jobs with those commands start, or else those of the Compose file.
    pub services: Vec<CiService>,
    /// The jobs that run tests with services.
    #[serde(skip)]
    pub(crate) service_jobs: Vec<ServiceJob>,
}

/// How a CI job that starts services gets ready for its tests.
#[derive(Debug, Clone)]
pub(crate) struct ServiceJob {
    /// The directory in which the tests run.
    pub directory: String,
    /// The services that the job starts.
    pub services: Vec<CiService>,
    /// The lines that create or migrate the database.
    pub migrations: String,
    /// The lines that set the tests' variables.
    pub exports: String,
}

/// A step of a CI job that runs tests.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct CiCommand {
    /// The path of the CI file.
    pub file: String,
    /// The step as a shell command that starts at the repository's root.
    pub run: String,
    /// The directory in which the step runs.
    #[serde(skip)]
    pub directory: String,
}

impl CiFindings {
    /// Reads every CI file, and adds a note for each one that cannot be parsed.
    pub(crate) fn of(files: &ProjectFiles, notes: &mut Vec<String>) -> Self {
        let mut findings = Self::default();
        for (path, text) in files.ci_files() {
            match parse_yaml(text) {
                Some(config) if path == ".gitlab-ci.yml" => {
                    findings.add_gitlab(path, &config, files)
                }
                Some(config) => findings.add_github(path, &config, files),
                None => notes.push(format!("{path} could not be read as YAML.")),
            }
        }
        if findings.services.is_empty() {
            findings.services = CiService::in_compose_file(files);
            findings.services.truncate(MAX_FINDINGS);
        }
        findings
    }

    /// Returns the services whose servers are installed, with at most one for each port.
    pub(crate) fn installed_services(&self, machine: &dyn Machine) -> Vec<Service> {
        let mut installed: Vec<Service> = Vec::new();
        for service in self
            .services
            .iter()
            .filter_map(|it| it.as_installed(machine))
        {
            if installed.iter().all(|known| known.port != service.port) {
                installed.push(service);
            }
        }
        installed
    }

    /// Returns the job with services that runs tests in `directory`, or else in one above it.
    pub(crate) fn job_for(&self, directory: &str) -> Option<&ServiceJob> {
        Path::new(directory).ancestors().find_map(|directory| {
            let mut jobs = self.service_jobs.iter();
            jobs.find(|job| Path::new(&job.directory) == directory)
        })
    }

    /// Returns the services with which CI runs tests in, above or below `directory`, and which are
    /// not among the `working` ones.
    pub(crate) fn missing_services(&self, directory: &str, working: &[Service]) -> Vec<&CiService> {
        self.service_jobs
            .iter()
            .filter(|job| are_nested(&job.directory, directory))
            .flat_map(|job| &job.services)
            .filter(|needed| working.iter().all(|service| service.name != needed.name))
            .collect()
    }

    fn add_github(&mut self, path: &str, workflow: &Value, files: &ProjectFiles) {
        for job in entries(&workflow["jobs"]).map(|(_, job)| job) {
            if is_for_another_system(&job["runs-on"]) {
                continue;
            }
            let steps: Vec<Step> = items(&job["steps"])
                .filter(|step| !is_for_another_system(&step["if"]))
                .filter_map(|step| {
                    let settings = [step, &job["defaults"]["run"], &workflow["defaults"]["run"]];
                    Some(Step {
                        name: step["name"].as_str().unwrap_or_default(),
                        script: step["run"].as_str()?.to_owned(),
                        directory: settings
                            .iter()
                            .find_map(|table| table["working-directory"].as_str())
                            .unwrap_or_default(),
                        variables: [&workflow["env"], &job["env"], &step["env"]],
                    })
                })
                .collect();
            let services = entries(&job["services"])
                .filter_map(|(name, service)| CiService::read(path, name, service, &Value::Null));
            self.add_job(path, &steps, services.collect(), files);
        }
    }

    fn add_gitlab(&mut self, path: &str, config: &Value, files: &ProjectFiles) {
        for (name, job) in entries(config).filter(|(name, _)| !name.starts_with('.')) {
            let lines: Vec<&str> = items(&job["script"]).filter_map(Value::as_str).collect();
            let step = Step {
                name,
                script: lines.join("\n"),
                directory: "",
                variables: [&config["variables"], &job["variables"], &Value::Null],
            };
            // GitLab passes a job's variables to its services.
            let variables = step.variables.into_iter().flat_map(entries);
            let variables = variables.map(|(name, value)| (name.to_owned(), value.clone()));
            let variables = Value::Object(Map::from_iter(variables));
            let services = [job, &config["default"], config]
                .into_iter()
                .map(|table| &table["services"])
                .find(|services| !services.is_null())
                .into_iter()
                .flat_map(items)
                .filter_map(|service| CiService::read(path, "", service, &variables));
            self.add_job(path, &[step], services.collect(), files);
        }
    }

    /// Keeps the job's test commands. Its services are kept only if it has such a command.
    fn add_job(
        &mut self,
        path: &str,
        steps: &[Step],
        mut services: Vec<CiService>,
        files: &ProjectFiles,
    ) {
        for step in steps {
            services.extend(CiService::started_with_compose(path, &step.script, files));
        }
        let mut migrations = String::new();
        let mut runs_tests = false;
        for step in steps {
            let Some(run) = step.test_command(&services, files) else {
                if let Some(command) = step.migration_command(&services, files) {
                    // A comment at the end of the command would swallow the parenthesis.
                    let end = if command.contains('#') { "\n" } else { "" };
                    migrations += &format!("({command}{end})\n");
                }
                continue;
            };
            runs_tests = true;
            let directory = step.path().to_owned();
            if !services.is_empty() {
                self.service_jobs.push(ServiceJob {
                    directory: directory.clone(),
                    services: services.clone(),
                    migrations: migrations.clone(),
                    exports: step.exports(&services).unwrap_or_default(),
                });
            }
            let is_new = self.commands.iter().all(|known| known.run != run);
            if is_new && self.commands.len() < MAX_FINDINGS {
                let file = path.to_owned();
                self.commands.push(CiCommand {
                    file,
                    run,
                    directory,
                });
            }
        }
        if !runs_tests {
            return;
        }
        for service in services {
            let is_new = self.services.iter().all(|known| known.name != service.name);
            if is_new && self.services.len() < MAX_FINDINGS {
                self.services.push(service);
            }
        }
    }
}

/// The parser limits nesting and the expansion of aliases, so a hostile file only gives `None`.
fn parse_yaml(text: &str) -> Option<Value> {
    serde_saphyr::from_str(text).ok()
}

/// Returns the keys and values of a mapping, and nothing for any other value.
fn entries(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let entries = value.as_object().into_iter().flatten();
    entries.map(|(key, value)| (key.as_str(), value))
}

/// Returns the items of a sequence. A single value counts as a sequence of one.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    match value {
        Value::Array(items) => items.iter(),
        Value::Null => [].iter(),
        single => std::slice::from_ref(single).iter(),
    }
}

/// Returns the variables of a mapping whose values are literal. A value with `$` refers to a secret
/// or to something else that only the CI system knows.
fn literal_variables(mapping: &Value) -> impl Iterator<Item = (String, String)> {
    entries(mapping).filter_map(|(name, value)| {
        let value = match value {
            Value::String(text) => with_service_ports(text),
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            _ => return None,
        };
        let is_identifier = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let is_literal = !value.contains(|c: char| c == '$' || c.is_control());
        (is_identifier && is_literal).then(|| (name.to_owned(), value))
    })
}

/// Replaces `${{ job.services.db.ports[5432] }}` with the port. GitHub picks a free port for the
/// container, but here each check has its own ports.
fn with_service_ports(value: &str) -> String {
    replace_expressions(value, "${{", "}}", |expression| {
        let service = expression.trim().strip_prefix("job.services.")?;
        let port = service.split_once(".ports[")?.1.strip_suffix(']')?;
        Some(port.trim_matches('\'').to_owned())
    })
}

/// Replaces each expression between `open` and `close` for which `value_of` has a value.
fn replace_expressions(
    text: &str,
    open: &str,
    close: &str,
    value_of: impl Fn(&str) -> Option<String>,
) -> String {
    let mut pieces = text.split(open);
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let replaced = piece
            .split_once(close)
            .and_then(|(expression, rest)| Some(value_of(expression)? + rest));
        result += &replaced.unwrap_or_else(|| format!("{open}{piece}"));
    }
    result
}

/// Whether a job's runner or a step's condition selects Windows or macOS.
fn is_for_another_system(value: &Value) -> bool {
    let text = value.as_str().unwrap_or_default().to_lowercase();
    (text.contains("windows") || text.contains("macos")) && !text.contains('!')
}
