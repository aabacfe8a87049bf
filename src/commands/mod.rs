//! The list of commands. Each command has a module with its arguments and a `run` function.
//!
//! The doc comments on arguments and on [`Command`]'s variants are the help text and the man pages.

mod approve;
mod bundle;
mod cancel;
mod check;
mod clean;
mod completions;
mod demo;
mod diff;
mod doctor;
mod experiment;
mod export;
mod init;
mod list;
mod log;
mod manual;
mod mcp;
mod memory;
mod merge;
mod notify;
mod plan;
mod policy;
mod pr;
mod queue;
mod rebase;
mod resume;
mod revise;
mod run;
mod schema;
mod serve;
mod shell;
mod show;
mod submit;
mod tell;
mod token;
mod trust;
mod ui;
mod wait;

use clap::{CommandFactory, Parser, Subcommand};

use crate::args::{IsolationArgs, RunSelector};
use crate::exit::CommandResult;
use crate::output::Format;

const EXIT_CODES: &str = "\
Exit codes:
  0    verified, or done
  1    failed or cancelled
  2    input refused; nothing ran
  3    inconclusive: evidence is missing
  4    Ropewalk's own fault, or its machine's
  130  interrupted; `ropewalk resume` goes on";

/// Runs coding agents in parallel on one repository, and hands back one verified branch.
#[derive(Debug, Parser)]
#[command(version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Fix a small bug in a scratch repository, with scripted agents and no network
    Demo(IsolationArgs),
    /// Write a ropewalk.toml for this repository, with setup and checks that have been tried
    Init(init::InitArgs),
    /// Validate a plan and draw its graph, without running anything
    Check(check::CheckArgs),
    /// Have an agent draft a plan for a goal, and print it
    Plan(plan::PlanArgs),
    /// Run a plan, or one that an agent drafts for a goal
    Run(run::RunArgs),
    /// Continue a run that was interrupted or halted, ran out of money or attempts, or ended on
    /// an unreliable check
    Resume(resume::ResumeArgs),
    /// Say something to a package's agent, now or with its next attempt
    Tell(tell::TellArgs),
    /// Open a package's worktree, and make your edits the package's work
    Shell(shell::ShellArgs),
    /// Have agents change a verified result, with new commits on top of it
    Revise(revise::ReviseArgs),
    /// Put a verified run's changes on a newer commit, and verify them there
    Rebase(rebase::RebaseArgs),
    /// Move the current branch forward to a verified result, after a rebase if the branch has moved
    Merge(merge::MergeArgs),
    /// Push a verified run's branch, and open or update its pull request
    Pr(pr::PrArgs),
    /// Stop a run for good, keeping the work that has passed, or stop one package
    Cancel(cancel::CancelArgs),
    /// Answer an agent's question, or let a package keep conflict markers or what it wrote outside
    /// its allowlist, and go on
    Approve(approve::ApproveArgs),
    /// Show a run's report
    Show(show::ShowArgs),
    /// Follow runs in a browser, and approve or cancel them there
    Ui(ui::UiArgs),
    /// Let your interactive agent start and follow runs, by serving MCP on standard input and
    /// output
    Mcp(mcp::McpArgs),
    /// Print a run's events
    Log(log::LogArgs),
    /// Print what a run or one of its packages changed
    Diff(diff::DiffArgs),
    /// Write a run's patches and evidence to a folder
    Export(export::ExportArgs),
    /// List this repository's runs, newest first
    List(list::ListArgs),
    /// Compare topologies, agents or any other settings on the same plans
    Experiment(experiment::ExperimentArgs),
    /// Release settings to new runs: on held-out evidence, by canary, with a way back
    #[command(subcommand)]
    Bundle(bundle::BundleCommand),
    /// List, admit and revoke the lessons that runs have proposed
    Memory(memory::MemoryArgs),
    /// Take runs from the queue and drive them, and answer the HTTP API
    Serve(serve::ServeArgs),
    /// Validate a plan or a goal and queue it for a daemon
    Submit(submit::SubmitArgs),
    /// Wait for a run to end, and show its report
    Wait(RunSelector),
    /// Show the queue and its daemons, or pause or resume it
    Queue(queue::QueueArgs),
    /// Set or show the queue's limits and what each tenant may do
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Make, list and revoke tokens for the HTTP API
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Send a test notification to $ROPEWALK_NOTIFY and to a tenant's webhook
    Notify(notify::NotifyArgs),
    /// Accept the grants in a file that came with the repository, as it is now
    Trust(trust::TrustArgs),
    /// Say how this machine can contain workers, what it lacks and how to fix that
    Doctor(doctor::DoctorArgs),
    /// Free disk space, keeping every commit and the edits of unfinished runs
    Clean(clean::CleanArgs),
    /// Print a shell's completion script
    Completions(completions::CompletionsArgs),
    /// Print the man page, or write it and one for each command to a folder
    Manual(manual::ManualArgs),
    /// Print the JSON Schema for plans and ropewalk.toml
    Schema,
}

/// Runs the command that the user typed.
pub async fn dispatch(cli: Cli) -> CommandResult {
    let format = if cli.json { Format::Json } else { Format::Text };
    match cli.command {
        Command::Demo(isolation) => demo::run(isolation, format).await,
        Command::Init(args) => init::run(args, format).await,
        Command::Check(args) => check::run(args, format).await,
        Command::Plan(args) => plan::run(args, format).await,
        Command::Run(args) => run::run(args, format).await,
        Command::Resume(args) => resume::run(args, format).await,
        Command::Tell(args) => tell::run(args, format).await,
        Command::Shell(args) => shell::run(args, format).await,
        Command::Revise(args) => revise::run(args, format).await,
        Command::Rebase(args) => rebase::run(args, format).await,
        Command::Merge(args) => merge::run(args, format).await,
        Command::Pr(args) => pr::run(args, format).await,
        Command::Cancel(args) => cancel::run(args, format).await,
        Command::Approve(args) => approve::run(args, format).await,
        Command::Show(args) => show::run(args, format).await,
        Command::Ui(args) => ui::run(args, format).await,
        Command::Mcp(args) => mcp::run(args).await,
        Command::Log(args) => log::run(args, format).await,
        Command::Diff(args) => diff::run(args, format).await,
        Command::Export(args) => export::run(args, format).await,
        Command::List(args) => list::run(args, format).await,
        Command::Experiment(args) => experiment::run(args, format).await,
        Command::Bundle(command) => bundle::run(command, format).await,
        Command::Memory(args) => memory::run(args, format).await,
        Command::Serve(args) => serve::run(args).await,
        Command::Submit(args) => submit::run(args, format).await,
        Command::Wait(selector) => wait::run(selector, format).await,
        Command::Queue(args) => queue::run(args, format).await,
        Command::Policy(command) => policy::run(command, format).await,
        Command::Token(command) => token::run(command, format).await,
        Command::Notify(args) => notify::run(args, format).await,
        Command::Trust(args) => trust::run(args, format).await,
        Command::Doctor(args) => doctor::run(args, format).await,
        Command::Clean(args) => clean::run(args, format).await,
        Command::Completions(args) => completions::run(args, Cli::command()),
        Command::Manual(args) => manual::run(args, Cli::command()),
        Command::Schema => schema::run(),
    }
}
