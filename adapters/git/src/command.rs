//! Runs the `git` command without hooks, without automatic maintenance, and without inherited
//! variables that would point it at another repository.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{GitError, Result};

/// The variables that git exports to a hook, and those that would change the meaning of Ropewalk's
/// arguments.
const CLEARED_VARIABLES: [&str; 21] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_ATTR_SOURCE",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIFF_OPTS",
    "GIT_DIR",
    "GIT_EXTERNAL_DIFF",
    "GIT_GLOB_PATHSPECS",
    "GIT_GRAFT_FILE",
    "GIT_ICASE_PATHSPECS",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_NAMESPACE",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// Settings that stop git from running hooks, a file system monitor or maintenance.
const DEFAULT_SETTINGS: [&str; 4] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "gc.auto=0",
    "maintenance.auto=false",
];

/// The directories that make up a repository.
#[derive(Debug, Clone)]
pub(crate) struct RepoDirs {
    /// The top of the checkout.
    pub root: PathBuf,
    /// The checkout's own git directory.
    pub git_dir: PathBuf,
    /// The git directory that all worktrees share. It contains the objects and refs.
    pub common_dir: PathBuf,
}

impl RepoDirs {
    /// Starts building a git command for this repository.
    pub fn git(&self) -> GitCommand {
        GitCommand::in_dir(&self.root)
            .env("GIT_DIR", &self.git_dir)
            .env("GIT_WORK_TREE", ".")
    }

    pub fn objects(&self) -> PathBuf {
        self.common_dir.join("objects")
    }
}

/// A builder for one invocation of `git`.
pub(crate) struct GitCommand {
    command: Command,
    input: Vec<u8>,
    /// Whether hooks may run, whose standard output then belongs in the message of a failure.
    runs_hooks: bool,
}

impl GitCommand {
    /// Starts building a command that discovers its repository from `dir`.
    pub fn in_dir(dir: &Path) -> Self {
        let mut git = Self::as_user(dir);
        git.runs_hooks = false;
        git.command.envs([
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
        ]);
        DEFAULT_SETTINGS.into_iter().fold(git, Self::setting)
    }

    /// Starts building a command that behaves as if the user had typed it in `dir`. Unlike any
    /// other command, it runs the repository's hooks, and may ask for a password on the terminal.
    pub fn as_user(dir: &Path) -> Self {
        let mut command = Command::new("git");
        for name in CLEARED_VARIABLES {
            command.env_remove(name);
        }
        command.current_dir(dir);
        Self {
            command,
            input: Vec::new(),
            runs_hooks: true,
        }
    }

    pub fn current_dir(mut self, dir: &Path) -> Self {
        self.command.current_dir(dir);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Overrides one configuration value, which is given as `name=value`.
    pub fn setting(mut self, setting: impl AsRef<OsStr>) -> Self {
        self.command.arg("-c").arg(setting);
        self
    }

    /// Sets the command's standard input.
    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self {
            input: input.into(),
            ..self
        }
    }

    /// Lets git finish and release its locks even if Ropewalk's process group is killed.
    pub fn in_own_process_group(mut self) -> Self {
        self.command.process_group(0);
        self
    }

    /// Prepares a command that contacts a remote. A transfer that stalls for a minute fails.
    pub fn for_network(self) -> Self {
        self.setting("http.lowSpeedLimit=1")
            .setting("http.lowSpeedTime=60")
            .in_own_process_group()
    }

    /// Runs the command and returns its standard output. The first argument is the subcommand.
    pub fn run<A: AsRef<OsStr>>(self, arguments: &[A]) -> Result<Vec<u8>> {
        let Self {
            mut command,
            input,
            runs_hooks,
        } = self;
        command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().map_err(GitError::Spawn)?;
        let stdin = child.stdin.take().filter(|_| !input.is_empty());
        let output = std::thread::scope(|scope| {
            if let Some(mut stdin) = stdin {
                // If git stops reading early, its exit status reports the failure.
                scope.spawn(move || stdin.write_all(&input).ok());
            }
            child.wait_with_output().map_err(GitError::Spawn)
        })?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        if output.status.code().is_none() {
            return Err(GitError::Killed);
        }
        let hook_output = if runs_hooks {
            output.stdout
        } else {
            Vec::new()
        };
        let message = [hook_output, output.stderr].concat();
        let stderr = String::from_utf8_lossy(&message);
        Err(GitError::Command {
            command: arguments[0].as_ref().to_string_lossy().into_owned(),
            stderr: stderr.trim().trim_start_matches("fatal: ").to_owned(),
        })
    }

    /// Like [`Self::run`], but returns the output as text without trailing white space.
    pub fn text<A: AsRef<OsStr>>(self, arguments: &[A]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments)?)
            .trim_end()
            .to_owned())
    }

    /// Runs a command that answers "no" by failing, and returns `None` in that case.
    pub fn optional_text<A: AsRef<OsStr>>(self, arguments: &[A]) -> Result<Option<String>> {
        match self.text(arguments) {
            Ok(text) => Ok(Some(text)),
            Err(GitError::Command { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
