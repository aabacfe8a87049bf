//! Finds the receivers of each notification, and hands it to the sender process.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use ropewalk_actors::Error;
use ropewalk_runs::environment::variable;
use ropewalk_runs::policy;
use ropewalk_store::Store;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::notification::Notification;
use crate::notifier::NotificationSink;
use crate::receiver::Receiver;
use crate::sender_process::{FLAG, SendRequest};

/// How long an exiting process waits for the sender. A quick receiver has then been notified, or
/// its failure has been shown, even if the end of a container or a CI job kills the sender.
const EXIT_WAIT: Duration = Duration::from_millis(250);
/// How long an exiting process waits for a store that does not answer.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// The sink for the command in `$ROPEWALK_NOTIFY` and for the tenants' webhooks.
pub struct Dispatcher(mpsc::UnboundedSender<Message>);

enum Message {
    Send(Box<Notification>),
    Flush(oneshot::Sender<()>),
}

impl Dispatcher {
    /// Starts the dispatcher's task, so it must be called within a Tokio runtime.
    ///
    /// `program` is started as the sender when the first notification has a receiver, so its `main`
    /// must call [`run_sender_if_requested`](crate::run_sender_if_requested). `warn` shows the user
    /// a failure.
    pub fn start(store: Store, program: PathBuf, warn: fn(&str)) -> Self {
        let (sender, messages) = mpsc::unbounded_channel();
        let task = DispatchTask {
            store,
            program,
            warn,
            sender: None,
        };
        tokio::spawn(task.run(messages));
        Self(sender)
    }

    /// Hands the remaining notifications to the sender process, which outlives this process if a
    /// receiver is slow. Call this before the process exits.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        _ = self.0.send(Message::Flush(done));
        _ = tokio::time::timeout(FLUSH_TIMEOUT, flushed).await;
    }
}

impl NotificationSink for Dispatcher {
    fn send(&self, notification: Notification) {
        _ = self.0.send(Message::Send(Box::new(notification)));
    }
}

struct DispatchTask {
    store: Store,
    program: PathBuf,
    warn: fn(&str),
    sender: Option<SenderProcess>,
}

impl DispatchTask {
    async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) {
        while let Some(message) = messages.recv().await {
            match message {
                Message::Send(notification) => self.dispatch(*notification).await,
                Message::Flush(done) => {
                    if let Some(sender) = self.sender.take() {
                        sender.close().await;
                    }
                    _ = done.send(());
                }
            }
        }
    }

    async fn dispatch(&mut self, mut notification: Notification) {
        let warn = self.warn;
        let webhook = self.find_webhook(&mut notification).await;
        let webhook = webhook.unwrap_or_else(|error| {
            warn(&format!("the run's webhook cannot be looked up: {error}"));
            None
        });
        for receiver in Receiver::command().into_iter().chain(webhook) {
            let request = SendRequest {
                receiver,
                notification: notification.clone(),
            };
            if let Err(error) = self.hand_over(&request).await {
                warn(&format!("{} cannot be notified: {error}", request.receiver));
            }
        }
    }

    /// Fills in the notification's tenant, and returns that tenant's webhook.
    async fn find_webhook(
        &self,
        notification: &mut Notification,
    ) -> Result<Option<Receiver>, Error> {
        let job = self.store.entry(&notification.run).await?.job;
        if let Some(job) = &job {
            notification.tenant = job.tenant.clone();
        }
        let policy = policy::current(&self.store).await?;
        // Someone who shares the daemons' database need not have the daemons' variables, so a run
        // that was not submitted goes to the operator's webhook only if its URL is set.
        let settings = policy.webhooks.get(&notification.tenant);
        if job.is_none() && settings.is_some_and(|settings| variable(&settings.url_env).is_none()) {
            return Ok(None);
        }
        Ok(Receiver::webhook(&policy, &notification.tenant))
    }

    /// Starts a sender first, if there is none yet or if the last one has died.
    async fn hand_over(&mut self, request: &SendRequest) -> io::Result<()> {
        let json = serde_json::to_vec(request)?;
        if let Some(sender) = &mut self.sender
            && sender.write(&json).await.is_ok()
        {
            return Ok(());
        }
        let sender = SenderProcess::start(&self.program, self.warn)?;
        self.sender.insert(sender).write(&json).await
    }
}

struct SenderProcess {
    child: Child,
    /// Shows the failures that the sender prints. It ends when the sender exits.
    reader: JoinHandle<()>,
}

impl SenderProcess {
    /// The sender keeps none of this process's output open, and Ctrl-C does not reach it.
    fn start(program: &Path, warn: fn(&str)) -> io::Result<Self> {
        let mut child = Command::new(program)
            .arg0("ropewalk")
            .arg(FLAG)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let reader = tokio::spawn(async move {
            let mut lines = BufReader::new(stdout).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                warn(&line);
            }
        });
        Ok(Self { child, reader })
    }

    async fn write(&mut self, json: &[u8]) -> io::Result<()> {
        let stdin = self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        stdin.write_all(json).await
    }

    async fn close(mut self) {
        self.child.stdin = None;
        _ = tokio::time::timeout(EXIT_WAIT, self.reader).await;
    }
}
