//! Hands trials to the daemons' queue, and waits until the daemons have run them.

use ropewalk_actors::{Error, store_hidden_files, trials_path};
use ropewalk_runs::{StoredRun, policy, remotes};
use ropewalk_store::{
    EnqueueOutcome, NotificationTopic, QueueState, QueuedJob, RequeueOutcome, Submission, now_ms,
};
use ropewalk_topology::{Digest, Event, EventRecord, Run, RunId, Tenant};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::trials::{StartKind, TrialStart, Trials};

/// Where the daemons find the repository of a submitted experiment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SubmitTarget {
    /// Only daemons that have a checkout at the same path as this one take the trials.
    Checkout,
    /// Each daemon fetches the bases from this URL.
    Remote(String),
}

impl Trials {
    /// Makes sure that any daemon can get at the bases and at the files of the hidden checks.
    pub(super) async fn prepare_submission(&self, target: &SubmitTarget) -> Result<(), Error> {
        if let SubmitTarget::Remote(url) = target {
            block_in_place(|| self.require_bases_on(url))?;
        }
        let plans = Vec::from_iter(self.plans.all_plans());
        store_hidden_files(&self.store, &self.id, &plans).await
    }

    fn require_bases_on(&self, url: &str) -> Result<(), Error> {
        let clone = remotes::open(&self.store, url)?.repository;
        for base in self.bases.values() {
            if !clone.has_commit(&base.commit)? {
                return Err(Error::refused(
                    format!("the base {:.10} is not on {url}", base.commit),
                    "push it to a branch there, so that the daemons can fetch it",
                ));
            }
        }
        Ok(())
    }

    /// If the experiment is submitted, this queues those of the trials that are new. One daemon
    /// then starts all of them at the same moment.
    pub(super) async fn submit_new(&self, starts: Vec<TrialStart>) -> Result<(), Error> {
        let Some(target) = &self.submit_to else {
            return Ok(());
        };
        let mut new_runs = Vec::new();
        for start in starts.iter().filter(|start| start.kind == StartKind::New) {
            let record =
                EventRecord::first(self.id.run(&start.slot), self.new_run(start), now_ms());
            new_runs.push((Run::from_first_event(&record)?, record));
        }
        if new_runs.is_empty() {
            return Ok(());
        }
        let job = self.job_for(target);
        let filed_under = trials_path(self.repository.common_dir());
        let submissions: Vec<_> = new_runs
            .iter()
            .map(|(run, first_record)| Submission {
                first_record,
                run,
                job: &job,
                repository: &filed_under,
                key: None,
                content: Digest::of(run.id().as_str()),
            })
            .collect();
        let policy = policy::current(&self.store).await?;
        match self.store.enqueue_together(&submissions, &policy).await? {
            EnqueueOutcome::Full { limit } => Err(Error::refused(
                format!("the queue is full, at its limit of {limit} runs"),
                "run the file again later, or with fewer jobs",
            )),
            _ => Ok(()),
        }
    }

    fn job_for(&self, target: &SubmitTarget) -> QueuedJob {
        let remote = match target {
            SubmitTarget::Checkout => None,
            SubmitTarget::Remote(url) => Some(url.clone()),
        };
        let checkout = || self.repository.root().to_string_lossy().into_owned();
        QueuedJob {
            tenant: Tenant::operator(),
            repository: remote.clone().unwrap_or_else(checkout),
            priority: 0,
            remote,
            pull_request: None,
        }
    }

    /// Puts a trial that was submitted before back in the queue.
    pub(super) async fn requeue(
        &self,
        stored: &StoredRun,
        job: &QueuedJob,
        request: Option<Event>,
    ) -> Result<(), Error> {
        let policy = policy::current(&self.store).await?;
        let requeue = self
            .store
            .requeue(&stored.run, job, request.as_slice(), &policy);
        match requeue.await? {
            RequeueOutcome::Stored => Ok(()),
            RequeueOutcome::OverDailyCap => Err(Error::refused(
                "the daily spending cap leaves no room for a trial's budget",
                "run the file again later",
            )),
        }
    }

    /// Waits until a trial has left the queue. If `interrupt` is cancelled first, the trial stays
    /// with the daemons.
    pub(super) async fn wait_for_daemons(
        &self,
        run: &RunId,
        interrupt: &CancellationToken,
    ) -> Result<(), Error> {
        let mut changes = self.store.subscribe(&[NotificationTopic::Queue]);
        while !interrupt.is_cancelled() {
            match self.store.entry(run).await?.queue_state {
                None => break,
                Some(QueueState::SetAside { reason }) => {
                    return Err(Error::fault(
                        format!("the daemons have set trial {} aside: {reason}", run.short()),
                        "once that is put right, run the file again to go on",
                    ));
                }
                Some(_) => _ = interrupt.run_until_cancelled(changes.changed()).await,
            }
        }
        Ok(())
    }
}
