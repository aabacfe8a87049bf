//! `ropewalk shell` opens a package's worktree, and makes the user's edits the package's work.

mod terminal;

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use clap::Args;
use ropewalk_actors::{Error, PackageShell, ShellEdits, ShellTarget};
use ropewalk_runs::{HttpRunService, LocalRunService, environment, require_package};
use ropewalk_topology::{Change, CommitId, Exit, PackageId, text};
use ropewalk_worktrees::{CommandInput, OutputStream};
use tokio_util::sync::CancellationToken;

use crate::args::{IsolationArgs, RunSelector};
use crate::driver::{SandboxProbe, TerminalDriver};
use crate::exit::{CommandResult, ExitStatus};
use crate::output::{self, Format};
use crate::signals::stop_on_signal_or_hangup;
use crate::{report, service};

/// The kind of record that keeps the edits of a shell whose terminal was closed.
const UNFINISHED_EDITS: &str = "unfinished-shell-edits";
/// Bash reads no startup file, which would replace the prompt.
const DEFAULT_SCRIPT: &str = "command -v bash >/dev/null && exec bash --norc; exec sh";

#[derive(Debug, Args)]
pub struct ShellArgs {
    #[command(flatten)]
    selector: RunSelector,
    /// The package whose last change is opened
    #[arg(long, value_name = "ID")]
    package: String,
    #[command(flatten)]
    isolation: IsolationArgs,
    /// Run this command in place of a shell
    #[arg(last = true)]
    command: Vec<String>,
}

/// How the user's work in the worktree ended.
enum Ending {
    Submit(Arc<Change>),
    /// The terminal was closed, so the user could not be asked about these edits.
    Keep(Arc<Change>),
    Leave(ExitStatus),
}

pub async fn run(args: ShellArgs, format: Format) -> CommandResult {
    if HttpRunService::from_environment()?.is_some() {
        let hint = "run it on a machine that has the daemon's store, without ROPEWALK_URL";
        return Err(Error::refused("a remote daemon gives no shell", hint));
    }
    let sandbox = SandboxProbe::start(args.isolation);
    let service = service::open_local().await?;
    let store = service.store().clone();
    let id = args.selector.find(&service).await?;
    let stored = service.load(id.as_str()).await?;
    let package = require_package(&stored.run, &args.package)?;
    LocalRunService::check_editable(&stored, &package)?;

    let session = Session::new(&args.command, &package, format)?;
    let key = format!("{id}/{package}");
    let mut earlier_edits = None;
    if session.is_interactive() {
        earlier_edits = store.get(UNFINISHED_EDITS, &key).await?;
        output::status(&format!(
            "This is the worktree of package {package}{}. `exit` hands your edits to the run, and \
             `exit 1` does not.",
            earlier_edits
                .as_ref()
                .map_or("", |_| ", with the edits of your last shell"),
        ));
    }
    let target = ShellTarget {
        run: &stored.run,
        package: &package,
        earlier_edits: earlier_edits.map(|record| record.value),
    };
    let sandbox = sandbox.into_sandbox().await?;
    let (repository, _) = stored.repository_with_submodules().await?;
    let shell = PackageShell::open(&store, &sandbox, &repository, target, &session.stop).await?;
    let ending = session.work(&shell).await;
    shell.close().await;

    let ending = ending?;
    if let Ending::Keep(change) = &ending {
        store.put(UNFINISHED_EDITS, &key, change).await?;
    } else if session.is_interactive() {
        store.remove(UNFINISHED_EDITS, &key).await?;
    }
    let change = match ending {
        Ending::Submit(change) => change,
        Ending::Keep(_) => return Ok(ExitStatus::Interrupted),
        Ending::Leave(status) => return Ok(status),
    };
    let commit = change.snapshot.commit.clone();
    let service = service.with_driver(Arc::new(TerminalDriver::on_demand(args.isolation)));
    let submitted = service.submit_change(&id, package, change).await;
    let submitted = submitted.inspect_err(|_| say_where_edits_are(&commit))?;
    report::finish_request(&service, &submitted.run, submitted.outcome, format).await
}

