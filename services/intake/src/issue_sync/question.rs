//! Gives a maintainer's reply on the issue to the agent that has asked a question.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use ropewalk_runs::{ApproveRequest, LocalRunService, RunService, StoredRun};
use ropewalk_topology::{Digest, PackageId, text};

use super::IssueSync;
use crate::error::PollError;
use crate::record::ShownQuestion;
use crate::rules::comments::may_be_answer;

/// This is a little under the 100,000 bytes that an answer may have.
const MAX_ANSWER_BYTES: usize = 99_000;

impl IssueSync<'_> {
    /// Looks for an answer to the package's question, and returns whether the run has been given
    /// one.
    pub(super) async fn pass_on_answer(
        &mut self,
        stored: StoredRun,
        package: &PackageId,
        digest: Digest,
    ) -> Result<bool, PollError> {
        let repository = self.repository;
        let comments = repository.forge.comments(self.number).await?;
        let shown = self.task()?.question.filter(|shown| shown.digest == digest);
        // Whatever was written before the question is shown does not answer it.
        let after_comment = shown.map_or(u64::MAX, |shown| shown.after_comment);

        let mut can_write = HashMap::new();
        let mut replies = Vec::new();
        for comment in &comments {
            if !may_be_answer(comment, after_comment) {
                continue;
            }
            let author = &comment.author;
            if let Entry::Vacant(entry) = can_write.entry(author.id) {
                entry.insert(repository.has_write_access(author).await?);
            }
            if can_write[&author.id] {
                replies.push(comment.body.trim());
            }
        }
        if replies.is_empty() {
            let after_comment = comments.iter().map(|comment| comment.id).max();
            let latest = Some(ShownQuestion {
                digest,
                after_comment: after_comment.unwrap_or(0),
            });
            if latest != shown {
                self.task()?.question = latest;
                self.save().await?;
            }
            return Ok(false);
        }

        // The run takes only one answer for a digest, so sending it again after a crash is
        // harmless.
        let request = ApproveRequest {
            package: Some(package.to_string()),
            answer: Some(text::excerpt(&replies.join("\n\n"), MAX_ANSWER_BYTES)),
            no_writes: true,
            reviewed: [(package.to_string(), digest)].into(),
            ..ApproveRequest::default()
        };
        self.active_run = Some(stored.entry.clone());
        let approval = LocalRunService::prepare_approval(stored, request)?;
        repository.check_lease()?;
        repository.service.approve(approval).await?;
        Ok(true)
    }
}
