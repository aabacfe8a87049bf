//! Tests how the actors handle panics and requests, with real git, processes and SQLite. The agents
//! are shell commands.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use ropewalk_actors::{
    Assignment, Error, PlanLoader, RunUpdate, RunWatcher, StartMode, Supervisor,
};
use ropewalk_git::Repository;
use ropewalk_store::Store;
use ropewalk_topology::{Event, EventRecord, PackageStatus, Role, Run, RunId, Verdict};
use ropewalk_worktrees::{Sandbox, probe};
use tempfile::TempDir;
use tokio::sync::Notify;

const HELPER: &str = env!("CARGO_BIN_EXE_actors-test-helper");
const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

const CREATE_REPOSITORY: &str = "
    git init -q
    git config user.name Test
    git config user.email test@example.com
    touch README
    git add -A
    git commit -qm base
";

/// A plan whose package `first` prints a line and then runs `command`. There is one slot, so the
/// package `second` can start only when the work on `first` has ended.
fn plan(command: &str, candidates: u32) -> String {
    format!(
        r#"
        goal = "Write two files"
        limits.jobs = 1
        checks.both.run = "test -f first && test -f second"

        [[packages]]
        id = "first"
        writes = ["first"]
        command = "echo working; {command}"
        candidates = {candidates}

        [[packages]]
        id = "second"
        writes = ["second"]
        command = "echo working; touch second"
        "#
    )
}

struct Project {
    directory: TempDir,
    repository: Repository,
    store: Store,
    supervisor: Supervisor,
    run: RunId,
}

impl Project {
    async fn new(plan: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let [home, checkout, state_dir] = ["home", "repo", "state"].map(|name| {
            let path = directory.path().join(name);
            fs::create_dir(&path).unwrap();
            path
        });
        fs::write(directory.path().join("plan.toml"), plan).unwrap();

        let environment = [("PATH".into(), PATH.into()), ("HOME".into(), home.into())];
        let status = Command::new("/bin/sh")
            .args(["-ec", CREATE_REPOSITORY])
            .current_dir(&checkout)
            .env_clear()
            .envs(environment.clone())
            .status();
        assert!(status.unwrap().success());

        let store = Store::open(&state_dir).await.unwrap();
        let isolation = probe(Path::new(HELPER), &state_dir).isolation;
        let sandbox = Sandbox::with_environment(HELPER.into(), isolation, environment);
        Self {
            directory,
            repository: Repository::discover(&checkout).unwrap(),
            supervisor: Supervisor::start(store.clone(), sandbox).await.unwrap(),
            store,
            run: RunId::random(),
        }
    }

    async fn drive(&self, watcher: RunWatcher) -> Result<Run, Error> {
        let loader = PlanLoader {
            repository: &self.repository,
            store: &self.store,
        };
        let plan = self.directory.path().join("plan.toml");
        let start = StartMode::New(loader.load_plan(&plan, None).await.unwrap());
        let claim = self.store.claim(&self.run).await.unwrap().unwrap();
        let assignment = Assignment {
            watcher,
            ..Assignment::new(claim, start, self.repository.clone())
        };
        self.supervisor.drive(assignment).await
    }

    async fn log(&self) -> Vec<EventRecord> {
        let (records, _) = self.store.log(&self.run).await.unwrap();
        records
    }
}

/// A watcher that makes the actor of `role` panic, up to `times` times, when that actor records
/// the start of an attempt.
fn panic_in(role: Role, times: u32) -> RunWatcher {
    let count = AtomicU32::new(0);
    Arc::new(move |update| {
        if let RunUpdate::Recorded(record) = update
            && matches!(record.event, Event::AttemptStarted { .. })
            && record.role() == role
            && count.fetch_add(1, Ordering::Relaxed) < times
        {
            panic!("the watcher broke");
        }
    })
}

/// The package and the message of each recorded panic.
fn recorded_panics(log: &[EventRecord]) -> Vec<(&str, &str)> {
    let panics = log.iter().filter_map(|record| match &record.event {
        Event::WorkerPanicked { package, message } => Some((package.as_str(), message.as_str())),
        _ => None,
    });
    panics.collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_panics_is_restarted_and_affects_nothing_else() {
    let project = Project::new(&plan("touch first", 1)).await;
    let watcher = panic_in(Role::Worker("first".into()), 1);
    let run = project.drive(watcher).await.unwrap();

    let log = project.log().await;
    assert_eq!(recorded_panics(&log), [("first", "the watcher broke")]);
    assert_eq!(run.verdict(), Some(Verdict::Verified));
    assert_eq!(run.package_state(&"first".into()).attempts_used, 0);
    assert_eq!(run.package_state(&"second".into()).launches, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_candidate_that_panics_is_restarted_together_with_its_worker() {
    let project = Project::new(&plan("touch first", 2)).await;
    let watcher = panic_in(Role::Candidate("first".into(), 1), 1);
    let run = project.drive(watcher).await.unwrap();

    let log = project.log().await;
    assert_eq!(recorded_panics(&log), [("first", "the watcher broke")]);
    assert_eq!(run.verdict(), Some(Verdict::Verified));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_keeps_panicking_fails_the_run_once_the_others_have_finished() {
    let project = Project::new(&plan("touch first", 1)).await;
    let watcher = panic_in(Role::Worker("first".into()), u32::MAX);
    let error = project.drive(watcher).await.unwrap_err();
    assert!(!error.is_refusal());
    assert!(
        error.to_string().contains("first keeps panicking"),
        "{error}"
    );

    let log = project.log().await;
    let run = Run::replay(&log).unwrap();
    assert_eq!(recorded_panics(&log).len(), 4);
    assert_eq!(run.verdict(), None);
    assert_eq!(run.package_statuses()[1], PackageStatus::Passed);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancellation_in_the_mailbox_reaches_the_lead_of_a_busy_run() {
    let project = Project::new(&plan("exec sleep 600", 1)).await;
    let agent_started = Arc::new(Notify::new());
    let notify = agent_started.clone();
    let watcher: RunWatcher = Arc::new(move |update| {
        if let RunUpdate::Activity(..) = update {
            notify.notify_one();
        }
    });
    let cancel = async {
        agent_started.notified().await;
        let post = project
            .store
            .post_request(&project.run, &Event::RunCancelled);
        post.await.unwrap();
    };

    let (run, ()) = tokio::join!(project.drive(watcher), cancel);
    assert_eq!(run.unwrap().verdict(), Some(Verdict::Cancelled));
    assert_eq!(project.store.requests(&project.run).await.unwrap(), []);
}
