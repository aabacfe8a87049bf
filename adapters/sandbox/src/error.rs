//! The sandbox's error type, and a way to say which step an I/O error interrupted.

use std::fmt::Display;
use std::io;

use ropewalk_types::Isolation;

/// The command could not be run to a meaningful end, so nothing is known about its result.
#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    /// The command failed on a full disk, and is not blamed for having filled it.
    #[error("a command failed because the disk that holds the worktrees is full")]
    DiskFull,
    /// The command asked for an overlay in a tier that cannot mount one.
    #[error("the {0} tier cannot mount an overlay")]
    OverlayUnsupported(Isolation),
    /// An image was asked for in a tier that cannot change a command's root.
    #[error(
        "an image needs the namespaces tier, and the isolation in use is {0}: only user \
         namespaces can give a command another root file system"
    )]
    ImageUnsupported(Isolation),
    /// A system call failed, in this process or in the helper.
    #[error("the sandbox failed: {0}")]
    Io(#[from] io::Error),
}

impl SandboxError {
    /// Returns advice for the user on what to do about the error.
    pub fn hint(&self) -> &'static str {
        match self {
            Self::DiskFull => "free some space; `ropewalk clean` removes kept worktrees",
            Self::OverlayUnsupported(_) => "give the command ordinary directories",
            Self::ImageUnsupported(_) => {
                "use `--isolation namespaces`; `ropewalk doctor` says how to enable that tier"
            }
            Self::Io(_) => "run `ropewalk doctor` to see what this machine supports",
        }
    }

    /// Whether a full disk caused the error in the command, the helper or this process.
    pub fn is_disk_full(&self) -> bool {
        match self {
            Self::DiskFull => true,
            Self::OverlayUnsupported(_) | Self::ImageUnsupported(_) => false,
            Self::Io(error) => error.kind() == io::ErrorKind::StorageFull,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {source}")]
struct ActionError {
    action: String,
    source: io::Error,
}

/// Adds context to an I/O error without changing its [`io::ErrorKind`].
pub(crate) trait IoContext<T> {
    /// Makes the error read "cannot `action`: ...".
    fn failed_to(self, action: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn failed_to(self, action: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let source: io::Error = error.into();
            let action = action.to_string();
            io::Error::new(source.kind(), ActionError { action, source })
        })
    }
}
