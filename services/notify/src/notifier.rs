//! Decides which of a run's events call for a notification.

use std::sync::Arc;

use ropewalk_actors::{CommitListener, RunObserver};
use ropewalk_store::{RunSummary, WaitsFor};
use ropewalk_topology::{Event, EventRecord, Run, Verdict};

use crate::notification::Notification;

/// Somewhere that notifications go.
pub trait NotificationSink: Send + Sync {
    /// Takes a notification. The engine calls this directly, so it must not block.
    fn send(&self, notification: Notification);
}

/// Observes runs, and sends their notifications to a sink. An experiment's trials send none.
pub struct Notifier(Arc<dyn NotificationSink>);

impl Notifier {
    /// Makes a notifier that sends to `sink`.
    pub fn new(sink: Arc<dyn NotificationSink>) -> Self {
        Self(sink)
    }
}

impl RunObserver for Notifier {
    fn run_opened(&self, run: &Run, _: &[EventRecord]) -> Option<CommitListener> {
        if run.trial().is_some() {
            return None;
        }
        let sink = self.0.clone();
        let mut tracker = RunTracker::new(run);
        Some(Box::new(move |records, summary| {
            for notification in tracker.read(records, summary) {
                sink.send(notification);
            }
        }))
    }

    fn run_stopped_by_fault(&self, summary: &RunSummary, cause: &str) {
        if summary.trial.is_none() {
            self.0.send(Notification::halted(summary, cause));
        }
    }
}

/// What has to be remembered between the batches of one run's events.
struct RunTracker {
    /// What the user has already been told that the run is waiting for.
    waits_for: Option<WaitsFor>,
    halt_cause: Option<String>,
    branch: Option<String>,
}

impl RunTracker {
    /// The process that stored the run's earlier events has sent their notifications.
    fn new(run: &Run) -> Self {
        Self {
            waits_for: RunSummary::from(run).waits_for,
            halt_cause: None,
            branch: run.branch().map(str::to_owned),
        }
    }

    /// Returns the notifications for a batch. `summary` describes the run after that batch.
    fn read(&mut self, records: &[EventRecord], summary: &RunSummary) -> Vec<Notification> {
        let mut has_finished = false;
        for record in records {
            match &record.event {
                Event::RunHalted { cause, .. } => {
                    self.halt_cause.get_or_insert_with(|| cause.clone());
                }
                Event::PublishStarted { branch, .. } => self.branch = Some(branch.clone()),
                Event::RunFinished => has_finished = true,
                _ => {}
            }
        }

        let mut notifications = Vec::new();
        if summary.waits_for != self.waits_for {
            self.waits_for = summary.waits_for.clone();
            if let Some(waits_for) = &self.waits_for {
                notifications.push(Notification::needs_you(summary, waits_for));
            }
        }
        if has_finished && let Some(verdict) = summary.verdict {
            notifications.push(match self.halt_cause.take() {
                // A cancellation overrides a halt.
                Some(cause) if verdict != Verdict::Cancelled => {
                    Notification::halted(summary, &cause)
                }
                _ => Notification::finished(summary, verdict, self.branch.as_deref()),
            });
        }
        notifications
    }
}
