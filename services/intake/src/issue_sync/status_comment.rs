//! Creates an issue's status comment at most once, and keeps it up to date.

use ropewalk_store::now_ms;
use ropewalk_topology::Digest;

use super::IssueSync;
use crate::error::PollError;
use crate::record::StatusComment;
use crate::rules::comments::{find_status_comment, marker};
use crate::rules::status::{self, Status};

/// For this long after a request that got no answer, the forge may still create the comment. It is
/// longer than a request may take.
const UNANSWERED_REQUEST_MS: u64 = 30_000;

impl IssueSync<'_> {
    /// Makes the status comment say `status`.
    pub(super) async fn publish(&mut self, status: &Status) -> Result<(), PollError> {
        let forge = self.repository.forge.kind();
        if let Some(text) = status::render(status, &self.record, forge) {
            let marker = marker(self.repository.service.caller(), self.record.label_event);
            if !self.write_comment(&format!("{marker}\n{text}")).await? {
                return Ok(());
            }
        }
        if self.record.end.is_some() && self.record.task.is_none() {
            self.record.is_settled = true;
            self.save().await?;
        }
        Ok(())
    }

    /// Returns whether the comment now has this text.
    async fn write_comment(&mut self, body: &str) -> Result<bool, PollError> {
        let digest = Digest::of(body);
        if self.record.comment.text == Some(digest) {
            return Ok(true);
        }
        let repository = self.repository;
        let mut id = self.record.comment.id;
        if id.is_none() {
            let listed = repository.forge.comments(self.number).await?;
            let account = repository.account().await?;
            id = find_status_comment(&listed, account, repository.service.caller());
        }
        let written = match id {
            Some(id) if self.edit_comment(id, body).await? => Some(id),
            _ => self.create_comment(body).await?,
        };
        if written.is_some() {
            self.record.comment = StatusComment {
                id: written,
                requested_at_ms: None,
                text: Some(digest),
            };
            self.save().await?;
        }
        Ok(written.is_some())
    }

    /// Returns false if someone has deleted the comment.
    async fn edit_comment(&mut self, id: u64, body: &str) -> Result<bool, PollError> {
        // If the answer to the request is lost, the comment may have either text.
        self.record.comment.text = None;
        self.save().await?;
        match self
            .repository
            .forge
            .edit_comment(self.number, id, body)
            .await
        {
            Ok(()) => Ok(true),
            Err(error) if error.is_not_found() => {
                self.record.comment = StatusComment::default();
                Ok(false)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Returns the new comment's id, or `None` if an earlier request may still create the comment.
    async fn create_comment(&mut self, body: &str) -> Result<Option<u64>, PollError> {
        let earlier = self.record.comment.requested_at_ms;
        if earlier.is_some_and(|time| now_ms().abs_diff(time) < UNANSWERED_REQUEST_MS) {
            return Ok(None);
        }
        self.record.comment.requested_at_ms = Some(now_ms());
        self.save().await?;
        self.repository.check_lease()?;
        match self
            .repository
            .forge
            .create_comment(self.number, body)
            .await
        {
            Ok(comment) => Ok(Some(comment.id)),
            Err(error) => {
                if !error.may_have_written() {
                    self.record.comment.requested_at_ms = None;
                    self.save().await?;
                }
                Err(error.into())
            }
        }
    }
}
