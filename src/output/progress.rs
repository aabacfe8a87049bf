//! Shows a run's progress: a live table on a terminal, and plain log lines elsewhere.
//!
//! The display runs on its own thread, and applies events to its own copy of the run. A slow
//! terminal therefore never slows down an actor.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ropewalk_actors::{RunUpdate, RunWatcher};
use ropewalk_render::{escape_line, is_shown_in_progress, log_line, overlap_reason};
use ropewalk_runs::{RunService, WatchOptions, WatchUpdate};
use ropewalk_topology::{Event, EventRecord, Role, Run, RunId, text};
use tokio::task::JoinHandle;

use super::item_progress::ItemProgress;
use super::live::can_redraw;
use super::progress_table::{FRAME_INTERVAL, ProgressTable};
use super::status;

const MAX_OVERLAPS_LISTED: usize = 20;
/// How long the display waits before it starts to watch a run's live state, or tries that again.
const WATCH_DELAY: Duration = Duration::from_millis(500);

enum Message {
    Opened(Box<Run>),
    Recorded(Box<EventRecord>),
    Activity(Role, String),
    /// The number of files that a role's agent has changed so far.
    FilesChanged(Role, usize),
    /// A line that is about the wait, and not about one of the run's events.
    Note(String),
    Finished,
}

/// A handle to the thread that shows a run's progress.
pub struct Progress {
    sender: mpsc::Sender<Message>,
    thread: JoinHandle<()>,
}

impl Progress {
    /// Starts the display, and returns it with the watcher that sends a run's updates to it.
    pub fn start() -> (Self, RunWatcher) {
        let (sender, messages) = mpsc::channel();
        let is_live = can_redraw();
        let watcher_sender = sender.clone();
        let watcher = Arc::new(move |update: RunUpdate| {
            let message = match update {
                RunUpdate::Image(line) => return status(line),
                RunUpdate::Opened(run) => Message::Opened(Box::new(run.clone())),
                RunUpdate::Recorded(record) => Message::Recorded(Box::new(record.clone())),
                RunUpdate::Activity(role, line) if is_live => {
                    Message::Activity(role.clone(), line.to_owned())
                }
                RunUpdate::Activity(..) => return,
            };
            _ = watcher_sender.send(message);
        });
        let thread = tokio::task::spawn_blocking(move || display(&messages, is_live));
        (Self { sender, thread }, watcher)
    }

    /// Waits for `work`, and meanwhile shows the action and the number of changed files of each of
    /// the run's agents. Without a terminal, nothing is asked of `service`.
    pub async fn with_live_state<T>(
        &self,
        service: &dyn RunService,
        run: &RunId,
        work: impl Future<Output = T>,
    ) -> T {
        let mut show = |update| {
            let message = match update {
                WatchUpdate::Edits(update) => Some(Message::FilesChanged(
                    update.session.role,
                    update.edits.file_count,
                )),
                WatchUpdate::Output(output) => {
                    let role = output.session.role;
                    output.action.map(|action| Message::Activity(role, action))
                }
                WatchUpdate::CaughtUp | WatchUpdate::Event(_) => None,
            };
            _ = message.map(|message| self.sender.send(message));
            ControlFlow::Continue(())
        };
        let watch = async {
            let options = WatchOptions {
                follow: true,
                after: Some(u64::MAX),
                ..WatchOptions::default()
            };
            // The first try fails if the run has not reached the store yet.
            loop {
                tokio::time::sleep(WATCH_DELAY).await;
                if let Err(error) = service.watch(run, options.clone(), &mut show).await {
                    tracing::debug!(%error, "the run's live state cannot be read");
                }
            }
        };
        tokio::select! {
            result = work => result,
            never = watch, if can_redraw() => never,
        }
    }

    /// Prints a line that stays on the screen.
    pub fn note(&self, line: String) {
        _ = self.sender.send(Message::Note(line));
    }

    /// Waits until all updates have been shown and the live table has been cleared.
    pub async fn finish(self) {
        _ = self.sender.send(Message::Finished);
        _ = self.thread.await;
    }
}

fn display(messages: &mpsc::Receiver<Message>, is_live: bool) {
    let mut run = loop {
        match messages.recv() {
            Ok(Message::Opened(run)) => break run,
            Ok(Message::Note(line)) => status(&line),
            _ => return,
        }
    };
    let mut table = is_live.then(ProgressTable::new);
    let mut items = ItemProgress::default();
    loop {
        match messages.recv_timeout(FRAME_INTERVAL) {
            Ok(Message::Recorded(record)) => {
                _ = run.apply(&record);
                let text = if ItemProgress::handles(&run, &record) {
                    items.text(&run, &record, is_live)
                } else {
                    permanent_text(&run, &record, is_live)
                };
                if let Some(text) = text {
                    print_permanently(table.as_ref(), text.trim_end());
                }
                if let Some(table) = &mut table {
                    table.update(&record);
                }
            }
            Ok(Message::Activity(role, line)) => {
                if let Some(table) = &mut table {
                    table.set_activity(role, line);
                }
            }
            Ok(Message::FilesChanged(role, count)) => {
                if let Some(table) = &mut table {
                    table.set_files_changed(role, count);
                }
            }
            Ok(Message::Note(line)) => print_permanently(table.as_ref(), &line),
            Ok(Message::Opened(_)) | Err(RecvTimeoutError::Timeout) => {}
            Ok(Message::Finished) | Err(RecvTimeoutError::Disconnected) => return,
        }
        if let Some(table) = &mut table {
            table.draw(&run);
        }
    }
}

fn print_permanently(table: Option<&ProgressTable>, text: &str) {
    match table {
        Some(table) => table.print_above(text),
        None => status(text),
    }
}

/// Returns the text to print for a record. Above the live table, only problems are printed.
fn permanent_text(run: &Run, record: &EventRecord, is_live: bool) -> Option<String> {
    match &record.event {
        Event::RunStarted { .. } => Some(introduction(run)),
        event if is_shown_in_progress(event) && (!is_live || is_problem(event)) => {
            Some(log_line(run, record))
        }
        _ => None,
    }
}

/// Names the run, and lists the dependencies that were added because write patterns overlap.
fn introduction(run: &Run) -> String {
    let plan = run.plan();
    let goal = escape_line(text::first_line(&plan.goal, 200));
    let mut lines = vec![format!("run {}: {goal}", run.id().short())];
    lines.extend(
        plan.images()
            .map(|image| escape_line(format!("image {image}"))),
    );
    for overlap in plan.overlaps.iter().take(MAX_OVERLAPS_LISTED) {
        let reason = overlap_reason(overlap.path.as_ref());
        let line = format!("{} needs {}, {reason}", overlap.later, overlap.earlier);
        lines.push(escape_line(line));
    }
    if plan.overlaps.len() > MAX_OVERLAPS_LISTED {
        let more = plan.overlaps.len() - MAX_OVERLAPS_LISTED;
        lines.push(format!(
            "and {more} more such needs, which `ropewalk check` lists"
        ));
    }
    lines.join("\n")
}

fn is_problem(event: &Event) -> bool {
    matches!(
        event,
        Event::NoticeGiven { .. }
            | Event::WorkerPanicked { .. }
            | Event::RunHalted { .. }
            | Event::AnswerRefused { .. }
            | Event::AttemptFailed { .. }
            | Event::PackagesSentBack { .. }
            | Event::ConflictOrdered { .. }
    )
}
