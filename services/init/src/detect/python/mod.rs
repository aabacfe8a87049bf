//! Recognizes Python projects, which uv, Poetry or pip installs into `.venv`.

mod linters;
mod setup;
mod test_check;

use toml::Value;

use self::linters::Linters;
use self::setup::{pip_setups, poetry_setup, uv_setup};
use self::test_check::{has_tests, test_check};
use crate::files::{Directory, id_prefix, parse_toml, toml_lookup};
use crate::machine::Machine;
use crate::project::{Project, Tool};

const MANIFESTS: [&str; 3] = ["pyproject.toml", "setup.py", "requirements.txt"];

/// A directory whose commands use a project's `.venv`: the project's own, or that of a member of
/// its workspace.
struct Package<'a> {
    directory: Directory<'a>,
    /// The path of `.venv/bin` from the directory.
    bin: String,
    /// What the ids of the directory's checks start with.
    id_prefix: String,
}

pub(super) fn detect(directory: &Directory, machine: &dyn Machine) -> Option<Project> {
    if !directory.has_any(&MANIFESTS) || belongs_to_ancestor(directory) {
        return None;
    }
    let mut packages = vec![Package::new(*directory, directory)];
    if is_uv_workspace(directory) {
        let members = directory.subdirectories_with(&["pyproject.toml"]);
        let members = members.into_iter().filter(belongs_to_ancestor);
        packages.extend(members.map(|member| Package::new(member, directory)));
    }
    let mut checks = Vec::from_iter(packages.iter().filter_map(test_check));
    let mut tools = Vec::new();
    if checks
        .iter()
        .any(|check| check.plain.run.contains("-m pytest"))
    {
        tools.push("pytest");
    }
    let linters = Linters::find(&packages, machine);
    checks.extend(linters.checks);
    tools.extend(linters.to_install);

    let pyproject = pyproject(directory);
    let uses = |table: &str| toml_lookup(&pyproject, table).is_some();
    let prefers_uv = uses("tool.uv") && machine.has_program("uv");
    let (tool, program, setups) = if directory.has("uv.lock") || prefers_uv {
        let setup = uv_setup(directory, &pyproject, &tools);
        (Tool::Uv, "uv", vec![setup])
    } else if directory.has("poetry.lock") || uses("tool.poetry") {
        let mut setups = vec![poetry_setup(&pyproject, &tools, machine)];
        setups.extend(
            pip_setups(directory, &pyproject, &tools)
                .into_iter()
                .take(1),
        );
        (Tool::Poetry, "python3", setups)
    } else {
        let setups = pip_setups(directory, &pyproject, &tools);
        (Tool::Pip, "python3", setups)
    };
    let project = Project {
        setups: Vec::from_iter(setups.iter().map(|setup| directory.subshell_command(setup))),
        checks,
        formatters: linters.formatters,
        ..Project::new(tool, directory)
    };
    Some(project.needing(program, machine))
}

/// Whether the directory is set up together with a directory above it. A manifest with its own
/// lockfile is a project of its own, and so is one with its own tests outside a uv workspace.
fn belongs_to_ancestor(directory: &Directory) -> bool {
    if directory.has_any(&["uv.lock", "poetry.lock"]) {
        return false;
    }
    let is_workspace_member = directory.has("pyproject.toml")
        && directory
            .ancestors()
            .any(|ancestor| is_uv_workspace(&ancestor));
    is_workspace_member || (directory.ancestor_has_any(&MANIFESTS) && !has_tests(directory))
}

fn is_uv_workspace(directory: &Directory) -> bool {
    toml_lookup(&pyproject(directory), "tool.uv.workspace").is_some()
}

fn pyproject(directory: &Directory) -> Value {
    parse_toml(directory.text("pyproject.toml").unwrap_or_default())
}

impl<'a> Package<'a> {
    /// `project` is the directory that has the `.venv`.
    fn new(directory: Directory<'a>, project: &Directory) -> Self {
        let path = directory.path_from(project);
        let to_project = "../".repeat(path.split_terminator('/').count());
        Self {
            directory,
            bin: format!("{to_project}.venv/bin"),
            id_prefix: id_prefix(path),
        }
    }
}
