//! Stops a command that writes more than its limit, or that is about to fill the disk.
//!
//! The store and the other commands share the disk, so a command is stopped while some space is
//! still free.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bstr::ByteSlice;
use parking_lot::Mutex;
use ropewalk_types::Exit;
use tokio::time::sleep;

use crate::command::SandboxCommand;
use crate::disk_usage::{self, DiskSpace};
use crate::error::SandboxError;
use crate::os;

/// The message for `ENOSPC`. Its first letter is left out, because the C library, Go and Node do
/// not agree on its case.
const DISK_FULL_MESSAGE: &str = "o space left on device";

/// A disk with less free space than this counts as full before the command has started.
const MIN_FREE_SPACE: DiskSpace = DiskSpace {
    bytes: 8 << 20,
    files: 256,
};
/// An eighth of the space that is free at the start is reserved for others, up to this amount.
const MAX_RESERVE: DiskSpace = DiskSpace {
    bytes: 512 << 20,
    files: 20_000,
};
/// No command is expected to use more than this in a second. The monitor uses it to check the disk
/// again before the reserve can be used up.
const FASTEST_USE: DiskSpace = DiskSpace {
    bytes: 4 << 30,
    files: 100_000,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const USUAL_PAUSE: Duration = Duration::from_millis(500);
/// File times come from a clock that lags by up to one timer tick.
const CLOCK_LAG: Duration = Duration::from_millis(10);

/// Measures what one command has written, and how much space is free on its disk.
#[derive(Clone)]
pub struct DiskMonitor {
    /// The directories that the command can write to.
    dirs: Vec<PathBuf>,
    temporary: PathBuf,
    /// Files that changed after this time count as written by the command.
    since: SystemTime,
    limit_bytes: u64,
    is_blamed_for_full_disk: bool,
    free_at_start: DiskSpace,
    /// The space that must stay free. It is zero if the disk was full from the start.
    reserve: DiskSpace,
    /// When the free space was last seen to be below the reserve.
    last_seen_low: Arc<Mutex<Option<Instant>>>,
    /// The monitor of the disk that holds `$TMPDIR`, if that is another disk.
    other_disk: Option<Box<DiskMonitor>>,
}

/// Whether a command's output says that a disk is full. This alone proves nothing, because a test
/// may print such a message.
pub fn mentions_full_disk(output: &[u8]) -> bool {
    output.contains_str(DISK_FULL_MESSAGE)
}

impl DiskMonitor {
    /// `temporary_files` is the host directory that is the command's `$TMPDIR`.
    pub fn new(command: &SandboxCommand, temporary_files: &Path) -> Self {
        let mut dirs: Vec<PathBuf> = command.writable_dirs().map(Path::to_owned).collect();
        if !temporary_files.starts_with(&command.temporary) {
            dirs.push(temporary_files.to_owned());
        }
        let mut monitor = Self::for_disk_of(&command.temporary, dirs, command);
        let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
        if device(temporary_files) != device(&command.temporary) {
            let dirs = vec![temporary_files.to_owned()];
            monitor.other_disk = Some(Self::for_disk_of(temporary_files, dirs, command).into());
        }
        monitor
    }

    fn for_disk_of(temporary: &Path, dirs: Vec<PathBuf>, command: &SandboxCommand) -> Self {
        let free = disk_usage::free_space(temporary);
        let mut reserve = DiskSpace::default();
        if !is_below(free, MIN_FREE_SPACE) {
            reserve.bytes = (free.bytes / 8).min(MAX_RESERVE.bytes);
            reserve.files = (free.files / 8).min(MAX_RESERVE.files);
        }
        Self {
            dirs,
            temporary: temporary.to_owned(),
            other_disk: None,
            since: SystemTime::now() - CLOCK_LAG,
            limit_bytes: command.limits.disk_bytes,
            is_blamed_for_full_disk: command.is_blamed_for_full_disk,
            free_at_start: free,
            reserve,
            last_seen_low: Arc::default(),
        }
    }

    /// Returns the size of the largest file that the command may write, which the kernel enforces
    /// without delay. For a command that is blamed for a full disk, it leaves half of the reserve.
    pub fn largest_file_bytes(&self) -> u64 {
        if self.is_blamed_for_full_disk && self.reserve.bytes > 0 {
            return self
                .limit_bytes
                .min(self.free_at_start.bytes - self.reserve.bytes / 2);
        }
        self.limit_bytes
    }

    /// Completes when the command has written too much.
    pub async fn wait_for_overrun(&self) {
        match &self.other_disk {
            Some(other_disk) => tokio::select! {
                () = self.watch_disk() => {}
                () = other_disk.watch_disk() => {}
            },
            None => self.watch_disk().await,
        }
    }

    async fn watch_disk(&self) {
        let mut next_measurement = Instant::now() + USUAL_PAUSE;
        let mut was_low = false;
        loop {
            let free = disk_usage::free_space(&self.temporary);
            let is_low = self.record_if_low(free);
            if Instant::now() >= next_measurement || (is_low && !was_low) {
                let began = Instant::now();
                if self.has_written_too_much().await {
                    return;
                }
                // However large the tree, measuring takes at most a fiftieth of the time.
                let least = if is_low { SHORTEST_PAUSE } else { USUAL_PAUSE };
                next_measurement = Instant::now() + least.max(began.elapsed() * 50);
            }
            was_low = is_low;
            let seconds_of_bytes =
                free.bytes.saturating_sub(self.reserve.bytes) as f64 / FASTEST_USE.bytes as f64;
            let seconds_of_files =
                free.files.saturating_sub(self.reserve.files) as f64 / FASTEST_USE.files as f64;
            let until_low = Duration::from_secs_f64(seconds_of_bytes.min(seconds_of_files));
            sleep(until_low.clamp(SHORTEST_PAUSE, USUAL_PAUSE)).await;
        }
    }

    /// Corrects the exit of a finished command for the state of the disk. A full disk is an error
    /// unless the command is blamed for filling it, because the failure says nothing about the
    /// work.
    pub async fn adjust_exit(
        &self,
        exit: Exit,
        mentioned_full_disk: bool,
    ) -> Result<Exit, SandboxError> {
        let exit = match &self.other_disk {
            Some(other_disk) => {
                other_disk
                    .adjust_for_disk(exit, mentioned_full_disk)
                    .await?
            }
            None => exit,
        };
        self.adjust_for_disk(exit, mentioned_full_disk).await
    }

    async fn adjust_for_disk(
        &self,
        exit: Exit,
        mentioned_full_disk: bool,
    ) -> Result<Exit, SandboxError> {
        if [Exit::Stopped, Exit::TimedOut].contains(&exit) {
            return Ok(exit);
        }
        let is_low = self.record_if_low(disk_usage::free_space(&self.temporary));
        let may_have_overrun = is_low || os::may_mean_file_too_large(exit);
        let has_overrun =
            exit == Exit::OverDisk || (may_have_overrun && self.has_written_too_much().await);
        let last_seen_low = *self.last_seen_low.lock();
        let was_full = last_seen_low.is_some() || is_below(self.free_at_start, MIN_FREE_SPACE);
        let has_met_full_disk = mentioned_full_disk && exit != Exit::SUCCESS && was_full;
        // If space came back when the command ended, the command was using it in unlinked files.
        let has_freed_the_disk =
            !is_low && last_seen_low.is_some_and(|seen| seen.elapsed() < USUAL_PAUSE);

        if self.is_blamed_for_full_disk
            && (has_overrun || (has_met_full_disk && has_freed_the_disk))
        {
            Ok(Exit::OverDisk)
        } else if has_met_full_disk || (has_overrun && was_full) {
            Err(SandboxError::DiskFull)
        } else if has_overrun {
            Ok(Exit::OverDisk)
        } else {
            Ok(exit)
        }
    }

    fn record_if_low(&self, free: DiskSpace) -> bool {
        let is_low = is_below(free, self.reserve);
        if is_low {
            *self.last_seen_low.lock() = Some(Instant::now());
        }
        is_low
    }

    /// Whether the command has exceeded its limit or nearly filled the disk. This walks all of the
    /// command's directories.
    async fn has_written_too_much(&self) -> bool {
        let monitor = self.clone();
        let measure = move || {
            let free = disk_usage::free_space(&monitor.temporary);
            monitor.record_if_low(free);
            let written: Vec<_> = monitor
                .dirs
                .iter()
                .map(|dir| disk_usage::space_since(dir, monitor.since))
                .collect();
            let written = |amount: fn(&DiskSpace) -> u64| written.iter().map(amount).sum::<u64>();
            // Other programs may be filling the disk. A command that wrote less than a third of the
            // space that was used up is left running.
            let has_used_up = |amount: fn(&DiskSpace) -> u64| {
                let used = amount(&monitor.free_at_start).saturating_sub(amount(&free));
                amount(&free) < amount(&monitor.reserve) && written(amount) >= used / 3
            };
            written(|space| space.bytes) >= monitor.limit_bytes
                || has_used_up(|space| space.bytes)
                || has_used_up(|space| space.files)
        };
        tokio::task::spawn_blocking(measure).await.unwrap_or(false)
    }
}

fn is_below(free: DiskSpace, needed: DiskSpace) -> bool {
    free.bytes < needed.bytes || free.files < needed.files
}
