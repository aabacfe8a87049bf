//! The errors of making and using worktrees, including a failure of the plan's setup.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use ropewalk_git::GitError;
use ropewalk_oci::ImageError;
use ropewalk_sandbox::SandboxError;
use ropewalk_types::{Exit, RepoPath, text};

pub(crate) type Result<T> = std::result::Result<T, WorktreeError>;

/// Why a worktree could not be made or used.
#[derive(Debug, thiserror::Error)]
pub enum WorktreeError {
    /// The plan's setup command failed.
    #[error("{0}")]
    Setup(SetupFailure),
    /// The caller's cancellation token was cancelled.
    #[error("stopped before the worktree was ready")]
    Stopped,
    /// The plan's `carry` names a path that the base commit tracks.
    #[error("`carry` cannot take {0}: the base tracks that path, or a file or link above it")]
    CarryTracked(RepoPath),
    /// A path in the plan's `carry` could not be copied.
    #[error("`carry` cannot read {}: {source}", path.display())]
    CarryUnreadable {
        /// The path in the user's checkout.
        path: PathBuf,
        /// The error from copying it.
        source: io::Error,
    },
    /// An image could not be fetched or unpacked.
    #[error("the image {name} cannot be used: {source}")]
    Image {
        /// The image's name in the plan.
        name: String,
        /// What went wrong.
        source: ImageError,
    },
    /// The repository could not be read or written.
    #[error(transparent)]
    Git(#[from] GitError),
    /// The sandbox could not run a command.
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    /// A file operation in the state directory failed.
    #[error("cannot work in {}: {source}", path.display())]
    Io {
        /// The file or directory that was being worked on.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
}

impl WorktreeError {
    /// Returns advice for the user on what to do about the error, if there is any.
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Setup(failure) => failure.cause.hint(),
            Self::Stopped => return None,
            Self::CarryTracked(_) => {
                "every worktree has the tracked files already; carry only untracked ones"
            }
            Self::CarryUnreadable { .. } => "make it readable, or take it out of `carry`",
            Self::Image { source, .. } => source.hint(),
            Self::Git(error) => return error.hint(),
            Self::Sandbox(error) => error.hint(),
            Self::Io { .. } => {
                "check that the directory is writable and its disk has free space; \
                 `ropewalk clean` frees some"
            }
        };
        Some(hint.to_owned())
    }

    /// Whether a full disk caused the error in git, in the sandbox or in this crate.
    pub fn is_disk_full(&self) -> bool {
        match self {
            Self::Io { source, .. } | Self::CarryUnreadable { source, .. } => {
                source.kind() == io::ErrorKind::StorageFull
            }
            Self::Image { source, .. } => source.is_disk_full(),
            Self::Git(error) => error.is_disk_full(),
            Self::Sandbox(error) => error.is_disk_full(),
            Self::Setup(_) | Self::Stopped | Self::CarryTracked(_) => false,
        }
    }

    /// Whether the plan or the repository is at fault, rather than Ropewalk or the machine.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::CarryTracked(_) | Self::CarryUnreadable { .. } => true,
            Self::Image { source, .. } => !matches!(source, ImageError::Unavailable(_)),
            Self::Sandbox(SandboxError::ImageUnsupported(_)) => true,
            Self::Git(error) => error.is_refusal(),
            _ => false,
        }
    }
}

/// A failed run of the plan's setup command.
#[derive(Debug, Clone)]
pub struct SetupFailure {
    /// How setup failed.
    pub cause: SetupCause,
    /// Whether setup failed on the user's own commit, rather than on inputs that a worker changed.
    pub at_base: bool,
    /// Whether setup failed at the base only after it was limited to the access that it gets on a
    /// worker's change.
    pub lacks_access: bool,
    /// Whether a worker had changed a manifest, and not only source files.
    pub has_changed_manifest: bool,
    /// What setup printed, redacted and truncated.
    pub output: Vec<u8>,
}

/// The way in which setup failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SetupCause {
    /// The command did not exit successfully.
    Exited(Exit),
    /// The command failed after the sandbox's proxy had refused these hosts.
    HostRefused(Vec<String>),
    /// The command succeeded, but changed these tracked files.
    ChangedTrackedFiles(Vec<RepoPath>),
}

impl SetupCause {
    fn hint(&self) -> &'static str {
        match self {
            Self::Exited(_) => {
                "see its output, and fix `worktree.setup` or the files that it reads"
            }
            Self::HostRefused(_) => "if you trust the host, add it to `worktree.network`",
            Self::ChangedTrackedFiles(_) => {
                "commit those changes, or use a command that keeps to the lockfile, such as \
                 `npm ci`"
            }
        }
    }
}

impl fmt::Display for SetupFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.lacks_access {
            return write!(
                f,
                "setup has to run again on a worker's change, where it reaches hosts only through \
                 the sandbox's proxy and may lack the carried files. With that access it {} even \
                 on your own commit. Grant what it needs in `worktree.network` or `sandbox.env`, \
                 or move that part of setup into the checks",
                self.cause
            );
        }
        let when = if self.at_base {
            "at base"
        } else {
            "on changed inputs"
        };
        write!(f, "setup {when} {}", self.cause)
    }
}

impl fmt::Display for SetupCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(exit) => exit.fmt(f),
            Self::HostRefused(hosts) => write!(f, "was not granted {}", text::list(hosts, 10)),
            Self::ChangedTrackedFiles(paths) => {
                write!(f, "changed tracked files: {}", text::list(paths, 10))
            }
        }
    }
}

/// Converts an I/O error to a [`WorktreeError`] that names the path involved.
pub(crate) trait IoContext<T> {
    fn with_path(self, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn with_path(self, path: &Path) -> Result<T> {
        self.map_err(|source| WorktreeError::Io {
            path: path.to_owned(),
            source,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_is_recognized_by_the_kind_of_error_and_not_by_its_text() {
        let in_state = |error| {
            io::Result::<()>::Err(error)
                .with_path(Path::new("state"))
                .unwrap_err()
        };
        assert!(in_state(io::ErrorKind::StorageFull.into()).is_disk_full());
        assert!(WorktreeError::from(SandboxError::DiskFull).is_disk_full());
        assert!(!in_state(io::Error::other("No space left on device")).is_disk_full());
    }
}
