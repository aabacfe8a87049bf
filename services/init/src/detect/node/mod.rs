//! Recognizes the packages and workspaces of npm, pnpm, Yarn and Bun.

mod manifest;
mod package_manager;
mod runner;
mod separate_build;
mod test_check;

use self::manifest::Manifest;
use self::package_manager::{PackageManager, has_lockfile};
use self::separate_build::{only_prepare_builds, separate_build};
use self::test_check::test_check;
use crate::files::Directory;
use crate::machine::Machine;
use crate::project::{CheckCandidate, Project, Tool};

/// The usual names of the script that checks types.
const TYPE_SCRIPTS: [&str; 5] = [
    "typecheck",
    "type-check",
    "check-types",
    "test:types",
    "types",
];

/// The usual names of the script that formats the code.
const FORMAT_SCRIPTS: [&str; 5] = ["format", "format:write", "format:fix", "fmt", "prettier"];

pub(super) fn detect(directory: &Directory, machine: &dyn Machine) -> Option<Project> {
    let root = Manifest::parse(directory.text("package.json")?);
    if directory.ancestor_has_any(&["package.json"]) && !has_lockfile(directory) {
        return None;
    }
    let manager = PackageManager::detect(directory, &root, machine);
    let members = workspace_members(directory, &root);

    let mut checks = Vec::from_iter(test_check(directory, &manager, &root, &members));
    let has_tests = !checks.is_empty();
    let others = [
        type_check(directory, &manager, &root),
        lint_check(directory, &manager, &root),
        script_check("build", directory, &manager, &root).filter(|_| !has_tests),
    ];
    checks.extend(others.into_iter().flatten());

    let can_separate_build =
        manager.tool == Tool::Npm && !checks.is_empty() && only_prepare_builds(&root, &members);
    let formatter = formatter(directory, &manager, &root);
    let project = Project {
        setups: vec![directory.subshell_command(&manager.install_command())],
        separate_build: can_separate_build.then(|| separate_build(directory, &manager, &root)),
        checks,
        formatters: Vec::from_iter(formatter.map(|command| directory.subshell_command(&command))),
        ..Project::new(manager.tool, directory)
    };
    Some(project.needing(manager.program.split(' ').next()?, machine))
}

/// Returns the manifests below `directory` if it is the root of a workspace, and otherwise none.
fn workspace_members(directory: &Directory, root: &Manifest) -> Vec<Manifest> {
    if !root.has_workspaces() && !directory.has("pnpm-workspace.yaml") {
        return Vec::new();
    }
    directory
        .descendants()
        .filter(|(path, _)| path.ends_with("/package.json"))
        .map(|(_, text)| Manifest::parse(text))
        .collect()
}

/// Returns a check that runs the script, if the manifest has it.
fn script_check(
    script: &str,
    directory: &Directory,
    manager: &PackageManager,
    root: &Manifest,
) -> Option<CheckCandidate> {
    root.script(script)?;
    let command = format!("{} run {script}", manager.program);
    let id = script.replace(':', "-");
    Some(CheckCandidate::new(&id, directory, &command))
}

fn type_check(
    directory: &Directory,
    manager: &PackageManager,
    root: &Manifest,
) -> Option<CheckCandidate> {
    let script = |name: &&str| script_check(name, directory, manager, root);
    TYPE_SCRIPTS.iter().find_map(script).or_else(|| {
        let uses_typescript = root.depends_on("typescript") && directory.has("tsconfig.json");
        let command = manager.exec("tsc --noEmit");
        uses_typescript.then(|| CheckCandidate::new("typecheck", directory, &command))
    })
}

fn lint_check(
    directory: &Directory,
    manager: &PackageManager,
    root: &Manifest,
) -> Option<CheckCandidate> {
    script_check("lint", directory, manager, root).or_else(|| {
        let has_eslint_config =
            directory.has_prefix("eslint.config.") || directory.has_prefix(".eslintrc");
        let command = if uses_biome(directory, root) {
            "biome lint ."
        } else if root.depends_on("eslint") && has_eslint_config {
            "eslint ."
        } else {
            return None;
        };
        Some(CheckCandidate::new(
            "lint",
            directory,
            &manager.exec(command),
        ))
    })
}

/// Prefers the project's own script, unless that only checks the format and rewrites nothing.
fn formatter(directory: &Directory, manager: &PackageManager, root: &Manifest) -> Option<String> {
    let rewrites = |name: &&str| {
        let mut words = root.script(name).unwrap_or_default().split_whitespace();
        words.any(|word| matches!(word, "--write" | "-w" | "--fix" | "fmt"))
    };
    if let Some(script) = FORMAT_SCRIPTS.into_iter().find(rewrites) {
        Some(format!("{} run {script}", manager.program))
    } else if uses_biome(directory, root) {
        Some(manager.exec("biome format --write ."))
    } else if root.depends_on("prettier") {
        Some(manager.exec("prettier --write ."))
    } else {
        None
    }
}

fn uses_biome(directory: &Directory, root: &Manifest) -> bool {
    root.depends_on("@biomejs/biome") && directory.has_prefix("biome.json")
}
