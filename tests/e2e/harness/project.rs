//! A temporary git repository in which a test runs commands.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{BackgroundProcess, CommandOutput, PATH, Postgres, machine, wait_until};

/// A git repository, with its own home directory and state directory next to it.
pub struct Project {
    directory: TempDir,
    variables: Vec<(String, String)>,
    /// The process in whose user and mount namespaces commands run, if any.
    namespaces_of: Option<u32>,
    /// The server that holds the store if `$ROPEWALK_TEST_STORE` is `postgres`.
    postgres: Option<Postgres>,
}

impl Project {
    /// Creates a repository whose only commit, on `main`, holds these paths with these contents.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let parent = std::env::temp_dir().canonicalize().unwrap();
        let directory = tempfile::Builder::new()
            .prefix("ropewalk-")
            .rand_bytes(10)
            .tempdir_in(parent)
            .unwrap();
        let store = std::env::var("ROPEWALK_TEST_STORE").unwrap_or_default();
        let postgres = (store == "postgres").then(|| Postgres::start().expect("PostgreSQL"));
        let database_url = postgres
            .iter()
            .map(|server| ("ROPEWALK_DATABASE_URL".to_owned(), server.url.clone()));
        let project = Self {
            directory,
            variables: database_url.collect(),
            postgres,
            namespaces_of: None,
        };
        for name in ["repository", "home", "tmp"] {
            fs::create_dir(project.sibling_path(name)).unwrap();
        }
        project.write("../flag", "");
        project.sh("git init -q -b main");
        project.commit(files);
        project
    }

    /// Sets an environment variable for every later command.
    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Runs every later command in this process's user and mount namespaces.
    pub fn enter_namespaces_of(&mut self, process: &BackgroundProcess) {
        self.namespaces_of = Some(process.id());
    }

    /// Mounts a small tmpfs on `directory`. The mount lasts until the returned process is dropped.
    pub fn mount_small_disk(&mut self, directory: &str, size_kib: u64) -> BackgroundProcess {
        let mount = format!(
            "mkdir -p {directory}; mv {directory} ../moved; mkdir {directory}; \
             mount -t tmpfs -o size={size_kib}k disk {directory}
             cp -R ../moved/. {directory}; cd /; echo mounted; exec env -i sleep 1000"
        );
        let holder = self.spawn_sh(&format!(
            "exec unshare --user --map-root-user --mount sh -ec '{mount}'"
        ));
        let has_left = || holder.stdout().contains("mounted") && self.processes().is_empty();
        wait_until("the disk", has_left);
        self.enter_namespaces_of(&holder);
        holder
    }

    /// Returns the path of the user's checkout, in which every command starts.
    pub fn root(&self) -> PathBuf {
        self.sibling_path("repository")
    }

    /// Returns a path next to the checkout. `home` is `$HOME`, and `state` is `$ROPEWALK_HOME`.
    pub fn sibling_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes a file, and creates its parent directories. A relative path starts at the checkout.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes these files, and commits them together with any other changes in the checkout.
    pub fn commit(&self, files: &[(&str, &str)]) {
        for (path, content) in files {
            self.write(path, content);
        }
        self.sh(
            "git add -A && git -c user.name=User -c user.email=user@example.com commit -qm \
            Work --allow-empty",
        );
    }

    /// Writes a plan outside the checkout, so that its grants need no trust, and returns its path.
    ///
    /// In the plan, `{flag}` stands for the flag file, which is empty until the test calls
    /// [`Self::write_flag`]. A command that is granted `reads = ["{flag}"]` can wait for that with
    /// `until [ -s {flag} ]; do sleep 0.05; done`.
    pub fn write_plan(&self, toml: &str) -> &'static str {
        self.write(
            "../plan.toml",
            toml.replace("{flag}", self.sibling_path("flag").to_str().unwrap()),
        );
        "../plan.toml"
    }

    /// Releases the commands that are waiting for the flag file.
    pub fn write_flag(&self) {
        self.write("../flag", "go");
    }

    /// Prepares to run a program in the checkout, with none of the caller's environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(&program);
        if let Some(process) = self.namespaces_of {
            command = Command::new("nsenter");
            command.args([
                "--user",
                "--mount",
                "--preserve-credentials",
                &format!("--target={process}"),
            ]);
            command
                .args(["env", "--chdir"])
                .arg(self.root())
                .arg(program);
        }
        command
            .current_dir(self.root())
            .stdin(Stdio::null())
            .env_clear();
        command
            .env("PATH", PATH)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("TMPDIR", self.sibling_path("tmp"));
        command
            .env("HOME", self.sibling_path("home"))
            .env("ROPEWALK_HOME", self.sibling_path("state"));
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Starts a shell script and leaves it running. `$ROPEWALK` is the path of the binary.
    pub fn spawn_sh(&self, script: &str) -> BackgroundProcess {
        let mut shell = self.command("sh");
        BackgroundProcess::start(
            shell
                .args(["-ec", script])
                .env("ROPEWALK", env!("CARGO_BIN_EXE_ropewalk")),
        )
    }

    /// Runs a script that must succeed, and returns its trimmed output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.spawn_sh(script)
            .wait()
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    }

    /// Runs SQL statements directly on the store, and returns the rows.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        let (program, options) = match &self.postgres {
            Some(server) => ("psql", ["--no-align", "--tuples-only", &server.url, "-c"]),
            None => (
                "sqlite3",
                ["-batch", "-cmd", ".timeout 60000", "../state/ropewalk.db"],
            ),
        };
        BackgroundProcess::start(self.command(program).args(options).arg(statements))
            .wait()
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    }

    /// Starts `ropewalk` and leaves it running.
    pub fn spawn(&self, arguments: &[&str]) -> BackgroundProcess {
        BackgroundProcess::start(self.command(env!("CARGO_BIN_EXE_ropewalk")).args(arguments))
    }

    /// Runs `ropewalk` and waits for it to exit.
    pub fn ropewalk(&self, arguments: &[&str]) -> CommandOutput {
        self.spawn(arguments).wait()
    }

    /// Starts `ropewalk run --json` on this plan and leaves it running.
    pub fn start(&self, plan: &str) -> BackgroundProcess {
        self.spawn(&["run", self.write_plan(plan), "--json"])
    }

    /// Runs `ropewalk run --json` on this plan and waits for it to exit.
    pub fn run(&self, plan: &str) -> CommandOutput {
        self.start(plan).wait()
    }

    /// Returns the latest run's events, or no events if there is no run yet.
    pub fn events(&self) -> Vec<Value> {
        let log = self.ropewalk(&["log", "--json"]);
        log.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn events_of_kind(&self, kind: &str) -> Vec<Value> {
        self.events()
            .into_iter()
            .filter(|event| event["kind"] == kind)
            .collect()
    }

    /// Waits until the latest run has stored `count` events of this kind.
    #[track_caller]
    pub fn wait_for_events(&self, count: usize, kind: &str) {
        wait_until(&format!("{count} of {kind}"), || {
            self.events_of_kind(kind).len() >= count
        });
    }

    /// Waits until this run has stored `count` events of this kind.
    #[track_caller]
    pub fn wait_for_events_in(&self, run: &str, count: usize, kind: &str) {
        wait_until(&format!("{count} of {kind} in run {run}"), || {
            let log = self.ropewalk(&["log", run, "--json"]).exits(0);
            let events = log
                .stdout
                .lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap());
            events.filter(|event| event["kind"] == kind).count() >= count
        });
    }

    /// Returns the ids of all runs in the store, oldest first.
    #[track_caller]
    pub fn run_ids(&self) -> Vec<String> {
        let listed = self.ropewalk(&["list", "--all", "--json"]).exits(0).json();
        let entries = listed.as_array().unwrap().iter().rev();
        entries
            .map(|entry| entry["run"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Returns the trimmed content of a file in `commit`, which is a value from a JSON report.
    #[track_caller]
    pub fn file_at(&self, commit: &Value, path: &str) -> String {
        self.sh(&format!(
            "git show '{}:{path}'",
            commit.as_str().expect("a commit")
        ))
    }

    /// Returns the paths of all files in `commit`, which is a value from a JSON report.
    #[track_caller]
    pub fn files_at(&self, commit: &Value) -> Vec<String> {
        self.sh(&format!("git ls-tree -r --name-only {commit}"))
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// Returns the branches that Ropewalk has published.
    pub fn branches(&self) -> Vec<String> {
        let names = self.sh("git for-each-ref --format='%(refname:short)' refs/heads/ropewalk");
        names.lines().map(str::to_owned).collect()
    }

    /// Returns the command lines of the running processes that belong to this project.
    pub fn processes(&self) -> Vec<String> {
        machine::processes_naming(self.directory.path().file_name().unwrap().to_str().unwrap())
    }

    /// Waits until every process of this project has ended, and asserts that no mount remains.
    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        wait_until("every process to end", || self.processes().is_empty());
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        assert!(
            !mounts.contains(self.directory.path().to_str().unwrap()),
            "{mounts}"
        );
    }
}
