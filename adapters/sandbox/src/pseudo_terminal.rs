//! Creates a pseudo-terminal for an interactive command.

use std::io;
use std::os::fd::OwnedFd;

use rustix::pty::{self, OpenptFlags};

/// The two sides of a new pseudo-terminal.
#[derive(Debug)]
pub struct PseudoTerminal {
    /// The caller writes the user's keys to this side, and reads the command's output from it.
    pub controller: OwnedFd,
    /// The side that the command gets, as [`crate::CommandInput::Terminal`].
    pub subordinate: OwnedFd,
}

impl PseudoTerminal {
    /// Opens a pseudo-terminal, without making it this process's controlling terminal.
    pub fn open() -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let controller = pty::openpt(flags)?;
        pty::unlockpt(&controller)?;
        let subordinate = pty::ioctl_tiocgptpeer(&controller, flags)?;
        Ok(Self {
            controller,
            subordinate,
        })
    }
}
