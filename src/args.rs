//! The arguments and value parsers that several commands share.

use std::io::{self, Read};

use clap::{Args, ValueEnum};
use ropewalk_actors::{ChosenBase, Error};
use ropewalk_experiment::ExistingExperimentAction;
use ropewalk_git::{CommitTime, Repository};
use ropewalk_runs::{PullRequestOptions, RunService, ServiceError};
use ropewalk_topology::{Isolation, RunId, Tenant, Usd};

/// This is more than any text that is accepted, so a longer one is refused and not cut.
const MAX_INPUT_BYTES: u64 = 1 << 20;

#[derive(Debug, Args)]
pub struct RunSelector {
    /// A run's id or the start of it. Default: this repository's latest run
    run: Option<String>,
}

impl RunSelector {
    /// Returns the full id of the run that the user means.
    pub async fn find(&self, service: &dyn RunService) -> Result<RunId, ServiceError> {
        service.find(self.run.as_deref()).await
    }
}

/// An optional run, followed by a text. The parser fills its arguments from the left, so a text
/// that is given alone arrives in `run`.
#[derive(Debug, Args)]
pub struct RunAndText {
    /// A run's id or the start of it. Default: this repository's latest run
    #[arg(allow_hyphen_values = true, value_parser = not_an_option)]
    run: Option<String>,
    /// What to say, in quotes; this is required. With `-`, it is read from standard input
    #[arg(allow_hyphen_values = true, value_parser = not_an_option)]
    text: Option<String>,
}

impl RunAndText {
    /// Returns the full id of the run that the user means, and the text.
    pub async fn find(self, service: &dyn RunService) -> Result<(RunId, String), Error> {
        let (run, text) = match (self.run, self.text) {
            (run, Some(text)) => (run, text),
            (Some(text), None) if !names_a_run(service, &text).await => (None, text),
            _ => return Err(Error::refused("the text is missing", "add it, in quotes")),
        };
        let run = service.find(run.as_deref()).await?;
        if text != "-" {
            return Ok((run, text));
        }
        let mut bytes = Vec::new();
        let read = io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut bytes);
        read.map_err(|error| {
            let cause = format!("cannot read standard input: {error}");
            Error::refused(cause, "give the text as an argument").with_source(error)
        })?;
        Ok((run, String::from_utf8_lossy(&bytes).into_owned()))
    }
}

/// A text may be a list that starts with a hyphen, but a mistyped option must not reach an agent.
fn not_an_option(word: &str) -> Result<String, &'static str> {
    if word.starts_with('-') && word != "-" && !word.contains(char::is_whitespace) {
        return Err("there is no such option");
    }
    Ok(word.to_owned())
}

async fn names_a_run(service: &dyn RunService, word: &str) -> bool {
    let is_like_an_id = word.len() >= 4 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_like_an_id && service.find(Some(word)).await.is_ok()
}

/// Says where a pull request goes.
#[derive(Debug, Clone, Args)]
pub struct PullRequestArgs {
    /// Open the pull request as a draft
    #[arg(long)]
    draft: bool,
    /// The branch that the pull request is for. Default: the current branch if the remote has the
    /// base on it, or else the remote's default branch
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
    /// The remote that gets the pull request. Default: upstream, or else origin
    #[arg(long, value_name = "NAME")]
    remote: Option<String>,
    /// The remote that the branch is pushed to. Default: the one that `--remote` names, or else
    /// origin
    #[arg(long, value_name = "NAME")]
    fork: Option<String>,
}

impl From<PullRequestArgs> for PullRequestOptions {
    fn from(args: PullRequestArgs) -> Self {
        Self {
            draft: args.draft,
            into: args.into,
            remote: args.remote,
            fork: args.fork,
        }
    }
}

/// Chooses the commit that a new run starts from.
#[derive(Debug, Args)]
pub struct BaseArgs {
    /// Start from this revision. Default: the plan's `base`, or else HEAD
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Start from the checkout as it is, with its uncommitted edits and its untracked files
    #[arg(long, conflicts_with = "base")]
    dirty: bool,
}

impl BaseArgs {
    /// Returns `None` if the user has left the choice to the settings.
    pub fn resolve(&self, repository: &Repository) -> Result<Option<ChosenBase>, Error> {
        if self.dirty {
            let work = repository.snapshot_uncommitted_work(CommitTime::now())?;
            return Ok(Some(ChosenBase {
                snapshot: work.snapshot,
                is_uncommitted: work.differs_from_head,
            }));
        }
        let Some(revision) = &self.base else {
            return Ok(None);
        };
        Ok(Some(ChosenBase {
            snapshot: repository.resolve(revision)?,
            is_uncommitted: false,
        }))
    }
}

#[derive(Debug, Clone, Copy, Default, Args)]
pub struct IsolationArgs {
    /// Use this tier and not the machine's best. `none` runs workers with no sandbox; the report
    /// says so
    #[arg(long, value_name = "TIER")]
    isolation: Option<IsolationArg>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum IsolationArg {
    Namespaces,
    Landlock,
    None,
}

impl IsolationArgs {
    /// Returns the isolation that the user asked for, or `None` for the best that the machine has.
    pub fn requested(self) -> Option<Isolation> {
        self.isolation.map(|isolation| match isolation {
            IsolationArg::Namespaces => Isolation::Namespaces,
            IsolationArg::Landlock => Isolation::Landlock,
            IsolationArg::None => Isolation::None,
        })
    }
}

impl From<Option<Isolation>> for IsolationArgs {
    fn from(requested: Option<Isolation>) -> Self {
        let isolation = requested.map(|isolation| match isolation {
            Isolation::Namespaces => IsolationArg::Namespaces,
            Isolation::Landlock => IsolationArg::Landlock,
            Isolation::None => IsolationArg::None,
        });
        Self { isolation }
    }
}

/// Interprets the `--again` flag of the commands that run trials.
pub fn repeat_mode(again: bool) -> ExistingExperimentAction {
    if again {
        ExistingExperimentAction::Restart
    } else {
        ExistingExperimentAction::Resume
    }
}

/// Parses an amount such as `2.5` or `$2.50`.
pub fn parse_usd(text: &str) -> Result<Usd, String> {
    let dollars = text
        .trim_start_matches('$')
        .parse()
        .map_err(|_| "write dollars, as in 2.5")?;
    Usd::from_dollars(dollars).map_err(|error| error.to_string())
}

/// Parses the name of a tenant, which need not exist.
pub fn parse_tenant(text: &str) -> Result<Tenant, String> {
    Tenant::try_from(text.to_owned()).map_err(|error| error.to_string())
}
