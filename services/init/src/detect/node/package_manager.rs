//! Chooses among npm, pnpm, Yarn and Bun, and knows their commands.

use super::manifest::Manifest;
use crate::files::Directory;
use crate::machine::Machine;
use crate::project::Tool;

const NPM_LOCKFILES: [&str; 2] = ["package-lock.json", "npm-shrinkwrap.json"];
const BUN_LOCKFILES: [&str; 2] = ["bun.lock", "bun.lockb"];

/// The package manager of a project, with the arguments that suit the project.
pub(super) struct PackageManager {
    pub tool: Tool,
    /// The command that starts the package manager, such as `npm` or `corepack pnpm`.
    pub program: String,
    install_arguments: &'static str,
    /// The arguments that run the `test` script of every member of a workspace.
    pub test_members_arguments: &'static str,
}

/// Whether the directory has the lockfile of any package manager.
pub(super) fn has_lockfile(directory: &Directory) -> bool {
    directory.has_any(
        &[
            NPM_LOCKFILES,
            BUN_LOCKFILES,
            ["pnpm-lock.yaml", "yarn.lock"],
        ]
        .concat(),
    )
}

impl PackageManager {
    pub fn detect(directory: &Directory, root: &Manifest, machine: &dyn Machine) -> Self {
        let pinned = root.package_manager();
        let tool = match pinned.split('@').next() {
            Some("npm") => Tool::Npm,
            Some("pnpm") => Tool::Pnpm,
            Some("yarn") => Tool::Yarn,
            Some("bun") => Tool::Bun,
            _ if directory.has_any(&["pnpm-lock.yaml", "pnpm-workspace.yaml"]) => Tool::Pnpm,
            _ if directory.has("yarn.lock") => Tool::Yarn,
            _ if directory.has_any(&BUN_LOCKFILES) => Tool::Bun,
            _ => Tool::Npm,
        };
        let is_modern_yarn = directory.has(".yarnrc.yml")
            || (pinned.starts_with("yarn@") && !pinned.starts_with("yarn@1."));
        let install_arguments = match tool {
            Tool::Pnpm if directory.has("pnpm-lock.yaml") => "install --frozen-lockfile",
            Tool::Yarn if directory.has("yarn.lock") && is_modern_yarn => "install --immutable",
            Tool::Yarn if directory.has("yarn.lock") => "install --frozen-lockfile",
            Tool::Npm if directory.has_any(&NPM_LOCKFILES) => "ci",
            Tool::Npm => "install --no-package-lock",
            Tool::Bun if directory.has_any(&BUN_LOCKFILES) => "install --frozen-lockfile",
            Tool::Bun => "install --no-save",
            _ => "install",
        };
        let test_members_arguments = match tool {
            Tool::Pnpm => "--recursive --no-bail run test",
            Tool::Yarn if is_modern_yarn => "workspaces foreach --all run test",
            Tool::Yarn => "workspaces run test",
            Tool::Bun => "run --filter '*' test",
            _ => "test --workspaces --if-present",
        };
        let mut program = tool.to_string();
        let can_use_corepack =
            tool != Tool::Bun && !pinned.is_empty() && machine.has_program("corepack");
        if !machine.has_program(&program) && can_use_corepack {
            program = format!("corepack {program}");
        }
        Self {
            tool,
            program,
            install_arguments,
            test_members_arguments,
        }
    }

    /// Returns the command that runs the `test` script. `bun test` would ignore that script, and
    /// before version 10, `pnpm test` would take the runner's options for its own.
    pub fn test_command(&self) -> String {
        match self.tool {
            Tool::Bun | Tool::Pnpm => format!("{} run test", self.program),
            _ => format!("{} test", self.program),
        }
    }

    /// Returns a command that runs a program from the installed dependencies.
    pub fn exec(&self, command: &str) -> String {
        let subcommand = match self.tool {
            Tool::Npm => "exec --no --",
            Tool::Pnpm => "exec",
            _ => "run",
        };
        format!("{} {subcommand} {command}", self.program)
    }

    pub fn install_command(&self) -> String {
        format!("{} {}", self.program, self.install_arguments)
    }
}
