//! The Linux implementation of the sandbox. A port to another system needs a module that exports
//! the same names.

mod apparmor;
mod broker;
mod call_rewriter;
mod connections;
mod cpu_limit;
mod datagram_sockets;
mod directory_rename;
mod fd_passing;
mod helper;
mod landlock;
mod mounts;
mod name_server;
mod namespaces;
mod private_ports;
mod probe;
mod process_tree;
mod procfs;
mod redirects;
mod registers;
mod rootfs;
mod script_interpreter;
mod seccomp;
mod shared_memory;
mod shared_ports;
mod socket_tables;
mod sockets;
mod suspended_call;
#[allow(unsafe_code)]
mod sys;
mod terminals;
mod traced_calls;
mod tracer;
mod unprivileged_user;

use std::io;
use std::path::PathBuf;

use ropewalk_types::Exit;

pub use self::apparmor::apparmor_profile;
pub use self::cpu_limit::choose_cpus;
pub use self::fd_passing::{receive as receive_with_descriptors, send as send_descriptor};
pub use self::helper::run_helper_if_asked;
pub use self::name_server::NAME_SERVER;
pub use self::probe::probe;
pub use self::shared_ports::SharedPorts;
pub use self::socket_tables::{listeners_in, listeners_on};
pub use self::sockets::has_listener;
pub use self::sys::{return_freed_memory, trim_heap};
pub use self::unprivileged_user::NOBODY;

/// The directories that every command may read.
pub const SYSTEM_DIRS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/nix/store",
    "/gnu/store",
    // Language runtimes read this to decide the size of their thread pools.
    "/sys/devices/system/cpu",
];

/// The directories in which the system keeps secrets among files that every program needs.
pub const SETTINGS_DIRS: &[&str] = &["/etc", "/usr/local/etc"];

/// Directories on `PATH` that are too large to search for symlinks on every run.
pub const DISTRIBUTION_PROGRAMS: &[&str] = &["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

/// These directories are never exposed as part of a grant of their parent.
pub const KERNEL_DIRS: &[&str] = &["/dev", "/proc", "/run", "/sys"];

/// Files in these directories change all the time, as `resolv.conf` and `ld.so.cache` do, and none
/// of them is a program.
pub const VOLATILE_DIRS: &[&str] = &["/dev", "/etc", "/proc", "/run", "/sys", "/var"];

/// The DNS resolver's settings. This is often a symlink into `/run`.
pub const RESOLVER_SETTINGS: &str = "/etc/resolv.conf";

/// The only devices that a command may use.
const DEVICES: &[&str] = &[
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];

/// Returns a path to the running executable that still works after its file has been replaced.
pub fn current_exe_path() -> PathBuf {
    "/proc/self/exe".into()
}

/// Returns an id that changes whenever the machine restarts. A restart may lose any file that was
/// not synced, so callers store this id beside such files.
pub fn boot_id() -> io::Result<String> {
    Ok(std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?
        .trim()
        .to_owned())
}

/// Whether a command, or the last program that its shell ran, may have hit the file size limit.
pub fn may_mean_file_too_large(exit: Exit) -> bool {
    exit == Exit::Signal(libc::SIGXFSZ) || exit == Exit::Code(128 + libc::SIGXFSZ)
}
