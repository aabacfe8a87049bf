//! Decides the system calls that Landlock does not restrict: connections, signals, and changes to a
//! file's attributes. A seccomp filter suspends each such call and notifies the broker. In the
//! namespace tier, the broker only helps with connections and with renaming directories.
//!
//! Another thread of the command can rewrite the memory that a call points to after it has been
//! checked. The broker therefore copies the arguments, checks the copy, and makes the call itself.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{AtFlags, CWD, Gid, Mode, Timestamps, Uid};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;

use super::connections::ConnectionPolicy;
use super::procfs::{self, Process, path_of};
use super::redirects::{FollowSymlinks, Redirects};
use super::seccomp::SYS_FCHMODAT2;
use super::shared_memory::{self, SharedMemory};
use super::sockets::{self, ConnectionLog, SocketAddress};
use super::suspended_call::{Reply, SuspendedCall};
use super::traced_calls::RENAME_CALLS;
use super::{datagram_sockets, directory_rename, terminals};
use crate::command::Network;
use crate::helper_protocol::{Confinement, HelperRequest};

/// The policy for one command.
pub struct SyscallBroker {
    /// Whether the command is in the namespace tier, where the kernel confines all of its calls.
    is_in_namespaces: bool,
    /// The directories in which the command may change attributes and connect to Unix sockets.
    writable: Vec<PathBuf>,
    redirects: Redirects,
    shared_memory: SharedMemory,
    /// `None` if the command may connect to any IP address.
    pub connections: Option<Arc<ConnectionPolicy>>,
    /// A call that the broker handles never reaches the tracer, so the broker records it here.
    pub traced_connections: Option<ConnectionLog>,
}

impl SyscallBroker {
    pub fn new(request: &HelperRequest, redirects: Redirects) -> io::Result<Self> {
        let mut writable = Vec::new();
        if let Confinement::Landlock(rules) = &request.confinement {
            for dir in &rules.write {
                writable.push(dir.canonicalize()?);
            }
        }
        let is_restricted = request.network == Network::Granted;
        Ok(Self {
            is_in_namespaces: matches!(request.confinement, Confinement::Namespaces(_)),
            writable,
            redirects,
            shared_memory: SharedMemory::default(),
            connections: is_restricted.then(|| ConnectionPolicy::new(request).into()),
            traced_connections: None,
        })
    }

    /// Answers the calls that arrive on `listener` in a new thread, until no process is left.
    pub fn start(self, listener: OwnedFd) -> io::Result<()> {
        let broker = Arc::new(self);
        let listener = Arc::new(listener);
        std::thread::Builder::new().spawn(move || broker.serve(&listener))?;
        Ok(())
    }

