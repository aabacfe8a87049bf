//! Implements [`RunService`] by calling a daemon's HTTP API.

mod connection;
mod events;
mod watch;

use async_trait::async_trait;
use reqwest::header::ACCEPT;
use reqwest::{Method, Url};
use ropewalk_actors::{Error, RunUpdate, RunWatcher};
use ropewalk_render::{escape_line, json_document};
use ropewalk_store::{RunEntry, Store};
use ropewalk_topology::{EventRecord, Run, RunId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::connection::{Connection, read_json, unreadable};
pub use self::connection::{RATE_LIMIT_HEADER, http_client, innermost_cause, retry_after};
use self::events::ReadUntil;
use crate::approval::PreparedApproval;
use crate::diff::RunDiff;
use crate::environment::variable;
use crate::error::ServiceError;
use crate::export::{self, ExportedFiles};
use crate::queue_status::QueueStatus;
use crate::report::{ReportOptions, RunReport, RunStatus};
use crate::requests::{
    ApproveRequest, CancelPackageRequest, ListResponse, PauseRequest, PullRequestOptions,
    RebaseRequest, ResumeRequest, ReviseRequest, SubmitBody, SubmitRequest, SubmitResponse,
    TellRequest,
};
use crate::service::{DerivedRun, ListScope, RequestOutcome, RunLog, RunService};
use crate::watch::{WatchCallback, WatchOptions};

/// The runs on a daemon, as the holder of one token sees them.
pub struct HttpRunService {
    connection: Connection,
}

impl HttpRunService {
    /// Makes a client for the daemon at `$ROPEWALK_URL`, with the token in `$ROPEWALK_TOKEN`.
    /// Returns `None` if no URL is set.
    pub fn from_environment() -> Result<Option<Self>, Error> {
        let Some(url) = variable("ROPEWALK_URL") else {
            return Ok(None);
        };
        let url = match Url::parse(&url) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            _ => {
                return Err(Error::refused(
                    "ROPEWALK_URL is not a URL",
                    "write it as https://host:port",
                ));
            }
        };
        let token = variable("ROPEWALK_TOKEN").ok_or_else(|| {
            Error::refused(
                "ROPEWALK_URL is set, but ROPEWALK_TOKEN is not",
                "ask the operator for a token",
            )
        })?;
        Ok(Some(Self {
            connection: Connection::new(url, token)?,
        }))
    }

    /// Fetches the report of the run whose id starts with `prefix`, in the given media type.
    async fn fetch_report(&self, prefix: &str, media_type: &str) -> Result<String, Error> {
        let request = self.connection.request(Method::GET, &[prefix], None);
        let response = self
            .connection
            .send(request.header(ACCEPT, media_type))
            .await?;
        response.text().await.map_err(unreadable)
    }

    /// Asks for a revision or a rebase, as `action` says.
    async fn derive(
        &self,
        run: &RunId,
        action: &str,
        request: &impl Serialize,
    ) -> Result<DerivedRun, Error> {
        let response = self
            .connection
            .post(&[run.as_str(), action], request)
            .await?;
        Ok(DerivedRun {
            run: read_json::<SubmitResponse>(response).await?.run,
            outcome: RequestOutcome::Pending,
        })
    }

    async fn fetch_json_report(&self, prefix: &str) -> Result<(Value, RunStatus), Error> {
        let invalid = |error: serde_json::Error| {
            Error::fault(
                format!("the daemon's report cannot be read: {error}"),
                "check ROPEWALK_URL",
            )
            .with_source(error)
        };
        let text = self.fetch_report(prefix, "application/json").await?;
        let report: Value = serde_json::from_str(&text).map_err(invalid)?;
        let status = RunStatus::deserialize(&report).map_err(invalid)?;
        Ok((report, status))
    }
}

#[async_trait]
impl RunService for HttpRunService {
    async fn submit(&self, request: SubmitRequest) -> Result<SubmitResponse, ServiceError> {
        let response = self
            .connection
            .post(&[], &SubmitBody::from(request))
            .await?;
        Ok(read_json(response).await?)
    }

    async fn list(&self, _: ListScope, limit: u32) -> Result<Vec<RunEntry>, ServiceError> {
        let response = self
            .connection
            .get(&[], Some(&format!("limit={limit}")))
            .await?;
        Ok(read_json::<ListResponse>(response).await?.runs)
    }

    async fn find(&self, prefix: Option<&str>) -> Result<RunId, ServiceError> {
        if let Some(prefix) = prefix {
            let (_, status) = self.fetch_json_report(prefix).await?;
            return Ok(status.run);
        }
        let latest = self.list(ListScope::All, 1).await?.pop().ok_or_else(|| {
            Error::refused(
                "you have no run on this daemon",
                "`ropewalk submit` queues one",
            )
        })?;
        Ok(latest.summary.run)
    }

    async fn log(&self, run: &RunId) -> Result<RunLog, ServiceError> {
        let mut records = Vec::new();
        events::read(&self.connection, run, ReadUntil::EndOfLog, |record| {
            records.push(record)
        })
        .await?;
        let run = Run::replay(&records).map_err(Error::from)?;
        Ok(RunLog { run, records })
    }

    async fn watch(
        &self,
        run: &RunId,
        options: WatchOptions,
        on_update: WatchCallback<'_>,
    ) -> Result<(), ServiceError> {
        Ok(watch::read(&self.connection, run, &options, on_update).await?)
    }

