//! Finds where a CLI is installed, and which files it needs inside a sandbox.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs};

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
    /// Returns the CLI's version, without running it. If its installation does not show a version,
    /// the result names the program's size, which nearly every upgrade changes.
    pub fn version(&self) -> String {
        let Some(program) = self.command.last() else {
            return "unknown".to_owned();
        };
        let version = npm_version(program, self.cli.npm_package())
            .or_else(|| version_in_path(program, self.cli.program()));
        version.unwrap_or_else(|| {
            let bytes = fs::metadata(program).map_or(0, |metadata| metadata.len());
            format!("of {bytes} bytes")
        })
    }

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

/// Returns the version of the npm package that contains `program`, if it has this name.
fn npm_version(program: &Path, package: &str) -> Option<String> {
    let directory = program.ancestors().find(|it| it.ends_with(package))?;
    let manifest = fs::read(directory.join("package.json")).ok()?;
    let manifest: serde_json::Value = serde_json::from_slice(&manifest).ok()?;
    manifest["version"].as_str().map(str::to_owned)
}

/// Finds the version in a path such as `claude/versions/2.1.0` or `Cellar/codex/0.9.1/bin/codex`.
fn version_in_path(program: &Path, name: &str) -> Option<String> {
    let parts = program.iter().filter_map(OsStr::to_str);
    let parts = Vec::from_iter(parts.filter(|part| *part != "versions"));
    let is_version =
        |part: &str| part.starts_with(|c: char| c.is_ascii_digit()) && part.contains('.');
    let mut pairs = parts.windows(2);
    let pair = pairs.rfind(|pair| pair[0].starts_with(name) && is_version(pair[1]))?;
    Some(pair[1].to_owned())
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

#[cfg(test)]
mod tests {
    use ropewalk_types::AgentPreset;

    use super::*;
    use crate::for_preset;

    #[test]
    fn the_version_comes_from_npm_or_from_the_path_or_else_is_the_size() {
        for (program, expected) in [
            (
                "node_modules/@anthropic-ai/claude-code/bin/claude.exe",
                "2.1.7",
            ),
            ("share/claude/versions/2.0.1", "2.0.1"),
            ("Caskroom/claude-code/2.0.2/claude", "2.0.2"),
            ("python/3.12.1/bin/claude", "of 4 bytes"),
        ] {
            let root = tempfile::tempdir().unwrap();
            let program = root.path().join(program);
            let manifest = "node_modules/@anthropic-ai/claude-code/package.json";
            for (path, content) in [
                (&program, "1234"),
                (&root.path().join(manifest), r#"{"version": "2.1.7"}"#),
            ] {
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, content).unwrap();
            }
            let installed = InstalledCli {
                cli: for_preset(AgentPreset::Claude),
                reads: Vec::new(),
                command: vec![program],
            };
            assert_eq!(installed.version(), expected);
        }
    }
}
