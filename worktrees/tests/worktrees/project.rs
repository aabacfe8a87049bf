//! A test repository with its own home and state directories, and shortcuts for working in it.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use ropewalk_git::Repository;
use ropewalk_types::{CommitId, Exit, Grants, Isolation, PathSet, WorktreeSpec};
use ropewalk_worktrees::{
    CapturedChange, CommandInput, CommitTime, Sandbox, SandboxSupport, SetupFailure, Shell,
    Worktree, WorktreeCommand, WorktreeConfig, WorktreeError, Worktrees,
};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

const HELPER: &str = env!("CARGO_BIN_EXE_worktrees-test-helper");
const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

static SUPPORT: LazyLock<SandboxSupport> =
    LazyLock::new(|| ropewalk_worktrees::probe(Path::new(HELPER), TempDir::new().unwrap().path()));

/// A git repository, and the plan settings with which runs are opened on it.
pub struct Project {
    dir: TempDir,
    pub tier: Isolation,
    pub spec: WorktreeSpec,
    pub grants: Grants,
    pub protect: PathSet,
    /// The user's variables.
    pub variables: Vec<(&'static str, &'static str)>,
}

impl Project {
    /// Creates an empty repository. Returns `None`, or fails in CI, if this machine lacks `tier`.
    pub fn new(tier: Isolation) -> Option<Self> {
        let lacks_landlock = SUPPORT
            .findings
            .iter()
            .any(|found| found.feature == "Landlock" && found.missing.is_some());
        if SUPPORT.isolation > tier || (tier == Isolation::Landlock && lacks_landlock) {
            assert!(
                std::env::var("CI").as_deref() != Ok("true"),
                "this machine lacks the {tier} tier"
            );
            // Unlike `eprintln!`, this is shown for a test that passes.
            let _ = writeln!(
                std::io::stderr(),
                "skipped: this machine lacks the {tier} tier"
            );
            return None;
        }
        let project = Self {
            dir: tempfile::Builder::new().prefix("a, b:").tempdir().unwrap(),
            tier,
            spec: WorktreeSpec::default(),
            grants: Grants::default(),
            protect: PathSet::default(),
            variables: Vec::new(),
        };
        for name in ["home", "repo"] {
            fs::create_dir(project.path(name)).unwrap();
        }
        project.shell("git init -q -b main");
        Some(project)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Runs a script in the user's checkout, as the user.
    pub fn shell(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(self.path("repo"))
            .env_clear();
        let output = command
            .env("PATH", PATH)
            .env("HOME", self.path("home"))
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Commits what a script changes in the user's checkout.
    pub fn commit(&self, script: &str) -> CommitId {
        let commit =
            "git -c user.name=Test -c user.email=test@example.com commit -qm change --allow-empty";
        CommitId::from_hex(self.shell(&format!(
            "{script}\ngit add -A\n{commit}\ngit rev-parse HEAD"
        )))
    }

    /// Opens a run at the user's HEAD.
    pub async fn try_open(&self, run: &str) -> Result<Run, WorktreeError> {
        let repository = Repository::discover(&self.path("repo")).unwrap();
        let base = repository.resolve("HEAD").unwrap().commit;
        let variables = [("PATH", PATH)]
            .iter()
            .chain(&self.variables)
            .map(|&(name, value)| (name.into(), value.into()));
        let variables = variables.chain([("HOME".into(), self.path("home").into())]);
        let config = WorktreeConfig {
            state_dir: self.path("state"),
            sandbox: Sandbox::with_environment(HELPER.into(), self.tier, variables),
            repository: repository.clone(),
            run: run.to_owned(),
            base: base.clone(),
            spec: self.spec.clone(),
            grants: self.grants.clone(),
            protect: self.protect.covering_dirs(),
            passed_env: self.grants.env.clone(),
            extra_secrets: Vec::new(),
            setup_timeout: Duration::from_secs(60),
        };
        Ok(Run {
            worktrees: Worktrees::open(config).await?,
            repository,
            base,
        })
    }

    pub async fn open(&self, run: &str) -> Run {
        self.try_open(run).await.unwrap()
    }

    /// Starts a new run at HEAD, and returns what a script prints in a fresh worktree.
    pub async fn output_of(&self, script: &str) -> String {
        let run = self.open("look").await;
        let seen = run.output_of(&run.base, script).await;
        run.finish().await;
        seen
    }

    /// Lists the files in the state directory that match the arguments for `find`.
    pub fn state_files(&self, selection: &str) -> Vec<String> {
        self.shell(&format!("find ../state {selection}"))
            .lines()
            .map(str::to_owned)
            .collect()
    }
}

/// The worktrees of one open run.
pub struct Run {
    pub worktrees: Worktrees,
    pub repository: Repository,
    pub base: CommitId,
}

impl Run {
    /// Ends the run for good, so that it cannot be resumed.
    pub async fn finish(&self) {
        self.worktrees.discard_resume_state().await;
        self.worktrees.close().await;
    }

    pub async fn setup_failure(&self, commit: &CommitId) -> SetupFailure {
        match self.try_create("failing", commit, &[]).await {
            Err(WorktreeError::Setup(failure)) => failure,
            other => panic!("setup did not fail: {:?}", other.err()),
        }
    }

    pub async fn try_create(
        &self,
        name: &str,
        commit: &CommitId,
        writes: &[&str],
    ) -> Result<Worktree, WorktreeError> {
        self.worktrees
            .create(name, commit, &paths(writes), &CancellationToken::new())
            .await
    }

    pub async fn create(&self, name: &str, commit: &CommitId, writes: &[&str]) -> Worktree {
        self.try_create(name, commit, writes).await.unwrap()
    }

    /// Returns what a script prints in a fresh worktree of `commit`.
    pub async fn output_of(&self, commit: &CommitId, script: &str) -> String {
        let worktree = self.create("look", commit, &[]).await;
        let seen = succeed(&worktree, script).await;
        worktree.discard();
        seen
    }

    /// Runs a script in a worktree of `commit`, and returns the captured commit and its changes.
    pub async fn change(
        &self,
        commit: &CommitId,
        writes: &[&str],
        script: &str,
    ) -> (CommitId, String) {
        let worktree = self.create("change", commit, writes).await;
        succeed(&worktree, script).await;
        let change = changed(&worktree).await;
        worktree.discard();
        change
    }
}

pub fn paths(patterns: &[&str]) -> PathSet {
    PathSet::parse(patterns.iter().copied()).unwrap()
}

pub async fn execute(
    worktree: &Worktree,
    script: &str,
    home_files: Vec<(PathBuf, Vec<u8>)>,
) -> (Exit, String) {
    let mut output = Vec::new();
    let command = WorktreeCommand {
        script: &format!("set -e; {script}"),
        shell: Shell::Posix,
        stdin: CommandInput::default(),
        env: Vec::new(),
        grants: &Grants::default(),
        timeout: Duration::from_secs(60),
        stop: &CancellationToken::new(),
        output: &mut |_, bytes| output.extend_from_slice(bytes),
        home_files,
        service: None,
    };
    let exit = worktree.run(command).await.unwrap();
    (exit, String::from_utf8_lossy(&output).trim().to_owned())
}

/// Runs a script that must succeed, and returns its output.
pub async fn succeed(worktree: &Worktree, script: &str) -> String {
    let (exit, output) = execute(worktree, script, Vec::new()).await;
    assert_eq!(exit, Exit::SUCCESS, "{script}: {output}");
    output
}

pub async fn capture(worktree: &Worktree) -> CapturedChange {
    worktree
        .capture("Change", CommitTime { seconds: 1 })
        .await
        .unwrap()
}

/// Captures a change, and returns its commit and a summary such as `A new, D old, M edited`.
pub async fn changed(worktree: &Worktree) -> (CommitId, String) {
    match capture(worktree).await {
        CapturedChange::Changed {
            snapshot,
            mut changes,
        } => {
            changes.sort_by(|a, b| a.path.cmp(&b.path));
            let line = changes
                .iter()
                .map(|change| format!("{:.1} {}", format!("{:?}", change.kind), change.path));
            (snapshot.commit, line.collect::<Vec<_>>().join(", "))
        }
        other => panic!("no change was captured: {other:?}"),
    }
}
