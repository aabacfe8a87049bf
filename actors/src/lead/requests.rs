//! Moves users' requests from the run's mailbox into its log, at a moment when that is safe.

use std::sync::Arc;

use ropewalk_store::{RequestId, RunClaim, Store};
use ropewalk_topology::{Approval, ApprovalError, Event, Role, Run, RunId, UserMessage, Verdict};

use super::LeadState;
use super::heartbeat::record_lost_supervisor;
use crate::error::Error;
use crate::journal::{Journal, LoadedLog};
use crate::redact_input::redact_answer;

/// A request in the run's mailbox.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Request {
    pub id: RequestId,
    /// The event that the user wants in the log.
    pub event: Event,
}

pub(super) async fn read_mailbox(store: &Store, run: &RunId) -> Result<Vec<Request>, Error> {
    let requests = store.requests(run).await?.into_iter();
    Ok(requests.map(|(id, event)| Request { id, event }).collect())
}

/// Records the requests in a claimed run's mailbox, without driving the run.
pub async fn record_requests(store: &Store, claim: RunClaim) -> Result<(), Error> {
    let log = LoadedLog::replay(&claim, store, &[]).await?;
    let journal = Journal::new(log, claim, store.clone(), None, Arc::new(|_| {}));
    record_all_requests(&journal, store).await?;
    journal.sync().await
}

/// Records the requests that were posted while nobody was driving the run. No actor may be running.
pub(crate) async fn record_all_requests(
    journal: &Arc<Journal>,
    store: &Store,
) -> Result<(), Error> {
    record_lost_supervisor(journal).await?;
    for request in read_mailbox(store, journal.claim().run()).await? {
        // The lead records such an approval once it has ended the attempt that was cut off.
        let has_to_wait = journal.read(|run| waits_for_owner(run, &request.event));
        if !has_to_wait && !is_for_delivery(journal, &request.event) {
            record_request(journal, store, request).await?;
        }
    }
    Ok(())
}

impl LeadState {
    /// Records the pending requests that are safe to record, and keeps the others for later.
    /// Returns whether it handled any.
    pub(super) async fn record_pending_requests(&mut self) -> Result<bool, Error> {
        let mut has_handled_any = false;
        for request in std::mem::take(&mut self.pending_requests) {
            if self.may_record(&request.event) {
                self.handled_requests.insert(request.id);
                self.report_if_replaced(&request.event)?;
                record_request(&self.context.journal, &self.store, request).await?;
                has_handled_any = true;
            } else {
                self.pending_requests.push(request);
            }
        }
        Ok(has_handled_any)
    }

    /// The merge gate and the consulted agents need a state that is not changing, so only a
    /// cancellation may interrupt them. Nothing may interrupt the evaluator.
    fn may_record(&self, request: &Event) -> bool {
        let journal = &self.context.journal;
        match request {
            Event::RunCancelled if journal.read(Run::is_cancelled) => true,
            Event::RunCancelled => !self.is_evaluating() && !is_for_delivery(journal, request),
            // These only mark a package. The lead acts on the mark when that is safe.
            Event::MessageSent(_) | Event::ChangeSubmitted { .. } => {
                !journal.read(Run::is_gate_closed)
            }
            // Such an approval is dropped, so it has nothing to wait for.
            _ if journal.read(|run| check_reviewed(run, request)).is_err() => true,
            _ if self.has_exclusive_child() => false,
            Event::PackagesDropped { .. } => self.busy_packages().is_empty(),
            _ => journal
                .read(|run| approval_in(run, request))
                .is_none_or(|approval| {
                    // An approval changes what its package and the paths' owners may write, so it has
                    // to wait until none of them has a running worker.
                    let busy = self.busy_packages();
                    let mut affected = approval.owners.iter().chain([&approval.package]);
                    !affected.any(|package| busy.contains(package))
                        && !journal.read(|run| waits_for_owner(run, request))
                }),
        }
    }

    /// Tells the user that an approval is dropped, if its package has had another attempt since.
    fn report_if_replaced(&self, request: &Event) -> Result<(), Error> {
        let journal = &self.context.journal;
        if let Err(cause) = journal.read(|run| check_reviewed(run, request))
            && journal.read(Run::verdict).is_none()
        {
            let notice = format!("an approval was not applied, because {cause}");
            journal.record_notice(&Role::Lead, notice)?;
        }
        Ok(())
    }
}

/// Fails if the request approves a change or a question that a later attempt has replaced.
fn check_reviewed(run: &Run, request: &Event) -> Result<(), ApprovalError> {
    match request {
        Event::AllowlistAmended {
            package,
            reviewed: Some(reviewed),
            ..
        }
        | Event::QuestionAnswered {
            package,
            reviewed: Some(reviewed),
            ..
        } => run.check_reviewed(package, *reviewed),
        _ => Ok(()),
    }
}

/// Returns what a request would grant, or `None` unless it is an approval that is still possible.
fn approval_in(run: &Run, request: &Event) -> Option<Approval> {
    match request {
        Event::AllowlistAmended { package, .. } => run.approval(package).ok(),
        Event::QuestionAnswered { package, paths, .. } => run.approval_of(package, paths).ok(),
        _ => None,
    }
}

/// Whether the request grants a path whose other owner has an attempt in progress.
fn waits_for_owner(run: &Run, request: &Event) -> bool {
    approval_in(run, request).is_some_and(|approval| run.running_owner(&approval).is_some())
        && !run.is_cancelled()
}

/// Whether the request cancels a verified run that a daemon is driving. That is too late to change
/// the verdict, but the request must stay in the mailbox, where the daemon looks before it delivers
/// the branch.
fn is_for_delivery(journal: &Journal, request: &Event) -> bool {
    let is_verified = |run: &Run| {
        let verdict = run.evaluation().map(|evaluation| evaluation.verdict);
        verdict == Some(Verdict::Verified) && !run.is_cancelled()
    };
    *request == Event::RunCancelled && journal.is_leased() && journal.read(is_verified)
}

/// Records a request, and removes it from the mailbox once it is durable.
///
/// A request that the run's rules reject has become obsolete, and is removed too. Its sender sees
/// from the log that it was not recorded.
async fn record_request(
    journal: &Arc<Journal>,
    store: &Store,
    request: Request,
) -> Result<(), Error> {
    let Request { id, mut event } = request;
    if event == Event::RunCancelled && journal.read(Run::is_cancelled) {
        return Ok(store.remove_request(id).await?);
    }
    // The sender has redacted the text, but may not know the secrets in this process's variables.
    if let Event::QuestionAnswered { answer, .. }
    | Event::MessageSent(UserMessage { text: answer, .. }) = &mut event
    {
        let run = journal.read(Run::clone);
        let typed = answer.clone();
        *answer = tokio::task::spawn_blocking(move || redact_answer(&run, &typed)).await?;
    }
    if let Err(error) = journal.record(&Role::Lead, event) {
        tracing::debug!(%error, "dropping a request that no longer applies");
    }
    journal.sync().await?;
    Ok(store.remove_request(id).await?)
}
