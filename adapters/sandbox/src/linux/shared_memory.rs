//! Gives a command in the Landlock tier small System V shared memory segments of its own.
//!
//! PostgreSQL cannot start without one. The segments of the host are in the same namespace, so the
//! broker creates the command's segments itself, and lets the command use only those.

use libc::{IPC_CREAT, IPC_EXCL, IPC_PRIVATE, IPC_RMID, IPC_STAT};
use parking_lot::Mutex;
use rustix::io::Errno;

use super::suspended_call::{Reply, SuspendedCall};
use super::sys::SharedSegment;

/// The calls that [`SharedMemory::decide`] handles.
pub const CALLS: &[i64] = &[libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl];

/// The memory limit cannot see a segment that no process has attached, so segments are kept small.
/// A program that wants a larger one is told that the system has none, and most then use `mmap`.
const MAX_SEGMENT_BYTES: u64 = 64 << 10;
const MAX_SEGMENTS: usize = 64;

/// One command's segments, each with the key that the command chose for it.
#[derive(Default)]
pub struct SharedMemory(Mutex<Vec<(i32, SharedSegment)>>);

impl SharedMemory {
    /// Only numbers decide these calls, so another thread cannot change them after the check.
    pub fn decide(&self, call: &SuspendedCall) -> Result<Reply, Errno> {
        let [first, second, third, ..] = call.arguments();
        if call.number() == libc::SYS_shmget {
            let id = self.find_or_create(first as i32, second, third as i32)?;
            return Ok(Reply::Value(id.into()));
        }
        let mut segments = self.0.lock();
        let is_named = |(_, segment): &(i32, SharedSegment)| segment.id == first as i32;
        let position = segments.iter().position(is_named).ok_or(Errno::INVAL)?;
        match (call.number(), second as i32) {
            (libc::SYS_shmat, _) | (_, IPC_STAT) => Ok(Reply::Proceed),
            (_, IPC_RMID) => {
                segments.swap_remove(position);
                Ok(Reply::DONE)
            }
            _ => Err(Errno::PERM),
        }
    }

    fn find_or_create(&self, key: i32, bytes: u64, flags: i32) -> Result<i32, Errno> {
        let mut segments = self.0.lock();
        let has_flag = |flag| flags & flag != 0;
        match segments
            .iter()
            .find(|(own, _)| *own == key && key != IPC_PRIVATE)
        {
            Some(_) if has_flag(IPC_CREAT) && has_flag(IPC_EXCL) => Err(Errno::EXIST),
            Some((_, segment)) => Ok(segment.id),
            None if key != IPC_PRIVATE && !has_flag(IPC_CREAT) => Err(Errno::NOENT),
            None if bytes > MAX_SEGMENT_BYTES => Err(Errno::NOSYS),
            None if segments.len() == MAX_SEGMENTS => Err(Errno::NOSPC),
            None => {
                let segment = SharedSegment::create(bytes as usize)
                    .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOMEM))?;
                let id = segment.id;
                segments.push((key, segment));
                Ok(id)
            }
        }
    }
}
