//! Keeps track of how long a supervisor ran, in case it is killed while its agents are silent.
//!
//! The log has the time of each event, but not the time of a crash. So the supervisor advances the
//! time in the run's stored summary, and the next process copies that time into the log.

use std::time::Duration;

use ropewalk_topology::{Event, Role, Run};

use crate::error::Error;
use crate::journal::Journal;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(30);
/// The interval is the length of the silence divided by this, so a long silence needs few writes.
const SILENCE_PER_INTERVAL: u32 = 20;

/// Stores the time whenever the run has recorded nothing for a while. This never returns.
pub(super) async fn store_heartbeats(journal: &Journal) {
    let mut last_event_at_ms = journal.read(Run::last_at_ms);
    // The intervals are added up, so that a time in which the process was suspended does not count.
    let mut silence = Duration::ZERO;
    loop {
        let interval = (silence / SILENCE_PER_INTERVAL).clamp(MIN_INTERVAL, MAX_INTERVAL);
        tokio::time::sleep(interval).await;
        if last_event_at_ms != journal.read(Run::last_at_ms) {
            last_event_at_ms = journal.read(Run::last_at_ms);
            silence = Duration::ZERO;
            continue;
        }
        silence += interval;
        if let Err(error) = journal.store_heartbeat(silence.as_millis() as u64).await {
            tracing::debug!(%error, "the heartbeat could not be stored");
        }
    }
}

/// Records when the previous supervisor was last seen, if that was after its last event. This must
/// come before any other event, because each commit replaces the summary.
pub(super) async fn record_lost_supervisor(journal: &Journal) -> Result<(), Error> {
    if journal.read(|run| run.verdict().is_some() || run.last_at_ms().is_none()) {
        return Ok(());
    }
    let summary = journal.store().entry(journal.claim().run()).await?.summary;
    match summary.last_at_ms {
        Some(last_seen_at_ms) if summary.last_at_ms > journal.read(Run::last_at_ms) => {
            journal.record(&Role::Lead, Event::SupervisorLost { last_seen_at_ms })
        }
        _ => Ok(()),
    }
}
