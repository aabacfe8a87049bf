//! Watches a command's processes, enforces their memory and process limits, and kills them.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use ropewalk_types::Exit;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid};

use super::broker::SyscallBroker;
use super::procfs::{Process, descendants};
use super::sys;
use super::tracer::Tracer;
use crate::command::Limits;
use crate::helper_protocol::HelperReport;

/// How long processes have between SIGTERM and SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// The shortest time between two checks of the limits.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A busy traced command always has an event waiting, so after this many the helper turns to its
/// other work.
const MAX_EVENTS_AT_ONCE: usize = 1000;

/// The shell and all of its descendants. Dropping the tree kills them.
pub struct ProcessTree {
    shell: Pid,
    /// How the shell ended, once it has been reaped.
    exit: Option<Exit>,
    /// In the namespace tier, the tmpfs that the command can write to. Its files count as memory.
    tmpfs: Option<OwnedFd>,
    /// The broker and its notification descriptor, until the broker starts.
    broker: Option<(SyscallBroker, OwnedFd)>,
    tracer: Option<Tracer>,
}

impl ProcessTree {
    pub fn new(shell: Pid, tracer: Option<Tracer>) -> Self {
        Self {
            shell,
            exit: None,
            tmpfs: None,
            broker: None,
            tracer,
        }
    }

    pub fn with_tmpfs(mut self, tmpfs: OwnedFd) -> Self {
        self.tmpfs = Some(tmpfs);
        self
    }

    pub fn with_broker(mut self, mut broker: SyscallBroker, listener: OwnedFd) -> Self {
        broker.traced_connections = self.tracer.as_ref().and_then(Tracer::connection_log);
        self.broker = Some((broker, listener));
        self
    }

    /// Waits until the command ends, exceeds a limit, or is stopped through `control`. Every
    /// process is dead when this returns.
    pub fn wait(mut self, control: &UnixStream, limits: Limits) -> io::Result<HelperReport> {
        let broker = self.broker.as_ref();
        let connections = broker.and_then(|(broker, _)| broker.connections.clone());
        let exit = self.wait_for_exit(control, limits)?;
        Ok(HelperReport {
            exit,
            trace: self.tracer.take().and_then(Tracer::finish),
            refused: connections
                .map(|policy| policy.refused())
                .unwrap_or_default(),
        })
    }

    fn wait_for_exit(&mut self, control: &UnixStream, limits: Limits) -> io::Result<Exit> {
        let events = sys::child_events()?;
        // The broker starts after SIGCHLD is blocked, so that its threads inherit the mask and
        // leave the signal to `events`.
        if let Some((broker, listener)) = self.broker.take() {
            broker.start(listener)?;
        }
        // This is the time of the next check of the limits, or the end of the grace period.
        let mut due = Instant::now() + CHECK_INTERVAL;
        let mut is_stopping = false;
        loop {
            let is_alive = self.reap();
            if let Some(exit) = self.exit
                && (!is_stopping || !is_alive)
            {
                return Ok(exit);
            }
            if Instant::now() >= due {
                if is_stopping {
                    return Ok(Exit::Stopped);
                }
                let began = Instant::now();
                if let Some(exit) = self.exceeded_limit(limits) {
                    return Ok(exit);
                }
                // Checks are spaced out so that they take about a fiftieth of the time.
                let pause = (began.elapsed() * 50).clamp(CHECK_INTERVAL, CHECK_INTERVAL * 10);
                due = Instant::now() + pause;
            }
            let mut sources = [
                PollFd::new(control, PollFlags::IN),
                PollFd::new(&events, PollFlags::IN),
            ];
            let wait = due
                .saturating_duration_since(Instant::now())
                .try_into()
                .map_err(io::Error::other)?;
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, Some(&wait)))?;
            let _ = rustix::io::read(&events, &mut [0; 128]);
            if !sources[0].revents().is_empty() {
                // The socket closes when the supervisor drops the command or dies, even by SIGKILL.
                if rustix::io::read(control, &mut [0]) != Ok(1) {
                    return Ok(Exit::Stopped);
                }
                self.signal(Signal::TERM);
                due = Instant::now() + GRACE_PERIOD;
                is_stopping = true;
            }
        }
    }

    /// Reaps dead children and resumes stopped traced threads. Returns whether any process is left.
    fn reap(&mut self) -> bool {
        for _ in 0..MAX_EVENTS_AT_ONCE {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((thread, status))) if status.stopped() => {
                    if let Some(tracer) = &mut self.tracer {
                        tracer.resume(thread, status.as_raw());
                    }
                }
                Ok(Some((pid, status))) if pid == self.shell && self.exit.is_none() => {
                    self.exit = status
                        .exit_status()
                        .map(Exit::Code)
                        .or(status.terminating_signal().map(Exit::Signal));
                }
                Ok(Some((thread, _))) => {
                    if let Some(tracer) = &mut self.tracer {
                        tracer.forget(thread);
                    }
                }
                Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
        // More events may be waiting. This signal makes the helper's next poll return at once.
        let _ = rustix::process::kill_process(getpid(), Signal::CHILD);
        true
    }

    /// Sends `signal` to the command's processes, and returns whether any of them could be
    /// signalled.
    fn signal(&self, signal: Signal) -> bool {
        if getpid().is_init() {
            // This is `kill(-1)`, which from the first process of a PID namespace reaches all the
            // other processes in it.
            return rustix::process::kill_process_group(Pid::INIT, signal).is_ok();
        }
        // Until a child is reaped, the kernel cannot give its id or the id of its group to an
        // unrelated process.
        let children = descendants()
            .into_iter()
            .filter(|process| process.parent == getpid().as_raw_pid());
        let mut groups: Vec<Pid> = children
            .filter_map(|child| Pid::from_raw(child.group))
            .collect();
        groups.sort_unstable_by_key(|group| group.as_raw_pid());
        groups.dedup();
        groups.retain(|&group| {
            !group.is_init() && rustix::process::kill_process_group(group, signal).is_ok()
        });
        !groups.is_empty()
    }

    fn exceeded_limit(&self, limits: Limits) -> Option<Exit> {
        let processes = descendants();
        if processes.iter().map(|process| process.threads).sum::<u64>() > limits.processes {
            return Some(Exit::OverProcesses);
        }
        let files = self
            .tmpfs
            .as_ref()
            .and_then(|files| rustix::fs::fstatvfs(files).ok());
        let files_bytes =
            files.map_or(0, |files| (files.f_blocks - files.f_bfree) * files.f_frsize);
        let is_over = |bytes: fn(&Process) -> u64| {
            files_bytes + processes.iter().map(bytes).sum::<u64>() > limits.memory_bytes
        };
        // Resident size is cheap to read, but it counts a shared page once for each process.
        let is_over_memory =
            is_over(Process::resident_bytes) && is_over(Process::proportional_bytes);
        is_over_memory.then_some(Exit::OverMemory)
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        // Killing a process makes its children the helper's, so this repeats until none is left.
        // Without confinement, a process may have become a user that cannot be signalled.
        let mut failures = 0;
        while self.reap() && failures < 100 {
            failures = if self.signal(Signal::KILL) {
                0
            } else {
                failures + 1
            };
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
