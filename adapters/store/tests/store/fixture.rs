//! An empty store, and helpers that put runs into it.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ropewalk_store::{
    DaemonCapacity, EnqueueOutcome, EventBatch, LeasedRun, LogHead, QueuePolicy, QueuedJob,
    ReleaseReason, RequeueOutcome, RunClaim, RunSummary, Store, StoreError, Submission,
};
use ropewalk_topology::{
    BaseCommit, ContentFilter, Digest, Event, EventRecord, LayeredPlan, PathSet, RepoPath, Role,
    Run, RunId, SettingsError, SettingsFile, SettingsLayer, SettingsOrigin, Usd, ValidatedRun,
};
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;

/// A daemon that takes any run, with a lease that outlasts every test.
pub const IDLE_DAEMON: DaemonCapacity = DaemonCapacity {
    has_free_slot: true,
    has_suspect: false,
    lease_duration: Duration::from_secs(600),
};

/// The path that every run is filed under.
pub const REPOSITORY: &str = "/r";

pub struct Fixture {
    pub store: Store,
    pub policy: QueuePolicy,
    state_dir: TempDir,
    postgres_url: Option<String>,
}

impl Fixture {
    pub async fn sqlite() -> Self {
        let state_dir = TempDir::new().unwrap();
        Self {
            store: Store::open(state_dir.path()).await.unwrap(),
            policy: QueuePolicy::default(),
            state_dir,
            postgres_url: None,
        }
    }

    /// Returns `None` if there is no server to test with.
    pub async fn postgres() -> Option<Self> {
        let url = new_database("").await?;
        let state_dir = TempDir::new().unwrap();
        // Connecting twice at once tests that daemons which start together can create the tables.
        let connect = || Store::connect(state_dir.path(), &url);
        let (store, _) = tokio::try_join!(connect(), connect()).unwrap();
        Some(Self {
            store,
            policy: QueuePolicy::default(),
            state_dir,
            postgres_url: Some(url),
        })
    }

    pub fn with_policy(self, text: &str) -> Self {
        Self {
            policy: QueuePolicy::parse(&settings_file(text)).unwrap(),
            ..self
        }
    }

    /// Opens the same store again, as another process would.
    pub async fn other_process(&self) -> Store {
        match &self.postgres_url {
            Some(url) => Store::connect(self.state_dir.path(), url).await.unwrap(),
            None => Store::open(self.state_dir.path()).await.unwrap(),
        }
    }

    /// Changes the database directly, without going through the store.
    pub async fn execute_sql(&self, sql: &'static str) {
        if let Some(url) = &self.postgres_url {
            let mut connection = PgConnection::connect(url).await.unwrap();
            sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
        } else {
            let url = format!("sqlite:{}/ropewalk.db", self.state_dir.path().display());
            let mut connection = SqliteConnection::connect(&url).await.unwrap();
            sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
        }
    }

    /// Submits a new run with a budget of $20, which the queue may refuse.
    pub async fn try_submit(
        &self,
        job: &QueuedJob,
        key: Option<&str>,
        content: &str,
    ) -> (Run, EnqueueOutcome) {
        let record = first_record();
        let run = Run::from_first_event(&record).unwrap();
        let submission = Submission {
            first_record: &record,
            run: &run,
            job,
            repository: Path::new(REPOSITORY),
            key,
            content: Digest::of(content),
        };
        let outcome = self.store.enqueue(submission, &self.policy).await.unwrap();
        (run, outcome)
    }

    /// Submits this many runs that are to start together, and returns their ids.
    pub async fn try_submit_together(&self, count: usize) -> (Vec<String>, EnqueueOutcome) {
        let job = job("a", 0);
        let records = Vec::from_iter((0..count).map(|_| first_record()));
        let runs = Vec::from_iter(records.iter().map(|it| Run::from_first_event(it).unwrap()));
        let submission = |(first_record, run)| Submission {
            first_record,
            run,
            job: &job,
            repository: Path::new(REPOSITORY),
            key: None,
            content: Digest::of(""),
        };
        let submissions = Vec::from_iter(records.iter().zip(&runs).map(submission));
        let enqueue = self.store.enqueue_together(&submissions, &self.policy);
        let ids = runs.iter().map(|run| run.id().to_string()).collect();
        (ids, enqueue.await.unwrap())
    }

    /// Queues a new run with a budget of $20.
    pub async fn submit(&self, tenant: &str, priority: i16) -> Run {
        let (run, outcome) = self.try_submit(&job(tenant, priority), None, "").await;
        assert_eq!(outcome, EnqueueOutcome::New);
        run
    }

