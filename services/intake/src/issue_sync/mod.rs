//! Brings one issue up to date: its record, its run, its pull request and its status comment.
//!
//! Every step is safe to take again after a crash. What is to happen is stored first, a run has an
//! idempotency key, and a comment is looked for before it is created.

mod label;
mod pull_request;
mod question;
mod status_comment;
mod task;

use ropewalk_store::{RecordVersion, RunEntry, VersionedRecord};

use crate::error::PollError;
use crate::record::IssueRecord;
use crate::repository::WatchedRepository;
use crate::rules::status::Status;

/// Why an issue is being looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trigger {
    /// It is among the repository's open issues that have the label.
    Listed,
    /// It has a record, and is not among those issues.
    NotListed,
    /// The state of its run has changed.
    RunChanged,
}

/// The result of one step.
enum Step {
    /// The record has changed, and another step may follow at once.
    Again,
    /// Nothing more can be done for now.
    Done(Status),
}

/// One look at one issue.
pub(crate) struct IssueSync<'a> {
    repository: &'a WatchedRepository,
    number: u64,
    record: IssueRecord,
    /// `None` until the record has been stored.
    version: Option<RecordVersion>,
    /// The entry of a run whose next change should be acted on without waiting for a poll.
    active_run: Option<RunEntry>,
}

impl<'a> IssueSync<'a> {
    /// Takes every step that is due. Returns the entry of the issue's run if that is still active.
    #[tracing::instrument(level = "debug", skip(repository), fields(url = repository.url))]
    pub async fn run(
        repository: &'a WatchedRepository,
        number: u64,
        trigger: Trigger,
    ) -> Result<Option<RunEntry>, PollError> {
        let mut sync = Self {
            repository,
            number,
            record: IssueRecord::default(),
            version: None,
            active_run: None,
        };
        if let Some(stored) = sync.read_record().await? {
            sync.record = stored.value;
            sync.version = Some(stored.version);
        }
        if sync.follow_label(trigger).await? {
            let status = sync.advance().await?;
            sync.publish(&status).await?;
        }
        Ok(sync.active_run)
    }

    async fn advance(&mut self) -> Result<Status, PollError> {
        loop {
            if let Step::Done(status) = self.step().await? {
                return Ok(status);
            }
        }
    }

    async fn step(&mut self) -> Result<Step, PollError> {
        if let Some(end) = self.record.end {
            self.cancel_task().await?;
            return Ok(Step::Done(Status::Ended(end)));
        }
        match &self.record.pull_request {
            Some(followed) => self.follow_pull_request(followed.number).await,
            None => self.advance_task(None).await,
        }
    }

    async fn read_record(&self) -> Result<Option<VersionedRecord<IssueRecord>>, PollError> {
        let kind = self.repository.record_kind();
        let key = self.number.to_string();
        Ok(self.repository.store().get(&kind, &key).await?)
    }

    /// Stores the record, unless another daemon has changed it since it was read.
    async fn save(&mut self) -> Result<(), PollError> {
        self.repository.check_lease()?;
        let kind = self.repository.record_kind();
        let key = self.number.to_string();
        let store = self.repository.store();
        let is_written = store
            .compare_and_swap(&kind, &key, self.version, &self.record)
            .await?;
        match self.read_record().await? {
            Some(stored) if is_written && stored.value == self.record => {
                self.version = Some(stored.version);
                Ok(())
            }
            _ => Err(PollError::TakenOver),
        }
    }

    fn log(&self, news: &str) {
        let name = self.repository.forge.repository();
        (self.repository.log)(&format!("issue {name}#{}: {news}", self.number));
    }
}