    async fn diff(&self, run: &RunId, package: Option<&str>) -> Result<RunDiff, ServiceError> {
        let query = watch::query_string(&[("package", package)]);
        let request = || {
            self.connection
                .request(Method::GET, &[run.as_str(), "diff"], Some(&query))
        };
        let mut diff: RunDiff = read_json(self.connection.send(request()).await?).await?;
        // JSON cannot hold a patch that is not UTF-8, so such a patch is fetched again as it is.
        let is_lossy = String::from_utf8_lossy(&diff.patch).contains(char::REPLACEMENT_CHARACTER);
        if is_lossy && diff.running.is_none() {
            let response = self
                .connection
                .send(request().header(ACCEPT, "text/x-diff"))
                .await?;
            diff.patch = response.bytes().await.map_err(unreadable)?.into();
        }
        Ok(diff)
    }

    async fn report(&self, run: &RunId, options: ReportOptions) -> Result<RunReport, ServiceError> {
        let (report, status) = self.fetch_json_report(run.as_str()).await?;
        // The content is escaped again here, so that a daemon cannot control the user's terminal.
        let content = if options.as_json {
            json_document(&report)
        } else {
            let text = self.fetch_report(run.as_str(), "text/plain").await?;
            text.lines().map(|line| escape_line(line) + "\n").collect()
        };
        Ok(RunReport {
            content,
            status,
            quarantine: None,
        })
    }

    async fn export(&self, run: &RunId) -> Result<ExportedFiles, ServiceError> {
        let response = self.connection.get(&[run.as_str(), "export"], None).await?;
        let archive = response.bytes().await.map_err(unreadable)?;
        Ok(export::from_tar(&archive).map_err(unreadable)?)
    }

    async fn follow(&self, run: &RunId, watcher: RunWatcher) -> Result<(), ServiceError> {
        // The stream starts with the log's first event, which is the only one that opens a run.
        let on_record = |record: EventRecord| match Run::from_first_event(&record) {
            Ok(run) => watcher(RunUpdate::Opened(&run)),
            Err(_) => watcher(RunUpdate::Recorded(&record)),
        };
        Ok(events::read(&self.connection, run, ReadUntil::RunStops, on_record).await?)
    }

    async fn cancel(&self, run: &RunId) -> Result<RequestOutcome, ServiceError> {
        self.connection.post(&[run.as_str(), "cancel"], &()).await?;
        Ok(RequestOutcome::Pending)
    }

    async fn cancel_package(
        &self,
        run: &RunId,
        package: &str,
    ) -> Result<RequestOutcome, ServiceError> {
        let request = CancelPackageRequest {
            package: package.to_owned(),
        };
        self.connection
            .post(&[run.as_str(), "cancel-package"], &request)
            .await?;
        Ok(RequestOutcome::Pending)
    }

    async fn tell(
        &self,
        run: &RunId,
        request: TellRequest,
    ) -> Result<RequestOutcome, ServiceError> {
        self.connection
            .post(&[run.as_str(), "tell"], &request)
            .await?;
        Ok(RequestOutcome::Pending)
    }

    async fn revise(
        &self,
        run: &RunId,
        request: ReviseRequest,
    ) -> Result<DerivedRun, ServiceError> {
        Ok(self.derive(run, "revise", &request).await?)
    }

    async fn rebase(
        &self,
        run: &RunId,
        request: RebaseRequest,
    ) -> Result<DerivedRun, ServiceError> {
        Ok(self.derive(run, "rebase", &request).await?)
    }

    async fn resume(
        &self,
        run: &RunId,
        request: ResumeRequest,
    ) -> Result<RequestOutcome, ServiceError> {
        self.connection
            .post(&[run.as_str(), "resume"], &request)
            .await?;
        Ok(RequestOutcome::Pending)
    }

    async fn preview_approval(
        &self,
        run: &RunId,
        request: ApproveRequest,
    ) -> Result<PreparedApproval, ServiceError> {
        let RunLog { run, records } = self.log(run).await?;
        match PreparedApproval::new(run.clone(), request.clone(), records.len()) {
            // The daemon decides what can be approved, and reports its own reason.
            Err(ServiceError::CannotApprove(_)) => {
                Ok(PreparedApproval::unchecked(run, request, records.len()))
            }
            other => other,
        }
    }

    async fn approve(&self, approval: PreparedApproval) -> Result<RequestOutcome, ServiceError> {
        let path = [approval.run.id().as_str(), "approve"];
        self.connection.post(&path, &approval.request).await?;
        Ok(RequestOutcome::Pending)
    }

    async fn open_pull_request(
        &self,
        run: &RunId,
        options: PullRequestOptions,
    ) -> Result<RequestOutcome, ServiceError> {
        options.require_no_remotes()?;
        let path = [run.as_str(), "pull-request"];
        self.connection.post(&path, &options).await?;
        Ok(RequestOutcome::Pending)
    }

    async fn queue_status(&self, limit: u32) -> Result<QueueStatus, ServiceError> {
        let queue = self.connection.for_queue();
        let response = queue.get(&[], Some(&format!("limit={limit}"))).await?;
        Ok(read_json(response).await?)
    }

    async fn pause_queue(&self, request: PauseRequest) -> Result<(), ServiceError> {
        let queue = self.connection.for_queue();
        queue.post(&["pause"], &request).await?;
        Ok(())
    }

    async fn resume_queue(&self) -> Result<(), ServiceError> {
        let queue = self.connection.for_queue();
        queue.post(&["resume"], &serde_json::json!({})).await?;
        Ok(())
    }

    fn local_store(&self) -> Result<&Store, ServiceError> {
        Err(ServiceError::LocalOnly)
    }
}
