//! Runs a command as a user other than root, because servers such as PostgreSQL refuse to run as
//! root. The command can still use its own directories, which belong to root.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use rustix::process::{Gid, Uid};
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet, UnshareFlags};

use super::namespaces;

/// The id of the user `nobody`, and of its group.
pub const NOBODY: u32 = 65534;

/// Enters a user namespace in which root appears as `nobody`, and so do root's files.
///
/// `own_proc` is this process's directory in the host's `/proc`, because the sandbox's own `/proc`
/// is read-only for root.
pub fn switch_in_namespace(own_proc: File) -> io::Result<()> {
    let own_proc_path = format!("/proc/self/fd/{}", own_proc.as_raw_fd());
    namespaces::enter_user_namespace(
        UnshareFlags::empty(),
        own_proc_path.as_ref(),
        NOBODY,
        NOBODY,
    )
}

/// Really becomes `nobody`, and returns the capability that the command has to keep.
///
/// That capability overrides the permissions of files. The state directory is usually in root's
/// home, which `nobody` could not even enter. Landlock still decides which files can be reached.
///
/// If this machine does not let root change its user, the command stays root. Most servers do not
/// mind, and the others say so themselves.
pub fn switch_on_host() -> CapabilitySet {
    let user = Uid::from_raw(NOBODY);
    let group = Gid::from_raw(NOBODY);
    let switch = || {
        if !rustix::thread::capabilities(None)?
            .permitted
            .contains(CapabilitySet::DAC_OVERRIDE)
        {
            return Err(rustix::io::Errno::PERM);
        }
        rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
        rustix::thread::set_thread_groups(&[])?;
        rustix::thread::set_thread_res_gid(group, group, group)?;
        rustix::thread::set_thread_res_uid(user, user, user)
    };
    match switch() {
        Ok(()) => CapabilitySet::DAC_OVERRIDE,
        Err(_) => CapabilitySet::empty(),
    }
}
