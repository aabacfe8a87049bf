//! Finds where a CLI is installed, and which files it needs inside a sandbox.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::cli::AgentCli;
use crate::launch::{AuthMode, Launch, LaunchOptions};

/// A CLI that was found on this machine.
#[derive(Debug, Clone)]
pub struct InstalledCli {
    /// Which CLI it is.
    pub cli: &'static dyn AgentCli,
    /// The host paths that the CLI must be able to read, besides the system's own directories.
    pub reads: Vec<PathBuf>,
    /// The interpreter, if the program needs one, and then the program. The paths are absolute, so
    /// the sandbox's `PATH` does not matter.
    pub command: Vec<PathBuf>,
}

/// A CLI, or the interpreter that it runs on, is not installed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{program}` is not on PATH")]
pub struct ProgramNotFound {
    program: &'static str,
    hint: String,
}

impl ProgramNotFound {
    /// Tells the user how to install the missing program.
    pub fn hint(&self) -> &str {
        &self.hint
    }
}

impl dyn AgentCli {
    /// Searches `search_path`, which has the form of the `PATH` variable. Nothing is run.
    pub fn find(&'static self, search_path: &OsStr) -> Result<InstalledCli, ProgramNotFound> {
        let program = locate(self.program(), search_path).ok_or_else(|| ProgramNotFound {
            program: self.program(),
            hint: self.install_hint(),
        })?;
        let mut reads = vec![installation_of(&program).to_owned()];
        let mut command = Vec::new();
        if program.extension() == Some(OsStr::new("js")) {
            let node = locate("node", search_path).ok_or_else(|| ProgramNotFound {
                program: "node",
                hint: format!("install Node.js, which `{}` runs on", self.program()),
            })?;
            if let Some(prefix) = node.ancestors().nth(2)
                && prefix.join("lib").is_dir()
            {
                reads.push(prefix.join("lib"));
            }
            reads.push(node.clone());
            command.push(node);
        }
        command.push(program);
        Ok(InstalledCli {
            cli: self,
            reads,
            command,
        })
    }
}

impl InstalledCli {
    /// Describes how to start the CLI once. With no `model`, the CLI chooses.
    pub fn launch(&self, model: Option<&str>, auth: AuthMode, options: LaunchOptions) -> Launch {
        let mut launch = self.cli.configure(model, auth, &options);
        launch.add_setup(&options.setup);
        match options.session {
            Some(session) => self.cli.resume(&mut launch, session),
            None => self.cli.start_session(&mut launch),
        }
        launch.arguments(options.args);
        launch.build(&self.command)
    }
}

/// Returns the file or directory that holds a program and whatever it loads. npm puts a package's
/// dependencies beside the package as well as under it, so that is the outermost `node_modules`.
pub fn installation_of(program: &Path) -> &Path {
    let node_modules = program
        .ancestors()
        .filter(|directory| directory.ends_with("node_modules"));
    node_modules.last().unwrap_or(program)
}

/// Returns the real path of a program on `search_path`.
///
/// Relative directories are skipped, because they would let a repository supply the program.
pub fn locate(program: &str, search_path: &OsStr) -> Option<PathBuf> {
    let directories = env::split_paths(search_path).filter(|directory| directory.is_absolute());
    let search_path = env::join_paths(directories).ok()?;
    let found = which::which_in(program, Some(search_path), "/").ok()?;
    found.canonicalize().ok()
}
