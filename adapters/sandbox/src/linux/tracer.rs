//! Follows a command with ptrace, to record the paths and addresses that it uses, to have its calls
//! rewritten, or both.
//!
//! A seccomp filter stops a process at each system call that takes a path. The helper, which is
//! attached with ptrace, then reads the arguments. Unlike inotify, this also sees files that were
//! looked for and not found. Unlike seccomp's notifications, it never makes a call fail with
//! `EINTR`.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{DumpableBehavior, Pid};

use super::call_rewriter::CallRewriter;
use super::redirects::is_direct;
use super::sockets::{ConnectionLog, SocketAddress};
use super::traced_calls::{PathArgument, path_arguments};
use super::{procfs, seccomp, sys};
use crate::helper_protocol::{OsText, RawTrace};
use crate::symlinks::resolve;
use crate::trace::PathAccessKind;

/// A trace with more paths than this counts as incomplete.
const MAX_PATHS: usize = 2_000_000;

/// The signal that `wait` reports for a thread that has stopped because its call has returned.
const CALL_RETURNED: i32 = libc::SIGTRAP | 0x80;

/// What has been recorded about one command so far.
#[derive(Default)]
pub struct Tracer {
    /// Whether paths and connections are recorded.
    is_recording: bool,
    rewriter: Option<CallRewriter>,
    paths: HashMap<PathBuf, PathAccessKind>,
    connections: ConnectionLog,
    /// Whether some call could not be read, which makes `paths` incomplete.
    has_missed_calls: bool,
    /// Whether the command tried something that cannot work while it is traced.
    conflicted_with_tracer: bool,
}

impl Tracer {
    /// Starts `shell` under a tracer. If the system forbids ptrace, the shell still runs, and no
    /// tracer is returned.
    ///
    /// This requires a single thread, which must also be the one that calls [`Self::resume`].
    pub fn start(
        mut shell: Command,
        is_recording: bool,
        rewriter: Option<CallRewriter>,
    ) -> io::Result<(Pid, Option<Self>)> {
        let filter = seccomp::for_tracing(is_recording, rewriter.is_some());
        let (mut ours, theirs) = UnixStream::pair()?;
        let Some(child) = sys::fork()? else {
            let error = match prepare_child(&mut shell, theirs, filter) {
                Ok(()) => shell.exec(),
                Err(error) => error,
            };
            let _ = writeln!(
                io::stderr(),
                "cannot start the shell in the worktree: {error}"
            );
            std::process::exit(127);
        };
        drop(theirs);
        ours.read_exact(&mut [0])?;
        let is_attached = sys::attach(child).is_ok();
        ours.write_all(&[is_attached.into()])?;
        let tracer = Self {
            is_recording,
            rewriter,
            ..Self::default()
        };
        Ok((child, is_attached.then_some(tracer)))
    }

    /// Records what a stopped thread is doing, and resumes it. `status` is what `wait` reported.
    pub fn resume(&mut self, thread: Pid, status: i32) {
        let signal = libc::WSTOPSIG(status);
        let event = status >> 16;
        // A new thread stops with `PTRACE_EVENT_STOP` before it does anything else.
        if matches!(event, libc::PTRACE_EVENT_EXEC | libc::PTRACE_EVENT_STOP) {
            self.forget(thread);
        }
        let recorded = match (event, &mut self.rewriter) {
            (libc::PTRACE_EVENT_SECCOMP, _) => self.handle_call(thread),
            (libc::PTRACE_EVENT_EXEC, _) if self.is_recording => self.record_program(thread),
            (0, Some(rewriter)) if signal == CALL_RETURNED => rewriter.after_call(thread),
            _ => Ok(()),
        };
        // Other errors mean that the thread has been killed, or that its own call is about to fail.
        self.has_missed_calls |= recorded.is_err_and(|error| {
            matches!(
                error.kind(),
                io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported
            )
        });
        // This fails only when the thread has been killed.
        let awaits_return = |rewriter: &CallRewriter| rewriter.awaits_return(thread);
        let _ = match event {
            libc::PTRACE_EVENT_SECCOMP if self.rewriter.as_ref().is_some_and(awaits_return) => {
                sys::continue_until_return(thread)
            }
            0 if signal != CALL_RETURNED => sys::continue_thread(thread, signal),
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => sys::leave_stopped(thread),
            _ => sys::continue_thread(thread, 0),
        };
    }

    /// Returns the log in which connections are recorded, if they are.
    pub fn connection_log(&self) -> Option<ConnectionLog> {
        self.is_recording.then(|| self.connections.clone())
    }

    /// Forgets the state of a thread that has ended, or whose memory is new.
    pub fn forget(&mut self, thread: Pid) {
        if let Some(rewriter) = &mut self.rewriter {
            rewriter.forget(thread);
        }
    }

