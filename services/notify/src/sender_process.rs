//! The sender process, which reads notifications from standard input and sends each to its
//! receiver. It prints a line for each failure, and exits when its input is closed and it has
//! nothing left to send.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;
use std::{env, process, thread};

use ropewalk_render::escape_line;
use serde::{Deserialize, Serialize};
use tokio::runtime::{self, Handle};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::notification::Notification;
use crate::receiver::Receiver;

/// The first argument of a process that is to act as the sender.
pub(crate) const FLAG: &str = "--notification-sender";
/// How many notifications may be waiting for one receiver.
const MAX_QUEUED: usize = 10_000;
/// A notification that has not been sent within this time is dropped.
const MAX_AGE: Duration = Duration::from_mins(10);
/// The delay before a webhook's second try. It doubles with each further try, up to the limit.
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

/// One line of the sender's input.
#[derive(Serialize, Deserialize)]
pub(crate) struct SendRequest {
    pub receiver: Receiver,
    pub notification: Notification,
}

/// A notification, and the time after which it is dropped.
type Queued = (Notification, Instant);

/// Acts as the sender and exits, if this process was started as one. Otherwise returns at once.
///
/// Call this at the start of `main`, before the command line is parsed.
pub fn run_sender_if_requested() {
    if env::args_os().nth(1).is_none_or(|first| first != FLAG) {
        return;
    }
    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    // The runtime is not dropped, because that would wait for its blocking tasks.
    match &runtime {
        Ok(runtime) => {
            let handle = runtime.handle().clone();
            let (done, all_tasks) = tokio::sync::oneshot::channel();
            thread::spawn(move || done.send(queue_input(&handle)));
            runtime.block_on(async { all_tasks.await.unwrap_or_default().join_all().await });
        }
        Err(error) => report(&format!("notifications cannot be sent: {error}")),
    }
    process::exit(i32::from(runtime.is_err()));
}

/// Reads standard input to its end, and returns the tasks that send what it has read.
///
/// Each receiver has a queue and a task of its own. So a receiver gets its notifications in order,
/// and a slow receiver delays neither another receiver nor the process that writes the input.
fn queue_input(runtime: &Handle) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    let mut queues = BTreeMap::new();
    let input = serde_json::Deserializer::from_reader(io::stdin().lock());
    for request in input.into_iter::<SendRequest>().map_while(Result::ok) {
        let SendRequest {
            receiver,
            notification,
        } = request;
        let queue = queues.entry(receiver.clone()).or_insert_with(|| {
            let (queue, queued) = mpsc::channel(MAX_QUEUED);
            tasks.spawn_on(send_in_order(receiver.clone(), queued), runtime);
            queue
        });
        if let Err(full) = queue.try_send((notification, Instant::now() + MAX_AGE)) {
            let (notification, _) = full.into_inner();
            report_failure(&receiver, &notification, "too many are waiting for it");
        }
    }
    tasks
}

async fn send_in_order(receiver: Receiver, mut queued: mpsc::Receiver<Queued>) {
    while let Some((notification, deadline)) = queued.recv().await {
        if Instant::now() < deadline {
            send_with_retries(&receiver, &notification, deadline).await;
        } else {
            let cause = "the notifications before it took too long";
            report_failure(&receiver, &notification, cause);
        }
    }
}

async fn send_with_retries(receiver: &Receiver, notification: &Notification, deadline: Instant) {
    let mut backoff = FIRST_RETRY_DELAY;
    while let Err(error) = receiver.send(notification).await {
        let time_left = deadline.saturating_duration_since(Instant::now());
        let delay = error.retry_delay().map(|least| least.max(backoff));
        let Some(delay) = delay.filter(|delay| *delay < time_left) else {
            return report_failure(receiver, notification, &error.to_string());
        };
        if backoff == FIRST_RETRY_DELAY {
            report(&format!("{receiver} failed, and is tried again: {error}"));
        }
        tokio::time::sleep(delay).await;
        backoff = (2 * backoff).min(MAX_RETRY_DELAY);
    }
}

fn report_failure(receiver: &Receiver, notification: &Notification, cause: &str) {
    let run = notification.run.short();
    report(&format!(
        "{receiver} did not get a notification about run {run}: {cause}"
    ));
}

/// Errors are ignored, because the process that started this one may have exited.
fn report(problem: &str) {
    _ = writeln!(io::stdout(), "{}", escape_line(problem));
}