    fn serve(self: Arc<Self>, listener: &Arc<OwnedFd>) {
        let mut polled = [PollFd::new(listener, PollFlags::IN)];
        while rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None)).is_ok()
            && !polled[0].revents().contains(PollFlags::HUP)
        {
            let Some(call) = SuspendedCall::receive(listener) else {
                continue;
            };
            if call.number() != libc::SYS_connect {
                call.reply(self.decide(&call));
                continue;
            }
            // A connection may take minutes to fail, so each one gets its own thread.
            let broker = self.clone();
            let thread_call = call.clone();
            let connect = move || thread_call.reply(broker.connect(&thread_call));
            if std::thread::Builder::new().spawn(connect).is_err() {
                call.reply(Err(Errno::AGAIN));
            }
        }
    }

    /// Handles every call except `connect`.
    fn decide(&self, call: &SuspendedCall) -> Result<Reply, Errno> {
        match call.number() {
            libc::SYS_socket => datagram_sockets::create_disabled(call),
            libc::SYS_ioctl => terminals::open_subordinate(call),
            number if terminals::OPEN_CALLS.contains(&number) => terminals::open_subordinate(call),
            number if RENAME_CALLS.contains(&number) => directory_rename::rename(call),
            number if shared_memory::CALLS.contains(&number) => self.shared_memory.decide(call),
            _ => self.change_attribute_or_signal(call),
        }
    }

    fn change_attribute_or_signal(&self, call: &SuspendedCall) -> Result<Reply, Errno> {
        // What these arguments mean depends on the call.
        let [a, b, c, d, e, _] = call.arguments();
        let by_descriptor = || self.require_writable(call.open_descriptor(a as i32)?);
        let at = |dir: u64, path, flags: u64| {
            self.open_writable(call, dir as i32, &call.read_path(path)?, flags as i32)
        };
        #[cfg(target_arch = "x86_64")]
        let cwd = libc::AT_FDCWD as u64;
        match call.number() {
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => set_mode(&at(cwd, a, 0)?, b)?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chown => set_owner(&at(cwd, a, 0)?, b, c)?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_lchown => set_owner(&at(cwd, a, libc::AT_SYMLINK_NOFOLLOW as u64)?, b, c)?,
            libc::SYS_fchmod => set_mode(&by_descriptor()?, b)?,
            libc::SYS_fchmodat => set_mode(&at(a, b, 0)?, c)?,
            SYS_FCHMODAT2 => set_mode(&at(a, b, d)?, c)?,
            libc::SYS_fchown => set_owner(&by_descriptor()?, b, c)?,
            libc::SYS_fchownat => set_owner(&at(a, b, e)?, c, d)?,
            libc::SYS_utimensat if b == 0 => set_times(&by_descriptor()?, &call.read_times(c)?)?,
            libc::SYS_utimensat => set_times(&at(a, b, d)?, &call.read_times(c)?)?,
            _ => return decide_signal(a as i32),
        }
        Ok(Reply::DONE)
    }

    /// Opens a path of the caller, if it leads into one of the command's writable directories.
    fn open_writable(
        &self,
        call: &SuspendedCall,
        dir: i32,
        path: &Path,
        flags: i32,
    ) -> Result<OwnedFd, Errno> {
        let follow = match flags & libc::AT_SYMLINK_NOFOLLOW {
            0 => FollowSymlinks::All,
            _ => FollowSymlinks::AllButLast,
        };
        let redirected = self.redirects.for_thread(call.thread(), dir, path, follow);
        let redirected = redirected.map_err(|_| Errno::BADF)?;
        self.require_writable(call.open_path(dir, redirected.as_deref().unwrap_or(path), flags)?)
    }

    /// Returns `file` if it is inside one of the command's writable directories.
    fn require_writable(&self, file: OwnedFd) -> Result<OwnedFd, Errno> {
        let path = fs::read_link(path_of(&file)).map_err(|_| Errno::ACCESS)?;
        if self.writable.iter().any(|dir| path.starts_with(dir)) {
            Ok(file)
        } else {
            Err(Errno::ACCESS)
        }
    }

    fn connect(&self, call: &SuspendedCall) -> Result<Reply, Errno> {
        let [_, address, length, ..] = call.arguments();
        let length = (length as u32 as usize).min(size_of::<libc::sockaddr_storage>());
        let address = call.read_memory(address, length);
        match address.map(|bytes| SocketAddress::parse(&bytes)) {
            Ok(Some(SocketAddress::Ip(address))) => self.connect_to_ip(call, address),
            _ if self.is_in_namespaces => Ok(Reply::Proceed),
            Ok(Some(SocketAddress::Path(path))) => {
                let file = self.open_writable(call, libc::AT_FDCWD, &path, 0)?;
                call.connect(&SocketAddrUnix::new(path_of(&file))?)
            }
            Ok(Some(SocketAddress::Abstract(name))) if sockets::is_own_abstract(&name) => {
                call.connect(&SocketAddrUnix::new_abstract_name(&name)?)
            }
            Ok(Some(SocketAddress::Abstract(_))) => Err(Errno::CONNREFUSED),
            Ok(None) => Err(Errno::ACCESS),
            Err(error) => Err(error),
        }
    }

    fn connect_to_ip(&self, call: &SuspendedCall, address: SocketAddr) -> Result<Reply, Errno> {
        let is_open = |policy: &Arc<ConnectionPolicy>| policy.leads_outside(address);
        if let Some(log) = &self.traced_connections
            && self.connections.as_ref().is_none_or(is_open)
        {
            log.record(address);
        }
        match &self.connections {
            Some(policy) => policy.connect(call, address),
            None => call.connect(&address),
        }
    }
}

fn set_mode(file: &OwnedFd, mode: u64) -> Result<(), Errno> {
    rustix::fs::chmod(path_of(file), Mode::from_raw_mode(mode as u32))
}

fn set_owner(file: &OwnedFd, user: u64, group: u64) -> Result<(), Errno> {
    // An id of -1 means "leave it unchanged".
    let given = |id: u64| Some(id as u32).filter(|&id| id != u32::MAX);
    rustix::fs::chownat(
        file,
        "",
        given(user).map(Uid::from_raw),
        given(group).map(Gid::from_raw),
        AtFlags::EMPTY_PATH,
    )
}

fn set_times(file: &OwnedFd, times: &Timestamps) -> Result<(), Errno> {
    rustix::fs::utimensat(CWD, path_of(file), times, AtFlags::empty())
}

/// Allows a signal only to the command's own processes. `target` is a process id, a thread id, a
/// negated process group id, or 0 for the caller's group.
fn decide_signal(target: i32) -> Result<Reply, Errno> {
    let is_target = |process: &Process| match target {
        ..0 => process.group == target.wrapping_neg(),
        _ => Some(process.id) == procfs::process_of_thread(target as u32),
    };
    if target == 0 || procfs::descendants().iter().any(is_target) {
        Ok(Reply::Proceed)
    } else {
        Err(Errno::SRCH)
    }
}
