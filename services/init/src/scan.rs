//! Finds the projects in a repository and their registries, without running anything.

use std::path::Path;

use ropewalk_topology::{ImageReference, Service, text};

use crate::ci::CiFindings;
use crate::files::{Directory, ProjectFiles, id_prefix, split_path};
use crate::machine::Machine;
use crate::project::{CheckCandidate, Project, Suite};
use crate::registries::Registries;
use crate::{detect, devcontainer};

const MAX_PROJECTS: usize = 12;

/// What a repository's files and the user's settings show, before any command is tried.
#[derive(Debug, Clone)]
pub struct ProjectScan {
    /// The projects that were found, shallowest first.
    pub projects: Vec<Project>,
    /// Where the projects' dependencies come from.
    pub registries: Registries,
    /// The test commands and services that the CI files name.
    pub ci: CiFindings,
    /// The image that `devcontainer.json` names.
    pub image: Option<ImageReference>,
    /// Sentences that tell the user what was skipped.
    pub notes: Vec<String>,
    /// Those of the services in `ci` whose servers are installed.
    pub(crate) installed_services: Vec<Service>,
    /// The projects that may have tests, and that get no check.
    pub(crate) untried_suites: Vec<Suite>,
}

impl ProjectScan {
    /// Scans the files. A manifest that cannot be parsed does not hide the other projects.
    pub fn of(files: &ProjectFiles, machine: &dyn Machine) -> Self {
        let (directories, skipped): (Vec<_>, Vec<_>) = files
            .project_directories()
            .into_iter()
            .partition(Directory::has_plain_name);
        let mut projects: Vec<Project> = directories
            .iter()
            .flat_map(|directory| detect::projects_in(directory, machine))
            .collect();

        let mut notes = Vec::new();
        if !skipped.is_empty() {
            let quoted = skipped
                .iter()
                .map(|directory| format!("{:?}", directory.path));
            let names = text::list(quoted, 5);
            notes.push(format!(
                "Folders whose names are not plain were passed over: {names}."
            ));
        }
        let mut untried_suites = unsupported_suites(&projects, files);
        if projects.len() > MAX_PROJECTS {
            let rest = projects.split_off(MAX_PROJECTS);
            untried_suites.extend(rest.iter().map(|project| Suite {
                name: project.to_string(),
                directory: project.directory.clone(),
                extensions: project.tool.source_extensions(),
            }));
            let rest = text::list(rest, 5);
            notes.push(format!(
                "Only the first {MAX_PROJECTS} projects were tried, and not {rest}."
            ));
        }
        note_what_is_not_covered(&projects, files, &mut notes);
        if projects.len() > 1 {
            projects.iter_mut().for_each(prefix_check_ids);
        }
        let root = files.directory("");
        projects.extend(detect::pre_commit_hooks(&root, machine, &mut notes));
        let registries = Registries::find(&projects, files, machine, &mut notes);
        let ci = CiFindings::of(files, &mut notes);
        Self {
            projects,
            registries,
            installed_services: ci.installed_services(machine),
            untried_suites,
            ci,
            image: devcontainer::find_image(files, &mut notes),
            notes,
        }
    }
}

/// Returns the projects of tools that `init` has no commands for. A manifest such as `meson.build`
/// inside a known project is only another way to build that project.
fn unsupported_suites(projects: &[Project], files: &ProjectFiles) -> Vec<Suite> {
    let is_in_project = |path: &str| {
        let mut directories = projects.iter().map(|project| &project.directory);
        directories.any(|directory| Path::new(path).starts_with(directory))
    };
    let manifests = files.unsupported_manifests().into_iter();
    manifests
        .filter(|(path, extensions)| extensions.is_some() || !is_in_project(path))
        .map(|(path, extensions)| Suite {
            name: path.to_owned(),
            directory: split_path(path).0.to_owned(),
            extensions,
        })
        .filter(|suite| files.directory(&suite.directory).has_plain_name())
        .collect()
}

fn note_what_is_not_covered(projects: &[Project], files: &ProjectFiles, notes: &mut Vec<String>) {
    let unsupported = files.unsupported_manifests();
    if !unsupported.is_empty() {
        let paths = text::list(unsupported.iter().map(|(path, _)| path), 5);
        notes.push(format!(
            "`init` knows no commands for {paths}. Add their setup and checks to the file yourself."
        ));
    }
    let untested: Vec<&Project> = projects
        .iter()
        .filter(|project| !project.checks.iter().any(|check| check.runs_tests))
        .collect();
    if !untested.is_empty() {
        let names = text::list(untested, 5);
        notes.push(format!("No tests were found for {names}."));
    }
}

/// Prefixes each check's id with its directory and its tool. For example, `test` becomes
/// `cargo-test` at the root, and `web-npm-test` in the directory `web`.
fn prefix_check_ids(project: &mut Project) {
    fn add_prefix(prefix: &str, checks: &mut [CheckCandidate]) {
        for check in checks {
            check.id = format!("{prefix}{}", check.id).as_str().into();
            add_prefix(prefix, &mut check.parts);
        }
    }
    let prefix = format!("{}{}-", id_prefix(&project.directory), project.tool);
    add_prefix(&prefix, &mut project.checks);
    if let Some(fallback) = &mut project.fallback {
        prefix_check_ids(fallback);
    }
}

#[cfg(test)]
mod tests {
    use crate::fixture::{NODE_MANIFEST, scan};

    #[test]
    fn each_project_gets_its_own_checks_but_workspace_members_and_samples_do_not() {
        let repository = [
            ("Cargo.toml", ""),
            ("crates/a/Cargo.toml", ""),
            ("examples/b/package.json", NODE_MANIFEST),
            ("_examples/c/go.mod", ""),
            ("web/package.json", NODE_MANIFEST),
            ("web/ui/package.json", NODE_MANIFEST),
            ("services/my api/go.mod", ""),
            ("Makefile", "check: all\n"),
        ];
        let projects = scan(&repository, &[]).projects;
        let checks: Vec<_> = projects
            .iter()
            .map(|project| &project.checks[0])
            .map(|check| (check.id.as_str(), check.plain.run.as_str()))
            .collect();
        let expected = [
            ("cargo-test", "cargo test --workspace"),
            ("make-test", "make check"),
            ("web-npm-test", "cd web && CI=true npm test"),
            (
                "services-my-api-go-test",
                "cd './services/my api' && go test ./...",
            ),
        ];
        assert_eq!(checks, expected);
        let web_check = projects[2].checks[0].with_junit.as_ref().unwrap();
        assert_eq!(web_check.junit, "web/ropewalk-junit.xml".parse().ok());
    }

    #[test]
    fn manifests_of_other_tools_and_projects_without_tests_are_named() {
        let repository = [
            ("api/mix.exs", ""),
            ("examples/composer.json", ""),
            ("web/package.json", "{}"),
        ];
        let expected = [
            "`init` knows no commands for api/mix.exs. Add their setup and checks to the file \
             yourself.",
            "No tests were found for npm in web.",
        ];
        assert_eq!(scan(&repository, &[]).notes, expected);
    }
}
