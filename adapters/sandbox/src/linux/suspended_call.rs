//! A system call that seccomp has suspended, and access to the memory and files of its caller.

use std::ffi::OsStr;
use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::mounts::PATH_ONLY;
use super::{procfs, sys};

/// How an allowed call is completed.
pub enum Reply {
    /// The broker has made the call on the caller's behalf, and it returns this value.
    Value(i64),
    /// The kernel makes the call as usual.
    Proceed,
    /// The caller has been resumed already.
    AlreadySent,
}

impl Reply {
    /// The broker has made a call that returns 0 when it succeeds.
    pub const DONE: Self = Self::Value(0);
}

/// A system call whose thread is waiting for the broker's reply.
#[derive(Clone)]
pub struct SuspendedCall {
    notification: libc::seccomp_notif,
    thread: Pid,
    listener: Arc<OwnedFd>,
}

impl SuspendedCall {
    /// Takes the next call from `listener`. Returns `None` if its caller has been interrupted.
    pub fn receive(listener: &Arc<OwnedFd>) -> Option<Self> {
        let notification = sys::receive_notification(listener.as_fd()).ok()?;
        Some(Self {
            notification,
            thread: Pid::from_raw(notification.pid as i32)?,
            listener: listener.clone(),
        })
    }

    pub fn thread(&self) -> Pid {
        self.thread
    }

    pub fn number(&self) -> i64 {
        self.notification.data.nr.into()
    }

    pub fn arguments(&self) -> [u64; 6] {
        self.notification.data.args
    }

