//! Starts the work when the label is added, and ends it when the label is removed or the issue is
//! closed.

use ropewalk_forges::{LabelledIssue, PullRequestState, TextSinceLabel};
use ropewalk_topology::Usd;

use super::{IssueSync, Trigger};
use crate::error::PollError;
use crate::record::{End, Purpose, RunRequest, Task};
use crate::rules::{comments, labelling, prompts};

impl IssueSync<'_> {
    /// Acts on what has happened to the label. Returns whether there may be more to do.
    pub(super) async fn follow_label(&mut self, trigger: Trigger) -> Result<bool, PollError> {
        if trigger == Trigger::NotListed && self.record.end.is_none() {
            if let Some(end) = self.why_not_listed().await? {
                self.end(end).await?;
            }
        } else if (trigger == Trigger::Listed || self.record.end.is_some())
            && let Some(labelled) = self.new_labelling(trigger).await?
        {
            // The label was removed in between, even if no poll saw that.
            if self.version.is_some() && self.record.end.is_none() {
                self.end(End::LabelRemoved).await?;
            }
            // The earlier run must have stopped first, or each of the two might open a pull
            // request.
            self.cancel_task().await?;
            if self.record.task.is_some() {
                return Ok(false);
            }
            self.start(labelled).await?;
        }
        Ok(self.version.is_some() && !self.record.is_settled)
    }

    pub(super) async fn end(&mut self, end: End) -> Result<(), PollError> {
        self.record.end = Some(end);
        self.save().await
    }

    async fn new_labelling(&self, trigger: Trigger) -> Result<Option<LabelledIssue>, PollError> {
        if trigger == Trigger::NotListed {
            return Ok(None);
        }
        let label = &self.repository.settings.label;
        let forge = &self.repository.forge;
        let labelled = forge.labelled_issue(self.number, label, self.record.label_event);
        Ok(labelled.await?.filter(|labelled| labelled.issue.is_open))
    }

    /// Returns `None` if the list was wrong, as when an issue has moved between two of its pages.
    async fn why_not_listed(&self) -> Result<Option<End>, PollError> {
        let issue = match self.repository.forge.issue(self.number).await {
            Ok(issue) if issue.number == self.number => issue,
            Err(error) if !error.is_not_found() => return Err(error.into()),
            _ => return Ok(Some(End::IssueGone)),
        };
        let end = if !issue.is_open {
            End::IssueClosed
        } else if !issue.has_label(&self.repository.settings.label) {
            End::LabelRemoved
        } else {
            return Ok(None);
        };
        // Merging the pull request closes the issue.
        let is_merged = self.pull_request_state().await? == Some(PullRequestState::Merged);
        Ok(Some(if is_merged { End::Merged } else { end }))
    }

    async fn pull_request_state(&self) -> Result<Option<PullRequestState>, PollError> {
        let Some(followed) = &self.record.pull_request else {
            return Ok(None);
        };
        let pull = self.read_pull_request(followed.number).await?;
        Ok(pull.map(|pull| pull.state))
    }

    /// Acts on a new addition of the label. A pull request that is still open gets new caps, and
    /// otherwise the issue gets a new run.
    async fn start(&mut self, labelled: LabelledIssue) -> Result<(), PollError> {
        if self.pull_request_state().await? != Some(PullRequestState::Open) {
            self.record.pull_request = None;
        }
        self.record.end = self.refusal(&labelled).await?;
        self.record.is_settled = false;
        self.record.label_event = labelled.event_id;
        self.record.labelled_by = labelled.labelled_by.login;
        match (self.record.end, &mut self.record.pull_request) {
            (Some(_), _) => {}
            (None, Some(followed)) => {
                followed.rounds = 0;
                followed.spent = Usd::ZERO;
                followed.failed.clear();
            }
            (None, None) => {
                let goal = RunRequest::Goal(prompts::goal(&labelled.issue));
                self.record.task = Some(Task::new(Purpose::Issue, goal));
            }
        }
        self.save().await
    }

    async fn refusal(&self, labelled: &LabelledIssue) -> Result<Option<End>, PollError> {
        let repository = self.repository;
        // The record is missing if the policy now has another URL or tenant for the repository, or
        // if the store is a new one.
        if self.version.is_none() {
            let listed = repository.forge.comments(self.number).await?;
            if comments::has_status_for(&listed, repository.account().await?, labelled.event_id) {
                return Ok(Some(End::HandledElsewhere));
            }
        }
        if !repository.has_write_access(&labelled.labelled_by).await? {
            return Ok(Some(End::LabelledWithoutWriteAccess));
        }
        if self.record.pull_request.is_some() {
            return Ok(None);
        }
        let author_can_write = labelled.text == TextSinceLabel::Unknown
            && repository.has_write_access(&labelled.issue.author).await?;
        Ok(labelling::refusal_of_text(labelled, author_can_write))
    }
}
