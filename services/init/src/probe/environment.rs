//! Tries a test suite with what CI gives it: servers, variables and database migrations.

use std::path::Path;

use ropewalk_actors::Abort;
use ropewalk_topology::{Check, Exit, Service};

use super::checks::CheckProbe;
use super::command_runner::CommandRunner;
use super::results::{TriedCheck, TriedService};
use crate::ci::{CiFindings, ServiceJob};
use crate::project::{CheckCandidate, Project, Tool};

/// What the test suites may use, besides what setup has left.
pub(super) struct TestEnvironment<'a> {
    runner: &'a CommandRunner<'a>,
    ci: &'a CiFindings,
    /// The services that are known to start.
    services: Vec<Service>,
    /// The lines that let a command from a CI file find the programs that setup has installed.
    activation: String,
}

/// Starts each service once, to find out whether it can be used.
pub(super) async fn try_services(
    runner: &CommandRunner<'_>,
    services: &[Service],
) -> Result<Vec<TriedService>, Abort> {
    let mut tried = Vec::new();
    for service in services {
        let check = Check {
            run: "true".to_owned(),
            services: vec![service.clone()],
            ..Check::default()
        };
        let label = format!("service {}", service.name);
        let failure = match runner.run(&label, &check, None).await {
            Ok(ran) => (ran.execution.exit != Exit::SUCCESS).then(|| ran.failure()),
            Err(not_run) => Some(not_run.into_failure()?),
        };
        let service = service.clone();
        tried.push(TriedService { service, failure });
    }
    Ok(tried)
}

impl<'a> TestEnvironment<'a> {
    /// `projects` are those whose setup works.
    pub fn new<'p>(
        runner: &'a CommandRunner<'a>,
        ci: &'a CiFindings,
        services: &[TriedService],
        projects: impl Iterator<Item = &'p Project>,
    ) -> Self {
        Self {
            runner,
            ci,
            services: TriedService::working(services),
            activation: projects.filter_map(activation).collect(),
        }
    }

    /// Tries the check. If it cannot be used, tries each of its parts as a check of its own. The
    /// progress messages have `remark` after each check's name.
    pub async fn try_check_or_parts(
        &self,
        candidate: &CheckCandidate,
        remark: &str,
    ) -> Result<Vec<TriedCheck>, Abort> {
        let mut whole = self.try_check(candidate, remark).await?;
        let mut parts = Vec::new();
        for part in candidate.parts.iter().filter(|_| whole.failure.is_some()) {
            parts.push(self.try_check(part, remark).await?);
        }
        whole.has_working_part = parts.iter().any(|part| part.failure.is_none());
        parts.insert(0, whole);
        Ok(parts)
    }

    /// A suite gets the services at once if CI runs tests with them in the same directory. Any
    /// other suite gets them only if more of its tests pass that way.
    async fn try_check(
        &self,
        candidate: &CheckCandidate,
        remark: &str,
    ) -> Result<TriedCheck, Abort> {
        let job = self.ci.job_for(&candidate.directory);
        let may_need_services = job.is_some() || self.ci.service_jobs.is_empty();
        if !candidate.runs_tests || self.services.is_empty() || !may_need_services {
            return self.probe(candidate, remark).await;
        }
        if job.is_some_and(|job| job.directory == candidate.directory) {
            return self.try_with_services(candidate, job, remark).await;
        }
        let without = self.probe(candidate, remark).await?;
        if without.failure.is_none() && without.failing_tests.is_empty() && !without.skips_tests {
            return Ok(without);
        }
        let with = self.try_with_services(candidate, job, remark).await?;
        Ok(better_of(without, with))
    }

    /// Tries the job's variables and migrations first, and then the services alone.
    async fn try_with_services(
        &self,
        candidate: &CheckCandidate,
        job: Option<&ServiceJob>,
        remark: &str,
    ) -> Result<TriedCheck, Abort> {
        let alone = candidate.with_services(&self.services);
        let remark = format!("{remark} with services");
        let prepared = job.map(|job| with_preparation(&alone, job));
        let Some(prepared) = prepared.filter(|prepared| *prepared != alone) else {
            return self.probe(&alone, &remark).await;
        };
        let prepared_remark = format!("{remark} and the preparation from CI");
        let prepared = self.probe(&prepared, &prepared_remark).await?;
        if prepared.passes_most_tests() {
            return Ok(prepared);
        }
        Ok(better_of(prepared, self.probe(&alone, &remark).await?))
    }

    async fn probe(&self, candidate: &CheckCandidate, remark: &str) -> Result<TriedCheck, Abort> {
        let mut candidate = candidate.clone();
        if candidate.has_ci_commands {
            candidate.start_with(&self.activation);
        }
        let probe = CheckProbe {
            runner: self.runner,
            candidate: &candidate,
            label: format!("check {}{remark}", candidate.id),
        };
        probe.run().await
    }
}

/// Returns the same check, which first migrates the database and sets the variables as `job` does.
fn with_preparation(candidate: &CheckCandidate, job: &ServiceJob) -> CheckCandidate {
    let mut prepared = candidate.clone();
    // A command from a CI file already sets its variables.
    if !candidate.has_ci_commands {
        prepared.start_with(&job.exports);
    }
    prepared.start_with(&job.migrations);
    prepared.has_ci_commands |= !job.migrations.is_empty();
    prepared
}

/// Returns `first`, unless only `second` can be used, or more tests pass in it.
fn better_of(first: TriedCheck, second: TriedCheck) -> TriedCheck {
    let rank = |check: &TriedCheck| (check.failure.is_none(), check.tests_passed);
    if rank(&second) > rank(&first) {
        second
    } else {
        first
    }
}

/// Returns the line that puts a Python project's `.venv` on `PATH`. A command from a CI file
/// expects the packages to be installed for the whole machine, or it uses `uv run`, which would
/// otherwise try to install them again.
fn activation(project: &Project) -> Option<String> {
    let no_sync = match project.tool {
        Tool::Uv => " UV_NO_SYNC=1",
        Tool::Pip | Tool::Poetry => "",
        _ => return None,
    };
    let bin = Path::new(&project.directory).join(".venv/bin");
    let bin = bin.display();
    Some(format!("export PATH=\"$PWD/{bin}:$PATH\"{no_sync}\n"))
}