    /// Resumes the caller. An error becomes the result of its system call.
    pub fn reply(&self, reply: Result<Reply, Errno>) {
        let (val, error, flags) = match reply {
            Ok(Reply::Value(value)) => (value, 0, 0),
            Ok(Reply::Proceed) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Reply::AlreadySent) => return,
            Err(error) => (0, -error.raw_os_error(), 0),
        };
        // This fails only when the caller has been killed.
        let _ = sys::respond_to_notification(
            self.listener.as_fd(),
            &libc::seccomp_notif_resp {
                id: self.notification.id,
                val,
                error,
                flags,
            },
        );
    }

    /// Copies from the caller's memory. The result is shorter than `length` if that memory ends.
    pub fn read_memory(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length];
        let memory = File::open(format!("/proc/{}/mem", self.thread)).map_err(|_| Errno::ACCESS)?;
        let count = memory
            .read_at(&mut bytes, address)
            .map_err(|_| Errno::FAULT)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    /// Copies a NUL-terminated path from the caller's memory.
    pub fn read_path(&self, address: u64) -> Result<PathBuf, Errno> {
        let bytes = self.read_memory(address, libc::PATH_MAX as usize)?;
        let end = bytes
            .iter()
            .position(|&byte| byte == 0)
            .ok_or(Errno::NAMETOOLONG)?;
        Ok(OsStr::from_bytes(&bytes[..end]).into())
    }

    /// Copies the two `timespec`s of `utimensat`. A null pointer means the current time.
    pub fn read_times(&self, address: u64) -> Result<Timestamps, Errno> {
        let numbers = match address {
            0 => vec![0, libc::UTIME_NOW, 0, libc::UTIME_NOW],
            _ => self
                .read_memory(address, 32)?
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| i64::from_ne_bytes(bytes))
                .collect(),
        };
        let [accessed, accessed_nanos, modified, modified_nanos] = numbers[..] else {
            return Err(Errno::FAULT);
        };
        Ok(Timestamps {
            last_access: Timespec {
                tv_sec: accessed,
                tv_nsec: accessed_nanos,
            },
            last_modification: Timespec {
                tv_sec: modified,
                tv_nsec: modified_nanos,
            },
        })
    }

    /// Opens the file behind one of the caller's descriptors.
    pub fn open_descriptor(&self, number: i32) -> Result<OwnedFd, Errno> {
        let link = procfs::descriptor_path(self.thread, number);
        rustix::fs::open(link, PATH_ONLY, Mode::empty()).map_err(|_| Errno::BADF)
    }

    /// Returns a path that leads the helper to where `path` leads the caller, given its `dir`.
    pub fn path_for_helper(&self, dir: i32, path: &Path) -> PathBuf {
        match path.strip_prefix("/proc/self") {
            Ok(rest) => Path::new(&format!("/proc/{}", self.thread)).join(rest),
            Err(_) => procfs::descriptor_path(self.thread, dir).join(path),
        }
    }

    /// Opens `path` as the caller would resolve it, given its `dir` descriptor and `AT_*` flags.
    pub fn open_path(&self, dir: i32, path: &Path, flags: i32) -> Result<OwnedFd, Errno> {
        let mut open_flags = PATH_ONLY;
        open_flags.set(OFlags::NOFOLLOW, flags & libc::AT_SYMLINK_NOFOLLOW != 0);
        if !path.as_os_str().is_empty() {
            rustix::fs::open(self.path_for_helper(dir, path), open_flags, Mode::empty())
        } else if flags & libc::AT_EMPTY_PATH != 0 {
            self.open_descriptor(dir)
        } else {
            Err(Errno::NOENT)
        }
    }

    /// Gives the caller a copy of `file`, and returns its number there. With `replacing`, the copy
    /// takes the place of that descriptor.
    pub fn add_descriptor(
        &self,
        file: &OwnedFd,
        replacing: Option<i32>,
        closes_on_exec: bool,
    ) -> Result<i64, Errno> {
        let request = libc::seccomp_notif_addfd {
            id: self.notification.id,
            flags: replacing.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: file.as_raw_fd() as u32,
            newfd: replacing.unwrap_or(0) as u32,
            newfd_flags: if closes_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        sys::add_descriptor(self.listener.as_fd(), &request)
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::MFILE))
    }

    /// Returns the socket that the caller wants to connect. Returns `None` if the system forbids
    /// that, as Docker's default seccomp filter does.
    fn copy_socket(&self) -> Result<Option<OwnedFd>, Errno> {
        let process = procfs::process_of_thread(self.notification.pid)
            .and_then(Pid::from_raw)
            .ok_or(Errno::SRCH)?;
        let process = rustix::process::pidfd_open(process, PidfdFlags::empty())?;
        let socket = self.arguments()[0] as i32;
        match rustix::process::pidfd_getfd(process, socket, PidfdGetfdFlags::empty()) {
            Err(Errno::PERM | Errno::NOSYS) => Ok(None),
            copied => copied.map(Some),
        }
    }

    /// Connects the caller's socket to `address`, which it has asked for and the broker has
    /// checked.
    pub fn connect(&self, address: &impl SocketAddrArg) -> Result<Reply, Errno> {
        match self.copy_socket()? {
            Some(socket) => rustix::net::connect(socket, address).map(|()| Reply::DONE),
            // The broker could only check the address, and must let the kernel make the call.
            None => Ok(Reply::Proceed),
        }
    }

    /// Returns the socket that the caller wants to connect to `asked`, for the broker to connect it
    /// somewhere else. If the socket cannot be copied, the caller gets a new one in its place.
    pub fn socket_to_connect(&self, asked: SocketAddr) -> Result<OwnedFd, Errno> {
        if let Some(socket) = self.copy_socket()? {
            return Ok(socket);
        }
        let number = self.arguments()[0] as i32;
        let old_flags = procfs::descriptor_flags(self.thread, number).ok_or(Errno::BADF)?;
        let mut flags = SocketFlags::CLOEXEC;
        flags.set(SocketFlags::NONBLOCK, old_flags.contains(OFlags::NONBLOCK));
        let family = match asked {
            SocketAddr::V4(_) => AddressFamily::INET,
            SocketAddr::V6(_) => AddressFamily::INET6,
        };
        let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
        self.add_descriptor(&socket, Some(number), old_flags.contains(OFlags::CLOEXEC))?;
        Ok(socket)
    }
}
