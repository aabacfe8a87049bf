//! Reads facts about processes from `/proc`.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::OFlags;
use rustix::process::{Pid, getpid};

use crate::file_tree::children;

/// A snapshot of one process.
pub struct Process {
    pub id: i32,
    pub group: i32,
    pub parent: i32,
    pub threads: u64,
    resident_pages: u64,
}

impl Process {
    fn read(id: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        // The process name, in parentheses, may contain anything, so parsing starts after it. The
        // field numbers are those of proc_pid_stat(5).
        let fields: Vec<&str> = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?)
            .ok()?
            .split(' ')
            .collect();
        let field = |number: usize| fields.get(number - 2)?.parse::<u64>().ok();
        Some(Self {
            id,
            parent: field(4)? as i32,
            group: field(5)? as i32,
            threads: field(20)?,
            resident_pages: field(24)?,
        })
    }

    pub fn resident_bytes(&self) -> u64 {
        self.resident_pages * rustix::param::page_size() as u64
    }

    /// Returns this process's share of the memory that no file on disk backs.
    pub fn proportional_bytes(&self) -> u64 {
        match fs::read_to_string(format!("/proc/{}/smaps_rollup", self.id)) {
            Ok(totals) => {
                let kibibytes = |name| table_value(&totals, name).unwrap_or(0);
                (kibibytes("Pss_Anon:") + kibibytes("Pss_Shmem:")) * 1024
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => self.resident_bytes(),
            Err(_) => 0,
        }
    }
}

/// Returns the id of the process that a thread belongs to.
pub fn process_of_thread(thread: u32) -> Option<i32> {
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    table_value(&String::from_utf8_lossy(&status), "Tgid:").map(|id| id as i32)
}

/// Returns a path to the helper's open file, for calls that do not accept an `O_PATH` descriptor.
pub fn path_of(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Returns the link to the file behind one of a thread's descriptors, which may be `AT_FDCWD`.
pub fn descriptor_path(thread: Pid, descriptor: i32) -> PathBuf {
    match descriptor {
        libc::AT_FDCWD => format!("/proc/{thread}/cwd").into(),
        _ => format!("/proc/{thread}/fd/{descriptor}").into(),
    }
}

/// Returns the flags of one of a thread's descriptors, including `O_CLOEXEC`.
pub fn descriptor_flags(thread: Pid, descriptor: i32) -> Option<OFlags> {
    let info = fs::read_to_string(format!("/proc/{thread}/fdinfo/{descriptor}")).ok()?;
    let octal = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
    u32::from_str_radix(octal.trim(), 8)
        .ok()
        .map(OFlags::from_bits_retain)
}

/// Returns the number of a pseudo-terminal, if the thread's descriptor is its controlling side.
pub fn terminal_number(thread: Pid, descriptor: i32) -> Option<u64> {
    terminal_number_in(format!("/proc/{thread}/fdinfo/{descriptor}").as_ref())
}

fn terminal_number_in(descriptor_info: &Path) -> Option<u64> {
    table_value(&fs::read_to_string(descriptor_info).ok()?, "tty-index:")
}

/// Whether one of the helper's descendants has the controlling side of this pseudo-terminal.
pub fn command_controls_terminal(number: u64) -> bool {
    descendants()
        .iter()
        .flat_map(|process| children(format!("/proc/{}/fdinfo", process.id).as_ref()))
        .any(|info| terminal_number_in(&info) == Some(number))
}

/// Returns the number that follows `name` in a file such as `/proc/self/status`.
fn table_value(table: &str, name: &str) -> Option<u64> {
    table
        .lines()
        .find_map(|line| line.strip_prefix(name))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// Lists the children of this process, their children, and so on.
pub fn descendants() -> Vec<Process> {
    let mut by_parent: HashMap<i32, Vec<Process>> = HashMap::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for process in
        entries.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?))
    {
        by_parent.entry(process.parent).or_default().push(process);
    }
    let mut found = by_parent.remove(&getpid().as_raw_pid()).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(by_parent.remove(&parent.id).unwrap_or_default());
        next += 1;
    }
    found
}