    /// Returns what was recorded, or `None` if there is nothing to report.
    pub fn finish(self) -> Option<RawTrace> {
        let has_all_paths = self.is_recording && !self.has_missed_calls;
        let paths = self
            .paths
            .into_iter()
            .map(|(path, usage)| (OsText::new(path), usage));
        (self.is_recording || self.conflicted_with_tracer).then(|| RawTrace {
            paths: has_all_paths.then(|| paths.collect()),
            connections: self.connections.to_vec(),
            conflicted_with_tracer: self.conflicted_with_tracer,
        })
    }

    fn handle_call(&mut self, thread: Pid) -> io::Result<()> {
        let mut call = sys::traced_call(thread)?;
        if !seccomp::is_native(call.architecture, call.number) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        match call.number as i64 {
            libc::SYS_connect => self.record_connection(thread, call.arguments[1]),
            // A thread can have only one tracer, so a debugger or leak checker cannot work here.
            libc::SYS_ptrace | libc::SYS_clone => {
                self.conflicted_with_tracer = true;
                Ok(())
            }
            number => {
                if let Some(rewriter) = &mut self.rewriter {
                    rewriter.before_call(thread, &mut call)?;
                }
                if !self.is_recording {
                    return Ok(());
                }
                for argument in path_arguments(number) {
                    let usage = argument.usage_in(&call.arguments);
                    self.record_path(&absolute_path(thread, argument, &call.arguments)?, usage);
                }
                Ok(())
            }
        }
    }

    /// Records the program that a thread has just executed. This catches a script's interpreter,
    /// which the kernel opens without any system call that names it.
    fn record_program(&mut self, thread: Pid) -> io::Result<()> {
        let program = fs::read_link(format!("/proc/{thread}/exe"))?;
        // A traced program does not get the privileges of its set-user-ID bit.
        self.conflicted_with_tracer |= program
            .metadata()
            .is_ok_and(|file| file.mode() & libc::S_ISUID != 0);
        self.insert(program, PathAccessKind::Opened);
        Ok(())
    }

    fn record_connection(&mut self, thread: Pid, pointer: u64) -> io::Result<()> {
        let mut bytes = [0; size_of::<libc::sockaddr_in6>()];
        let count = sys::read_memory(thread, pointer, &mut bytes)?;
        if let Some(SocketAddress::Ip(address)) = SocketAddress::parse(&bytes[..count]) {
            self.connections.record(address);
        }
        Ok(())
    }

    /// Records where `path` leads at this moment, and each symlink on the way.
    fn record_path(&mut self, path: &Path, usage: PathAccessKind) {
        if is_direct(path) {
            self.insert(path.components().collect(), usage);
            return;
        }
        let resolved = match (usage, path.parent(), path.file_name()) {
            // Moving a symlink does not touch what it points to.
            (PathAccessKind::Moved, Some(dir), Some(name)) => resolve(dir).join(name),
            _ => resolve(path),
        };
        for (link, _) in resolved.links {
            self.insert(link, PathAccessKind::Opened);
        }
        self.insert(resolved.path, usage);
    }

    fn insert(&mut self, path: PathBuf, usage: PathAccessKind) {
        if self.paths.len() >= MAX_PATHS {
            self.has_missed_calls = true;
        } else if path.is_absolute() {
            let known = self.paths.entry(path).or_insert(usage);
            *known = usage.max(*known);
        }
    }
}

/// Waits in the child for the helper to attach. The filter is installed only if that succeeded,
/// because without a tracer every filtered call would fail.
fn prepare_child(
    shell: &mut Command,
    mut helper: UnixStream,
    filter: Vec<libc::sock_filter>,
) -> io::Result<()> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    let mut is_attached = [0];
    helper.write_all(&[0])?;
    helper.read_exact(&mut is_attached)?;
    if is_attached == [1] {
        sys::before_exec(shell, move || {
            rustix::thread::set_no_new_privs(true)?;
            sys::install_filter(&filter)
        });
    }
    Ok(())
}

/// Reads a path argument from a thread's memory, and makes it absolute.
fn absolute_path(
    thread: Pid,
    argument: &PathArgument,
    arguments: &[u64; 6],
) -> io::Result<PathBuf> {
    let named = match argument.path {
        Some(index) => sys::read_path(thread, arguments[index])?,
        None => PathBuf::new(),
    };
    if let Ok(rest) = named.strip_prefix("/proc/self") {
        return Ok(Path::new(&format!("/proc/{thread}")).join(rest));
    }
    if named.is_absolute() {
        return Ok(named);
    }
    let dir = procfs::descriptor_path(thread, argument.dir_in(arguments));
    Ok(fs::read_link(dir)?.join(named))
}
