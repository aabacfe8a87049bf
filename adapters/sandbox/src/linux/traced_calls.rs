//! The table of system calls that take a path, and of the arguments that hold it.

use std::ffi::c_long;

use super::redirects::FollowSymlinks;
use crate::trace::PathAccessKind::{self, Listed, LookedUp, Moved, Opened};

/// `libc` has no name for this call on 64-bit Arm.
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") {
    264
} else {
    38
};

/// The calls that rename a file or a directory.
pub const RENAME_CALLS: &[c_long] = &[
    SYS_RENAMEAT,
    libc::SYS_renameat2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
];

/// The calls that follow a symlink at the end of their path, and have no flag to prevent that.
const ALWAYS_FOLLOWING: &[c_long] = &[
    libc::SYS_openat2,
    libc::SYS_execve,
    libc::SYS_truncate,
    libc::SYS_faccessat,
    libc::SYS_chdir,
    libc::SYS_statfs,
    libc::SYS_getxattr,
    libc::SYS_listxattr,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_creat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_stat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_access,
];

/// One path that a system call takes. The numbers are positions among the call's arguments.
pub struct PathArgument {
    pub call: c_long,
    /// The descriptor that a relative path starts from. `None` means the working directory.
    pub dir: Option<usize>,
    /// The path. `None` means that the call is about the descriptor itself.
    pub path: Option<usize>,
    usage: PathAccessKind,
    /// The flags of an `open` call.
    flags: Option<usize>,
}

impl PathArgument {
    /// How a call with these arguments uses the path. Opening a mere handle counts as a lookup.
    pub fn usage_in(&self, arguments: &[u64; 6]) -> PathAccessKind {
        let is_only_a_handle =
            |index: usize| arguments[index] as i32 & (libc::O_PATH | libc::O_DIRECTORY) != 0;
        if self.flags.is_some_and(is_only_a_handle) {
            LookedUp
        } else {
            self.usage
        }
    }

    /// Returns the descriptor that a relative path starts from, or `AT_FDCWD`.
    pub fn dir_in(&self, arguments: &[u64; 6]) -> i32 {
        self.dir
            .map_or(libc::AT_FDCWD, |index| arguments[index] as i32)
    }

    /// Returns the symlinks that a call with these arguments follows in the path.
    pub fn symlinks_followed(&self, arguments: &[u64; 6]) -> FollowSymlinks {
        let has = |index: usize, flags| arguments[index] as i32 & flags != 0;
        let follows_last = match (self.call, self.flags) {
            (_, Some(index)) => !has(index, libc::O_NOFOLLOW | libc::O_EXCL),
            (libc::SYS_statx, _) => !has(2, libc::AT_SYMLINK_NOFOLLOW),
            (libc::SYS_newfstatat | libc::SYS_faccessat2, _) => !has(3, libc::AT_SYMLINK_NOFOLLOW),
            (libc::SYS_execveat, _) => !has(4, libc::AT_SYMLINK_NOFOLLOW),
            (libc::SYS_inotify_add_watch, _) => !has(2, libc::IN_DONT_FOLLOW as i32),
            (call, _) => ALWAYS_FOLLOWING.contains(&call),
        };
        if follows_last {
            FollowSymlinks::All
        } else {
            FollowSymlinks::AllButLast
        }
    }
}

pub fn path_arguments(call: c_long) -> impl Iterator<Item = &'static PathArgument> {
    all().filter(move |argument| argument.call == call)
}

pub fn all() -> impl Iterator<Item = &'static PathArgument> {
    COMMON.iter().chain(LEGACY)
}

/// Describes a path that is relative to the working directory.
const fn plain(call: c_long, path: usize, usage: PathAccessKind) -> PathArgument {
    PathArgument {
        call,
        dir: None,
        path: Some(path),
        usage,
        flags: None,
    }
}

/// Describes a path that is relative to the descriptor in the argument before it.
const fn relative(call: c_long, dir: usize, usage: PathAccessKind) -> PathArgument {
    PathArgument {
        dir: Some(dir),
        ..plain(call, dir + 1, usage)
    }
}

/// Describes a call that lists the directory whose descriptor is its first argument.
const fn listing(call: c_long) -> PathArgument {
    PathArgument {
        path: None,
        ..relative(call, 0, Listed)
    }
}

/// The calls that every architecture has.
const COMMON: &[PathArgument] = &[
    PathArgument {
        flags: Some(2),
        ..relative(libc::SYS_openat, 0, Opened)
    },
    relative(libc::SYS_openat2, 0, Opened),
    plain(libc::SYS_execve, 0, Opened),
    relative(libc::SYS_execveat, 0, Opened),
    plain(libc::SYS_truncate, 0, Opened),
    listing(libc::SYS_getdents64),
    relative(libc::SYS_newfstatat, 0, LookedUp),
    relative(libc::SYS_statx, 0, LookedUp),
    relative(libc::SYS_faccessat, 0, LookedUp),
    relative(libc::SYS_faccessat2, 0, LookedUp),
    relative(libc::SYS_readlinkat, 0, LookedUp),
    plain(libc::SYS_chdir, 0, LookedUp),
    plain(libc::SYS_statfs, 0, LookedUp),
    plain(libc::SYS_getxattr, 0, LookedUp),
    plain(libc::SYS_lgetxattr, 0, LookedUp),
    plain(libc::SYS_listxattr, 0, LookedUp),
    plain(libc::SYS_llistxattr, 0, LookedUp),
    plain(libc::SYS_inotify_add_watch, 1, LookedUp),
    relative(libc::SYS_mknodat, 0, LookedUp),
    relative(libc::SYS_mkdirat, 0, LookedUp),
    relative(libc::SYS_unlinkat, 0, LookedUp),
    relative(libc::SYS_symlinkat, 1, LookedUp),
    relative(libc::SYS_linkat, 0, Moved),
    relative(libc::SYS_linkat, 2, Opened),
    relative(SYS_RENAMEAT, 0, Moved),
    relative(SYS_RENAMEAT, 2, Opened),
    relative(libc::SYS_renameat2, 0, Moved),
    relative(libc::SYS_renameat2, 2, Opened),
];

/// Older calls that only x86-64 still has.
#[cfg(target_arch = "x86_64")]
const LEGACY: &[PathArgument] = &[
    PathArgument {
        flags: Some(1),
        ..plain(libc::SYS_open, 0, Opened)
    },
    plain(libc::SYS_creat, 0, Opened),
    listing(libc::SYS_getdents),
    plain(libc::SYS_stat, 0, LookedUp),
    plain(libc::SYS_lstat, 0, LookedUp),
    plain(libc::SYS_access, 0, LookedUp),
    plain(libc::SYS_readlink, 0, LookedUp),
    plain(libc::SYS_mknod, 0, LookedUp),
    plain(libc::SYS_mkdir, 0, LookedUp),
    plain(libc::SYS_rmdir, 0, LookedUp),
    plain(libc::SYS_unlink, 0, LookedUp),
    plain(libc::SYS_symlink, 1, LookedUp),
    plain(libc::SYS_link, 0, Moved),
    plain(libc::SYS_link, 1, Opened),
    plain(libc::SYS_rename, 0, Moved),
    plain(libc::SYS_rename, 1, Opened),
];

#[cfg(not(target_arch = "x86_64"))]
const LEGACY: &[PathArgument] = &[];