/// What is run in the worktree, and how it is connected to the user.
struct Session {
    /// `None` for a shell.
    command: Option<String>,
    prompt: String,
    has_terminal: bool,
    format: Format,
    stop: CancellationToken,
}

impl Session {
    fn new(command: &[String], package: &PackageId, format: Format) -> Result<Self, Error> {
        let quoted = shlex::try_join(command.iter().map(String::as_str)).map_err(Error::bug)?;
        Ok(Self {
            command: (!command.is_empty()).then_some(quoted),
            prompt: format!("({}) $ ", text::first_line(package.as_str(), 30)),
            has_terminal: io::stdin().is_terminal() && io::stdout().is_terminal(),
            format,
            stop: stop_on_signal_or_hangup()?,
        })
    }

    fn is_interactive(&self) -> bool {
        self.has_terminal && self.command.is_none()
    }

    /// Runs the shell or the command, and decides what becomes of the edits.
    async fn work(&self, shell: &PackageShell<'_>) -> Result<Ending, Error> {
        loop {
            let exit = self.run_once(shell).await?;
            let can_ask = self.is_interactive() && !self.stop.is_cancelled();
            match shell.capture().await? {
                ShellEdits::None if exit == Exit::SUCCESS => {
                    output::status("No file has changed, so the run stays as it is.");
                    return Ok(Ending::Leave(ExitStatus::Done));
                }
                ShellEdits::None => return Ok(Ending::Leave(ExitStatus::Failed)),
                ShellEdits::Change(change) => return Ok(self.decide(change, exit).await),
                ShellEdits::Refused(cause) => {
                    output::status(&format!("Your edits cannot be kept: {cause}."));
                    if !can_ask || !output::confirm("Go back to the shell?").await {
                        return Ok(Ending::Leave(ExitStatus::Failed));
                    }
                }
            }
        }
    }

    /// A shell ends with the status of its last command, so a user who only ran a failing test
    /// last may still want the edits.
    async fn decide(&self, change: Arc<Change>, exit: Exit) -> Ending {
        if exit == Exit::SUCCESS {
            return Ending::Submit(change);
        }
        if self.is_interactive() && self.stop.is_cancelled() {
            return Ending::Keep(change);
        }
        let question = format!("The shell {exit}. Hand your edits to the run anyway?");
        if self.is_interactive() && output::confirm(&question).await {
            return Ending::Submit(change);
        }
        say_where_edits_are(&change.snapshot.commit);
        Ending::Leave(ExitStatus::Failed)
    }

    async fn run_once(&self, shell: &PackageShell<'_>) -> Result<Exit, Error> {
        let script = self.command.as_deref().unwrap_or(DEFAULT_SCRIPT);
        let mut env = vec![("PS1".to_owned(), self.prompt.clone())];
        env.extend(environment::variable("TERM").map(|term| ("TERM".to_owned(), term)));
        // With `--json`, standard output is for the report alone.
        let mut print = |stream, bytes: &[u8]| match (stream, self.format) {
            (OutputStream::Stdout, Format::Text) => _ = output::write_exact(bytes),
            _ => _ = io::stderr().write_all(bytes),
        };
        let run = async |input| shell.run(script, input, env, &mut print, &self.stop).await;
        let terminal_error = |error: io::Error| {
            let cause = format!("cannot connect the shell to your input: {error}");
            Error::fault(cause, "give a command after `--`").with_source(error)
        };
        if self.has_terminal {
            return terminal::attach(run).await.map_err(terminal_error)?;
        }
        if io::stdin().is_terminal() {
            return run(CommandInput::Bytes(Vec::new())).await;
        }
        let stdin = io::stdin().as_fd().try_clone_to_owned();
        run(CommandInput::Descriptor(stdin.map_err(terminal_error)?)).await
    }
}

fn say_where_edits_are(commit: &CommitId) {
    output::status(&format!(
        "Your edits are not part of the run. `git show {commit:.10}` has them."
    ));
}
