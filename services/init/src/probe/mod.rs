//! Tries the projects' commands, in the same kind of worktree that a run uses.

mod checks;
mod ci_commands;
mod command_runner;
mod environment;
mod formatters;
mod image;
mod results;
mod setup;

use std::collections::HashSet;

use ropewalk_actors::{Abort, Error, ScratchWorktrees};
use ropewalk_git::GitError;
use ropewalk_topology::{ImageReference, WorktreeSpec};

use self::ci_commands::try_ci_commands;
use self::command_runner::CommandRunner;
use self::environment::{TestEnvironment, try_services};
use self::formatters::try_formatter;
use self::image::ImageMachine;
pub use self::results::{
    CommandFailure, ProbeResults, TriedCheck, TriedFormatter, TriedImage, TriedService, TriedSetup,
};
pub(crate) use self::setup::setup_command;
use self::setup::{FoundSetup, SetupSearch};
use crate::files::ProjectFiles;
use crate::machine::Machine;
use crate::project::Project;
use crate::scan::ProjectScan;

/// Finds out which of a repository's commands work, by running them on one commit.
pub struct SetupProbe<'a> {
    worktrees: ScratchWorktrees<'a>,
}

/// A setup, and the results of each project's checks with it.
struct TriedProjects {
    setup: FoundSetup,
    services: Vec<TriedService>,
    /// One list for each project, in the order of the scan.
    checks: Vec<Vec<TriedCheck>>,
}

/// How badly some checks did. Fewer unusable checks is better, and then fewer failing tests.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct FailureCounts {
    unusable_checks: usize,
    failing_tests: usize,
}

impl<'a> SetupProbe<'a> {
    /// Creates a probe that tries commands in the given worktrees.
    pub fn new(worktrees: ScratchWorktrees<'a>) -> Self {
        Self { worktrees }
    }

    /// Reads the files that a [`ProjectScan`] needs, from the commit that the probe tries.
    pub fn files(&self) -> Result<ProjectFiles, GitError> {
        ProjectFiles::read(self.worktrees.repository, &self.worktrees.base.commit)
    }

    /// Tries the commands of all projects. Returns `None` if the probe was stopped. What the
    /// working setup installed stays in the cache, so the first run does not repeat it.
    ///
    /// If the commands run in an image, `scan` is replaced by a scan for that image's programs.
    pub async fn run(
        &self,
        scan: &mut ProjectScan,
        files: &ProjectFiles,
        machine: &dyn Machine,
    ) -> Result<Option<ProbeResults>, Error> {
        match self.choose_environment(scan, files, machine).await {
            Ok(results) => Ok(Some(results)),
            Err(Abort::Stopped) => Ok(None),
            Err(Abort::Error(error)) => Err(error),
        }
    }

    /// Prefers the image from `devcontainer.json`, unless more test suites work without it.
    async fn choose_environment(
        &self,
        scan: &mut ProjectScan,
        files: &ProjectFiles,
        machine: &dyn Machine,
    ) -> Result<ProbeResults, Abort> {
        let Some(name) = scan.image.clone() else {
            return self.try_all(scan, None).await;
        };
        let inspected = ImageMachine::inspect(&self.worktrees, &name, machine).await;
        let (results, failure) = match inspected {
            Err(not_run) => {
                let failure = not_run.into_failure()?;
                (self.try_all(scan, None).await?, Some(failure))
            }
            Ok(image_machine) => {
                let image_scan = ProjectScan::of(files, &image_machine);
                let in_image = self.try_all(&image_scan, Some(&name)).await?;
                let mut checks = in_image.checks.iter();
                let on_host = if checks.any(|check| check.runs_tests && check.failure.is_some()) {
                    self.try_all(scan, None).await?
                } else {
                    ProbeResults::default()
                };
                if on_host.working_test_checks() > in_image.working_test_checks() {
                    let reason = "runs fewer of the test suites than this machine does";
                    (on_host, Some(CommandFailure::new(reason, b"")))
                } else {
                    *scan = image_scan;
                    (in_image, None)
                }
            }
        };
        let image = Some(TriedImage { name, failure });
        Ok(ProbeResults { image, ..results })
    }