    pub async fn requeue(&self, run: &Run, requests: &[Event]) -> RequeueOutcome {
        let job = job("a", 0);
        let requeue = self.store.requeue(run, &job, requests, &self.policy);
        requeue.await.unwrap()
    }

    pub async fn dequeue(&self) -> Option<LeasedRun> {
        self.dequeue_with(IDLE_DAEMON).await
    }

    pub async fn dequeue_with(&self, capacity: DaemonCapacity) -> Option<LeasedRun> {
        self.store.dequeue(&self.policy, capacity).await.unwrap()
    }

    /// Leases the next run, and asserts that it is `run`.
    pub async fn lease(&self, run: &Run) -> RunClaim {
        let claim = self.dequeue().await.expect("a run to lease").claim;
        assert_eq!(claim.run(), run.id());
        claim
    }

    pub async fn release(&self, claim: RunClaim, reason: &ReleaseReason) {
        self.store.release_lease(claim, reason).await.unwrap();
    }

    /// Appends a notice after `head`, with an artifact of the same text. The run's total cost
    /// becomes `dollars`.
    pub async fn append_notice(
        &self,
        claim: &RunClaim,
        run: &Run,
        head: &LogHead,
        text: &str,
        dollars: u64,
    ) -> Result<LogHead, StoreError> {
        let record = EventRecord {
            session: run.session(Role::Lead),
            seq: 2,
            for_package: None,
            at_ms: 0,
            event: Event::NoticeGiven {
                text: text.to_owned(),
            },
        };
        let batch = EventBatch {
            records: vec![record],
            artifacts: vec![(Digest::of(text), text.into())],
            ..EventBatch::default()
        };
        let mut summary = RunSummary::from(run);
        summary.cost.usd = Usd::from_micros(dollars * 1_000_000);
        self.store
            .append(claim, Path::new(REPOSITORY), head, &batch, &summary)
            .await
    }

    pub async fn head(&self, run: &Run) -> LogHead {
        let (_, head) = self.store.log(run.id()).await.unwrap();
        head
    }
}

/// Creates a PostgreSQL database with these options, and returns its URL. Without a server it says
/// that the test is skipped and returns `None`, or fails if it is running in CI.
pub async fn new_database(options: &str) -> Option<String> {
    let Ok(server) = std::env::var("ROPEWALK_TEST_POSTGRES") else {
        let is_ci = std::env::var_os("CI").is_some();
        assert!(!is_ci, "CI must set ROPEWALK_TEST_POSTGRES");
        // The test harness would hide the output of `eprintln!`.
        let message = "skipped: ROPEWALK_TEST_POSTGRES is not set";
        _ = writeln!(std::io::stderr(), "{message}");
        return None;
    };
    let name = format!("test_{}", RunId::random());
    let create = sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name} {options}")));
    let mut connection = PgConnection::connect(&server).await.unwrap();
    create.execute(&mut connection).await.unwrap();
    Some(format!("{server}&dbname={name}"))
}

pub fn job(tenant: &str, priority: i16) -> QueuedJob {
    QueuedJob {
        tenant: tenant.to_owned().try_into().unwrap(),
        repository: "host:r".into(),
        priority,
        remote: Some("host:r".into()),
        pull_request: None,
    }
}

/// The first record of a new run. Every run has the same creation time, which is the hard case for
/// paging.
pub fn first_record() -> EventRecord {
    let text =
        "goal = 'g'\npackages = [{ id = 'p', task = 't', writes = ['a'], command = 'true' }]";
    let layer = SettingsLayer::parse(settings_file(text)).unwrap();
    let draft = LayeredPlan::stacked(&[], &layer, &[]).unwrap();
    let plan = Arc::new(draft.validate(&EmptyBase).unwrap());
    let base = json!({ "commit": "1".repeat(40), "tree": "2".repeat(40) });
    let json = json!({ "plan": plan, "base": base, "checkout": REPOSITORY });
    let validated: ValidatedRun = serde_json::from_value(json).unwrap();
    EventRecord::first(RunId::random(), validated, 1)
}

fn settings_file(text: &str) -> SettingsFile {
    SettingsFile::new("test.toml", text.as_bytes(), SettingsOrigin::User).unwrap()
}

/// A base commit without any files.
struct EmptyBase;

impl BaseCommit for EmptyBase {
    type Error = SettingsError;

    fn has_any(&self, _: &PathSet) -> Result<bool, SettingsError> {
        Ok(false)
    }

    fn files(&self, _: &PathSet, _: Option<ContentFilter>) -> Result<Vec<RepoPath>, SettingsError> {
        Ok(Vec::new())
    }

    fn tracks(&self, _: &SettingsFile) -> Result<bool, SettingsError> {
        Ok(false)
    }
}
