//! Builds the commands with which uv, Poetry or pip install a project into `.venv`. Each also
//! installs `tools`, which are the packages that the checks and the formatter run.

use toml::Value;

use crate::files::{Directory, toml_lookup};
use crate::machine::Machine;

/// The usual names of the extras, dependency groups and requirements files that checks need.
const TEST_DEPENDENCY_NAMES: [&str; 6] = ["dev", "test", "tests", "testing", "lint", "typing"];

const PIP_INSTALL: &str = ".venv/bin/python -m pip install";

/// Returns the command that sets a project up with uv.
pub(super) fn uv_setup(directory: &Directory, pyproject: &Value, tools: &[&str]) -> String {
    let mut setup = "uv sync".to_owned();
    if directory.has("uv.lock") {
        setup += " --locked";
    }
    if toml_lookup(pyproject, "tool.uv.workspace").is_some() {
        setup += " --all-packages";
    }
    for extra in test_dependency_keys(pyproject, "project.optional-dependencies") {
        setup += &format!(" --extra {extra}");
    }
    setup += &group_arguments(pyproject);
    setup + &install_tools("uv pip install", tools)
}

/// Returns the command that sets a project up with Poetry. If the machine lacks Poetry, the command
/// first installs it into a temporary directory.
pub(super) fn poetry_setup(pyproject: &Value, tools: &[&str], machine: &dyn Machine) -> String {
    let mut setup = String::new();
    let mut poetry = "poetry";
    if !machine.has_program(poetry) {
        setup +=
            "python3 -m venv \"$TMPDIR/poetry\" && \"$TMPDIR/poetry/bin/pip\" install poetry &&\n";
        poetry = "\"$TMPDIR/poetry/bin/poetry\"";
    }
    setup += &format!("POETRY_VIRTUALENVS_IN_PROJECT=true {poetry} install --no-interaction");
    for group in test_dependency_keys(pyproject, "tool.poetry.group") {
        setup += &format!(" --with {group}");
    }
    for table in ["project.optional-dependencies", "tool.poetry.extras"] {
        for extra in test_dependency_keys(pyproject, table) {
            setup += &format!(" --extras {extra}");
        }
    }
    setup + &install_tools(PIP_INSTALL, tools)
}

/// Returns the end of a setup command, which installs the tools that checks run. A tool that the
/// project's own dependencies have installed keeps its version.
fn install_tools(install: &str, tools: &[&str]) -> String {
    if tools.is_empty() {
        return String::new();
    }
    format!(" && {install} {}", tools.join(" "))
}

/// Returns the ways to set a project up with pip, best first.
///
/// A package is installed as editable, because otherwise the checks would test the copy that setup
/// made. Many a `pyproject.toml` cannot be installed at all, so the fallback leaves it out.
pub(super) fn pip_setups(directory: &Directory, pyproject: &Value, tools: &[&str]) -> Vec<String> {
    let mut common = "python3 -m venv .venv".to_owned();
    // A requirements file with hashes allows nothing else in the same command.
    let requirements = requirements_arguments(directory);
    if !requirements.is_empty() {
        common += &format!(" && {PIP_INSTALL}{requirements}");
    }
    let groups = group_arguments(pyproject);
    if !groups.is_empty() {
        common += &format!(" && {PIP_INSTALL} 'pip>=25.1' && {PIP_INSTALL}{groups}");
    }

    let mut setups = Vec::new();
    let is_package = directory.has("setup.py")
        || pyproject.get("project").is_some()
        || pyproject.get("build-system").is_some();
    if is_package {
        let package = package_with_test_extras(directory, pyproject);
        let tools: String = tools.iter().map(|tool| format!(" {tool}")).collect();
        setups.push(format!("{common} && {PIP_INSTALL} -e {package}{tools}"));
    }
    setups.push(common + &install_tools(PIP_INSTALL, tools));
    setups
}

/// Returns ` -r FILE` for the main requirements file and for each one that tests need.
fn requirements_arguments(directory: &Directory) -> String {
    let mut files = vec!["requirements.txt".to_owned()];
    for name in TEST_DEPENDENCY_NAMES {
        files.extend([
            format!("requirements-{name}.txt"),
            format!("requirements_{name}.txt"),
            format!("{name}-requirements.txt"),
            format!("requirements/{name}.txt"),
        ]);
    }
    files.retain(|file| directory.has(file));
    files.iter().map(|file| format!(" -r {file}")).collect()
}

/// Returns ` --group NAME` for each dependency group that tests need.
fn group_arguments(pyproject: &Value) -> String {
    let groups = test_dependency_keys(pyproject, "dependency-groups");
    groups
        .iter()
        .map(|name| format!(" --group {name}"))
        .collect()
}

/// Returns pip's argument for the package in the current directory, such as `'.[test]'`.
fn package_with_test_extras(directory: &Directory, pyproject: &Value) -> String {
    let setuptools_config = ["setup.py", "setup.cfg"]
        .map(|name| directory.text(name).unwrap_or_default())
        .concat();
    let extras: Vec<_> = match setuptools_config.split_once("extras_require") {
        // A text search is good enough, because pip only warns about an extra that does not exist.
        Some((_, rest)) => TEST_DEPENDENCY_NAMES
            .into_iter()
            .filter(|name| rest.contains(name))
            .collect(),
        None => test_dependency_keys(pyproject, "project.optional-dependencies"),
    };
    if extras.is_empty() {
        ".".to_owned()
    } else {
        format!("'.[{}]'", extras.join(","))
    }
}

/// Returns those of [`TEST_DEPENDENCY_NAMES`] that are keys of the given table.
fn test_dependency_keys(pyproject: &Value, table: &str) -> Vec<&'static str> {
    let Some(table) = toml_lookup(pyproject, table) else {
        return Vec::new();
    };
    TEST_DEPENDENCY_NAMES
        .into_iter()
        .filter(|name| table.get(name).is_some())
        .collect()
}
