//! Opens the subordinate side of a pseudo-terminal for a command in the Landlock tier.
//!
//! `/dev/pts` also holds the user's terminals, so Landlock refuses all of it. The broker opens a
//! terminal there for the command only if the command has that terminal's controlling side.

use std::ffi::c_long;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::mounts::PATH_ONLY;
use super::procfs::{self, path_of};
use super::suspended_call::{Reply, SuspendedCall};

/// The calls with which programs open a terminal by its path.
pub const OPEN_CALLS: &[c_long] = &[
    libc::SYS_openat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
];

/// A seccomp filter cannot read paths. The tracer therefore puts this value in an unused argument
/// of a call that opens a terminal, and the filter passes such calls to the broker.
pub const MARK: i32 = 0x7074_7921;
pub const MARK_ARGUMENT: usize = 5;

/// Returns the number of the terminal that `path` names, if it names one.
pub fn number_in(path: &Path) -> Option<u64> {
    path.strip_prefix("/dev/pts").ok()?.to_str()?.parse().ok()
}

/// Handles one of the [`OPEN_CALLS`], or the `TIOCGPTPEER` request of `ioctl`.
pub fn open_subordinate(call: &SuspendedCall) -> Result<Reply, Errno> {
    let [first, second, third, ..] = call.arguments();
    let (number, flags) = match call.number() {
        libc::SYS_ioctl => (procfs::terminal_number(call.thread(), first as i32), third),
        libc::SYS_openat => (number_in(&call.read_path(second)?), third),
        _ => (number_in(&call.read_path(first)?), second),
    };
    // The kernel may make any call that is not handled here, because Landlock checks it.
    let Some(number) = number else {
        return Ok(Reply::Proceed);
    };
    // The file is looked up before the check. If the command closes its terminal and the user's
    // next terminal gets the same number, this handle still refers to the closed one.
    let handle = rustix::fs::open(format!("/dev/pts/{number}"), PATH_ONLY, Mode::empty())?;
    if !procfs::command_controls_terminal(number) {
        return Ok(Reply::Proceed);
    }
    let flags = OFlags::from_bits_retain(flags as u32);
    let kept = flags & (OFlags::ACCMODE | OFlags::NONBLOCK | OFlags::APPEND);
    let own_flags = kept | OFlags::NOCTTY | OFlags::CLOEXEC;
    let terminal = rustix::fs::open(path_of(&handle), own_flags, Mode::empty())?;
    let added = call.add_descriptor(&terminal, None, flags.contains(OFlags::CLOEXEC))?;
    Ok(Reply::Value(added))
}
