//! Finds the linters, type checkers and formatters that a Python project uses.

use super::{Package, pyproject};
use crate::files::{Directory, toml_lookup};
use crate::machine::Machine;
use crate::project::CheckCandidate;

/// The tools that are looked for, each with the files that configure only that tool.
const TOOLS: [(&str, &[&str]); 5] = [
    ("black", &[]),
    ("ruff", &["ruff.toml", ".ruff.toml"]),
    ("flake8", &[".flake8"]),
    ("mypy", &["mypy.ini", ".mypy.ini"]),
    ("pyright", &["pyrightconfig.json"]),
];

/// These tools do not import the project's dependencies, so they work from outside its `.venv`.
const STANDALONE_TOOLS: [&str; 3] = ["black", "ruff", "flake8"];

/// The commands of the tools that a project's packages use.
#[derive(Default)]
pub(super) struct Linters {
    pub checks: Vec<CheckCandidate>,
    pub formatters: Vec<String>,
    /// The tools that setup has to install.
    pub to_install: Vec<&'static str>,
}

impl Linters {
    /// The first package is the project's root. A tool that it uses covers the other packages too.
    pub fn find(packages: &[Package], machine: &dyn Machine) -> Self {
        let mut linters = Self::default();
        for (tool, config_files) in TOOLS {
            for (position, package) in packages.iter().enumerate() {
                let directory = &package.directory;
                let is_dependency = depends_on(directory, tool);
                if !is_dependency
                    && !directory.has_any(config_files)
                    && !has_section(directory, tool)
                {
                    continue;
                }
                if !is_dependency && STANDALONE_TOOLS.contains(&tool) && machine.has_program(tool) {
                    linters.add(tool, tool, package);
                } else {
                    linters.add(tool, &format!("{}/{tool}", package.bin), package);
                    linters.to_install.push(tool);
                }
                if position == 0 {
                    break;
                }
            }
        }
        linters.to_install.dedup();
        linters
    }

    /// Adds the commands of `tool`, which the command `program` starts.
    fn add(&mut self, tool: &str, program: &str, package: &Package) {
        let directory = &package.directory;
        let arguments = match tool {
            "black" => {
                let command = directory.subshell_command(&format!("{program} ."));
                return self.formatters.push(command);
            }
            "ruff" => {
                if !depends_on(directory, "black") && !has_section(directory, "black") {
                    let command = directory.subshell_command(&format!("{program} format ."));
                    self.formatters.push(command);
                }
                " check --no-fix .".to_owned()
            }
            "flake8" => " --extend-exclude=.venv".to_owned(),
            "pyright" => format!(" --pythonpath {}/python", package.bin),
            _ if mypy_config_names_files(directory) => String::new(),
            _ => " .".to_owned(),
        };
        let id = format!("{}{tool}", package.id_prefix);
        let command = format!("{program}{arguments}");
        self.checks
            .push(CheckCandidate::new(&id, directory, &command));
    }
}

/// Whether one of the files that several tools share has settings for `tool`.
fn has_section(directory: &Directory, tool: &str) -> bool {
    let heading = format!("[{tool}]");
    let mut shared = ["setup.cfg", "tox.ini"]
        .into_iter()
        .filter_map(|name| directory.text(name));
    shared.any(|text| text.contains(&heading))
        || toml_lookup(&pyproject(directory), &format!("tool.{tool}")).is_some()
}

/// Whether a line or a quoted string in a manifest starts with the package's name.
fn depends_on(directory: &Directory, package: &str) -> bool {
    let names_package = |text: &str| {
        let rest = text.strip_prefix(package);
        rest.is_some_and(|rest| {
            !rest.starts_with(|c: char| c.is_alphanumeric() || "-_".contains(c))
        })
    };
    directory
        .descendants()
        .filter(|(path, _)| {
            matches!(*path, "pyproject.toml" | "setup.py")
                || path.starts_with("requirements/")
                || (path.contains("requirements") && !path.contains('/'))
        })
        .any(|(_, text)| text.split(['\n', '"', '\'']).any(names_package))
}

fn mypy_config_names_files(directory: &Directory) -> bool {
    let pyproject = pyproject(directory);
    let ini_files = ["mypy.ini", ".mypy.ini"].map(|name| directory.text(name).unwrap_or_default());
    ["files", "packages", "modules"].iter().any(|key| {
        let mut lines = ini_files.iter().flat_map(|text| text.lines());
        lines.any(|line| line.starts_with(key))
            || toml_lookup(&pyproject, &format!("tool.mypy.{key}")).is_some()
    })
}
