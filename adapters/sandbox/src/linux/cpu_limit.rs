//! Limits a command to some of the machine's CPUs.

use std::io;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Chooses `count` of the CPUs that this process may use. Each call continues where the previous
/// one ended, so that commands are spread over the machine.
pub fn choose_cpus(count: NonZeroU32) -> io::Result<Vec<usize>> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let allowed = sched_getaffinity(None)?;
    let allowed: Vec<usize> = (0..CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .collect();
    let count = allowed.len().min(count.get() as usize);
    let first = NEXT.fetch_add(count, Ordering::Relaxed);
    let chosen = (first..first + count).map(|index| allowed[index % allowed.len()]);
    Ok(chosen.collect())
}

/// Lets this thread, and every process that it starts, run only on `cpus`.
pub fn restrict_to(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu);
    }
    Ok(sched_setaffinity(None, &set)?)
}