    async fn try_all(
        &self,
        scan: &ProjectScan,
        image: Option<&ImageReference>,
    ) -> Result<ProbeResults, Abort> {
        let TriedProjects {
            setup,
            services,
            checks,
        } = self.choose_setup(scan, image).await?;
        let runner = self.runner(&setup.spec);
        let mut results = ProbeResults {
            setup: setup.spec.setup.clone(),
            warmup: setup.spec.warmup.clone(),
            steps: setup.steps.clone(),
            services,
            checks: checks.concat(),
            ..ProbeResults::default()
        };
        let environment = TestEnvironment::new(&runner, &scan.ci, &results.services, setup.ready());
        try_ci_commands(&environment, scan, &mut results).await?;
        make_ids_unique(&mut results.checks);
        for project in setup.ready() {
            for command in &project.formatters {
                let tried = try_formatter(&runner, command).await?;
                results.formatters.push(tried);
            }
        }
        Ok(results)
    }

    /// Prefers a setup that only installs, unless more checks work when the install also builds.
    async fn choose_setup(
        &self,
        scan: &ProjectScan,
        image: Option<&ImageReference>,
    ) -> Result<TriedProjects, Abort> {
        let projects = Vec::from_iter(scan.projects.iter().map(Project::with_separate_build));
        let mut search = SetupSearch::new(&self.worktrees, &scan.registries, image, &projects);
        let separate = self.try_projects(scan, search.run().await?, None).await?;
        let separate_failures = FailureCounts::of(&separate);
        if separate_failures == FailureCounts::default() {
            return Ok(separate);
        }
        for (index, project) in scan.projects.iter().enumerate() {
            if *project != projects[index] {
                search.replace(index, project);
            }
        }
        let combined = self
            .try_projects(scan, search.run().await?, Some(&separate))
            .await?;
        if FailureCounts::of(&combined) < separate_failures {
            Ok(combined)
        } else {
            Ok(separate)
        }
    }

    /// The checks of a project that is the same as in `earlier` are not tried again.
    async fn try_projects(
        &self,
        scan: &ProjectScan,
        setup: FoundSetup,
        earlier: Option<&TriedProjects>,
    ) -> Result<TriedProjects, Abort> {
        let runner = self.runner(&setup.spec);
        let services = match earlier {
            Some(earlier) => earlier.services.clone(),
            None => try_services(&runner, &scan.installed_services).await?,
        };
        let environment = TestEnvironment::new(&runner, &scan.ci, &services, setup.ready());
        let total: usize = setup.ready().map(|project| project.checks.len()).sum();
        let mut started = 0;

        let mut checks = Vec::new();
        for (index, entry) in setup.projects.iter().enumerate() {
            let (project, is_set_up) = entry;
            if let Some(earlier) = earlier.filter(|earlier| earlier.setup.projects[index] == *entry)
            {
                started += usize::from(*is_set_up) * project.checks.len();
                checks.push(earlier.checks[index].clone());
                continue;
            }
            let mut tried = Vec::new();
            for candidate in &project.checks {
                if *is_set_up {
                    started += 1;
                    let position = format!(" ({started} of {total})");
                    tried.extend(environment.try_check_or_parts(candidate, &position).await?);
                } else {
                    let failure = CommandFailure::new("needs a setup that is off", b"");
                    tried.push(TriedCheck::new(candidate, &candidate.plain, Some(failure)));
                }
            }
            for check in &mut tried {
                check.extensions = project.tool.source_extensions();
            }
            checks.push(tried);
        }
        Ok(TriedProjects {
            setup,
            services,
            checks,
        })
    }

    fn runner<'b>(&'b self, spec: &'b WorktreeSpec) -> CommandRunner<'b> {
        CommandRunner {
            worktrees: &self.worktrees,
            spec,
        }
    }
}

fn make_ids_unique(checks: &mut [TriedCheck]) {
    let mut used = HashSet::new();
    for check in checks {
        let mut id = check.id.to_string();
        while !used.insert(id.clone()) {
            id += "-b";
        }
        check.id = id.as_str().into();
    }
}

impl FailureCounts {
    /// Counts the failures of the projects whose build can be moved out of their setup.
    fn of(tried: &TriedProjects) -> Self {
        let mut counts = Self::default();
        for ((project, _), checks) in tried.setup.projects.iter().zip(&tried.checks) {
            for check in checks.iter().filter(|_| project.separate_build.is_some()) {
                counts.unusable_checks += usize::from(check.failure.is_some());
                counts.failing_tests += check.failing_tests.len();
            }
        }
        counts
    }
}
