//! Hands out slots, which are pooled directories that hold a copy of a worktree's files.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ropewalk_types::Digest;
use tokio_util::sync::CancellationToken;

use crate::blocking::run_blocking;
use crate::error::{Result, WorktreeError};
use crate::run_context::RunContext;
use crate::storage::dir_lock::LockMode;
use crate::storage::layer_cache::{CacheBucket, CacheGuard};

/// About how fast a slot is filled. Installed dependencies are many small files, so this is far
/// below the speed of a disk.
const FILL_BYTES_PER_SECOND: f64 = 100e6;

/// A pool may have this many slots without any wait, so that one can be reset while one is in use.
const MIN_SLOTS: usize = 2;

/// Nobody waits longer than this for a slot that is in use.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Slots are locked with files, because other processes share them. So they have to be polled.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Takes a free slot from `pool`, or creates one. The slots of one pool contain mostly the same
/// files, so they are quick to update.
pub fn take_slot(
    context: &RunContext,
    pool: &str,
    stop: &CancellationToken,
) -> Result<Arc<CacheGuard>> {
    let bucket = bucket_of(context, pool, stop)?;
    // Waiting for a slot that is being reset is much faster than filling a new one.
    let free = free_slot(context, &bucket).or_else(|| {
        context.cleanup.wait();
        free_slot(context, &bucket)
    });
    let slot = free.map_or_else(|| bucket.add(LockMode::Exclusive), Ok)?;
    Ok(Arc::new(slot))
}

fn bucket_of(context: &RunContext, pool: &str, stop: &CancellationToken) -> Result<CacheBucket> {
    let key = Digest::of_parts([context.checkout_key, Digest::of(pool)]);
    context.layer_cache.bucket(key, stop)
}

fn free_slot(context: &RunContext, bucket: &CacheBucket) -> Option<CacheGuard> {
    let entries = bucket.list_entries::<()>();
    let lock = |(id, ()): &(PathBuf, ())| context.layer_cache.lock_entry(id, LockMode::Exclusive);
    entries.iter().find_map(lock).map(|(slot, ())| slot)
}

/// The slots for whole worktrees, which the tiers without overlays need.
///
/// Each slot is a full copy of the installed dependencies. So before the pool grows, a worktree
/// waits for a slot in use for as long as it would take to fill a new one.
#[derive(Default)]
pub struct WholeWorktreePool {
    /// How long it takes to fill a slot, once this run has filled or updated one.
    fill_time: Mutex<Option<Duration>>,
    /// Whoever holds this lock is about to find out `fill_time`.
    measuring: tokio::sync::Mutex<()>,
    /// Worktrees wait in line for this lock, so that only the first of them polls. It holds how
    /// long they have polled since the pool last grew, so that many short waits add up too.
    polling: tokio::sync::Mutex<Duration>,
    /// The slots that this run has used.
    used: Mutex<HashSet<PathBuf>>,
}

/// A slot from a [`WholeWorktreePool`].
pub struct TakenSlot<'a> {
    pub slot: Arc<CacheGuard>,
    _measuring: Option<tokio::sync::MutexGuard<'a, ()>>,
}

impl WholeWorktreePool {
    const NAME: &str = "plain";

    /// Takes a slot. Keep the result until the slot is filled and [`Self::record_size`] is called.
    pub async fn take(
        &self,
        context: &Arc<RunContext>,
        stop: &CancellationToken,
    ) -> Result<TakenSlot<'_>> {
        let taken = stop.run_until_cancelled(self.wait_for_slot(context, stop));
        taken.await.unwrap_or(Err(WorktreeError::Stopped))
    }

    async fn wait_for_slot(
        &self,
        context: &Arc<RunContext>,
        stop: &CancellationToken,
    ) -> Result<TakenSlot<'_>> {
        let measuring = self.measuring.lock().await;
        let fill_time = *self.fill_time.lock();
        let measuring = fill_time.is_none().then_some(measuring);
        let longest_wait = fill_time.unwrap_or_default().min(LONGEST_WAIT);
        let deadline = Instant::now() + longest_wait;
        let mut polled = self.polling.lock().await;
        loop {
            let may_grow = Instant::now() >= deadline
                || *polled >= longest_wait
                || self.used.lock().len() < MIN_SLOTS;
            if may_grow {
                *polled = Duration::ZERO;
            }
            let context = context.clone();
            let stop = stop.clone();
            let take = move || {
                if may_grow {
                    return take_slot(&context, Self::NAME, &stop).map(Some);
                }
                let bucket = bucket_of(&context, Self::NAME, &stop)?;
                Ok(free_slot(&context, &bucket).map(Arc::new))
            };
            if let Some(slot) = run_blocking(take).await? {
                self.used.lock().insert(slot.id());
                return Ok(TakenSlot {
                    slot,
                    _measuring: measuring,
                });
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            *polled += POLL_INTERVAL;
        }
    }

    /// Records how much a filled slot holds.
    pub fn record_size(&self, bytes: u64) {
        let seconds = bytes as f64 / FILL_BYTES_PER_SECOND;
        *self.fill_time.lock() = Some(Duration::from_secs_f64(seconds));
    }
}
