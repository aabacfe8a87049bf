//! Drives a run in a process of its own, so that the run outlives the process that started it.
//!
//! The caller starts Ropewalk's program again, writes a [`BackgroundTask`] to its standard input,
//! and reads one [`Reply`] from its standard output. The reply comes once the run has started, so
//! the caller still learns of a missing key or a missing sandbox. From then on, the two processes
//! share only the store.

use std::io::{self, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::pin::pin;
use std::process::{self, Stdio};
use std::time::{Duration, Instant};

use ropewalk_actors::{Assignment, Error, StartMode, record_requests, redact_answer};
use ropewalk_git::Repository;
use ropewalk_store::{NotificationTopic, Store};
use ropewalk_topology::{Event, Isolation, RunId, ValidatedRun};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::task::block_in_place;

use super::driver::{Driver, RequestRunner, WaitUntil, claim_run};
use crate::delivery;
use crate::environment::open_store;
use crate::service::RequestOutcome;
use crate::stored_run::StoredRun;

/// The argument of the first process, which only starts the second one and exits. The second
/// process is then no descendant of the caller, and survives a caller that kills its descendants.
const DETACH_FLAG: &str = "--detach-background-run";
/// The argument of the second process, which drives the run.
const DRIVE_FLAG: &str = "--drive-background-run";
/// A stored run that is slow to start, as when it pulls an image, counts as started after this.
const MAX_START_WAIT: Duration = Duration::from_secs(10);
/// The store reports each new event, so this only covers a lost notification.
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Says how to start the processes that drive runs in the background. Each process gets this
/// process's environment and working directory.
#[derive(Debug, Clone)]
pub struct BackgroundProcess {
    /// A program whose `main` calls [`BackgroundTask::read_if_requested`].
    pub program: PathBuf,
    /// The sandbox that the user asked for, or `None` for the best that the machine has.
    pub isolation: Option<Isolation>,
}

/// What one background process has to do.
#[derive(Serialize, Deserialize)]
pub struct BackgroundTask {
    run: RunId,
    isolation: Option<Isolation>,
    work: Work,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Work {
    /// Drive a run. `new` is `None` if the run is already stored.
    Drive {
        new: Option<Box<ValidatedRun>>,
        checkout: PathBuf,
        stops_after_draft: bool,
    },
    /// End a run that has a cancellation in its mailbox.
    FinishCancellation,
    /// Drive a submitted run if no daemon takes it.
    WaitForDaemon(WaitUntil),
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Started,
    Stopped,
    Failed {
        cause: String,
        hint: Option<String>,
        is_refusal: bool,
    },
}

impl BackgroundProcess {
    /// Gives up the assignment's claim, and has a new process claim and drive the run.
    pub(super) async fn drive(&self, assignment: Assignment) -> Result<RequestOutcome, Error> {
        let (new, stops_after_draft) = match assignment.start {
            StartMode::New(validated) => (Some(Box::new(validated)), false),
            StartMode::Draft(validated) => (Some(Box::new(validated)), true),
            StartMode::Stored => (None, false),
            StartMode::StoredDraft => (None, true),
        };
        let work = Work::Drive {
            new,
            checkout: assignment.repository.root().to_owned(),
            stops_after_draft,
        };
        assignment.claim.release_lock();
        self.start(assignment.claim.run(), work).await
    }

    /// Starts a process, and waits until it has begun or finished the work.
    pub(super) async fn start(&self, run: &RunId, work: Work) -> Result<RequestOutcome, Error> {
        let task = BackgroundTask {
            run: run.clone(),
            isolation: self.isolation,
            work,
        };
        let reply = self.exchange(&task).await.map_err(|error| {
            let cause = format!("cannot start the process for run {}: {error}", run.short());
            Error::fault(cause, "check this machine's limits on processes and memory")
                .with_source(error)
        })?;
        let source = None;
        match reply {
            Reply::Started => Ok(RequestOutcome::Pending),
            Reply::Stopped => Ok(RequestOutcome::Stopped),
            Reply::Failed {
                cause,
                hint,
                is_refusal: true,
            } => Err(Error::Refused {
                cause,
                hint,
                source,
            }),
            Reply::Failed { cause, hint, .. } => Err(Error::Fault {
                cause,
                hint,
                source,
            }),
        }
    }

    async fn exchange(&self, task: &BackgroundTask) -> io::Result<Reply> {
        let mut child = tokio::process::Command::new(&self.program)
            .arg0("ropewalk")
            .arg(DETACH_FLAG)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (mut stdin, stdout) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        stdin.write_all(&serde_json::to_vec(task)?).await?;
        drop(stdin);
        child.wait().await?;
        let line = tokio::io::BufReader::new(stdout)
            .lines()
            .next_line()
            .await?;
        let line = line.ok_or_else(|| io::Error::other("it ended without a reply"))?;
        Ok(serde_json::from_str(&line)?)
    }
}

impl BackgroundTask {
    /// Returns this process's task if a [`BackgroundProcess`] started it, and otherwise `None`.
    /// `program` is the path of this process's own program.
    ///
    /// Call this at the start of `main`, before the command line is parsed.
    pub fn read_if_requested(program: PathBuf) -> Option<io::Result<Self>> {
        let flag = std::env::args_os().nth(1)?;
        if flag == DETACH_FLAG {
            let mut command = process::Command::new(program);
            let spawned = command.arg0("ropewalk").arg(DRIVE_FLAG).spawn();
            process::exit(i32::from(spawned.is_err()));
        }
        (flag == DRIVE_FLAG).then(|| {
            // In a session of its own, the process gets no signal when the user's terminal closes.
            rustix::process::setsid()?;
            Ok(serde_json::from_reader(BufReader::new(io::stdin().lock()))?)
        })
    }

    /// The sandbox that the user asked for, or `None` for the best that the machine has.
    pub fn isolation(&self) -> Option<Isolation> {
        self.isolation
    }

    /// Carries out the task with a driver that works in this process, and replies to the caller.
    pub async fn perform(self, driver: Driver) {
        let outcome = match open_store().await {
            Ok(store) => self.work.perform(&store, &self.run, &driver).await,
            Err(error) => Err(error),
        };
        // If the work has replied already, nobody reads this second reply.
        send(&match outcome {
            Ok(()) => Reply::Stopped,
            Err(error) => Reply::Failed {
                cause: error.to_string(),
                hint: error.hint().map(str::to_owned),
                is_refusal: error.is_refusal(),
            },
        });
    }
}

impl Work {
    async fn perform(self, store: &Store, run: &RunId, driver: &Driver) -> Result<(), Error> {
        let Self::Drive {
            new,
            checkout,
            stops_after_draft,
        } = self
        else {
            let stored = &StoredRun::load(store, run).await?;
            let runner = RequestRunner {
                driver,
                store,
                stored,
            };
            if let Self::WaitForDaemon(until) = self {
                send(&Reply::Started);
                return runner.wait_for_daemon(until).await.map(drop);
            }
            return runner.finish_cancellation().await.map(drop);
        };

        let claim = claim_run(store, run).await?;
        let known_events = match new {
            Some(_) => 0,
            None => store.log(run).await?.0.len() as u64,
        };
        let start = match (new, stops_after_draft) {
            (Some(validated), false) => StartMode::New(*validated),
            (Some(validated), true) => StartMode::Draft(*validated),
            (None, false) => StartMode::Stored,
            (None, true) => StartMode::StoredDraft,
        };
        let assignment = Assignment::new(claim, start, Repository::discover(&checkout)?);
        let mut driving = pin!(async {
            driver.drive(store, assignment).await?;
            delivery::deliver_if_requested(store, &StoredRun::load(store, run).await?.run).await
        });
        tokio::select! {
            outcome = &mut driving => return outcome,
            () = wait_until_started(store, run, known_events) => send(&Reply::Started),
        }
        if let Err(error) = driving.await {
            record_failure(store, run, &error).await?;
        }
        Ok(())
    }
}

/// Waits until the store has a `RunStarted` event after the run's first `known_events` events.
async fn wait_until_started(store: &Store, run: &RunId, mut known_events: u64) {
    let began = Instant::now();
    let mut changes = store.subscribe(&[NotificationTopic::Log(run.clone())]);
    loop {
        // If the store fails, then so does the run, which reports the error.
        let records = store.records_after(run, known_events, 500).await;
        let records = records.unwrap_or_default();
        known_events += records.len() as u64;
        let mut events = records.iter().map(|record| &record.event);
        if events.any(|event| matches!(event, Event::RunStarted { .. }))
            || (known_events > 0 && began.elapsed() > MAX_START_WAIT)
        {
            return;
        }
        changes.wait(RECHECK_INTERVAL).await;
    }
}

/// A background process has no terminal, so its error becomes a notice in the run's report.
async fn record_failure(store: &Store, run: &RunId, error: &Error) -> Result<(), Error> {
    let mut text = format!("the run's background process stopped: {error}");
    if let Some(hint) = error.hint() {
        text += &format!("; {hint}");
    }
    let stored = StoredRun::load(store, run).await?;
    let text = block_in_place(|| redact_answer(&stored.run, &text));
    let claim = claim_run(store, run).await?;
    store
        .post_request(run, &Event::NoticeGiven { text })
        .await?;
    record_requests(store, claim).await
}

/// Errors are ignored, because the caller may have exited.
fn send(reply: &Reply) {
    if let Ok(line) = serde_json::to_string(reply) {
        _ = writeln!(io::stdout(), "{line}");
    }
}
